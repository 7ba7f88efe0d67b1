//! What a command shows of a batch, and when it gives up on one.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::ControlFlow;

use indicatif::ProgressBar;
use parlatory_common::Error;
use parlatory_runner::batch::{Executor, Local};
use parlatory_slurm::{SlurmBatch, SlurmExecutor, SlurmOptions};

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::{progress, slurm, text};

/// After this many of the host's failures in a row, the rest would most likely fail too.
const HOST_FAILURES: usize = 3;

pub struct BatchProgress {
    /// What it is a batch of, in the plural.
    noun: &'static str,
    total: usize,
    pub bar: ProgressBar,
    pub outcomes: Counts,
    pub faults: Counts,
    /// How many had finished before this command.
    pub resumed: usize,
    /// Whether it is on Slurm, where one job's failures say nothing of the others.
    pub on_slurm: bool,
    status: Status,
    host_failures: usize,
    tells_counts: bool,
}

#[derive(Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    pub fn add(&mut self, kind: impl Display, count: u64) {
        if count > 0 {
            *self.0.entry(kind.to_string()).or_default() += count;
        }
    }

    fn words(&self) -> String {
        let counts = self.0.iter().map(|(kind, count)| format!("{count} {kind}"));
        counts.collect::<Vec<_>>().join(", ")
    }
}

impl BatchProgress {
    pub fn start(noun: &'static str, total: usize, common: &Common) -> Self {
        Self {
            noun,
            total,
            bar: progress::bar("scoring", total, common),
            outcomes: Counts::default(),
            faults: Counts::default(),
            resumed: 0,
            on_slurm: false,
            status: Status::Completed,
            host_failures: 0,
            tells_counts: true,
        }
    }

    /// Slurm if it is given, and otherwise this process.
    pub fn executor<'a, B: SlurmBatch>(
        &mut self,
        slurm: Option<&'a SlurmOptions>,
        local: Local,
    ) -> Box<dyn Executor<B> + 'a> {
        self.on_slurm = slurm.is_some();
        match slurm {
            Some(options) => Box::new(SlurmExecutor {
                options,
                notify: Box::new(slurm::notify(self.bar.clone())),
            }),
            None => Box::new(local),
        }
    }

    /// Counts one item as done, and says whether to begin more.
    pub fn advance(&mut self, status: Status, must_stop: bool) -> ControlFlow<()> {
        self.bar.inc(1);
        self.status = self.status.max(status);
        self.host_failures = match status {
            Status::Host => self.host_failures + 1,
            _ if self.host_has_failed() => self.host_failures,
            _ => 0,
        };
        if must_stop || self.host_has_failed() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn host_has_failed(&self) -> bool {
        !self.on_slurm && self.host_failures >= HOST_FAILURES
    }

    /// Ends a batch that Slurm may have broken off.
    pub fn end_after(self, spread: Result<(), Error>) -> Result {
        match spread {
            Ok(()) | Err(Error::Interrupted) => Ok(self.end()),
            Err(error) => Err(error.into()),
        }
    }

    /// The same, for a command that tells the counts itself.
    pub fn end_quietly_after(self, spread: Result<(), Error>) -> Result {
        Self { tells_counts: false, ..self }.end_after(spread)
    }

    /// Tells the counts, and gives the greatest status.
    pub fn end(self) -> Status {
        let Self { noun, total, .. } = self;
        let left = total - self.bar.position() as usize;
        self.bar.finish_and_clear();
        if total > 1 && self.tells_counts {
            let resumed = match self.resumed {
                0 => String::new(),
                count => format!(" ({count} had finished earlier)"),
            };
            let outcomes = match self.outcomes.words() {
                none if none.is_empty() => "none finished".into(),
                some => some,
            };
            text::print_stderr(format_args!("{total} {noun}: {outcomes}{resumed}"));
            if !self.faults.0.is_empty() {
                text::print_stderr(format_args!("faults: {}", self.faults.words()));
            }
        }
        if left == 0 {
            return self.status;
        }
        let why = if self.host_has_failed() {
            format!("the host failed {HOST_FAILURES} times in a row")
        } else {
            "interrupted".into()
        };
        let fate = if self.on_slurm { "have no result yet" } else { "were not run" };
        text::print_stderr(format_args!("{why}; {left} of the {noun} {fate}"));
        self.status.max(Status::Failed)
    }
}
