//! Copies runs into a store, each with its own chain and signature.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Error, Problem, Result, Step, files};
use parlatory_store::chain::Tip;
use parlatory_store::key::PublicKey;
use parlatory_store::{
    Partition, Signers, Store, StoreSession, Trust, ledger, payload, program, writer,
};

use crate::database::Database;
use crate::verify::{Verification, VerifiedRun, Verifier};
use crate::{StoredRun, pack};

/// What became of one source.
#[derive(Default)]
pub struct Merged {
    pub added: u64,
    /// The runs that the store had already.
    pub present: u64,
    /// The runs that have not ended, and so were left for a later merge.
    pub running: u64,
    /// What was not sound, with the run that was left out for it, if any.
    pub problems: Vec<(Option<String>, Problem)>,
}

pub struct Merger {
    session: StoreSession,
    signers: Signers,
    databases: BTreeMap<Partition, Arc<Database>>,
    /// The digests of the snapshots and evaluators' files that each partition is known to have.
    copied: HashSet<(Partition, String)>,
}

impl Merger {
    /// It takes only what the `signers` have signed.
    pub fn new(into: Store, signers: Signers) -> Result<Self> {
        Ok(Self {
            signers,
            session: StoreSession::open(into, None)?,
            databases: BTreeMap::new(),
            copied: HashSet::new(),
        })
    }

    /// Adds the sound runs of a store or a pack.
    pub fn merge(&mut self, source: &Path) -> Result<Merged> {
        let (mut merged, mut strangers) = (Merged::default(), Vec::<PublicKey>::new());
        let mut verifier = Verifier::without_directories(self.signers.clone());
        let mut take = |Verification { run_id, result }| {
            let added = match result {
                Ok(VerifiedRun { run, .. }) if run.running => {
                    merged.running += 1;
                    return Ok(());
                }
                Ok(VerifiedRun {
                    signer,
                    trust: Trust::Untrusted,
                    ..
                }) => {
                    strangers.push(signer);
                    return Ok(());
                }
                Ok(VerifiedRun { run, trust, .. }) => self.add(&run, trust),
                Err(problem) => Err(Error::Damaged(problem)),
            };
            match added {
                Ok(true) => merged.added += 1,
                Ok(false) => merged.present += 1,
                Err(Error::Damaged(problem)) => merged.problems.push((run_id, problem)),
                Err(error) => return Err(error),
            }
            Ok(())
        };
        let walked = if !source.is_dir() {
            verifier.pack(source, &mut take)
        } else if Store::is_at(source) {
            Store::open(source).and_then(|store| verifier.store(&store, &mut take))
        } else {
            let message = "is not a store; name the directory that holds audit.sqlite";
            return Err(Error::invalid(source, message));
        };
        match walked {
            Err(Error::Damaged(problem)) => merged.problems.push((None, problem)),
            walked => walked?,
        }
        while let Some(&key) = strangers.first() {
            let before = strangers.len();
            strangers.retain(|other| *other != key);
            let message = format!(
                "is intact, but {} of its runs are signed by {key}, which is not trusted, and were \
                 left out. {}",
                before - strangers.len(),
                Signers::advice(key)
            );
            merged.problems.push((None, Problem::new(source, message)));
        }
        if merged.added > 0 {
            // Once this is reported, the source may be deleted.
            let directory = File::open(self.session.path());
            (directory.and_then(|it| Ok(rustix::fs::syncfs(it)?))).step("sync the store")?;
        }
        Ok(merged)
    }

    /// False if the store has the run already.
    fn add(&mut self, run: &StoredRun, trust: Trust) -> Result<bool> {
        let database = self.database(run.partition)?;
        let id = &run.record.run_id;
        let mut added = false;
        if self
            .copied
            .insert((run.partition, run.header.digests.program.clone()))
        {
            let copy = |into: &Path| run.copy_program(into);
            (self.session.keep_program(&run.header.digests.program, copy))
                .inspect_err(|_| self.copied.clear())?;
        }
        if database.number(id)?.is_none() {
            // Asked again, since another merge may have been quicker.
            database
                .writing(|| {
                    added = database.number(id)?.is_none();
                    added.then(|| self.copy(run, trust, &database)).transpose()
                })
                .inspect_err(|_| self.copied.clear())?;
        }
        if let Some(number) = database.number(id)?.filter(|_| !added)
            && database.run(number)?.record.transcript_head != run.record.transcript_head
        {
            return Err((run.origin).damaged("the store has another run with this id"));
        }
        self.copy_directory(run)?;
        Ok(added)
    }

    fn database(&mut self, partition: Partition) -> Result<Arc<Database>> {
        if !self.databases.contains_key(&partition) {
            let store = &self.session.store;
            (self.databases).insert(
                partition,
                Database::new(store, partition, store.database(partition)?),
            );
        }
        Ok(self.databases[&partition].clone())
    }

    fn copy(&mut self, run: &StoredRun, trust: Trust, database: &Database) -> Result<()> {
        let mut room = u64::MAX;
        let mut put =
            |bytes: &[u8]| database.with(|it| payload::put(it, bytes, &mut room).map(drop));
        let mut large = HashSet::new();
        run.each_payload(
            |payload| !pack::is_large(payload) || large.insert(payload.digest.clone()),
            |_, text| put(text.as_bytes()),
        )?;
        for file in run.hashed_files()? {
            let shared = file.shared().map(|it| (run.partition, it.digest.clone()));
            if file.payload().is_some_and(|it| it.kept)
                && shared.is_none_or(|key| self.copied.insert(key))
                && let Some(bytes) = run.read(&file, usize::MAX)?
            {
                put(&bytes)?;
            }
        }

        let mut tip = None::<Tip>;
        for row in run.origin.rows() {
            let text = row?.text;
            database.with(|it| match &mut tip {
                Some(tip) => tip.append_text(it, &text),
                None => {
                    Tip::begin(it, &self.session, &run.header, &text).map(|new| tip = Some(new))
                }
            })?;
        }
        let is_head = |tip: &Tip| {
            Some(parlatory_record::label(tip.link.into())) == run.record.transcript_head
        };
        let Some(tip) = tip.filter(is_head) else {
            return Err(run.origin.damaged("the run changed while it was copied"));
        };
        let (id, key) = (&run.record.run_id, &self.session.keys.ledger);
        let (signature, pruned) = (run.origin.signature()?, run.pruned()?);
        database.with(|it| {
            tip.end(it, key, id, &signature)?;
            if trust == Trust::Given {
                ledger::append(it, key, ledger::ACCEPTED, id, &signature.signer)?;
            }
            if pruned {
                ledger::append(it, key, ledger::PRUNED, id, "")?;
            }
            writer::add_to_total(it, u64::MAX - room).map(drop)
        })
    }

    /// Copies a directory that is in the source. One that `--out` named stays where it is.
    fn copy_directory(&self, run: &StoredRun) -> Result<()> {
        let Some(source) = run
            .directory()
            .filter(|it| run.in_default_directory() && it.is_dir())
        else {
            return Ok(());
        };
        let place = self
            .session
            .store
            .run_directory(run.partition, &run.record.run_id);
        let step = format_args!("copy {}", source.display());
        self.fill(&place, |copy| {
            let tree = SafeDir::open(&source, &source)?;
            for item in tree.list("", &program::LIMITS)?.items {
                let path = copy.join(&item.path);
                if item.is_directory {
                    fs::create_dir(path).step(step)?;
                } else {
                    let mut file = File::create_new(path).step(step)?;
                    (tree.file(&item.path)?).stream(|chunk| file.write_all(chunk).step(step))?;
                }
            }
            Ok(())
        })
    }

    /// Makes the directory `place` all at once, unless it is there.
    fn fill(&self, place: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if place.exists() {
            return Ok(());
        }
        let step = format_args!("make {}", place.display());
        let copy = tempfile::tempdir_in(self.session.path()).step(step)?;
        fill(copy.path())?;
        match files::rename(copy.path(), place) {
            Err(_) if place.is_dir() => Ok(()),
            moved => moved.step(step),
        }
    }
}
