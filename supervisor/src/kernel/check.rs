//! `parlatory kernel check`

use std::io::{self, Write};
use std::iter;
use std::path::PathBuf;

use clap::Args;
use parlatory_common::Verdict;
use parlatory_kernels::check::{self, BenchmarkCheck};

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
    let kernel_runner = session::kernel_runner(common, host, Some(&protocol), iter::empty())?;
    let mut status = Status::Completed;
    let mut shown = Ok(());
    check::check(&kernel_runner, &protocol, &mut |result| {
        if result.verdict == Verdict::Failed {
            status = Status::Failed;
        }
        if shown.is_ok() {
            shown = print(&result, common);
        }
    })?;
    status.with_output(shown)
}

fn print(result: &BenchmarkCheck, common: &Common) -> io::Result<()> {
    if common.json {
        return text::print_json(result);
    }
    let mark = report::mark(result.verdict);
    let heading = format_args!("{mark:7}  {}", result.name);
    writeln!(io::stdout(), "{}", super::quoted(heading, &result.detail))
}
