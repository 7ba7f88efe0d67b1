//! What the novelty policy asks of a submission.

use parlatory_evaluator_base::bundle::NOTES;
use parlatory_evaluator_base::{Bundle, Contract};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ToolError, ToolResult, Tools};

pub const NICHES: [&str; 7] = [
    "input_geometry",
    "spectral_periodic",
    "feature_projection",
    "additive_interaction",
    "multiresolution_local",
    "residual_composite",
    "open_ended",
];

// A bundle's notes after its rationale. The comments are written for the model.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Formulation {
    /// The formula of k(x, x').
    mathematical_form: String,
    /// Why it is positive semidefinite.
    psd_argument: String,
    /// What is new in it.
    novelty_claim: String,
    closest_known_kernel: String,
    /// How it should predict, and guide an optimiser.
    expected_bo_behavior: String,
    #[schemars(extend("enum" = NICHES))]
    construction_niche: String,
    /// Why it is not a known kernel in other words.
    equivalence_analysis: String,
    /// Which parameters are worth tuning.
    optimized_parameters: String,
    /// How its scales suit the range of the inputs.
    domain_scale_analysis: String,
    /// What it does about an input that does not matter.
    irrelevant_coordinate_mechanism: String,
    /// How inputs interact in it.
    cross_coordinate_mechanism: String,
    /// A result that would show the idea to be wrong.
    falsification_test: String,
    /// How its number of features grows with the dimension.
    feature_growth: String,
    expected_conditioning: String,
}

impl Tools<'_, '_> {
    pub(super) fn propose(&mut self, formulation: &Formulation) -> ToolResult {
        let texts = json!(formulation);
        let mut problems = Vec::new();
        for (key, limit) in NOTES {
            match texts[key].as_str() {
                Some(text) if text.trim().is_empty() => problems.push(format!("{key}: is blank")),
                Some(text) if text.chars().count() > limit => {
                    problems.push(format!("{key}: shorten it to {limit} characters"));
                }
                _ => {}
            }
        }
        if !NICHES.contains(&formulation.construction_niche.as_str()) {
            let niches = NICHES.join(", ");
            problems.push(format!("construction_niche: must be one of {niches}"));
        }
        match problems[..] {
            [] => Ok(json!({"formulation_id": self.archive.add_formulation(&texts)?})),
            _ => Err(problems.join("; ").into()),
        }
    }

    /// The notes that a submission must have.
    pub(super) fn notes(&self, formulation_id: &str) -> Result<Value, ToolError> {
        let missing =
            "formulation_id: must be an id that propose_formulation gave; call that first";
        Ok(self.archive.formulation(formulation_id)?.ok_or(missing.to_owned())?)
    }
}

pub fn check(bundle: &Bundle, parents: &[Bundle]) -> Result<(), ToolError> {
    if bundle.contract == Contract::Closure {
        let why = "contract: a closure only combines known kernels; use another contract";
        return Err(why.to_owned().into());
    }
    let is_same =
        |parent: &&Bundle| parent.contract == bundle.contract && code(parent).eq(code(bundle));
    match parents.iter().find(is_same) {
        Some(parent) => Err(format!(
            "source: it is that of its parent {}, and other parameters make no new kernel; \
             change the construction",
            parent.candidate_id()
        )
        .into()),
        None => Ok(()),
    }
}

/// The lines that are neither blank nor a comment.
fn code(bundle: &Bundle) -> impl Iterator<Item = &str> {
    let lines = bundle.source.lines().map(str::trim_end);
    lines.filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'))
}
