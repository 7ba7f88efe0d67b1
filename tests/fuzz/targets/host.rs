//! A policy file, and the text of `/proc`. The input's first byte says which the rest is.

#![no_main]

#[path = "../../../supervisor/jail/src/procfs.rs"]
#[allow(dead_code)]
mod procfs;

use std::path::Path;
use std::time::Duration;

libfuzzer_sys::fuzz_target!(|text: &str| match text.split_at_checked(1) {
    Some(("p", text)) => policy(text),
    Some(("m", text)) => {
        procfs::field(text, "RssAnon:");
        if let Some(mounted) = procfs::parse(text) {
            assert!(mounted.path.as_os_str().len() < text.len());
        }
    }
    _ => {}
});

fn policy(text: &str) {
    let policy = match parlatory_runner::policy_file::parse(Path::new("p.toml"), text) {
        Ok(policy) => policy,
        Err(invalid) => {
            assert!(!invalid.problems.is_empty());
            return assert!(!invalid.problems[0].to_string().contains(char::is_control));
        }
    };
    for (_, row) in policy.languages().iter() {
        assert!(!row.tools.is_empty() && !row.start.is_empty());
        assert!(!Duration::from_secs_f64(row.build_seconds).is_zero());
    }
    let times =
        [policy.wall_clock_seconds, policy.reset_timeout_seconds, policy.call_timeout_seconds];
    for seconds in times.into_iter().flatten() {
        assert!(!Duration::from_secs_f64(seconds).is_zero());
    }
    for role in [&policy.evaluator, &policy.candidate] {
        // To the kernel, each of these zeros would mean no limit, or root.
        let space = [role.tmp, role.shm].map(|space| space.mib.min(space.inodes));
        assert!(role.host_uid != 0 && !space.contains(&0));
    }
}
