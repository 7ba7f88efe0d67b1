//! A run's record, in words for people.

use std::io;

use parlatory_common::Verdict;
use parlatory_jail::{Enforced, MemoryBound};
use parlatory_record::{Publication, Record, Used};
use serde_json::{Map, Value};

use crate::text;

/// How many faults a run's summary spells out.
const FAULTS_SHOWN: usize = 3;
const BUILD_LINES_SHOWN: usize = 12;

/// Enough of an id to name a run.
pub fn short_id(record: &Record) -> &str {
    shortened(&record.run_id)
}

pub fn shortened(id: &str) -> &str {
    id.get(..10).unwrap_or(id)
}

pub fn score(record: &Record) -> String {
    record.score().map_or("-".into(), figure)
}

pub fn figure(score: f64) -> String {
    if score == 0.0 || (1e-3..1e6).contains(&score.abs()) {
        format!("{score:.6}")
    } else {
        format!("{score:.5e}")
    }
}

pub fn correct(record: &Record) -> &'static str {
    record.correct.map_or("-", yes_or_no)
}

pub fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

/// What a check's line starts with.
pub fn mark(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "ok",
        Verdict::Warning => "warning",
        Verdict::Failed => "FAILED",
        Verdict::Skipped => "skipped",
    }
}

/// Shows the final evaluator's error, on standard error alone.
pub fn print_sealed_error(error: &str) {
    text::print_stderr(format_args!("The evaluator's error, which is kept nowhere:\n{error}"));
}

/// A line of a summary: a name, or none where the line before goes on, and a value.
pub type Fact = (&'static str, String);

pub fn print_facts(facts: Vec<Fact>) -> io::Result<()> {
    for (name, value) in facts {
        text::print_line(format_args!("{name:11}{value}"))?;
    }
    Ok(())
}

/// Each metric with its value, on one line.
pub fn listed(metrics: &Map<String, Value>) -> String {
    let each = metrics.iter().map(|(name, value)| format!("{name} {value}"));
    each.collect::<Vec<_>>().join(", ")
}

/// A run's metrics and `correct`, if it has them.
pub fn results(record: &Record) -> Vec<Fact> {
    let Some(metrics) = &record.metrics else {
        return Vec::new();
    };

    vec![("metrics", listed(metrics)), ("correct", correct(record).into())]
}

/// What a run on the final plane cost, and whether its result may be published.
pub fn attempt(record: &Record, publication: Option<&Publication>) -> Vec<Fact> {
    let (Some(attempt), Some(publication)) = (&record.attempt, publication) else {
        let smoke =
            "none: a smoke run does not spend the attempt, and keeps no calls, results or output";
        return if record.is_withheld() { vec![("attempt", smoke.into())] } else { Vec::new() };
    };
    if record.rolled_back {
        return vec![("attempt", "given back, since the evaluator never started".into())];
    }
    let (number, on_these_data) = (attempt.number, attempt.on_same_data().len() as u32 + 1);
    let mut place = format!("{on_these_data} on these data");
    if number != on_these_data {
        place = format!("{number} of this task, and {place}");
    }
    place += &format!(", after {} smoke run(s)", attempt.smoke_runs);
    place
        .extend(attempt.smoke_programs.filter(|it| *it > 1).map(|it| format!(" of {it} programs")));
    let mut facts = vec![("attempt", place)];
    facts.extend(attempt.reason.iter().map(|reason| ("", format!("made again because: {reason}"))));
    let earlier: Vec<_> = attempt.earlier_attempts.iter().map(|id| shortened(id)).collect();
    facts.extend((!earlier.is_empty()).then(|| ("", format!("earlier: {}", earlier.join(", ")))));
    let publish = match &attempt.search_run {
        Some(id) if publication.eligible => format!(
            "eligible: correct, the first attempt on these data, and correct in search (run {})",
            shortened(id)
        ),
        _ => format!("NOT eligible: {}", publication.reasons.join("; ")),
    };
    facts.push(("publish", publish));
    facts
}

/// How a kernel came to a benchmark's test split, and the tests before it.
pub fn selection(record: &Record) -> Vec<Fact> {
    let Some(selection) = &record.selection else {
        return Vec::new();
    };
    let (name, id) = (&selection.candidate_name, shortened(&selection.candidate_id));
    let (rule, count) = (&selection.rule, selection.finalists.len());
    let mut facts = vec![
        ("selected", format!("{name} ({id}), of {count} on validation, by the rule {rule}")),
        ("test", format!("{} of this benchmark or on its data", selection.earlier_tests.len() + 1)),
    ];
    facts.extend(selection.predicted_at.map(|time| {
        ("", format!("not untouched: a prediction used its rows on {}", time.strftime("%F %T UTC")))
    }));
    facts.extend(selection.reason.iter().map(|it| ("", format!("made again because: {it}"))));
    facts.extend(selection.earlier_tests.iter().map(|test| {
        let data = match test.same_data {
            Some(true) => "on the same data",
            Some(false) => "on other data",
            None => "on data that may be the same",
        };
        let mut line = format!(
            "earlier: {}, {}, {data}",
            test.candidate_name,
            test.tested_at.strftime("%F %T UTC")
        );
        line.extend(test.run_ids.iter().map(|id| format!(", run {}", shortened(id))));
        ("", line)
    }));
    facts
}

/// Says what the program's snapshot does not have.
pub fn left_out(record: &Record) -> Option<String> {
    let names = text::clipped(&record.left_out.join(", "), 200);
    (!names.is_empty()).then(|| format!("left out of the snapshot, as secrets or history: {names}"))
}

pub fn fault_count(record: &Record) -> u64 {
    record.unlisted_exceptions.saturating_add(record.faults.len() as u64)
}

/// What went wrong in a run, a line for each thing.
pub fn problems(record: &Record) -> Vec<String> {
    let blame = record.blame.map(|it| format!("blame {it}: ")).unwrap_or_default();
    let mut lines: Vec<_> = record.reason.iter().map(|it| format!("{blame}{it}")).collect();
    // Its first line is the reason's start.
    let mut printed = record.build_error().unwrap_or_default().lines().skip(1);
    lines.extend(
        printed.by_ref().take(BUILD_LINES_SHOWN).map(|it| format!("  {}", text::clipped(it, 200))),
    );
    lines.extend(printed.next().map(|_| "  the rest is in candidate.log".into()));
    for fault in record.faults.iter().take(FAULTS_SHOWN) {
        let (episode, kind, gist) =
            (fault.episode, fault.kind, text::clipped(&gist(&fault.detail), 200));
        lines.push(format!("episode {episode} ({kind}): {gist}"));
    }
    if let more @ 1.. = fault_count(record).saturating_sub(FAULTS_SHOWN as u64) {
        lines.push(format!("and {more} more"));
    }
    lines.extend(left_out(record));
    lines.extend(cold_imports(record).take(FAULTS_SHOWN));
    if let dropped @ 1.. = record.dropped_payloads {
        lines.push(format!(
            "{dropped} payloads were past the policy's budget, and have only a digest; raise \
             payloads.run_mib or payloads.store_mib to keep them"
        ));
    }
    lines
}

/// What fell back to a cold start, a line for each module.
pub fn cold_imports(record: &Record) -> impl Iterator<Item = String> {
    record
        .start
        .cold_imports
        .iter()
        .map(|(name, reason)| format!("cold start for {name}: {}", text::clipped(reason, 200)))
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
    let landlock = enforced.landlock_abi.map(|abi| format!("Landlock ABI {abi}"));
    let cores = enforced.cpu_cores.map(|cores| format!("{cores} core(s)"));
    [
        format!(
            "{} namespaces, uid {}, {}, {}",
            enforced.namespaces.len(),
            enforced.host_uid,
            landlock.as_deref().unwrap_or("NO Landlock"),
            if enforced.seccomp { "seccomp" } else { "NO seccomp" },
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
