//! Both ends of a batch of programs on a task.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::share::withdraw;
use super::{Item, Notice, Notify, Order, Share, Slurm, Spread};
use crate::error::{Error, Result};
use crate::record::Digests;
use crate::run::{Finished, TaskRunner};
use crate::task::{Mode, Plane, Task};
use crate::{Interpreter, Setting};

/// The hidden subcommand that calls [`serve_task`].
pub const TASK_COMMAND: &str = "slurm-task";

#[derive(Serialize, Deserialize)]
struct Work {
    task: OsString,
    /// Of the task and of its evaluator, when the batch was submitted.
    digests: [String; 2],
    mode: Mode,
    out: Option<OsString>,
    /// Where the output of the command that submitted it goes.
    #[serde(default)]
    output: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
struct Input {
    program: OsString,
    out: Option<OsString>,
}

impl TaskRunner<'_> {
    /// Has jobs run each program into its directory, and gives its index and result to `finish`
    /// as soon as that is there. `out` holds all the directories.
    pub fn spread(
        &self,
        programs: impl Iterator<Item = (PathBuf, Option<PathBuf>)>,
        out: Option<&Path>,
        slurm: &Slurm,
        notify: &Notify<'_>,
        mut finish: impl FnMut((usize, Result<Finished>)) -> ControlFlow<()>,
    ) -> Result<()> {
        let (mut items, mut earlier) = (Vec::new(), Vec::new());
        for (index, (program, out)) in programs.enumerate() {
            match self.item(index, program, out) {
                Ok((item, finished)) => {
                    items.push(item);
                    earlier.extend(finished.map(|finished| (index, finished)));
                }
                Err(error) => {
                    if finish((index, Err(error))).is_break() {
                        return Ok(());
                    }
                }
            }
        }
        let order = Order {
            command: TASK_COMMAND,
            work: Work {
                task: self.setting.given.clone().into(),
                digests: self.task_digests(),
                mode: self.mode,
                out: out.map(Into::into),
                output: self.setting.output.iter().map(Into::into).collect(),
            },
            compute: self.setting.task.contract.plane(Plane::Search).compute,
            interpreter: &self.interpreter,
            items,
        };
        let mut spread = Spread::start(self.runner, slurm, order, notify)?;
        for (index, finished) in earlier {
            if !spread.brings(index) && finish((index, Ok(finished))).is_break() {
                return Ok(());
            }
        }
        let mut has_warned = false;
        while let Some((index, run)) = spread.any()? {
            if !has_warned && (run.as_ref()).is_ok_and(|it| self.differs(&it.record.digests)) {
                has_warned = true;
                notify(Notice::OtherPython);
            }
            let finished = run.map(|run| Finished::recorded(run.record, false));
            if finish((index, finished)).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// It comes with its stored run, if the runner resumes and there is one.
    fn item(
        &self,
        index: usize,
        program: PathBuf,
        out: Option<PathBuf>,
    ) -> Result<(Item<Input>, Option<Finished>)> {
        let snapshot = self.runner.desk.shelve(&self.setting.program(&program)?)?;
        let (digests, label) = (
            self.digests(&snapshot.digest),
            program.display().to_string(),
        );
        let earlier =
            (self.runner).earlier(&self.conditions, &digests.program, self.mode, &label)?;
        let key = serde_json::to_vec(&(&self.conditions, &digests.program, self.mode, &label))
            .expect("they are plain text");
        let input = Input {
            program: program.into(),
            out: out.map(Into::into),
        };
        let item = Item {
            index,
            label,
            key: crate::digest(&key),
            input,
            has_result: earlier.is_some(),
        };
        Ok((item, earlier))
    }

    fn digests(&self, program: &str) -> Digests {
        (self.runner).digests(&self.evaluator, program, &self.interpreter)
    }

    /// Whether `--resume` would pass over a run with these digests.
    fn differs(&self, theirs: &Digests) -> bool {
        let ours = self.digests(&theirs.program);
        ours.interpreter != theirs.interpreter || ours.packages != theirs.packages
    }

    fn task_digests(&self) -> [String; 2] {
        [&self.evaluator.task_digest, &self.evaluator.digest].map(String::clone)
    }
}

/// Does one job of the array in this directory.
pub fn serve_task(array: &Path, job: usize) -> Result<()> {
    let (share, work, runner) = Share::open::<Work>(array, job)?;
    let (given, out) = (Path::new(&work.task), work.out.as_deref().map(Path::new));
    let task = Task::load(given, Plane::Search)?;
    let interpreter = Interpreter::find(Some(&share.python), Some(&task.dir))?;
    let (store, policy) = (runner.store(), &runner.host.policy);
    let mut setting = Setting::new(store, policy, task, given, Some(&interpreter), out)?;
    setting.output.extend(work.output.iter().map(Into::into));
    setting.output.push(runner.desk.store.dir().to_owned());
    let task = TaskRunner::on(Plane::Search, &runner, setting, work.mode, interpreter)?;
    if task.task_digests() != work.digests {
        let cause = "it changed after the batch was submitted";
        return Err(Error::host("vouch for the task", cause));
    }
    share.serve(&runner, |Input { program, out }| {
        let finished = task.run(Path::new(&program), out.as_deref().map(Path::new))?;
        match finished.host_error {
            // The record may be in no store, or say that all went well.
            Some(error) => {
                withdraw(&finished.record);
                Err(error)
            }
            None => Ok(finished.record.run_id),
        }
    })
}
