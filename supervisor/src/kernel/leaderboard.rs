//! The table of candidates and baselines.

use std::io;
use std::io::Write;

use parlatory_benchmarks::{FAILURE_PENALTY, Suite, SuiteData};
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::record::{Accuracy, loss};
use parlatory_evaluator::{EvaluationRecord, score};
use parlatory_evaluator_base::Origin;
use parlatory_kernels::compare::Difference;
use parlatory_kernels::{Rank, Scorer};

use super::number;
use crate::table::Table;
use crate::text;

/// How many of a kernel's failed episodes are spelled out.
const FAILURES_SHOWN: usize = 3;

/// The names of the baselines that Kernaut does not have start with this.
const OUR_BASELINE_PREFIX: &str = "parlatory_";

/// Each of the `candidates` comes with the label that the user gave it.
pub fn print(scorer: &Scorer, candidates: &[(String, BundleFindings)]) -> io::Result<()> {
    let (suite, best) = (&scorer.suite, scorer.best_baseline());
    let scored = candidates.iter().flat_map(|(_, findings)| &findings.evaluation);
    let mut records: Vec<_> = scorer.baselines().chain(scored).collect();
    let naive = if records.is_empty() { Vec::new() } else { score::naive_records(suite) };
    records.extend(&naive);
    records.sort_by(|a, b| Rank::of(a).order(&Rank::of(b)));

    let mut out = io::stdout();
    if !records.is_empty() {
        writeln!(out, "{}\n", title(suite))?;
        let metric = metric(suite);
        let is_naive = |record| naive.iter().any(|it| std::ptr::eq(it, record));
        let row = |&record| row(suite, &metric, record, best, is_naive(record));
        let rows: Vec<_> = records.iter().map(row).collect();
        let headings: Vec<_> = rows[0].iter().map(|(heading, _)| *heading).collect();
        let cells = |row: Vec<(_, _)>| row.into_iter().map(|(_, cell)| cell).collect();
        Table::print(&headings, &rows.into_iter().map(cells).collect::<Vec<_>>())?;
        writeln!(out, "\n{}", legend(suite, best))?;
        if has_units(suite) {
            writeln!(
                out,
                "The target RMSE is in the target's own units. Coverage is the share of the rows \
                 within their 95% intervals."
            )?;
        }
        if let Some(weight) = suite.worst_weight() {
            writeln!(out, "The order is by CRPS plus {weight} times the worst episode's.")?;
        }
        if let Some(note) = &suite.protocol_id.protocol_note {
            writeln!(out, "{note}")?;
        }
    }
    for (label, findings) in candidates {
        if let Some(check) = findings.evidence.rejection() {
            writeln!(out, "{} was not scored: it failed {}.", text::escaped(label), check.name)?;
        }
        let failures: Vec<_> = findings.evaluation.iter().flat_map(|r| r.failures()).collect();
        for failure in failures.iter().take(FAILURES_SHOWN) {
            let heading = format_args!("{label} failed {}", failure.task);
            writeln!(out, "{}", super::quoted(heading, &failure.error))?;
        }
        if let more @ 1.. = failures.len().saturating_sub(FAILURES_SHOWN) {
            writeln!(out, "{} failed {more} more.", text::escaped(label))?;
        }
    }
    Ok(())
}

fn title(suite: &Suite) -> String {
    let name = &suite.protocol_id.protocol_name;
    let digest = &suite.protocol_id.protocol_digest[..12];
    match &suite.data {
        SuiteData::InSample(dataset) => {
            let (rows, inputs) = (dataset.y().len(), dataset.x().dimension());
            let target =
                text::clipped(dataset.source.as_ref().map_or("the target", |it| &it.target), 80);
            format!("{name}: {target} from {inputs} input(s), {rows} rows, protocol {digest}")
        }
        SuiteData::Episodes(set) => {
            let (split, count) = (set.split, set.episodes.len());
            let sizes = || set.episodes.iter().map(|episode| episode.fit_y.len());
            let fitted = match sizes().min().zip(sizes().max()).filter(|_| set.rules.is_some()) {
                Some((least, most)) if least < most => format!(" that fit {least} to {most} rows"),
                Some((_, most)) => format!(" that fit {most} rows"),
                None => String::new(),
            };
            format!("{name}, {split}: {count} episodes{fitted}, protocol {digest}")
        }
    }
}

fn legend(suite: &Suite, best: Option<&EvaluationRecord>) -> String {
    let name = best.map(|best| &best.metadata.candidate_name);
    match (&suite.data, name) {
        (SuiteData::Episodes(_), name) => {
            let scoring = suite.rules().map(|rules| &rules.scoring);
            format!(
                "{} is the error of the predictions; lower is better. A failed episode counts {}, \
                 and ranks its kernel last.\nThe difference is from {}, paired by {}, with its \
                 bootstrap interval.",
                metric(suite),
                scoring.map_or(FAILURE_PENALTY, |scoring| scoring.failure_penalty),
                name.map_or("the best baseline", String::as_str),
                unit(suite)
            )
        }
        (SuiteData::InSample(dataset), name) => format!(
            "The score is the log marginal likelihood; higher is better. It is in-sample{} {}",
            if dataset.is_scaled {
                ": no row is held out.\nThe inputs are scaled to 0..1, and the targets standardised."
            } else {
                " and unscaled: no row is held out,\nand the data keep their units."
            },
            match name {
                Some(name) => format!("The difference is from {name}."),
                None => "On this many rows the baselines are slow; name no bundle to fit them."
                    .to_owned(),
            }
        ),
    }
}

/// Whether the records say how good the predictions are in the data's own terms.
fn has_units(suite: &Suite) -> bool {
    suite.rules().is_some() && suite.evaluator().is_none()
}

fn metric(suite: &Suite) -> String {
    text::clipped(&loss::title(suite.metric()), 40)
}

fn unit(suite: &Suite) -> &'static str {
    match (suite.rules(), &suite.data) {
        (Some(rules), _) if rules.scoring.by_group => "group",
        (_, SuiteData::Episodes(set)) if set.has_folds() => "patient",
        _ => "episode",
    }
}

/// Each cell with its heading.
fn row<'a>(
    suite: &Suite,
    metric: &'a str,
    record: &EvaluationRecord,
    best: Option<&EvaluationRecord>,
    is_naive: bool,
) -> Vec<(&'a str, String)> {
    let name = &record.metadata.candidate_name;
    let kind = match (record.metadata.origin, record.metadata.tier) {
        _ if is_naive => "naive",
        (Origin::Baseline, _) if name.starts_with(OUR_BASELINE_PREFIX) => "baseline (ours)",
        (Origin::Baseline, _) => "baseline",
        (Origin::Discovered, 2) => "candidate",
        (Origin::Discovered, _) => "candidate (tier 1)",
    };
    let selected = match record.metadata.selected {
        Some(true) => ", selected",
        _ => "",
    };
    let mut cells = vec![
        ("kernel", name.clone()),
        ("id", if is_naive { "-" } else { &record.candidate_id[..8] }.to_owned()),
        ("kind", format!("{kind}{selected}")),
    ];
    let other = best.filter(|best| !std::ptr::eq(*best, record));
    let Some(losses) = record.losses() else {
        let difference = other.map(|best| signed(record.score - best.score));
        cells.extend([
            ("score", number(record.score)),
            ("difference", difference.unwrap_or_default()),
            ("noise", significant(record.jitter)),
        ]);
        return cells;
    };

    let difference = other.and_then(|best| Difference::between(record, best));
    let interval = difference.and_then(|difference| difference.interval);
    let interval = interval.map(|(low, high)| format!("{} to {}", signed(low), signed(high)));
    let failed = record.failures().count();
    if has_units(suite) {
        let accuracy = record.episodes().and_then(|episodes| episodes.accuracy);
        let cell = |show: fn(Accuracy) -> String| accuracy.map(show).unwrap_or_default();
        cells.push(("target RMSE", cell(|it| significant(it.target_rmse))));
        cells.push(("coverage", cell(|it| format!("{:.0}%", 100.0 * it.coverage))));
    }
    cells.push((metric, number(losses.mean)));
    cells.push(("difference", difference.map(|d| signed(d.mean)).unwrap_or_default()));
    cells.push(("95% interval", interval.unwrap_or_default()));
    if let Some(rollouts) = record.rollouts() {
        cells.push(("regret AUC", format!("{:.4}", rollouts.regret_auc)));
        cells.push(("final regret", format!("{:.4}", rollouts.final_regret)));
    }
    let verdict = match difference {
        _ if failed > 0 => "failed episodes",
        None => "best baseline",
        Some(difference) if difference.is_zero() => "the same",
        Some(Difference { interval: None, .. }) => &format!("too few {}s to tell", unit(suite)),
        Some(difference) if difference.is_noise() => "within the noise",
        Some(difference) if difference.mean < 0.0 => "better",
        Some(_) => "worse",
    };
    cells.push(("failed", failed.to_string()));
    cells.push(("verdict", verdict.to_owned()));
    cells
}

/// Four digits at most.
fn significant(value: f64) -> String {
    let rounded = format!("{value:.3e}");
    match rounded.parse::<f64>() {
        Ok(value @ (0.0 | 1e-6..1e7)) => value.to_string(),
        _ => rounded,
    }
}

fn signed(value: f64) -> String {
    if value.abs() < 1e7 { format!("{value:+.4}") } else { format!("{value:+.3e}") }
}
