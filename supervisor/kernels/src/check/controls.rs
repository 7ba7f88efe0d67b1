//! Kernels with which a benchmark is tested.

use parlatory_benchmarks::{Baseline, Suite};
use parlatory_evaluator::baseline::{InputExtent, base};

/// Kernels whose ranking on any sound benchmark is known in advance.
pub struct ControlKernels {
    /// It has one value everywhere, so it can only predict the mean.
    pub constant: Baseline,
    /// At least one should do better.
    pub smooth: Vec<Baseline>,
    /// It gives no matrix.
    pub failing: Baseline,
}

impl ControlKernels {
    pub fn new(suite: &Suite) -> Self {
        let extent = InputExtent::of(suite);
        let smooth =
            |share| Baseline::tuned("matern52", &base("matern52", share * extent.diagonal));
        Self {
            constant: Baseline::tuned("constant", &extent.constant()),
            smooth: [0.02, 0.1, 0.5, 2.0].map(smooth).into(),
            failing: Baseline::tuned("failing", &base("rbf", -1.0)),
        }
    }
}
