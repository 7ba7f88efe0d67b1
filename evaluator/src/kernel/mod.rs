//! A kernel laid over a set of points, and its Gram matrix.
//!
//! Each leaf is positive semidefinite and each operator keeps that property, so no reply can make
//! a matrix that lacks it.

mod base;
mod budget;
mod pairwise;
mod tree;

use std::ops::Range;
use std::rc::Rc;

use nalgebra::DMatrix;

use crate::json::Value;
use crate::{Points, Problem};
use pairwise::Pairwise;

pub(crate) use base::{read as read_base, unread as unread_in_base};
pub(crate) use budget::Budget;
pub(crate) use tree::unread as unread_in_tree;

/// The matrix is built in square tiles of this side. Each level of a tree then holds one tile,
/// where it would otherwise hold a whole matrix.
const TILE: usize = 128;

/// A kernel with its points: all that is needed to compute any entry of the matrix.
#[derive(Debug)]
pub(crate) enum Kernel {
    /// Inner products of the points.
    Inner(Rc<Points>),
    /// A function of the difference between two points.
    Stationary(Pairwise, Rc<Points>),
    Scale(f64, Box<Kernel>),
    Sum(Vec<Kernel>),
    Product(Vec<Kernel>),
}

/// The Gram matrix of a closure tree on `x`.
pub fn tree_gram(tree: &Value, x: &Points) -> Result<DMatrix<f64>, Problem> {
    tree::read(tree, &Rc::new(x.clone()), &mut Budget::new(x.count()))?.gram(x.count())
}

impl Kernel {
    pub fn inner(points: impl Into<Rc<Points>>, budget: &mut Budget) -> Result<Self, Problem> {
        let points = points.into();
        budget.per_entry(points.dimension())?;
        Ok(Self::Inner(points))
    }

    /// The mean of `weight^2 cos(frequency . (x - x'))`, as inner products of cosines and sines.
    pub fn spectral(
        frequencies: &Points,
        weights: &[f64],
        x: &Points,
        budget: &mut Budget,
    ) -> Result<Self, Problem> {
        budget.waves(2 * frequencies.count(), x.dimension())?;
        let phases = x.project(frequencies);
        let cosines = phases
            .clone()
            .map(|wave, phase| weights[wave] * phase.cos());
        let sines = phases.map(|wave, phase| weights[wave] * phase.sin());
        let waves = vec![Self::inner(cosines, budget)?, Self::inner(sines, budget)?];
        Ok(Self::Sum(waves).scaled(1.0 / weights.len() as f64))
    }

    pub fn scaled(self, weight: f64) -> Self {
        Self::Scale(weight, Box::new(self))
    }

    /// The matrix over all `order` points. It is exactly symmetric.
    pub fn gram(&self, order: usize) -> Result<DMatrix<f64>, Problem> {
        let span = |start: usize| start..order.min(start + TILE);
        let mut gram = DMatrix::zeros(order, order);
        for column in (0..order).step_by(TILE) {
            for row in (column..order).step_by(TILE) {
                let tile = self.tile(&span(row), &span(column));
                if !tile.iter().all(|entry| entry.is_finite()) {
                    return Err(Problem::new(
                        "its matrix is not finite; use less extreme values and settings",
                    ));
                }
                gram.view_mut((row, column), tile.shape()).copy_from(&tile);
            }
        }
        gram.fill_upper_triangle_with_lower_triangle();
        Ok(gram)
    }

    fn tile(&self, rows: &Range<usize>, columns: &Range<usize>) -> DMatrix<f64> {
        let filled = |value| DMatrix::from_element(rows.len(), columns.len(), value);
        let tile = |child: &Self| child.tile(rows, columns);
        match self {
            Self::Inner(points) => {
                points.columns(rows.clone()).transpose() * points.columns(columns.clone())
            }
            Self::Stationary(function, points) => {
                DMatrix::from_fn(rows.len(), columns.len(), |i, j| {
                    function.at(
                        points.point(rows.start + i),
                        points.point(columns.start + j),
                    )
                })
            }
            Self::Scale(weight, child) => tile(child) * *weight,
            Self::Sum(children) => children.iter().map(tile).fold(filled(0.0), |a, b| a + b),
            Self::Product(children) => children
                .iter()
                .map(tile)
                .fold(filled(1.0), |a, b| a.component_mul(&b)),
        }
    }
}

#[cfg(test)]
mod tests;
