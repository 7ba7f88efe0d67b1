//! `parlatory kernel init`

use std::io::Write;
use std::path::PathBuf;
use std::{fs, io, path};

use clap::Args;
use parlatory_common::Error;
use parlatory_kernels::scaffold::{CsvOptions, Scaffold};
use parlatory_tables::ColumnChoice;
use serde_json::json;

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// Where to write it. No file is overwritten
    directory: PathBuf,
    /// A CSV file with a header, which is copied in [default: a template in Python]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// The column of what a kernel must carry over to, such as patients. Each goes to one split
    #[arg(long, value_name = "COLUMN", requires = "data")]
    group: Option<String>,
    /// A column of numbers or dates. Later rows are predicted from earlier ones
    #[arg(long, value_name = "COLUMN", requires = "data")]
    time: Option<String>,
    /// The column to predict [default: the last]
    #[arg(long, value_name = "COLUMN", requires = "data")]
    target: Option<String>,
    /// The columns to predict from, with commas between [default: all but the target, the group and an index]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', requires = "data")]
    inputs: Option<Vec<String>>,
    /// Keep no groups for validation, which is then new episodes of the train groups
    #[arg(long, requires = "group")]
    validate_on_train: bool,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let directory = &arguments.directory;
    let absolute = path::absolute(directory).map_err(Failure::usage)?;
    let name = absolute.file_name().map_or("benchmark".into(), |name| name.to_string_lossy());
    let options = CsvOptions {
        columns: ColumnChoice {
            inputs: arguments.inputs.as_deref(),
            target: arguments.target.as_deref(),
            group: arguments.group.as_deref(),
            time: arguments.time.as_deref(),
        },
        validate_on_train: arguments.validate_on_train,
    };
    let Scaffold { files, summary } = match &arguments.data {
        Some(data) => Scaffold::csv(&name, data, &options)?,
        None => Scaffold::python(&name),
    };

    let mut absent = Vec::new();
    for (name, bytes) in &files {
        let path = directory.join(name);
        if path.symlink_metadata().is_err() {
            absent.push((path, bytes));
        } else if fs::read(&path).ok().as_ref() != Some(bytes) {
            let message = "is there already, and would be lost; name another directory";
            return Err(Error::invalid(&path, message).into());
        }
    }
    let cannot_write = |error| Error::invalid(directory, format!("cannot be written: {error}"));
    fs::create_dir_all(directory).map_err(cannot_write)?;
    for (path, bytes) in absent {
        fs::write(path, bytes).map_err(cannot_write)?;
    }

    let names: Vec<_> = files.iter().map(|(name, _)| *name).collect();
    let shown = text::escaped(directory.display());
    if common.json {
        text::print_json(&json!({"directory": shown, "files": names, "summary": summary}))?;
        return Ok(Status::Completed);
    }
    let mut out = io::stdout();
    writeln!(out, "Wrote {} in {shown}.", names.join(", "))?;
    for line in summary.lines() {
        writeln!(out, "{}", text::escaped(line))?;
    }
    // A bare name could be that of a built-in benchmark.
    let here = if shown.contains(['/', '.']) { "" } else { "./" };
    writeln!(out, "Read {}, and then run `parlatory kernel check {here}{shown}`.", names[0])?;
    Ok(Status::Completed)
}
