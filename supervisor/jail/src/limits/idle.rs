//! Proves that no thread of a jail ran between two moments.

use crate::procfs::{Proc, Stat};

/// Every thread of the jail with the scheduler's counts for it. `None` if one is running or could
/// be, or if the kernel does not tell.
///
/// If two marks are equal, the jail did not run from the end of taking the first to the start of
/// taking the second. A thread that ran has other counts or is still running, and only a thread that
/// ran can have started another.
pub(super) fn mark(proc: &Proc) -> Option<String> {
    let listed = threads(proc);
    let describe = |thread: &String| {
        Stat::parse(&proc.read(&format!("{thread}/stat"))?).filter(|it| it.state != 'R')?;
        // Without scheduler statistics, every count is 0.
        let counts =
            proc.read(&format!("{thread}/schedstat")).filter(|it| !it.starts_with("0 "))?;
        Some(format!("{thread} {counts}"))
    };
    let mark: String = listed.iter().map(describe).collect::<Option<_>>()?;
    // One of them may have started another just before it fell asleep.
    (!listed.is_empty() && threads(proc) == listed).then_some(mark)
}

fn threads(proc: &Proc) -> Vec<String> {
    let of_process = |pid| {
        let directory = format!("{pid}/task");
        proc.numbered(&directory).map(move |tid| format!("{directory}/{tid}"))
    };
    proc.processes().flat_map(of_process).collect()
}
