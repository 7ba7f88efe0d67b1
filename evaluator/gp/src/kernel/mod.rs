//! A kernel bound to a set of points, and its Gram matrix.
//!
//! Each leaf is positive semidefinite and each operator keeps that property, so no reply can make
//! a matrix that lacks it.

mod base;
mod budget;
mod stationary;
mod tree;

use std::rc::Rc;

pub use base::{read as read_base, unread as unread_in_base};
pub use budget::CostBudget;
use nalgebra::DMatrix;
use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::{InputError, Points};
use stationary::Stationary;
pub use tree::unread as unread_in_tree;

use crate::simd::{self, LANES};
use crate::{Entries, Error, GramBlocks};

/// The matrix is built in square tiles of this side. Each level of a tree then holds one tile,
/// where it would otherwise hold a whole matrix.
const TILE: usize = 128;

/// A kernel with its points: all that is needed to compute any entry of the matrix.
#[derive(Debug)]
pub enum Kernel {
    /// Inner products of the points.
    Inner(Rc<Points>),
    /// A function of the difference between two points.
    Stationary(Stationary, Rc<Points>),
    Scale(f64, Box<Kernel>),
    Sum(Vec<Kernel>),
    Product(Vec<Kernel>),
}

/// The tiles of a block that are built. The others are left at zero.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    Lower,
}

/// The Gram matrix of a closure tree on `x`.
pub fn tree_gram(tree: &Value, x: &Points) -> Result<DMatrix<f64>> {
    Kernel::of_tree(tree, x)?.gram(x.count())
}

/// The blocks of that matrix that a fit to the first `fitted` points needs.
pub fn tree_blocks(tree: &Value, x: &Points, fitted: usize) -> Result<GramBlocks> {
    Kernel::of_tree(tree, x)?.blocks(x.count(), fitted)
}

impl Kernel {
    pub fn of_tree(tree: &Value, x: &Points) -> Result<Self> {
        tree::read(tree, &Rc::new(x.clone()), &mut CostBudget::new(x.count()))
    }

    pub fn inner(points: impl Into<Rc<Points>>, budget: &mut CostBudget) -> Result<Self> {
        let points = points.into();
        budget.per_entry(points.dimension())?;
        Ok(Self::Inner(points))
    }

    /// The mean of `weight^2 cos(frequency . (x - x'))`, as inner products of cosines and sines.
    pub fn spectral(
        frequencies: &Points,
        weights: &[f64],
        x: &Points,
        budget: &mut CostBudget,
    ) -> Result<Self> {
        budget.waves(2 * frequencies.count(), x.dimension())?;
        let phases = x.project(frequencies);
        let cosines = phases.clone().map(|wave, phase| weights[wave] * phase.cos());
        let sines = phases.map(|wave, phase| weights[wave] * phase.sin());
        let waves = vec![Self::inner(cosines, budget)?, Self::inner(sines, budget)?];
        Ok(Self::Sum(waves).scaled(1.0 / weights.len() as f64))
    }

    pub fn scaled(self, weight: f64) -> Self {
        Self::Scale(weight, Box::new(self))
    }

    /// The matrix over all `order` points. It is exactly symmetric.
    pub fn gram(&self, order: usize) -> Result<DMatrix<f64>> {
        self.gram_on(&(0..order).collect::<Vec<_>>())
    }

    /// The matrix over the points at `indices` alone.
    pub fn gram_on(&self, indices: &[usize]) -> Result<DMatrix<f64>> {
        let mut gram = self.block(indices, indices, Part::Lower)?;
        gram.fill_upper_triangle_with_lower_triangle();
        Ok(gram)
    }

    /// The blocks that a fit to the first `fitted` of `order` points needs.
    pub fn blocks(&self, order: usize, fitted: usize) -> Result<GramBlocks> {
        let all: Vec<_> = (0..order).collect();
        let (fit, queries) = all.split_at(fitted);
        Ok(GramBlocks {
            priors: self.diagonal(queries)?,
            fit: self.among(fit)?,
            cross: self.between(queries, fit)?,
        })
    }

    fn block(&self, rows: &[usize], columns: &[usize], part: Part) -> Result<DMatrix<f64>, Error> {
        let mut block = DMatrix::zeros(rows.len(), columns.len());
        for (j, columns) in columns.chunks(TILE).enumerate() {
            let above = if part == Part::Lower { j } else { 0 };
            for (i, rows) in rows.chunks(TILE).enumerate().skip(above) {
                let tile = self.tile(rows, columns);
                if !simd::largest(tile.as_slice()).is_finite() {
                    return Err(Error::Overflow);
                }
                let mut place = block.view_mut((i * TILE, j * TILE), tile.shape());
                for (mut target, source) in place.column_iter_mut().zip(tile.column_iter()) {
                    target.as_mut_slice().copy_from_slice(source.as_slice());
                }
            }
        }
        Ok(block)
    }

    fn tile(&self, rows: &[usize], columns: &[usize]) -> DMatrix<f64> {
        let tile = |child: &Self| child.tile(rows, columns);
        let combined = match self {
            Self::Inner(points) => {
                return points.select(columns).project(&points.select(rows)).into();
            }
            Self::Stationary(function, points) => return function.tile(points, rows, columns),
            Self::Scale(weight, child) => return tile(child) * *weight,
            Self::Sum(children) => children.iter().map(tile).reduce(|a, b| a + b),
            Self::Product(children) => children.iter().map(tile).reduce(|a, b| a.component_mul(&b)),
        };
        combined.expect("a sum or a product has children")
    }
}

impl Entries for Kernel {
    fn among(&self, rows: &[usize]) -> Result<DMatrix<f64>, Error> {
        self.block(rows, rows, Part::Lower)
    }

    fn between(&self, rows: &[usize], fitted: &[usize]) -> Result<DMatrix<f64>, Error> {
        self.block(rows, fitted, Part::Whole)
    }

    fn diagonal(&self, rows: &[usize]) -> Result<Vec<f64>, Error> {
        let mut diagonal = Vec::with_capacity(rows.len());
        for few in rows.chunks(LANES) {
            diagonal.extend(&self.between(few, few)?.diagonal());
        }
        Ok(diagonal)
    }
}

impl From<Error> for InputError {
    fn from(error: Error) -> Self {
        Self::new(error.to_string())
    }
}

#[cfg(test)]
mod tests;
