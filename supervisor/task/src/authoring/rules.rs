//! The upstream harness's rules for a draft. A run does not apply them.

use std::collections::HashSet;

use parlatory_common::{Problem, position};
use parlatory_contract::json::{Field, Validator};
use parlatory_contract::{BASELINE, CAPTURE_FILE, CONTRACT_FILE};
use parlatory_record::Plane;
use parlatory_runtime::tokens::Token::{Line, Mark, Word};
use parlatory_runtime::tokens::{Token, tokens};
use parlatory_store::program::SPEC_FILE;
use parlatory_store::{Program, program};

use super::sync::ContractUpdate;
use super::{ChangeAction, ContractChange, DraftTask, edit};
use crate::format::requirements;
use crate::format::requirements::REQUIREMENTS_FILE;

const MAX_ITEMS: usize = 64;
const MAX_PROVENANCE_ITEMS: usize = 256;
/// No list of a valid contract is nested deeper.
const LIST_DEPTH: usize = 3;
const MAX_SOURCE_BYTES: u64 = 16 << 20;
const EXCHANGE_NAMES: [&str; 2] = ["EXCHANGE_DIR", "AGENTIC_CANDIDATE_EXCHANGE"];
const HARNESS_PREFIX: &str = "AGENTIC_HARNESS_";
const CAPTURE: Token<'_> = Word("OutputCapture");

/// A rule's violations. `None` if the contract is too broken to tell.
pub(crate) type Violations = Option<Vec<Problem>>;

impl DraftTask {
    pub(crate) fn limits(&self) -> Violations {
        let file = self.tree.name_of(CONTRACT_FILE);
        // The loader reports whatever this validator finds.
        let validator = Validator::new(&file);
        let root = validator.root(self.contract.as_bytes());
        root.json()?;
        let mut problems = Vec::new();
        for plane in Plane::BOTH.map(|plane| plane.to_string()) {
            let key = "max_candidate_rpc_calls";
            if self.value(&["compute", &plane]).is_some_and(|it| edit::member(it, key).is_none()) {
                let message = "is left to its default; state the most calls that a run may make";
                problems.push(Problem::new(&file, message).at(format!("$.compute.{plane}.{key}")));
            }
        }
        each_list(&root, LIST_DEPTH, &mut |place, length| {
            let (most, fix) = match place.as_str() {
                "$.provenance.artifacts" => (MAX_PROVENANCE_ITEMS, "join small files into one"),
                "$.provenance.dependencies" => (MAX_PROVENANCE_ITEMS, "pin only what is imported"),
                _ if place.ends_with("_reset_sequence") => return,
                _ => (MAX_ITEMS, "shorten it"),
            };
            if length > most {
                let message = format!("has {length} items, and may have {most}; {fix}");
                problems.push(Problem::new(&file, message).at(place));
            }
        });
        Some(problems)
    }

    pub(crate) fn pins(&self) -> Violations {
        if let Err(invalid) = requirements::read(&self.tree) {
            return Some(invalid.problems);
        }
        let mut update = ContractUpdate::of(self);
        update.dependencies()?;
        let problem = |change: ContractChange| {
            let name = change.name;
            let [old, new] = [change.old, change.new].map(Option::unwrap_or_default);
            let what = match change.action {
                ChangeAction::Add => format!("lacks {name}=={new}, which {REQUIREMENTS_FILE} pins"),
                ChangeAction::Remove => {
                    format!("has {name} more often than {REQUIREMENTS_FILE} does")
                }
                _ => format!("has {name} {old}, but {REQUIREMENTS_FILE} pins {new}"),
            };
            let message = format!("{what}; put the right pins there, and run `parlatory sync`");
            self.tree.problem(CONTRACT_FILE, message).at("$.provenance.dependencies")
        };
        Some(update.changes.into_iter().map(problem).collect())
    }

    pub(crate) fn undeclared_support(&self) -> Violations {
        self.provenance("artifacts")?;
        let declared = self.declared();
        let message = "is visible to the evaluators, but not in $.provenance.artifacts; run \
                       `parlatory sync` to declare it, or move it out of the task";
        let mut problems = Vec::new();
        let support = self.support(&mut problems).into_iter();
        let undeclared = support.filter(|path| !declared.contains(path));
        problems.extend(undeclared.map(|path| self.tree.problem(&path, message)));
        Some(problems)
    }

    pub(crate) fn reserved_names(&self, planes: &[Plane]) -> Violations {
        let mut evaluators = self.support(&mut Vec::new());
        evaluators.extend(planes.iter().map(|plane| plane.evaluator().into()));
        evaluators.push(CAPTURE_FILE.into());
        let baseline = self.tree.list(BASELINE, &program::LIMITS).unwrap_or_default();
        let sources = evaluators
            .into_iter()
            .map(|path| (path, true))
            .chain(baseline.items.into_iter().map(|item| (item.path, false)));

        let mut problems = Vec::new();
        for (path, is_evaluator) in sources.filter(|(path, _)| path.ends_with(".py")) {
            // Other rules report a file that cannot be read.
            let source = self.source(&path).unwrap_or_default();
            let mut seen = HashSet::new();
            let mut offset = 0;
            for piece in source.split_inclusive(|c| !is_identifier_char(c)) {
                let name = piece.trim_end_matches(|c| !is_identifier_char(c));
                let why = if EXCHANGE_NAMES.contains(&name) {
                    Some("but the two sides share no directory; send the data in calls")
                } else if is_evaluator && name.starts_with(HARNESS_PREFIX) {
                    Some("which is private to the upstream harness; do without it")
                } else {
                    None
                };
                if let Some(why) = why.filter(|_| seen.insert(name)) {
                    let problem = self.tree.problem(&path, format!("names {name}, {why}"));
                    problems.push(problem.at(position(&source.as_bytes()[..offset])));
                }
                offset += piece.len();
            }
        }
        Some(problems)
    }

    pub(crate) fn capture(&self) -> Violations {
        let defines = |line: &[Token<'_>]| match line {
            [Word("class" | "def"), CAPTURE, ..] | [CAPTURE, Mark('=' | ':'), ..] => true,
            [Word("from" | "import"), rest @ ..] => rest.contains(&CAPTURE),
            _ => false,
        };
        let problem = match self.source(CAPTURE_FILE) {
            Ok(source) => {
                let tokens = tokens(&source);
                let mut lines = tokens.split(|token| matches!(token, Line { .. }));
                let message = "does not define OutputCapture; add that class, or remove the file \
                               and let `parlatory init` write it";
                (!lines.any(defines)).then(|| self.tree.problem(CAPTURE_FILE, message))
            }
            Err(problem) => Some(problem),
        };
        Some(problem.into_iter().collect())
    }

    pub(crate) fn baseline(&self) -> Violations {
        let spec = self.tree.file(&format!("{BASELINE}/{SPEC_FILE}"));
        Some(match Program::open(&self.tree.name_of(BASELINE)) {
            Ok(_) => spec.err().into_iter().collect(),
            Err(invalid) => invalid.problems,
        })
    }

    fn source(&self, path: &str) -> Result<String, Problem> {
        let bytes = self.tree.file(path)?.read(MAX_SOURCE_BYTES)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn is_identifier_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Visits the place and the length of each array, down to `depth` levels below `field`.
fn each_list(field: &Field, depth: usize, visit: &mut dyn FnMut(String, usize)) {
    let mut descend = |child: Field| {
        if depth > 0 {
            each_list(&child, depth - 1, visit);
        }
    };
    match field.json().map(str::as_bytes) {
        Some([b'{', ..]) => _ = field.each_member(|_, member| descend(member)),
        Some([b'[', ..]) => {
            let length = field.each_item(descend).unwrap_or_default();
            visit(field.place(), length);
        }
        _ => {}
    }
}
