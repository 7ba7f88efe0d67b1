//! One job's part of a batch, on its node.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use parlatory_audit::{Secrets, StoredRun};
use parlatory_common::{Error, Result, Step};
use parlatory_record::{Blame, Outcome, Record};
use parlatory_runner::{Host, Runner};
use parlatory_store::directory::RECORD;
use parlatory_store::{Signers, Store, StoreSession};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::array::Array;
use crate::{ItemOutcome, fetch};

/// Slurm ends a job by signalling each of its processes in turn. This is how long after a jail's
/// turn ours may come.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

pub struct NodeJob {
    /// What starts the batch's interpreter.
    pub python: PathBuf,
    array: Array,
    job: usize,
    _local_store: TempDir,
}

impl NodeJob {
    /// Goes to the command's working directory, and gives the order's work and a runner for it.
    pub fn open<W: DeserializeOwned>(array: &Path, job: usize) -> Result<(Self, W, Runner)> {
        let array = Array::at(array);
        let settings = array.settings()?;
        let directory = Path::new(&settings.working_directory);
        env::set_current_dir(directory).step(format_args!("enter {}", directory.display()))?;
        let local = tempfile::Builder::new().prefix("parlatory-job-").tempdir();
        let local = local.step("make a store on this node; see that $TMPDIR can be written")?;

        let home = Store::unopened(Path::new(&settings.store))?;
        let key = settings.policy.signing_key.clone().unwrap_or_else(|| home.key_path());
        let session = StoreSession::open(Store::create(local.path())?, Some(&key))?;
        let mut runner = Runner::on_behalf_of(home, Host::new(settings.policy), session);
        runner.cold = settings.cold;
        parlatory_common::signals::catch()?;
        let node = Self { python: settings.python.into(), array, job, _local_store: local };
        Ok((node, settings.work, runner))
    }

    /// Gives each input to `run`, which returns the id of a run of `runner`, and hands that back.
    pub fn serve<T: DeserializeOwned>(
        &self,
        runner: &Runner,
        run: impl Fn(T) -> Result<String>,
    ) -> Result<()> {
        for (slot, input) in self.array.inputs(self.job)? {
            // Slurm starts a job again after its node has failed, or it has been preempted.
            if self.array.is_answered(slot) {
                continue;
            }
            let ran = run(input).and_then(|id| fetch(&runner.session().store, &id));
            if was_cut_short(runner, &ran) {
                if let Ok(run) = ran {
                    remove_record(&run.record);
                }
                return Err(Error::Interrupted);
            }
            let answer = ran.and_then(|run| {
                // This pack goes only to the user's own store.
                let path = self.array.pack(slot);
                run.pack(&runner.session().keys, Signers::default(), &path, Secrets::Allow)
                    .inspect_err(|_| remove_record(&run.record))?;
                Ok(ItemOutcome::Ran {
                    is_hosts_fault: run.record.blame == Some(Blame::Host),
                    run_id: run.record.run_id,
                })
            });
            let answer = answer.unwrap_or_else(|error| match error {
                Error::Invalid(_) => ItemOutcome::Invalid(error.to_string()),
                _ => ItemOutcome::Failed(error.to_string()),
            });
            self.array.answer(slot, &answer)?;
        }
        Ok(())
    }
}

/// Takes the `run.json` out of the directory of a run that will reach no store.
pub fn remove_record(record: &Record) {
    if !record.directory.is_empty() {
        _ = fs::remove_file(Path::new(&record.directory).join(RECORD));
    }
}

/// Whether the job is being ended. Its last run may then blame the candidate for Slurm's signal.
fn was_cut_short(runner: &Runner, ran: &Result<StoredRun>) -> bool {
    let is_clean = ran.as_ref().is_ok_and(|StoredRun { record, .. }| {
        record.outcome == Outcome::Completed && record.faults.is_empty()
    });
    if !is_clean && !runner.interrupted() {
        thread::sleep(SIGNAL_LAG);
    }
    runner.interrupted()
}
