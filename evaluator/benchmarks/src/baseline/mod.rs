//! The standard kernels that a candidate has to beat. Each is a closure bundle that returns a tree
//! from its parameters.

mod dataset;

pub(crate) use dataset::for_dataset;
use parlatory_evaluator_base::json::{self, Value};
use parlatory_evaluator_base::{Bundle, Contract, InputError};
use serde::{Deserialize, Serialize};

/// The names of the baselines that were tuned start with this.
const TUNED: &str = "tuned_";

/// Kernaut's text, on which the ids depend.
const SOURCE: &str = "def closure_tree(parameters):\n    return parameters[\"tree\"]\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Bundle", try_from = "Bundle")]
pub struct Baseline {
    pub bundle: Bundle,
    tree: Value,
}

impl Baseline {
    pub fn new(name: &str, tree: Value) -> Self {
        let parameters = Value::from_members([("tree", tree.clone())]);
        Self { bundle: Bundle::new(name, Contract::Closure, SOURCE, parameters), tree }
    }

    fn of_json(name: &str, tree: &serde_json::Value) -> Self {
        let tree = json::parse(&tree.to_string()).expect("serde_json writes JSON");
        Self::new(name, tree)
    }

    /// A baseline that is tuned on train, and is in none of Kernaut's lists.
    pub fn tuned(kind: &str, tree: &serde_json::Value) -> Self {
        Self::of_json(&format!("{TUNED}{kind}"), tree)
    }

    pub fn tree(&self) -> &Value {
        &self.tree
    }

    /// Reads an embedded list of names and trees.
    pub fn list(text: &str) -> Vec<Self> {
        let read = |entry: &Value| {
            let name = entry.required("name", Value::text)?;
            Ok(Self::new(name, entry.required("tree", Ok)?.clone()))
        };
        let list = json::parse(text).and_then(|list| list.each(read));
        list.expect("the embedded lists are valid")
    }

    /// Whether `bundle` only names a tree, as every baseline does.
    pub fn has_baseline_source(bundle: &Bundle) -> bool {
        bundle.contract == Contract::Closure && bundle.source == SOURCE
    }

    /// The base kernel's kind, or `None` for a composite. One baseline of each kind is kept.
    pub fn kind(&self) -> Option<&str> {
        self.tree.get("kind")?.text().ok()
    }

    pub fn is_from_kernaut(&self) -> bool {
        self.kind().is_some() && !self.bundle.name.starts_with(TUNED)
    }
}

impl From<Baseline> for Bundle {
    fn from(baseline: Baseline) -> Self {
        baseline.bundle
    }
}

impl TryFrom<Bundle> for Baseline {
    type Error = InputError;

    fn try_from(bundle: Bundle) -> Result<Self, InputError> {
        let tree = bundle.parameters.required("tree", Ok)?;
        Ok(Self::new(&bundle.name, tree.clone()))
    }
}
