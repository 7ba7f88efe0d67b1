//! Writes one run's chain. Calls are hashed and stored on a thread, beside the broker.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parlatory_broker::{Body, Call, Reply, Transcript};
use parlatory_common::{Error, Result, Step};
use parlatory_record::Record;
use rusqlite::Connection;
use tokio::sync::watch;

use crate::chain::{CallEntry, Entry, Header, Status, Verdict};
use crate::database::{ChainTip, write_transaction};
use crate::key::Keys;
use crate::results::ResultFile;
use crate::session::SharedWriters;
use crate::{EvaluatorFiles, Partition, StoreSession, logs, payload};

/// The broker waits while more than this is unwritten.
const BACKLOG_BYTES: usize = 16 << 20;
/// A transaction waits this long for more calls, or until it has this much.
const BATCH_TIME: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 2 << 20;
/// A checkpoint syncs and copies the log, which would hold the broker up. During a run it waits for
/// 256 MiB of pages, and otherwise for SQLite's usual number.
const CHECKPOINT_PAGES: (u32, u32) = (65_536, 1000);
const STEP: &str = "write the run to the store";

/// How many bytes of payloads may be kept.
#[derive(Clone, Copy)]
pub struct PayloadBudget {
    pub run: u64,
    pub store: u64,
}

impl PayloadBudget {
    fn room(self, database: &Connection) -> rusqlite::Result<u64> {
        let mut query = database.prepare_cached("SELECT payload_bytes FROM totals")?;
        Ok(self.run.min(self.store.saturating_sub(query.query_row([], |row| row.get(0))?)))
    }
}

pub struct ChainWriter {
    calls: mpsc::Sender<Call>,
    /// A final smoke run stores no calls.
    withheld: bool,
    sent_bytes: usize,
    /// What `sent_bytes` was when the thread was last told of a full batch.
    announced_bytes: usize,
    /// How long it has kept the broker waiting.
    pub waited: Duration,
    /// Closed if the thread has failed.
    written_bytes: watch::Receiver<usize>,
    thread: JoinHandle<(OpenChain, rusqlite::Result<()>)>,
}

impl ChainWriter {
    /// Starts a chain with `header`. `source` is the content of its `source`.
    pub fn begin(
        session: &StoreSession,
        partition: Partition,
        header: Header,
        code: &EvaluatorFiles,
        source: Option<&[u8]>,
        budget: PayloadBudget,
    ) -> Result<Self> {
        let shared = (partition == Partition::Search).then(|| Arc::clone(&session.writers));
        let idle = shared.as_ref().and_then(|it| lock(&it.idle).pop());
        let database = idle.map_or_else(|| session.store.connect(partition), Ok)?;
        let withheld = parlatory_record::withholds(header.plane, header.mode);
        let chain = OpenChain::begin(database, shared, session, header, code, source, budget);
        let mut chain = chain.step(STEP)?;
        let (calls, queue) = mpsc::channel();
        let (progress, written_bytes) = watch::channel(0);
        let thread = thread::Builder::new().name("store".into()).spawn(move || {
            let written = chain.write_all(&queue, &progress);
            (chain, written)
        });
        Ok(Self {
            calls,
            withheld,
            sent_bytes: 0,
            announced_bytes: 0,
            waited: Duration::ZERO,
            written_bytes,
            thread: thread.step(STEP)?,
        })
    }

    /// Ends the chain. If any of it could not be written, the record says that the host failed.
    ///
    /// `logs` are those of a compact run, which has no directory to find them in.
    pub fn finish(self, mut record: Record, results: &[ResultFile], logs: &[ResultFile]) -> Record {
        drop(self.calls);
        self.thread.thread().unpark();
        let (mut chain, written) = self.thread.join().expect("the store's thread ran to its end");
        record.dropped_payloads = chain.dropped_payloads;
        match written.and_then(|()| chain.close(record.clone(), results, logs)) {
            Ok(mut record) => {
                if let Err(error) = chain.release() {
                    record.fail_for_host(&Error::host(STEP, error));
                }
                record
            }
            Err(error) => {
                record.fail_for_host(&Error::host(STEP, error));
                // Without the results, there may be room for the verdict.
                chain.close(record.clone(), &[], &[]).unwrap_or(record)
            }
        }
    }
}

impl Transcript for ChainWriter {
    async fn record(&mut self, call: Call) -> io::Result<()> {
        if self.withheld {
            return Ok(());
        }
        // `finish` gives the cause.
        let failed = || Error::host(STEP, "an earlier write failed");
        self.sent_bytes += memory_size(&call);
        self.calls.send(call).map_err(|_| failed())?;
        if self.sent_bytes - self.announced_bytes >= BATCH_BYTES {
            self.announced_bytes = self.sent_bytes;
            self.thread.thread().unpark();
        }
        let began = Instant::now();
        let caught_up = |written: &usize| self.sent_bytes - written <= BACKLOG_BYTES;
        self.written_bytes.wait_for(caught_up).await.map_err(|_| failed())?;
        self.waited += began.elapsed();
        Ok(())
    }
}

/// About how much memory a call holds while it waits.
fn memory_size(call: &Call) -> usize {
    let reply = match &call.reply {
        Reply::Result(body) => body.len(),
        Reply::Fault { message, .. } | Reply::Refused { message, .. } => message.len(),
        Reply::Unanswered => 0,
    };
    1024 + call.request.len() + reply
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct OpenChain {
    database: Connection,
    shared: Option<Arc<SharedWriters>>,
    keys: Keys,
    tip: ChainTip,
    /// The run's part shrinks as it is used.
    budget: PayloadBudget,
    dropped_payloads: u64,
}

impl OpenChain {
    fn begin(
        mut database: Connection,
        shared: Option<Arc<SharedWriters>>,
        session: &StoreSession,
        header: Header,
        code: &EvaluatorFiles,
        source: Option<&[u8]>,
        budget: PayloadBudget,
    ) -> rusqlite::Result<Self> {
        if header.attempt.is_some() {
            // The header spends the attempt, and a power cut must not give it back.
            database.pragma_update(None, "synchronous", "FULL")?;
        }
        let text = Entry::Header(header.clone().into()).text();
        let turn = shared.as_ref().map(|it| lock(&it.turn));
        let transaction = write_transaction(&mut database)?;
        code.put(&transaction)?;
        if !payload::exists(&transaction, &header.whole_policy.digest)? {
            payload::put_unlimited(&transaction, &header.policy.whole())?;
        }
        source.map(|it| payload::put_unlimited(&transaction, it)).transpose()?;
        let tip = ChainTip::begin(&transaction, session, &header, &text)?;
        transaction.commit()?;
        drop(turn);
        Ok(Self { database, shared, keys: session.keys.clone(), tip, budget, dropped_payloads: 0 })
    }

    fn write_all(
        &mut self,
        queue: &mpsc::Receiver<Call>,
        progress: &watch::Sender<usize>,
    ) -> rusqlite::Result<()> {
        self.database.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES.0)?;
        while let Ok(first) = queue.recv() {
            let mut bytes = memory_size(&first);
            let mut batch = vec![first];
            let mut waited = false;
            while bytes < BATCH_BYTES {
                match queue.try_recv() {
                    Ok(call) => {
                        bytes += memory_size(&call);
                        batch.push(call);
                    }
                    // Waiting on the queue would make the broker wake this thread at every call.
                    Err(TryRecvError::Empty) if !waited => {
                        thread::park_timeout(BATCH_TIME);
                        waited = true;
                    }
                    Err(_) => break,
                }
            }
            self.write_batch(batch)?;
            progress.send_modify(|written| *written += bytes);
        }
        Ok(())
    }

    /// Changes nothing, here or in the database, unless it succeeds.
    fn write_batch(&mut self, batch: Vec<Call>) -> rusqlite::Result<()> {
        let _turn = self.shared.as_ref().map(|it| lock(&it.turn));
        let transaction = write_transaction(&mut self.database)?;
        let allowed = self.budget.room(&transaction)?;
        let mut tip = self.tip;
        let mut room = allowed;
        let mut dropped = 0;
        for call in batch {
            let entry = store_call(&transaction, call, &mut room)?;
            dropped += entry.payloads().filter(|(_, it)| !it.kept).count() as u64;
            tip.append(&transaction, &Entry::Call(entry))?;
        }
        payload::add_to_total(&transaction, allowed - room)?;
        transaction.commit()?;
        self.tip = tip;
        self.budget.run -= allowed - room;
        self.dropped_payloads += dropped;
        Ok(())
    }

    fn close(
        &mut self,
        record: Record,
        files: &[ResultFile],
        own_logs: &[ResultFile],
    ) -> rusqlite::Result<Record> {
        self.database.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES.1)?;
        // A verdict that has been reported must survive a power cut.
        if self.log_to_sync().is_none() {
            self.database.pragma_update(None, "synchronous", "FULL")?;
        }
        let _turn = self.shared.as_ref().map(|it| lock(&it.turn));
        let transaction = write_transaction(&mut self.database)?;
        let mut results = BTreeMap::new();
        for file in files {
            results.insert(file.path.clone(), payload::put_unlimited(&transaction, &file.bytes)?);
        }
        let mut logs = BTreeMap::new();
        if record.directory.is_empty() {
            let allowed = self.budget.room(&transaction)?;
            let mut room = allowed;
            for log in own_logs {
                logs.insert(log.path.clone(), payload::put(&transaction, &log.bytes, &mut room)?);
            }
            payload::add_to_total(&transaction, allowed - room)?;
        } else {
            logs = logs::digest(&transaction, record.directory.as_ref(), record.plane)?;
        }
        let verdict = Verdict { record, results, logs, recovered: false };
        let record = self.tip.close(&transaction, &self.keys, verdict)?;
        transaction.commit()?;
        Ok(record)
    }

    /// SQLite would sync its write-ahead log while it holds the write lock. A search run syncs it
    /// afterwards, so that others write meanwhile and the kernel can join their syncs.
    fn log_to_sync(&self) -> Option<PathBuf> {
        self.shared.as_ref()?;
        let mode = self.database.pragma_query_value(None, "journal_mode", |row| row.get(0));
        let path = self.database.path().filter(|_| mode.is_ok_and(|it: String| it == "wal"))?;
        Some(format!("{path}-wal").into())
    }

    /// Makes the verdict durable, and leaves the connection to the next run.
    fn release(self) -> io::Result<()> {
        // SQLite takes no lock on this file, so closing it drops none.
        if let Some(log) = self.log_to_sync() {
            File::open(log)?.sync_data()?;
        }
        if let Some(shared) = self.shared {
            lock(&shared.idle).push(self.database);
        }
        Ok(())
    }
}

fn store_call(database: &Connection, call: Call, room: &mut u64) -> rusqlite::Result<CallEntry> {
    let text = |message: String| serde_json::Value::from(message).to_string().into();
    let (status, fault, reply) = match call.reply {
        Reply::Result(value) => (Status::Answered, None, Some(value)),
        Reply::Fault { kind, message } => (Status::Fault, Some(kind), Some(text(message))),
        Reply::Refused { message, .. } => (Status::Refused, None, Some(text(message))),
        Reply::Unanswered => (Status::Unanswered, None, None),
    };
    let mut put = |body: &Body| -> rusqlite::Result<_> {
        let json = payload::put(database, &body.json, room)?;
        let attachments = body.attachments.iter().map(|it| payload::put(database, &it, room));
        Ok((json, attachments.collect::<rusqlite::Result<Vec<_>>>()?))
    };
    let (request, request_attachments) = put(&call.request)?;
    let (reply, reply_attachments) = reply.as_ref().map(put).transpose()?.unzip();
    Ok(CallEntry {
        index: call.index,
        episode: call.episode,
        reset: call.reset,
        timeout_seconds: call.timeout.map(|timeout| timeout.as_secs_f64()),
        started_seconds: call.started.as_secs_f64(),
        duration_seconds: call.duration.as_secs_f64(),
        status,
        fault,
        request,
        reply,
        cpu_seconds: call.cost.map(|it| it.cpu.as_secs_f64()),
        wall_seconds: call.cost.map(|it| it.wall.as_secs_f64()),
        request_attachments,
        reply_attachments: reply_attachments.unwrap_or_default(),
        method: call.method,
        peak_memory_bytes: call.cost.and_then(|it| it.peak_memory_bytes),
    })
}
