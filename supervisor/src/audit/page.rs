//! `parlatory audit report`

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use parlatory_engine::Error;
use parlatory_engine::audit::report::{RunReport, StoreReport};
use parlatory_engine::store::Book;
use serde_json::json;

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::{report, text};

const START: &[u8] = b"<!doctype html>";

#[derive(Args)]
pub struct Arguments {
    /// The start of a run's id, `last`, or a pack [default: all the store's search runs]
    run: Option<String>,
    /// The file to write [default: report-ID.html, or report.html for the store]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let named = |default: String| arguments.out.clone().unwrap_or(default.into());
    let path = match &arguments.run {
        None => {
            let (page, path) = (
                StoreReport::new(&super::store(common)?)?,
                named("report.html".into()),
            );
            save(&path, Book::Search, &|out| page.write(out))?;
            path
        }
        Some(name) => {
            let run = super::open_run(name, common)?;
            let path = named(format!("report-{}.html", report::short_id(&run.record)));
            let attempts = run.attempts()?;
            let mut page = RunReport::new(&run, &attempts)?;
            page.kernel = parlatory_kernels::figures(&run)?;
            if page.kernel.is_some() {
                page.main_file = parlatory_kernels::BUNDLE_SOURCE;
            }
            save(&path, run.book, &|out| page.write(out))?;
            path
        }
    };
    match common.json {
        true => text::print_json(&json!({"report": path.to_string_lossy()}))?,
        false => writeln!(io::stdout(), "{}", text::plain(path.display()))?,
    }
    Ok(Status::Completed)
}

/// Writes the file whole or not at all, and replaces nothing but a page.
fn save(path: &Path, book: Book, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let refuse = |why: &str| Error::invalid(path, format!("{why}; name another file with --out"));
    let unwritable = |error| refuse(&format!("cannot be written: {error}"));
    let mut start = Vec::new();
    if path.is_file() {
        let read =
            File::open(path).and_then(|file| file.take(START.len() as u64).read_to_end(&mut start));
        read.map_err(unwritable)?;
    }
    if path.exists() && !(path.is_file() && START.starts_with(&start)) {
        return Err(refuse("exists, and is not a report").into());
    }
    let directory = super::directory_for(path)?;
    let mode = Permissions::from_mode(if book == Book::Sealed { 0o600 } else { 0o666 });
    let file = tempfile::Builder::new()
        .permissions(mode)
        .tempfile_in(directory);
    let mut out = BufWriter::new(file.map_err(unwritable)?);
    write(&mut out)
        .and_then(|()| Ok(out.into_inner()?.persist(path)?))
        .map_err(|error| Error::host(format_args!("write {}", path.display()), error))?;
    if book == Book::Sealed {
        text::tell(
            "warning: the report holds sealed inputs and results; keep it from whoever runs search",
        );
    }
    Ok(())
}
