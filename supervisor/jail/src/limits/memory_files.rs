//! The memory in files that no mount shows: those of `memfd_create`, and shared anonymous mappings.
//!
//! Their pages outlive the process that wrote them, and are then in nobody's resident set.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::estimate::Process;
use super::meter::thread_cpu_time;
use crate::procfs::Proc;

/// How much of one sample may go to searching descriptors, of which a jail can have millions.
const SEARCH_TIME: Duration = Duration::from_millis(2);
/// How often the mappings are read of a process that shows no sign of sharing memory.
const MAPS_INTERVAL: Duration = Duration::from_millis(50);

pub struct MemoryFiles {
    proc: Arc<Proc>,
    /// The paths of the descriptors that this round of the search has yet to look at.
    unsearched: Box<dyn Iterator<Item = String> + Send>,
    /// A descriptor of each file and its size when last seen, by inode.
    open: HashMap<u64, (String, u64)>,
    maps: HashMap<u32, Maps>,
    /// How far each file has been mapped. Unmapping a part of one frees nothing.
    lengths: HashMap<u64, u64>,
}

struct Maps {
    read: Instant,
    mapped_bytes: u64,
    /// Each mapping's inode, and where in that file it ends.
    ends: Vec<(u64, u64)>,
}

impl MemoryFiles {
    pub fn new(proc: Arc<Proc>) -> Self {
        Self {
            proc,
            unsearched: Box::new(std::iter::empty()),
            open: HashMap::new(),
            maps: HashMap::new(),
            lengths: HashMap::new(),
        }
    }

    /// Continues the search for open files.
    pub fn search(&mut self) {
        let deadline = thread_cpu_time() + SEARCH_TIME;
        for (count, path) in self.unsearched.by_ref().enumerate() {
            if self.proc.link(&path).is_some_and(|target| target.starts_with(b"/memfd:"))
                && let Some(file) = self.proc.stat(&path)
            {
                self.open.insert(file.st_ino, (path, file.st_blocks as u64 * 512));
            }
            if count % 64 == 63 && thread_cpu_time() > deadline {
                return;
            }
        }
        let proc = Arc::clone(&self.proc);
        self.unsearched = Box::new(self.proc.processes().flat_map(move |pid| {
            proc.numbered(&format!("{pid}/fd")).map(move |fd| format!("{pid}/fd/{fd}"))
        }));
    }

    /// A file that is open counts by its pages. One that is only mapped cannot be measured, and
    /// counts at its length.
    pub fn bytes(&mut self, processes: &[Process]) -> u64 {
        let (mut maps, mut sizes) = (HashMap::new(), HashMap::new());
        for process in processes {
            let is_current = |known: &Maps| {
                !process.has_shared_pages
                    && known.ends.is_empty()
                    && (known.mapped_bytes == process.mapped_bytes
                        || known.read.elapsed() < MAPS_INTERVAL)
            };
            let known = self.maps.remove(&process.pid).filter(is_current);
            let known = known.unwrap_or_else(|| self.read_maps(process));
            for &(inode, end) in &known.ends {
                let length =
                    sizes.entry(inode).or_insert(self.lengths.get(&inode).copied().unwrap_or(0));
                *length = end.max(*length);
            }
            maps.insert(process.pid, known);
        }
        // A new mapping's descriptor may be behind this round of the search, and so in the next.
        if sizes.keys().any(|it| !self.lengths.contains_key(it) && !self.open.contains_key(it)) {
            self.search();
            self.search();
        }
        (self.maps, self.lengths) = (maps, sizes.clone());
        self.open.retain(|inode, (path, bytes)| {
            let file = self.proc.stat(path).filter(|it| it.st_ino == *inode);
            *bytes = file.map_or(*bytes, |it| it.st_blocks as u64 * 512);
            // Its mapping may have gone with the descriptor, which only the next sample can tell.
            if file.is_some() || sizes.contains_key(inode) {
                sizes.insert(*inode, *bytes);
            }
            file.is_some()
        });
        sizes.into_values().fold(0, u64::saturating_add).min(1 << 60)
    }

    fn read_maps(&self, process: &Process) -> Maps {
        let text = self.proc.read(&format!("{}/maps", process.directory));
        Maps {
            read: Instant::now(),
            mapped_bytes: process.mapped_bytes,
            ends: text.unwrap_or_default().lines().filter_map(mapping).collect(),
        }
    }
}

/// The inode and the end of a line of `maps`, if it is of such a file.
fn mapping(line: &str) -> Option<(u64, u64)> {
    let mut words = line.split_whitespace();
    let [range, _, offset, _, inode, name] = [(); 6].map(|()| words.next());
    let name = name?;
    let is_anonymous =
        name.starts_with("[anon_shmem:") || name == "/dev/zero" && words.next().is_some();
    if !is_anonymous && !name.starts_with("/memfd:") {
        return None;
    }
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range?.split_once('-')?;
    Some((inode?.parse().ok()?, hex(offset?)?.saturating_add(hex(end)? - hex(start)?)))
}
