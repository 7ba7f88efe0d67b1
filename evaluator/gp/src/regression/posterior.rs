//! Predicts from every fit row.
//!
//! The rows are divided into cells. Within a cell their covariance is exact, and between cells it
//! passes through some inducing rows. This is the partially independent conditional approximation
//! (PIC; Snelson and Ghahramani, 2007), whose time is linear in the rows. It is exact with a single
//! cell, and also if the inducing rows have all the inputs that occur, as in most panels.

use nalgebra::DMatrix;

use super::partition::{self, Cell};
use super::{Design, Problem, Terms, Variances};
use crate::cholesky::Cholesky;
use crate::simd::dot;
use crate::{Entries, Error, Normal};

/// Up to this many fit rows, no approximation is made.
pub const EXACT_ROWS: usize = 10_000;

/// The most inducing rows, and the most fit rows in a cell of the approximation.
const INDUCING_ROWS: usize = 1_000;
/// The size of a cell where that changes no result.
const SMALL_CELL_ROWS: usize = 128;
/// The queries that are held at once.
const QUERY_BATCH: usize = 512;
/// The first of these that makes the inducing rows' matrix definite is added to its diagonal.
const JITTERS: [f64; 4] = [1e-10, 1e-8, 1e-6, 1e-4];

pub struct Posterior {
    pub terms: Terms,
    pub predictions: Vec<Normal>,
    /// A fit row, and its standardised error given the rows before it and the shared process. Only
    /// the cells that have queries give them.
    pub innovations: Vec<(usize, f64)>,
}

struct Model<'a> {
    entries: &'a dyn Entries,
    problem: Problem<'a>,
    design: Design,
    variances: &'a Variances,
    /// The inducing rows, and the factor of their shared covariance.
    inducing: Option<(Vec<usize>, Cholesky)>,
}

/// A cell, given the values at the inducing rows.
struct Conditional {
    /// A row for each fit row, which gives its covariance with other cells as inner products.
    features: DMatrix<f64>,
    /// Of the covariance that the features leave unexplained.
    factor: Cholesky,
    /// The features, as columns, and the targets, both whitened by the factor.
    white_features: DMatrix<f64>,
    white_targets: Vec<f64>,
}

/// What all the cells say of the weights of the features.
struct Weights {
    /// Of their precision.
    factor: Cholesky,
    /// Their mean, times the transpose of that factor.
    white_mean: Vec<f64>,
}

pub fn predict(
    entries: &dyn Entries,
    problem: Problem<'_>,
    variances: &Variances,
) -> Result<Posterior, Error> {
    let count = problem.y.len();
    let mut inducing = partition::distinct(problem, INDUCING_ROWS + 1);
    let is_complete = inducing.len() <= INDUCING_ROWS;
    inducing.truncate(INDUCING_ROWS);
    let cells = if is_complete && 4 * inducing.len() <= count {
        partition::cells(
            problem,
            SMALL_CELL_ROWS,
            if count > EXACT_ROWS { INDUCING_ROWS } else { count },
        )
    } else if count > EXACT_ROWS {
        partition::cells(problem, INDUCING_ROWS, INDUCING_ROWS)
    } else {
        inducing.clear();
        vec![Cell::whole(problem)]
    };
    predict_in(entries, problem, variances, inducing, &cells)
}

pub fn predict_in(
    entries: &dyn Entries,
    problem: Problem<'_>,
    variances: &Variances,
    inducing: Vec<usize>,
    cells: &[Cell],
) -> Result<Posterior, Error> {
    let rank = inducing.len();
    let mut model =
        Model { entries, problem, design: Design::of(problem), variances, inducing: None };
    if rank > 0 {
        let factor = model.factor_shared(&inducing)?;
        model.inducing = Some((inducing, factor));
    }

    let mut terms = Terms::default();
    let (mut precision, mut projected) = (DMatrix::identity(rank, rank), vec![0.0; rank]);
    // The last cell is kept, since it may be the only one and a large one.
    let mut last = None;
    for cell in cells {
        let given = last.insert(model.condition(&cell.fit)?);
        let (features, targets) = (&given.white_features, &given.white_targets);
        terms +=
            Terms { square: dot(targets, targets), ln_determinant: given.factor.ln_determinant() };
        precision.gemm(1.0, features, &features.transpose(), 1.0);
        projected.iter_mut().zip(times(features, targets)).for_each(|(sum, part)| *sum += part);
    }
    let mut weights = None;
    if rank > 0 {
        let factor = Cholesky::of(precision).ok_or(Error::NotDefinite)?;
        let white_mean = factor.whitened(&projected);
        terms += Terms {
            square: -dot(&white_mean, &white_mean),
            ln_determinant: factor.ln_determinant(),
        };
        weights = Some(Weights { factor, white_mean });
    }

    let fitted = problem.y.len();
    let mut predictions = vec![Normal { mean: 0.0, variance: 0.0 }; problem.x.count() - fitted];
    let mean_weights = weights.as_ref().map(|it| it.factor.back_substituted(&it.white_mean));
    let mut innovations = Vec::new();
    for cell in cells.iter().rev() {
        let kept = last.take();
        if cell.queries.is_empty() {
            continue;
        }
        let given = kept.map_or_else(|| model.condition(&cell.fit), Ok)?;
        for (index, (&row, target)) in cell.fit.iter().zip(&given.white_targets).enumerate() {
            let shared = mean_weights
                .as_ref()
                .map(|it| dot(it, given.white_features.column(index).as_slice()));
            innovations.push((row, target - shared.unwrap_or(0.0)));
        }
        for queries in cell.queries.chunks(QUERY_BATCH) {
            let found = model.predict(queries, &cell.fit, &given, weights.as_ref())?;
            queries.iter().zip(found).for_each(|(row, normal)| predictions[row - fitted] = normal);
        }
    }
    Ok(Posterior { terms, predictions, innovations })
}

impl Model<'_> {
    fn shared(&self) -> Variances {
        Variances { own: 0.0, level: 0.0, ..*self.variances }
    }

    fn factor_shared(&self, rows: &[usize]) -> Result<Cholesky, Error> {
        let matrix = self.entries.among(rows)?;
        let with = |jitter| {
            let noise = jitter * (self.variances.shared + self.variances.trend);
            let variances = Variances { noise, ..self.shared() };
            Cholesky::of(variances.among(matrix.clone(), &self.design.select(rows)))
        };
        JITTERS.into_iter().find_map(with).ok_or(Error::NotDefinite)
    }

    fn between(
        &self,
        variances: &Variances,
        rows: &[usize],
        fitted: &[usize],
    ) -> Result<DMatrix<f64>, Error> {
        let matrix = self.entries.between(rows, fitted)?;
        Ok(variances.between(matrix, &self.design.select(rows), &self.design.select(fitted)))
    }

    fn features(&self, rows: &[usize]) -> Result<DMatrix<f64>, Error> {
        let Some((inducing, factor)) = &self.inducing else {
            return Ok(DMatrix::zeros(rows.len(), 0));
        };
        let mut features = self.between(&self.shared(), rows, inducing)?;
        factor.whiten(&mut features);
        Ok(features)
    }

    fn condition(&self, rows: &[usize]) -> Result<Conditional, Error> {
        let features = self.features(rows)?;
        let mut white_features = features.transpose();
        let mut rest = self.variances.among(self.entries.among(rows)?, &self.design.select(rows));
        if self.inducing.is_some() {
            rest.gemm(-1.0, &features, &white_features, 1.0);
        }
        let factor = Cholesky::of(rest).ok_or(Error::NotDefinite)?;
        if self.inducing.is_some() {
            factor.whiten(&mut white_features);
        }
        let white_targets = factor.whitened(&self.problem.targets(rows));
        Ok(Conditional { features, factor, white_features, white_targets })
    }

    fn predict(
        &self,
        queries: &[usize],
        fit: &[usize],
        given: &Conditional,
        weights: Option<&Weights>,
    ) -> Result<Vec<Normal>, Error> {
        let mut features = self.features(queries)?;
        let mut cross = self.between(self.variances, queries, fit)?;
        if weights.is_some() {
            cross.gemm(-1.0, &features, &given.features.transpose(), 1.0);
        }
        given.factor.whiten(&mut cross);

        let priors = self.entries.diagonal(queries)?;
        let priors = self.variances.diagonal(priors, &self.design.select(queries)).into_iter();
        let explained = squares(&features).into_iter().zip(squares(&cross));
        let variances = priors.zip(explained).map(|(prior, (far, near))| prior - far - near);
        let means = times(&cross, &given.white_targets).into_iter();
        let mut found: Vec<_> =
            means.zip(variances).map(|(mean, variance)| Normal { mean, variance }).collect();
        if let Some(weights) = weights {
            features.gemm(-1.0, &cross, &given.white_features.transpose(), 1.0);
            weights.factor.whiten(&mut features);
            let parts = times(&features, &weights.white_mean).into_iter().zip(squares(&features));
            for (normal, (mean, variance)) in found.iter_mut().zip(parts) {
                *normal = Normal { mean: normal.mean + mean, variance: normal.variance + variance };
            }
        }
        Ok(found)
    }
}

fn times(matrix: &DMatrix<f64>, vector: &[f64]) -> Vec<f64> {
    (matrix * nalgebra::DVector::from_column_slice(vector)).data.into()
}

/// The sum of the squares of each row.
fn squares(matrix: &DMatrix<f64>) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.nrows()];
    for column in matrix.as_slice().chunks_exact(matrix.nrows()) {
        sums.iter_mut().zip(column).for_each(|(sum, entry)| *sum += entry * entry);
    }
    sums
}
