//! A batch on its way: submits it, or finds its jobs again, and merges what they hand back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use parlatory_audit::{Merger, StoredRun};
use parlatory_common::{Error, Result, Step, signals};
use parlatory_jail::{MemoryBound, Need};
use parlatory_runner::Runner;
use parlatory_store::directory::write_record;
use parlatory_store::{Partition, Store, orphans};
use serde::Serialize;

use crate::array::{Array, ArrayIndex, JobSettings};
use crate::commands::Queue;
use crate::size::ArraySize;
use crate::{ArraySpec, Item, ItemOutcome, Notice, Notify, SlurmOptions, commands, fetch};

/// Between two looks at the inbox.
const INBOX_POLL: Duration = Duration::from_millis(250);
/// `squeue` loads a controller that the whole cluster shares, so we ask less and less often.
const MAX_QUEUE_POLL: Duration = Duration::from_secs(30);

/// When it is dropped early, it cancels its jobs after Ctrl-C, and otherwise leaves them running.
pub struct ArrayWatcher<'a> {
    runner: &'a Runner,
    notify: &'a Notify<'a>,
    merger: Merger,
    arrays: Vec<WatchedArray>,
    /// The indices of the items that are left to jobs.
    awaited: HashSet<usize>,
    /// By the item's index: the id of its run, or why it has none.
    ready: BTreeMap<usize, Result<String>>,
    began: Instant,
    next_query: Instant,
    reported: HashSet<String>,
    has_warned_of_cgroups: bool,
}

/// An item of the batch, by its index.
pub struct BatchItem<T> {
    pub index: usize,
    pub item: Item<T>,
    /// Whether an earlier run stands for it, unless a job that is picked up brings a newer one.
    pub has_result: bool,
}

struct WatchedArray {
    array: Array,
    lock: File,
    contents: ArrayIndex,
    /// Whether it holds no item of another batch.
    is_all_ours: bool,
    /// By slot: the item's index and its label.
    awaited: BTreeMap<usize, (usize, String)>,
    answers: HashMap<usize, ItemOutcome>,
    /// `None` until Slurm has been asked.
    queue: Option<Queue>,
}

impl<'a> ArrayWatcher<'a> {
    pub fn new(runner: &'a Runner, notify: &'a Notify<'a>) -> Result<Self> {
        signals::catch()?;
        Ok(Self {
            runner,
            notify,
            merger: Merger::new(runner.store().clone(), runner.signers()?)?,
            arrays: Vec::new(),
            awaited: HashSet::new(),
            ready: BTreeMap::new(),
            began: Instant::now(),
            next_query: Instant::now(),
            reported: HashSet::new(),
            has_warned_of_cgroups: false,
        })
    }

    /// Whether this item's result is to come from a job.
    pub fn awaits(&self, index: usize) -> bool {
        self.awaited.contains(&index)
    }

    /// Waits for any item, and gives its index with its run. `None` when there are no more.
    pub fn any(&mut self) -> Result<Option<(usize, Result<StoredRun>)>> {
        self.wait()?;
        let next = self.ready.pop_first();
        Ok(next.map(|(index, id)| (index, id.and_then(|id| self.fetch(&id)))))
    }

    /// Call it once every result has been taken and dealt with. Until then `--resume` needs them.
    pub fn remove_finished_arrays(&mut self) {
        for watched in self.arrays.extract_if(.., |it| it.is_finished()) {
            // NFS cannot remove a directory that holds an open file.
            drop(watched.lock);
            watched.array.remove();
        }
    }

    /// Warns of the first run that had no cgroup, which this host could not have foreseen.
    fn fetch(&mut self, run_id: &str) -> Result<StoredRun> {
        let run = fetch(self.runner.store(), run_id)?;
        let enforced = run.record.enforced.candidate.as_ref();
        if !self.has_warned_of_cgroups
            && self.runner.policy().layers.cgroup == Need::Optional
            && enforced.is_some_and(|it| it.memory_bound == MemoryBound::BestEffort)
        {
            self.has_warned_of_cgroups = true;
            (self.notify)(Notice::NoCgroup);
        }
        Ok(run)
    }

    /// Awaits each item that an earlier array has done, or is still to do.
    pub fn pick_up<T>(&mut self, items: &[BatchItem<T>]) -> Result<()> {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for item in items {
            by_key.entry(&item.item.key).or_default().push(item);
        }
        for (array, contents) in Array::all(self.runner.store()) {
            if !contents.keys.iter().any(|key| by_key.contains_key(key)) {
                continue;
            }
            let Some(lock) = array.lock()? else {
                let step = format_args!("pick up the jobs named {}", array.name());
                let cause = "another command is watching them; wait for it, or end it with `kill`";
                return Err(Error::host(step, cause));
            };
            let queue = commands::queue(array.name())?;
            let done = array.done()?;
            let merged: HashSet<_> = done.iter().map(|(slot, _)| *slot).collect();
            let mut watched = WatchedArray {
                is_all_ours: contents.keys.iter().all(|key| by_key.contains_key(key)),
                answers: done.into_iter().chain(array.inbox()?).collect::<HashMap<_, _>>(),
                awaited: BTreeMap::new(),
                queue: None,
                array,
                lock,
                contents,
            };
            for (slot, key) in watched.contents.keys.iter().enumerate() {
                let is_coming = || queue.is_active(slot / watched.contents.per_job);
                // What was merged is no newer than the result that an item has.
                let is_news = |item: &&&BatchItem<T>| !(item.has_result && merged.contains(&slot));
                if watched.answers.get(&slot).map_or_else(is_coming, ItemOutcome::is_final)
                    && let Some(items) = by_key.get(key)
                    && let Some(item) =
                        items.iter().filter(is_news).find(|item| !self.awaits(item.index))
                {
                    self.awaited.insert(item.index);
                    watched.awaited.insert(slot, (item.index, item.item.label.clone()));
                }
            }
            watched.queue = Some(queue);
            self.arrays.push(watched);
        }
        if let count @ 1.. = self.awaited.len() {
            (self.notify)(Notice::PickedUp(count));
        }
        // Now, since no later look comes to an array of which nothing is awaited.
        self.collect()
    }

    pub fn submit<W: Serialize, T: Serialize>(
        &mut self,
        slurm: &SlurmOptions,
        spec: ArraySpec<'_, W>,
        items: Vec<BatchItem<T>>,
    ) -> Result<()> {
        let (mut keys, mut inputs, mut awaited) = (Vec::new(), Vec::new(), BTreeMap::new());
        for BatchItem { index, item, has_result } in items {
            if !has_result && self.awaited.insert(index) {
                awaited.insert(keys.len(), (index, item.label));
                keys.push(item.key);
                inputs.push(item.input);
            }
        }
        if keys.is_empty() {
            return Ok(());
        }
        check_signals(self.runner)?;
        let (store, policy) = (self.runner.store(), self.runner.policy());
        let size = ArraySize::of(keys.len(), slurm.per_job, policy, spec.compute);
        let ArraySize { jobs, per_job, .. } = size;
        let contents = ArrayIndex { per_job, keys };
        let working_directory = env::current_dir().step("find the working directory")?;
        let settings = JobSettings {
            working_directory: working_directory.into(),
            store: store.dir().into(),
            python: spec.interpreter.command().into(),
            policy: policy.clone(),
            cold: self.runner.cold,
            work: spec.work,
        };
        let array = Array::create(store)?;
        let lock = array.lock()?.expect("no other command knows of it yet");
        let submitted = array
            .fill(&contents, &settings, &inputs)
            .and_then(|()| commands::submit(&array, spec.command, &size, slurm));
        let id = &submitted.inspect_err(|_| array.remove())?;
        (self.notify)(Notice::Submitted { id, jobs, per_job });
        self.next_query = Instant::now() + Duration::from_secs(2);
        self.arrays.push(WatchedArray {
            array,
            lock,
            contents,
            is_all_ours: true,
            awaited,
            answers: HashMap::new(),
            queue: None,
        });
        Ok(())
    }

    /// Waits until an item is ready, or nothing more is awaited.
    fn wait(&mut self) -> Result<()> {
        while self.ready.is_empty() && self.arrays.iter().any(|it| !it.awaited.is_empty()) {
            thread::sleep(INBOX_POLL);
            check_signals(self.runner)?;
            // First, so that all the answers of a job that has ended are in the inbox.
            if Instant::now() >= self.next_query {
                self.query();
            }
            self.collect()?;
        }
        Ok(())
    }

    /// A controller that does not answer is no reason to give the jobs up.
    fn query(&mut self) {
        let mut is_new = |text: &str| self.reported.insert(text.to_owned());
        for watched in self.arrays.iter_mut().filter(|it| !it.awaited.is_empty()) {
            match commands::queue(watched.array.name()) {
                Ok(queue) => watched.queue = Some(queue),
                Err(error) if is_new(&error.to_string()) => (self.notify)(Notice::Warning(&error)),
                Err(_) => {}
            }
        }
        let queues = self.arrays.iter().filter(|it| !it.awaited.is_empty());
        let jobs = queues.flat_map(|it| &it.queue).flat_map(|it| it.0.values());
        let in_state = |state: &'static str| jobs.clone().filter(move |job| job.state == state);
        let (running, pending) = (in_state("RUNNING").count(), in_state("PENDING").count());
        (self.notify)(Notice::Queue { running, pending });
        for job in in_state("PENDING").filter(|job| running == 0 && job.reason != "None") {
            if is_new(&job.reason) {
                (self.notify)(Notice::Waiting(&job.reason));
            }
        }
        let pause = (self.began.elapsed() / 4).clamp(Duration::from_secs(2), MAX_QUEUE_POLL);
        self.next_query = Instant::now() + pause;
    }

    /// Merges the inboxes, and makes ready each item that has its answer or will get none.
    fn collect(&mut self) -> Result<()> {
        let store = self.runner.store();
        for watched in &mut self.arrays {
            for (slot, answer) in watched.array.inbox()? {
                check_signals(self.runner)?;
                let answer = merge(&mut self.merger, store, &watched.array.pack(slot), answer)?;
                watched.array.mark_merged(slot, &answer)?;
                watched.answers.insert(slot, answer);
            }
            let settled = watched.awaited.iter().filter_map(|(&slot, (index, label))| {
                Some((slot, *index, watched.outcome(slot, label)?))
            });
            for (slot, index, outcome) in settled.collect::<Vec<_>>() {
                watched.awaited.remove(&slot);
                self.ready.insert(index, outcome);
            }
        }
        Ok(())
    }
}

impl Drop for ArrayWatcher<'_> {
    fn drop(&mut self) {
        // A logout sends the other two signals.
        let cancels = signals::received() == Some("SIGINT");
        for watched in self.arrays.iter().filter(|it| !it.awaited.is_empty()) {
            let name = watched.array.name();
            match cancels.then(|| commands::cancel(name)) {
                Some(Ok(())) => (self.notify)(Notice::Cancelled),
                Some(Err(error)) => {
                    (self.notify)(Notice::Warning(&error));
                    (self.notify)(Notice::LeftRunning(name));
                }
                None => (self.notify)(Notice::LeftRunning(name)),
            }
        }
        // A job that was killed has left its last run's directory.
        orphans::remove(self.runner.store());
    }
}

impl WatchedArray {
    /// The id of a slot's run, or why it has none. `None` while its job may still answer.
    fn outcome(&self, slot: usize, label: &str) -> Option<Result<String>> {
        let cause = match self.answers.get(&slot) {
            Some(ItemOutcome::Ran { run_id, .. }) => return Some(Ok(run_id.clone())),
            Some(ItemOutcome::Invalid(why)) => {
                return Some(Err(Error::invalid(Path::new(label), why)));
            }
            Some(ItemOutcome::Failed(why)) => why.clone(),
            None => self.how_it_ended(slot / self.contents.per_job)?,
        };
        Some(Err(Error::host(format_args!("run {label}"), cause)))
    }

    /// What became of a job, if it has ended.
    fn how_it_ended(&self, job: usize) -> Option<String> {
        let queue = self.queue.as_ref().filter(|queue| queue.has_ended(job))?;
        let end = match queue.0.get(&job) {
            Some(job) => format!("job {} was lost ({})", job.id, job.state),
            None => "its job has left Slurm's queue".to_owned(),
        };
        let failed = queue.0.get(&job).is_some_and(|job| job.state == "FAILED");
        let words = match self.array.log_tail(job) {
            Some(words) if !words.is_empty() => format!(" Its log ends: {words}"),
            None if failed => " It left no log: the nodes must see the store.".to_owned(),
            _ => String::new(),
        };
        Some(format!("{end}; --resume tries again.{words}"))
    }

    /// Whether no command can want anything more from it.
    fn is_finished(&self) -> bool {
        let is_over = |slot: usize| {
            let job = slot / self.contents.per_job;
            self.answers.contains_key(&slot)
                || self.queue.as_ref().is_some_and(|queue| !queue.is_active(job))
        };
        self.is_all_ours && (0..self.contents.keys.len()).all(is_over)
    }
}

/// Brings an answer's run into the store. A pack that is not sound makes it a failure.
fn merge(
    merger: &mut Merger,
    store: &Store,
    pack: &Path,
    answer: ItemOutcome,
) -> Result<ItemOutcome> {
    let ItemOutcome::Ran { run_id, .. } = &answer else {
        return Ok(answer);
    };
    let problem = match merger.merge(pack) {
        Ok(merged) => merged.problems.first().map(|(_, it)| it.to_string()),
        Err(error @ Error::Invalid(_)) => Some(error.to_string()),
        Err(error) => return Err(error),
    };
    if let Some(problem) = problem {
        return Ok(ItemOutcome::Failed(problem));
    }
    // The job has left this out.
    let directory = store.run_directory(Partition::Search, run_id);
    if directory.is_dir() {
        write_record(&directory, &fetch(store, run_id)?.record)?;
    }
    Ok(answer)
}

fn check_signals(runner: &Runner) -> Result<()> {
    if runner.interrupted() { Err(Error::Interrupted) } else { Ok(()) }
}
