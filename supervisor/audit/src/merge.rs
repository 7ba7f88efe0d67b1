//! Copies runs into a store, each with its own chain and signature.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Error, Problem, Result, Step, files};
use parlatory_store::key::PublicKey;
use parlatory_store::{
    Database, Partition, RunImport, Signers, Store, StoreSession, Trust, program,
};

use crate::read::{StoredRun, pack};
use crate::verify::{Verification, VerifiedRun, Verifier};

/// The result of merging one source.
#[derive(Default)]
pub struct MergeSummary {
    pub added: u64,
    /// The runs that the store had already.
    pub present: u64,
    /// The runs that have not ended, and so were left for a later merge.
    pub running: u64,
    /// What failed verification, with the run that was left out for it, if any.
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

    /// Adds the runs of a store or a pack that pass verification.
    pub fn merge(&mut self, source: &Path) -> Result<MergeSummary> {
        let mut merged = MergeSummary::default();
        let mut untrusted = Vec::<PublicKey>::new();
        let mut verifier = Verifier::without_directories(self.signers.clone());
        let mut take = |Verification { run_id, result }| {
            let added = match result {
                Ok(VerifiedRun { run, .. }) if run.running => {
                    merged.running += 1;
                    return Ok(());
                }
                Ok(VerifiedRun { signer, trust: Trust::Untrusted, .. }) => {
                    untrusted.push(signer);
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
        while let Some(&key) = untrusted.first() {
            let before = untrusted.len();
            untrusted.retain(|other| *other != key);
            let message = format!(
                "is intact, but {} of its runs are signed by {key}, which is not trusted, and were \
                 left out. {}",
                before - untrusted.len(),
                Signers::advice(key)
            );
            merged.problems.push((None, Problem::new(source, message)));
        }
        if merged.added > 0 {
            // Once this is reported, the source may be deleted.
            let directory = File::open(self.session.path());
            directory.and_then(|it| Ok(rustix::fs::syncfs(it)?)).step("sync the store")?;
        }
        tracing::info!(
            ?source,
            added = merged.added,
            present = merged.present,
            problems = merged.problems.len(),
            "merged"
        );
        Ok(merged)
    }

    /// False if the store has the run already.
    fn add(&mut self, run: &StoredRun, trust: Trust) -> Result<bool> {
        let database = self.database(run.partition)?;
        let id = &run.record.run_id;
        let mut added = false;
        let program = &run.header.digests.program;
        if run.header.source.is_none() && self.copied.insert((run.partition, program.clone())) {
            self.session
                .keep_program(program, |into| run.copy_program(into))
                .inspect_err(|_| self.copied.clear())?;
        }
        if database.number(id)?.is_none() {
            // Checked again, since another merge may have been quicker.
            database
                .writing(|| {
                    added = database.number(id)?.is_none();
                    added.then(|| self.copy(run, trust, &database)).transpose()
                })
                .inspect_err(|_| self.copied.clear())?;
        }
        if let Some(number) = database.number(id)?.filter(|_| !added)
            && StoredRun::load(&database, number)?.record.transcript_head
                != run.record.transcript_head
        {
            return Err(run.origin.damaged("the store has another run with this id"));
        }
        self.copy_directory(run)?;
        Ok(added)
    }

    fn database(&mut self, partition: Partition) -> Result<Arc<Database>> {
        if !self.databases.contains_key(&partition) {
            let database = Database::create(&self.session.store, partition)?;
            self.databases.insert(partition, database);
        }
        Ok(self.databases[&partition].clone())
    }

    fn copy(&mut self, run: &StoredRun, trust: Trust, database: &Database) -> Result<()> {
        let mut import = RunImport::new(database, &self.session, &run.header);
        run.source()?.map(|source| import.add_payload(&source)).transpose()?;
        let mut large = HashSet::new();
        run.each_payload(
            |part, payload| {
                !pack::has_own_file(part, payload) || large.insert(payload.digest.clone())
            },
            |_, _, bytes| import.add_payload(bytes),
        )?;
        for file in run.hashed_files()? {
            let shared = file.shared().map(|it| (run.partition, it.digest.clone()));
            if file.payload().is_some_and(|it| it.kept)
                && shared.is_none_or(|key| self.copied.insert(key))
                && let Some(bytes) = run.read(&file, usize::MAX)?
            {
                import.add_payload(&bytes)?;
            }
        }
        for row in run.origin.rows() {
            import.add_entry(&row?.text)?;
        }
        let head = run.record.transcript_head.as_deref();
        if !import.finish(head, &run.origin.signature()?, trust, run.pruned()?)? {
            return Err(run.origin.damaged("the run changed while it was copied"));
        }
        Ok(())
    }

    /// Copies a directory that is in the source. One that `--out` named stays where it is.
    fn copy_directory(&self, run: &StoredRun) -> Result<()> {
        let source = run.directory().filter(|it| run.in_default_directory() && it.is_dir());
        let store = &self.session.store;
        let destination = store.run_directory(run.partition, &run.record.run_id);
        let Some(source) = source.filter(|_| !destination.exists()) else {
            return Ok(());
        };
        let making = format_args!("make {}", destination.display());
        let copying = format_args!("copy {}", source.display());
        let copy = tempfile::tempdir_in(self.session.path()).step(making)?;
        // Not `copy_tree`: the source is untrusted, so it is read within limits, by descriptor.
        let tree = SafeDir::open(&source, &source)?;
        for item in tree.list("", &program::LIMITS)?.items {
            let path = copy.path().join(&item.path);
            if item.is_directory {
                fs::create_dir(path).step(copying)?;
            } else {
                let mut file = File::create_new(path).step(copying)?;
                tree.file(&item.path)?.stream(|chunk| file.write_all(chunk).step(copying))?;
            }
        }
        match files::rename(copy.path(), &destination) {
            Err(_) if destination.is_dir() => Ok(()),
            moved => moved.step(making),
        }
    }
}
