//! The flags that commands share.

use std::env;
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use parlatory_common::Error;
use parlatory_jail::Need;
use parlatory_record::{Compute, Plane, Policy};
use parlatory_runner::{Host, Runner};
use parlatory_runtime::Interpreter;
use parlatory_runtime::venv::VENV;
use parlatory_store::{Candidates, HashCache, Signers, Store};
use parlatory_task::{Task, environment};

use crate::exit::Result;
use crate::{scope, text};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Where runs are kept [default: ~/.local/state/parlatory]
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "PARLATORY_STORE",
        hide_env_values = true
    )]
    store: Option<PathBuf>,
    /// A TOML file to lay over the default policy
    #[arg(long, global = true, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The Python to run in the jails [default: the task's .venv, the one beside parlatory, python3]
    #[arg(long, global = true, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Preload no library, and build no episode ahead
    #[arg(long, global = true)]
    cold: bool,
    /// How many runs to make at once [default: what the cores and memory allow for their grant]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Show both logs on standard error as they are written
    #[arg(long, global = true)]
    pub follow: bool,
    /// Show what the supervisor does, on standard error; -vv adds each episode, and -vvv each call
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

/// How a user insists on using held-out data once more.
#[derive(Args)]
pub struct Again {
    /// Use the held-out data once more, on the record
    #[arg(long, requires = "reason")]
    again: bool,
    /// Why. The record keeps it
    #[arg(long, value_name = "TEXT", requires = "again", value_parser = reason)]
    reason: Option<String>,
}

impl Again {
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

fn reason(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("say why the earlier ones are not enough"),
        text => Ok(text.into()),
    }
}

impl Common {
    pub fn store_path(&self) -> Result<PathBuf> {
        let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let state = xdg
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")));
        let path = self.store.clone().or_else(|| Some(state?.join("parlatory")));
        Ok(path.ok_or_else(|| Error::host("find a home directory", "name a store with --store"))?)
    }

    /// The store, which is made if there is none yet.
    pub fn store(&self) -> Result<Store> {
        Ok(Store::create(&self.store_path()?)?)
    }

    pub fn policy(&self) -> Result<Policy> {
        let file = self.policy.as_deref().map(parlatory_runner::policy_file::load).transpose()?;
        Ok(file.unwrap_or_default())
    }

    /// Whose runs the store accepts. It need not exist, and an auditor need have no home for one.
    pub fn signers(&self) -> Result<Signers> {
        let (path, named) = (self.store_path().unwrap_or_default(), self.policy()?.signing_key);
        Ok(Signers::of(&path, named.as_deref())?)
    }

    /// The files that the store knows to have been candidates.
    pub fn candidates(&self) -> Candidates {
        self.store_path().map_or_else(|_| Candidates::default(), |it| Candidates::in_store(&it))
    }

    /// Call it before any child process or output, since it may start this command afresh.
    pub fn host(&self) -> Result<Host> {
        let policy = self.policy()?;
        // A pipe, such as the shell's `<(...)`, could not be read a second time.
        let repeatable = self.policy.as_ref().is_none_or(|path| path.is_file());
        if policy.layers.cgroup != Need::Off && repeatable {
            scope::enter();
        }
        Ok(Host::new(policy))
    }

    /// Opens the store for runs on `host`, and warns if their memory has no hard bound.
    pub fn runner(&self, host: Host) -> Result<Runner> {
        let optional = host.policy().layers.cgroup == Need::Optional;
        if let Some(error) = host.cgroup_error().filter(|_| optional) {
            text::print_stderr(format_args!(
                "warning: without a cgroup, memory limits are best effort and CPU has no quota \
                 ({error}); see `parlatory doctor`"
            ));
        }
        let mut runner = Runner::new(host, self.store()?)?;
        runner.cold = self.cold;
        runner.echo = self.follow.then_some(text::echo);
        Ok(runner)
    }

    /// Loads a task for its search plane, with the hashes that the store remembers.
    pub fn search_task(&self, path: &Path) -> Result<Task> {
        let hash_cache = HashCache::in_store(self.store_path()?);
        Ok(Task::load_with(path, Plane::Search, hash_cache)?)
    }

    /// How many runs with this grant to make at once on this host, out of at most `runs`.
    pub fn jobs(&self, host: &Host, compute: Compute, runs: Option<usize>) -> Result<usize> {
        let jobs = match self.jobs {
            Some(jobs) => jobs.into(),
            // The logs of several runs could not be told apart.
            None if self.follow => 1,
            None => host.capacity(compute),
        };
        let jobs = runs.map_or(jobs, |runs| jobs.min(runs));
        // A share above this limits next to no program.
        if let Some(share @ ..256) = host.share_processes(jobs)? {
            text::print_stderr(format_args!(
                "warning: `ulimit -u` leaves each jail {share} processes and threads; for more, \
                 raise it or lower --jobs"
            ));
        }
        Ok(jobs)
    }

    /// `task` is a task's directory, whose `.venv` is then the default.
    pub fn interpreter(&self, task: Option<&Path>) -> Result<Interpreter> {
        Ok(Interpreter::find(self.python.as_deref(), task)?)
    }

    /// That of a directory's `.venv`, if it has one and `--python` names no other.
    pub fn own_interpreter(&self, directory: &Path) -> Result<Option<Interpreter>> {
        let has_own = self.python.is_none() && directory.join(VENV).symlink_metadata().is_ok();
        has_own.then(|| self.interpreter(Some(directory))).transpose()
    }

    /// The interpreter for a run of `task`. Only one that `--python` names may break its pins.
    pub fn pinned_interpreter(&self, task: &Task) -> Result<Interpreter> {
        self.check_pins(task, self.interpreter(Some(&task.dir))?)
    }

    pub fn check_pins(&self, task: &Task, interpreter: Interpreter) -> Result<Interpreter> {
        let warn = |problem: &_| text::print_stderr(format_args!("warning: {problem}"));
        if let Some(problem) = environment::pin_mismatch(task, &interpreter, warn) {
            match self.python {
                Some(_) => {
                    text::print_stderr(format_args!("warning: {problem}, and leave out --python"))
                }
                None => return Err(Error::from(problem).into()),
            }
        }
        Ok(interpreter)
    }
}
