//! Spreads a batch over a Slurm job array.
//!
//! The command writes an array's directory into the store, submits it, and watches it. Each job is
//! a [`NodeJob`]: it makes its runs in a store on its node's own disk, and hands each back as a
//! pack. So no database is ever open on two machines.

mod array;
mod commands;
mod executor;
mod node;
mod size;
mod watcher;

pub use executor::SlurmExecutor;
pub use node::{NodeJob, remove_record};
use parlatory_audit::{RunReader, StoredRun};
use parlatory_common::{Error, Result};
use parlatory_record::Compute;
use parlatory_runner::Runner;
use parlatory_runner::batch::Batch;
use parlatory_runtime::Interpreter;
use parlatory_store::{Partition, Store};
use serde::{Deserialize, Serialize};

/// What the user asks of Slurm.
pub struct SlurmOptions {
    /// For `sbatch`. They take the place of what the grant would ask for.
    pub arguments: Vec<String>,
    pub per_job: Option<usize>,
    /// How many jobs may run at once.
    pub at_once: Option<usize>,
}

impl SlurmOptions {
    /// Fails if this host cannot submit jobs.
    pub fn require() -> Result<()> {
        commands::require()
    }

    /// Why the arguments, or the variables that `sbatch` reads, cannot be used.
    pub fn why_refused(&self) -> Option<String> {
        commands::why_refused(&self.arguments)
    }
}

/// A batch whose items can be sent to other machines.
pub trait SlurmBatch: Batch {
    /// What all the items have in common.
    type Work: Serialize;
    /// What a job needs of one item.
    type Input: Serialize;

    fn spec(&self) -> ArraySpec<'_, Self::Work>;

    fn item(&self, index: usize) -> Result<Item<Self::Input>>;

    /// Reads the run that a job has made of this item.
    fn output(&self, index: usize, run: StoredRun) -> Result<Self::Output>;
}

/// A batch, as its jobs need it.
pub struct ArraySpec<'a, W> {
    /// The hidden subcommand that runs one [`NodeJob`].
    pub command: &'static str,
    pub runner: &'a Runner,
    pub interpreter: &'a Interpreter,
    /// What one item is granted.
    pub compute: Compute,
    pub work: W,
}

pub struct Item<T> {
    /// What a message calls it.
    pub label: String,
    /// A digest of all that decides its result, by which a later command knows it again.
    pub key: String,
    pub input: T,
}

/// What the user should hear of while a batch is on its way.
pub enum Notice<'a> {
    Submitted {
        id: &'a str,
        jobs: usize,
        per_job: usize,
    },
    /// So many items were left to an earlier command's jobs.
    PickedUp(usize),
    /// Counts of jobs.
    Queue {
        running: usize,
        pending: usize,
    },
    /// No job runs, for this reason of Slurm's. Each is given once.
    Waiting(&'a str),
    /// Something failed, and the batch goes on.
    Warning(&'a Error),
    /// A job's interpreter or packages are not those of this host.
    OtherPython,
    /// A job could make no cgroup for its jails.
    NoCgroup,
    Cancelled,
    /// The command ends, and the jobs of this name go on.
    LeftRunning(&'a str),
}

pub type Notify<'a> = dyn Fn(Notice<'_>) + 'a;

/// What a job says of one item.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ItemOutcome {
    /// The run is in a pack beside the answer.
    Ran {
        run_id: String,
        is_hosts_fault: bool,
    },
    Invalid(String),
    Failed(String),
}

impl ItemOutcome {
    /// Whether `--resume` keeps it.
    fn is_final(&self) -> bool {
        matches!(self, Self::Ran { is_hosts_fault, .. } if !is_hosts_fault)
    }
}

fn fetch(store: &Store, run_id: &str) -> Result<StoredRun> {
    RunReader::open(store, &[Partition::Search])?.find(run_id)
}
