//! Chooses the variances of a regression, and the parameters of a kernel.

use nalgebra::DMatrix;
use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::stats::mean;

use super::likelihood::Likelihood;
use super::{Design, MIN_NOISE, Problem, Terms, Variances, partition};
use crate::band::{Band, Shifted};
use crate::kernel::Kernel;
use crate::{Entries, Error};

/// The ratios of noise to signal that are tried: twelve in each decade from 1e-9 to 1e3.
const RATIOS: std::ops::RangeInclusive<i32> = -108..=36;
const RATIOS_IN_A_DECADE: f64 = 12.0;

/// Where a search starts: the noise, and each other variance of a regression on groups.
const FIRST_NOISES: [f64; 2] = [0.1, 1e-3];
const FIRST_VARIANCE: f64 = 0.3;
const STEPS: usize = 20;

pub struct Chosen {
    pub variances: Variances,
    /// Of the first block.
    pub condition_number: f64,
}

pub fn choose(
    entries: &dyn Entries,
    problem: Problem<'_>,
    blocks: &[Vec<usize>],
) -> Result<Chosen, Error> {
    if problem.groups.is_empty() {
        Ok(of_ungrouped(entries, problem, blocks)?.0)
    } else {
        of_grouped(entries, problem, blocks)
    }
}

/// The kernel's mean variance, so that its scale does not matter.
fn unit(entries: &dyn Entries, blocks: &[Vec<usize>]) -> Result<f64, Error> {
    let unit = mean(entries.diagonal(&blocks.concat())?);
    Ok(if unit.is_normal() && unit > 0.0 { unit } else { 1.0 })
}

fn designs(problem: Problem<'_>, blocks: &[Vec<usize>]) -> Vec<Design> {
    let all = Design::of(problem);
    blocks.iter().map(|rows| all.select(rows)).collect()
}

/// Only one ratio is unknown, so all its values are tried. Also gives the blocks' deviance.
pub fn of_ungrouped(
    entries: &dyn Entries,
    problem: Problem<'_>,
    blocks: &[Vec<usize>],
) -> Result<(Chosen, Terms), Error> {
    let unit = unit(entries, blocks)?;
    let signal = Variances::ungrouped(unit, 0.0);
    let noises = RATIOS.map(|step| 10_f64.powf(f64::from(step) / RATIOS_IN_A_DECADE));
    let trials: Vec<_> = noises.map(|shift| Shifted { scale: 1.0, shift }).collect();
    let mut sums = vec![Some(Terms::default()); trials.len()];
    let mut bands = Vec::new();
    for (rows, design) in blocks.iter().zip(designs(problem, blocks)) {
        let mut y = DMatrix::from_vec(1, rows.len(), problem.targets(rows));
        let band = Band::reduce(signal.among(entries.among(rows)?, &design), &mut y);
        for (sum, terms) in sums.iter_mut().zip(band.terms(&trials, y.as_slice())) {
            *sum = sum.zip(terms).map(|(mut sum, terms)| {
                sum += terms;
                sum
            });
        }
        bands.push(band);
    }
    let count = blocks.iter().map(Vec::len).sum();
    let valid = trials.into_iter().zip(sums).filter_map(|(trial, terms)| {
        let (_, deviance) = terms?.profile(count, trial.shift);
        deviance.is_finite().then_some((deviance, trial, terms?))
    });
    let (_, best, terms) = valid.min_by(|a, b| a.0.total_cmp(&b.0)).ok_or(Error::NotDefinite)?;
    let variances = Variances { noise: best.shift, ..signal };
    Ok((Chosen { variances, condition_number: bands[0].condition_number(best) }, terms))
}

fn of_grouped(
    entries: &dyn Entries,
    problem: Problem<'_>,
    blocks: &[Vec<usize>],
) -> Result<Chosen, Error> {
    let unit = unit(entries, blocks)?;
    let matrices = blocks.iter().map(|rows| entries.among(rows)).collect::<Result<Vec<_>, _>>()?;
    let designs = designs(problem, blocks);
    let variances = |logarithms: &[f64]| {
        let [noise, shared, trend, level, own] =
            std::array::from_fn(|index| logarithms[index].exp());
        Variances { unit, shared, trend, own, level, noise: MIN_NOISE + noise }
    };
    let covariances = |logarithms: &[f64]| {
        let weigh =
            |(matrix, rows): (&DMatrix<f64>, _)| variances(logarithms).among(matrix.clone(), rows);
        Some(matrices.iter().zip(&designs).map(weigh).collect())
    };
    let targets = blocks.iter().map(|rows| problem.targets(rows)).collect();
    let starts =
        FIRST_NOISES.map(|noise| [vec![noise.ln()], vec![FIRST_VARIANCE.ln(); 4]].concat());
    let best = Likelihood { targets, covariances: &covariances }.maximise(&starts, STEPS);
    let variances = variances(&best.ok_or(Error::NotDefinite)?);
    let first = variances.among(matrices[0].clone(), &designs[0]);
    let band = Band::reduce(first, &mut DMatrix::zeros(0, blocks[0].len()));
    Ok(Chosen {
        variances,
        condition_number: band.condition_number(Shifted { scale: 1.0, shift: 0.0 }),
    })
}

/// The parameters for which the closure tree that `tree` makes of them is most likely, after at
/// most `steps` steps from the best of the `starts`. They should be logarithms, or as linear.
pub fn tune(
    problem: Problem<'_>,
    tree: &dyn Fn(&[f64]) -> Value,
    starts: &[Vec<f64>],
    steps: usize,
) -> Option<Vec<f64>> {
    let problem = problem.simplified();
    let blocks = partition::blocks(problem);
    let points: Vec<_> = blocks.iter().map(|rows| problem.x.select(rows)).collect();
    let count = starts.first()?.len();
    let designs = designs(problem, &blocks);
    let covariances = |all: &[f64]| {
        // The tree has an amplitude of its own, which takes the place of one variance.
        let (parameters, rest) = all.split_at(count);
        let noise = MIN_NOISE + rest[0].exp();
        let variances = match *rest {
            [_, shared, trend, level] => {
                let [shared, trend, level] = [shared, trend, level].map(f64::exp);
                Variances { unit: 1.0, shared, trend, own: 1.0, level, noise }
            }
            _ => Variances::ungrouped(1.0, noise),
        };
        let tree = tree(parameters);
        let covariance = |(x, rows): (&Points, _)| {
            let all: Vec<_> = (0..x.count()).collect();
            Some(variances.among(Kernel::of_tree(&tree, x).ok()?.among(&all).ok()?, rows))
        };
        points.iter().zip(&designs).map(covariance).collect()
    };
    let of_groups = vec![FIRST_VARIANCE.ln(); if problem.groups.is_empty() { 0 } else { 3 }];
    let with_noises =
        |start: &Vec<_>| FIRST_NOISES.map(|noise| [&start[..], &[noise.ln()], &of_groups].concat());
    let starts: Vec<_> = starts.iter().flat_map(with_noises).collect();
    let targets = blocks.iter().map(|rows| problem.targets(rows)).collect();
    let mut best = Likelihood { targets, covariances: &covariances }.maximise(&starts, steps)?;
    best.truncate(count);
    Some(best)
}
