//! What each plane's evaluator sees.

use std::fs;

use parlatory_record::Plane;
use parlatory_runner::view::{Entry, View};
use parlatory_task::view;

use crate::fixture::Folder;

fn look(task: &Folder, plane: Plane, hidden: &[&str]) -> View {
    let hidden: Vec<_> = hidden.iter().map(|path| task.path(path)).collect();
    view(&task.load(plane).unwrap(), plane, &hidden, &Default::default()).unwrap()
}

/// The entries on one line. A directory that is made, rather than mounted, ends in a slash.
fn entries(task: &Folder, plane: Plane, hidden: &[&str]) -> String {
    let show = |entry: &Entry| match entry {
        Entry::Empty(path) => format!("{} (empty)", path.display()),
        Entry::Tree(path) => path.display().to_string(),
        Entry::Directory(path) => format!("{}/", path.display()),
        Entry::Link { path, target } => format!("{}->{}", path.display(), target.display()),
    };
    look(task, plane, hidden).entries.iter().map(show).collect::<Vec<_>>().join(" ")
}

const SEARCH: &str = "evaluate.py helper.py resources/ resources/search task.md task_contract.json";

#[test]
fn each_plane_sees_only_its_own_files() {
    let task = Folder::task();
    assert_eq!(entries(&task, Plane::Search, &[]), SEARCH);
    assert_eq!(
        entries(&task, Plane::Final, &[]),
        "evaluate_final.py resources/ resources/final task.md task_contract.json"
    );
}

#[test]
fn programs_runs_caches_and_dot_entries_are_left_out() {
    let task = Folder::task();
    let before = look(&task, Plane::Search, &[]);
    task.add(&[
        ".env",
        ".venv/bin/python",
        "__pycache__/evaluate_final.pyc",
        "program_0/notes",
        "program_12/notes",
        "with_spec/program_spec.toml",
        "without_spec/src/program.py",
        "run/run.json",
        "run/evaluator.log",
        "store/audit.sqlite",
        "mine.py",
    ]);
    task.fifo("pipe");
    assert_eq!(look(&task, Plane::Search, &["store", "mine.py"]), before);
}

#[test]
fn a_directory_is_split_only_around_what_is_hidden() {
    let task = Folder::task();
    task.add(&[
        "x/clean/.keep",
        "x/clean/run.json",
        "x/mixed/__pycache__/a.pyc",
        "x/mixed/a.py",
        "x/program_1/notes",
        "x/program_notes/a",
    ]);
    task.link("x/answers", "../resources/final");
    let expected = "x/ x/answers->../resources/final x/clean x/mixed/ x/mixed/a.py x/program_notes";
    let found = entries(&task, Plane::Search, &[]);
    assert_eq!(found, format!("{SEARCH} {expected}"));
}

#[test]
fn a_hidden_path_cannot_show_through_once_it_is_made() {
    let task = Folder::task();
    task.remove("resources/final");
    task.add(&["x/a"]);
    let found = entries(&task, Plane::Search, &["x/out"]);
    assert_eq!(found, format!("{SEARCH} x/ x/a"));
}

#[test]
fn resources_and_artifacts_are_not_taken_for_programs() {
    let task = Folder::task_declaring(&[
        "resources/search/program_1/src/program.py",
        "vendor/src/program.py",
        "program_0/src/program.py",
    ]);
    task.add(&["vendor/src/undeclared.py", "vendor/notes"]);
    let expected = format!("{SEARCH} vendor/ vendor/src/ vendor/src/program.py");
    assert_eq!(entries(&task, Plane::Search, &[]), expected);
}

#[test]
fn the_digest_covers_visible_files_and_links_and_nothing_else() {
    let task = Folder::task();
    let digest = || look(&task, Plane::Search, &[]).digest;
    task.add(&["lib/a.py"]);
    let mut seen = vec![digest()];
    assert!(seen[0].starts_with("blake3:"));

    fs::create_dir(task.path("emptied")).unwrap();
    task.add(&["lib/__pycache__/a.pyc"]);
    task.write("evaluate_final.py", "changed");
    assert_eq!(digest(), seen[0]);

    let mut assert_new = || {
        assert!(!seen.contains(&digest()));
        seen.push(digest());
    };
    task.write("lib/a.py", "changed");
    assert_new();
    fs::rename(task.path("lib/a.py"), task.path("lib/b.py")).unwrap();
    assert_new();
    task.remove("lib/b.py");
    task.link("lib/b.py", "changed");
    assert_new();
}
