//! `parlatory audit lint`

use std::io;
use std::path::PathBuf;

use clap::Args;
use parlatory_audit::lint::{Lint, LintFinding, Options, PrivateValues, Rule};
use serde::Serialize;

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::text::{self, print_line};

#[derive(Args)]
pub struct Arguments {
    /// The start of a run's id, `last`, or a pack
    run: String,
    /// A file or directory whose values no request may hold; can be repeated
    #[arg(long, value_name = "PATH")]
    private: Vec<PathBuf>,
    /// A field that is meant to be sent, such as train_labels; can be repeated
    #[arg(long, value_name = "FIELD")]
    allow: Vec<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    run_id: &'a str,
    clean: bool,
    #[serde(flatten)]
    lint: &'a Lint,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let run = super::open_run(&arguments.run, common)?;
    let options = Options {
        private: PrivateValues::read(&arguments.private)?,
        allowed_fields: arguments.allow.clone(),
    };
    let lint = &Lint::of(&run, &options)?;
    let run_id = &run.record.run_id;
    let clean = lint.is_clean();
    if common.json {
        text::print_json(&Line { run_id, clean, lint })?
    } else {
        print(lint, !arguments.private.is_empty())?
    }
    Ok(if clean { Status::Completed } else { Status::Failed })
}

fn print(lint: &Lint, compared: bool) -> io::Result<()> {
    for finding in &lint.findings {
        let LintFinding { call, path, rule, detail, .. } = finding;
        let again = match finding.calls {
            1 => String::new(),
            calls => format!(" (in {calls} calls)"),
        };
        print_line(format!("call {call}, {path}: {rule}: {detail}{again}"))?;
    }
    for what in &lint.unread {
        print_line(format!("not read: {what}"))?;
    }
    let read = lint.requests_read;
    let found = lint.findings.len();
    print_line(match (found, lint.unlisted_findings) {
        _ if lint.is_clean() => format!("Clean: nothing was found in {read} request(s)."),
        (0, _) => {
            format!("No verdict: nothing was found in {read} request(s), but not all was read.")
        }
        (_, 0) => format!("{found} finding(s) in {read} request(s)."),
        (_, more) => {
            format!("{found} findings in {read} request(s), and {more} more that are not listed.")
        }
    })?;
    if lint.findings.iter().any(|it| it.rule == Rule::FieldName) {
        print_line("If a field is meant to be sent, name it with --allow.")?;
    }
    if !compared {
        print_line(
            "Values were compared with no file; --private PATH names those that hold the answers.",
        )?;
    }
    Ok(())
}
