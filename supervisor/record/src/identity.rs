//! The rules for whether two runs used the same held-out data, or data from the same source.
//!
//! They are here, beneath `held-out`, because an audit applies them too.

use crate::{Fingerprint, Sketch};

/// What a task's final plane, or a benchmark's test split, is recognised by.
#[derive(Clone, Copy)]
pub struct HeldOutIdentity<'a> {
    directory: &'a str,
    data_digest: &'a str,
    /// Format 1 has none.
    pub sketch: Option<&'a Sketch>,
    /// Only a task has one.
    fingerprint: Option<&'a Fingerprint>,
    /// The digest of `evaluate_final.py`, which only an attempt records.
    script: Option<&'a str>,
}

impl<'a> HeldOutIdentity<'a> {
    pub fn of_task(
        fingerprint: &'a Fingerprint,
        sketch: Option<&'a Sketch>,
        script: Option<&'a str>,
    ) -> Self {
        Self {
            fingerprint: Some(fingerprint),
            script,
            ..Self::new(&fingerprint.directory, &fingerprint.data, sketch)
        }
    }

    pub fn new(directory: &'a str, data_digest: &'a str, sketch: Option<&'a Sketch>) -> Self {
        Self { directory, data_digest, sketch, fingerprint: None, script: None }
    }

    pub fn with_sketch(self, sketch: Option<&'a Sketch>) -> Self {
        Self { sketch, ..self }
    }

    /// Whether the data of both are largely the same. `None` if their digests do not show it and
    /// either has no sketch.
    pub fn compare_data(self, other: Self) -> Option<bool> {
        // Unrelated tasks may well share seeds, so those count only within one task.
        let fingerprints = self.fingerprint.zip(other.fingerprint);
        let seeds_count = fingerprints.is_some_and(|(ours, theirs)| ours.shares_task_with(theirs));
        let seeds_only = self.fingerprint.is_some_and(|it| it.seeds_only);
        if self.data_digest == other.data_digest && (!seeds_only || seeds_count) {
            return Some(true);
        }
        let (ours, theirs) = self.sketch.zip(other.sketch)?;
        Some(ours.overlaps(theirs) && (!ours.of_seeds || seeds_count))
    }

    /// Whether the data of both are known to be largely the same.
    pub fn shares_data_with(self, other: Self) -> bool {
        self.compare_data(other) == Some(true)
    }

    /// Whether both are of one task or benchmark, whatever their data. Unrelated tasks may share
    /// either a statement or an evaluator, as those from one template do.
    pub fn shares_source_with(self, other: Self) -> bool {
        let fingerprints = self.fingerprint.zip(other.fingerprint);
        let same_statement =
            fingerprints.is_some_and(|(ours, theirs)| ours.statement == theirs.statement);
        self.directory == other.directory || same_statement && self.script == other.script
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_digests_need_both_sketches() {
        let [a, b] = [1, 2].map(|hash| Sketch::new(vec![hash], u64::MAX, false));
        let ours = HeldOutIdentity::new("/ours", "x", Some(&a));
        let theirs = |digest, sketch| HeldOutIdentity::new("/theirs", digest, sketch);
        assert_eq!(ours.compare_data(theirs("x", None)), Some(true));
        assert_eq!(ours.compare_data(theirs("y", None)), None);
        assert_eq!(ours.compare_data(theirs("y", Some(&a))), Some(true));
        assert_eq!(ours.compare_data(theirs("y", Some(&b))), Some(false));
        assert!(!ours.shares_source_with(theirs("x", None)));
    }

    #[test]
    fn seeds_are_the_same_data_only_within_a_task() {
        let fingerprint = |name: &str, directory: &str| Fingerprint {
            evaluator: name.into(),
            data: "seeds".into(),
            seeds_only: true,
            statement: name.into(),
            directory: directory.into(),
        };
        let tasks = [fingerprint("a", "/a"), fingerprint("a", "/copy"), fingerprint("b", "/b")];
        let seeds = Sketch::new(vec![1], u64::MAX, true);
        let [ours, copy, other] =
            tasks.each_ref().map(|it| HeldOutIdentity::of_task(it, Some(&seeds), None));
        assert!(ours.shares_data_with(copy) && ours.shares_source_with(copy));
        assert!(!ours.shares_data_with(other) && !ours.shares_source_with(other));
    }
}
