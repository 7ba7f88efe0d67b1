//! Does the manifest say where its data is from, and what may be spent on it?

use super::{CheckResult, Checker, Verdict, failed, passed};

impl Checker<'_> {
    pub(super) fn check_manifest(&self) -> CheckResult {
        let (provenance, budget) = (self.protocol.provenance(), self.protocol.budget());
        let texts = [
            ("provenance.licence", provenance.licence.as_deref().unwrap_or_default().trim()),
            ("provenance.revision", provenance.revision.as_deref().unwrap_or_default().trim()),
        ];
        let with = |wanted: &str| {
            let found = texts.iter().filter(|(_, text)| text.eq_ignore_ascii_case(wanted));
            found.map(|(key, _)| *key).collect::<Vec<_>>()
        };
        let mut missing = with("");
        missing.extend(budget.tuning_trials.is_none().then_some("budget.tuning_trials"));
        // A built-in benchmark runs no code but ours and the candidate's, whose calls are timed.
        let is_untimed = budget.run_seconds.is_none() && self.protocol.custom().is_some();
        missing.extend(is_untimed.then_some("budget.run_seconds"));
        match (&missing[..], &with("unspecified")[..]) {
            ([], []) => passed(format_args!("the licence is {}", texts[0].1)),
            ([], vague) => Ok((
                Verdict::Warning,
                format!("{} is unspecified; state it in the manifest", vague.join(" and ")),
            )),
            _ => failed(format_args!("the manifest does not state {}", missing.join(", "))),
        }
    }
}
