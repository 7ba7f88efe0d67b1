//! The files that lie beside an evaluator and are not its own: candidates, and logs of commands.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Entry, View};
use crate::Interpreter;
use crate::error::{Error, Result};
use crate::store::Candidates;
use crate::tokens::{Token, tokens};

/// Why an evaluator is not shown a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stray {
    /// Importing it would run a candidate's code in the evaluator's jail.
    Candidate,
    Log,
}

/// Judges the entry `path` of the task in `dir`, which the contract does not declare.
pub(crate) fn in_task(dir: &Path, path: &Path, candidates: &Candidates) -> Option<Stray> {
    let on_disk = dir.join(path);
    // By its form too, so that it is hidden before its first run, and from every store.
    let is_candidate = |text: Vec<u8>| {
        defines_handle(&String::from_utf8_lossy(&text)) || candidates.has_text(&text)
    };
    if candidates.has_path(&on_disk) || Candidates::text_of(&on_disk).is_some_and(is_candidate) {
        return Some(Stray::Candidate);
    }
    ((is_log(path) || candidates.has_output(&on_disk)) && on_disk.is_file()).then_some(Stray::Log)
}

/// Judges an entry beside a wrapped evaluator, whose programs have no form to know them by.
pub(crate) fn in_folder(on_disk: &Path, candidates: &Candidates) -> Option<Stray> {
    let is_known = candidates.has_path(on_disk)
        || Candidates::text_of(on_disk).is_some_and(|text| candidates.has_text(&text));
    is_known.then_some(Stray::Candidate)
}

/// Refuses a view of `dir` in which an `import` of a library would find a file of the view instead,
/// if `is_suspect` holds for that file's path and text.
pub(crate) fn check_shadowing(
    view: &View,
    dir: &Path,
    interpreter: &Interpreter,
    is_suspect: impl Fn(&Path, &str) -> bool,
) -> Result<()> {
    for entry in &view.entries {
        let Entry::Tree(path) = entry else { continue };
        let name = path.to_str().and_then(|it| it.strip_suffix(".py"));
        let Some(name) = name.filter(|it| !it.contains('/') && interpreter.is_library(it, dir))
        else {
            continue;
        };
        let path = dir.join(path);
        if Candidates::text_of(&path)
            .is_some_and(|it| is_suspect(&path, &String::from_utf8_lossy(&it)))
        {
            let message = format!(
                "may be a candidate, and the evaluator would import it in place of the library \
                 `{name}`; rename it, or move it out of the evaluator's directory"
            );
            return Err(Error::invalid(&path, message));
        }
    }
    Ok(())
}

/// Whether Python source has this name outside its strings and comments.
pub(crate) fn mentions(source: &str, name: &str) -> bool {
    tokens(source).contains(&Token::Word(name))
}

/// The files that this command's output is redirected to.
pub(crate) fn own_output() -> Vec<PathBuf> {
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter();
    (streams.flat_map(fs::canonicalize).filter(|it| it.is_file())).collect()
}

/// Elsewhere in a task, a log may well be data.
fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let place = path.parent().and_then(Path::to_str);
    matches!(place, Some("" | "logs"))
        && (name.ends_with(".log")
            || name == "nohup.out"
            || name.starts_with("slurm-") && name.ends_with(".out"))
}

fn defines_handle(source: &str) -> bool {
    use Token::{Line, Mark, Word};
    let tokens = tokens(source);
    let starts = (1..=tokens.len()).filter(|&at| tokens[at - 1] == Line { indented: false });
    [0].into_iter().chain(starts).any(|at| {
        matches!(
            tokens[at..],
            [Word("def"), Word("handle"), ..] | [Word("handle"), Mark('=' | ':'), ..]
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_modules_own_handle_marks_a_program() {
        for program in ["def handle(r): ...", "import os\r\n\r\nhandle = print\r\n"] {
            assert!(defines_handle(program), "{program}");
        }
        for helper in [
            "class Proxy:\n    def handle(self): ...",
            "\"\"\"\ndef handle(request): ...\n\"\"\"",
            "def read():\n    handle = open('x')",
            "",
        ] {
            assert!(!defines_handle(helper), "{helper}");
        }
    }
}
