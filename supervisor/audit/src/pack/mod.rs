//! Writes a pack. `read::pack` defines its layout.

mod contents;
mod keys;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

pub use contents::PackContents;
use parlatory_common::files::{AtomicFile, PRIVATE};
use parlatory_common::{Error, Result, Step};
use parlatory_store::Signers;
use parlatory_store::key::{Keys, Purpose};
use tar::{EntryType, Header};

use crate::read::archive::{self, LIST};
use crate::read::pack::{
    CHAIN, ListedRun, RunList, SIGNATURE, SMALL_PAYLOADS, VERSION, has_own_file, large_payload,
    member,
};
use crate::read::{FileKind, StoredRun};
use crate::verify::Verifier;

const STEP: &str = "write the pack";

/// What to do if a run seems to hold an API key or a private key.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Refuse,
    Allow,
}

struct PackWriter<'a>(tar::Builder<BufWriter<&'a File>>);

impl StoredRun {
    /// Writes this run and those that it depends on to `path`, if all of them verify, and says what
    /// it wrote of each. Only another pack is replaced.
    pub fn pack(
        &self,
        keys: &Keys,
        signers: Signers,
        path: &Path,
        secrets: Secrets,
    ) -> Result<Vec<PackContents>> {
        if path.symlink_metadata().is_ok() && archive::open_file(path).is_err() {
            let message = "is in the way, and is not a pack; name another --out";
            return Err(Error::invalid(path, message));
        }
        let runs = self.with_related()?;
        let is_absent = |(_, id): &(_, &String)| runs.iter().all(|it| it.record.run_id != **id);
        if let Some((what, id)) = self.required_runs().into_iter().find(is_absent) {
            let why = format!("the {what} {id} is missing; merge the store or pack that has it");
            return Err(self.origin.damaged(why));
        }
        let mut verifier = Verifier::without_directories(signers);
        let mut keys = keys.clone();
        for run in &runs {
            if run.running {
                let message = format!("run {} has not ended; wait for it", run.record.run_id);
                return Err(Error::invalid(path, format!("cannot be made: {message}")));
            }
            let signer = verifier.verify(run)?.signer;
            if run.record.run_id == self.record.run_id {
                keys = keys.resume(&run.header.policy, Some(signer));
            }
        }
        if secrets == Secrets::Refuse {
            runs.iter().try_for_each(|run| keys::refuse(run, path))?;
        }
        let list = RunList {
            pack_version: VERSION,
            run_id: self.record.run_id.clone(),
            runs: runs.iter().map(listed).collect::<Result<_>>()?,
        };

        let file = AtomicFile::new(path, PRIVATE).map_err(|error| {
            let why = error.kind();
            Error::invalid(path, format!("cannot be made: {why}; name another --out"))
        })?;
        let mut writer = PackWriter(tar::Builder::new(BufWriter::new(file.as_file())));
        let text = pretty(&list);
        writer.file(LIST, &text)?;
        let signature = keys.runs.sign(Purpose::Pack, blake3::hash(&text).as_bytes());
        writer.file(SIGNATURE, &pretty(&signature))?;
        for run in &runs {
            writer.transcript(run)?;
            writer.files(run)?;
        }
        writer.finish()?;
        file.commit().step(STEP)?;
        let listed = runs.iter().zip(&list.runs);
        listed.map(|(run, it)| run.contents(self, &it.missing_logs)).collect()
    }
}

fn listed(run: &StoredRun) -> Result<ListedRun> {
    let mut missing_logs = Vec::new();
    for log in run.logs()? {
        if run.read(&log, 0)?.is_none() {
            missing_logs.push(log.path);
        }
    }
    Ok(ListedRun {
        run_id: run.record.run_id.clone(),
        transcript_head: run.record.transcript_head.clone().unwrap_or_default(),
        signed: run.origin.signature()?,
        pruned: run.pruned()?,
        missing_logs,
    })
}

fn pretty(value: &impl serde::Serialize) -> Vec<u8> {
    (serde_json::to_string_pretty(value).expect("it has only text for keys") + "\n").into()
}

impl PackWriter<'_> {
    fn finish(self) -> Result<()> {
        self.0.into_inner().step(STEP)?.flush().step(STEP)
    }

    fn transcript(&mut self, run: &StoredRun) -> Result<()> {
        let name = |name: &str| member(&run.record.run_id, name);
        self.stream(&name(CHAIN), false, |out| {
            for row in run.origin.rows() {
                let row = row?;
                writeln!(out, "{} {}", hex::encode(row.link), row.text).step(STEP)?;
            }
            Ok(())
        })?;
        let mut large = HashSet::new();
        self.stream(&name(SMALL_PAYLOADS), false, |out| {
            let small = |part, payload: &_| !has_own_file(part, payload);
            run.each_payload(small, |_, _, text| out.write_all(&[text, b"\n"].concat()).step(STEP))
        })?;
        run.each_payload(
            |part, payload| has_own_file(part, payload) && large.insert(payload.digest.clone()),
            |_, payload, bytes| self.file(&name(&large_payload(&payload.digest)), bytes),
        )
    }

    fn files(&mut self, run: &StoredRun) -> Result<()> {
        let name = |name: String| member(&run.record.run_id, &name);
        for file in run.program_tree()? {
            let name = name(file.name());
            match file.kind {
                FileKind::Program { executable } => self.stream(&name, executable, |out| {
                    run.stream(&file, &mut |chunk| out.write_all(chunk).step(STEP)).map(drop)
                })?,
                _ => self
                    .0
                    .append_data(&mut header(EntryType::Directory, true), name, &[][..])
                    .step(STEP)?,
            }
        }
        for file in run.hashed_files()? {
            if let Some(bytes) = run.read(&file, usize::MAX)? {
                self.file(&name(file.name()), &bytes)?;
            }
        }
        Ok(())
    }

    fn file(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.stream(name, false, |out| out.write_all(bytes).step(STEP))
    }

    fn stream(
        &mut self,
        name: &str,
        executable: bool,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut header = header(EntryType::Regular, executable);
        let mut out = self.0.append_writer(&mut header, name).step(STEP)?;
        fill(&mut out)?;
        out.finish().step(STEP)
    }
}

/// With no time and no owner, so that a run always gives the same pack.
fn header(kind: EntryType, executable: bool) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(if executable { 0o755 } else { 0o644 });
    header.set_size(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}
