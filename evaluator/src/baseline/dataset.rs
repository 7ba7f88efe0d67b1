//! Kernaut's 156 baselines for a plain dataset. Some take their scale from its inputs.

use serde_json::json;

use super::Baseline;
use crate::rng::Generator;
use crate::{Points, stats};

const VARIANCES: [f64; 4] = [0.1, 0.3, 1.0, 3.0];
const LENGTHSCALES: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
const SEED: u128 = 20_260_821;

pub fn for_dataset(x: &Points) -> Vec<Baseline> {
    let mut all = Vec::new();
    let mut add = |kind: &str, variance: f64, mut tree: serde_json::Value| {
        (tree["op"], tree["kind"]) = (json!("base"), json!(kind));
        tree["variance"] = json!(variance);
        all.push(Baseline::of_json(&format!("baseline_{kind}"), &tree));
    };

    for variance in VARIANCES {
        add("linear", variance, json!({}));
    }
    for kind in ["rbf", "matern32", "matern52", "periodic", "rq"] {
        for lengthscale in LENGTHSCALES {
            for variance in VARIANCES {
                add(kind, variance, json!({"lengthscale": lengthscale}));
            }
        }
        let (key, values, lengthscales): (_, &[f64], _) = match kind {
            "periodic" => ("period", &[0.25, 0.5, 1.0, 2.0], &LENGTHSCALES[..4]),
            "rq" => ("alpha", &[0.5, 2.0], &LENGTHSCALES[..3]),
            _ => continue,
        };
        for value in values {
            for lengthscale in lengthscales {
                add(kind, 1.0, json!({"lengthscale": lengthscale, key: value}));
            }
        }
    }

    let distance = median_distance(x);
    let mut generator = Generator::new(SEED);
    for _ in 0..8 {
        let scales = [(); 4].map(|()| (distance.ln() + 0.75 * generator.normal()).exp());
        let weights = [(); 4].map(|()| generator.uniform(0.5, 2.0));
        let means = [(); 4].map(|()| generator.uniform(-2.5, 2.5));
        let tree = json!({"weights": weights, "means": means, "scales": scales});
        add("spectral_mixture", 1.0, tree);
    }
    for features in [16, 256] {
        let seed = generator.below(1_000_000);
        let tree = json!({"features": features, "lengthscale": distance, "seed": seed});
        add("rff", 1.0, tree);
    }
    all
}

/// Over the pairs of points that lie apart, or 1 if there are none.
///
/// Kernaut expands the square, and its BLAS fuses the products while numpy's sum does not. Some
/// points then lie apart from themselves and move the median, so this rounds in the same way.
fn median_distance(x: &Points) -> f64 {
    let square = |point: &[f64]| stats::sum(&point.iter().map(|v| v * v).collect::<Vec<_>>());
    let squares = x.iter().map(square).collect::<Vec<_>>();
    let distance = |i: usize, j: usize| {
        let pairs = x.point(i).iter().zip(x.point(j));
        let product = pairs.fold(0.0, |sum, (a, &b)| a.mul_add(b, sum));
        (squares[i] + squares[j] - 2.0 * product).max(0.0).sqrt()
    };
    let mut distances: Vec<_> = (0..x.count())
        .flat_map(|i| (0..x.count()).map(move |j| distance(i, j)))
        .filter(|&distance| distance > 1e-12)
        .collect();
    let Some(last) = distances.len().checked_sub(1) else {
        return 1.0;
    };
    let mut nth = |rank| *distances.select_nth_unstable_by(rank, f64::total_cmp).1;
    nth(last / 2).midpoint(nth(last.div_ceil(2)))
}
