//! Smoke runs on the final plane, which spend nothing but are counted.

use std::path::Path;

use parlatory_common::Result;
use parlatory_contract::BASELINE;
use parlatory_held_out::HeldOutUse;
use parlatory_record::{MAX_SMOKE_PROGRAMS, Mode};
use parlatory_runner::{RunOptions, RunResult};
use parlatory_store::Snapshot;

use super::history::FinalHistory;
use super::{FinalData, FinalPlane, FrozenProgram};
use crate::run::TaskRunner;

impl FinalPlane<'_> {
    /// A short run of `program`, else of the frozen program, else of `program_0`.
    ///
    /// It keeps and returns nothing about the data except the outcome and the blame. Only
    /// the task's own `program_0` gets an `evaluator_error`. `again` is the reason for a program past
    /// the limit.
    pub fn smoke(self, program: Option<&Path>, again: Option<&str>) -> Result<RunResult> {
        let baseline = self.given.join(BASELINE);
        let options = RunOptions { out: self.out, ..RunOptions::default() };
        let (mut plane, _output) = self.open(Mode::Smoke, program)?;
        plane.list_hidden(None);
        let (name, snapshot) = match program {
            Some(path) => plane.snapshot(path)?,
            None => match FrozenProgram::find(plane.runner.store(), plane.fingerprint())? {
                Some(frozen) => (frozen.program, plane.stored_snapshot(&frozen.program_digest)?),
                None => plane.snapshot(&baseline)?,
            },
        };
        let data = FinalData::of(plane.runner.store(), &plane.context.task)?;
        let mut finished = plane.final_smoke(&name, &snapshot, options, &data, again)?;
        // Any other program could make the evaluator quote what it was sent.
        finished.evaluator_error.take_if(|_| {
            !plane.snapshot(&baseline).is_ok_and(|(_, baseline)| baseline.digest == snapshot.digest)
        });
        Ok(finished)
    }
}

impl TaskRunner<'_> {
    /// Makes a smoke run, unless its program would be one too many and `again` gives no reason.
    pub(crate) fn final_smoke(
        &self,
        name: &str,
        snapshot: &Snapshot,
        options: RunOptions<'_>,
        data: &FinalData,
        again: Option<&str>,
    ) -> Result<RunResult> {
        let history =
            FinalHistory::of(self.runner.store(), &self.context.task, self.fingerprint(), data)?;
        let is_past_limit = history.is_past_smoke_limit(&snapshot.digest);
        if is_past_limit && again.is_none() {
            return Err(self.context.invalid(format!(
                "has had smoke runs of {} different programs on these final data, and each tells a \
                 little of them. With more than {MAX_SMOKE_PROGRAMS}, no result on these data is \
                 eligible for publication. Try {name} on the search plane, or insist with \
                 `parlatory final --smoke --again --reason TEXT`",
                history.smoke_programs.len()
            )));
        }
        let reason = again.filter(|_| is_past_limit).map(str::to_owned);
        let sketch = Some(data.sketch.clone());
        let held_out = history.lock.into_held_out(HeldOutUse::Smoke { reason }, sketch);
        let options = RunOptions { held_out: Some(&held_out), ..options };
        self.start(name, snapshot, options)
    }
}
