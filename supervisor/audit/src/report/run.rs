//! What the page shows of one run.

use parlatory_broker::Body;
use parlatory_common::Result;
use parlatory_record::{Policy, Publication, Record};
use parlatory_store::chain::Payload;
use parlatory_store::program::is_source_file;
use parlatory_store::results::EVIDENCE;
use parlatory_store::{Partition, ResultFile, Signers, is_secret};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::summary::summarise;
use crate::{StoredCall, StoredFile, StoredRun, plain_text};

const MAX_CALLS: usize = 250_000;
/// The characters that all summaries share, and the least and the most that one gets.
const TRANSCRIPT_CHARS: usize = 48 << 20;
const SUMMARY_CHARS: (usize, usize) = (80, 16 << 10);
/// A log of the default size fits whole.
const FILE_BYTES: usize = (1 << 20) + 1024;
/// For each of the program, the evaluator, the results and the logs.
const FILES_BYTES: usize = 8 << 20;
const ABSENT: &str = "⟨only its digest was kept⟩";

#[derive(Serialize)]
pub struct RunReport<'a> {
    record: Record,
    /// Who signed it, in words.
    signer: String,
    trusted: bool,
    running: bool,
    sealed: bool,
    withheld: bool,
    policy: &'a Policy,
    /// As text, since JavaScript would round a large one.
    seeds: Vec<String>,
    /// By seed, where the evaluator left its evidence.
    episode_scores: Vec<(String, f64)>,
    attempts: Vec<Attempt>,
    publication: Option<Publication>,
    missing_attempts: Vec<&'a String>,
    calls: Vec<Call>,
    /// A sentence for each thing that the page cannot show.
    gaps: Vec<String>,
    program: Vec<File>,
    evaluator: Vec<File>,
    results: Vec<File>,
    logs: Vec<File>,
    /// The program's file that is shown first.
    pub main_file: &'a str,
    /// The figures that `kernel.js` draws.
    pub kernel: Option<Value>,
}

#[derive(Serialize)]
struct Attempt {
    #[serde(flatten)]
    record: Record,
    running: bool,
}

/// In the order of `unpack` in `main.js`.
type Call = (u64, f32, f32, Option<f64>, bool, Value, u64, String, u64, String);

#[derive(Serialize)]
struct File {
    path: String,
    bytes: u64,
    shown_bytes: usize,
    text: Option<String>,
}

impl<'a> RunReport<'a> {
    /// `attempts` are those of `run`, oldest first.
    pub fn new(run: &'a StoredRun, attempts: &'a [StoredRun], signers: &Signers) -> Result<Self> {
        let status = run.trust_status(signers)?;
        let record = &run.record;
        let results = run.results()?;
        let earlier = record.attempt.iter().flat_map(|it| &it.earlier_attempts);
        let is_here = |id: &String| attempts.iter().any(|run| run.record.run_id == *id);
        let attempt = |run: &'a StoredRun| Attempt {
            // The page says of no other whether it is eligible.
            record: Record { publication: None, ..run.record.clone() },
            running: run.running,
        };
        let mut report = Self {
            record: status.shown(record),
            signer: status.signed_by(),
            trusted: status.trust.is_trusted(),
            running: run.running,
            sealed: run.partition == Partition::Sealed,
            withheld: record.is_withheld(),
            policy: &run.header.policy,
            seeds: Vec::new(),
            episode_scores: episode_scores(&results).unwrap_or_default(),
            attempts: attempts.iter().map(attempt).collect(),
            publication: status.publication,
            missing_attempts: earlier.filter(|id| !is_here(id)).collect(),
            calls: Vec::new(),
            gaps: Vec::new(),
            program: read_files(run, run.program()?)?,
            evaluator: read_files(run, run.evaluator_code()?)?,
            results: read_files(run, run.result_files()?)?,
            logs: read_files(run, run.logs()?)?,
            main_file: &run.header.entrypoint,
            kernel: None,
        };
        report.read_calls(run)?;
        Ok(report)
    }

    fn read_calls(&mut self, run: &StoredRun) -> Result<()> {
        let expected = run.record.rpc_calls.min(MAX_CALLS as u64) as usize;
        let mut room = TRANSCRIPT_CHARS;
        let mut absent = 0;
        for call in run.calls().take(MAX_CALLS) {
            let StoredCall { entry, request, reply } = call?;
            let share = room / (2 * expected.saturating_sub(self.calls.len()).max(1));
            let mut brief = |body: Option<Body>| {
                absent += usize::from(body.is_none());
                let share = share.clamp(SUMMARY_CHARS.0, SUMMARY_CHARS.1);
                let summary = body.map_or(ABSENT.into(), |it| summarise(&plain_text(&it), share));
                room = room.saturating_sub(summary.len());
                summary
            };
            if self.seeds.len() as u64 == entry.episode {
                self.seeds.extend(entry.reset.as_ref().map(ToString::to_string));
            }
            let attached = |parts: &[Payload]| parts.iter().map(|it| it.bytes).sum();
            let reply_bytes = entry.reply.as_ref().map_or(0, |reply| reply.bytes);
            let method = (!entry.method.is_handle()).then(|| format!("{} ", entry.method));
            let method = method.unwrap_or_default();
            self.calls.push((
                entry.episode,
                entry.started_seconds as f32,
                entry.duration_seconds as f32,
                entry.timeout_seconds,
                entry.reset.is_some(),
                entry.fault.map_or(serde_json::json!(entry.status), |kind| kind.to_string().into()),
                entry.request.bytes.saturating_add(attached(&entry.request_attachments)),
                method + &brief(request),
                reply_bytes.saturating_add(attached(&entry.reply_attachments)),
                entry.reply.map(|_| brief(reply)).unwrap_or_default(),
            ));
        }
        if absent > 0 {
            let why = run.why_absent()?;
            self.gaps.push(format!("{absent} requests and replies {why}"));
        }
        self.gaps.extend(if run.record.rpc_calls > MAX_CALLS as u64 {
            Some(format!(
                "the calls after the first {MAX_CALLS}, which `parlatory audit export` prints"
            ))
        } else {
            run.why_incomplete(self.calls.len() as u64)
        });
        Ok(())
    }
}

fn read_files(run: &StoredRun, mut files: Vec<StoredFile>) -> Result<Vec<File>> {
    // So that data cannot crowd out the source.
    files.sort_by_key(|file| !is_source_file(file.path.as_ref()));
    let mut room = FILES_BYTES;
    let read = |file: StoredFile| {
        // A run of format 1 may hold one.
        let is_shown = !is_secret(&file.path);
        let bytes = is_shown.then(|| run.read(&file, room.min(FILE_BYTES))).transpose()?.flatten();
        // A log is shown whatever was printed into it.
        let bytes = bytes.filter(|bytes| file.path.ends_with(".log") || !bytes.contains(&0));
        let shown_bytes = bytes.as_ref().map_or(0, Vec::len);
        room -= shown_bytes;
        Ok(File {
            path: file.path,
            bytes: file.bytes,
            shown_bytes,
            text: bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        })
    };
    files.into_iter().map(read).collect()
}

fn episode_scores(results: &[ResultFile]) -> Option<Vec<(String, f64)>> {
    #[derive(Deserialize)]
    struct Evidence {
        episodes: Vec<Episode>,
    }
    #[derive(Deserialize)]
    struct Episode {
        seed: i64,
        score: f64,
    }
    let file = results.iter().find(|file| file.path == EVIDENCE)?;
    let Evidence { episodes } = serde_json::from_slice(&file.bytes).ok()?;
    Some(episodes.iter().map(|it| (it.seed.to_string(), it.score)).collect())
}
