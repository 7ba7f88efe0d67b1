//! Turns a kernel's matrix into the covariance of the targets.

use nalgebra::DMatrix;
use parlatory_evaluator_base::stats::{deviation, mean};

use super::Problem;
use crate::simd::subtract;

/// The variance of each part of the targets.
#[derive(Clone, Copy, Debug)]
pub struct Variances {
    /// What the kernel is divided by.
    pub unit: f64,
    /// Of the constant and the process that all rows share.
    pub shared: f64,
    /// Of a linear trend that all groups share. Without it, a common growth would fade as fast as
    /// the groups' departures from it, which are what decides the kernel.
    pub trend: f64,
    /// Of a group's own process, and of its level.
    pub own: f64,
    pub level: f64,
    pub noise: f64,
}

/// What the covariance of some rows depends on, apart from the kernel.
pub struct Design {
    groups: Vec<usize>,
    /// A row of standardised inputs for each. It has no columns if there are no groups.
    inputs: DMatrix<f64>,
}

impl Design {
    /// Of all the rows.
    pub fn of(Problem { x, y, groups }: Problem<'_>) -> Self {
        if groups.is_empty() {
            return Self { groups: vec![0; x.count()], inputs: DMatrix::zeros(x.count(), 0) };
        }
        let mut inputs = x.clone().into_row_matrix();
        for column in inputs.as_mut_slice().chunks_exact_mut(x.count()) {
            let fitted = &column[..y.len()];
            let (centre, spread) = (mean(fitted), deviation(fitted));
            let varies = spread.is_normal() && spread > 1e-12 * centre.abs();
            let weight =
                if varies { (spread * (x.dimension() as f64).sqrt()).recip() } else { 0.0 };
            column.iter_mut().for_each(|value| *value = (*value - centre) * weight);
        }
        Self { groups: groups.to_vec(), inputs }
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        let groups = rows.iter().map(|&row| self.groups[row]).collect();
        Self { groups, inputs: self.inputs.select_rows(rows) }
    }
}

impl Variances {
    pub fn ungrouped(unit: f64, noise: f64) -> Self {
        Self { unit, shared: 1.0, trend: 0.0, own: 0.0, level: 0.0, noise }
    }

    /// Takes the lower triangle of the kernel's matrix on `rows`, and adds the noise too.
    pub fn among(&self, mut matrix: DMatrix<f64>, rows: &Design) -> DMatrix<f64> {
        for (index, column) in matrix.as_mut_slice().chunks_exact_mut(rows.groups.len()).enumerate()
        {
            self.weigh(&mut column[index..], (rows, index), (rows, index));
            column[index] += self.noise;
        }
        matrix
    }

    pub fn between(
        &self,
        mut matrix: DMatrix<f64>,
        rows: &Design,
        columns: &Design,
    ) -> DMatrix<f64> {
        for (index, column) in matrix.as_mut_slice().chunks_exact_mut(rows.groups.len()).enumerate()
        {
            self.weigh(column, (rows, 0), (columns, index));
        }
        matrix
    }

    /// The diagonal of [`Self::among`].
    pub fn diagonal(&self, mut values: Vec<f64>, rows: &Design) -> Vec<f64> {
        for (index, value) in values.iter_mut().enumerate() {
            self.weigh(std::slice::from_mut(value), (rows, index), (rows, index));
            *value += self.noise;
        }
        values
    }

    /// `entries` are between the `rows` from `first` on, and one of the `columns`.
    fn weigh(
        &self,
        entries: &mut [f64],
        (rows, first): (&Design, usize),
        (columns, index): (&Design, usize),
    ) {
        let (other, inverse) = (columns.groups[index], self.unit.recip());
        for (entry, &group) in entries.iter_mut().zip(&rows.groups[first..]) {
            let value = *entry * inverse;
            let own = if group == other { self.own * value + self.level } else { 0.0 };
            *entry = self.shared * (value + 1.0) + own;
        }
        for (axis, input) in rows.inputs.as_slice().chunks_exact(rows.groups.len()).enumerate() {
            subtract(entries, -self.trend * columns.inputs[(index, axis)], &input[first..]);
        }
    }
}
