//! The tests that a store has had of a user's benchmark, or on data that are largely its own.

use std::collections::BTreeMap;
use std::path::Path;

use parlatory_audit::StoredRun;
use parlatory_benchmarks::ProtocolId;
use parlatory_benchmarks::custom::CustomBenchmark;
use parlatory_held_out::{HeldOutKind, earlier_runs};
use parlatory_record::{EarlierTest, HeldOutIdentity, Sketch};
use parlatory_store::Store;
use serde::{Deserialize, Serialize};

use super::KernelChoice;
use crate::Result;

/// What a benchmark is known by after its manifest is edited. These names are a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct BenchmarkIdentity {
    /// Its absolute path.
    pub directory: String,
    pub data: String,
    pub sketch: Option<Sketch>,
}

impl BenchmarkIdentity {
    pub fn of(custom: &CustomBenchmark) -> Result<Self> {
        let directory = custom.directory.canonicalize().unwrap_or(custom.directory.clone());
        Ok(Self {
            directory: directory.display().to_string(),
            data: custom.data_digest(),
            sketch: parlatory_held_out::sketch_files(&custom.test_files())?,
        })
    }

    /// Whether the data of both are largely the same.
    pub fn has_data_of(&self, other: &Self) -> bool {
        self.data == other.data || self.held_out().compare_data(other.held_out()) == Some(true)
    }

    fn held_out(&self) -> HeldOutIdentity<'_> {
        HeldOutIdentity::new(&self.directory, &self.data, self.sketch.as_ref())
    }
}

/// Those of the store's `choices`, and of the runs that a merge has brought, oldest first.
pub fn find(
    store: &Path,
    protocol_id: &ProtocolId,
    ours: &BenchmarkIdentity,
    choices: &[KernelChoice],
) -> Result<Vec<EarlierTest>> {
    let runs = if Store::is_at(store) {
        earlier_runs(&Store::open(store)?, HeldOutKind::TestSplit)?
    } else {
        Vec::new()
    };
    let mut tests = BTreeMap::new();
    let chosen = choices.iter().filter_map(|choice| of_choice(choice, protocol_id, ours, &runs));
    for (theirs, mut test) in chosen.chain(runs.iter().filter_map(of_run)) {
        let (ours, theirs) = (ours.held_out(), theirs.held_out());
        test.same_data = ours.compare_data(theirs);
        if ours.shares_source_with(theirs) || test.same_data == Some(true) {
            let run_ids = std::mem::take(&mut test.run_ids);
            tests
                .entry((test.protocol.clone(), test.tested_at))
                .or_insert(test)
                .run_ids
                .extend(run_ids);
        }
    }
    let mut tests: Vec<EarlierTest> = tests.into_values().collect();
    tests.sort_by_key(|test| test.tested_at);
    Ok(tests)
}

/// A test of format 1 is known by its benchmark's name, and its runs by their labels.
fn of_choice(
    choice: &KernelChoice,
    protocol_id: &ProtocolId,
    ours: &BenchmarkIdentity,
    runs: &[StoredRun],
) -> Option<(BenchmarkIdentity, EarlierTest)> {
    let name = &choice.protocol.protocol_name;
    let digest = &choice.protocol.protocol_digest;
    let identity = match &choice.test {
        Some(test) => test.benchmark.clone(),
        None => BenchmarkIdentity {
            directory: if *name == protocol_id.protocol_name {
                ours.directory.clone()
            } else {
                String::new()
            },
            data: choice.data_digest.clone()?,
            sketch: None,
        },
    };
    let records = runs.iter().map(|run| &run.record).filter(|record| {
        record.selection.is_none()
            && record.task == format!("kernel:{name}/test")
            && (record.digests.task.ends_with(digest)
                || record.program == choice.submission().label)
    });
    let test = EarlierTest {
        protocol: digest.clone(),
        candidate_id: choice.candidate_id.clone(),
        candidate_name: choice.candidate_name.clone(),
        tested_at: choice.tested_at?,
        same_data: None,
        run_ids: records.map(|record| record.run_id.clone()).collect(),
    };
    Some((identity, test))
}

fn of_run(run: &StoredRun) -> Option<(BenchmarkIdentity, EarlierTest)> {
    let selection = run.record.selection.clone()?;
    let identity = BenchmarkIdentity {
        directory: selection.directory?,
        data: selection.data?,
        sketch: run.header.held_out.clone(),
    };
    let test = EarlierTest {
        protocol: selection.protocol,
        candidate_id: selection.candidate_id,
        candidate_name: selection.candidate_name,
        tested_at: selection.tested_at,
        same_data: None,
        run_ids: vec![run.record.run_id.clone()],
    };
    Some((identity, test))
}
