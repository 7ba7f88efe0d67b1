//! The `parlatory` binary: arguments in, text out.

mod advice;
mod audit;
mod author;
mod batch;
mod check;
mod completions;
mod doctor;
mod exit;
mod final_plane;
mod kernel;
mod options;
mod prepare;
mod progress;
mod rank;
mod report;
mod run;
mod scope;
mod slurm;
mod table;
mod text;
mod wrap;

use std::env;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use parlatory_engine::run::slurm::{TASK_COMMAND, serve_task};
use parlatory_evaluator::{errand, job};

use exit::Failure;
use options::Common;

/// Scores untrusted programs. The evaluator and the candidate run in separate Linux jails, joined
/// only by a bounded socket, and every call is recorded.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Score programs on a task's search plane
    Run(run::Arguments),
    /// List a task's search results, best first
    Rank(rank::Rank),
    /// Fix the program that `final` will run
    Freeze(rank::Freeze),
    /// Score the frozen program on a task's sealed final plane, once
    Final(final_plane::Arguments),
    /// Write a small task to start from, or an example
    Init(author::Init),
    /// Bring a contract's hashes, artifacts and dependencies in line with the task's files
    Sync(author::Sync),
    /// Find every problem of a task, by reading it and by making short runs
    Check(check::Arguments),
    /// Build a task's .venv from its pins, or download its wheels for another host
    #[command(after_help = prepare::EXAMPLES)]
    Prepare(prepare::Arguments),
    /// Read the record of runs
    #[command(subcommand)]
    Audit(audit::Command),
    /// Verify and score kernels for Gaussian processes
    #[command(subcommand)]
    Kernel(Box<kernel::Command>),
    /// Run an evaluator that was written for ShinkaEvolve or OpenEvolve
    #[command(after_help = wrap::HELP, args_override_self = true)]
    Wrap(Box<wrap::Arguments>),
    /// Show what this host can enforce, and how to get the rest
    Doctor,
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example: source <(parlatory completions bash)")]
    Completions { shell: clap_complete::Shell },
    #[command(name = parlatory_kernels::EVALUATOR_COMMAND, hide = true)]
    KernelEvaluator,
    #[command(name = parlatory_kernels::ERRAND_COMMAND, hide = true)]
    KernelErrand,
    #[command(name = TASK_COMMAND, hide = true)]
    SlurmTask(slurm::Job),
    #[command(name = parlatory_kernels::slurm::COMMAND, hide = true)]
    SlurmKernels(slurm::Job),
}

fn main() -> ExitCode {
    // Before anything that could start a thread or read the environment.
    if env::args_os()
        .nth(1)
        .is_some_and(|first| first == parlatory_jail::LAUNCHER_ARGUMENT)
    {
        return parlatory_jail::launcher_main();
    }
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    parlatory_jail::use_built_in_name_services();
    let words = wrap::Words::sort(Arguments::command(), env::args_os());
    let Arguments { command, common } = Arguments::parse_from(words.all());
    let status = match command {
        Command::Run(arguments) => run::main(&arguments, &common),
        Command::Rank(arguments) => rank::rank(&arguments, &common),
        Command::Freeze(arguments) => rank::freeze(&arguments, &common),
        Command::Final(arguments) => final_plane::main(&arguments, &common),
        Command::Init(arguments) => author::init(&arguments, &common),
        Command::Sync(arguments) => author::sync(&arguments, &common),
        Command::Check(arguments) => check::main(&arguments, &common),
        Command::Prepare(arguments) => prepare::main(&arguments, &common),
        Command::Audit(command) => audit::main(&command, &common),
        Command::Kernel(command) => kernel::main(&command, &common),
        Command::KernelEvaluator => return kernel::in_jail(job::run),
        Command::KernelErrand => return kernel::in_jail(errand::run),
        Command::Wrap(arguments) => wrap::main(&arguments, &words, &common),
        Command::SlurmTask(job) => job.serve(serve_task),
        Command::SlurmKernels(job) => job.serve(parlatory_kernels::slurm::serve),
        Command::Doctor => doctor::main(&common),
        Command::Completions { shell } => completions::main(Arguments::command(), shell),
    };
    status.unwrap_or_else(Failure::report).into()
}
