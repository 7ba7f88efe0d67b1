//! `parlatory init` and `parlatory sync`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use parlatory_common::{Error, shell_word};
use parlatory_task::authoring::{
    ChangeAction, ContractChange, ContractPart, DraftTask, EXAMPLES, InitReport,
};
use parlatory_task::{Task, authoring};
use serde_json::json;

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::text;

#[derive(Args)]
pub struct Init {
    /// Where to write it. Existing files are kept
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Write a finished example in place of the template
    #[arg(long, value_name = "NAME", value_parser = EXAMPLES.map(|(name, _)| name))]
    example: Option<String>,
    /// Write a simple task: one short evaluate.py, and no contract
    #[arg(long, conflicts_with = "example")]
    simple: bool,
}

#[derive(Args)]
pub struct Sync {
    /// A directory with a task_contract.json
    task: PathBuf,
    /// Change nothing, and fail if the contract is out of date
    #[arg(long)]
    check: bool,
}

pub fn init(arguments: &Init, common: &Common) -> Result {
    let example = EXAMPLES
        .into_iter()
        .find_map(|(name, files)| (arguments.example.as_deref() == Some(name)).then_some(files));
    let done = match arguments.simple {
        true => authoring::init_simple(&arguments.directory),
        false => authoring::init(&arguments.directory, example),
    };
    let InitReport { created, kept } = done.map_err(Error::from)?;
    let directory = arguments.directory.to_string_lossy();
    if common.json {
        text::print_json(&json!({"directory": directory, "created": created, "kept": kept}))?;
        return Ok(Status::Completed);
    }
    let mut out = io::stdout();
    for (verb, names) in [("kept", kept), ("created", created)] {
        for name in names {
            writeln!(out, "{verb:9}{name}")?;
        }
    }
    let word = shell_word(&arguments.directory);
    let next = match arguments.simple {
        true => format!("Read {directory}/evaluate.py, and then run `parlatory run {word}`."),
        false => format!("Read {directory}/task.md, and then run `parlatory check {word}`."),
    };
    writeln!(out, "\n{}", text::escaped(next))?;
    Ok(Status::Completed)
}

pub fn sync(arguments: &Sync, common: &Common) -> Result {
    if Task::is_simple_at(&arguments.task) {
        text::print_stderr("note: a simple task has no contract to keep in step");
        return Ok(Status::Completed);
    }
    let draft = DraftTask::open(&arguments.task, common.candidates()).map_err(Error::from)?;
    let changes = draft.sync(arguments.check)?;
    if let candidates @ [first, ..] = &draft.undeclared_candidates()[..] {
        text::print_stderr(format_args!(
            "note: {}, such as {first}, will not be declared or shown to an evaluator. If one is \
             the task's own, add it to $.provenance.artifacts by hand",
            text::count(candidates.len() as u64, "candidate")
        ));
    }
    let shown = if common.json {
        changes.iter().try_for_each(text::print_json)
    } else {
        print(&changes, arguments.check)
    };
    if arguments.check && !changes.is_empty() {
        return Ok(Status::Failed);
    }
    Ok(shown.map(|()| Status::Completed)?)
}

fn print(changes: &[ContractChange], dry: bool) -> io::Result<()> {
    let mut out = io::stdout();
    for change in changes {
        let verb = match change.action {
            ChangeAction::Add => "add",
            ChangeAction::Remove => "remove",
            ChangeAction::Update => "update",
            ChangeAction::Move => "move",
        };
        let (name, new) = (&change.name, change.new.as_deref().unwrap_or_default());
        let what = match (change.part, change.action) {
            (ContractPart::Dependency, ChangeAction::Remove) => format!("the dependency {name}"),
            (ContractPart::Dependency, _) => format!("the dependency {name}=={new}"),
            (_, ChangeAction::Update) => format!("the hash of {name}"),
            (_, ChangeAction::Move) => format!("the artifact {name} to {new}"),
            _ => format!("the artifact {name}"),
        };
        text::print_line(format_args!("{verb:8}{what}"))?;
    }
    match (changes.len(), dry) {
        (0, _) => writeln!(out, "The contract agrees with the files."),
        (count, true) => {
            writeln!(out, "{count} change(s) are due. Leave out --check to make them.")
        }
        (count, false) => writeln!(out, "Made {count} change(s) in the contract."),
    }
}
