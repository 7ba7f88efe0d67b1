//! The contract's `provenance` and `upstream`: where the task's files came from.

use super::list::List;
use crate::json::Field;

const BRANCHES: [&str; 5] = ["head", "latest", "main", "master", "trunk"];
const BRANCH_PREFIXES: [&str; 2] = ["refs/heads/", "origin/"];

/// The files that a contract declares.
#[derive(Clone, Debug)]
pub struct Artifacts {
    pub list: Vec<Artifact>,
    /// False for a broken contract whose list could not be read whole.
    pub complete: bool,
}

/// A declared file.
#[derive(Clone, Debug)]
pub struct Artifact {
    /// Its JSON path in the contract.
    pub place: String,
    /// Relative to the task.
    pub path: String,
    /// Lower-case hex. `None` only in a broken contract.
    pub sha256: Option<String>,
    /// Whether the final plane is kept from seeing it.
    pub search_helper: bool,
}

pub(super) fn read<'a>(
    provenance: &Field<'a>,
    upstream: &Field<'a>,
) -> (Artifacts, Vec<(String, String)>) {
    let provenance = provenance.object(&["dependencies", "artifacts"]);
    let mut dependencies = Vec::new();
    provenance.get("dependencies").each_item(|item| {
        let dependency = item.object(&["name", "version"]);
        let [name, version] = ["name", "version"].map(|key| dependency.get(key).text());
        let pin = name.zip(version).map(|(name, version)| format!("{name}=={version}"));
        dependencies.extend(pin.map(|pin| (item.place(), pin)));
    });

    let mut list = Vec::new();
    let paths = List::keyed(&provenance.get("artifacts"), |item| {
        let artifact = item.object(&["role", "path", "sha256", "source"]);
        let role = artifact.get("role").text();
        let sha256 = sha256(&artifact.get("sha256"));
        artifact.get("source").text();
        let field = artifact.get("path");
        let path = path(&field)?;
        list.push(Artifact {
            place: item.place(),
            path: path.clone(),
            sha256,
            search_helper: role.as_deref() == Some("search_helper"),
        });
        Some((field, path))
    });
    let paths = paths.unique();

    upstream.each_item(|item| check_source(&item, &paths));
    let complete = paths.complete;
    (Artifacts { list, complete }, dependencies)
}

fn check_source<'a>(item: &Field<'a>, artifacts: &List<'a, String>) {
    let source = item.object(&[
        "repository",
        "revision",
        "package_version",
        "license",
        "entrypoints",
        "patches",
    ]);
    source.get("repository").text();
    let fixed = |revision: &str| {
        let revision = revision.to_lowercase();
        !BRANCHES.contains(&revision.as_str())
            && !BRANCH_PREFIXES.iter().any(|p| revision.starts_with(p))
    };
    source.get("revision").text_where("a revision that cannot move, such as a commit", fixed);
    source.get("package_version").unless_null().text();
    source.get("license").text();
    List::texts(&source.get("entrypoints"));
    let patches = List::of(&source.get("patches"), path).unique();
    patches.within(artifacts, "is not in $.provenance.artifacts; declare it");
}

pub(super) fn sha256(field: &Field) -> Option<String> {
    let is_hex = |text: &str| text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit());
    let hex = field.text_where("64 hex digits with no prefix", is_hex)?;
    Some(hex.to_ascii_lowercase())
}

pub(super) fn path(field: &Field) -> Option<String> {
    let wanted = "a relative path whose names start with a letter or digit, and have only \
                  letters, digits and ._+@-";
    field.text_where(wanted, is_path)
}

/// Whether a contract may have this path.
pub fn is_path(path: &str) -> bool {
    let mut names = path.rsplit('/').peekable();
    names.next_if_eq(&"__init__.py");
    names.all(|name| is_name(name, "._+@-"))
}

/// Whether `name` is a letter or digit, followed by those and `punctuation`.
pub fn is_name(name: &str, punctuation: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
