//! What the kernel evaluator reads. The input's first byte says what the rest is.

#![no_main]

mod scratch;

use parlatory_benchmarks::custom::Manifest;
use parlatory_evaluator::tuning::ParameterSpace;
use parlatory_evaluator_base::{Bundle, Points, json};
use parlatory_gp::kernel;
use parlatory_kernels::scaffold::{CsvOptions, Scaffold};
use parlatory_tables::{ColumnChoice, Dataset};

libfuzzer_sys::fuzz_target!(|input: &str| match input.split_at_checked(1) {
    Some(("j", text)) => document(text),
    Some(("b", text)) => bundle(text),
    Some(("d", text)) => dataset(text, None),
    Some(("y", text)) => dataset(text, Some("y")),
    Some(("t", text)) => tree(text),
    Some(("c", text)) => benchmark(text),
    Some(("m", text)) => assert!(Manifest::parse(text).err().is_none_or(|it| !it.is_empty())),
    Some(("s", text)) => _ = ParameterSpace::parse(text),
    _ => {}
});

/// `kernel init` on a CSV file, by its columns `g` and `t` too. That reads dates and categories.
fn benchmark(text: &str) {
    let directory = scratch::directory(&["data.csv"], text.as_bytes());
    for (group, time) in [None, Some("g")].into_iter().flat_map(|it| [(it, None), (it, Some("t"))])
    {
        let columns = ColumnChoice { inputs: None, target: None, group, time };
        let options = CsvOptions { columns, validate_on_train: false };
        if let Ok(scaffold) = Scaffold::csv("a", &directory.path().join("data.csv"), &options) {
            assert!(Manifest::parse(str::from_utf8(&scaffold.files[0].1).unwrap()).is_ok());
        }
    }
}

fn document(text: &str) {
    if let Ok(value) = json::parse(text) {
        // Compared as text, because NaN equals nothing.
        let encoded = value.encode();
        assert_eq!(json::parse(&encoded).unwrap().encode(), encoded);
    }
}

fn bundle(text: &str) {
    match Bundle::parse(text) {
        Ok(bundle) => {
            let again = Bundle::parse(&bundle.canonical()).unwrap();
            assert_eq!(again.candidate_id(), bundle.candidate_id());
        }
        Err(problems) => assert!(!problems.is_empty()),
    }
}

/// A JSON dataset also reaches the reader of arrays, in both of their forms.
fn dataset(text: &str, target: Option<&str>) {
    if let Ok(dataset) = Dataset::parse(text, target) {
        let (x, y) = (dataset.x(), dataset.y());
        assert_eq!(x.count(), y.len());
        assert!(x.values().iter().chain(y).all(|value| value.is_finite()));
    }
}

/// A closure tree, as a candidate would return it.
fn tree(text: &str) {
    let x = Points::new(2, vec![0.0, 1.0, 0.5, -2.0, 3.0, 0.25]);
    if let Ok(gram) = json::parse(text).and_then(|tree| kernel::tree_gram(&tree, &x)) {
        assert_eq!(gram, gram.transpose());
        assert!(gram.iter().all(|entry| entry.is_finite()));
    }
}
