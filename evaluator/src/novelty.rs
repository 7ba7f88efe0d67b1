//! How far a kernel is from the known ones, judged by its matrices on fixed points.

use parlatory_benchmarks::Baseline;
use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::mean;
use serde::{Deserialize, Serialize};

use crate::record::Novelty;
use crate::{Failure, GramFn, baseline};

const PROBE_SEED: u128 = 31_415;
const PROBE_ROWS: usize = 16;
/// The distance from which a kernel counts as new, unless a search asks for another.
pub const THRESHOLD: f64 = 0.08;
const FULL_PENALTY: f64 = 0.1;

/// A kernel's matrices on the probes, centred and scaled to length 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(Vec<Vec<f64>>);

/// A kernel that a new one is compared with.
pub struct Reference {
    pub candidate_id: String,
    pub name: String,
    /// `None` if it failed on the probes.
    pub fingerprint: Option<Fingerprint>,
}

/// The penalty for a kernel at `distance` from the nearest known one.
pub fn penalty(distance: Option<f64>, threshold: f64) -> f64 {
    FULL_PENALTY * (1.0 - distance.unwrap_or(0.0) / threshold).max(0.0)
}

pub fn probes(dimensions: &[usize]) -> Vec<Points> {
    let mut generator = Generator::new(PROBE_SEED);
    let probe = |&dimension| Points::draw(PROBE_ROWS, dimension, || generator.unit());
    dimensions.iter().map(probe).collect()
}

/// The standard kernels that every new one is compared with.
pub fn standard_references(dimensions: &[usize]) -> Vec<Reference> {
    let reference = |kernel: Baseline| Reference {
        candidate_id: kernel.bundle.candidate_id(),
        fingerprint: Fingerprint::take(dimensions, &mut |x| baseline::gram(&kernel, x)).ok(),
        name: kernel.bundle.name,
    };
    let kernels = Baseline::list(include_str!("../../resources/novelty/references.json"));
    kernels.into_iter().map(reference).collect()
}

impl Fingerprint {
    pub fn take(dimensions: &[usize], gram: &mut GramFn<'_>) -> Result<Self, Failure> {
        let mut print = |probe: &Points| {
            let mut matrix = gram(probe)?;
            let (rows, columns, all) = (matrix.column_mean(), matrix.row_mean(), matrix.mean());
            matrix = matrix.map_with_location(|i, j, entry| entry - rows[i] - columns[j] + all);
            match matrix.norm() {
                norm if norm < 1e-12 => Ok(vec![0.0; matrix.len()]),
                norm if norm.is_finite() => Ok(matrix.iter().map(|entry| entry / norm).collect()),
                _ => Err(Failure::candidate("the matrix is too large to compare")),
            }
        };
        let prints: Result<_, _> = probes(dimensions).iter().map(&mut print).collect();
        prints.map(Self)
    }

    fn distance(&self, other: &Self) -> f64 {
        mean(self.0.iter().zip(&other.0).map(|(a, b)| {
            let squares = a.iter().zip(b).map(|(a, b)| (a - b).powi(2));
            squares.sum::<f64>().sqrt()
        }))
    }
}

impl Novelty {
    /// A kernel with no fingerprint gets the full penalty, so that failing gains it nothing.
    pub fn of<'a>(
        fingerprint: Option<&Fingerprint>,
        references: impl Iterator<Item = &'a Reference> + Clone,
    ) -> Self {
        let measure = |other: &'a Reference| {
            Some((fingerprint?.distance(other.fingerprint.as_ref()?), other))
        };
        let nearest = references.clone().filter_map(measure).min_by(|a, b| a.0.total_cmp(&b.0));
        let distance = nearest.map(|(distance, _)| distance);
        let skipped = references.filter(|other| other.fingerprint.is_none());
        Self {
            functional_novelty: distance,
            novelty_threshold: THRESHOLD,
            novelty_passed: distance >= Some(THRESHOLD),
            nearest_reference_id: nearest.map(|(_, other)| other.candidate_id.clone()),
            nearest_reference_name: nearest.map(|(_, other)| other.name.clone()),
            skipped_novelty_references: skipped.map(|other| other.candidate_id.clone()).collect(),
            novelty_penalty: penalty(distance, THRESHOLD),
        }
    }
}
