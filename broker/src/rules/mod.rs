//! The rules of a run, as a state machine with no I/O.

#[cfg(test)]
mod tests;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::excerpt::excerpt;
use crate::fault_log::FaultLog;
use crate::{Breach, Death, Fault, FaultKind, Method, Reply, Seed};

/// How much of a death's summary the evaluator gets.
const SUMMARY_BYTES: usize = 2 << 10;

/// What a run allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The most calls that the evaluator may make, resets included.
    pub ceiling: u64,
    pub resets: Resets,
    /// The time limit of a reset.
    pub reset_timeout: Option<Duration>,
    /// The time limit of any other call that the evaluator does not time itself.
    pub call_timeout: Option<Duration>,
    /// The most that an evaluator gets for a call that it does time.
    pub longest_call: Option<Duration>,
    pub on_fault: OnFault,
}

/// The resets that a run allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Resets {
    /// Exactly these seeds in order, and then the first once more if the evaluator wishes.
    Declared(Vec<Seed>),
    /// Up to `limit` resets, each with seed 0.
    Open { limit: u64 },
}

impl Resets {
    fn allowed(&self) -> u64 {
        match self {
            Self::Declared(seeds) => seeds.len() as u64 + u64::from(!seeds.is_empty()),
            Self::Open { limit } => *limit,
        }
    }

    fn check(&self, index: u64, sent: &Seed) -> Result<(), Breach> {
        let allowed = self.allowed();
        if index >= allowed {
            return Err(Breach::SurplusReset { allowed });
        }
        let expected = match self {
            Self::Declared(seeds) => seeds[index as usize % seeds.len()].clone(),
            Self::Open { .. } => Seed::from(0),
        };
        if *sent != expected {
            if matches!(self, Self::Declared(_)) && index + 1 == allowed {
                return Err(Breach::UndeclaredReset { declared: index, sent: sent.clone() });
            }
            return Err(Breach::WrongSeed { index, expected, sent: sent.clone() });
        }
        Ok(())
    }
}

/// What a fault other than an exception costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFault {
    /// The rest of its episode.
    #[default]
    Episode,
    /// The run.
    Void,
}

/// A counted call's place in the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallPosition {
    pub index: u64,
    pub episode: u64,
}

/// The latest episode that a fault has ended.
#[derive(Debug)]
struct LostEpisode {
    episode: u64,
    kind: FaultKind,
    summary: String,
}

/// Applies [`Rules`] to calls as they arrive, and to faults as they happen.
#[derive(Debug)]
pub struct RuleState {
    rules: Rules,
    calls: u64,
    has_executed: bool,
    resets: Vec<Seed>,
    lost: Option<LostEpisode>,
    log: FaultLog,
}

impl RuleState {
    pub fn new(rules: Rules) -> Self {
        let log = FaultLog::default();
        Self { rules, calls: 0, has_executed: false, resets: Vec::new(), lost: None, log }
    }

    /// Counts a call, whether or not it is allowed.
    pub fn admit(
        &mut self,
        method: Method,
        reset: Option<&Seed>,
    ) -> (CallPosition, Result<(), Breach>) {
        let index = self.calls;
        self.calls += 1;
        let allowed = self.check_call(method, reset);
        let episode = self.episodes().saturating_sub(1);
        (CallPosition { index, episode }, allowed)
    }

    fn check_call(&mut self, method: Method, reset: Option<&Seed>) -> Result<(), Breach> {
        let ceiling = self.rules.ceiling;
        if self.calls > ceiling {
            return Err(Breach::Ceiling { ceiling });
        }
        if let Some(seed) = reset {
            self.rules.resets.check(self.episodes(), seed)?;
            self.resets.push(seed.clone());
        }
        self.has_executed |= method == Method::Execute;
        match method {
            Method::Handle if self.resets.is_empty() => Err(Breach::CallBeforeReset),
            Method::Interact if !self.has_executed => Err(Breach::NoProcess),
            _ => Ok(()),
        }
    }

    fn episodes(&self) -> u64 {
        self.resets.len() as u64
    }

    /// The time that the candidate has for a call.
    pub fn time_limit(&self, is_reset: bool, asked: Option<Duration>) -> Option<Duration> {
        if is_reset {
            self.rules.reset_timeout
        } else {
            let longest = self.rules.longest_call.unwrap_or(Duration::MAX);
            asked.map(|asked| asked.min(longest)).or(self.rules.call_timeout)
        }
    }

    /// Records an exception, which the episode survives, and gives the call's reply.
    pub fn raised(&mut self, episode: u64, message: String, traceback: &str) -> Reply {
        let kind = FaultKind::Exception;
        let detail = if traceback.is_empty() { &message } else { traceback };
        self.log.add(episode, &self.resets[episode as usize], kind, detail);
        Reply::Fault { kind, message }
    }

    /// Records the end of an episode and gives the call's reply. The first cause wins.
    pub fn lose(&mut self, episode: u64, death: &Death) -> Reply {
        if let Some(reply) = self.already_lost(episode) {
            return reply;
        }
        let kind = death.kind;
        let summary = excerpt(&death.summary, SUMMARY_BYTES);
        self.log.add(episode, &self.resets[episode as usize], kind, &death.detail);
        let message = summary.clone();
        self.lost = Some(LostEpisode { episode, kind, summary });
        Reply::Fault { kind, message }
    }

    /// The reply to any further call in `episode`, if a fault has ended it.
    pub fn already_lost(&self, episode: u64) -> Option<Reply> {
        let lost = self.lost.as_ref().filter(|lost| lost.episode == episode)?;
        let message = format!("{} (earlier in this episode; reset required)", lost.summary);
        Some(Reply::Fault { kind: lost.kind, message })
    }

    /// The fault that voids the run, if there is one.
    pub fn void(&self) -> Option<&Fault> {
        if self.rules.on_fault != OnFault::Void {
            return None;
        }
        self.log.faults.iter().find(|fault| fault.kind != FaultKind::Exception)
    }

    /// What the evaluator has yet to do.
    pub fn unmet(&self) -> Option<Breach> {
        match &self.rules.resets {
            _ if self.calls == 0 => Some(Breach::NoCall),
            // A reset would load a program that is meant to be run whole.
            _ if self.has_executed && self.resets.is_empty() => None,
            Resets::Declared(seeds) if self.resets.len() < seeds.len() => {
                Some(Breach::MissingResets { made: self.episodes(), declared: seeds.len() as u64 })
            }
            _ => None,
        }
    }

    /// The count of calls, and the accepted seeds.
    pub fn calls_and_resets(&self) -> (u64, &[Seed]) {
        (self.calls, &self.resets)
    }

    /// The same, and the faults.
    pub(crate) fn finish(self) -> (u64, Vec<Seed>, FaultLog) {
        (self.calls, self.resets, self.log)
    }
}
