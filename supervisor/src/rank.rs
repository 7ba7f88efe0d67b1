//! `parlatory rank` and `parlatory freeze`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use parlatory_contract::Contract;
use parlatory_record::Plane;
use parlatory_task::TaskContext;
use parlatory_task::final_plane::{self, FreezeChoice};
use parlatory_task::ranking::{ConditionSet, Exclusion, RankedRun, Ranking};
use serde_json::{Map, Value};

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::{report, text};

#[derive(Args)]
pub struct Rank {
    /// A directory with an evaluate.py, and perhaps a task_contract.json
    task: PathBuf,
    /// Print CSV, with a column for each metric
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Rank the runs under these conditions, by the id that `rank` prints [default: the present ones]
    #[arg(long, value_name = "ID")]
    conditions: Option<String>,
}

#[derive(Args)]
pub struct Freeze {
    /// A directory with an evaluate.py, and perhaps a task_contract.json
    task: PathBuf,
    /// A program directory, or one source file [default: the best correct one in `rank`]
    program: Option<PathBuf>,
    /// Freeze the snapshot that this search run used
    #[arg(long, conflicts_with = "program")]
    run: Option<String>,
    /// Take the best program under these conditions, by the id that `rank` prints
    #[arg(long, value_name = "ID", conflicts_with_all = ["program", "run"])]
    conditions: Option<String>,
}

pub fn rank(arguments: &Rank, common: &Common) -> Result {
    let context = open(&arguments.task, common)?;
    let ranking = Ranking::of(&context, arguments.conditions.as_deref())?;
    let contract = &context.task.contract;
    let notes = notes(&ranking, contract);
    if arguments.csv {
        print_csv(&ranking.runs, &metric_names(&ranking.runs, contract))?;
    } else if common.json {
        ranking.runs.iter().try_for_each(text::print_json)?;
    } else {
        print_table(&ranking.runs)?;
        writeln!(io::stdout(), "\n{}", notes.join("\n"))?;
        return Ok(Status::Completed);
    }
    notes.iter().for_each(text::print_stderr);
    Ok(Status::Completed)
}

pub fn freeze(arguments: &Freeze, common: &Common) -> Result {
    let context = open(&arguments.task, common)?;
    let choice = match (&arguments.program, &arguments.run) {
        (Some(path), _) => FreezeChoice::Program(path),
        (_, Some(id)) => FreezeChoice::Run(id),
        _ => FreezeChoice::Best,
    };
    context.register_candidates(arguments.program.as_slice())?;
    let ranking = Ranking::of(&context, arguments.conditions.as_deref())?;
    let frozen = final_plane::freeze(&context, &ranking, choice)?;
    if matches!(choice, FreezeChoice::Best) {
        let left_out = ranking.other_sets.iter().map(|set| format!("Left out: {}", other_set(set)));
        ranked_set(&ranking).into_iter().chain(left_out).for_each(text::print_stderr);
    }
    if let Some(warning) = frozen.warning() {
        text::print_stderr(warning);
    }
    if common.json {
        text::print_json(&frozen)?;
    } else {
        let mut facts = vec![("frozen", frozen.program), ("digest", frozen.program_digest)];
        facts.extend(frozen.search_run.map(|id| ("search", format!("correct in run {id}"))));
        report::print_facts(facts)?;
    }
    Ok(Status::Completed)
}

fn open(path: &Path, common: &Common) -> Result<TaskContext> {
    let task = common.search_task(path)?;
    let policy = common.policy()?;
    let store = common.store()?;
    // Nothing is run, so a host that lacks the task's Python can still rank.
    let interpreter = common.interpreter(Some(&task.dir)).ok();
    let context = TaskContext::new(&store, &policy, task, path, interpreter.as_ref(), None)?;
    Ok(context)
}

/// A simple task declares none.
fn metric_names(runs: &[RankedRun], contract: &Contract) -> Vec<String> {
    let mut names = contract.plane(Plane::Search).metrics.clone();
    for run in runs.iter().filter(|_| contract.simple.is_some()) {
        let own: Map<_, _> = serde_json::from_str(run.metrics.get()).unwrap_or_default();
        let new: Vec<_> = own.into_iter().map(|it| it.0).filter(|it| !names.contains(it)).collect();
        names.extend(new);
    }
    names
}

fn notes(ranking: &Ranking, contract: &Contract) -> Vec<String> {
    let in_other_sets = ranking.other_sets.iter().map(|set| set.runs as u64);
    let left_out: u64 = ranking.left_out.values().copied().chain(in_other_sets).sum();
    let mut notes = vec![format!("{} ranked, {left_out} left out", ranking.runs.len())];
    notes.extend(ranking.other_sets.iter().map(|set| format!("  {}", other_set(set))));
    for (&reason, count) in &ranking.left_out {
        let mut note = format!("  {count} {reason}");
        if let (Exclusion::Changed, Some(files)) = (reason, &ranking.changed_files) {
            note += &format!(" (the last differs in {files})");
        }
        notes.push(note);
    }
    notes.extend(ranked_set(ranking));
    if contract.simple.is_some() {
        return notes.iter().map(text::escaped).collect();
    }
    let promotion = &contract.promotion;
    notes.push(format!("Promotion rule: {}", promotion.rule));
    notes.push(if contract.search_is_proxy {
        "Search is only a proxy for the final plane.".into()
    } else {
        "Search is not a proxy, by the contract.".into()
    });
    notes.extend(
        promotion.proxies.iter().map(|(name, omits)| {
            format!("  Search uses {name:?} as a proxy, which omits: {omits}")
        }),
    );
    notes.iter().map(text::escaped).collect()
}

/// Says which conditions were ranked, unless they are the present ones and there are no others.
fn ranked_set(ranking: &Ranking) -> Option<String> {
    let set = ranking.conditions.as_ref()?;
    let hint = match ranking.other_sets[..] {
        [] if set.differences.is_empty() => return None,
        [] => "",
        _ => " --conditions ID takes another set.",
    };
    Some(format!("Ranked under the conditions {}.{hint}", described(set)))
}

fn other_set(set: &ConditionSet) -> String {
    format!("{} under the conditions {}", set.runs, described(set))
}

fn described(set: &ConditionSet) -> String {
    match &set.differences[..] {
        [] => format!("{} (the present ones)", set.id),
        differences => format!("{} ({})", set.id, differences.join(", ")),
    }
}

fn print_table(runs: &[RankedRun]) -> io::Result<()> {
    if runs.is_empty() {
        return writeln!(
            io::stdout(),
            "No completed production runs of this version of the task, under these conditions."
        );
    }
    let row = |run: &RankedRun| {
        vec![
            run.rank.to_string(),
            report::figure(run.score),
            report::yes_or_no(run.correct).into(),
            run.faults.to_string(),
            report::shortened(&run.run_id).into(),
            run.program.clone(),
        ]
    };
    let headings = ["rank", "score", "correct", "faults", "run", "program"];
    Table::print(&headings, &runs.iter().map(row).collect::<Vec<_>>())
}

fn print_csv(runs: &[RankedRun], metrics: &[String]) -> io::Result<()> {
    const COLUMNS: [&str; 7] =
        ["rank", "run_id", "program", "program_digest", "correct", "faults", "started_at"];
    // Real tasks have a metric that is called `correct`.
    let named = metrics.iter().map(|name| {
        if COLUMNS.contains(&name.as_str()) { format!("metrics.{name}") } else { escape_cell(name) }
    });
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(COLUMNS.map(String::from).into_iter().chain(named))?;
    for run in runs {
        let cells = [
            run.rank.to_string(),
            escape_cell(&run.run_id),
            escape_cell(&run.program),
            escape_cell(&run.program_digest),
            run.correct.to_string(),
            run.faults.to_string(),
            run.started_at.to_string(),
        ];
        let values: Value = serde_json::from_str(run.metrics.get())?;
        let value = |name| values.get(name).map(Value::to_string).unwrap_or_default();
        csv.write_record(cells.into_iter().chain(metrics.iter().map(value)))?;
    }
    csv.flush()?;
    // Written here, since the writer's own errors would hide a reader that has merely left.
    io::stdout().write_all(csv.get_ref())
}

/// Text that neither a terminal nor a spreadsheet will obey.
fn escape_cell(cell: &str) -> String {
    if cell.starts_with(['=', '+', '-', '@']) {
        format!("'{}", text::escaped(cell))
    } else {
        text::escaped(cell)
    }
}
