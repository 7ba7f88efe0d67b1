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

use crate::array::{Array, Contents, Plan};
use crate::commands::Queue;
use crate::size::Size;
use crate::{Answer, Item, Notice, Notify, Order, Slurm, commands, fetch};

/// Between two looks at the inbox.
const TICK: Duration = Duration::from_millis(250);
/// `squeue` loads a controller that the whole cluster shares, so we ask less and less often.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// When it is dropped early, it cancels its jobs after Ctrl-C, and otherwise leaves them running.
pub struct Spread<'a> {
    runner: &'a Runner,
    notify: &'a Notify<'a>,
    merger: Merger,
    arrays: Vec<Watched>,
    /// The indices of the items that are left to jobs.
    brought: HashSet<usize>,
    /// By the item's index: the id of its run, or why it has none.
    ready: BTreeMap<usize, Result<String>>,
    began: Instant,
    next_query: Instant,
    told: HashSet<String>,
    has_warned_of_cgroups: bool,
}

/// An item of the batch, by its index.
pub struct Queued<T> {
    pub index: usize,
    pub item: Item<T>,
    /// Whether an earlier run stands for it, unless a job that is picked up brings a newer one.
    pub has_result: bool,
}

struct Watched {
    array: Array,
    lock: File,
    contents: Contents,
    /// Whether it holds no item of another batch.
    is_all_ours: bool,
    /// By slot: the item's index and its label.
    awaited: BTreeMap<usize, (usize, String)>,
    answers: HashMap<usize, Answer>,
    /// `None` until Slurm has been asked.
    queue: Option<Queue>,
}

impl<'a> Spread<'a> {
    pub fn new(runner: &'a Runner, notify: &'a Notify<'a>) -> Result<Self> {
        signals::catch()?;
        Ok(Self {
            runner,
            notify,
            merger: Merger::new(runner.store().clone(), runner.signers()?)?,
            arrays: Vec::new(),
            brought: HashSet::new(),
            ready: BTreeMap::new(),
            began: Instant::now(),
            next_query: Instant::now(),
            told: HashSet::new(),
            has_warned_of_cgroups: false,
        })
    }

    /// Whether this item's result is to come from a job.
    pub fn brings(&self, index: usize) -> bool {
        self.brought.contains(&index)
    }

    /// Waits for any item, and gives its index with its run. `None` when there are no more.
    pub fn any(&mut self) -> Result<Option<(usize, Result<StoredRun>)>> {
        self.wait()?;
        let next = self.ready.pop_first();
        Ok(next.map(|(index, id)| (index, id.and_then(|id| self.fetch(&id)))))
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
    pub fn pick_up<T>(&mut self, items: &[Queued<T>]) -> Result<()> {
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
            let merged = done.iter().map(|(slot, _)| *slot).collect::<HashSet<_>>();
            let mut watched = Watched {
                is_all_ours: contents.keys.iter().all(|key| by_key.contains_key(key)),
                answers: done
                    .into_iter()
                    .chain(array.inbox()?)
                    .collect::<HashMap<_, _>>(),
                awaited: BTreeMap::new(),
                queue: None,
                array,
                lock,
                contents,
            };
            for (slot, key) in watched.contents.keys.iter().enumerate() {
                let is_coming = || queue.is_at_work(slot / watched.contents.per_job);
                // What was merged is no newer than the result that an item has.
                let is_news = |item: &&&Queued<T>| !(item.has_result && merged.contains(&slot));
                if (watched.answers.get(&slot)).map_or_else(is_coming, Answer::is_final)
                    && let Some(items) = by_key.get(key)
                    && let Some(item) =
                        (items.iter().filter(is_news)).find(|item| !self.brings(item.index))
                {
                    self.brought.insert(item.index);
                    (watched.awaited).insert(slot, (item.index, item.item.label.clone()));
                }
            }
            watched.queue = Some(queue);
            self.arrays.push(watched);
        }
        if let count @ 1.. = self.brought.len() {
            (self.notify)(Notice::PickedUp(count));
        }
        // Now, since no later look comes to an array of which nothing is awaited.
        self.collect()
    }

    pub fn submit<W: Serialize, T: Serialize>(
        &mut self,
        slurm: &Slurm,
        order: Order<'_, W>,
        items: Vec<Queued<T>>,
    ) -> Result<()> {
        let (mut keys, mut inputs, mut awaited) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Queued {
            index,
            item,
            has_result,
        } in items
        {
            if !has_result && self.brought.insert(index) {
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
        let size = Size::of(keys.len(), slurm.per_job, policy, order.compute);
        let Size { jobs, per_job, .. } = size;
        let contents = Contents { per_job, keys };
        let working_directory = env::current_dir().step("find the working directory")?;
        let plan = Plan {
            working_directory: working_directory.into(),
            store: store.dir().into(),
            python: order.interpreter.command().into(),
            policy: policy.clone(),
            cold: self.runner.cold,
            work: order.work,
        };
        let array = Array::create(store)?;
        let lock = array.lock()?.expect("no other command knows of it yet");
        let submitted = (array.fill(&contents, &plan, &inputs))
            .and_then(|()| commands::submit(&array, order.command, &size, slurm));
        let id = &submitted.inspect_err(|_| array.remove())?;
        (self.notify)(Notice::Submitted { id, jobs, per_job });
        self.next_query = Instant::now() + Duration::from_secs(2);
        self.arrays.push(Watched {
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
            thread::sleep(TICK);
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
        let mut is_new = |text: &str| self.told.insert(text.to_owned());
        for watched in self.arrays.iter_mut().filter(|it| !it.awaited.is_empty()) {
            match commands::queue(watched.array.name()) {
                Ok(queue) => watched.queue = Some(queue),
                Err(error) if is_new(&error.to_string()) => (self.notify)(Notice::Trouble(&error)),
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
        let pause = (self.began.elapsed() / 4).clamp(Duration::from_secs(2), LONGEST_PAUSE);
        self.next_query = Instant::now() + pause;
    }

    /// Merges the inboxes, and makes ready each item that has its answer or will get none.
    fn collect(&mut self) -> Result<()> {
        let store = self.runner.store();
        for watched in &mut self.arrays {
            for (slot, answer) in watched.array.inbox()? {
                check_signals(self.runner)?;
                let answer = merge(&mut self.merger, store, &watched.array.pack(slot), answer)?;
                watched.array.file_away(slot, &answer)?;
                watched.answers.insert(slot, answer);
            }
            let settled = (watched.awaited.iter()).filter_map(|(&slot, (index, label))| {
                Some((slot, *index, watched.fate(slot, label)?))
            });
            for (slot, index, fate) in settled.collect::<Vec<_>>() {
                watched.awaited.remove(&slot);
                self.ready.insert(index, fate);
            }
        }
        Ok(())
    }
}

impl Drop for Spread<'_> {
    fn drop(&mut self) {
        let is_whole = self.ready.is_empty() && self.arrays.iter().all(|it| it.awaited.is_empty());
        // A logout sends the other two signals.
        let cancels = signals::received() == Some("SIGINT");
        for watched in self.arrays.drain(..) {
            let name = watched.array.name();
            if watched.awaited.is_empty() {
                if is_whole && watched.is_spent() {
                    // NFS cannot remove a directory that holds an open file.
                    drop(watched.lock);
                    watched.array.remove();
                }
                continue;
            }
            match cancels.then(|| commands::cancel(name)) {
                Some(Ok(())) => (self.notify)(Notice::Cancelled),
                Some(Err(error)) => {
                    (self.notify)(Notice::Trouble(&error));
                    (self.notify)(Notice::Left(name));
                }
                None => (self.notify)(Notice::Left(name)),
            }
        }
        // A job that was killed has left its last run's directory.
        orphans::remove(self.runner.store());
    }
}

impl Watched {
    /// The id of a slot's run, or why it has none. `None` while its job may still answer.
    fn fate(&self, slot: usize, label: &str) -> Option<Result<String>> {
        let cause = match self.answers.get(&slot) {
            Some(Answer::Ran { run_id, .. }) => return Some(Ok(run_id.clone())),
            Some(Answer::Invalid(why)) => return Some(Err(Error::invalid(Path::new(label), why))),
            Some(Answer::Failed(why)) => why.clone(),
            None => self.loss(slot / self.contents.per_job)?,
        };
        Some(Err(Error::host(format_args!("run {label}"), cause)))
    }

    /// What became of a job, if it has ended.
    fn loss(&self, job: usize) -> Option<String> {
        let queue = self.queue.as_ref().filter(|queue| queue.has_ended(job))?;
        let end = match queue.0.get(&job) {
            Some(job) => format!("job {} was lost ({})", job.id, job.state),
            None => "its job has left Slurm's queue".to_owned(),
        };
        let failed = (queue.0.get(&job)).is_some_and(|job| job.state == "FAILED");
        let words = match self.array.last_words(job) {
            Some(words) if !words.is_empty() => format!(" Its log ends: {words}"),
            None if failed => " It left no log: the nodes must see the store.".to_owned(),
            _ => String::new(),
        };
        Some(format!("{end}; --resume tries again.{words}"))
    }

    /// Whether no command can want anything more from it.
    fn is_spent(&self) -> bool {
        let is_over = |slot: usize| {
            let job = slot / self.contents.per_job;
            self.answers.contains_key(&slot)
                || (self.queue.as_ref()).is_some_and(|queue| !queue.is_at_work(job))
        };
        self.is_all_ours && (0..self.contents.keys.len()).all(is_over)
    }
}

/// Brings an answer's run into the store. A pack that is not sound makes it a failure.
fn merge(merger: &mut Merger, store: &Store, pack: &Path, answer: Answer) -> Result<Answer> {
    let Answer::Ran { run_id, .. } = &answer else {
        return Ok(answer);
    };
    let problem = match merger.merge(pack) {
        Ok(merged) => merged.problems.first().map(|(_, it)| it.to_string()),
        Err(error @ Error::Invalid(_)) => Some(error.to_string()),
        Err(error) => return Err(error),
    };
    if let Some(problem) = problem {
        return Ok(Answer::Failed(problem));
    }
    // The job has left this out.
    let directory = store.run_directory(Partition::Search, run_id);
    if directory.is_dir() {
        write_record(&directory, &fetch(store, run_id)?.record)?;
    }
    Ok(answer)
}

fn check_signals(runner: &Runner) -> Result<()> {
    if runner.interrupted() {
        Err(Error::Interrupted)
    } else {
        Ok(())
    }
}
