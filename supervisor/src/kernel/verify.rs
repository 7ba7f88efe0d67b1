//! `parlatory kernel verify`

use std::io;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use parlatory_benchmarks::VerificationSpec;
use parlatory_common::Step;
use parlatory_kernels::{KernelRun, Submission};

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
    let trials =
        protocol.as_ref().map_or(VerificationSpec::standard(2), |p| p.verification().clone());

    let private = arguments.protocol.private_files();
    let kernel_runner = session::kernel_runner(common, host, protocol.as_ref(), private)?;
    let kernel_run = kernel_runner.verify(&submission, &trials, &[])?;
    inputs::warn_unread(&submission, &kernel_run.findings.unread_parameters);

    let evidence = &kernel_run.findings.evidence;
    let shown =
        if common.json { text::print_json(evidence) } else { print(&submission, &kernel_run) };
    shown.step("print the evidence")?;
    Ok(if evidence.accepted { Status::Completed } else { Status::Failed })
}

fn print(submission: &Submission, kernel_run: &KernelRun) -> io::Result<()> {
    let (bundle, evidence) = (&submission.bundle, &kernel_run.findings.evidence);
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
    writeln!(out, "{verdict} The run is {}.", &kernel_run.run_id[..10])
}
