//! Looks in a run's requests for what a candidate must not be sent.

mod array;
mod names;
mod private;
mod process;
mod request;
mod series;
mod shuffled;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use parlatory_broker::{Body, Method};
use parlatory_common::Result;
pub use private::PrivateValues;
use request::RequestLinter;
use serde::Serialize;

use crate::json_walk::Step;
use crate::{StoredRun, json_walk};

/// The most findings that are listed, and the most things that are listed as unread.
const MAX_LISTED: usize = 1000;

/// What the user knows of a task, and its transcript does not say.
#[derive(Default)]
pub struct Options {
    pub private: PrivateValues,
    /// Fields that are meant to be sent, whatever their names suggest.
    pub allowed_fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    HostPath,
    TaskPath,
    ResourcePath,
    FileName,
    FieldName,
    PrivateValues,
    Base64Undeclared,
    Base64Length,
}

#[derive(Debug, Serialize)]
pub struct LintFinding {
    pub rule: Rule,
    /// The first call that has it.
    pub call: u64,
    /// In JSONPath's notation.
    pub path: String,
    /// It quotes the request, so treat it as untrusted text.
    pub detail: String,
    /// How many calls have it in this field.
    pub calls: u64,
    #[serde(skip)]
    last_call: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Lint {
    pub requests_read: u64,
    pub findings: Vec<LintFinding>,
    /// How many more there were, once the list was full.
    pub unlisted_findings: u64,
    /// A sentence for each thing that could not be read.
    pub unread: Vec<String>,
    /// Each finding's place in the list, by its rule and its field.
    #[serde(skip)]
    places: HashMap<(Rule, u64), usize>,
}

impl Lint {
    /// Reads every request of `run`. An error means that its record is damaged.
    pub fn of(run: &StoredRun, options: &Options) -> Result<Self> {
        let task = run.record.fingerprint.as_ref().map(|it| it.directory.clone());
        let mut reader = RequestLinter::new(options, task);
        let mut stored = 0;
        let mut absent = 0;
        let mut first_absent = None;
        for call in run.calls() {
            let call = call?;
            stored += 1;
            match &call.request {
                Some(request) => reader.read(call.entry.index, call.entry.method, request),
                None => {
                    absent += 1;
                    first_absent.get_or_insert(call.entry.index);
                }
            }
        }
        let mut lint = reader.lint;
        if let Some(first) = first_absent {
            let why = run.why_absent()?;
            lint.unread.push(format!("{absent} request(s), from call {first} on, {why}"));
        }
        lint.unread.extend(run.why_incomplete(stored));
        lint.unread.extend_from_slice(options.private.unread());
        Ok(lint)
    }

    /// Reads the requests of a run of `task` as they are made.
    pub fn of_requests(
        requests: impl Iterator<Item = (Method, Body)>,
        task: &Path,
        options: &Options,
    ) -> Self {
        let mut reader = RequestLinter::new(options, Some(task.display().to_string()));
        for (call, (method, request)) in (0..).zip(requests) {
            reader.read(call, method, &request);
        }
        reader.lint
    }

    /// Whether everything was read, and nothing was found.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.unread.is_empty()
    }

    fn find(&mut self, rule: Rule, call: u64, path: &[Step<'_>], detail: impl fmt::Display) {
        let key = (rule, series::field(path));
        if let Some(&place) = self.places.get(&key) {
            let finding = &mut self.findings[place];
            finding.calls += u64::from(finding.last_call != call);
            finding.last_call = call;
        } else if self.findings.len() < MAX_LISTED {
            self.places.insert(key, self.findings.len());
            self.findings.push(LintFinding {
                rule,
                call,
                path: json_walk::format_path(path),
                detail: detail.to_string(),
                calls: 1,
                last_call: call,
            });
        } else {
            self.unlisted_findings += 1;
        }
    }

    fn cannot_read(&mut self, call: u64, path: &[Step<'_>], why: impl fmt::Display) {
        if self.unread.len() < MAX_LISTED {
            let path = json_walk::format_path(path);
            self.unread.push(format!("call {call}, {path}: {why}"));
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
