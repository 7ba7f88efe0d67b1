//! The prompts. They are built only from the train suite and its archive.

use std::collections::BTreeSet;

use parlatory_benchmarks::custom::CustomBenchmark;
use parlatory_benchmarks::{Protocol, Suite, SuiteData};
use parlatory_broker::shorten;
use parlatory_evaluator::record::loss;
use serde_json::json;

use crate::tools::{NICHES, Tools};
use crate::{Objective, Result, SearchProgress, SearchSettings, draw};

pub const CUT_OFF: &str = "Your reply was cut off at the limit on tokens. Go on, more briefly.";

const BASELINES_SHOWN: usize = 5;
const FRONTIER_SHOWN: usize = 10;

pub fn system(objective: Objective) -> String {
    let policy = |it: f64| include_str!("novelty.md").replace("THRESHOLD", &it.to_string());
    let policy = objective.novelty_threshold.map(policy).unwrap_or_default();
    include_str!("system.md").to_owned() + &policy
}

/// The first message of a conversation.
pub fn opening(
    settings: &SearchSettings,
    progress: &SearchProgress,
    tools: &Tools<'_, '_>,
) -> Result<String> {
    let (protocol, suite) = (tools.scorer.protocol, &tools.scorer.suite);
    let mut parts: Vec<_> = settings.context.iter().map(|text| text.trim().to_owned()).collect();
    parts.extend([scoring(protocol, suite), verification(protocol)]);

    let baselines = tools.baselines().into_iter().take(BASELINES_SHOWN);
    let line =
        |it: crate::KernelScore| format!("\n- {} ({}): {}", it.name, it.candidate_id, it.score);
    let baselines: String = baselines.map(line).collect();
    parts.push(format!("The best baselines, and their scores:{baselines}"));

    let frontier = tools.frontier()?;
    if !frontier.is_empty() {
        let shown = json!(frontier[..frontier.len().min(FRONTIER_SHOWN)]);
        parts.push(format!("The frontier of the kernels found so far:\n{shown}"));
    }
    let mut rounds = settings.max_rounds - progress.rounds;
    let mut calls = settings.max_tool_calls - progress.tool_calls;
    if let Some(evolution) = settings.evolution {
        calls = calls.min(evolution.tool_calls_per_iteration);
        rounds = rounds.min(evolution.rounds_per_iteration);
        let odds: Vec<_> = (1..=frontier.len()).map(|rank| 1.0 / rank as f64).collect();
        let parent = frontier.get(draw(&odds, settings.seed, progress.iterations));
        parts.push(match parent.and_then(|row| row["candidate_id"].as_str()) {
            None => "Submit one good kernel, for later conversations to build on.".to_owned(),
            Some(id) => format!(
                "Submit one kernel that improves on this one, and name it in `parents`:\n{}",
                tools.describe(id)?
            ),
        });
        if settings.objective.wants_novelty() {
            let niche = NICHES[progress.iterations % NICHES.len()];
            parts.push(format!("This time, try the construction_niche {niche}."));
        }
    }
    parts.push(format!("You have at most {rounds} replies and {calls} tool calls."));
    Ok(parts.join("\n\n"))
}

fn scoring(protocol: &Protocol, suite: &Suite) -> String {
    let mut text = match &suite.data {
        SuiteData::InSample(dataset) => format!(
            "The score is the log marginal likelihood of {} rows, with d = {}. {}",
            dataset.x().count(),
            dataset.x().dimension(),
            if dataset.is_scaled {
                "Each input is scaled to 0..1 and the targets are standardised. A constant, the \
                 kernel's amplitude and the noise are fitted."
            } else {
                "The targets are centred, nothing is scaled, and only the noise is fitted."
            }
        ),
        SuiteData::Episodes(set) => {
            let dimensions: BTreeSet<_> = set.episodes.iter().map(|it| it.x.dimension()).collect();
            let inputs = set.episodes.iter().flat_map(|it| it.x.values()).copied();
            let lowest = inputs.clone().fold(f64::INFINITY, f64::min);
            let highest = inputs.fold(f64::NEG_INFINITY, f64::max);
            format!(
                "The score is minus the mean {} over {} episodes, with d in {dimensions:?} and \
                 inputs from {lowest:.2} to {highest:.2}.",
                loss::title(suite.metric()),
                set.episodes.len()
            )
        }
    };
    if let Some(weight) = suite.worst_weight() {
        text += &format!(" The worst episode's loss, times {weight}, is subtracted too.");
    }
    if !suite.episodes().is_empty() && suite.evaluator().is_none() {
        text += " Each episode fits the kernel's amplitude and the noise, and predicts other rows.";
    }
    if let Some(columns) = protocol.custom().and_then(CustomBenchmark::columns) {
        let inputs = columns.inputs.join(", ");
        let inputs = shorten(&inputs, 2_000);
        text += &format!(" The target is {}. The inputs are {inputs}.", columns.target);
    }
    text
}

fn verification(protocol: &Protocol) -> String {
    let trials = protocol.verification();
    let points = match trials.domain[..] {
        [] => "standard normal points, so it must cope with any real input",
        _ => "points from the inputs' range, its corners included",
    };
    let dimensions: BTreeSet<_> = trials.dimensions.iter().collect();
    format!("A kernel is verified with d in {dimensions:?}, on {points}.")
}
