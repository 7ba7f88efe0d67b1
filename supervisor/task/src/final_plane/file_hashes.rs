//! Recognises the data of a run that has no sketch: one in search, or of format 1. Its contract has
//! the SHA-256 of each file, which a current file may reproduce once its line ends are changed or
//! its last rows are left off.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use parlatory_audit::{RunReader, StoredRun};
use parlatory_common::{Error, Result, unreadable};
use parlatory_contract::Contract;
use parlatory_record::{HeldOutIdentity, Mode, Plane};
use parlatory_store::{Partition, Store};
use sha2::{Digest, Sha256};

use crate::format::Task;
use crate::run::SEARCH_HASHES;

const BOM: &[u8] = b"\xef\xbb\xbf";
/// Keeps a file with no line ends out of memory.
const MAX_LINE_BYTES: u64 = 1 << 20;

type Hash = [u8; 32];

/// The ids of those `runs` of format 1 whose final data `task` still has.
pub(super) fn format_1_runs_on_same_data(
    runs: &[StoredRun],
    task: &Task,
    ours: HeldOutIdentity<'_>,
) -> Result<HashSet<String>> {
    let mut ids = HashSet::new();
    let mut wanted: HashMap<Hash, Vec<&String>> = HashMap::new();
    for run in runs {
        let theirs = run.identity().filter(|it| it.sketch.is_none() && !ours.shares_data_with(*it));
        let Some((theirs, contract)) = theirs.and_then(|it| Some((it, run.contract()?))) else {
            continue;
        };
        let hashes = held_out_hashes(&contract);
        let seeds =
            parlatory_held_out::sketch_seeds(contract.plane(Plane::Final).resets(Mode::Production));
        let sketch = hashes.is_empty().then_some(&seeds);
        if ours.shares_data_with(theirs.with_sketch(sketch)) {
            ids.insert(run.record.run_id.clone());
        }
        for hash in hashes {
            wanted.entry(hash).or_default().push(&run.record.run_id);
        }
    }
    if wanted.is_empty() {
        return Ok(ids);
    }
    for path in &task.resources(Plane::Final) {
        let mut look_up =
            |hash| ids.extend(wanted.get(&hash).into_iter().flatten().copied().cloned());
        visit_prefix_hashes(path, &mut look_up).map_err(|error| unreadable(path, error))?;
    }
    Ok(ids)
}

/// Whether the store has a search run on the largest file that only `task`'s final plane has now.
pub(super) fn were_searched(store: &Store, task: &Task) -> Result<bool> {
    let hashes = |contract: &Contract| -> Vec<Hash> {
        contract
            .resources(Plane::Search)
            .filter_map(|(_, hash)| parlatory_record::unhex(hash))
            .collect()
    };
    let own = held_out_hashes(&task.contract);
    let in_search = hashes(&task.contract);
    let files = task.contract.resources(Plane::Final).filter_map(|(path, hash)| {
        let hash: Hash = parlatory_record::unhex(hash)
            .filter(|it| own.contains(it) && !in_search.contains(it))?;
        Some((task.dir.join(path).metadata().ok()?.len(), hash))
    });
    let Some((_, largest)) = files.max() else {
        return Ok(false);
    };
    let mut seen = HashSet::new();
    let mut found = false;
    RunReader::open(store, &[Partition::Search])?.runs("", |run| {
        found |= seen.insert(run.record.digests.task.clone())
            && (run.contract().is_some_and(|it| hashes(&it).contains(&largest))
                || search_hashes(&run).is_some_and(|it| it.contains(&hex::encode(largest))));
        Ok::<_, Error>(())
    })?;
    Ok(found)
}

/// The list that a simple task's search run has in place of a contract.
fn search_hashes(run: &StoredRun) -> Option<String> {
    let file = run.evaluator_code().ok()?.into_iter().find(|it| it.path == SEARCH_HASHES)?;
    String::from_utf8(run.read(&file, usize::MAX).ok()??).ok()
}

/// The hashes of the final files that are neither notes nor in search too, if there are any such.
fn held_out_hashes(contract: &Contract) -> Vec<Hash> {
    let data = |plane| {
        let files = contract
            .resources(plane)
            .filter(|(path, _)| !parlatory_held_out::is_note(Path::new(path)));
        let hashes = files.filter_map(|(_, hash)| parlatory_record::unhex(hash));
        hashes.filter(|hash| *hash != Hash::from(Sha256::digest(b""))).collect::<Vec<Hash>>()
    };
    let (all, search) = (data(Plane::Final), data(Plane::Search));
    let own: Vec<_> = all.iter().filter(|hash| !search.contains(hash)).copied().collect();
    if own.is_empty() { all } else { own }
}

/// Visits the hash of each prefix of a file that ends with a line: as it is, with LF, and with CRLF.
fn visit_prefix_hashes(path: &Path, visit: &mut impl FnMut(Hash)) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    let mut line = Vec::new();
    let mut forms = [None, Some(&b"\n"[..]), Some(b"\r\n")].map(|end| (Sha256::new(), end));
    let mut is_first = true;
    while (&mut file).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        let text =
            line.strip_suffix(b"\n").map_or(&line[..], |it| it.strip_suffix(b"\r").unwrap_or(it));
        let own_end = &line[text.len()..];
        for (hasher, end) in &mut forms {
            let without_bom = text.strip_prefix(BOM).filter(|_| is_first && end.is_some());
            hasher.update(without_bom.unwrap_or(text));
            visit(hasher.clone().finalize().into());
            hasher.update(end.filter(|_| !own_end.is_empty()).unwrap_or(own_end));
            visit(hasher.clone().finalize().into());
        }
        line.clear();
        is_first = false;
    }
    Ok(())
}
