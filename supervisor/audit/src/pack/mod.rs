//! A pack: a run and those that it rests on, in one tar file. See docs/audit.md.

mod archive;
mod contents;
mod write;

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

pub(super) use archive::{Archive, Slice};
pub use contents::PackContents;
use parlatory_common::{Error, Result};
use parlatory_store::chain::Payload;
use parlatory_store::key::{PublicKey, Purpose, Signature};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::origin::{Origin, Row};
use crate::{StoredRun, origin};

const VERSION: u32 = 2;
const LIST: &str = "pack.json";
const SIGNATURE: &str = "signature.json";
const CHAIN: &str = "chain.txt";
/// The small payloads, one a line, in the chain's order.
pub(super) const SMALL_PAYLOADS: &str = "payloads.jsonl";
const MAX_LIST_BYTES: u64 = 1 << 20;
/// A verdict lists every episode, and 8 MiB of tracebacks.
const MAX_ENTRY_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    pack_version: u32,
    /// The id of the run that was asked for.
    run_id: String,
    /// Oldest first.
    runs: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Listed {
    pub run_id: String,
    pub transcript_head: String,
    pub signed: Signature,
    pub pruned: bool,
    /// The logs of a search run that were no longer in its directory.
    pub missing_logs: Vec<String>,
}

struct Opened {
    archive: Archive,
    list: List,
    list_digest: blake3::Hash,
}

#[derive(Clone)]
pub struct Pack(Arc<Opened>);

/// One of a pack's runs.
#[derive(Clone)]
pub(super) struct Packed {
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
        let (list, list_digest): (List, _) = document(&archive, LIST)?;
        let mut ids = HashSet::new();
        let sound = |run: &Listed| parlatory_record::unhex::<16>(&run.run_id).is_some();
        if !(list.runs.iter()).all(|run| sound(run) && ids.insert(&run.run_id))
            || !ids.contains(&list.run_id)
        {
            return Err(archive.damaged(format!("{LIST} does not list each run once, by its id")));
        }
        Ok(Self(Arc::new(Opened {
            archive,
            list,
            list_digest,
        })))
    }

    /// The run that was packed. [`StoredRun::attempts`] gives the others.
    pub fn run(&self) -> Result<StoredRun> {
        let main = self.runs().find(Packed::is_main);
        main.expect("it was there when the pack was opened").run()
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = Packed> + '_ {
        (0..self.0.list.runs.len()).map(|index| Packed {
            pack: self.clone(),
            index,
        })
    }

    pub(super) fn archive(&self) -> &Archive {
        &self.0.archive
    }

    /// Who signed the list of runs.
    pub(super) fn packer(&self) -> Result<PublicKey> {
        let (signature, _): (Signature, _) = document(self.archive(), SIGNATURE)?;
        (signature.check(Purpose::Pack, self.0.list_digest.as_bytes()))
            .ok_or_else(|| (self.archive()).damaged(format!("{LIST} does not match its signature")))
    }
}

fn document<T: DeserializeOwned>(archive: &Archive, name: &str) -> Result<(T, blake3::Hash)> {
    let problem = match archive.read(name, MAX_LIST_BYTES)? {
        None => "is missing".into(),
        Some(bytes) if bytes.len() as u64 > MAX_LIST_BYTES => "is larger than 1 MiB".into(),
        Some(bytes) => match serde_json::from_slice(&bytes) {
            Ok(value) => return Ok((value, blake3::hash(&bytes))),
            Err(error) => format!(
                "cannot be read: {}",
                parlatory_common::excerpt(&error.to_string())
            ),
        },
    };
    Err(archive.damaged(format!("{name} {problem}")))
}

/// The name in a pack of one of a run's files.
fn member(run_id: &str, name: &str) -> String {
    format!("runs/{run_id}/{name}")
}

/// A large payload is a file of its own, and so is there only once.
pub(super) fn is_large(payload: &Payload) -> bool {
    payload.bytes >= 16 << 10
}

/// The name of a large payload among its run's files.
pub(super) fn large_payload(digest: &str) -> String {
    format!("payloads/{}", digest.replace(':', "-"))
}

impl Packed {
    pub fn archive(&self) -> &Archive {
        self.pack.archive()
    }

    pub fn listed(&self) -> &Listed {
        &self.pack.0.list.runs[self.index]
    }

    pub fn is_main(&self) -> bool {
        self.listed().run_id == self.pack.0.list.run_id
    }

    pub fn member(&self, name: &str) -> String {
        member(&self.listed().run_id, name)
    }

    pub fn file(&self, name: &str) -> Result<BufReader<Slice<'_>>> {
        let (archive, name) = (self.archive(), self.member(name));
        let file = archive.file(&name).map(BufReader::new);
        file.ok_or_else(|| archive.damaged(format!("{name} is missing")))
    }

    /// Refuses a chain that nobody has signed, so that no command shows one.
    pub fn run(self) -> Result<StoredRun> {
        let (origin, mut ends) = (Origin::Pack(self), None);
        for row in origin.linked_rows() {
            let row = row?;
            let first = ends.map_or_else(|| row.clone(), |(first, _)| first);
            ends = Some((first, row));
        }
        let signature = origin.signature()?;
        match &ends {
            Some((_, last)) if signature.check(Purpose::Run, &last.link).is_none() => {
                Err(origin.damaged("a chain does not match its signature"))
            }
            _ => StoredRun::new(origin, ends),
        }
    }

    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<Row>> + '_> {
        let mut file = match self.file(CHAIN) {
            Ok(file) => file,
            Err(error) => return Box::new([Err(error)].into_iter()),
        };
        Box::new((0..).map_while(move |position| self.row(&mut file, position).transpose()))
    }

    fn row(&self, file: &mut impl BufRead, position: i64) -> Result<Option<Row>> {
        let mut line = Vec::new();
        let read = file.take(MAX_ENTRY_BYTES).read_until(b'\n', &mut line);
        if self.archive().io(read)? == 0 {
            return Ok(None);
        }
        let parse = || {
            let (link, text) = (str::from_utf8(&line).ok()?.strip_suffix('\n')?).split_once(' ')?;
            Some(Row {
                position,
                text: text.to_owned(),
                link: parlatory_record::unhex(link)?,
            })
        };
        parse().map(Some).ok_or_else(|| {
            let name = origin::name(position);
            (self.archive()).damaged(format!("{name} is not a line with a link and an entry"))
        })
    }
}
