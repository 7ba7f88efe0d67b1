//! The files that lie beside an evaluator and are not its own: candidates, and logs of commands.

use std::fs;
use std::path::{Path, PathBuf};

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
    (is_log(path) && on_disk.is_file()).then_some(Stray::Log)
}

/// Judges an entry beside a wrapped evaluator, whose programs have no form to know them by.
pub(crate) fn in_folder(on_disk: &Path, candidates: &Candidates) -> Option<Stray> {
    let is_known = candidates.has_path(on_disk)
        || Candidates::text_of(on_disk).is_some_and(|text| candidates.has_text(&text));
    is_known.then_some(Stray::Candidate)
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
