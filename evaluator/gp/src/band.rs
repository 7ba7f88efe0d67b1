//! A symmetric matrix, rotated until it is zero outside a narrow band.
//!
//! A rotation commutes with scaling and with adding noise. So this one cubic step serves a whole
//! grid and the condition number: each further factorisation takes time linear in the order, and
//! eight are made at once, one in each lane of a vector. A small matrix is its own band.

use std::array::from_fn;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};
use nalgebra::DMatrix;

use crate::reduce::reduce;
use crate::regression::Terms;
use crate::simd::{self, LANES};

/// Narrower panels would waste the matrix products.
const MIN_WIDTH: usize = 16;

/// Each cuts a logarithmic range of 2^-64 to 1 in five. They leave nine digits.
const SECTIONS: usize = 15;

type Lanes = [f64; LANES];

/// Is shown each column of a factor L D L' in turn: its index, D's entry, and L's below that.
type Visit<'a> = dyn FnMut(usize, &Lanes, &[Lanes]) + 'a;

pub struct Band {
    /// Column `j` holds the matrix's column `j` from the diagonal down, padded with zeros.
    columns: DMatrix<f64>,
}

/// The matrix `scale B + shift I`, for a band B.
#[derive(Clone, Copy)]
pub struct Shifted {
    pub scale: f64,
    pub shift: f64,
}

impl Band {
    /// Finds an orthogonal Q for which Q' `matrix` Q is a band, and replaces `vectors`, which are
    /// rows, by `vectors` Q. Only the lower triangle is read.
    pub fn reduce(mut matrix: DMatrix<f64>, vectors: &mut DMatrix<f64>) -> Self {
        let order = matrix.nrows();
        let width = (order.isqrt().next_multiple_of(LANES) - LANES).max(MIN_WIDTH);
        reduce(&mut matrix, width, vectors);
        let entry = |below, column| *matrix.get((column + below, column)).unwrap_or(&0.0);
        Self { columns: DMatrix::from_fn(order.min(width + 1), order, entry) }
    }

    pub fn is_definite(&self, matrix: Shifted) -> bool {
        self.factor(&[matrix; LANES], &mut |_, _, _| {})[0]
    }

    /// y' A^-1 y + ln det A for each A of `matrices` that is positive definite.
    pub fn deviances(&self, matrices: &[Shifted], y: &[f64]) -> Vec<Option<f64>> {
        let sum = |terms: Terms| terms.square + terms.ln_determinant;
        self.terms(matrices, y).into_iter().map(|terms| terms.map(sum)).collect()
    }

    /// The two parts of each of those.
    pub fn terms(&self, matrices: &[Shifted], y: &[f64]) -> Vec<Option<Terms>> {
        let together = |some: &[Shifted]| {
            let mut rest: Vec<_> = y.iter().map(|&y| [y; LANES]).collect();
            let (mut squares, mut logarithms) = ([0.0; LANES], [0.0; LANES]);
            let lanes = from_fn(|lane| some[lane % some.len()]);
            let definite = self.factor(&lanes, &mut |index, pivot, below| {
                let value = rest[index];
                squares = from_fn(|k| squares[k] + value[k] / pivot[k] * value[k]);
                logarithms = from_fn(|k| logarithms[k] + pivot[k].ln());
                for (target, weight) in rest[index + 1..].iter_mut().zip(below) {
                    *target = from_fn(|k| target[k] - weight[k] * value[k]);
                }
            });
            let terms = move |k| Terms { square: squares[k], ln_determinant: logarithms[k] };
            (0..some.len()).map(move |lane| definite[lane].then_some(terms(lane)))
        };
        matrices.chunks(LANES).flat_map(together).collect()
    }

    /// Replaces each row v of `vectors` by C^-1 v, where C is the lower Cholesky factor of
    /// `matrix`, which must be positive definite.
    pub fn whiten(&self, matrix: Shifted, vectors: &mut DMatrix<f64>) {
        let count = vectors.nrows();
        self.factor(&[matrix; LANES], &mut |index, pivot, below| {
            let (values, later) = vectors.as_mut_slice()[index * count..].split_at_mut(count);
            for (target, weight) in later.chunks_exact_mut(count).zip(below) {
                simd::subtract(target, weight[0], values);
            }
            let root = pivot[0].sqrt();
            values.iter_mut().for_each(|value| *value /= root);
        });
    }

    /// The 2-norm condition number of `matrix`, which must be positive definite. A matrix stays so
    /// exactly while it is shifted by less than its least eigenvalue. Half of the lanes close in on
    /// that, and half on the greatest.
    pub fn condition_number(&self, Shifted { scale, shift }: Shifted) -> f64 {
        const CUTS: usize = LANES / 2;
        let trace = (self.columns.row(0) * scale).add_scalar(shift).sum();
        // Each eigenvalue lies between a bound and `ratio` times that.
        let mut ratio = 2.0_f64.powi(64);
        let (mut least, mut greatest) = (trace / ratio, trace / ratio);
        for _ in 0..SECTIONS {
            ratio = ratio.powf(1.0 / (CUTS + 1) as f64);
            let cut = |bound: f64, cuts: usize| bound * ratio.powi(cuts as i32);
            let trial = |lane: usize| match lane.checked_sub(CUTS) {
                None => (scale, shift - cut(least, lane + 1)),
                Some(lane) => (-scale, cut(greatest, lane + 1) - shift),
            };
            let trials = from_fn(trial).map(|(scale, shift)| Shifted { scale, shift });
            let definite = self.factor(&trials, &mut |_, _, _| {});
            let (low, high) = definite.split_at(CUTS);
            least = cut(least, low.iter().take_while(|&&is| is).count());
            greatest = cut(greatest, high.iter().take_while(|&&is| !is).count());
        }
        greatest / least
    }

    /// Says which of `matrices` are positive definite. In the other lanes `visit` sees nonsense.
    fn factor(&self, matrices: &[Shifted; LANES], visit: &mut Visit<'_>) -> [bool; LANES] {
        dispatch!(Level::new(), simd => self.eliminate(simd, matrices, visit))
    }

    /// Holds only the columns that the current one changes, in a ring, so they stay in the cache.
    #[inline(always)]
    fn eliminate<S: Simd>(
        &self,
        simd: S,
        matrices: &[Shifted; LANES],
        visit: &mut Visit<'_>,
    ) -> [bool; LANES] {
        let (height, order) = self.columns.shape();
        let scale = f64x8::from_slice(simd, &matrices.map(|matrix| matrix.scale));
        let shift = f64x8::from_slice(simd, &matrices.map(|matrix| matrix.shift));
        let zero = f64x8::splat(simd, 0.0);
        // What the earlier columns add to each.
        let mut ring = vec![zero; height * height];
        let (mut column, mut below) = (vec![zero; height], vec![[0.0; LANES]; height - 1]);
        let mut definite = zero.simd_eq(zero);

        for (index, entries) in self.columns.as_slice().chunks_exact(height).enumerate() {
            let column = &mut column[..height.min(order - index)];
            let mut slot = index % height;
            let changes = &mut ring[slot * height..];
            for ((target, change), &entry) in column.iter_mut().zip(changes).zip(entries) {
                (*target, *change) = (scale.mul_add(entry, *change), zero);
            }
            let pivot = column[0] + shift;
            definite &= pivot.simd_ge(f64::MIN_POSITIVE) & pivot.simd_le(f64::MAX);
            // A lane that has failed stops changing.
            let inverse = definite.select(f64x8::splat(simd, 1.0) / pivot, zero);

            for offset in 1..column.len() {
                let weight = column[offset] * inverse;
                weight.store_slice(&mut below[offset - 1]);
                slot = if slot + 1 == height { 0 } else { slot + 1 };
                for (change, entry) in ring[slot * height..].iter_mut().zip(&column[offset..]) {
                    *change = (-weight).mul_add(*entry, *change);
                }
            }
            visit(index, &pivot.to_array(), &below[..column.len() - 1]);
        }
        let bits = definite.to_bitmask();
        from_fn(|lane| bits >> lane & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use parlatory_evaluator_base::rng::Generator;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..parlatory_evaluator_base::seeded!() })]

        #[test]
        fn it_agrees_with_the_dense_factor(order in 1..150_usize, rank in 1..160_usize, seed: u64) {
            let mut generator = Generator::new(seed.into());
            let features = DMatrix::from_fn(order, rank, |_, _| generator.normal());
            let vector = DMatrix::from_fn(order, 1, |_, _| generator.normal());
            let matrix = &features * features.transpose();
            let dense = &matrix * 3.0 + DMatrix::identity(order, order) * 0.01;
            let eigenvalues = dense.symmetric_eigenvalues();
            let dense = dense.cholesky().unwrap();
            let square = vector.dot(&dense.solve(&vector));

            let mut rotated = vector.transpose();
            let band = Band::reduce(matrix.lower_triangle(), &mut rotated);
            let [good, bad] = [0.0, 1.001 * eigenvalues.min()]
                .map(|less| Shifted { scale: 3.0, shift: 0.01 - less });
            let deviances = band.deviances(&[bad, good].repeat(5), rotated.as_slice());
            prop_assert_eq!(&deviances, &[None, deviances[1]].repeat(5));
            band.whiten(good, &mut rotated);
            for (found, expected) in [
                (deviances[1].unwrap() - rotated.norm_squared(), dense.ln_determinant()),
                (rotated.norm_squared(), square),
                (band.condition_number(good), eigenvalues.max() / eigenvalues.min()),
            ] {
                prop_assert!((found / expected - 1.0).abs() < 1e-8, "{found} for {expected}");
            }
            prop_assert!(band.is_definite(good) && !band.is_definite(bad));
        }
    }
}
