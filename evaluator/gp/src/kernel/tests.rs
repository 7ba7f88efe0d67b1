use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;

fn gram(tree: &Json, x: &Points) -> Result<DMatrix<f64>, String> {
    let tree = parlatory_evaluator_base::json::parse(&tree.to_string()).unwrap();
    tree_gram(&tree, x).map_err(|problem| problem.to_string())
}

fn leaf(kind: &str, mut settings: Json) -> Json {
    settings["op"] = json!("base");
    settings["kind"] = json!(kind);
    settings
}

fn line(count: usize) -> Points {
    Points::new(1, (0..count).map(|index| index as f64 / 7.0).collect())
}

#[test]
fn each_kind_has_its_value_at_distance_five() {
    let x = Points::new(2, vec![1.0, 1.0, 4.0, 5.0]);
    let ramp = json!({"mode": "geometric_ramp", "min": 3, "max": 4});
    let mixture = json!({"weights": [2], "means": [[1, 0.125]], "scales": 0});
    let waves = json!({"omega": [[1, -1]], "bias": [0]});
    for (node, expected) in [
        (leaf("linear", json!({"variance": "2", "lengthscale": null})), 18.0),
        (leaf("rbf", json!({"lengthscale": 5})), 0.6065306597126334),
        (leaf("matern32", json!({"lengthscale": 5})), 0.4833577245965077),
        (leaf("matern52", json!({"lengthscale": 5})), 0.5239941088318203),
        (leaf("rq", json!({"lengthscale": 5, "alpha": true})), 2.0 / 3.0),
        (leaf("periodic", json!({"period": 2})), 0.1353352832366127),
        (leaf("spectral_mixture", mixture), -2.0),
        (leaf("rff", waves), 1.0806046117362795),
        (leaf("ard_rbf", json!({"lengthscales": ramp})), 0.36787944117144233),
    ] {
        let found = gram(&node, &x).unwrap()[(0, 1)];
        assert!((found - expected).abs() < 1e-14, "{node}: {found}");
    }
}

#[test]
fn tiles_make_up_the_whole_matrix() {
    let x = line(2 * TILE + 3);
    let children = [leaf("linear", json!({})), leaf("rbf", json!({"lengthscale": 20}))];
    let found = gram(&json!({"op": "product", "children": children}), &x).unwrap();
    let expected = DMatrix::from_fn(x.count(), x.count(), |i, j| {
        let (a, b) = (x.point(i)[0], x.point(j)[0]);
        a * b * (-(a - b).powi(2) / 800.0).exp()
    });
    assert!((found - expected).amax() < 1e-12);
}

#[test]
fn blocks_and_samples_are_parts_of_the_whole_matrix() {
    let x = line(3 * TILE + 3);
    let children = ["linear", "periodic"].map(|kind| leaf(kind, json!({})));
    let tree = json!({"op": "sum", "children": children}).to_string();
    let kernel =
        Kernel::of_tree(&parlatory_evaluator_base::json::parse(&tree).unwrap(), &x).unwrap();
    let whole = kernel.gram(x.count()).unwrap();
    for fitted in [1, TILE + 5, x.count()] {
        let found = kernel.blocks(x.count(), fitted).unwrap();
        let expected = GramBlocks::of(whole.clone(), fitted);
        assert_eq!(found.fit.lower_triangle(), expected.fit.lower_triangle());
        assert_eq!((found.cross, found.priors), (expected.cross, expected.priors));
    }
    let rows = [300, 2, 129, 7];
    let expected = crate::matrix::submatrix(&whole, &rows);
    assert_eq!(kernel.gram_on(&rows), Ok(expected));
}

#[test]
fn an_error_names_the_node() {
    let rbf = leaf("rbf", json!({}));
    let sum = |second| json!({"op": "sum", "children": [rbf, second]});
    for (tree, expected) in [
        (json!([]), "must be an object"),
        (json!({"op": "minus"}), "op: must be one of base, sum"),
        (json!({"op": "sum", "children": [rbf]}), "children: must have two or more"),
        (sum(leaf("cubic", json!({}))), "children[1].kind: must be one of linear"),
        (sum(json!({"op": "scale", "child": rbf})), "children[1].weight: is missing"),
        (json!({"op": "scale", "weight": -1, "child": rbf}), "weight: must be at least 0"),
        (
            json!({"op": "pullback", "matrix": [[1], [2]], "child": rbf}),
            "matrix: must have the shape [1, any], not [2, 1]",
        ),
        (leaf("rbf", json!({"variance": -1})), "variance: must be at least 0"),
        (
            leaf("ard_rbf", json!({"lengthscale": 0, "lengthscales": 1})),
            "lengthscale: must be above 0",
        ),
        (leaf("ard_rbf", json!({"lengthscales": [1, 2]})), "lengthscales: must have length 1"),
        (leaf("spectral_mixture", json!({"weights": [2, -1]})), "weights: must all be at least 0"),
        (leaf("rff", json!({"features": 0})), "features: must be at least 1"),
        (leaf("linear", json!({"variance": 1e308})), "its matrix is not finite"),
    ] {
        let problem = gram(&tree, &line(20)).unwrap_err();
        assert!(problem.starts_with(expected), "{tree}: {problem}");
    }
}

#[test]
fn a_costly_tree_is_refused_before_it_is_built() {
    let rbf = leaf("rbf", json!({}));
    let sum = |node: &Json, count| json!({"op": "sum", "children": vec![node; count]});
    let ones = vec![1; 10_000];
    let mixture = json!({"weights": ones, "means": ones, "scales": ones});
    for (tree, expected) in [
        (leaf("rff", json!({"features": 1e12})), "more than 256 MiB"),
        (leaf("rff", json!({"features": 1e30})), "more than 256 MiB"),
        (json!({"op": "pullback", "matrix": [ones], "child": rbf}), "more than 256 MiB"),
        (leaf("spectral_mixture", mixture), "more than 1e11 operations"),
        (sum(&rbf, 1_000), "more than 1e11 operations"),
    ] {
        let problem = gram(&tree, &line(5_000)).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }

    assert_eq!(gram(&sum(&rbf, 4_095), &line(2)).unwrap()[(0, 0)], 4_095.0);
    let problem = gram(&sum(&rbf, 4_096), &line(2)).unwrap_err();
    assert!(problem.contains("more than 4096 nodes"), "{problem}");
}

#[test]
fn the_deepest_tree_that_the_wire_carries_fits_the_stack() {
    let text = format!(
        r#"{}{{"op":"base","kind":"rbf"}}{}"#,
        r#"{"op":"scale","weight":1,"child":"#.repeat(511),
        "}".repeat(511)
    );
    let gram = tree_gram(&parlatory_evaluator_base::json::parse(&text).unwrap(), &line(2)).unwrap();
    assert_eq!(gram[(0, 0)], 1.0);
}

/// Trees on points of two coordinates, with a wrong setting now and then.
fn any_tree() -> impl Strategy<Value = Json> {
    let number = || {
        let wrong = [json!(-1), json!(0), json!(null), json!("x"), json!([]), json!([[1], 2])];
        prop_oneof![
            30 => (0.1..4.0).prop_map(|number: f64| json!(number)),
            1 => prop::sample::select(wrong.to_vec()),
        ]
    };
    let kinds = "linear|(ard_)?(rbf|matern32|matern52)|rq|periodic|spectral_mixture|rff";
    let base = (kinds, [(); 4].map(|()| number())).prop_map(|(kind, [a, b, c, d])| {
        let settings = json!({
            "variance": a, "lengthscale": b, "alpha": c, "period": c, "lengthscales": [c, d],
            "weights": [b, c], "means": [c, d], "scales": [[a, b], [c, d]], "seed": d,
        });
        leaf(&kind, settings)
    });
    base.prop_recursive(3, 12, 3, move |node| {
        ("sum|product|scale|pullback", prop::collection::vec(node, 2..4), number()).prop_map(
            |(op, children, a)| {
                let child = &children[0];
let matrix = json!([[a, 1], [-1, 0.5]]);
                json!({"op": op, "children": children, "child": child, "weight": a, "matrix": matrix})
            },
        )
    })
}

proptest! {
    #![proptest_config(parlatory_evaluator_base::seeded!())]

    #[test]
    fn any_tree_is_refused_or_positive_semidefinite(
        tree in any_tree(),
        values in prop::collection::vec(-2.0..2.0, 16),
    ) {
        if let Ok(gram) = gram(&tree, &Points::new(2, values)) {
            prop_assert_eq!(&gram, &gram.transpose());
            prop_assert!(gram.symmetric_eigenvalues().min() >= -1e-12 * gram.amax());
        }
    }
}
