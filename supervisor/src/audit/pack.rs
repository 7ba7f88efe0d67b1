//! `parlatory audit pack`, and `audit key`, which gives the auditor its signer.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parlatory_engine::Error;
use parlatory_engine::store::key::Keys;
use parlatory_engine::store::{Book, Store};
use serde_json::json;

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::report;
use crate::text::{self, count};

fn keys(common: &Common) -> Result<Keys> {
    let named = common.policy()?.signing_key;
    Ok(Store::create(&common.store_path()?)?.keys(named.as_deref())?)
}

pub fn key(common: &Common) -> Result<()> {
    let key = keys(common)?.runs.public().to_string();
    Ok(match common.json {
        true => text::print_json(&json!({"public_key": key})),
        false => writeln!(io::stdout(), "{key}"),
    }?)
}

pub fn main(name: &str, out: Option<&Path>, common: &Common) -> Result {
    let run = super::open_run(name, common)?;
    let file = PathBuf::from(format!("{}.pack", report::short_id(&run.record)));
    let path = match out {
        Some(directory) if directory.is_dir() => directory.join(file),
        Some(path) => path.to_owned(),
        None => file,
    };
    super::directory_for(&path)?;
    let runs = match run.pack(&keys(common)?, &path) {
        Err(damage @ Error::Damaged(_)) => {
            text::tell(format_args!(
                "error: what does not verify is not packed: {damage}"
            ));
            return Ok(Status::Failed);
        }
        runs => runs?,
    };
    let path = path.display().to_string();
    let whose = match run.book {
        Book::Sealed => "the final plane's evaluator code, requests and results",
        Book::Search => "the evaluator's code, and its requests and log",
    };
    text::tell(format_args!(
        "warning: {path} holds sealed inputs: {whose}. Give it to an auditor, and never to \
         whoever or whatever writes candidates"
    ));
    let id = &run.record.run_id;
    match common.json {
        true => text::print_json(&json!({"pack": path, "run_id": id, "runs": runs}))?,
        false => {
            let others = match runs as u64 - 1 {
                0 => String::new(),
                others => format!(" and {}", count(others, "other attempt")),
            };
            writeln!(
                io::stdout(),
                "Wrote {}, with run {id}{others}.",
                text::plain(path)
            )?;
        }
    }
    Ok(Status::Completed)
}
