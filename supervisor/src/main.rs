//! The `parlatory` binary: arguments in, text out.

mod advice;
mod audit;
mod author;
mod batch;
mod check;
mod completions;
mod doctor;
mod doctor_languages;
mod exit;
mod final_plane;
mod grade;
mod kernel;
mod logging;
mod options;
mod prepare;
mod progress;
mod rank;
mod report;
mod run;
mod scope;
mod serve;
mod slurm;
mod table;
mod text;
mod wrap;

use std::env;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use clap::{CommandFactory, Parser, Subcommand};
use exit::Failure;
use options::Common;
use parlatory_common::Error;
use parlatory_evaluator::{auxiliary, job};

const EXAMPLES: &str = "Examples:
  parlatory init my-task
  parlatory run my-task
  parlatory audit show last";

/// Scores untrusted programs. The evaluator and the candidate run in separate Linux jails, joined
/// only by a bounded socket, and every call is recorded.
#[derive(Parser)]
#[command(version, after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Score programs on a task's search plane
    #[command(after_help = "Examples:
  parlatory run my-task my_program.py
  parlatory run my-task programs/* --jobs 4 --resume")]
    Run(run::Arguments),
    /// Grade samples of code against tests that they never see
    #[command(after_help = grade::EXAMPLES)]
    Grade(Box<grade::Arguments>),
    /// Keep interpreters warm, and grade or run code for a trainer
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Arguments),
    /// List a task's search results, best first
    #[command(after_help = "Example: parlatory rank my-task")]
    Rank(rank::Rank),
    /// Fix the program that `final` will run
    #[command(after_help = "Examples:
  parlatory freeze my-task
  parlatory freeze my-task my_program.py")]
    Freeze(rank::Freeze),
    /// Score the frozen program on a task's sealed final plane, once
    #[command(after_help = "Examples:
  parlatory final my-task --smoke
  parlatory final my-task --out result")]
    Final(final_plane::Arguments),
    /// Write a small task to start from, or an example
    #[command(after_help = "Examples:
  parlatory init my-task
  parlatory init co2 --example co2-forecast")]
    Init(author::Init),
    /// Bring a contract's hashes, artifacts and dependencies in line with the task's files
    #[command(after_help = "Example: parlatory sync my-task")]
    Sync(author::Sync),
    /// Find every problem of a task, by reading it and by making short runs
    #[command(after_help = "Example: parlatory check my-task")]
    Check(check::Arguments),
    /// Build a task's .venv from its pins, or download its wheels for another host
    #[command(after_help = prepare::EXAMPLES)]
    Prepare(prepare::Arguments),
    /// Read, check and carry the record of runs
    #[command(subcommand)]
    #[command(after_help = "Example: parlatory audit show last")]
    Audit(audit::Command),
    /// Verify, score and search for Gaussian-process kernels
    #[command(subcommand)]
    #[command(after_help = "Example: parlatory kernel score my_kernel.py --benchmark bbo")]
    Kernel(Box<kernel::Command>),
    /// Run an evaluator that was written for ShinkaEvolve or OpenEvolve
    #[command(after_help = wrap::HELP, args_override_self = true)]
    Wrap(Box<wrap::Arguments>),
    /// Show what this host can enforce, and how to get the rest
    #[command(after_help = "Example: parlatory doctor --python .venv/bin/python")]
    Doctor(doctor::Arguments),
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example: source <(parlatory completions bash)")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    #[command(name = parlatory_kernels::EVALUATOR_COMMAND, hide = true)]
    KernelEvaluator,
    #[command(name = parlatory_kernels::AUXILIARY_COMMAND, hide = true)]
    KernelAuxiliary,
    #[command(name = parlatory_task::SLURM_COMMAND, hide = true)]
    SlurmTask(slurm::JobArguments),
    #[command(name = parlatory_grade::SLURM_COMMAND, hide = true)]
    SlurmGrade(slurm::JobArguments),
    #[command(name = parlatory_kernels::slurm::COMMAND, hide = true)]
    SlurmKernels(slurm::JobArguments),
}

fn main() -> ExitCode {
    // Before anything that could start a thread or read the environment.
    if env::args_os().nth(1).is_some_and(|first| first == parlatory_jail::LAUNCHER_ARGUMENT) {
        return parlatory_jail::launcher_main();
    }
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    parlatory_jail::use_built_in_name_services();
    let file_size_limit = parlatory_common::signals::survive_file_size_limit();
    parlatory_store::waiting::announce_with(|it| text::print_stderr(it));
    let words = wrap::SplitArguments::new(Arguments::command(), env::args_os());
    let Arguments { command, common } = Arguments::parse_from(words.all());
    logging::start(common.verbose);
    let status = match command {
        Command::Run(arguments) => run::main(&arguments, &common),
        Command::Grade(arguments) => grade::main(&arguments, &common),
        Command::Serve(arguments) => serve::main(&arguments, &common),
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
        Command::KernelAuxiliary => return kernel::in_jail(auxiliary::run),
        Command::Wrap(arguments) => wrap::main(&arguments, &words, &common),
        Command::SlurmTask(job) => job.serve(parlatory_task::serve_slurm_job),
        Command::SlurmGrade(job) => job.serve(parlatory_grade::serve_slurm_job),
        Command::SlurmKernels(job) => job.serve(parlatory_kernels::slurm::serve),
        Command::Doctor(arguments) => doctor::main(&arguments, &common),
        Command::Completions { shell } => completions::main(Arguments::command(), shell),
    };
    let status = status.unwrap_or_else(Failure::report);
    if file_size_limit.load(Ordering::SeqCst) {
        let error = Error::host("write a file", "it is larger than `ulimit -f` allows; raise that");
        return Failure::from(error).report().into();
    }
    status.into()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    /// The command line of an example, without the shell's part.
    fn words(example: &str) -> Vec<OsString> {
        let line = &example[example.find("parlatory ").expect("it names the binary")..];
        let line = line.split([')', '>']).next().unwrap();
        // A key's file is read as the line is parsed.
        let line = line.replace(" public-key.txt", " ../tests/fixtures/format-1/public-key.txt");
        let words = shlex::split(&line).unwrap().into_iter().map(OsString::from);
        wrap::SplitArguments::new(Arguments::command(), words).all()
    }

    /// Returns how many commands it saw.
    fn check_help(command: &clap::Command, name: &str) -> usize {
        let asked = Arguments::try_parse_from(words(&format!("{name} --help")));
        let help = asked.err().expect("it prints help").to_string();
        let (_, examples) = help
            .split_once("\nExample: ")
            .or(help.split_once("\nExamples:\n"))
            .unwrap_or_else(|| panic!("`{name} --help` has no example"));
        for example in examples.split("\n\n").next().unwrap().lines() {
            assert!(example.contains(name), "`{name}` shows `{example}`");
            if let Err(error) = Arguments::try_parse_from(words(example)) {
                panic!("{example}: {error}");
            }
        }
        for argument in command.get_arguments().filter(|it| !it.is_hide_set()) {
            let id = argument.get_id();
            assert!(argument.get_help().is_some(), "`{name}` has no help on {id}");
        }
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        let below = shown.map(|it| check_help(it, &format!("{name} {}", it.get_name())));
        1 + below.sum::<usize>()
    }

    #[test]
    fn a_verbose_flag_after_wrap_is_the_evaluators() {
        let line = words("parlatory -vv wrap e.py --verbose -v --shim s.py");
        assert_eq!(line.join(" ".as_ref()), "parlatory -vv wrap e.py --shim s.py -- --verbose -v");
        assert_eq!(Arguments::parse_from(line).common.verbose, 2);
    }

    #[test]
    fn every_command_explains_its_arguments_and_has_examples_that_parse() {
        let command = Arguments::command();
        assert!(check_help(&command, "parlatory") > 1 + command.get_subcommands().count());
    }
}
