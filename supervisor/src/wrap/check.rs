//! `parlatory wrap --check`: compares a trusted program's score with what it gets in one jail.

use parlatory_runner::{RunResult, Runner};
use parlatory_runtime::Interpreter;
use parlatory_wrap::{Wrap, WrapOptions, WrapResults};
use serde::Serialize;

use crate::exit::{Result, Status};
use crate::text;

/// How often each way is run, if the first two scores differ.
const TRIALS: usize = 4;
/// How far apart the ranges of a timed score may be, as a share of the native range's nearer end.
const TIMING_TOLERANCE: f64 = 0.25;

#[derive(Default, Serialize)]
struct Comparison {
    faithful: bool,
    /// `None` for a failure.
    separated: Vec<Option<f64>>,
    one_jail: Vec<Option<f64>>,
    missing: Vec<String>,
    /// The verdict in words, and then whatever else a user should know.
    remarks: Vec<String>,
    run_ids: Vec<String>,
}

pub fn main(wrap: &Wrap<'_>, runner: &Runner, python: &Interpreter, json: bool) -> Result {
    text::print_stderr(format_args!(
        "note: --check also runs {} in one jail with the evaluator, where it can read all that the \
         evaluator can. Use it only on a program that you trust",
        wrap.program.display()
    ));
    let together =
        Wrap { options: &WrapOptions { one_jail: true, ..wrap.options.clone() }, ..*wrap };
    let mut comparison = Comparison::default();
    let trial = |comparison: &mut Comparison| -> Result<_> {
        let apart = comparison.note(wrap.run(runner, python)?)?;
        let native = comparison.note(together.run(runner, python)?)?;
        comparison.separated.push(score(&apart));
        comparison.one_jail.push(score(&native));
        Ok((apart, native))
    };
    let (apart, native) = trial(&mut comparison)?;
    comparison.missing.clone_from(&apart.missing);
    let is_scored = score(&apart).and(score(&native)).is_some() && apart.missing.is_empty();
    if is_scored && apart.score != native.score {
        for _ in 1..TRIALS {
            trial(&mut comparison)?;
        }
    }
    comparison.conclude(&apart, &native);
    if json { text::print_json(&comparison) } else { comparison.print() }?;
    Ok(if comparison.faithful { Status::Completed } else { Status::Failed })
}

fn score(results: &WrapResults) -> Option<f64> {
    results.failure.is_none().then_some(results.score)
}

/// The least and the greatest, unless one of them failed.
fn range(scores: &[Option<f64>]) -> Option<(f64, f64)> {
    let widen =
        |(low, high): (f64, f64), it: &Option<f64>| Some((low.min((*it)?), high.max((*it)?)));
    scores.iter().try_fold((f64::INFINITY, f64::NEG_INFINITY), widen)
}

/// Only the nearest ends count, or one high native score would excuse any gap.
fn are_near(ours: (f64, f64), theirs: (f64, f64), slack: f64) -> bool {
    theirs.0 - ours.1 <= slack * theirs.0.abs() && ours.0 - theirs.1 <= slack * theirs.1.abs()
}

impl Comparison {
    fn note(&mut self, (finished, results): (RunResult, WrapResults)) -> Result<WrapResults> {
        self.run_ids.push(finished.record.run_id);
        finished.host_error.map_or(Ok(results), |error| Err(error.into()))
    }

    fn conclude(&mut self, apart: &WrapResults, native: &WrapResults) {
        let observed = apart.observed;
        let is_only_seeded = observed.seeded && !observed.changed;
        let (faithful, verdict) = match (range(&self.separated), range(&self.one_jail)) {
            _ if !self.missing.is_empty() => (false, "Supply what is missing, and check again."),
            (None, None) => (false, "It fails in both ways. Add --follow to see the logs."),
            (None, _) => (false, "It fails only in separate jails."),
            (_, None) => (false, "It fails only in one jail. Add --follow to see the logs."),
            (Some(ours), Some(theirs)) => {
                let varies = theirs.0 < theirs.1;
                let slack = if observed.timed && varies { TIMING_TOLERANCE } else { 0.0 };
                if ours == theirs && !varies {
                    (true, "The scores are the same.")
                } else if is_only_seeded && !varies && ours.0 == ours.1 {
                    let words = "The scores differ, and each repeats. That is expected if the \
                                 program draws from the global generators, since it gets other \
                                 seeds than the evaluator sets.";
                    (true, words)
                } else if varies && are_near(ours, theirs, slack) {
                    (true, "The score varies from run to run, and the two ways agree within that.")
                } else {
                    (false, "The scores differ.")
                }
            }
        };
        self.faithful = faithful;
        self.remarks.push(verdict.into());
        for (way, results) in [("In separate jails", apart), ("In one jail", native)] {
            let failure = results.failure.as_ref().filter(|_| self.missing.is_empty());
            self.remarks.extend(failure.map(|reason| format!("{way}: {reason}")));
        }
        let warnings = apart.warnings.iter().filter(|it| !self.missing.contains(it));
        self.remarks.extend(warnings.map(|it| format!("warning: {it}")));
    }

    fn print(&self) -> std::io::Result<()> {
        for (way, scores) in [("separate jails", &self.separated), ("one jail", &self.one_jail)] {
            let shown = |it: &Option<f64>| it.map_or("failed".into(), |it| it.to_string());
            let scores: Vec<_> = scores.iter().map(shown).collect();
            text::print_line(format_args!("{way:16}{}", scores.join(", ")))?;
        }
        for line in &self.missing {
            text::print_line(format_args!("{:16}{line}", "missing"))?;
        }
        self.remarks.iter().try_for_each(text::print_line)
    }
}

#[cfg(test)]
mod tests {
    use super::are_near;

    #[test]
    fn only_the_nearest_ends_of_two_ranges_count() {
        assert!(!are_near((1.0, 1.1), (10.0, 40.0), 0.25));
        assert!(!are_near((-1.1, -1.0), (-40.0, -10.0), 0.25));
        assert!(are_near((7.0, 8.0), (10.0, 40.0), 0.25));
        assert!(are_near((45.0, 60.0), (10.0, 40.0), 0.25));
        assert!(are_near((9.0, 11.0), (10.0, 40.0), 0.0));
        assert!(!are_near((7.0, 8.0), (10.0, 40.0), 0.0));
    }
}
