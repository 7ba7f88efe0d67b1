//! `parlatory kernel search`

use std::io;
use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, ValueEnum};
use parlatory_benchmarks::{Protocol, Split};
use parlatory_evaluator::novelty;
use parlatory_evaluator_base::file::read_text;
use parlatory_evaluator_base::{Bundle, PythonOptions};
use parlatory_search::{
    Campaign, Config, Ensemble, Evolution, Objective, RunId, SearchObserver, SearchProgress,
    SearchSettings, SearchSummary, StopReason,
};

use super::inputs::ProtocolFlags;
use super::session::{self, Session};
use super::{leaderboard, number};
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{progress, text};

/// The largest config or context file.
const TEXT_BYTES: u64 = 1 << 20;
const ITERATIONS: usize = 12;
const ROUNDS_PER_ITERATION: usize = 10;

#[derive(Args)]
#[command(group(ArgGroup::new("source").args(["benchmark", "data", "check"]).required(true).multiple(true)))]
pub struct Arguments {
    #[command(flatten)]
    protocol: ProtocolFlags,
    /// A TOML file that names the model [default: the offline script]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Try one tool call with each model of the config, say what is wrong, and make no search
    #[arg(long, requires = "config")]
    check: bool,
    /// What to tell the model about the problem [default: the benchmark's own text]
    #[arg(long, value_name = "FILE")]
    context: Option<PathBuf>,
    /// The archive of train results and conversations [default: the protocol's, in the store]
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    /// One more baseline: linear-demo, or a bundle; it can be repeated
    #[arg(long, value_name = "NAME|BUNDLE")]
    baseline: Vec<PathBuf>,
    /// Resume the search with this id, or begin one under it [default: a new id]
    #[arg(long, value_name = "ID")]
    run_id: Option<RunId>,
    /// How the search is divided into conversations
    #[arg(long, value_enum, default_value_t = Strategy::Conversational)]
    strategy: Strategy,
    /// How many conversations an evolution has [default: 12]
    #[arg(long, value_name = "N")]
    iterations: Option<NonZeroUsize>,
    /// How many replies each of them may take [default: 10, or the config's max_rounds if that is less]
    #[arg(long, value_name = "N")]
    rounds_per_iteration: Option<NonZeroUsize>,
    /// How many replies the whole search may take [default: the config's 20, or all that an evolution has]
    #[arg(long, value_name = "N")]
    max_rounds: Option<NonZeroUsize>,
    /// How many tool calls the whole search may make [default: the config's 100 for each conversation]
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<NonZeroUsize>,
    /// Stop once the whole search has used this many input and output tokens [default: the config's, or no limit]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroU64>,
    /// How far from every known kernel a new one must be; 0 turns the novelty policy off [default: 0.08 where novelty is measured]
    #[arg(long, value_name = "DISTANCE")]
    novelty_threshold: Option<f64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Strategy {
    /// One conversation
    Conversational,
    /// Many short ones, each about a parent from the archive's frontier
    Evolutionary,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    if arguments.check {
        let config = arguments.config()?;
        return check(&Ensemble::new(&config)?, arguments.max_tokens(&config).is_some(), common);
    }
    let host = common.host()?;
    let config = arguments.config()?;
    let models = Ensemble::new(&config)?;
    let baselines = arguments.baseline.iter().map(|name| baseline(name));
    let baselines = baselines.collect::<Result<_>>()?;
    let archive = arguments.archive.as_deref();
    let session = Session::open(&arguments.protocol, archive, Split::Train, common)?;
    let (protocol, archive) = (&session.on_train, &session.archive);
    let settings = arguments.settings(&config, protocol, &models)?;

    let (kernel_runner, jobs) = session.kernel_runner(host, common)?;
    let run_id = arguments.run_id.clone().unwrap_or_else(RunId::random);
    let _lock = session.kernel_store.lock_search(protocol.id(), run_id.as_str())?;
    let campaign = Campaign::open(archive, run_id.clone(), protocol, &settings, &models)?;
    campaign.recover(&kernel_runner)?;
    let start = match campaign.rounds() {
        0 => "begins".to_owned(),
        rounds => format!("resumes after round {rounds}"),
    };
    text::print_stderr(format_args!(
        "The search {run_id} {start}, with {}.\nIts archive is {}.",
        models.names().join(" and "),
        archive.display()
    ));

    let mut scorer =
        session.scorer(&kernel_runner, kernel_runner.suite(protocol, Split::Train, None)?)?;
    scorer.named_baselines = baselines;
    scorer.score_baselines(true, None, &session::progress("scoring the baselines", common))?;

    let bar = progress::bar("searching", settings.max_rounds, common);
    bar.set_position(campaign.rounds() as u64);
    let observer = SearchObserver {
        notify: &|state, message| {
            bar.set_position(state.rounds as u64);
            bar.suspend(|| text::print_stderr(text::escaped(step(&settings, state, message))));
        },
        interrupted: &|| kernel_runner.interrupted(),
    };
    let (summary, candidates) = campaign.run(&mut scorer, archive, jobs, &observer)?;
    drop(bar);

    let status = explain(&summary);
    let shown = if common.json {
        text::print_json(&summary)
    } else {
        leaderboard::print(&scorer, &candidates).and_then(|()| print(&summary))
    };
    status.with_output(shown)
}

fn check(models: &Ensemble, has_token_budget: bool, common: &Common) -> Result {
    let (mut status, mut shown) = (Status::Completed, Ok(()));
    for found in parlatory_search::check(models, has_token_budget) {
        let (model, tokens) = (&found.model, found.usage.total());
        shown = shown.and(match &found.error {
            _ if common.json => text::print_json(&found),
            Some(error) => text::print_line(format_args!("{model}: failed: {error}")),
            None => text::print_line(format_args!(
                "{model}: ok: it made a tool call and took the result, in {tokens} tokens"
            )),
        });
        if !found.ok {
            status = Status::Failed;
        }
    }
    status.with_output(shown)
}

impl Arguments {
    fn config(&self) -> Result<Config> {
        let Some(path) = &self.config else {
            return Ok(Config::default());
        };
        let config = Config::parse(path, &read_text(path, TEXT_BYTES)?)?;
        if config.execution.is_some() {
            text::print_stderr(format_args!(
                "warning: {}: [execution] is ignored; limits come from --policy",
                path.display()
            ));
        }
        Ok(config)
    }

    fn max_tokens(&self, config: &Config) -> Option<u64> {
        self.max_tokens.or(config.campaign.max_tokens).map(NonZeroU64::get)
    }

    fn settings(
        &self,
        config: &Config,
        protocol: &Protocol,
        models: &Ensemble,
    ) -> Result<SearchSettings> {
        let or = |flag: Option<NonZeroUsize>, default| flag.map_or(default, NonZeroUsize::get);
        let budget = &config.campaign;
        let (rounds, calls) = (budget.max_rounds.get(), budget.max_tool_calls.get());
        let evolution = match (self.strategy, self.iterations.or(self.rounds_per_iteration)) {
            (Strategy::Evolutionary, _) => Some(Evolution {
                iterations: or(self.iterations, ITERATIONS),
                rounds_per_iteration: or(
                    self.rounds_per_iteration,
                    rounds.min(ROUNDS_PER_ITERATION),
                ),
                tool_calls_per_iteration: calls,
            }),
            (Strategy::Conversational, None) => None,
            (Strategy::Conversational, Some(_)) => {
                let message =
                    "--iterations and --rounds-per-iteration need --strategy evolutionary";
                return Err(Failure::usage(message));
            }
        };
        let iterations = evolution.map_or(1, |it| it.iterations);
        let rounds = evolution.map_or(rounds, |it| it.rounds_per_iteration);
        let context =
            self.context.as_deref().map(|path| read_text(path, TEXT_BYTES)).transpose()?;
        Ok(SearchSettings {
            evolution,
            max_rounds: or(self.max_rounds, rounds.saturating_mul(iterations)),
            max_tool_calls: or(self.max_tool_calls, calls.saturating_mul(iterations)),
            max_tokens: self.max_tokens(config),
            objective: self.objective(protocol, models)?,
            seed: budget.seed,
            context: context.or(protocol.context().map(str::to_owned)),
        })
    }

    fn objective(&self, protocol: &Protocol, models: &Ensemble) -> Result<Objective> {
        let applies = !protocol.novelty_dimensions().is_empty() && !models.is_offline();
        let novelty_threshold = match self.novelty_threshold {
            None => applies.then_some(novelty::THRESHOLD),
            Some(0.0) => None,
            Some(0.0..=2.0) if applies => self.novelty_threshold,
            Some(0.0..=2.0) => {
                return Err(Failure::usage(
                    "--novelty-threshold needs a model, and a built-in benchmark with episodes",
                ));
            }
            Some(_) => return Err(Failure::usage("--novelty-threshold must be from 0 to 2")),
        };
        Ok(Objective { novelty_threshold })
    }
}

fn baseline(name: &Path) -> Result<Bundle> {
    match name.to_str() {
        Some("linear-demo") => Ok(parlatory_search::linear_demo()),
        _ => Ok(Bundle::load(name, &PythonOptions::default())?),
    }
}

fn step(settings: &SearchSettings, state: &SearchProgress, message: &str) -> String {
    let iteration = settings.evolution.map_or(String::new(), |evolution| {
        format!("iteration {}/{}, ", state.current_iteration, evolution.iterations)
    });
    let best = state.best.as_ref().map(|best| number(best.search_score));
    format!(
        "[{iteration}round {}/{}, {} tokens, best {}] {message}",
        state.rounds,
        settings.max_rounds,
        state.usage.total(),
        best.as_deref().unwrap_or("none")
    )
}

/// Says what went wrong, and how to resume if the search stopped early.
fn explain(summary: &SearchSummary) -> Status {
    let mut status = Status::Completed;
    if let Some(last) = summary.failed_replies.last() {
        let mut level = "warning";
        if summary.progress.best.is_none() {
            (level, status) = ("error", Status::Failed);
        }
        let count = text::count(summary.failed_replies.len() as u64, "conversation");
        let last = text::escaped(last);
        text::print_stderr(format_args!("{level}: {last} ({count} ended without an answer)"));
    }
    let why = match &summary.stop {
        StopReason::Finished if summary.progress.tool_calls == 0 => {
            text::print_stderr("warning: the model called no tool; add --check to see why");
            return status;
        }
        StopReason::Finished => return status,
        StopReason::MaxRounds => "Its rounds are used up; raise --max-rounds.",
        StopReason::MaxToolCalls => "Its calls are used up; raise --max-tool-calls.",
        StopReason::MaxTokens => "Its tokens are used up; raise --max-tokens.",
        StopReason::Refusal
        | StopReason::ContentFilter
        | StopReason::EmptyReply
        | StopReason::IncompleteReply => "Try again, or name another model.",
        StopReason::Interrupted => {
            status = Status::Failed;
            "It was interrupted."
        }
        StopReason::ModelError { error } => {
            text::print_stderr(format_args!("error: {}", text::escaped(error)));
            status = Status::Failed;
            "The model gave no usable reply."
        }
    };
    text::print_stderr(format_args!(
        "The search has stopped. {why} The same command with --run-id {} goes on.",
        summary.run_id
    ));
    status
}

fn print(summary: &SearchSummary) -> io::Result<()> {
    let state = &summary.progress;
    let mut out = io::stdout();
    writeln!(out)?;
    if !summary.final_message.trim().is_empty() {
        let said = super::quoted("The model", summary.final_message.trim());
        writeln!(out, "{said}")?;
    }
    writeln!(
        out,
        "The search {} took {} round(s), {} tool call(s), {} input and {} output tokens.",
        summary.run_id,
        state.rounds,
        state.tool_calls,
        state.usage.input_tokens,
        state.usage.output_tokens
    )?;
    let Some(best) = &state.best else {
        return writeln!(out, "No kernel of it was accepted.");
    };
    let penalised = if best.search_score < best.score {
        format!(", or {} after its novelty penalty", number(best.search_score))
    } else {
        String::new()
    };
    let (name, id, score) = (&best.name, &best.candidate_id, number(best.score));
    writeln!(out, "Its best kernel is {name} ({id}), with the score {score}{penalised}.")
}
