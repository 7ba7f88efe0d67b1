//! `parlatory kernel verify`

use std::io;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use parlatory_benchmarks::Trials;
use parlatory_engine::Error;
use parlatory_kernels::{Examined, Submission};

use super::inputs::{self, ProtocolFlags, PythonFlags};
use super::session;
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// A JSON bundle or a .py file. Its points have two coordinates, unless --benchmark or --data is given
    bundle: PathBuf,
    #[command(flatten)]
    python_flags: PythonFlags,
    #[command(flatten)]
    protocol: ProtocolFlags,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let submission = arguments.python_flags.load_one(&arguments.bundle)?;
    let protocol = arguments.protocol.protocol()?;
    let trials = (protocol.as_ref()).map_or(Trials::standard(2), |p| p.verification().clone());

    let private = arguments.protocol.private_files();
    let examiner = session::examiner(common, host, protocol.as_ref(), private)?;
    let examined = examiner.examine(&submission, &trials, &[], None, None)?;
    inputs::warn_unread(&submission, &examined.findings.unread_parameters);

    let evidence = &examined.findings.evidence;
    let shown = if common.json {
        text::print_json(evidence)
    } else {
        print(&submission, &examined)
    };
    shown.map_err(|error| Error::host("print the evidence", error))?;
    Ok(if evidence.accepted {
        Status::Completed
    } else {
        Status::Failed
    })
}

fn print(submission: &Submission, examined: &Examined) -> io::Result<()> {
    let (bundle, evidence) = (&submission.bundle, &examined.findings.evidence);
    let mut out = io::stdout().lock();
    let (name, id) = (&bundle.name, bundle.candidate_id());
    writeln!(out, "{name} ({}, id {id})", bundle.contract)?;
    for check in &evidence.checks {
        let mark = if check.passed { "ok" } else { "FAILED" };
        let heading = format_args!("  {mark:6}  {}", check.name);
        writeln!(out, "{}", super::quoted(heading, &check.detail))?;
    }
    let verdict = match (evidence.accepted, evidence.rejection(), evidence.tier) {
        (true, ..) => "Accepted at tier 2.".to_owned(),
        (_, None, _) => "Not accepted: it stays at tier 1, and can still be scored.".to_owned(),
        (_, _, Some(tier)) => format!("Rejected at tier {tier}."),
        _ => "Rejected.".to_owned(),
    };
    writeln!(out, "{verdict} The run is {}.", &examined.run_id[..10])
}
