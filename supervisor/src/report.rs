//! A run's record, in words for people.

use parlatory_engine::record::{Record, Used};
use parlatory_jail::{Enforced, MemoryBound};

use crate::text;

/// How many faults a run's summary spells out.
const FAULTS_SHOWN: usize = 3;

/// Enough of an id to name a run.
pub fn short_id(record: &Record) -> &str {
    record.run_id.get(..10).unwrap_or(&record.run_id)
}

pub fn score(record: &Record) -> String {
    match record.score() {
        Some(score) if score == 0.0 || (1e-3..1e6).contains(&score.abs()) => format!("{score:.6}"),
        Some(score) => format!("{score:.5e}"),
        None => "-".into(),
    }
}

pub fn correct(record: &Record) -> &'static str {
    match record.correct {
        Some(true) => "yes",
        Some(false) => "no",
        None => "-",
    }
}

pub fn fault_count(record: &Record) -> u64 {
    record.faults.len() as u64 + record.unlisted_exceptions
}

/// What went wrong in a run, a line for each thing.
pub fn troubles(record: &Record) -> Vec<String> {
    let mut lines = Vec::from_iter(record.reason.as_ref().map(|reason| match record.blame {
        Some(blame) => format!("blame {blame}: {reason}"),
        None => reason.clone(),
    }));
    for fault in record.faults.iter().take(FAULTS_SHOWN) {
        let (episode, kind, gist) = (
            fault.episode,
            fault.kind,
            text::clipped(&gist(&fault.detail), 200),
        );
        lines.push(format!("episode {episode} ({kind}): {gist}"));
    }
    if let more @ 1.. = fault_count(record).saturating_sub(FAULTS_SHOWN as u64) {
        lines.push(format!("and {more} more"));
    }
    if let dropped @ 1.. = record.dropped_payloads {
        lines.push(format!(
            "{dropped} payloads were past the policy's budget, and have only a digest"
        ));
    }
    lines
}

/// A death comes first in its detail, and a traceback has its exception after its last frame.
fn gist(detail: &str) -> String {
    let (first, rest) = detail.split_once('\n').unwrap_or((detail, ""));
    let cause = match rest.rsplit_once("  File \"") {
        Some((_, frame)) => frame.lines().skip(1).find(|line| !line.starts_with(' ')),
        None => rest.lines().last(),
    };
    match cause {
        Some(cause) if first.starts_with("Traceback") => cause.into(),
        Some(cause) => format!("{first} {cause}"),
        None => first.into(),
    }
}

pub fn mib(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

pub fn usage(used: &Used) -> String {
    let mut words = format!(
        "{:.2} s of CPU, a peak of {}, {} bytes of output",
        used.cpu_seconds,
        mib(used.peak_memory_bytes),
        used.output_bytes
    );
    if used.dropped_output_bytes > 0 {
        words += &format!(" ({} dropped)", used.dropped_output_bytes);
    }
    words
}

pub fn memory_bound(bound: MemoryBound) -> &'static str {
    match bound {
        MemoryBound::CgroupV1 => "cgroup v1",
        MemoryBound::CgroupV2 => "cgroup v2",
        MemoryBound::BestEffort => "best effort",
    }
}

/// A jail's layers, then its limits.
pub fn enforced(enforced: &Enforced) -> [String; 2] {
    let landlock = enforced
        .landlock_abi
        .map(|abi| format!("Landlock ABI {abi}"));
    let cores = enforced.cpu_cores.map(|cores| format!("{cores} core(s)"));
    [
        format!(
            "{} namespaces, uid {}, {}, {}",
            enforced.namespaces.len(),
            enforced.host_uid,
            landlock.as_deref().unwrap_or("NO Landlock"),
            if enforced.seccomp {
                "seccomp"
            } else {
                "NO seccomp"
            },
        ),
        format!(
            "{} ({}), {}, {} processes",
            mib(enforced.memory_bytes),
            memory_bound(enforced.memory_bound),
            cores.as_deref().unwrap_or("no CPU quota"),
            enforced.processes,
        ),
    ]
}
