//! `parlatory kernel select`

use std::io;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use parlatory_benchmarks::Split;
use parlatory_kernels::Archive;
use parlatory_kernels::selection::{self};

use super::inputs::{self, ProtocolFlags};
use super::leaderboard;
use super::session::{self, Session};
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::text;

#[derive(Args)]
#[command(mut_arg("benchmark", |benchmark| benchmark.required(true)))]
#[command(mut_args(inputs::hide_data_flag))]
pub struct Arguments {
    #[command(flatten)]
    protocol: ProtocolFlags,
    /// The archive that the candidates come from [default: the protocol's, in the store]
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let split = Split::Validation;
    let session = Session::open(&arguments.protocol, arguments.archive.as_deref(), split, common)?;
    let Session { on_train: protocol, choices, .. } = &session;
    choices.check_open(protocol)?;
    let mut candidates = session.discoveries()?;
    if !candidates.is_empty() {
        candidates = selection::shortlist(protocol, &Archive::open(&session.archive)?, candidates)?;
    }

    let (kernel_runner, jobs) = session.kernel_runner(host, common)?;
    let suite = kernel_runner.suite(&session.scored_on, split, None)?;
    let mut scorer = session.scorer(&kernel_runner, suite)?;
    scorer.score_baselines(true, None, &session::progress("scoring the baselines", common))?;
    session.guard_against_answers(&mut scorer)?;
    let (choice, findings) =
        scorer.choose(&candidates, jobs, &session::progress("scoring", common))?;
    choices.record(protocol, &choice)?;

    let labels = candidates.into_iter().map(|submission| submission.label);
    let outcomes: Vec<_> = labels.zip(findings).collect();
    for (label, findings) in &outcomes {
        if let Some(check) = findings.evidence.rejection() {
            text::print_stderr(super::rejection(label, check));
        }
    }
    if let Some(test) = choices.earlier_tests(protocol)?.last() {
        text::print_stderr(format_args!(
            "warning: this benchmark or its data has had a test already, of {}, so another needs \
             `--again --reason TEXT`",
            test.candidate_name
        ));
    }
    if common.json {
        text::print_json(&choice)?;
    } else {
        leaderboard::print(&scorer, &outcomes)?;
        writeln!(
            io::stdout(),
            "\nSelected {} ({}), by the rule {}. With the same flags, `parlatory kernel benchmark --split test` scores it{}.",
            choice.candidate_name,
            choice.candidate_id,
            choice.rule,
            protocol.custom().map_or("", |_| ", and makes the choice final"),
        )?;
    }
    Ok(Status::Completed)
}
