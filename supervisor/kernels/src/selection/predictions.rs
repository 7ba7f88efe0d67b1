//! The predictions that have used test rows, which a later test must admit to.
//!
//! ```text
//! sealed-selections/predictions/DIGEST.json    the first such use of some data
//! ```

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use parlatory_benchmarks::Split;
use parlatory_benchmarks::custom::{CustomBenchmark, Rows, digest};
use parlatory_common::{Step, files};
use parlatory_evaluator_base::{file, limits};
use parlatory_tables::Observations;
use serde::{Deserialize, Serialize};

use super::{BenchmarkIdentity, ChoiceStore, read};
use crate::Result;
use crate::kernel_store::make_parent;
use crate::stage::to_json;

const DIRECTORY: &str = "predictions";

#[derive(Serialize, Deserialize)]
struct TestRowsUse {
    benchmark: BenchmarkIdentity,
    predicted_at: Timestamp,
}

/// Whether `used` has a row that only the test split of `rows` has.
pub fn has_test_row(rows: &Rows, used: &Observations) -> bool {
    let bits = |all: &Observations, row: usize| -> Vec<_> {
        all.x.point(row).iter().chain([&all.y[row]]).map(|value| value.to_bits()).collect()
    };
    let mut only_test: HashSet<_> =
        rows.of(&[Split::Test]).into_iter().map(|row| bits(&rows.all, row)).collect();
    for row in rows.of(&[Split::Train, Split::Validation]) {
        only_test.remove(&bits(&rows.all, row));
    }
    (0..used.y.len()).any(|row| only_test.contains(&bits(used, row)))
}

impl ChoiceStore {
    /// Records that a prediction has used test rows of `custom`.
    pub fn record_prediction(&self, custom: &CustomBenchmark) -> Result<()> {
        self.record_use(BenchmarkIdentity::of(custom)?)
    }

    /// The same for any benchmark that is made of the file at `path`.
    pub fn record_prediction_from(&self, path: &Path) -> Result<()> {
        // What has been read from a pipe cannot be read again.
        let bytes = path.is_file().then(|| file::read(path, limits::DATA_BYTES).ok()).flatten();
        bytes.map_or(Ok(()), |bytes| {
            let data = digest(&bytes);
            self.record_use(BenchmarkIdentity { directory: String::new(), data, sketch: None })
        })
    }

    fn record_use(&self, benchmark: BenchmarkIdentity) -> Result<()> {
        let name = digest(&to_json(&(&benchmark.directory, &benchmark.data)));
        let path = self.0.join(DIRECTORY).join(name.replace("sha256:", "") + ".json");
        let record = to_json(&TestRowsUse { benchmark, predicted_at: Timestamp::now() });
        let written = make_parent(&path).and_then(|()| files::write_if_absent(&path, record));
        written.map(drop).step_on("write", &path)
    }

    /// When a prediction first used the test rows of these data, or of largely the same.
    pub(super) fn first_prediction(&self, ours: &BenchmarkIdentity) -> Result<Option<Timestamp>> {
        let entries = fs::read_dir(self.0.join(DIRECTORY)).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        let mut times = Vec::new();
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "json")) {
            let used = read::<TestRowsUse>(&path)?.filter(|used| ours.has_data_of(&used.benchmark));
            times.extend(used.map(|used| used.predicted_at));
        }
        Ok(times.into_iter().min())
    }
}
