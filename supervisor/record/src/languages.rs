//! The table of languages: `policies/languages.toml`, with a policy's changes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Python has no row. It has a runtime of its own.
pub const PYTHON: &str = "python";

static BUILT_IN: LazyLock<Languages> = LazyLock::new(|| {
    let table = include_str!("../../../policies/languages.toml");
    Languages(toml::from_str(table).expect("the embedded table is valid"))
});

/// The keys of a row that a policy sets.
pub type LanguageChanges = BTreeMap<String, Value>;

/// How the programs of one language are built and started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Language {
    /// Those of its source files, without the dot.
    pub extensions: Vec<String>,
    /// What to install if it is missing.
    pub package: String,
    /// Names on PATH, or absolute paths, of its compiler or interpreter. The first that works is used.
    pub tools: Vec<String>,
    /// A shell command that prints the real executable, where `$tool` may be a proxy. It has no jail.
    pub locate: String,
    /// The arguments that make the tool print its version.
    pub version: Vec<String>,
    /// Other programs on PATH that the tool runs.
    pub helpers: Vec<String>,
    /// More that its jails must see: absolute, or within the tool's prefix. `*` is any text in a name.
    pub paths: Vec<String>,
    /// Variables for its jails.
    pub environment: BTreeMap<String, String>,
    /// A shell script that runs once, with no program. Every build can read its output.
    pub prepare: String,
    /// A shell script that builds a program into `$output`. Its arguments are the source files.
    pub build: String,
    /// The command that starts a program.
    pub start: Vec<String>,
    /// A program that exits with status 0, which shows that the toolchain works.
    pub example: String,
    /// The limit on a program's stack, in place of the host's.
    #[schemars(range(min = 1))]
    pub stack_mib: Option<u32>,
    #[schemars(range(min = 0.001, max = 1e6))]
    pub build_seconds: f64,
    #[schemars(range(min = 16))]
    pub build_memory_mib: u32,
    #[schemars(range(min = 1))]
    pub build_output_mib: u32,
}

impl Default for Language {
    fn default() -> Self {
        Self {
            extensions: Vec::new(),
            package: String::new(),
            tools: Vec::new(),
            locate: String::new(),
            version: vec!["--version".into()],
            helpers: Vec::new(),
            paths: Vec::new(),
            environment: BTreeMap::new(),
            prepare: String::new(),
            build: String::new(),
            start: Vec::new(),
            example: String::new(),
            stack_mib: None,
            build_seconds: 60.0,
            build_memory_mib: 2048,
            build_output_mib: 256,
        }
    }
}

impl Language {
    /// Whether a file of this name is one of its sources.
    pub fn has_source(&self, path: &Path) -> bool {
        path.extension().is_some_and(|it| self.extensions.iter().any(|known| it == known.as_str()))
    }

    /// The keys of the row called `name`, once `changes` are laid over those that it has.
    pub fn merged(name: &str, changes: &LanguageChanges) -> Value {
        let mut row = json!(BUILT_IN.get(name).cloned().unwrap_or_default());
        for (key, change) in changes {
            match (&mut row[key], change) {
                (Value::Object(base), Value::Object(more)) => base.extend(more.clone()),
                (value, _) => *value = change.clone(),
            }
        }
        row
    }
}

/// Rows by their names. No two have an extension in common.
#[derive(Clone, Debug)]
pub struct Languages(BTreeMap<String, Language>);

impl Languages {
    pub fn built_in() -> &'static Self {
        &BUILT_IN
    }

    /// A changed row takes its extensions from any other. Loading a policy refuses an invalid row.
    pub(crate) fn with(changes: &BTreeMap<String, LanguageChanges>) -> Self {
        let mut rows = BUILT_IN.0.clone();
        for (name, changes) in changes {
            let Ok(row) = Language::deserialize(Language::merged(name, changes)) else { continue };
            if changes.contains_key("extensions") {
                for other in rows.values_mut() {
                    other.extensions.retain(|it| !row.extensions.contains(it));
                }
            }
            rows.insert(name.clone(), row);
        }
        Self(rows)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Language)> {
        self.0.iter().map(|(name, row)| (name.as_str(), row))
    }

    pub fn get(&self, name: &str) -> Option<&Language> {
        self.0.get(name)
    }

    /// The name of the language of a source file, which may be [`PYTHON`].
    pub fn of_file(&self, path: &Path) -> Option<&str> {
        if path.extension()? == "py" {
            return Some(PYTHON);
        }
        self.iter().find(|(_, row)| row.has_source(path)).map(|(name, _)| name)
    }

    /// The name of a program's language. A Python entrypoint may have any other name.
    pub fn of_entrypoint(&self, path: &Path) -> &str {
        self.of_file(path).unwrap_or(PYTHON)
    }
}
