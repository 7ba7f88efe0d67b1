//! The stationary kernels, as functions of two points.

use std::f64::consts::{PI, TAU};

use super::budget::TRANSCENDENTAL;
use crate::Points;

/// A stationary kernel of variance 1 (a mixture's is the sum of its weights).
#[derive(Debug)]
pub enum Pairwise {
    Rbf {
        lengthscale: f64,
    },
    Matern32 {
        lengthscale: f64,
    },
    Matern52 {
        lengthscale: f64,
    },
    RationalQuadratic {
        lengthscale: f64,
        alpha: f64,
    },
    Periodic {
        lengthscale: f64,
        period: f64,
    },
    /// `means` and `scales` have a row for each weight. A row of one number serves every axis.
    SpectralMixture {
        weights: Vec<f64>,
        means: Points,
        scales: Points,
    },
}

impl Pairwise {
    pub fn at(&self, a: &[f64], b: &[f64]) -> f64 {
        // Differences are taken directly: expanding the square would lose the digits of inputs far
        // from zero, such as years.
        let differences = || a.iter().zip(b).map(|(a, b)| a - b);
        let squared = || differences().map(|t| t * t).sum::<f64>();
        // Kernaut's floor under the distance, kept so that the matrices agree.
        let distance = || (squared() + 1e-30).sqrt();

        match self {
            Self::Rbf { lengthscale } => (-squared() / (2.0 * lengthscale.powi(2))).exp(),
            Self::Matern32 { lengthscale } => {
                let z = 3.0_f64.sqrt() * distance() / lengthscale;
                (1.0 + z) * (-z).exp()
            }
            Self::Matern52 { lengthscale } => {
                let z = 5.0_f64.sqrt() * distance() / lengthscale;
                (1.0 + z + z * z / 3.0) * (-z).exp()
            }
            Self::RationalQuadratic { lengthscale, alpha } => {
                (1.0 + squared() / (2.0 * alpha * lengthscale.powi(2))).powf(-alpha)
            }
            Self::Periodic {
                lengthscale,
                period,
            } => {
                let sines: f64 = differences().map(|t| (PI * t / period).sin().powi(2)).sum();
                (-2.0 * sines / lengthscale.powi(2)).exp()
            }
            Self::SpectralMixture {
                weights,
                means,
                scales,
            } => {
                let component = |(index, weight): (usize, &f64)| {
                    let scales = differences().zip(scales.point(index).iter().cycle());
                    let means = differences().zip(means.point(index).iter().cycle());
                    let spread: f64 = scales.map(|(t, scale)| (t * scale).powi(2)).sum();
                    let phase: f64 = means.map(|(t, mean)| t * mean).sum();
                    weight * (-2.0 * PI * PI * spread).exp() * (TAU * phase).cos()
                };
                weights.iter().enumerate().map(component).sum()
            }
        }
    }

    /// Roughly how many multiplications [`Self::at`] takes.
    pub fn work(&self, dimension: usize) -> usize {
        match self {
            Self::Periodic { .. } => (dimension + 1) * TRANSCENDENTAL,
            Self::SpectralMixture { weights, .. } => {
                weights.len() * (4 * dimension + 2 * TRANSCENDENTAL)
            }
            _ => 2 * dimension + TRANSCENDENTAL,
        }
    }
}
