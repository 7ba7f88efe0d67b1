//! One run on one screen.

use std::io::{self, Write};

use parlatory_audit::{StoredCall, StoredRun, TrustStatus, plain_text};
use parlatory_broker::Fault;
use parlatory_broker::{Body, Method};
use parlatory_common::Error;
use parlatory_record::Record;
use parlatory_store::Signers;

use crate::exit::Result;
use crate::table::Table;
use crate::{report, text};

const CALLS_SHOWN: usize = 10;
const FAULTS_SHOWN: usize = 10;
const PAYLOAD_WIDTH: usize = 44;

/// `name` is what the user called it.
pub fn print(run: &StoredRun, name: &str, signers: &Signers, json: bool) -> Result<()> {
    let record = &run.record;
    let status = run.trust_status(signers)?;
    if json {
        if run.running {
            let message = "has no record yet; wait for its run to end";
            return Err(Error::invalid(name.as_ref(), message).into());
        }
        if !status.trust.is_trusted() {
            text::print_stderr(format_args!("warning: it is signed by {}", status.signed_by()));
        }
        return Ok(text::print_json(&status.shown(record))?);
    }
    let mut out = io::stdout();
    let pruned = run.pruned()?.then(|| ("payloads", "pruned, and have only a digest".into()));
    report::print_facts(facts(run, &status)?.into_iter().chain(pruned).collect())?;
    faults(record)?;

    let mut rows = Vec::new();
    for call in run.calls().take(CALLS_SHOWN) {
        rows.push(row(&call?));
    }
    if !rows.is_empty() {
        writeln!(out)?;
        Table::print(&["call", "episode", "request", "reply"], &rows)?;
    }
    if record.rpc_calls > rows.len() as u64 {
        let name = super::pack_path(name).map_or(report::short_id(record), |_| name);
        let calls = record.rpc_calls;
        let name = text::escaped(name);
        writeln!(out, "For all {calls} calls: parlatory audit export {name}")?;
    }
    Ok(())
}

fn facts(run: &StoredRun, status: &TrustStatus) -> Result<Vec<report::Fact>> {
    let record = &run.record;
    let started = record.started_at.strftime("%F %T UTC");
    let mut facts = vec![
        ("run", record.run_id.clone()),
        ("signer", status.signed_by()),
        ("task", format!("{} ({}, {})", record.task, record.plane, record.mode)),
        ("program", record.program.clone()),
        ("started", started.to_string()),
        ("outcome", super::outcome(run)),
    ];
    let together = "one for both roles, so the score is not protected";
    facts.extend((!record.separated).then(|| ("jails", together.into())));
    facts.extend(record.blame.map(|blame| ("blame", blame.to_string())));
    facts.extend(record.reason.clone().map(|reason| ("reason", reason)));
    facts.extend(report::results(record));
    facts.extend(report::attempt(record, status.publication.as_ref()));
    facts.extend(report::selection(record));
    facts.extend(report::left_out(record).map(|line| ("snapshot", line)));
    let counted = !run.running && !record.is_withheld();
    if counted {
        let seconds = record.finished_at.duration_since(record.started_at).as_secs_f64();
        let limits = record.limits;
        facts.push(("time", format!("{seconds:.2} s of {} s", limits.wall_clock_seconds)));
        let calls = record.rpc_calls;
        let resets = record.resets.len();
        facts.push((
            "calls",
            format!("{calls} of {}, in {resets} episode(s)", limits.max_rpc_calls),
        ));
    }
    if record.dropped_payloads > 0 {
        let dropped = record.dropped_payloads;
        facts.push(("payloads", format!("{dropped} {}", run.why_absent()?)));
    }
    let Record { enforced, usage, granted, .. } = record;
    let roles = [
        ("evaluator", &enforced.evaluator, &usage.evaluator, &granted.evaluator),
        ("candidate", &enforced.candidate, &usage.candidate, &granted.candidate),
    ];
    for (role, enforced, used, granted) in roles {
        let Some([layers, limits]) = enforced.as_ref().map(report::enforced) else {
            continue;
        };
        facts.extend([(role, format!("jailed by {layers}")), ("", format!("limited to {limits}"))]);
        facts.extend(granted.gpus.iter().map(|gpu| ("", format!("given {gpu}"))));
        facts.extend(counted.then(|| ("", format!("used {}", report::usage(used)))));
    }
    facts.push(("python", format!("{} ({})", record.python.version, record.python.executable)));
    if let Some(runtime) = &record.runtimes.candidate
        && let Some(toolchain) = runtime.own_toolchain()
    {
        let (version, executable) = (&toolchain.version, &toolchain.executable);
        facts.push(("language", format!("{}: {version} ({executable})", runtime.language)));
    }
    let start = match (record.start.warm, &record.start.preloaded[..]) {
        (false, _) => "cold".into(),
        (true, []) => "warm".into(),
        (true, names) => format!("warm, with {}", names.join(", ")),
    };
    facts.push(("start", start));
    facts.extend(report::cold_imports(record).map(|line| ("", line)));
    facts.extend(record.conditions.iter().map(|it| ("conditions", it.id().to_owned())));
    facts.extend((!run.header.is_compact()).then(|| ("files", record.directory.clone())));
    facts.extend(record.transcript_head.clone().map(|head| ("chain", head)));
    Ok(facts)
}

fn faults(record: &Record) -> io::Result<()> {
    let mut out = io::stdout();
    for Fault { episode, seed, kind, detail } in record.faults.iter().take(FAULTS_SHOWN) {
        writeln!(out, "\nFault in episode {episode} (seed {seed}): {kind}")?;
        for line in detail.lines() {
            writeln!(out, "    {}", text::escaped(line))?;
        }
    }
    match report::fault_count(record).saturating_sub(FAULTS_SHOWN as u64) {
        0 => Ok(()),
        more => writeln!(out, "\nThere are {more} more faults; see --json."),
    }
}

fn row(call: &StoredCall) -> Vec<String> {
    let shown = |body: &Option<Body>| {
        text::clipped(&body.as_ref().map_or("(not kept)".into(), plain_text), PAYLOAD_WIDTH)
    };
    let entry = &call.entry;
    let reply = match (entry.fault, &entry.reply) {
        (Some(kind), _) => format!("fault: {kind}"),
        (None, None) => "(none)".into(),
        (None, Some(_)) => shown(&call.reply),
    };
    let episode = match entry.method {
        Method::Handle => entry.episode.to_string(),
        method => method.to_string(),
    };
    vec![entry.index.to_string(), episode, shown(&call.request), reply]
}
