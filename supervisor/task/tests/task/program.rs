//! Opening a program, and taking its snapshot.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use parlatory_common::Error;
use parlatory_store::Program;

use crate::documents::sha256;
use crate::fixture::Folder;

pub const SPEC: &str = r#"schema_version = 1
code_root = "src"
unknown = "is tolerated"
entrypoint = { path = "./app/main.py", language = "python", type = "script" }
copy = { exclude = ["*.pyc"], include = [] }
integration = { kind = "rpc", notes = "none" }
"#;

pub fn with_spec(spec: &str) -> Folder {
    let program = Folder::with(&["src/app/main.py"]);
    program.write("program_spec.toml", spec);
    program
}

#[track_caller]
fn assert_problems(program: &Folder, expected: &[&str]) {
    program.assert_problems(Program::open(&program.root()).unwrap_err(), expected);
}

fn snapshot(path: &Path) -> (Folder, String) {
    let copy = Folder::with(&[]);
    let digest = Program::open(path).unwrap().snapshot(&copy.root()).unwrap();
    (copy, digest)
}

#[test]
fn the_spec_names_the_entrypoint() {
    let saved_on_windows = format!("\u{feff}{}", SPEC.replace('\n', "\r\n"));
    for spec in [SPEC, &saved_on_windows, &SPEC.replace("copy", "other")] {
        let program = Program::open(&with_spec(spec).root()).unwrap();
        assert_eq!(program.entrypoint, Path::new("src/app/main.py"));
    }
}

#[test]
fn each_broken_rule_of_the_spec_is_one_problem() {
    for (old, new, expected) in [
        ("= 1", "= 2", "schema_version: must be 1, not 2"),
        ("= 1", "= = 1", "line 1, column 18: is not valid TOML"),
        ("\"src\"", "\".\"", "code_root: must be \"src\""),
        ("entrypoint", "other", "entrypoint: is missing"),
        ("./app", "../src/app", "entrypoint.path: must be"),
        ("./app", "/app", "entrypoint.path: must be"),
        ("./app/", "", "entrypoint.path: src/main.py does not exist"),
        ("\"python\"", "3", "entrypoint.language: must be"),
        ("script", "binary", "entrypoint.type: must be"),
        ("[\"*.pyc\"]", "[1]", "copy.exclude: must be"),
        ("[]", "\"a\"", "copy.include: must be"),
        ("integration", "other", "integration: is missing"),
        ("kind", "other", "integration.kind: is missing"),
        ("\"none\"", "1", "integration.notes: must be"),
    ] {
        let program = with_spec(&SPEC.replace(old, new));
        assert_problems(&program, &[&format!("program_spec.toml: {expected}")]);
    }
    let directory = with_spec(&SPEC.replace("/main.py", ""));
    assert_problems(&directory, &["src/app: is a directory"]);
}

#[test]
fn a_line_that_is_not_toml_is_quoted() {
    let program = with_spec(&SPEC.replace("code_root = ", "code_root =\u{a0}"));
    let message = Program::open(&program.root()).unwrap_err().to_string();
    assert!(message.ends_with(r#"in "code_root =\u{a0}\"src\"""#), "{message}");
}

#[test]
fn what_is_no_program_is_refused() {
    let folder = Folder::with(&["notes.txt"]);
    assert_problems(&folder, &[".: is not a program"]);
    folder.fifo("pipe.py");
    for (name, expected) in [
        ("notes.txt", "notes.txt: is not a program"),
        ("absent.py", "absent.py: does not exist"),
        ("pipe.py", "pipe.py: is a special file"),
    ] {
        folder.assert_problems(Program::open(&folder.path(name)).unwrap_err(), &[expected]);
    }
}

#[test]
fn links_special_files_and_bad_names_are_refused_by_name() {
    let program = Folder::with(&["src/program.py"]);
    program.link("src/data", "..");
    program.fifo("pipe\n");
    fs::write(program.path(OsStr::from_bytes(b"z\xff")), "").unwrap();
    let expected = [
        "pipe\\n: is a special file",
        "src/data: is a symbolic link",
        "z\u{fffd}: has a name that is not UTF-8",
    ];
    assert_problems(&program, &expected);
}

#[test]
fn a_huge_program_is_refused_unread() {
    let program = Folder::with(&["src/program.py"]);
    program.sparse("weights", 5 << 30);
    assert_problems(&program, &[".: holds more than 4096 MiB"]);
}

#[test]
fn a_snapshot_is_a_readable_copy_with_the_upstream_digest() {
    let program = Folder::with(&["src/program.py", "a/b", "a.txt"]);
    let large = "0123456789".repeat(20_000);
    program.write(".large", &large);
    for (path, mode) in [("a", 0o700), ("a/b", 0o4700), ("a.txt", 0o600)] {
        fs::set_permissions(program.path(path), Permissions::from_mode(mode)).unwrap();
    }
    let (copy, digest) = snapshot(&program.root());

    let file = |path: &str, content: &str| format!("file\0{path}\0{}\0{content}", content.len());
    let records = [
        file(".large", &large),
        "dir\0a\0".to_owned(),
        file("a.txt", "a.txt"),
        file("a/b", "a/b"),
        "dir\0src\0".to_owned(),
        file("src/program.py", "src/program.py"),
    ];
    assert_eq!(digest, format!("sha256:{}", sha256(&records.concat())));
    assert_eq!(snapshot(&copy.root()).1, digest);
    let mode = |path| fs::metadata(copy.path(path)).unwrap().permissions().mode() & 0o7777;
    let modes = ["", "a", "a/b", "a.txt"].map(mode);
    assert_eq!(modes, [0o755, 0o755, 0o755, 0o644]);
}

#[test]
fn a_single_file_stands_alone_under_the_usual_name() {
    let folder = Folder::with(&["secret", "directory/src/program.py"]);
    folder.write("mine.py", "directory/src/program.py");
    let (copy, digest) = snapshot(&folder.path("mine.py"));
    assert_eq!(digest, snapshot(&folder.path("directory")).1);
    assert_eq!(digest, snapshot(&copy.root()).1);
}

#[test]
fn a_failed_snapshot_says_whose_fault_it_is() {
    let (folder, copy) = (Folder::with(&["src/program.py"]), Folder::with(&[]));
    let program = Program::open(&folder.root()).unwrap();
    let nowhere = program.snapshot(&copy.path("absent"));
    assert!(matches!(nowhere, Err(Error::Host { .. })));
    folder.link("added_later", "src");
    let changed = program.snapshot(&copy.root());
    assert!(matches!(changed, Err(Error::Invalid(_))));
}
