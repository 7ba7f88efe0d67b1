//! The inputs of a Bayesian optimisation: a randomly transformed test function.

use parlatory_evaluator_base::rng::Generator;
use serde::{Deserialize, Serialize};

use crate::functions::Function;

const MAX_DIMENSION: usize = 8;

/// How long a rollout is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutLength {
    pub steps: usize,
    /// The new points from which each step picks one.
    pub pool_size: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RolloutSpec {
    pub length: RolloutLength,
    pub starts: Vec<RolloutStart>,
}

/// Everything that determines one rollout, except the kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RolloutStart {
    pub name: String,
    pub objective: Objective,
    pub seed: u128,
}

/// A function on the unit cube, whose axes are shuffled, flipped, warped, coupled and mixed with
/// some that do nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Objective {
    function: Function,
    dimension: usize,
    axes: Vec<Axis>,
}

/// Where one of the function's own coordinates comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Axis {
    input: usize,
    flipped: bool,
    power: f64,
    /// How strongly the previous coordinate warps this one.
    coupling: f64,
}

impl Objective {
    pub fn new(family: &str, seed: u128) -> Self {
        let function = Function::named(family);
        let count = function.bounds().len();
        let mut generator = Generator::new(seed);
        let dimension = MAX_DIMENSION.min(count + generator.below(3));
        let order = generator.permutation(count);
        let flips: Vec<_> = (0..count).map(|_| generator.below(2) == 1).collect();
        let powers: Vec<_> = (0..count).map(|_| generator.uniform(0.75, 1.25)).collect();
        let active = generator.choice(dimension, count);
        let axis = |index: usize| Axis {
            input: active[order[index]],
            flipped: flips[index],
            power: powers[index],
            coupling: match index {
                0 => 0.0,
                _ => generator.uniform(-1.5, 1.5),
            },
        };
        Self { function, dimension, axes: (0..count).map(axis).collect() }
    }

    pub fn dimension(&self) -> usize {
        self.dimension
    }

    pub fn maximum(&self) -> f64 {
        self.function.maximum()
    }

    pub fn at(&self, x: &[f64]) -> f64 {
        let mut before = None;
        let coordinate = |(axis, (low, high)): (&Axis, (f64, f64))| {
            let t = x[axis.input];
            let mut t = if axis.flipped { 1.0 - t } else { t }.powf(axis.power);
            if let Some(before) = before {
                t = bend(t, axis.coupling * (before - 0.5));
            }
            before = Some(t);
            low + t * (high - low)
        };
        let axes = self.axes.iter().zip(self.function.bounds());
        self.function.at(&axes.map(coordinate).collect::<Vec<_>>())
    }
}

/// Shifts `t` on the logistic scale. The ends of the interval stay where they are.
fn bend(t: f64, shift: f64) -> f64 {
    if t == 0.0 || t == 1.0 {
        return t;
    }
    let t = t.clamp(1e-12, 1.0 - 1e-12);
    1.0 / (1.0 + (-((t / (1.0 - t)).ln() + shift)).exp())
}
