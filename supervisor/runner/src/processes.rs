//! Shares a low `ulimit -u` among the jails. The kernel counts them all against it, so one jail could
//! otherwise leave nothing for its neighbours, or for the supervisor.

use std::fs;

use parlatory_common::{Error, Result};
use parlatory_jail::HostThreads;
use rustix::process::{Resource, getrlimit, getuid};

/// For the supervisor, and for whatever else the user starts meanwhile.
const RESERVE: u64 = 8;
/// The supervisor's threads for one run, with its builders, inits, fork servers and spare workers.
const PER_RUN: u64 = 30;
/// With this many for each job, some are set aside for runs that are being prepared or recorded.
const AMPLE: u64 = 1024;
/// With fewer, a program could not even start a child.
const MIN_SHARE: u64 = 4;
/// The default number of jobs leaves each jail this many.
const FAIR_SHARE: u64 = 64;

/// What `ulimit -u` leaves for our runs.
#[derive(Clone, Copy)]
pub struct ProcessAllowance {
    limit: u64,
    free: u64,
}

impl ProcessAllowance {
    /// `None` if there is no limit.
    pub fn measure() -> Option<Self> {
        let limit = getrlimit(Resource::Nproc).current?;
        let used = match HostThreads::count().map(|it| it.all) {
            // Root's jails have other uids, with the same limit.
            _ if getuid().is_root() => 0,
            // Counting our own is slow, and of no use if everybody's make little difference.
            Some(all) if all < limit / 8 => all,
            _ => own_threads(),
        };
        Some(Self { limit, free: limit.saturating_sub(used + RESERVE) })
    }

    pub fn capacity(self) -> u64 {
        self.free / (PER_RUN + 2 * FAIR_SHARE)
    }

    pub fn allows_overlap(self, jobs: u64) -> bool {
        self.free / jobs >= AMPLE
    }

    /// How many processes and threads each jail of `jobs` runs may have.
    pub fn share(self, jobs: u64) -> Result<u64> {
        let runs = if self.allows_overlap(jobs) { 3 } else { 1 };
        match (self.free / jobs).saturating_sub(runs * PER_RUN) / 2 {
            share @ MIN_SHARE.. => Ok(share),
            _ => Err(Error::host(
                format_args!("make {jobs} run(s) at once"),
                format!(
                    "`ulimit -u` of {} leaves room for {} more processes and threads, and each run \
                     needs {}; raise it, end other programs, or lower --jobs",
                    self.limit,
                    self.free,
                    PER_RUN + 2 * MIN_SHARE
                ),
            )),
        }
    }
}

fn own_threads() -> u64 {
    let threads = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let status = fs::read(entry.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| parlatory_jail::field(&status, name);
        field("Threads:").filter(|_| field("Uid:") == Some(getuid().as_raw().into()))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(threads).sum()
}
