//! Limits the cost of one matrix. A short reply can ask for terabytes, so each part of a kernel is
//! charged here before it is built.

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::{InputError, limits};

use crate::regression::EXACT_ROWS;

/// An exponential or a cosine takes about as long as this many multiplications.
pub const TRANSCENDENTAL: usize = 30;

/// The memory and work that a kernel has used so far.
pub struct CostBudget {
    rows: usize,
    nodes: usize,
    numbers: usize,
    work: usize,
}

impl CostBudget {
    pub fn new(rows: usize) -> Self {
        Self { rows, nodes: 0, numbers: 0, work: 0 }
    }

    /// One node of a tree.
    pub fn node(&mut self) -> Result<()> {
        self.nodes += 1;
        if self.nodes > limits::TREE_NODES {
            let limit = limits::TREE_NODES;
            return Err(InputError::new(format!(
                "the tree has more than {limit} nodes; use fewer"
            )));
        }
        self.per_entry(1)
    }

    /// `work` for each entry of the lower triangle. No larger one than an exact fit's is built.
    pub fn per_entry(&mut self, work: usize) -> Result<()> {
        let order = self.rows.min(EXACT_ROWS);
        self.spend(work.saturating_mul(order * (order + 1) / 2))
    }

    /// `width` new numbers for each row, each of which takes `work`.
    pub fn per_row(&mut self, width: usize, work: usize) -> Result<()> {
        let numbers = width.saturating_mul(self.rows);
        self.reserve(numbers)?;
        self.spend(numbers.saturating_mul(work))
    }

    /// `count` frequencies of `dimension` coordinates, and their waves at each row.
    pub fn waves(&mut self, count: usize, dimension: usize) -> Result<()> {
        self.reserve(count.saturating_mul(dimension + 1))?;
        self.per_row(count, dimension + TRANSCENDENTAL)
    }

    fn reserve(&mut self, numbers: usize) -> Result<()> {
        self.numbers = self.numbers.saturating_add(numbers);
        if self.numbers > limits::KERNEL_NUMBERS {
            return Err(InputError::new(format!(
                "on {} rows the kernel needs more than {} MiB; use fewer features",
                self.rows,
                (limits::KERNEL_NUMBERS * size_of::<f64>()) >> 20,
            )));
        }
        Ok(())
    }

    fn spend(&mut self, work: usize) -> Result<()> {
        self.work = self.work.saturating_add(work);
        if self.work > limits::KERNEL_WORK {
            return Err(InputError::new(format!(
                "on {} rows the kernel needs more than {:e} operations; \
                 use fewer features, components or nodes",
                self.rows,
                limits::KERNEL_WORK,
            )));
        }
        Ok(())
    }
}
