//! Kernaut's EvidenceRecord: the checks that a bundle went through, and the tier they earn it.

use jiff::Timestamp;
use parlatory_evaluator_base::{Bundle, Contract};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// 0: it runs. 1: its matrices were valid when tried. 2: it keeps its contract too.
pub type Tier = u8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvidenceRecord {
    /// Like the contract and the digest, `None` only for a file that is not a bundle.
    pub candidate_id: Option<String>,
    pub tier: Option<Tier>,
    pub accepted: bool,
    pub checks: Vec<Check>,
    pub contract: Option<Contract>,
    pub implementation_digest: Option<String>,
    #[serde(serialize_with = "microseconds")]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: CheckName,
    pub passed: bool,
    /// It may quote the candidate.
    pub detail: String,
    pub metrics: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckName {
    SourceShape,
    Execution,
    RandomizedPsd,
    ContractWrapper,
    ContractConformance,
    ContractInterpreter,
    // The rest are ours, and appear only when they fail.
    BundleFormat,
    Scoring,
    ScoringRecheck,
    SecretEpisodes,
    Run,
}

impl CheckName {
    /// The tier of a bundle whose last check this is.
    fn tier(self) -> Option<Tier> {
        match self {
            Self::BundleFormat | Self::Run | Self::SourceShape | Self::Execution => None,
            Self::RandomizedPsd => Some(0),
            Self::ContractInterpreter => Some(2),
            _ => Some(1),
        }
    }
}

impl std::fmt::Display for CheckName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Check {
    pub fn new(name: CheckName, passed: bool, detail: impl Into<String>) -> Self {
        Self { name, passed, detail: detail.into(), metrics: Map::new() }
    }

    pub(crate) fn with(mut self, metric: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metrics.insert(metric.into(), value.into());
        self
    }
}

impl EvidenceRecord {
    /// Evidence that starts with `first`. `bundle` is `None` if its file could not be read.
    pub fn new(bundle: Option<&Bundle>, first: Check) -> Self {
        let mut evidence = Self {
            candidate_id: bundle.map(Bundle::candidate_id),
            tier: None,
            accepted: false,
            checks: Vec::new(),
            contract: bundle.map(|bundle| bundle.contract),
            implementation_digest: bundle.map(|b| hex::encode(Sha256::digest(&b.source))),
            created_at: Timestamp::now(),
        };
        evidence.add(first);
        evidence
    }

    /// Adds a check, and says whether it passed.
    pub fn add(&mut self, check: Check) -> bool {
        self.tier = check.name.tier();
        self.accepted = check.name == CheckName::ContractInterpreter;
        let passed = check.passed;
        self.checks.push(check);
        passed
    }

    /// The failed check that prevents scoring, if any. The `unverified` contract does not.
    pub fn rejection(&self) -> Option<&Check> {
        let bars = |check: &&Check| !check.passed && check.name != CheckName::ContractWrapper;
        self.checks.iter().find(bars)
    }
}

/// Python's timestamps have microsecond precision.
pub(crate) fn microseconds<S: Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{time:.6}"))
}
