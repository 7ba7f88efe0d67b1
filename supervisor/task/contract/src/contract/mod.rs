//! `task_contract.json`: its schema, and the part of it that a run needs.

mod compute;
mod digest;
mod list;
mod metrics;
mod protocol;
mod provenance;
mod simple;

use std::path::Path;

use list::List;
use parlatory_broker::Seed;
use parlatory_common::Problem;
use parlatory_common::safe_dir::check_size;
use parlatory_record::{Compute, Mode, Plane};
use parlatory_store::ResultFile;
use parlatory_store::results::Results;
pub use protocol::Promotion;
use protocol::Resets;
pub use provenance::{Artifact, Artifacts, is_name, is_path};
pub use simple::SimpleTerms;

use crate::json::{Field, Object, Validator};
use crate::results;

pub const BASELINE: &str = "program_0";
pub const CONTRACT_FILE: &str = "task_contract.json";
pub const MAX_CONTRACT_BYTES: u64 = 2 << 20;
pub const STATEMENT_FILE: &str = "task.md";
pub const CAPTURE_FILE: &str = "capture.py";

/// A contract that has passed every schema rule.
#[derive(Clone, Debug)]
pub struct Contract {
    /// Set if the task has no contract of its own.
    pub simple: Option<SimpleTerms>,
    /// The name of a directory of public files that evaluators may read.
    pub public_artifact_bundle: Option<String>,
    /// How the program for the final plane is to be chosen.
    pub promotion: Promotion,
    /// Whether search measures only a stand-in for what the final plane does.
    pub search_is_proxy: bool,
    pub statement_sha256: Option<String>,
    pub artifacts: Artifacts,
    /// Each dependency's JSON path, and its `name==version`.
    pub dependencies: Vec<(String, String)>,
    search: PlaneContract,
    r#final: PlaneContract,
}

/// What a contract says about one plane.
#[derive(Clone, Debug)]
pub struct PlaneContract {
    /// The names of the metrics, in the contract's order.
    pub metrics: Vec<String>,
    /// What a run may use.
    pub compute: Compute,
    resets: Resets,
    /// Covers the values in the contract that bear on this plane.
    pub digest: String,
}

impl PlaneContract {
    /// The declared reset sequence. It is never empty.
    pub fn resets(&self, mode: Mode) -> &[Seed] {
        match mode {
            Mode::Production | Mode::Qualification => &self.resets.production,
            Mode::Smoke => &self.resets.smoke,
        }
    }
}

impl Contract {
    /// Applies the schema rules. Loading a task also checks the disk.
    pub fn parse(bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        check_size(CONTRACT_FILE, bytes.len() as u64, MAX_CONTRACT_BYTES).map_err(|p| vec![p])?;
        match Self::salvage(Path::new(CONTRACT_FILE), bytes) {
            (contract, problems) if problems.is_empty() => Ok(contract),
            (_, problems) => Err(problems),
        }
    }

    /// The contract's terms for one plane.
    pub fn plane(&self, plane: Plane) -> &PlaneContract {
        match plane {
            Plane::Search => &self.search,
            Plane::Final => &self.r#final,
        }
    }

    /// The file that evaluates on `plane`.
    pub fn evaluator(&self, plane: Plane) -> &'static str {
        self.simple.map_or(plane, |_| Plane::Search).evaluator()
    }

    /// The resets that a run allows.
    pub fn resets(&self, plane: Plane, mode: Mode) -> parlatory_broker::Resets {
        let terms = self.plane(plane);
        match self.simple {
            Some(_) => parlatory_broker::Resets::Open { limit: terms.compute.max_calls },
            None => parlatory_broker::Resets::Declared(terms.resets(mode).to_vec()),
        }
    }

    /// Applies the rules for result files. A simple task has whatever metrics it gives.
    pub fn results(
        &self,
        files: &[ResultFile],
        plane: Plane,
        mode: Mode,
    ) -> Result<Results, String> {
        match self.simple {
            Some(_) => results::validate(files, &results::metric_names(files), plane, mode),
            None => results::validate(files, &self.plane(plane).metrics, plane, mode),
        }
    }

    /// The paths of the files that make up the task, and so are trusted.
    pub fn own_files(&self) -> impl Iterator<Item = &Path> {
        let declared = self.artifacts.list.iter().map(|it| it.path.as_str());
        declared
            .chain([CONTRACT_FILE, STATEMENT_FILE, CAPTURE_FILE])
            .chain(Plane::BOTH.map(|plane| plane.evaluator()))
            .map(Path::new)
    }

    /// The path and the SHA-256 of each of a plane's resources.
    pub fn resources(&self, plane: Plane) -> impl Iterator<Item = (&str, &str)> {
        self.artifacts
            .list
            .iter()
            .filter(move |it| Path::new(&it.path).starts_with(plane.resources()))
            .map(|it| (it.path.as_str(), it.sha256.as_deref().unwrap_or_default()))
    }

    /// The paths that the task format keeps from the evaluator of `plane`.
    pub fn hidden_from(&self, plane: Plane) -> impl Iterator<Item = &Path> {
        let other = plane.other();
        let helpers = self
            .artifacts
            .list
            .iter()
            .filter(move |artifact| plane == Plane::Final && artifact.search_helper)
            .map(|artifact| artifact.path.as_str());
        let fixed = [other.evaluator(), other.resources(), BASELINE];
        let fixed = fixed.into_iter().filter(move |it| *it != self.evaluator(plane));
        fixed.chain(helpers).map(Path::new)
    }

    /// Reads as much as can be read, so that a broken contract can still be checked against the
    /// disk. If there are problems, the contract has gaps and must not be used for a run.
    pub fn salvage(file: &Path, bytes: &[u8]) -> (Self, Vec<Problem>) {
        let validator = Validator::new(file);
        let contract = read(&validator.root(bytes));
        (contract, validator.into_problems())
    }
}

fn read(root: &Field) -> Contract {
    let json = root.json().unwrap_or_default();
    let root = root.object(&[
        "schema_version",
        "canonical_task",
        "method",
        "candidate",
        "evaluators",
        "resources",
        "data",
        "metrics",
        "upstream",
        "provenance",
        "compute",
        "protocol",
        "feedback",
        "publication",
    ]);
    let version = root.get("schema_version");
    let number = version.parse::<f64>();
    version.require(number.filter(|&number| number == 1.0), "1");

    let statement = root.get("canonical_task").object(&["path", "sha256"]);
    statement.get("path").exactly(STATEMENT_FILE);
    let statement_sha256 = provenance::sha256(&statement.get("sha256"));

    check_method(&root);
    let public_artifact_bundle = read_layout(&root);
    let [search_metrics, final_metrics] = metrics::read(&root.get("data"), &root.get("metrics"));
    let (artifacts, dependencies) =
        provenance::read(&root.get("provenance"), &root.get("upstream"));

    let compute = root.get("compute").object(&["search", "final"]);
    let search_compute = compute::read(&compute.get("search"));
    let final_compute = compute::read(&compute.get("final"));
    let ceilings = [search_compute.max_calls, final_compute.max_calls];
    let ([search_resets, final_resets], promotion) =
        protocol::read(&root.get("protocol"), ceilings);
    let search_is_proxy = read_disclosure(&root);
    let terms = |plane, metrics, compute, resets| PlaneContract {
        metrics,
        compute,
        resets,
        digest: digest::of_plane(json, plane),
    };

    Contract {
        simple: None,
        public_artifact_bundle,
        promotion,
        search_is_proxy,
        statement_sha256,
        artifacts,
        dependencies,
        search: terms(Plane::Search, search_metrics, search_compute, search_resets),
        r#final: terms(Plane::Final, final_metrics, final_compute, final_resets),
    }
}

fn check_method(root: &Object) {
    let method = root.get("method").object(&["class", "description"]);
    method.get("class").text();
    method.get("description").text();

    let candidate = root.get("candidate");
    let candidate = candidate.object(&["interface", "editable_paths"]);
    candidate.get("interface").exactly("python_rpc_v1:handle");
    let editable = |item: &Field| {
        let path = provenance::path(item)?;
        let inside = path.split('/').next() == Some(BASELINE);
        item.require(inside.then_some(path), "a path under program_0")
    };
    List::non_empty(&candidate.get("editable_paths"), editable).unique();
}

/// Checks the fixed names of the task's parts, and returns that of its artifact bundle.
fn read_layout(root: &Object) -> Option<String> {
    let evaluators = root.get("evaluators").object(&["search", "final"]);
    let resources = root.get("resources");
    let resources = resources.object(&["search_root", "final_root", "public_artifact_bundle"]);
    for plane in Plane::BOTH {
        evaluators.get(&plane.to_string()).exactly(plane.evaluator());
        resources.get(&format!("{plane}_root")).exactly(plane.resources());
    }
    let bundle = resources.get("public_artifact_bundle").unless_null();
    bundle.string(
        "null, or up to 128 letters, digits and ._- that start with a letter or digit",
        |name| name.len() <= 128 && provenance::is_name(name, "._-"),
    )
}

/// Returns whether search is only a proxy.
fn read_disclosure(root: &Object) -> bool {
    let feedback = root.get("feedback");
    let feedback = feedback.object(&["search_visible", "final_sealed"]);
    let visible = List::texts(&feedback.get("search_visible"));
    List::texts(&feedback.get("final_sealed")).disjoint_from(&visible);

    let publication = root.get("publication").object(&[
        "search_is_proxy",
        "requires_final_evaluation",
        "required_evidence",
    ]);
    let search_is_proxy = publication.get("search_is_proxy").boolean();
    publication.get("requires_final_evaluation").boolean();
    List::texts(&publication.get("required_evidence"));
    search_is_proxy == Some(true)
}
