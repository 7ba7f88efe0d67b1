//! Regression on the rows of a table, with any kernel, in any units, and on any number of rows.
//!
//! The targets are a constant, plus a process with the kernel, plus noise. If the rows are in
//! groups, it is a mixed model: they also share a linear trend, and each has a level and a process
//! of its own, with the same kernel. The variances of these parts are fitted by marginal likelihood.

mod covariance;
mod likelihood;
mod partition;
mod posterior;
mod variances;

use std::collections::HashMap;
use std::f64::consts::TAU;

use covariance::{Design, Variances};
use parlatory_evaluator_base::Points;
pub use posterior::EXACT_ROWS;
pub use variances::tune;

use crate::{Entries, Error, Fit, Normal};

/// The least noise, as a share of the targets' variance.
const MIN_NOISE: f64 = 1e-6;

/// A group's own scale counts as much as that of all groups once it has this many rows.
const PRIOR_ROWS: f64 = 4.0;

/// The rows to fit, followed by the rows to predict.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub x: &'a Points,
    /// Standardised, and of the fit rows only.
    pub y: &'a [f64],
    /// The group of every row, or empty. A group's fit rows are in the order of time.
    pub groups: &'a [usize],
}

impl Problem<'_> {
    /// The rows of a single group are as good as ungrouped.
    fn simplified(self) -> Self {
        let has_two = self.groups.iter().any(|&group| group != self.groups[0]);
        if has_two { self } else { Self { groups: &[], ..self } }
    }

    fn targets(&self, rows: &[usize]) -> Vec<f64> {
        rows.iter().map(|&row| self.y[row]).collect()
    }
}

/// Fits the variances and predicts the queries.
///
/// On many rows, the ratios of the variances are chosen on blocks of them, and the condition
/// number is that of the first block. Their common scale, and the predictions, use every row.
pub fn regress(entries: &dyn Entries, problem: Problem<'_>) -> Result<Fit, Error> {
    let problem = problem.simplified();
    let blocks = partition::blocks(problem);
    let chosen = variances::choose(entries, problem, &blocks)?;
    let found = posterior::predict(entries, problem, &chosen.variances)?;
    let mut fit = fit(&chosen, found.terms, problem.y.len(), found.predictions)?;
    if !problem.groups.is_empty() {
        let scale = fit.noise / chosen.variances.noise;
        rescale_groups(&mut fit.predictions, problem, &found.innovations, scale);
    }
    Ok(fit)
}

/// Some groups are calm and others volatile. The variance of a group's predictions is multiplied by
/// how its innovations compare with the `scale` of all, shrunk towards 1.
fn rescale_groups(
    predictions: &mut [Normal],
    problem: Problem<'_>,
    innovations: &[(usize, f64)],
    scale: f64,
) {
    let prior = (PRIOR_ROWS, PRIOR_ROWS);
    let mut sums = HashMap::new();
    for &(row, innovation) in innovations {
        let (squares, count) = sums.entry(problem.groups[row]).or_insert(prior);
        (*squares, *count) = (*squares + innovation.powi(2) / scale, *count + 1.0);
    }
    for (normal, group) in predictions.iter_mut().zip(&problem.groups[problem.y.len()..]) {
        let (squares, count) = sums.get(group).unwrap_or(&prior);
        normal.variance *= squares / count;
    }
}

/// Fits the variances to all the rows as one block, and predicts nothing.
pub fn maximise_likelihood(entries: &dyn Entries, x: &Points, y: &[f64]) -> Result<Fit, Error> {
    let problem = Problem { x, y, groups: &[] };
    let (chosen, terms) = variances::of_ungrouped(entries, problem, &[(0..y.len()).collect()])?;
    fit(&chosen, terms, y.len(), Vec::new())
}

/// The parts of a deviance: y' K^-1 y, and ln det K.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    pub square: f64,
    pub ln_determinant: f64,
}

impl Terms {
    /// The factor on K that is most likely for `count` rows, and the deviance with it.
    fn profile(self, count: usize, noise: f64) -> (f64, f64) {
        let scale = (self.square / count as f64).max(MIN_NOISE / noise);
        (scale, self.square / scale + count as f64 * scale.ln() + self.ln_determinant)
    }
}

impl std::ops::AddAssign for Terms {
    fn add_assign(&mut self, other: Self) {
        self.square += other.square;
        self.ln_determinant += other.ln_determinant;
    }
}

fn fit(
    chosen: &variances::Chosen,
    terms: Terms,
    count: usize,
    mut predictions: Vec<Normal>,
) -> Result<Fit, Error> {
    let Variances { unit, shared, own, noise, .. } = chosen.variances;
    let (scale, deviance) = terms.profile(count, noise);
    for Normal { mean, variance } in &mut predictions {
        if !(mean.is_finite() && variance.is_finite()) {
            return Err(Error::NotFinite);
        }
        *variance = scale * variance.max(noise);
    }
    Ok(Fit {
        amplitude: scale * (shared + own) / unit,
        noise: scale * noise,
        negative_log_likelihood: 0.5 * (deviance + count as f64 * TAU.ln()),
        condition_number: chosen.condition_number,
        predictions,
    })
}

#[cfg(test)]
mod tests;
