//! Finds the entrypoint of a directory that has neither a spec nor `src/program.py`.

use std::path::Path;

use parlatory_common::safe_dir::{Listing, SafeDir};
use parlatory_common::{Problem, name_some};
use parlatory_record::languages::{Languages, PYTHON};

use super::{DEFAULT_ENTRYPOINT, SPEC_FILE};

/// In order of preference.
const USUAL_NAMES: [&str; 4] = ["program", "main", "Main", "index"];
const MAX_SEARCHED_FILES: usize = 1000;
const MAX_SEARCHED_BYTES: u64 = 1 << 20;

/// A file with a usual name, else the only source file, else the only one with a `main`.
pub(super) fn find(
    tree: &SafeDir,
    listing: &Listing,
    languages: &Languages,
) -> Result<String, Problem> {
    let language = |path: &str| languages.of_file(Path::new(path));
    let files = listing.items.iter().filter(|it| !it.is_directory).map(|it| it.path.as_str());
    let sources: Vec<_> = files.filter(|it| !is_hidden(it) && language(it).is_some()).collect();
    let named = USUAL_NAMES.iter().find_map(|name| {
        let has_name = |path: &&str| {
            let path = path.strip_prefix("src/").unwrap_or(path);
            path.rsplit_once('.').is_some_and(|(stem, _)| stem == *name)
        };
        Some(sources.iter().copied().filter(has_name).collect::<Vec<_>>())
            .filter(|it| !it.is_empty())
    });
    // A Python program's helpers may be in any language.
    let has_python = sources.iter().any(|it| language(it) == Some(PYTHON));
    let choices = match named {
        Some(named) => named,
        None if has_python || sources.len() > MAX_SEARCHED_FILES => Vec::new(),
        None if sources.len() == 1 => sources,
        None => {
            let text = |path: &str| tree.file(path).and_then(|it| it.read(MAX_SEARCHED_BYTES));
            let defines_main = |path: &&str| text(path).is_ok_and(|it| has_main(&it));
            sources.into_iter().filter(defines_main).collect()
        }
    };
    let message = match choices[..] {
        [only] if language(only) != Some(PYTHON) => return Ok(only.to_owned()),
        [] | [_] => format!(
            "is not a program; give it a {DEFAULT_ENTRYPOINT} or a {SPEC_FILE}, or in another \
             language a file such as main.cpp"
        ),
        _ => format!(
            "could start from any of {}; call one of them src/program.EXTENSION, or name it in a \
             {SPEC_FILE}",
            name_some(choices.iter().map(|it| it.to_string()))
        ),
    };
    Err(tree.problem("", message))
}

/// Such as the `._main.c` that macOS adds to an archive.
pub fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with('.'))
}

/// Whether it has `main(` after a word, as a definition has in every language with braces.
fn has_main(source: &[u8]) -> bool {
    let source = String::from_utf8_lossy(source);
    source.match_indices("main").any(|(at, name)| {
        let before = &source[..at];
        let is_declared = ["int", "void", "signed", "int32_t", "auto", "fn", "func"]
            .iter()
            .any(|word| before.trim_end().ends_with(word));
        is_declared
            && before.ends_with(char::is_whitespace)
            && source[at + name.len()..].trim_start().starts_with('(')
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::Program;

    fn entrypoint(files: &[(&str, &str)]) -> String {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Program::open(top.path())
            .map_or_else(|it| it.to_string(), |it| it.entrypoint.display().to_string())
    }

    #[test]
    fn the_entrypoint_is_found_by_name_and_then_by_content() {
        let main = "int\nmain (void) {}";
        for (files, expected) in [
            (&[("src/program.c", ""), ("main.c", "")][..], "src/program.c"),
            (&[("src/main.rs", ""), ("build.rs", ""), ("plot.py", "")], "src/main.rs"),
            (&[("a.js", ""), ("._a.js", ""), ("README", "")], "a.js"),
            (&[("a.cc", "// main() calls it"), ("b.cc", main), ("make.sh", "")], "b.cc"),
            (&[("x/A.java", "static void main(String[] a)"), ("x/B.java", "")], "x/A.java"),
        ] {
            assert_eq!(entrypoint(files), expected);
        }
        for (files, expected) in [
            (&[("a.c", main), ("b.c", main)][..], "could start from any of a.c"),
            (&[("main.c", ""), ("main.py", "")], "could start from any of main.c"),
            (&[("solve.py", ""), ("setup.sh", "")], "is not a program"),
            (&[("main.py", "")], "is not a program"),
        ] {
            assert!(entrypoint(files).contains(expected), "{}", entrypoint(files));
        }
    }
}
