//! Kernaut's 156 baselines for a plain dataset. Some take their scale from its inputs.

use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats;
use parlatory_tables::Dataset;
use serde_json::json;

use crate::Baseline;

const VARIANCES: [f64; 4] = [0.1, 0.3, 1.0, 3.0];
const LENGTHSCALES: [f64; 6] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
const SEED: u128 = 20_260_821;

pub fn for_dataset(dataset: &Dataset) -> Vec<Baseline> {
    let x = dataset.x();
    // On scaled data the amplitude is fitted.
    let variances: &[f64] = if dataset.is_scaled { &[1.0] } else { &VARIANCES };
    let mut all = Vec::new();
    let mut add = |kind: &str, variance: f64, mut tree: serde_json::Value| {
        (tree["op"], tree["kind"]) = (json!("base"), json!(kind));
        tree["variance"] = json!(variance);
        all.push(Baseline::of_json(&format!("baseline_{kind}"), &tree));
    };

    for &variance in variances {
        add("linear", variance, json!({}));
    }
    for kind in ["rbf", "matern32", "matern52", "periodic", "rq"] {
        for lengthscale in LENGTHSCALES {
            for &variance in variances {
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

    let distance = stats::median_distance(x);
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
