//! The standard test functions of optimisation, each signed so that it is maximised.

use std::f64::consts::{E, PI, TAU};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Function {
    Branin,
    Ackley,
    Cosine,
    Hartmann,
    Levy,
    Bukin,
    DropWave,
    Griewank,
    HolderTable,
    Rosenbrock,
    Rastrigin,
}

/// Hartmann's wells: the depth, the steepness on each axis, and the centre in ten-thousandths.
#[rustfmt::skip]
const WELLS: [(f64, [f64; 6], [f64; 6]); 4] = [
    (1.0, [10.0, 3.0, 17.0, 3.5, 1.7, 8.0], [1312.0, 1696.0, 5569.0, 124.0, 8283.0, 5886.0]),
    (1.2, [0.05, 10.0, 17.0, 0.1, 8.0, 14.0], [2329.0, 4135.0, 8307.0, 3736.0, 1004.0, 9991.0]),
    (3.0, [3.0, 3.5, 1.7, 10.0, 17.0, 8.0], [2348.0, 1451.0, 3522.0, 2883.0, 3047.0, 6650.0]),
    (3.2, [17.0, 8.0, 0.05, 10.0, 0.1, 14.0], [4047.0, 8828.0, 8732.0, 5743.0, 1091.0, 381.0]),
];

impl Function {
    pub fn named(family: &str) -> Self {
        serde_json::from_value(family.into()).expect("the manifest names only these functions")
    }

    /// The range of each coordinate.
    pub fn bounds(self) -> Vec<(f64, f64)> {
        let cube = |half: f64, dimension| vec![(-half, half); dimension];
        match self {
            Self::Branin => vec![(-5.0, 10.0), (0.0, 15.0)],
            Self::Ackley => cube(32.768, 2),
            Self::Cosine => cube(1.0, 8),
            Self::Hartmann => vec![(0.0, 1.0); 6],
            Self::Levy => cube(10.0, 6),
            Self::Bukin => vec![(-15.0, -5.0), (-3.0, 3.0)],
            Self::DropWave => cube(5.12, 2),
            Self::Griewank => cube(600.0, 5),
            Self::HolderTable => cube(10.0, 2),
            Self::Rosenbrock => vec![(-5.0, 10.0); 6],
            Self::Rastrigin => cube(5.12, 6),
        }
    }

    pub fn maximum(self) -> f64 {
        match self {
            Self::Branin => -0.397_887_357_729_738_16,
            Self::Cosine => 8.8,
            Self::Hartmann => 3.322_368_011_415_515,
            Self::DropWave => 1.0,
            Self::HolderTable => 19.208_502_567_886_75,
            _ => 0.0,
        }
    }

    pub fn at(self, u: &[f64]) -> f64 {
        let sum = |term: fn(f64) -> f64| u.iter().copied().map(term).sum::<f64>();
        let count = u.len() as f64;
        let squares = sum(|u| u * u);
        match self {
            Self::Branin => {
                let valley = u[1] - 5.1 * u[0] * u[0] / (4.0 * PI * PI) + 5.0 * u[0] / PI - 6.0;
                -(valley.powi(2) + 10.0 * (1.0 - 1.0 / (8.0 * PI)) * u[0].cos() + 10.0)
            }
            Self::Ackley => {
                let ripples = (sum(|u| (TAU * u).cos()) / count).exp();
                20.0 * (-0.2 * (squares / count).sqrt()).exp() + ripples - 20.0 - E
            }
            Self::Cosine => sum(|u| u * u - 0.1 * (5.0 * PI * u).cos()),
            Self::Hartmann => hartmann(u),
            Self::Levy => levy(u),
            Self::Bukin => {
                -(100.0 * (u[1] - 0.01 * u[0] * u[0]).abs().sqrt() + 0.01 * (u[0] + 10.0).abs())
            }
            Self::DropWave => (1.0 + (12.0 * squares.sqrt()).cos()) / (0.5 * squares + 2.0),
            Self::Griewank => {
                let waves = u.iter().zip(1..).map(|(u, j)| (u / f64::from(j).sqrt()).cos());
                -(squares / 4000.0 - waves.product::<f64>() + 1.0)
            }
            Self::HolderTable => {
                (u[0].sin() * u[1].cos() * (1.0 - squares.sqrt() / PI).abs().exp()).abs()
            }
            Self::Rosenbrock => {
                let term = |u: &[f64]| 100.0 * (u[1] - u[0] * u[0]).powi(2) + (1.0 - u[0]).powi(2);
                -u.windows(2).map(term).sum::<f64>()
            }
            Self::Rastrigin => -(10.0 * count + sum(|u| u * u - 10.0 * (TAU * u).cos())),
        }
    }
}

fn hartmann(u: &[f64]) -> f64 {
    let well = |(depth, steepness, centre): &(f64, [f64; 6], [f64; 6])| {
        let terms = (0..6).map(|j| steepness[j] * (u[j] - 1e-4 * centre[j]).powi(2));
        depth * (-terms.sum::<f64>()).exp()
    };
    WELLS.iter().map(well).sum()
}

fn levy(u: &[f64]) -> f64 {
    let w: Vec<_> = u.iter().map(|u| 1.0 + (u - 1.0) / 4.0).collect();
    let sin2 = |angle: f64| angle.sin().powi(2);
    let (last, others) = w.split_last().expect("a point has a coordinate");
    let term = |w: &f64| (w - 1.0).powi(2) * (1.0 + 10.0 * sin2(PI * w + 1.0));
    let end = (last - 1.0).powi(2) * (1.0 + sin2(TAU * last));
    -(sin2(PI * w[0]) + others.iter().map(term).sum::<f64>() + end)
}
