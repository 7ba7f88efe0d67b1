//! What of a task one plane's evaluator may see.

use std::io;
use std::path::{Path, PathBuf};

use parlatory_contract::{CONTRACT_FILE, STATEMENT_FILE};
use parlatory_record::Plane;
use parlatory_runner::view::{Stray, View, ViewRules};
use parlatory_runtime::tokens::{Token, tokens};
use parlatory_store::Candidates;
use parlatory_store::program::is_source_file;

use super::SETTINGS_FILE;
use super::load::Task;

/// `hidden` holds further canonical paths to leave out. They need not exist yet.
pub fn view(
    task: &Task,
    plane: Plane,
    hidden: &[PathBuf],
    candidates: &Candidates,
) -> io::Result<View> {
    let given = hidden.iter().filter_map(|path| path.strip_prefix(&task.dir).ok());
    let resources = Path::new(plane.resources());
    let declared = task.contract.own_files().chain([resources]);
    let rules = ViewRules {
        resources,
        documents: match task.contract.simple {
            Some(_) => &[SETTINGS_FILE, STATEMENT_FILE],
            None => &[CONTRACT_FILE, STATEMENT_FILE],
        },
        hidden: task.contract.hidden_from(plane).chain(given).collect(),
        declared: declared.flat_map(Path::ancestors).collect(),
        // A simple task's programs have no `handle` to be known by.
        stray: &|path| match task.contract.simple {
            Some(_) if is_source_file(path) => Some(Stray::Candidate),
            _ => classify_undeclared(&task.dir, path, candidates),
        },
    };
    View::of(&task.dir, &task.hash_cache, &rules)
}

/// Classifies the entry `path` of the task in `dir`, which the contract does not declare.
pub(crate) fn classify_undeclared(
    dir: &Path,
    path: &Path,
    candidates: &Candidates,
) -> Option<Stray> {
    let on_disk = dir.join(path);
    // Recognised by its content too, so that it is hidden before its first run, and from every store.
    let is_candidate = |text: Vec<u8>| {
        let is_python = path.extension().is_some_and(|it| it == "py");
        is_python && defines_handle(&String::from_utf8_lossy(&text))
            || candidates.has_source(path, &text)
    };
    if candidates.has_path(&on_disk) || Candidates::text_of(&on_disk).is_some_and(is_candidate) {
        return Some(Stray::Candidate);
    }
    ((is_log(path) || candidates.has_output(&on_disk)) && on_disk.is_file()).then_some(Stray::Log)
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
