//! Feeds the recorded replies to the evaluator. The candidate's code is never run.

use std::path::PathBuf;
use std::{fs, io};

use parlatory_broker::{Call, Transcript};
use parlatory_common::{Result, Step};
use parlatory_record::{Blame, Outcome};
use parlatory_runner::{Evaluator, Judge};
use parlatory_store::Program;

use super::recorded_candidate::RecordedCandidate;
use super::{Difference, Replay, ReplaySetup, Replayed, STAGING};
use crate::StoredCall;

const NOT_REPEATABLE: &str = "the evaluator draws random numbers of its own, or reads the clock: \
    two replays of the same replies differed from each other. So a difference from the record is no \
    sign of tampering. To make its runs replay, take every random choice from the seeds";

/// Records the first request that differs.
struct ComparingTranscript<I> {
    recorded: I,
    replayed: Replayed,
    /// Of all the requests, to tell whether two replays made the same.
    requests: blake3::Hasher,
}

impl<I: Iterator<Item = Result<StoredCall>>> Transcript for ComparingTranscript<I> {
    async fn record(&mut self, now: Call) -> io::Result<()> {
        self.requests
            .update(&now.request.json)
            .update(b"\n")
            .update(now.request.attachments.bytes());
        if let Some(then) = self.recorded.next().transpose()? {
            self.replayed.calls_compared += 1;
            let first = &mut self.replayed.other_request;
            *first = first.take().or_else(|| Difference::of_request(&then, &now.request));
        }
        Ok(())
    }
}

impl Replay<'_> {
    /// Compares the verdict of any evaluator with the recorded one.
    pub fn evaluator(
        &self,
        evaluator: &Evaluator,
        judge: &Judge<'_>,
        hidden: &[PathBuf],
    ) -> Result<Replayed> {
        if let Some(why) = self.why_impossible()? {
            return Ok(Replayed::impossible(why));
        }
        // A run's two jails are built together. This one's is never started.
        let stage = self.stage()?;
        let nothing = stage.path().join("nothing.py");
        fs::write(&nothing, "").step(STAGING)?;
        let snapshot = &match evaluator.reads_source {
            true => self.snapshot(&stage.path().join("program"))?,
            false => self.runner.session().temporary_snapshot(&Program::open(&nothing)?)?,
        };
        let setup = || ReplaySetup {
            evaluator,
            judge,
            hidden,
            snapshot,
            recorded_candidate: Some(RecordedCandidate::new(self.run)),
            reset_timeout_seconds: self.run.header.limits.reset_timeout_seconds,
        };
        let play = || {
            let mut comparer = ComparingTranscript {
                recorded: self.run.calls(),
                replayed: Replayed::default(),
                requests: blake3::Hasher::new(),
            };
            self.play(setup(), &mut comparer).map(|record| (record, comparer))
        };
        let (then, (now, comparer)) = (&self.run.record, play()?);
        let mut notes = self.notes();
        let differences = Difference::of_verdicts(then, &now);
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
        notes.extend(now.reason.as_ref().map(|why| format!("the replay did not complete: {why}")));
        Ok(Replayed { differences, notes, ..comparer.replayed })
    }

    fn why_impossible(&self) -> Result<Option<String>> {
        let record = &self.run.record;
        if record.build_error().is_some() {
            return Ok(Some("the program did not build, so the evaluator never started".into()));
        }
        let pruned = self.run.pruned()?;
        let mut stored = 0;
        for entry in self.run.call_entries() {
            let entry = entry?;
            stored += 1;
            if entry.reply.iter().chain(&entry.reply_attachments).any(|it| pruned || !it.kept) {
                return self.missing_payload("reply", entry.index).map(Some);
            }
        }
        let was_cut_off = matches!(record.outcome, Outcome::Timeout | Outcome::Interrupted)
            || record.blame == Some(Blame::Host);
        let cut_off = || format!("the run was cut off ({}), and has no metrics", record.outcome);
        Ok(self.run.why_incomplete(stored).or(was_cut_off.then(cut_off)))
    }
}
