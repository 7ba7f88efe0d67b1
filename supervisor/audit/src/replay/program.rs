//! Sends the recorded requests to the stored program.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parlatory_broker::{Body, Call, FaultKind, Transcript};
use parlatory_common::{Result, Step};
use parlatory_jail::{Access, Tree};
use parlatory_record::Kind;
use parlatory_runner::Evaluator;
use parlatory_store::chain::Status;
use parlatory_store::results::Results;
use parlatory_store::{Program, ResultFile, Snapshot};

use super::{Difference, Replay, ReplaySetup, Replayed, STAGING, duration};
use crate::StoredCall;

const SENDER: &str = "/replay/sender.py";
const FRAMES: &str = "/replay/frames";

/// The requests that have been written out to be sent.
#[derive(Default)]
struct Script {
    calls: u64,
    /// Why it ends before the run did.
    incomplete: Option<String>,
    /// The longest wait for a reset that timed out, and for one that was answered.
    reset_seconds: (Option<f64>, f64),
}

/// Ends the replay at the first reply that differs.
struct ComparingTranscript<I> {
    recorded: I,
    replayed: Replayed,
}

impl<I: Iterator<Item = Result<StoredCall>>> Transcript for ComparingTranscript<I> {
    async fn record(&mut self, now: Call) -> io::Result<()> {
        let then = self
            .recorded
            .next()
            .ok_or_else(|| io::Error::other("a call is not in the record"))??;
        self.replayed.calls_compared += 1;
        let difference = Difference::of_reply(&then, &now.reply);
        difference.map_or(Ok(()), |difference| {
            self.replayed.differences.push(difference);
            Err(io::Error::other("a reply differs"))
        })
    }
}

impl Replay<'_> {
    /// Finds the first reply of the program that now differs. Its jails cannot reach the
    /// canonical paths `hidden`.
    pub fn program(&self, hidden: &[PathBuf]) -> Result<Replayed> {
        if !self.run.header.separated {
            return Ok(Replayed::impossible("the program ran in the evaluator's jail".into()));
        }
        let stage = self.stage()?;
        let frames = stage.path().join("frames");
        let script = self.write_script(&frames)?;
        if script.calls == 0 {
            let why = script.incomplete.unwrap_or("the run served no call".into());
            return Ok(Replayed::impossible(why));
        }
        // An evaluator can give up on a reset, but not ask the broker to.
        let (abandoned, answered) = script.reset_seconds;
        let reset_timeout = abandoned.map(|seconds| seconds.max(2.0 * answered));
        let judge = |_: &[ResultFile]| {
            Ok(Results { metrics: Default::default(), correct: true, feasible: None })
        };
        let setup = ReplaySetup {
            evaluator: &sender(&frames),
            judge: &judge,
            hidden,
            snapshot: &self.snapshot(&stage.path().join("program"))?,
            recorded_candidate: None,
            reset_timeout_seconds: self.run.header.limits.reset_timeout_seconds.or(reset_timeout),
        };
        let mut comparer =
            ComparingTranscript { recorded: self.run.calls(), replayed: Replayed::default() };
        let played = self.play(setup, &mut comparer);
        let mut replayed = comparer.replayed;
        replayed.notes = self.notes();
        if replayed.differences.is_empty() || self.runner.interrupted() {
            let reason = played?.reason.unwrap_or_default();
            replayed.incomplete = if replayed.calls_compared < script.calls {
                Some(format!("the replay ended early: {reason}"))
            } else {
                script.incomplete
            };
        }
        Ok(replayed)
    }

    fn write_script(&self, path: &Path) -> Result<Script> {
        let mut file = BufWriter::new(File::create_new(path).step(STAGING)?);
        // The jail may have a uid of its own. The directory above is private.
        fs::set_permissions(path, Permissions::from_mode(0o644)).step(STAGING)?;
        let mut script = Script::default();
        let mut stored = 0;
        for call in self.run.calls() {
            let StoredCall { entry, request, reply } = call?;
            stored += 1;
            // These are a run's last calls, and the program never answered them.
            if matches!(entry.status, Status::Refused | Status::Unanswered) {
                continue;
            }
            let Some(request) = request else {
                script.incomplete = Some(self.missing_payload("request", entry.index)?);
                break;
            };
            let was_late = entry.fault == Some(FaultKind::Timeout);
            let waited = entry.duration_seconds;
            let (abandoned, answered) = &mut script.reset_seconds;
            let mut timeout = entry.timeout_seconds;
            match (entry.reset.is_some(), was_late) {
                (true, true) => *abandoned = Some(abandoned.unwrap_or(0.0).max(waited)),
                (true, false) => *answered = answered.max(waited),
                // Its evaluator may have given up by a timer of its own.
                (false, true) => timeout = Some(waited),
                (false, false) => {}
            }
            let timeout = timeout.map(|seconds| {
                format!(r#","timeout_seconds":{}"#, duration(seconds).as_secs_f64())
            });
            let was_cancelled = was_late && !entry.method.is_handle();
            let timeout = timeout.filter(|_| !was_cancelled).unwrap_or_default();
            let lengths: Vec<_> = request.attachments.iter().map(|it| it.len()).collect();
            let (method, json) = (entry.method, String::from_utf8_lossy(&request.json));
            let json = match self.run.record.kind() {
                Kind::Wrap => {
                    with_recorded_time(&with_recorded_wait(&json, reply.as_ref()), reply.as_ref())
                }
                _ => json.into_owned(),
            };
            let envelope =
                format!(r#""jsonrpc":"2.0","id":0,"method":"{method}","attachments":{lengths:?}"#);
            let frame = format!(
                "{{{envelope},\"params\":{{\"request\":{json},\"packed\":true{timeout}}}}}\n"
            );
            let attached = request.attachments.bytes();
            let patience = if was_cancelled { duration(waited).as_secs_f64() } else { 0.0 };
            write!(file, "{} {patience}\n{frame}", frame.len() + attached.len())
                .and_then(|()| file.write_all(attached))
                .step(STAGING)?;
            script.calls += 1;
        }
        file.flush().step(STAGING)?;
        script.incomplete = script.incomplete.or(self.run.why_incomplete(stored));
        Ok(script)
    }

    /// The stored program, checked against its digest.
    pub(super) fn snapshot(&self, directory: &Path) -> Result<Snapshot> {
        fs::create_dir(directory).step(STAGING)?;
        self.run.copy_program(directory)?;
        let program = Program::open_snapshot(directory, &self.runner.policy().languages())?;
        self.runner.session().temporary_snapshot(&program)
    }
}

/// Whether a wrapped call that overlaps others was `pending` depends on time, so it is told.
fn with_recorded_wait(request: &str, reply: Option<&Body>) -> String {
    let Some(members) = request.strip_suffix(r#","overlaps":true}"#) else {
        return request.to_owned();
    };
    let mut waits = [r#"{"pending":true}"#, r#"{"pending":false}"#].into_iter();
    let recorded = waits.find(|it| reply.is_some_and(|reply| reply.json == it.as_bytes()));
    format!(r#"{members},"overlaps":true,"$replayed":{}}}"#, recorded.unwrap_or("null"))
}

/// So does how long a wrapped program says that it `ran`.
fn with_recorded_time(request: &str, reply: Option<&Body>) -> String {
    #[derive(serde::Deserialize)]
    struct Timed {
        ran: u64,
    }
    let timed = reply.and_then(|it| serde_json::from_slice::<Timed>(&it.json).ok());
    match (timed, request.strip_prefix('{')) {
        (Some(Timed { ran }), Some(members)) => format!(r#"{{"$ran":{ran},{members}"#),
        _ => request.to_owned(),
    }
}

fn sender(frames: &Path) -> Evaluator {
    let mut tree = Tree::default();
    tree.file(SENDER, include_str!("../../../../candidate-runtime/evaluator/replay_sender.py"));
    tree.bind(frames, FRAMES, Access::Owner);
    Evaluator { arguments: vec![SENDER.into(), FRAMES.into()], tree, ..Evaluator::default() }
}
