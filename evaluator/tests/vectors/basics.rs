//! Ids, random numbers and matrices.

use nalgebra::DMatrix;
use parlatory_evaluator_base::json;
use parlatory_evaluator_base::rng::Generator;
use parlatory_gp::kernel;
use serde_json::{Value, json};

use crate::support::{assert_close, bundle, cases, points};

#[track_caller]
pub fn assert_gram(found: &DMatrix<f64>, case: &Value, place: &str) {
    let rows = found.row_iter().map(|row| row.iter().copied().collect::<Vec<_>>());
    assert_close(rows.collect::<Vec<_>>(), &case["gram"], 1e-12, place);
}

#[test]
fn candidate_ids() {
    for case in cases(&vectors!("candidate_ids.json"), 17) {
        assert_eq!(bundle(case).canonical(), case["canonical"]);
        assert_eq!(bundle(case).candidate_id(), case["candidate_id"]);
    }
}

#[test]
fn generator_streams() {
    for case in cases(&vectors!("numpy_rng.json")["vectors"], 6) {
        let fresh = || Generator::new(case["seed"].as_str().unwrap().parse().unwrap());
        let check = |field: &str, draw: fn(&mut Generator) -> Value| {
            let mut generator = fresh();
            for expected in case[field].as_array().unwrap() {
                let found = draw(&mut generator);
                assert_eq!(found, *expected, "{field} of {}", case["seed"]);
            }
        };
        check("u64", |generator| generator.next_u64().to_string().into());
        check("uniform", |generator| generator.uniform(0.0, 1.0).into());
        check("integers_0_3", |generator| generator.below(3).into());
        check("normal", |generator| generator.normal().into());
        assert_eq!(json!(fresh().permutation(12)), case["permutation_12"]);
        assert_eq!(json!(fresh().choice(8, 6)), case["choice_8_6"]);
    }
}

#[test]
fn normals_from_the_tail() {
    let vectors = vectors!("numpy_rng.json");
    let mut generator = Generator::new(0);
    let stream: Vec<_> = (0..100_000).map(|_| generator.normal()).collect();
    let rare = vectors["normal_seed0_rare"].as_object().unwrap();
    assert_eq!(rare.len(), 28);
    for (index, expected) in rare {
        let found = stream[index.parse::<usize>().unwrap()];
        assert_eq!(found, *expected, "draw {index}");
    }
}

#[test]
fn grams_of_trees() {
    let vectors = vectors!("grams.json");
    for case in cases(&vectors["trees"], 16) {
        let tree = case["tree"].to_string();
        let gram = kernel::tree_gram(&json::parse(&tree).unwrap(), &points(&vectors["x"]));
        assert_gram(&gram.unwrap(), case, &tree);
    }
}

#[test]
fn grams_of_bundles() {
    let vectors = vectors!("grams.json");
    let python = python!();
    for case in cases(&vectors["bundles"], 8) {
        let bundle = bundle(case);
        let gram = python.with_gram(&bundle, |gram| gram(&points(&vectors["x"])));
        assert_gram(&gram.unwrap(), case, &bundle.name);
    }
}
