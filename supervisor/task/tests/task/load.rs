//! A contract's checks against the disk, and the task's digest.

use std::fs;
use std::path::Path;

use parlatory_record::Plane;
use parlatory_store::Program;
use parlatory_task::Task;

use crate::documents::{contract, edited, sha256};
use crate::fixture::Folder;

#[track_caller]
fn assert_problems(task: &Folder, expected: &[&str]) {
    task.assert_problems(task.load(Plane::Search).unwrap_err(), expected);
}

#[test]
fn the_example_task_and_its_programs_load() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../resources/tasks/co2-forecast");
    let task = Task::load(&dir, Plane::Final).unwrap_or_else(|invalid| panic!("{invalid}"));
    assert_eq!(task.dir, dir.canonicalize().unwrap());
    let others = ["seasonal", "crashes", "snoops"].map(|name| dir.join("programs").join(name));
    for path in others.iter().chain([&dir.join("program_0")]) {
        let program = Program::open(path).unwrap();
        assert_eq!(program.entrypoint, Path::new("src/program.py"));
    }
}

#[test]
fn the_digest_follows_the_upstream_encoding() {
    let task = Folder::task_declaring(&["resources/search/a/b", "resources/search/a.txt"]);
    task.add(&["resources/search/.agentic_resource_manifest.json"]);
    let contract = fs::read_to_string(task.path("task_contract.json")).unwrap();
    let file = |path: &str| format!("file\0{path}\0{}\0{path}", path.len());
    let records = [
        format!("file\0task_contract.json\0{}\0{contract}", contract.len()),
        file("task.md"),
        file("evaluate.py"),
        file("evaluate_final.py"),
        "dir\0resources/search\0dir\0resources/search/a\0".to_owned(),
        file("resources/search/a.txt"),
        file("resources/search/a/b"),
        file("resources/search/train.csv"),
        "dir\0resources/final\0".to_owned(),
        file("resources/final/test.csv"),
    ];
    let expected = format!("sha256:{}", sha256(&records.concat()));
    assert_eq!(task.load(Plane::Search).unwrap().digest, expected);
    assert_eq!(task.load(Plane::Final).unwrap().digest, expected);
}

#[test]
fn problems_of_schema_and_disk_come_together_with_their_fixes() {
    let task = Folder::task();
    let contract = edited(contract(), "/compute/search/cpu_cores", "0");
    task.write("task_contract.json", contract);
    task.write("task.md", "reworded");
    task.write("resources/final/test.csv", "changed");
    task.write("resources/search/new.csv", "new");
    task.remove("helper.py");
    task.remove("evaluate.py");

    let invalid = task.load(Plane::Search).unwrap_err();
    for (index, content) in [(1, "reworded"), (3, "changed"), (5, "new")] {
        assert!(invalid.problems[index].message.contains(&sha256(content)));
    }
    let expected = [
        "task_contract.json: $.compute.search.cpu_cores: must be",
        "task_contract.json: $.canonical_task.sha256: is not the SHA-256 of task.md",
        "evaluate.py: is missing",
        "task_contract.json: $.provenance.artifacts[1].sha256: is not the SHA-256 of",
        "task_contract.json: $.provenance.artifacts[2].path: helper.py does not exist",
        "task_contract.json: $.provenance.artifacts: does not declare resources/search/new.csv",
    ];
    task.assert_problems(invalid, &expected);
}

#[test]
fn a_hash_may_be_in_upper_case() {
    let task = Folder::task();
    let hash = sha256("task.md");
    let contract = contract().to_string().replace(&hash, &hash.to_uppercase());
    task.write("task_contract.json", contract);
    assert!(task.load(Plane::Search).is_ok());
}

#[test]
fn an_unreadable_contract_makes_no_resource_undeclared() {
    let task = Folder::task();
    task.write("task_contract.json", "{,}");
    assert_problems(&task, &["task_contract.json: line 1, column 2"]);
}

#[test]
fn only_search_does_without_the_final_files() {
    let task = Folder::task();
    task.remove("evaluate_final.py");
    task.remove("resources/final");
    assert!(task.load(Plane::Search).is_ok());
    let expected = ["evaluate_final.py: is missing", "resources/final: is missing"];
    task.assert_problems(task.load(Plane::Final).unwrap_err(), &expected);
}

#[test]
fn a_link_is_one_problem_wherever_it_is() {
    for path in [
        "task_contract.json",
        "task.md",
        "evaluate_final.py",
        "helper.py",
        "lib",
        "resources",
        "resources/final",
        "resources/search/train.csv",
    ] {
        let task = Folder::task_declaring(&["lib/a.py", "lib/b.py"]);
        fs::rename(task.path(path), task.path("moved")).unwrap();
        task.link(path, task.path("moved").to_str().unwrap());
        assert_problems(&task, &[&format!("{path}: is a symbolic link")]);
    }
}

#[test]
fn a_pipe_is_refused_without_waiting_for_it() {
    let task = Folder::task();
    task.remove("task.md");
    task.fifo("task.md");
    task.fifo("resources/search/pipe");
    let expected = ["task.md: is a special", "resources/search/pipe: is a special"];
    assert_problems(&task, &expected);
}

#[test]
fn a_path_that_is_no_task_is_named() {
    let folder = Folder::with(&["file"]);
    assert_problems(&folder, &[".: is not a task"]);
    for (path, expected) in [("file", "file: is not a dir"), ("no", "no: does not exist")] {
        let invalid = Task::load(&folder.path(path), Plane::Search).unwrap_err();
        folder.assert_problems(invalid, &[expected]);
    }
    folder.sparse("task_contract.json", 1 << 40);
    assert_problems(&folder, &["task_contract.json: has 1099511627776 bytes"]);
}
