//! A pack: a run and those that it depends on, in one tar file. See docs/chain-format.md.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use parlatory_common::{Error, Result};
use parlatory_store::chain::{ChainRow, Part, Payload};
use parlatory_store::key::{PublicKey, Purpose, Signature};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::archive::{Archive, LIST, Slice};

pub(crate) const VERSION: u32 = 2;
pub(crate) const SIGNATURE: &str = "signature.json";
pub(crate) const CHAIN: &str = "chain.txt";
/// The small payloads, one a line, in the chain's order.
pub(crate) const SMALL_PAYLOADS: &str = "payloads.jsonl";
const MAX_LIST_BYTES: u64 = 1 << 20;
/// A verdict lists every episode, and 8 MiB of tracebacks.
const MAX_ENTRY_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunList {
    pub pack_version: u32,
    /// The id of the run that was asked for.
    pub run_id: String,
    /// Oldest first.
    pub runs: Vec<ListedRun>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListedRun {
    pub run_id: String,
    pub transcript_head: String,
    pub signed: Signature,
    pub pruned: bool,
    /// The logs of a search run that were no longer in its directory.
    pub missing_logs: Vec<String>,
}

struct OpenPack {
    archive: Archive,
    list: RunList,
    list_digest: blake3::Hash,
}

#[derive(Clone)]
pub struct Pack(Arc<OpenPack>);

/// One of a pack's runs.
#[derive(Clone)]
pub(crate) struct PackedRun {
    pub pack: Pack,
    index: usize,
}

impl Pack {
    pub fn open(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            pack_version: u32,
        }
        let archive = Archive::open(path)?;
        let (Versioned { pack_version }, _) = document(&archive, LIST)?;
        if pack_version > VERSION {
            let message = format!("has format {pack_version}, and this parlatory knows {VERSION}");
            return Err(Error::invalid(path, message + "; upgrade it"));
        }
        let (list, list_digest): (RunList, _) = document(&archive, LIST)?;
        let mut ids = HashSet::new();
        let has_valid_id = |run: &ListedRun| parlatory_record::unhex::<16>(&run.run_id).is_some();
        if !list.runs.iter().all(|run| has_valid_id(run) && ids.insert(&run.run_id))
            || !ids.contains(&list.run_id)
        {
            return Err(archive.damaged(format!("{LIST} does not list each run once, by its id")));
        }
        Ok(Self(Arc::new(OpenPack { archive, list, list_digest })))
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = PackedRun> + '_ {
        (0..self.0.list.runs.len()).map(|index| PackedRun { pack: self.clone(), index })
    }

    pub(crate) fn archive(&self) -> &Archive {
        &self.0.archive
    }

    /// Who signed the list of runs.
    pub(crate) fn packer(&self) -> Result<PublicKey> {
        let (signature, _): (Signature, _) = document(self.archive(), SIGNATURE)?;
        signature
            .check(Purpose::Pack, self.0.list_digest.as_bytes())
            .ok_or_else(|| self.archive().damaged(format!("{LIST} does not match its signature")))
    }
}

fn document<T: DeserializeOwned>(archive: &Archive, name: &str) -> Result<(T, blake3::Hash)> {
    let problem = match archive.read(name, MAX_LIST_BYTES)? {
        None => "is missing".into(),
        Some(bytes) if bytes.len() as u64 > MAX_LIST_BYTES => "is larger than 1 MiB".into(),
        Some(bytes) => match serde_json::from_slice(&bytes) {
            Ok(value) => return Ok((value, blake3::hash(&bytes))),
            Err(error) => {
                format!("cannot be read: {}", parlatory_common::excerpt(&error.to_string()))
            }
        },
    };
    Err(archive.damaged(format!("{name} {problem}")))
}

/// The name in a pack of one of a run's files.
pub(crate) fn member(run_id: &str, name: &str) -> String {
    format!("runs/{run_id}/{name}")
}

/// A large payload is a file of its own, and so is there only once. So is one that is not text.
pub(crate) fn has_own_file(part: Part, payload: &Payload) -> bool {
    payload.bytes >= 16 << 10 || part == Part::Attachment
}

/// The name of a large payload among its run's files.
pub(crate) fn large_payload(digest: &str) -> String {
    format!("payloads/{}", digest.replace(':', "-"))
}

impl PackedRun {
    pub fn archive(&self) -> &Archive {
        self.pack.archive()
    }

    pub fn listed(&self) -> &ListedRun {
        &self.pack.0.list.runs[self.index]
    }

    pub fn is_main(&self) -> bool {
        self.listed().run_id == self.pack.0.list.run_id
    }

    pub fn member(&self, name: &str) -> String {
        member(&self.listed().run_id, name)
    }

    pub fn file(&self, name: &str) -> Result<BufReader<Slice<'_>>> {
        let archive = self.archive();
        let name = self.member(name);
        let file = archive.file(&name).map(BufReader::new);
        file.ok_or_else(|| archive.damaged(format!("{name} is missing")))
    }

    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<ChainRow>> + '_> {
        let mut file = match self.file(CHAIN) {
            Ok(file) => file,
            Err(error) => return Box::new([Err(error)].into_iter()),
        };
        Box::new((0..).map_while(move |position| self.row(&mut file, position).transpose()))
    }

    fn row(&self, file: &mut impl BufRead, position: i64) -> Result<Option<ChainRow>> {
        let mut line = Vec::new();
        let read = file.take(MAX_ENTRY_BYTES).read_until(b'\n', &mut line);
        if self.archive().io(read)? == 0 {
            return Ok(None);
        }
        let parse = || {
            let (link, text) = str::from_utf8(&line).ok()?.strip_suffix('\n')?.split_once(' ')?;
            Some(ChainRow { position, text: text.to_owned(), link: parlatory_record::unhex(link)? })
        };
        parse().map(Some).ok_or_else(|| {
            let name = ChainRow::name_at(position);
            self.archive().damaged(format!("{name} is not a line with a link and an entry"))
        })
    }
}
