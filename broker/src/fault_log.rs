//! A run's list of faults, which must stay small however often the candidate fails.

use crate::excerpt::excerpt;
use crate::{Fault, FaultKind, Seed};

/// How much of one detail is kept.
const DETAIL_BYTES: usize = 4 << 10;
/// Once this much detail is kept, later faults get [`NO_DETAIL`].
const TOTAL_DETAIL_BYTES: usize = 8 << 20;
const NO_DETAIL: &str = "see the transcript";
/// Past this many exceptions, only each episode's first is listed.
const LISTED_EXCEPTIONS: u64 = 1000;

#[derive(Debug, Default)]
pub(crate) struct FaultLog {
    pub faults: Vec<Fault>,
    pub unlisted_exceptions: u64,
    exceptions: u64,
    detail_bytes: usize,
}

impl FaultLog {
    pub fn add(&mut self, episode: u64, seed: &Seed, kind: FaultKind, detail: &str) {
        if kind == FaultKind::Exception {
            self.exceptions += 1;
            let repeat = self.faults.last().is_some_and(|last| last.episode == episode);
            if repeat && self.exceptions > LISTED_EXCEPTIONS {
                self.unlisted_exceptions += 1;
                return;
            }
        }
        let detail = if self.detail_bytes < TOTAL_DETAIL_BYTES {
            excerpt(detail, DETAIL_BYTES)
        } else {
            NO_DETAIL.to_owned()
        };
        self.detail_bytes += detail.len();
        self.faults.push(Fault { episode, seed: seed.clone(), kind, detail });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_exceptions_is_counted_and_hides_no_episode() {
        let mut log = FaultLog::default();
        let seed = Seed::from(0);
        for episode in 0..2 {
            for _ in 0..5000 {
                log.add(episode, &seed, FaultKind::Exception, "ValueError");
            }
            log.add(episode, &seed, FaultKind::Signal, "SIGSEGV");
        }
        let rest: Vec<_> = log.faults[1000..].iter().map(|f| (f.episode, f.kind)).collect();
        assert_eq!(
            rest,
            [(0, FaultKind::Signal), (1, FaultKind::Exception), (1, FaultKind::Signal)]
        );
        assert_eq!(log.unlisted_exceptions, 10_000 - 1001);
    }

    #[test]
    fn details_are_bounded_singly_and_in_total() {
        let mut log = FaultLog::default();
        let seed = Seed::from(0);
        let detail = format!("head{}tail", "x".repeat(100_000));
        for episode in 0..3000 {
            log.add(episode, &seed, FaultKind::Exited, &detail);
        }
        let first = &log.faults[0].detail;
        assert!(first.starts_with("head") && first.ends_with("tail"));
        assert!(first.len() < DETAIL_BYTES + 40);
        assert_eq!(log.faults[2999].detail, NO_DETAIL);
    }
}
