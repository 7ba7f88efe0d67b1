//! `program_spec.toml`, which names a program's entrypoint.

use std::path::Path;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Invalid, Problem, excerpt, position, utf8};
use parlatory_record::languages::{Languages, PYTHON};
use toml::{Table, Value};

use super::{DEFAULT_ENTRYPOINT, SPEC_FILE};

const MAX_SPEC_BYTES: u64 = 1 << 20;

/// The entrypoint that the directory `tree` has by its spec or by default. It is a regular file
/// there, and in one of the `languages` if those are given.
pub(super) fn entrypoint(
    tree: &SafeDir,
    languages: Option<&Languages>,
) -> Result<Option<String>, Invalid> {
    if tree.lacks(SPEC_FILE) {
        if tree.lacks(DEFAULT_ENTRYPOINT) {
            return Ok(None);
        }
        tree.file(DEFAULT_ENTRYPOINT)?;
        return Ok(Some(DEFAULT_ENTRYPOINT.to_owned()));
    }

    let bytes = tree.file(SPEC_FILE)?.read(MAX_SPEC_BYTES)?;
    let text = utf8(tree.name_of(SPEC_FILE), &bytes)?;
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| bytes.get(..span.start));
        let before = before.unwrap_or_default();
        // Quoted with escapes, the line shows what an editor hides, such as a no-break space.
        let line = text.split('\n').nth(before.iter().filter(|&&b| b == b'\n').count());
        let line = excerpt(line.unwrap_or_default());
        let message = format!("is not valid TOML: {}, in {line:?}", error.message());
        tree.problem(SPEC_FILE, message).at(position(before))
    })?;
    let mut spec = SpecChecker { tree, root: &Value::Table(table), problems: Vec::new() };
    let entrypoint = spec.check();
    if let Some((entrypoint, languages)) = entrypoint.as_ref().zip(languages) {
        spec.check_language(entrypoint.as_ref(), languages);
    }
    match entrypoint {
        Some(entrypoint) if spec.problems.is_empty() => Ok(Some(entrypoint)),
        _ => Err(Invalid { problems: spec.problems }),
    }
}

struct SpecChecker<'a> {
    tree: &'a SafeDir,
    root: &'a Value,
    problems: Vec<Problem>,
}

impl<'a> SpecChecker<'a> {
    /// Applies every rule, and returns the entrypoint. Unknown keys are tolerated.
    fn check(&mut self) -> Option<String> {
        let is_text = |value: &Value| value.as_str().is_some_and(|text| !text.trim().is_empty());
        let is_strings = |v: &Value| v.as_array().is_some_and(|a| a.iter().all(Value::is_str));

        self.required("schema_version", "1", |v| v.as_integer() == Some(1));
        self.required("code_root", "\"src\"", |v| v.as_str() == Some("src"));
        self.optional("copy", "a table", Value::is_table);
        self.optional("copy.exclude", "an array of strings", is_strings);
        self.optional("copy.include", "an array of strings", is_strings);
        if self.required("integration", "a table with a kind", Value::is_table).is_some() {
            self.required("integration.kind", "a non-empty string", is_text);
            self.optional("integration.notes", "a string", Value::is_str);
        }

        let wanted = "a table with a path, a language and a type";
        self.required("entrypoint", wanted, Value::is_table)?;
        self.required("entrypoint.language", "a non-empty string", is_text);
        self.required("entrypoint.type", "\"script\" or \"module\"", |value| {
            matches!(value.as_str(), Some("script" | "module"))
        });
        let wanted = "the path of a file inside src, without ..";
        let path = self.required("entrypoint.path", wanted, |v| under_src(v).is_some())?;
        self.existing(under_src(path)?)
    }

    /// An entrypoint with an unknown extension is loaded as Python, which is right only if it is.
    fn check_language(&mut self, entrypoint: &Path, languages: &Languages) {
        let said = self.get("entrypoint.language").and_then(Value::as_str).unwrap_or(PYTHON);
        if entrypoint.extension().is_some()
            && languages.of_file(entrypoint).is_none()
            && !said.to_lowercase().contains(PYTHON)
        {
            let message = "has the extension of no known language; add its language to the policy";
            self.reject("entrypoint.path", message.into());
        }
    }

    fn existing(&mut self, entrypoint: String) -> Option<String> {
        if self.tree.lacks(&entrypoint) {
            let message = format!("{entrypoint} does not exist; give a path relative to src");
            self.reject("entrypoint.path", message);
        } else if let Err(problem) = self.tree.file(&entrypoint) {
            self.problems.push(problem);
        }
        Some(entrypoint)
    }

    fn required(
        &mut self,
        key: &str,
        wanted: &str,
        accept: impl Fn(&Value) -> bool,
    ) -> Option<&'a Value> {
        if self.get(key).is_none() {
            self.reject(key, format!("is missing; add it as {wanted}"));
        }
        self.optional(key, wanted, accept)
    }

    fn optional(
        &mut self,
        key: &str,
        wanted: &str,
        accept: impl Fn(&Value) -> bool,
    ) -> Option<&'a Value> {
        let value = self.get(key)?;
        if accept(value) {
            return Some(value);
        }
        let found = excerpt(&value.to_string());
        self.reject(key, format!("must be {wanted}, not {found}"));
        None
    }

    fn get(&self, dotted: &str) -> Option<&'a Value> {
        dotted.split('.').try_fold(self.root, |value, key| value.get(key))
    }

    fn reject(&mut self, key: &str, message: String) {
        let problem = self.tree.problem(SPEC_FILE, message).at(key);
        self.problems.push(problem);
    }
}

/// An entrypoint's path from the program's root, if it stays inside `src`.
fn under_src(path: &Value) -> Option<String> {
    let path = path.as_str()?.trim();
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let inside = !path.starts_with('/') && !names.is_empty() && !names.contains(&"..");
    inside.then(|| format!("src/{}", names.join("/")))
}
