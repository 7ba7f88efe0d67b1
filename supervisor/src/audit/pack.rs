//! `parlatory audit pack`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parlatory_audit::{PackContents, Secrets};
use parlatory_common::Error;
use parlatory_record::Kind;
use parlatory_store::Partition;
use serde_json::json;

use super::{key, output};
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::report;
use crate::text::{self, count};

/// `--json` lists them all.
const FILES_SHOWN: usize = 200;

pub fn main(name: &str, out: Option<&Path>, secrets: Secrets, common: &Common) -> Result {
    let run = super::open_run(name, common)?;
    let file = PathBuf::from(format!("{}.pack", report::short_id(&run.record)));
    let path = match out {
        Some(directory) if directory.is_dir() => directory.join(file),
        Some(path) => path.to_owned(),
        None => file,
    };
    output::directory_for(&path)?;
    let runs = match run.pack(&key::own(common)?, common.signers()?, &path, secrets) {
        Err(damage @ Error::Damaged(_)) => {
            text::print_stderr(format_args!(
                "error: cannot pack a run that fails verification: {damage}"
            ));
            return Ok(Status::Failed);
        }
        runs => runs?,
    };
    let path = path.display().to_string();
    let whose = match run.partition {
        _ if run.record.kind() == Kind::Kernel => {
            "the data that the kernel was scored on, targets included, in task/"
        }
        Partition::Sealed => "the final plane's evaluator code, requests and results",
        Partition::Search => "the evaluator's code, and its requests and log",
    };
    text::print_stderr(format_args!(
        "warning: {path} holds sealed inputs: {whose}. Give it to an auditor, and never to \
         whoever or whatever writes candidates"
    ));
    let id = &run.record.run_id;
    if common.json {
        text::print_json(
            &json!({"pack": path, "run_id": id, "runs": runs.len(), "contents": runs}),
        )?;
        return Ok(Status::Completed);
    }
    let others = match runs.len() as u64 - 1 {
        0 => String::new(),
        others => format!(" and {}", count(others, "other run")),
    };
    writeln!(io::stdout(), "Wrote {}, with run {id}{others}.", text::escaped(path))?;
    runs.iter().try_for_each(print)?;
    Ok(Status::Completed)
}

fn print(run: &PackContents) -> io::Result<()> {
    let mut out = io::stdout();
    writeln!(out, "\n{} {}", run.role, run.run_id)?;
    let calls = count(run.calls, "call");
    writeln!(out, "{:>12}  the requests and replies of {calls}", run.payload_bytes)?;
    let whole = run.files.iter().map(|(name, bytes)| (name, bytes.to_string()));
    let files: Vec<_> =
        whole.chain(run.digests_only.iter().map(|name| (name, "digest only".into()))).collect();
    for (name, size) in files.iter().take(FILES_SHOWN) {
        writeln!(out, "{size:>12}  {}", text::escaped(name))?;
    }
    match files.len().saturating_sub(FILES_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "{:12}  and {more} more files, which --json lists", ""),
    }
}
