//! A run's hash chain: its header, each call, then its verdict. These names are a stored format.
//!
//! An entry's link is the BLAKE3 hash of the link before it, 32 zero bytes for the first, followed
//! by the entry's JSON as stored. See docs/chain-format.md.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use parlatory_broker::{FaultKind, Method, Resets, Seed};
use parlatory_jail::Enforced;
use parlatory_record::{
    Attempt, Conditions, Digests, Fingerprint, Granted, Kind, Mode, Outcome, Plane, Policy, Python,
    Record, Roles, RunLimits, Runtime, Selection, Sketch, Start, Usage,
};
use serde::{Deserialize, Serialize};

pub type Link = [u8; 32];

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is a call")]
pub enum Entry {
    Header(Box<Header>),
    Call(CallEntry),
    Verdict(Box<Verdict>),
}

/// What was fixed before any code ran. The fields mean what they do in a [`Record`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub schema_version: u32,
    pub parlatory_version: String,
    pub run_id: String,
    #[serde(default)]
    pub kind: Option<Kind>,
    pub plane: Plane,
    pub mode: Mode,
    pub task: String,
    pub program: String,
    #[serde(default)]
    pub left_out: Vec<String>,
    pub directory: String,
    pub started_at: Timestamp,
    pub limits: RunLimits,
    pub granted: Roles<Granted>,
    pub enforced: Roles<Option<Enforced>>,
    #[serde(default = "parlatory_record::yes")]
    pub separated: bool,
    pub start: Start,
    pub python: Python,
    #[serde(default)]
    pub runtimes: Roles<Option<Runtime>>,
    pub digests: Digests,
    #[serde(default)]
    pub conditions: Option<Conditions>,
    pub fingerprint: Option<Fingerprint>,
    pub attempt: Option<Attempt>,
    #[serde(default)]
    pub selection: Option<Selection>,
    #[serde(default)]
    pub smoke_reason: Option<String>,
    /// Identifies the held-out data even after small edits. It could confirm a guess at a row,
    /// so it stays out of the record.
    #[serde(default)]
    pub held_out: Option<Sketch>,
    /// The program's file that defines `handle`.
    pub entrypoint: String,
    /// The content of that file, if it is the whole program and the store keeps it as a payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Payload>,
    pub policy: Policy,
    pub allowed_resets: Resets,
    /// A JSON object, from the path of each task file outside the resources to its payload.
    pub evaluator_code: Payload,
    /// What `digests.policy` covers: the policy, with the tables of paths and system calls.
    pub whole_policy: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallEntry {
    pub index: u64,
    pub episode: u64,
    /// The seed, if the call is a reset.
    pub reset: Option<Seed>,
    /// The time limit that the evaluator asked for.
    pub timeout_seconds: Option<f64>,
    /// When the call began, since the evaluator started.
    pub started_seconds: f64,
    pub duration_seconds: f64,
    pub status: Status,
    pub fault: Option<FaultKind>,
    pub request: Payload,
    /// The result, or for a fault or a refusal the message as a JSON string.
    pub reply: Option<Payload>,
    /// The candidate's CPU time since the end of the call before, if it had this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// What a time limit counts: its work between the two, and the time that it had for this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wall_seconds: Option<f64>,
    /// The raw byte strings that followed each frame, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub request_attachments: Vec<Payload>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reply_attachments: Vec<Payload>,
    #[serde(default, skip_serializing_if = "Method::is_handle")]
    pub method: Method,
    /// That of an executed process, in the call that saw it end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
}

/// What a payload is to its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Request,
    Reply,
    Attachment,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Request => "request",
            Self::Reply => "reply",
            Self::Attachment => "attachment",
        })
    }
}

impl CallEntry {
    /// Its request, its reply, and then their attachments.
    pub fn payloads(&self) -> impl Iterator<Item = (Part, &Payload)> {
        let reply = self.reply.iter().map(|reply| (Part::Reply, reply));
        let attachments = self.request_attachments.iter().chain(&self.reply_attachments);
        let attachments = attachments.map(|it| (Part::Attachment, it));
        [(Part::Request, &self.request)].into_iter().chain(reply).chain(attachments)
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Answered,
    /// The candidate failed this call, or had lost the episode before it.
    Fault,
    /// It was the evaluator's breach.
    Refused,
    /// The run ended first.
    Unanswered,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Payload {
    pub digest: String,
    pub bytes: u64,
    /// Whether the store has the bytes too.
    pub kept: bool,
}

impl Payload {
    /// Describes bytes that will be kept.
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: parlatory_record::digest(bytes), bytes: bytes.len() as u64, kept: true }
    }

    pub fn matches(&self, bytes: &[u8]) -> bool {
        self.bytes == bytes.len() as u64 && self.digest == parlatory_record::digest(bytes)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// Its `transcript_head` is null: that is this entry's own link.
    pub record: Record,
    /// The result files, by their paths.
    pub results: BTreeMap<String, Payload>,
    /// The two logs, by their names.
    pub logs: BTreeMap<String, Payload>,
    /// Whether a later command wrote this, after the supervisor was killed.
    pub recovered: bool,
}

impl Header {
    /// Whether the run has no directory, so that the database holds all there is of it.
    pub fn is_compact(&self) -> bool {
        self.directory.is_empty()
    }

    /// The record of a run that got no further than this.
    pub fn into_record(self) -> Record {
        let mut record = Record {
            schema_version: self.schema_version,
            parlatory_version: self.parlatory_version,
            run_id: self.run_id,
            kind: self.kind,
            left_out: self.left_out,
            separated: self.separated,
            runtimes: self.runtimes,
            conditions: self.conditions,
            selection: self.selection,
            smoke_reason: self.smoke_reason,
            plane: self.plane,
            mode: self.mode,
            task: self.task,
            program: self.program,
            directory: self.directory,
            started_at: self.started_at,
            finished_at: self.started_at,
            outcome: Outcome::Interrupted,
            blame: None,
            reason: None,
            metrics: None,
            correct: None,
            feasible: None,
            rpc_calls: 0,
            resets: Vec::new(),
            faults: Vec::new(),
            unlisted_exceptions: 0,
            dropped_payloads: 0,
            limits: self.limits,
            granted: self.granted,
            enforced: self.enforced,
            start: self.start,
            usage: Usage::default(),
            python: self.python,
            digests: self.digests,
            fingerprint: self.fingerprint,
            attempt: self.attempt,
            rolled_back: false,
            publication: None,
            transcript_head: None,
        };
        record.assess();
        record
    }
}

impl Entry {
    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).expect("an entry has only text for keys")
    }
}

pub fn link(before: &Link, text: &str) -> Link {
    let mut hasher = blake3::Hasher::new();
    hasher.update(before).update(text.as_bytes()).finalize().into()
}

/// An entry of a chain, as it is stored.
#[derive(Clone)]
pub struct ChainRow {
    pub position: i64,
    pub text: String,
    pub link: Link,
}

impl ChainRow {
    /// What a message calls it.
    pub fn name(&self) -> String {
        if self.position > 0 && self.text.starts_with(r#"{"verdict""#) {
            format!("entry {} (the verdict)", self.position)
        } else {
            Self::name_at(self.position)
        }
    }

    /// What a message calls the entry at `position`, unless that is a verdict.
    pub fn name_at(position: i64) -> String {
        match position {
            ..=0 => format!("entry {position} (the header)"),
            _ => format!("entry {position} (call {})", position - 1),
        }
    }
}
