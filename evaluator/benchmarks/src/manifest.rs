//! A built-in benchmark's `benchmark.toml`, and the seeds of its episodes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use parlatory_evaluator_base::Secret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::options::FAMILY_STRIDE;
use crate::{BenchmarkOptions, Split};

/// The allowed numbers of tuning trials.
pub const TUNING_TRIALS: RangeInclusive<usize> = 1..=64;
const DEFAULT_TUNING_TRIALS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub schema_version: u32,
    pub name: String,
    /// Goes up whenever the code that makes or scores the episodes changes a result.
    pub version: u32,
    pub label: Option<String>,
    /// Shown with every score, and no part of the digest.
    #[serde(skip_serializing)]
    pub note: Option<String>,
    /// Takes the place of `meta_` in the names of the baselines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_prefix: Option<String>,
    /// The defaults. A benchmark takes only the options that it has a default for.
    pub options: BenchmarkOptions,
    pub verification: VerificationSpec,
    /// Empty where novelty is not measured.
    #[serde(default)]
    pub novelty_dimensions: Vec<usize>,
    #[serde(default)]
    pub splits: BTreeMap<Split, Families>,
    /// The description for a search. This and the next two fields affect no built-in score.
    #[serde(skip_serializing)]
    pub context: Option<String>,
    #[serde(skip_serializing)]
    pub provenance: Provenance,
    #[serde(skip_serializing)]
    pub budget: BenchmarkBudget,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provenance {
    /// Not part of the digest, so that adding it later does not start a new archive.
    #[serde(alias = "license", skip_serializing)]
    pub licence: Option<String>,
    pub revision: Option<String>,
}

/// The manifest's `[budget]`. `kernel check` reports what is missing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BenchmarkBudget {
    pub tuning_trials: Option<usize>,
    pub run_seconds: Option<usize>,
    pub matrices_per_episode: Option<usize>,
}

/// How many matrices verification tries. The counts are per dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VerificationSpec {
    pub trials: usize,
    pub contract_trials: usize,
    pub dimensions: Vec<usize>,
    /// The range of each input; a shorter list repeats. With it the tolerance is relative. Without,
    /// the points are standard normal and the tolerance is absolute, as in Kernaut.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub domain: Vec<[f64; 2]>,
}

impl VerificationSpec {
    /// The default for inputs of this dimension.
    pub fn standard(dimension: usize) -> Self {
        Self { trials: 8, contract_trials: 2, dimensions: vec![dimension], domain: Vec::new() }
    }
}

impl BenchmarkBudget {
    pub fn trials(&self) -> usize {
        self.tuning_trials.unwrap_or(DEFAULT_TUNING_TRIALS)
    }

    pub(super) fn seconds(&self) -> usize {
        self.run_seconds.unwrap_or(600)
    }

    pub(super) fn matrices(&self) -> usize {
        self.matrices_per_episode.unwrap_or(1)
    }
}

impl Manifest {
    /// A manifest with no options, families or novelty.
    pub fn bare(name: &str, verification: VerificationSpec) -> Self {
        Self {
            schema_version: 1,
            name: name.to_owned(),
            version: 1,
            label: None,
            note: None,
            baseline_prefix: None,
            options: BenchmarkOptions::default(),
            verification,
            novelty_dimensions: Vec::new(),
            splits: [].into(),
            context: None,
            provenance: Provenance::default(),
            budget: BenchmarkBudget::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Families {
    #[serde(default)]
    first_seed: usize,
    pub families: Vec<String>,
}

/// An episode's name and random seeds.
pub struct EpisodeSeeds<'a> {
    pub family: &'a str,
    pub name: String,
    /// The episode's index in its family.
    pub index: usize,
    seed: usize,
    secret: Option<&'a Secret>,
}

impl Families {
    pub fn episode_seeds<'a>(
        &'a self,
        each: usize,
        secret: Option<&'a Secret>,
    ) -> Vec<EpisodeSeeds<'a>> {
        let firsts = (self.first_seed..).step_by(FAMILY_STRIDE);
        let of_family = |(family, first): (&'a String, usize)| {
            (first..first + each).map(move |seed| EpisodeSeeds {
                family,
                name: format!("{family}:seed-{seed}"),
                index: seed - first,
                seed,
                secret,
            })
        };
        self.families.iter().zip(firsts).flat_map(of_family).collect()
    }
}

impl EpisodeSeeds<'_> {
    /// The episode's own seed.
    pub fn seed(&self) -> u128 {
        self.secret.map_or(self.seed as u128, |secret| secret.seed(&self.name))
    }

    /// A further seed, for `purpose`.
    pub fn seed_for(&self, purpose: &str) -> u128 {
        self.seed_of(format!("{}|{purpose}", self.name))
    }

    /// A seed that all episodes of the family share, in every split.
    pub fn family_seed_for(&self, purpose: &str) -> u128 {
        self.seed_of(format!("{}|{purpose}", self.family))
    }

    fn seed_of(&self, label: String) -> u128 {
        match self.secret {
            Some(secret) => secret.seed(&label),
            None => u64::from_be_bytes(Sha256::digest(label).as_chunks().0[0]).into(),
        }
    }
}
