//! The tools as a model sees them. The comments on the arguments are written for it.

use parlatory_evaluator_base::Contract;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::novelty::Formulation;
use crate::Objective;

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
}

pub type Object = Map<String, Value>;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    /// A letter, then letters, digits, _ or -.
    pub name: String,
    #[schemars(extend("enum" = Contract::ALL))]
    pub contract: String,
    /// Python that defines the contract's function.
    pub source: String,
    #[serde(default)]
    pub parameters: Object,
    /// The ids of the candidates that it builds on.
    #[serde(default)]
    pub parents: Vec<String>,
    #[serde(default)]
    pub rationale: String,
    /// From propose_formulation.
    #[serde(default)]
    pub formulation_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StageDraft {
    pub name: String,
    #[schemars(extend("enum" = Contract::ALL))]
    pub contract: String,
    pub source: String,
    #[serde(default)]
    pub initial_parameters: Object,
    /// Maps each of 1 to 12 dotted paths to {"type": "float" or "int", "scale": "linear" or "log", "lower", "upper"}, or to {"type": "categorical", "choices"}.
    pub parameter_space: Object,
    #[serde(default)]
    pub parents: Vec<String>,
    #[serde(default)]
    pub rationale: String,
    /// From propose_formulation.
    #[serde(default)]
    pub formulation_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CandidateArgument {
    pub candidate_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DraftArgument {
    pub draft_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WithParameters {
    pub draft_id: String,
    /// Laid over the initial ones, key by key.
    #[serde(default)]
    pub parameters: Object,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Optimize {
    pub draft_id: String,
    /// How many trials. Leave it out for the benchmark's own number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "usize")]
    pub budget: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    pub view: View,
    #[schemars(range(min = 1, max = Query::MAX_LIMIT))]
    pub limit: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Recent,
    Frontier,
}

impl Query {
    pub const MAX_LIMIT: usize = 100;
}

impl Default for Query {
    fn default() -> Self {
        Self { view: View::Recent, limit: 20 }
    }
}

pub fn offered(objective: Objective) -> Vec<Tool> {
    let mut tools = vec![
        tool::<Submit>("submit_candidate", "Verify a kernel, score it on train and archive it."),
        tool::<CandidateArgument>(
            "verify_candidate",
            "Show the checks that a candidate went through.",
        ),
        tool::<CandidateArgument>(
            "evaluate_candidate",
            "Show a candidate's loss on each group of episodes, beside the best baseline's.",
        ),
        tool::<CandidateArgument>(
            "inspect_candidate",
            "Show the source, parameters and notes of a candidate or a baseline.",
        ),
        tool::<Query>(
            "query_archive",
            "List the newest kernels, or those that no other beats on both score and time.",
        ),
        tool::<StageDraft>(
            "stage_candidate",
            "Make a draft: a kernel whose parameters are to be tuned before it is submitted.",
        ),
        tool::<DraftArgument>(
            "verify_staged_candidate",
            "Verify and score a draft at its initial parameters.",
        ),
        tool::<WithParameters>(
            "evaluate_parameters",
            "Score a draft at parameters of your choice.",
        ),
        tool::<Optimize>(
            "optimize_parameters",
            "Score a draft at points spread over its parameter space, and show the best.",
        ),
        tool::<WithParameters>(
            "submit_staged_candidate",
            "Submit a draft, with the parameters of its best trial unless you give some.",
        ),
    ];
    if objective.wants_novelty() {
        tools.push(tool::<Formulation>(
            "propose_formulation",
            "State a kernel's mathematics. Every submission and draft needs the id that this gives.",
        ));
        return tools;
    }
    for tool in &mut tools {
        let properties = tool.schema["properties"].as_object_mut();
        properties.and_then(|all| all.shift_remove("formulation_id"));
    }
    tools
}

fn tool<T: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    Tool { name, description, schema: json!(schema) }
}
