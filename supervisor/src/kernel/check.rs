//! `parlatory kernel check`

use std::io::{self, Write};
use std::iter;
use std::path::PathBuf;

use clap::Args;
use parlatory_engine::check::Verdict;
use parlatory_kernels::check::{self, Finding};

use super::{inputs, session};
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::{report, text};

#[derive(Args)]
pub struct Arguments {
    /// The directory of your own benchmark, or the name of a built-in one
    #[arg(value_name = "DIR|NAME")]
    benchmark: PathBuf,
    /// A JSON object of the benchmark's options on train
    #[arg(long, value_name = "FILE")]
    options: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let protocol = inputs::open(&arguments.benchmark, arguments.options.as_deref())?;
    let examiner = session::examiner(common, host, Some(&protocol), iter::empty())?;
    let (mut status, mut shown) = (Status::Completed, Ok(()));
    check::check(&examiner, &protocol, &mut |finding| {
        if finding.verdict == Verdict::Failed {
            status = Status::Failed;
        }
        if shown.is_ok() {
            shown = print(&finding, common);
        }
    })?;
    status.with_output(shown)
}

fn print(finding: &Finding, common: &Common) -> io::Result<()> {
    if common.json {
        return text::print_json(finding);
    }
    let mark = report::mark(finding.verdict);
    let heading = format_args!("{mark:7}  {}", finding.name);
    writeln!(io::stdout(), "{}", super::quoted(heading, &finding.detail))
}
