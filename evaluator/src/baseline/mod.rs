//! The standard kernels that a candidate has to beat.
//!
//! Each is a closure bundle that returns a tree from its parameters. They are ours, so the tree is
//! taken directly and no Python runs; from the matrix on, they share the candidates' code.

mod dataset;
mod tuned;

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use crate::benchmark::Suite;
use crate::json::{self, Value};
use crate::verify::{self, Trials};
use crate::{
    Blocks, Bundle, Contract, EvaluationRecord, EvidenceRecord, Failure, Origin, Points, Problem,
    kernel, score,
};

pub(crate) use dataset::for_dataset;
pub use tuned::{Yardsticks, tune};

/// The names of the baselines that were tuned start with this.
const TUNED: &str = "tuned_";

/// Kernaut's text, on which the ids depend.
const SOURCE: &str = "def closure_tree(parameters):\n    return parameters[\"tree\"]\n";

pub type Scored = Vec<(Baseline, EvaluationRecord)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Bundle", try_from = "Bundle")]
pub struct Baseline {
    pub bundle: Bundle,
    tree: Value,
}

impl Baseline {
    fn new(name: &str, tree: Value) -> Self {
        let parameters = Value::Object([("tree".into(), tree.clone())].into());
        Self {
            bundle: Bundle::new(name, Contract::Closure, SOURCE, parameters),
            tree,
        }
    }

    fn of_json(name: &str, tree: &serde_json::Value) -> Self {
        let tree = json::parse(&tree.to_string()).expect("serde_json writes JSON");
        Self::new(name, tree)
    }

    /// Reads an embedded list of names and trees.
    pub(crate) fn list(text: &str) -> Vec<Self> {
        let read = |entry: &Value| {
            let name = entry.required("name", Value::text)?;
            Ok(Self::new(name, entry.required("tree", Ok)?.clone()))
        };
        let list = json::parse(text).and_then(|list| list.each(read));
        list.expect("the embedded lists are valid")
    }

    /// Whether `bundle` only names a tree, as every baseline does.
    pub fn resembles(bundle: &Bundle) -> bool {
        bundle.contract == Contract::Closure && bundle.source == SOURCE
    }

    /// One baseline of each kind is kept. The composites have none.
    pub fn kind(&self) -> Option<&str> {
        self.tree.get("kind")?.text().ok()
    }

    pub fn is_kernauts(&self) -> bool {
        self.kind().is_some() && !self.bundle.name.starts_with(TUNED)
    }

    pub fn gram(&self, x: &Points) -> Result<DMatrix<f64>, Failure> {
        kernel::tree_gram(&self.tree, x).map_err(Failure::candidate)
    }

    pub fn blocks(&self, x: &Points, fitted: usize) -> Result<Blocks, Failure> {
        kernel::tree_blocks(&self.tree, x, fitted).map_err(Failure::candidate)
    }

    pub fn verify(&self, trials: &Trials) -> EvidenceRecord {
        verify::verify(&self.bundle, &[], trials, &mut |x| self.gram(x))
            .expect("only the broker aborts")
    }

    /// `None` if it cannot be fitted to a plain dataset.
    pub fn score(&self, suite: &Suite) -> Option<EvaluationRecord> {
        // Baselines are scored side by side, so each keeps to its own thread.
        let gram = &mut |x: &_, fitted| self.blocks(x, fitted);
        let mut record = score::score(&self.bundle, 2, suite, gram, 0).ok()?;
        record.metadata.origin = Origin::Baseline;
        Some(record)
    }
}

impl From<Baseline> for Bundle {
    fn from(baseline: Baseline) -> Self {
        baseline.bundle
    }
}

impl TryFrom<Bundle> for Baseline {
    type Error = Problem;

    fn try_from(bundle: Bundle) -> Result<Self, Problem> {
        let tree = bundle.parameters.required("tree", Ok)?;
        Ok(Self::new(&bundle.name, tree.clone()))
    }
}

/// The best of each kind, the earliest on a tie, in the order in which the kinds first appear.
pub fn winners<'a>(
    scored: impl IntoIterator<Item = (&'a Baseline, EvaluationRecord)>,
) -> Vec<(&'a Baseline, EvaluationRecord)> {
    let mut winners: Vec<(&Baseline, EvaluationRecord)> = Vec::new();
    for (baseline, record) in scored {
        match (winners.iter_mut()).find(|(other, _)| other.kind() == baseline.kind()) {
            Some(best) if record.score > best.1.score => *best = (baseline, record),
            Some(_) => {}
            None => winners.push((baseline, record)),
        }
    }
    winners
}
