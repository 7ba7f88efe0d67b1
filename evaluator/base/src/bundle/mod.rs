//! A kernel candidate's JSON file, in Kernaut's format, and its id.

mod python;

use std::path::Path;

use jiff::Timestamp;
pub use python::PythonOptions;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Result;
use crate::json::{self, Value};
use crate::{Contract, FileError, InputError, file, limits};

const NAME_LENGTH: usize = 80;
const SOURCE_LENGTH: usize = 100_000;

/// The free-text fields and their maximum lengths. No score depends on them.
pub const NOTES: [(&str, usize); 15] = [
    ("rationale", 10_000),
    ("mathematical_form", 20_000),
    ("psd_argument", 10_000),
    ("novelty_claim", 10_000),
    ("closest_known_kernel", 2_000),
    ("expected_bo_behavior", 5_000),
    ("construction_niche", 200),
    ("equivalence_analysis", 5_000),
    ("optimized_parameters", 5_000),
    ("domain_scale_analysis", 5_000),
    ("irrelevant_coordinate_mechanism", 5_000),
    ("cross_coordinate_mechanism", 5_000),
    ("falsification_test", 5_000),
    ("feature_growth", 1_000),
    ("expected_conditioning", 2_000),
];

/// Whether a kernel is one of our baselines. The `origin` in a bundle file is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Discovered,
    Baseline,
}

/// A kernel candidate. It is serialised as its canonical text, without the notes and the time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bundle {
    pub name: String,
    pub contract: Contract,
    /// Python. Untrusted: it runs only in the candidate jail.
    pub source: String,
    /// An object.
    pub parameters: Value,
    pub parents: Vec<String>,
    /// One for each of [`NOTES`].
    notes: [String; NOTES.len()],
    created_at: Option<Timestamp>,
}

impl Bundle {
    pub fn new(name: &str, contract: Contract, source: &str, parameters: Value) -> Self {
        Self {
            name: name.to_owned(),
            contract,
            source: source.to_owned(),
            parameters,
            parents: Vec::new(),
            notes: Default::default(),
            created_at: None,
        }
    }

    /// Reads a JSON bundle, or makes a bundle from a Python file and `python_options`.
    pub fn load(path: &Path, python_options: &PythonOptions) -> Result<Self, FileError> {
        let text = file::read_text(path, limits::BUNDLE_BYTES)?;
        let read = if PythonOptions::applies_to(path) {
            python_options.wrap(path, &text).map_err(|problem| vec![problem])
        } else {
            Self::parse(&text)
        };
        // A bundle nests one level deeper than a file of parameters, so check the limits again.
        let checked = read.and_then(|bundle| Self::parse(&bundle.canonical()).map(|_| bundle));
        checked.map_err(|problems| FileError::new(path, problems))
    }

    /// Checks every field and reports all the problems at once. Unknown keys are dropped.
    pub fn parse(text: &str) -> Result<Self, Vec<InputError>> {
        let document = json::parse(text).map_err(|problem| vec![problem])?;
        if document.object().is_err() {
            return Err(vec![document.mismatch("one object with a name, a contract and a source")]);
        }

        let mut problems = Vec::new();
        let name = keep(&mut problems, document.required("name", name));
        let contract = keep(&mut problems, document.required("contract", |it| it.text()?.parse()));
        let source = keep(&mut problems, document.required("source", source));
        let parameters = keep(&mut problems, document.optional("parameters", Value::object));
        let parents = keep(&mut problems, document.optional("parents", parents));
        keep(&mut problems, document.optional("origin", origin));
        let created_at = keep(&mut problems, document.optional("created_at", time));
        let notes = NOTES.map(|(key, limit)| {
            let note = document.optional(key, |note| within(note.text()?, limit));
            let note = keep(&mut problems, note).flatten();
            note.unwrap_or_default().to_owned()
        });

        match (name, contract, source) {
            (Some(name), Some(contract), Some(source)) if problems.is_empty() => {
                let parameters = parameters.flatten().cloned();
                let parameters = parameters.unwrap_or(Value::empty_object());
                Ok(Self {
                    parents: parents.flatten().unwrap_or_default(),
                    notes,
                    created_at: created_at.flatten(),
                    ..Self::new(name, contract, source, parameters)
                })
            }
            _ => Err(problems),
        }
    }

    pub fn rationale(&self) -> &str {
        &self.notes[0]
    }

    /// The fields that the id depends on.
    fn identity(&self) -> Vec<(&'static str, Value)> {
        let parents = self.parents.iter().map(|id| id.as_str().into()).collect();
        vec![
            ("name", self.name.as_str().into()),
            ("contract", self.contract.to_string().as_str().into()),
            ("source", self.source.as_str().into()),
            ("parameters", self.parameters.clone()),
            ("parents", Value::Array(parents)),
        ]
    }

    /// The text that the id is a hash of. It is itself a bundle, with the same id.
    pub fn canonical(&self) -> String {
        Value::from_members(self.identity()).canonical()
    }

    /// Every field, as Kernaut's archive holds it. `now` is for a bundle with no time of its own.
    pub fn payload(&self, origin: Origin, now: Timestamp) -> String {
        let created_at = format!("{:.6}", self.created_at.unwrap_or(now));
        let mut members = self.identity();
        members.push(("origin", origin.to_string().as_str().into()));
        members.push(("created_at", created_at.as_str().into()));
        let notes = NOTES.iter().zip(&self.notes);
        members.extend(notes.map(|(&(key, _), note)| (key, note.as_str().into())));
        Value::from_members(members).encode()
    }

    /// The id that Kernaut gives the same bundle: 16 hex digits.
    pub fn candidate_id(&self) -> String {
        id_of(&self.canonical())
    }
}

impl From<Bundle> for String {
    fn from(bundle: Bundle) -> Self {
        bundle.canonical()
    }
}

impl TryFrom<String> for Bundle {
    type Error = InputError;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text).map_err(|mut problems| problems.remove(0))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Kernaut's id for a canonical text.
pub fn id_of(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn keep<T>(problems: &mut Vec<InputError>, result: Result<T>) -> Option<T> {
    result.map_err(|problem| problems.push(problem)).ok()
}

fn within(text: &str, limit: usize) -> Result<&str> {
    match text.chars().count() {
        length if length > limit => {
            Err(InputError::new(format!("has {length} characters; shorten it to {limit}")))
        }
        _ => Ok(text),
    }
}

/// Whether the character may be in the name of a bundle or a benchmark.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

fn name(value: &Value) -> Result<&str> {
    let name = within(value.text()?, NAME_LENGTH)?;
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_name_character) {
        Ok(name)
    } else {
        Err(value.mismatch("an ASCII letter followed by letters, digits, _ or -"))
    }
}

fn source(value: &Value) -> Result<&str> {
    match within(value.text()?, SOURCE_LENGTH)? {
        "" => Err(InputError::new("is empty; put the kernel's Python in it")),
        source => Ok(source),
    }
}

fn parents(value: &Value) -> Result<Vec<String>> {
    value.each(|id| id.text().map(str::to_owned))
}

fn origin(value: &Value) -> Result<()> {
    match value.text()? {
        "discovered" | "baseline" => Ok(()),
        _ => Err(value.mismatch("discovered or baseline")),
    }
}

fn time(value: &Value) -> Result<Timestamp> {
    let parsed = value.text()?.parse();
    parsed.map_err(|_| value.mismatch("a time like 2026-08-21T19:02:11Z"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn problems(bundle: serde_json::Value) -> Vec<String> {
        let problems = Bundle::parse(&bundle.to_string()).err().unwrap_or_default();
        problems.iter().map(InputError::to_string).collect()
    }

    #[test]
    fn an_integer_and_a_float_give_different_ids() {
        let id = |v| {
            let text = r#"{"name":"a","contract":"closure","source":"x","parameters":{"v":V}}"#;
            Bundle::parse(&text.replace('V', v)).unwrap().candidate_id()
        };
        assert_eq!(id("1"), "690e53ca8bd7ddd8");
        assert_eq!(id("1.0"), "4ba1fe7cba7d0bce");
    }

    #[test]
    fn every_problem_is_reported_by_its_path() {
        let found = problems(json!({
            "name": "2fast",
            "contract": "rbf",
            "parameters": [],
            "parents": ["a", 1],
            "origin": "mine",
            "created_at": "yesterday",
            "rationale": null,
        }));
        let places: Vec<_> = found.iter().filter_map(|line| line.split(':').next()).collect();
        assert_eq!(
            places.join(" "),
            "name contract source parameters parents[1] origin created_at rationale"
        );
    }

    #[test]
    fn lengths_count_code_points() {
        let niche = |length| {
            let note = "😀".repeat(length);
            json!({"name": "a", "contract": "closure", "source": "x", "construction_niche": note})
        };
        assert!(problems(niche(200)).is_empty());
        assert_eq!(
            problems(niche(201)),
            ["construction_niche: has 201 characters; shorten it to 200"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn what_is_written_is_the_same_bundle(
            name in "[a-zA-Z][a-zA-Z0-9_-]{0,79}",
            contract in prop::sample::select(&Contract::ALL[..]),
            source in "(?s:.){1,40}",
            parameters in prop::collection::btree_map(".{0,4}", -1e300..1e300, 0..4),
            parents in prop::collection::vec(".{0,16}", 0..3),
        ) {
            let text = json!({
                "source": source, "name": name, "contract": contract.to_string(),
                "parents": parents, "parameters": parameters, "rationale": "kept",
            });
            let bundle = Bundle::parse(&text.to_string()).unwrap();
            prop_assert_eq!(&bundle.source, &source);
            let canonical = Bundle::parse(&bundle.canonical()).unwrap();
            prop_assert_eq!(canonical.candidate_id(), bundle.candidate_id());

            let now = Timestamp::UNIX_EPOCH;
            let archived = Bundle::parse(&bundle.payload(Origin::Baseline, now));
            prop_assert_eq!(archived, Ok(Bundle { created_at: Some(now), ..bundle }));
        }
    }
}
