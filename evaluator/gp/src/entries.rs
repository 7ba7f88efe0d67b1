//! Parts of a Gram matrix that may be too large to hold.

use nalgebra::DMatrix;

use crate::{Error, GramBlocks};

/// A Gram matrix over some fit rows, and then some query rows.
pub trait Entries {
    /// Among some fit rows. Only the lower triangle counts.
    fn among(&self, rows: &[usize]) -> Result<DMatrix<f64>, Error>;

    /// Between any rows and some fit rows.
    fn between(&self, rows: &[usize], fitted: &[usize]) -> Result<DMatrix<f64>, Error>;

    fn diagonal(&self, rows: &[usize]) -> Result<Vec<f64>, Error>;
}

impl GramBlocks {
    fn entry(&self, row: usize, fitted: usize) -> f64 {
        match row.checked_sub(self.fit.nrows()) {
            Some(query) => self.cross[(query, fitted)],
            None => self.fit[(row.max(fitted), row.min(fitted))],
        }
    }
}

impl Entries for GramBlocks {
    fn among(&self, rows: &[usize]) -> Result<DMatrix<f64>, Error> {
        let entry = |i, j| if i < j { 0.0 } else { self.entry(rows[i], rows[j]) };
        Ok(DMatrix::from_fn(rows.len(), rows.len(), entry))
    }

    fn between(&self, rows: &[usize], fitted: &[usize]) -> Result<DMatrix<f64>, Error> {
        Ok(DMatrix::from_fn(rows.len(), fitted.len(), |i, j| self.entry(rows[i], fitted[j])))
    }

    fn diagonal(&self, rows: &[usize]) -> Result<Vec<f64>, Error> {
        let entry = |&row: &usize| match row.checked_sub(self.fit.nrows()) {
            Some(query) => self.priors[query],
            None => self.entry(row, row),
        };
        Ok(rows.iter().map(entry).collect())
    }
}
