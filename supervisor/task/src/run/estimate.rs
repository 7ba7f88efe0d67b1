//! Estimates what a production run will need, from a search run of the same program.

use parlatory_audit::StoredRun;
use parlatory_broker::Resets;
use parlatory_common::Result;
use parlatory_contract::Contract;
use parlatory_record::{Mode, Plane, RunLimits};

pub(crate) struct RunEstimate {
    pub calls: u64,
    seconds: f64,
    /// The start of the search run's id.
    pub basis: String,
    plane: Plane,
    is_simple: bool,
}

impl RunEstimate {
    /// Assumes that an episode of `plane` costs what one of the `search` run did.
    pub fn of(search: &StoredRun, contract: &Contract, plane: Plane) -> Result<Self> {
        let record = &search.record;
        let made = record.resets.len().max(1) as u64;
        // An evaluator that repeats its first seed in search will do so on any plane.
        let repeats = match &search.header.allowed_resets {
            Resets::Declared(seeds) => made.saturating_sub(seeds.len() as u64),
            Resets::Open { .. } => 0,
        };
        let episodes = Self::episodes(search, contract, plane) + repeats;
        let (mut first, mut last) = (None, 0.0);
        for call in search.call_entries() {
            let call = call?;
            first.get_or_insert(call.started_seconds);
            last = call.started_seconds + call.duration_seconds;
        }
        // What comes before the first call does not grow with the episodes.
        let start = first.unwrap_or_default();
        Ok(Self {
            calls: record.rpc_calls.saturating_mul(episodes).div_ceil(made),
            seconds: start + (last - start) * episodes as f64 / made as f64,
            basis: record.run_id.chars().take(10).collect(),
            plane,
            is_simple: contract.simple.is_some(),
        })
    }

    /// A simple task does not say, so it is taken to have as many on each plane.
    pub fn episodes(search: &StoredRun, contract: &Contract, plane: Plane) -> u64 {
        match contract.simple {
            Some(_) => search.record.resets.len().max(1) as u64,
            None => contract.plane(plane).resets(Mode::Production).len() as u64,
        }
    }

    /// The contract's key whose limit it would exceed, and a sentence that starts with "would".
    pub fn exceeded_limit(&self, limits: &RunLimits) -> Option<(String, String)> {
        let (key, need, limit) = if self.calls > limits.max_rpc_calls {
            let limit = format!("the call ceiling is {}", limits.max_rpc_calls);
            let need = format!("{} calls", self.calls);
            (if self.is_simple { "max_rpc_calls" } else { "max_candidate_rpc_calls" }, need, limit)
        } else if self.seconds > limits.wall_clock_seconds {
            let limit = format!("the wall clock is {} s", limits.wall_clock_seconds);
            let need = format!("{:.1} s", self.seconds);
            ("wall_clock_seconds", need, limit)
        } else {
            return None;
        };
        let basis = &self.basis;
        Some((
            format!("{}{}.{key}", if self.is_simple { "" } else { "$.compute." }, self.plane),
            format!("would need about {need} at the rate of search run {basis}, and {limit}"),
        ))
    }
}
