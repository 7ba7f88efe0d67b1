//! `parlatory audit report`

use std::path::PathBuf;

use clap::Args;
use parlatory_audit::report::{RunReport, StoreReport, write_page};
use parlatory_store::Partition;
use serde_json::json;

use super::output::save;
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::{report, text};

const REPORT: (&str, &[u8]) = ("a report", b"<!doctype html>");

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
            let page = StoreReport::new(&super::store(common)?)?;
            let path = named("report.html".into());
            save(&path, REPORT, |out| write_page(&page, out))?;
            path
        }
        Some(name) => {
            let run = super::open_run(name, common)?;
            let path = named(format!("report-{}.html", report::short_id(&run.record)));
            let attempts = run.attempts()?;
            let mut page = RunReport::new(&run, &attempts, &common.signers()?)?;
            page.kernel = parlatory_kernels::figures(&run)?;
            if page.kernel.is_some() {
                page.main_file = parlatory_kernels::BUNDLE_SOURCE;
            }
            save(&path, REPORT, |out| write_page(&page, out))?;
            if run.partition == Partition::Sealed {
                text::print_stderr(
                    "warning: the report holds sealed inputs and results; keep it from whoever runs search",
                );
            }
            path
        }
    };
    if common.json {
        text::print_json(&json!({"report": path.to_string_lossy()}))?
    } else {
        text::print_line(path.display())?
    }
    Ok(Status::Completed)
}
