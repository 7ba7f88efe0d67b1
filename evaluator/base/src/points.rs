//! Rows of equal length: inputs, transformed points or features.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

/// At least one point, of at least one coordinate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<Vec<f64>>", try_from = "Vec<Vec<f64>>")]
pub struct Points(
    // A point is a column, so that its coordinates are contiguous, as in numpy's rows.
    DMatrix<f64>,
);

impl Points {
    /// Takes `values` point after point.
    ///
    /// # Panics
    /// Unless they make a whole number of points, and at least one.
    pub fn new(dimension: usize, values: Vec<f64>) -> Self {
        assert!(!values.is_empty(), "there is at least one point");
        Self(DMatrix::from_vec(dimension, values.len() / dimension, values))
    }

    /// Takes each coordinate from `next`, point after point.
    pub fn draw(count: usize, dimension: usize, mut next: impl FnMut() -> f64) -> Self {
        Self::new(dimension, (0..count * dimension).map(|_| next()).collect())
    }

    pub fn count(&self) -> usize {
        self.0.ncols()
    }

    pub fn dimension(&self) -> usize {
        self.0.nrows()
    }

    pub fn point(&self, index: usize) -> &[f64] {
        &self.values()[index * self.dimension()..][..self.dimension()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[f64]> {
        self.values().chunks_exact(self.dimension())
    }

    /// The points at `indices`, in that order.
    pub fn select(&self, indices: &[usize]) -> Self {
        let points: Vec<_> = indices.iter().map(|&index| self.point(index)).collect();
        Self::new(self.dimension(), points.concat())
    }

    /// Undoes [`Self::select`] with an `order` that has every index once.
    pub fn restore(&self, order: &[usize]) -> Self {
        self.select(&places(order))
    }

    /// These points, and then `more` of the same dimension.
    pub fn stack(&self, more: &Self) -> Self {
        Self::new(self.dimension(), [self.values(), more.values()].concat())
    }

    /// The matrix that has a row for each point.
    pub fn into_row_matrix(self) -> DMatrix<f64> {
        self.0.transpose()
    }

    /// Every coordinate, point after point.
    pub fn values(&self) -> &[f64] {
        self.0.as_slice()
    }

    /// Each point's inner product with each of `directions`, which have the same dimension.
    pub fn project(&self, directions: &Self) -> Self {
        Self(directions.0.transpose() * &self.0)
    }

    /// The product of two matrices, each given by its rows.
    pub fn times(&self, matrix: &Self) -> Self {
        Self(&matrix.0 * &self.0)
    }

    /// Replaces every coordinate by `change(axis, coordinate)`.
    pub fn map(mut self, change: impl Fn(usize, f64) -> f64) -> Self {
        for mut point in self.0.column_iter_mut() {
            for (axis, value) in point.iter_mut().enumerate() {
                *value = change(axis, *value);
            }
        }
        self
    }
}

/// A point is a column.
impl From<Points> for DMatrix<f64> {
    fn from(points: Points) -> Self {
        points.0
    }
}

impl From<Points> for Vec<Vec<f64>> {
    fn from(points: Points) -> Self {
        points.iter().map(<[f64]>::to_vec).collect()
    }
}

impl TryFrom<Vec<Vec<f64>>> for Points {
    type Error = &'static str;

    fn try_from(rows: Vec<Vec<f64>>) -> Result<Self, Self::Error> {
        match rows.first().map_or(0, Vec::len) {
            width if width > 0 && rows.iter().all(|row| row.len() == width) => {
                Ok(Self::new(width, rows.concat()))
            }
            _ => Err("points must be rows of one length"),
        }
    }
}

/// The inverse of the permutation `order`.
pub fn places(order: &[usize]) -> Vec<usize> {
    let mut places = vec![0; order.len()];
    for (place, &row) in order.iter().enumerate() {
        places[row] = place;
    }
    places
}
