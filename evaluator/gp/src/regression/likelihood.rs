//! Maximises a marginal likelihood over the parameters of its covariance.
//!
//! The steps are Newton's, with the average information matrix (Gilmour, Thompson and Cullis,
//! 1995) for the Hessian, as in software for mixed models. It costs little more than the gradient.

use nalgebra::{DMatrix, DVector};

use crate::cholesky::Cholesky;
use crate::simd::{dot, subtract};

/// The parameters are logarithms. Each has a normal prior this wide about its start, which keeps
/// it finite where the data say nothing.
const PRIOR_DEVIATION: f64 = 3.0;
const MAX_STEP: f64 = 2.5;
/// The step of a finite difference.
const DIFFERENCE: f64 = 1e-4;
const HALVINGS: i32 = 4;
/// A smaller gain in log likelihood ends the search.
const TOLERANCE: f64 = 0.02;

/// The lower triangle of each block's covariance, at some parameters.
pub type Covariances<'a> = dyn Fn(&[f64]) -> Option<Vec<DMatrix<f64>>> + 'a;

/// Independent blocks of targets.
pub struct Likelihood<'a> {
    pub targets: Vec<Vec<f64>>,
    pub covariances: &'a Covariances<'a>,
}

struct Point {
    parameters: DVector<f64>,
    /// The negative logarithm of the likelihood times the prior, but for a constant.
    loss: f64,
    blocks: Vec<(DMatrix<f64>, Cholesky)>,
}

impl Likelihood<'_> {
    /// The best parameters within `steps` steps from the best of the `starts`, if any is valid.
    pub fn maximise(&self, starts: &[Vec<f64>], steps: usize) -> Option<Vec<f64>> {
        let starts = starts.iter().map(|start| DVector::from_column_slice(start));
        let points = starts.filter_map(|start| self.at(start.clone(), &start));
        let mut best = points.min_by(|a, b| a.loss.total_cmp(&b.loss))?;
        let centre = best.parameters.clone();
        for _ in 0..steps {
            let Some(step) = self.step(&best, &centre) else {
                break;
            };
            let shortened = |halvings| &best.parameters + &step * 0.5_f64.powi(halvings);
            let mut trials = (0..=HALVINGS).filter_map(|it| self.at(shortened(it), &centre));
            let Some(next) = trials.find(|next| next.loss < best.loss) else {
                break;
            };
            let gain = best.loss - next.loss;
            best = next;
            if gain < TOLERANCE {
                break;
            }
        }
        Some(best.parameters.as_slice().to_vec())
    }

    fn at(&self, parameters: DVector<f64>, centre: &DVector<f64>) -> Option<Point> {
        let mut deviance = (&parameters - centre).norm_squared() / PRIOR_DEVIATION.powi(2);
        let mut blocks = Vec::new();
        for (matrix, y) in (self.covariances)(parameters.as_slice())?.into_iter().zip(&self.targets)
        {
            let factor = Cholesky::of(matrix.clone())?;
            let white = factor.whitened(y);
            deviance += dot(&white, &white) + factor.ln_determinant();
            blocks.push((matrix, factor));
        }
        deviance.is_finite().then_some(Point { parameters, loss: 0.5 * deviance, blocks })
    }

    /// With a = K^-1 y and D a derivative of K, the gradient is (tr K^-1 D - a' D a) / 2, and the
    /// information is (D a)' K^-1 (D a) / 2.
    fn step(&self, point: &Point, centre: &DVector<f64>) -> Option<DVector<f64>> {
        let count = point.parameters.len();
        let solve = |((_, factor), y): (&(_, Cholesky), &Vec<f64>)| {
            let inverse = factor.inverse();
            let solved = times(&inverse, y);
            (inverse, solved, DMatrix::zeros(count, y.len()))
        };
        let mut solved: Vec<_> = point.blocks.iter().zip(&self.targets).map(solve).collect();
        let mut gradient = (&point.parameters - centre) / PRIOR_DEVIATION.powi(2);
        for index in 0..count {
            let mut moved = point.parameters.clone();
            moved[index] += DIFFERENCE;
            let changed = (self.covariances)(moved.as_slice())?.into_iter().zip(&point.blocks);
            for ((mut change, (matrix, _)), (inverse, a, products)) in changed.zip(&mut solved) {
                subtract(change.as_mut_slice(), 1.0, matrix.as_slice());
                let product = times(&change, a);
                gradient[index] +=
                    (trace(inverse, &change) - dot(a, &product)) / (2.0 * DIFFERENCE);
                products.row_mut(index).copy_from_slice(&product);
            }
        }
        let mut information = DMatrix::identity(count, count) / PRIOR_DEVIATION.powi(2);
        for ((_, factor), (_, _, mut products)) in point.blocks.iter().zip(solved) {
            products /= DIFFERENCE;
            factor.whiten(&mut products);
            information.gemm(0.5, &products, &products.transpose(), 1.0);
        }
        // Damped, as by Levenberg, until the step is short enough.
        let dampings = [0.0].into_iter().chain((-3..40).map(|power| 2.0_f64.powi(power)));
        let damped = |damping| &information + DMatrix::identity(count, count) * damping;
        let mut steps = dampings.filter_map(|it| Some(-damped(it).cholesky()?.solve(&gradient)));
        steps.find(|step| step.iter().all(|part| part.abs() <= MAX_STEP))
    }
}

/// The columns of a symmetric matrix, each from its diagonal down.
fn lower_columns(matrix: &DMatrix<f64>) -> impl Iterator<Item = &[f64]> {
    let columns = matrix.as_slice().chunks_exact(matrix.nrows());
    columns.enumerate().map(|(index, column)| &column[index..])
}

fn times(symmetric: &DMatrix<f64>, vector: &[f64]) -> Vec<f64> {
    let mut product = vec![0.0; vector.len()];
    for (index, column) in lower_columns(symmetric).enumerate() {
        product[index] += dot(column, &vector[index..]);
        subtract(&mut product[index + 1..], -vector[index], &column[1..]);
    }
    product
}

/// The trace of the product of two symmetric matrices.
fn trace(a: &DMatrix<f64>, b: &DMatrix<f64>) -> f64 {
    lower_columns(a).zip(lower_columns(b)).map(|(a, b)| 2.0 * dot(a, b) - a[0] * b[0]).sum()
}
