//! A normal prediction, and the measures of how good it is.

use std::f64::consts::{PI, SQRT_2, TAU};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normal {
    pub mean: f64,
    pub variance: f64,
}

/// The half-width of a normal's 95% interval, in standard deviations.
const Z_95: f64 = 1.959_963_984_540_054;

impl Normal {
    /// The ends of the 95% interval.
    pub fn interval(self) -> [f64; 2] {
        [-Z_95, Z_95].map(|z| self.mean + z * self.variance.sqrt())
    }

    pub fn covers(self, y: f64) -> bool {
        let [lower, upper] = self.interval();
        (lower..=upper).contains(&y)
    }

    /// The continuous ranked probability score of the outcome `y`. Lower is better.
    pub fn crps(self, y: f64) -> f64 {
        let deviation = self.variance.sqrt();
        let z = (y - self.mean) / deviation;
        deviation * (z * (2.0 * cdf(z) - 1.0) + 2.0 * pdf(z) - 1.0 / PI.sqrt())
    }

    /// The negative log density at `y`.
    pub fn nlpd(self, y: f64) -> f64 {
        0.5 * ((TAU * self.variance).ln() + (y - self.mean).powi(2) / self.variance)
    }

    pub fn expected_improvement(self, best: f64) -> f64 {
        let (gain, deviation) = (self.mean - best, self.variance.sqrt());
        (gain * cdf(gain / deviation) + deviation * pdf(gain / deviation)).max(0.0)
    }
}

fn cdf(z: f64) -> f64 {
    0.5 * (1.0 + libm::erf(z / SQRT_2))
}

fn pdf(z: f64) -> f64 {
    (-0.5 * z * z).exp() / TAU.sqrt()
}
