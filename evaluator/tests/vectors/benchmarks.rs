//! Episodes, baselines and scores.

use std::collections::HashMap;

use parlatory_benchmarks::{
    Baseline, BenchmarkOptions, EpisodeSet, Protocol, Split, Suite, SuiteData, rollout,
};
use parlatory_evaluator::{EvaluationRecord, baseline, score};
use parlatory_evaluator_base::{Bundle, json};
use parlatory_gp::{GramBlocks, Grid, kernel};
use parlatory_tables::Dataset;
use serde_json::{Value, json};

use crate::support::{Python, assert_close, bundle, cases, points, protocol};

const SPLITS: [Split; 3] = [Split::Train, Split::Validation, Split::Test];

fn episodes(benchmark: &str, split: Split, each: usize) -> EpisodeSet {
    match protocol(benchmark, each).suite(split, None).unwrap().data {
        SuiteData::Episodes(set) => set,
        SuiteData::InSample(_) => panic!("{benchmark} has episodes"),
    }
}

fn score_bundle(python: &Python, bundle: &Bundle, suite: &Suite) -> EvaluationRecord {
    let record = python.with_gram(bundle, |gram| {
        let blocks = &mut |x: &_, fitted| Ok(GramBlocks::of(gram(x)?, fitted));
        score::score(bundle, 2, suite, blocks, 2)
    });
    record.unwrap()
}

/// Kernaut's own baselines, without our composites.
fn baselines(protocol: &Protocol) -> Vec<Baseline> {
    let mut all = protocol.baselines();
    all.retain(|baseline| baseline.kind().is_some());
    all
}

#[test]
fn baseline_lists() {
    for benchmark in ["bbo", "greenhouse"] {
        let vectors = vectors!("baselines_{benchmark}.json");
        let ours = baselines(&protocol(benchmark, 1));
        for (case, baseline) in cases(&vectors, ours.len()).iter().zip(&ours) {
            assert_eq!(baseline.bundle.candidate_id(), case["candidate_id"]);
        }
    }
}

#[test]
fn episodes_of_every_split() {
    let ones = ["bbo", "greenhouse"].map(|name| SPLITS.map(|split| (name, split, 1)));
    for (benchmark, split, each) in [ones.as_flattened(), &[("bbo", Split::Train, 2)]].concat() {
        let vectors = vectors!("{benchmark}/episodes_{split}_e{each}.json");
        let ours = episodes(benchmark, split, each).episodes;
        for (case, episode) in cases(&vectors, ours.len()).iter().zip(&ours) {
            assert_eq!(episode.name, case["task"]);
            let x = ["fit_x", "query_x"].map(|key| points(&case[key]).values().to_vec());
            assert_eq!(episode.x.values(), x.concat(), "{}", episode.name);
            assert_close(&episode.fit_y, &case["fit_y"], 1e-12, &episode.name);
            assert_close(&episode.query_y, &case["query_y"], 1e-12, &episode.name);
        }
    }
}

fn check_results(benchmark: &str, split: Split, each: usize, count: usize, tolerance: f64) {
    let vectors = vectors!("{benchmark}/results_{split}_e{each}.json");
    let python = python!();
    let protocol = protocol(benchmark, each);
    let suite = protocol.suite(split, None).unwrap();
    let baselines = baselines(&protocol);
    let mut scored = Vec::new();
    for case in cases(&vectors["results"], count) {
        let name = case["name"].as_str().unwrap();
        let record = match baselines.iter().find(|b| b.bundle.name == name) {
            Some(baseline) => {
                &scored.push_mut((baseline.clone(), baseline::score(baseline, &suite).unwrap())).1
            }
            None => &score_bundle(&python, &bundle(case), &suite),
        };
        assert_close(record, &case["record"], tolerance, name);
    }
    if split == Split::Train {
        let winners = baseline::winners(scored);
        let names = winners.iter().map(|(winner, _)| (winner.kind().unwrap(), &winner.bundle.name));
        assert_eq!(json!(names.collect::<HashMap<_, _>>()), vectors["baseline_winners"]);
    }
}

#[test]
fn bbo_results() {
    check_results("bbo", Split::Train, 1, 62, 1e-9);
    check_results("bbo", Split::Train, 2, 62, 1e-9);
    check_results("bbo", Split::Validation, 1, 62, 1e-9);
}

#[test]
fn greenhouse_results() {
    check_results("greenhouse", Split::Train, 1, 69, 1e-6);
    check_results("greenhouse", Split::Validation, 1, 18, 1e-6);
}

/// The flagship's source is not among the vectors, so this starts from its transformed points.
#[test]
fn bbo_worked_example() {
    let case = vectors!("bbo/worked_example.json");
    let episode = &episodes("bbo", Split::Train, 1).episodes[0];
    let base = json::parse(r#"{"op": "base", "kind": "matern52", "lengthscale": 0.5}"#).unwrap();
    let gram = kernel::tree_gram(&base, &points(&case["transformed"])).unwrap();
    crate::basics::assert_gram(&gram, &case, "gram");

    let gram = GramBlocks::of(gram, episode.fit_y.len());
    let fit = |grid: &Grid<'_>| parlatory_gp::fit(gram.clone(), &episode.fit_y, grid).unwrap();
    for point in cases(&case["grid"], 16) {
        let [amplitudes, noises] = ["amplitude", "noise"].map(|k| [point[k].as_f64().unwrap()]);
        let (amplitudes, noises) = (&amplitudes, &noises);
        let fit = fit(&Grid { amplitudes, noises });
        assert_close(fit.negative_log_likelihood, &point["nll"], 1e-9, "nll");
        assert_close(fit.condition_number, &point["condition_number"], 1e-6, "condition");
    }
    let fit = fit(&Grid::EPISODE);
    assert_eq!(json!([fit.amplitude, fit.noise]), json!([case["amplitude"], case["noise"]]));
    let (means, variances): (Vec<_>, Vec<_>) =
        fit.predictions.iter().map(|p| (p.mean, p.variance)).unzip();
    assert_close(means, &case["mean"], 1e-9, "mean");
    assert_close(variances, &case["variance"], 1e-9, "variance");
    let crps = fit.predictions.iter().zip(&episode.query_y).map(|(p, &y)| p.crps(y));
    assert_close(crps.sum::<f64>() / 32.0, &case["crps"], 1e-9, "crps");
}

#[test]
fn bbo_failure_penalty() {
    let vectors = vectors!("bbo/failure_penalty.json");
    let python = python!();
    let suite = protocol("bbo", 1).suite(Split::Train, None).unwrap();
    for case in cases(&vectors, 2) {
        let record = score_bundle(&python, &bundle(case), &suite);
        assert_close(record, &case["record"], 1e-9, &bundle(case).name);
    }
}

#[test]
fn bbo_rollouts() {
    let vectors = vectors!("bbo/bo_rollouts.json");
    let python = python!();
    let files = vectors!("bbo/results_train_e1.json");
    let protocol = protocol("bbo", 1);
    let baselines = baselines(&protocol);
    let (steps, pool_size) = (8, 128);
    for case in cases(&vectors, 54) {
        let split = case["split"].as_str().unwrap().parse().unwrap();
        let suite = protocol.suite(split, Some(rollout::RolloutLength { steps, pool_size }));
        let suite = suite.unwrap();
        let name = case["name"].as_str().unwrap();
        let record = match baselines.iter().find(|b| b.bundle.name == name) {
            Some(baseline) => baseline::score(baseline, &suite).unwrap(),
            None => {
                let row = cases(&files["results"], 62).iter().find(|row| row["name"] == name);
                score_bundle(&python, &bundle(row.unwrap()), &suite)
            }
        };
        // The record around the rollouts says whose they are.
        let mut expected = case.clone();
        let outer = ["candidate_id", "name", "origin", "split"];
        expected.as_object_mut().unwrap().retain(|key, _| !outer.contains(&key.as_str()));
        assert_eq!(record.candidate_id, case["candidate_id"]);
        assert_close(record.rollouts(), &expected, 1e-9, &format!("{name} on {split}"));
    }
}

#[test]
fn plain_datasets() {
    let vectors = vectors!("dataset_gp.json");
    let python = python!();
    for case in cases(&vectors, 3) {
        let dataset = Dataset::parse(&case.to_string(), None).unwrap();
        if case["dataset"] == "sine12" {
            let sine = Protocol::built_in("sine", &BenchmarkOptions::default()).unwrap();
            assert_eq!(sine.dataset().unwrap().x(), dataset.x());
            assert_close(sine.dataset().unwrap().y(), &case["y"], 1e-12, "sine");
        }
        let protocol = Protocol::for_dataset(dataset);
        let suite = protocol.suite(Split::Train, None).unwrap();
        for row in cases(&case["results"], 9) {
            let record = score_bundle(&python, &bundle(row), &suite);
            assert_close(record, &row["record"], 1e-6, &bundle(row).name);
        }

        let baselines = protocol.baselines();
        assert_eq!(baselines.len(), 156);
        let scored = baselines.iter().map(|b| (b.clone(), baseline::score(b, &suite).unwrap()));
        let winners = baseline::winners(scored.collect());
        let rows: &[Value] = cases(&case["tuned_baselines"], winners.len());
        for (row, (winner, record)) in rows.iter().zip(winners) {
            let name = format!("{} on {}", row["name"], case["dataset"]);
            let parameters: Value =
                serde_json::from_str(&winner.bundle.parameters.encode()).unwrap();
            assert_close(parameters, &row["bundle"]["parameters"], 1e-12, &name);
            let mut expected = row["record"].clone();
            if winner.kind() == Some("spectral_mixture") {
                // Its id hashes the last bits of `exp`, in which numpy and libm can differ.
                expected["candidate_id"] = json!(record.candidate_id);
            }
            assert_close(record, &expected, 1e-6, &name);
        }
    }
}
