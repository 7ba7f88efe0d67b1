//! Feeds the recorded replies to the evaluator. The candidate's code is never run.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use parlatory_broker::{Call, Transcript};

use super::stand_in::StandIn;
use super::{Cast, Difference, Replay, Replayed, STAGING};
use crate::Setting;
use crate::audit::StoredCall;
use crate::error::{Result, Step};
use crate::record::{Blame, Outcome};
use crate::run::{Evaluator, Judgement, TaskRunner};
use crate::task::results::{self, ResultFile};
use crate::task::{Plane, Program, Task};

const NOT_REPEATABLE: &str = "the evaluator draws random numbers of its own, or reads the clock: \
    two replays of the same replies differed from each other. So a difference from the record is no \
    sign of tampering. To make its runs replay, take every random choice from the seeds";

/// Notes the first request that differs.
struct Comparer<I> {
    recorded: I,
    replayed: Replayed,
    /// Of all the requests, to tell whether two replays made the same.
    requests: blake3::Hasher,
}

impl<I: Iterator<Item = Result<StoredCall>>> Transcript for Comparer<I> {
    async fn record(&mut self, now: Call) -> io::Result<()> {
        self.requests.update(&now.request).update(b"\n");
        if let Some(then) = self.recorded.next().transpose()? {
            self.replayed.calls_compared += 1;
            let first = &mut self.replayed.other_request;
            *first = (first.take()).or_else(|| Difference::of_request(&then, &now.request));
        }
        Ok(())
    }
}

impl Replay<'_> {
    /// Compares the verdict of the task's evaluator with the recorded one. `given` is the path that
    /// `task` was loaded from.
    pub fn task(&self, task: Task, given: &Path) -> Result<Replayed> {
        let (runner, header) = (self.runner, &self.run.header);
        let (plane, mode, python) = (header.plane, header.mode, self.interpreter);
        let setting = Setting::new(
            runner.store(),
            &runner.host.policy,
            task,
            given,
            Some(python),
            None,
        )?;
        let TaskRunner {
            setting, evaluator, ..
        } = TaskRunner::on(plane, runner, setting, mode, python.clone())?;
        let fingerprints = header
            .fingerprint
            .as_ref()
            .zip(evaluator.fingerprint.as_ref());
        let is_same = fingerprints.is_some_and(|(then, now)| then.matches(now));
        // Or it would be a new result on sealed data, and no attempt.
        if plane == Plane::Final && !is_same {
            let message = "has not the final evaluator and data of that run; name the task as it was with --task";
            return Err(setting.invalid(message));
        }
        let metrics = &setting.task.contract.plane(plane).metrics;
        let judge = |files: &[ResultFile]| {
            results::validate(files, metrics, plane, mode).map_err(|why| (Blame::Evaluator, why))
        };
        let mut replayed = self.evaluator(&evaluator, &judge, &setting.hidden())?;
        let changed = "the task's evaluator or data have changed since the run";
        replayed.notes.extend((!is_same).then(|| changed.into()));
        Ok(replayed)
    }

    /// Compares the verdict of any evaluator with the recorded one.
    pub fn evaluator(
        &self,
        evaluator: &Evaluator,
        judge: &dyn Fn(&[ResultFile]) -> Judgement,
        hidden: &[PathBuf],
    ) -> Result<Replayed> {
        if let Some(why) = self.why_not()? {
            return Ok(Replayed::impossible(why));
        }
        // A run's two jails are built together. This one's is never let go.
        let stage = self.stage()?;
        let nothing = stage.path().join("nothing.py");
        fs::write(&nothing, "").step(STAGING)?;
        let snapshot = &self.runner.desk.shelve(&Program::open(&nothing)?)?;
        let cast = || Cast {
            evaluator,
            judge,
            hidden,
            snapshot,
            stand_in: Some(StandIn::new(self.run)),
            reset_timeout_seconds: self.run.header.limits.reset_timeout_seconds,
        };
        let play = || {
            let mut comparer = Comparer {
                recorded: self.run.calls(),
                replayed: Replayed::default(),
                requests: blake3::Hasher::new(),
            };
            self.play(cast(), &mut comparer)
                .map(|record| (record, comparer))
        };
        let (then, (now, comparer)) = (&self.run.record, play()?);
        let (mut notes, differences) = (self.notes(), Difference::of_verdicts(then, &now));
        // Only a second replay tells an evaluator that never repeats from one that has changed.
        if !differences.is_empty() || comparer.replayed.other_request.is_some() {
            let (again, second) = play()?;
            if second.requests.finalize() != comparer.requests.finalize()
                || !Difference::of_verdicts(&now, &again).is_empty()
            {
                notes.insert(0, NOT_REPEATABLE.into());
            }
        }
        if now.rpc_calls != then.rpc_calls {
            notes.push(format!(
                "the evaluator made {} calls, and in the run {}",
                now.rpc_calls, then.rpc_calls
            ));
        }
        notes
            .extend((now.reason.as_ref()).map(|why| format!("the replay did not complete: {why}")));
        Ok(Replayed {
            differences,
            notes,
            ..comparer.replayed
        })
    }

    fn why_not(&self) -> Result<Option<String>> {
        let (record, pruned, mut stored) = (&self.run.record, self.run.pruned()?, 0);
        for entry in self.run.call_entries() {
            let entry = entry?;
            stored += 1;
            if entry.reply.is_some_and(|reply| pruned || !reply.kept) {
                return self.lacks("reply", entry.index).map(Some);
            }
        }
        let was_cut_off = matches!(record.outcome, Outcome::Timeout | Outcome::Interrupted)
            || record.blame == Some(Blame::Host);
        let cut_off = || {
            format!(
                "the run was cut off ({}), and has no metrics",
                record.outcome
            )
        };
        Ok(self
            .run
            .why_incomplete(stored)
            .or(was_cut_off.then(cut_off)))
    }
}
