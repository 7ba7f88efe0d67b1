//! The stationary kernels, as functions of two points.

use std::array::from_fn;
use std::f64::consts::PI;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};
use nalgebra::DMatrix;
use parlatory_evaluator_base::Points;

use super::budget::TRANSCENDENTAL;
use crate::simd::{LANES, cosine_of_turns, exp, sine_squared};

/// A stationary kernel of variance 1 (a mixture's is the sum of its weights).
#[derive(Debug)]
pub enum Stationary {
    Rbf {
        lengthscale: f64,
    },
    Matern12 {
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

impl Stationary {
    /// Its values between the points of `x` at `rows` and those at `columns`.
    pub fn tile(&self, x: &Points, rows: &[usize], columns: &[usize]) -> DMatrix<f64> {
        // Eight points at a time, axis by axis. The last few are repeated to fill the lanes.
        let group = |rows: &[usize]| {
            let points: [_; LANES] = from_fn(|lane| x.point(rows[lane % rows.len()]));
            (0..x.dimension()).map(|axis| points.map(|point| point[axis])).collect::<Vec<_>>()
        };
        let groups: Vec<_> = rows.chunks(LANES).map(group).collect();
        let mut tile = DMatrix::zeros(rows.len(), columns.len());
        let targets = tile.as_mut_slice().chunks_exact_mut(rows.len());
        dispatch!(Level::new(), simd => {
            for (target, &column) in targets.zip(columns) {
                for (target, group) in target.chunks_mut(LANES).zip(&groups) {
                    let values = self.at(simd, group, x.point(column)).to_array();
                    match target.first_chunk_mut() {
                        Some(whole) => *whole = values,
                        None => target.copy_from_slice(&values[..target.len()]),
                    }
                }
            }
        });
        tile
    }

    /// The values between eight points and one. Differences are taken directly: expanding their
    /// squares would lose the digits of inputs far from zero, such as years.
    #[inline(always)]
    fn at<S: Simd>(&self, simd: S, eight: &[[f64; LANES]], one: &[f64]) -> f64x8<S> {
        let zero = f64x8::splat(simd, 0.0);
        let mut sum = zero;
        match self {
            Self::Rbf { lengthscale } => {
                exp(-squared(simd, eight, one) / (2.0 * lengthscale.powi(2)))
            }
            Self::Matern12 { lengthscale } => exp(-distance(simd, eight, one) / *lengthscale),
            Self::Matern32 { lengthscale } => {
                let z = distance(simd, eight, one) * 3.0_f64.sqrt() / *lengthscale;
                (z + 1.0) * exp(-z)
            }
            Self::Matern52 { lengthscale } => {
                let z = distance(simd, eight, one) * 5.0_f64.sqrt() / *lengthscale;
                (z + 1.0 + z * z / 3.0) * exp(-z)
            }
            Self::RationalQuadratic { lengthscale, alpha } => {
                let bases = squared(simd, eight, one) / (2.0 * alpha * lengthscale.powi(2)) + 1.0;
                f64x8::from_slice(simd, &bases.to_array().map(|base| base.powf(-alpha)))
            }
            Self::Periodic { lengthscale, period } => {
                for (a, &b) in eight.iter().zip(one) {
                    sum += sine_squared((f64x8::from_slice(simd, a) - b) / *period);
                }
                exp(sum * -2.0 / lengthscale.powi(2))
            }
            Self::SpectralMixture { weights, means, scales } => {
                for (index, &weight) in weights.iter().enumerate() {
                    let (means, scales) = (means.point(index), scales.point(index));
                    let (mut spread, mut turns) = (zero, zero);
                    for (axis, (a, &b)) in eight.iter().zip(one).enumerate() {
                        let difference = f64x8::from_slice(simd, a) - b;
                        let scaled = difference * *scales.get(axis).unwrap_or(&scales[0]);
                        spread += scaled * scaled;
                        turns += difference * *means.get(axis).unwrap_or(&means[0]);
                    }
                    sum += exp(spread * (-2.0 * PI * PI)) * weight * cosine_of_turns(turns);
                }
                sum
            }
        }
    }

    /// Roughly how many multiplications an entry takes.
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

#[inline(always)]
fn squared<S: Simd>(simd: S, eight: &[[f64; LANES]], one: &[f64]) -> f64x8<S> {
    let mut sum = f64x8::splat(simd, 0.0);
    for (a, &b) in eight.iter().zip(one) {
        let difference = f64x8::from_slice(simd, a) - b;
        sum += difference * difference;
    }
    sum
}

/// Includes Kernaut's small floor, so that the matrices agree.
#[inline(always)]
fn distance<S: Simd>(simd: S, eight: &[[f64; LANES]], one: &[f64]) -> f64x8<S> {
    (squared(simd, eight, one) + 1e-30).sqrt()
}
