//! Writes the files that a directory lacks to be a task.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Problem, unreadable};
use parlatory_contract::{CAPTURE_FILE, CONTRACT_FILE, STATEMENT_FILE};
use parlatory_record::Plane;
use sha2::{Digest, Sha256};

use super::sync::ContractUpdate;
use super::{DraftTask, edit};
use crate::format::requirements::REQUIREMENTS_FILE;

type Files = &'static [(&'static str, &'static [u8])];

// By name, since an example in a checkout may have gained a .venv.
macro_rules! embed {
    ($($task:literal: $($path:literal)+;)+) => {
        &[$($((
            $path,
            include_bytes!(concat!("../../../../resources/tasks/", $task, "/", $path)),
        ),)+)+]
    };
}

const TEMPLATE: Files = embed! {
    "template": "task_contract.json" "task.md" "evaluate.py" "requirements.txt"
        "program_0/src/program.py" "resources/search/points.csv" "resources/final/points.csv";
    "co2-forecast": "capture.py" "program_0/program_spec.toml";
};

const SIMPLE: Files = embed! {
    "simple": "evaluate.py" "program_0/src/program.py" "resources/search/cases.json"
        "resources/final/cases.json";
};

/// Each example's name and files.
pub const EXAMPLES: [(&str, Files); 2] = [
    (
        "co2-forecast",
        embed! {
            "co2-forecast": "task_contract.json" "task.md" "evaluate.py" "evaluate_final.py"
                "scoring.py" "capture.py" "requirements.txt"
                "program_0/program_spec.toml" "program_0/src/program.py"
                "programs/crashes/src/program.py" "programs/seasonal/src/program.py"
                "programs/snoops/src/program.py" "resources/search/co2.csv"
                "resources/final/ch4.csv" "resources/final/n2o.csv" "resources/final/sf6.csv";
        },
    ),
    (
        "digits",
        embed! {
            "digits": "task_contract.json" "task.md" "evaluate.py" "evaluate_final.py"
                "episodes.py" "capture.py" "requirements.txt"
                "program_0/program_spec.toml" "program_0/src/program.py"
                "resources/search/digits.csv.gz" "resources/final/digits.csv.gz";
        },
    ),
];

/// What [`init`] did, by paths relative to the task.
#[derive(Default)]
pub struct InitReport {
    pub created: Vec<&'static str>,
    /// These were there already.
    pub kept: Vec<&'static str>,
}

/// Completes `path` from one of the [`EXAMPLES`], or else from the template.
pub fn init(path: &Path, example: Option<Files>) -> Result<InitReport, Problem> {
    let mut files = example.map_or_else(template, owned);
    let (_, contract) = files.remove(0);
    let mut done = InitReport::default();
    let is_new = path.join(CONTRACT_FILE).symlink_metadata().is_err();
    let planes = if is_new {
        &Plane::BOTH
    } else {
        DraftTask::open(path, Default::default())?.adapt_files(&mut files)
    };
    for root in planes.iter().map(|plane| path.join(plane.resources())) {
        fs::create_dir_all(&root).map_err(|error| unwritable(&root, error))?;
    }
    for (name, bytes) in files {
        done.create(path, name, &bytes)?;
    }
    // Last, so that it declares whatever was there before. `check` reports what it cannot declare.
    let contract = if is_new { synced(path, &contract)? } else { String::new() };
    done.create(path, CONTRACT_FILE, contract.as_bytes())?;
    Ok(done)
}

/// Completes `path` as a simple task.
pub fn init_simple(path: &Path) -> Result<InitReport, Problem> {
    let is_there = |name: &&str| path.join(name).symlink_metadata().is_ok();
    if let Some(name) = [CONTRACT_FILE, Plane::Final.evaluator()].into_iter().find(is_there) {
        let message = format!("has {name}, so it is no simple task; name another directory");
        return Err(Problem::new(path, message));
    }
    let mut done = InitReport::default();
    for (name, bytes) in SIMPLE {
        done.create(path, name, bytes)?;
    }
    Ok(done)
}

fn owned(files: Files) -> Vec<(&'static str, Vec<u8>)> {
    files.iter().map(|&(name, bytes)| (name, bytes.to_vec())).collect()
}

/// The two evaluators differ in one line.
fn template() -> Vec<(&'static str, Vec<u8>)> {
    let mut files = owned(TEMPLATE);
    let at = files.iter().position(|(name, _)| *name == Plane::Search.evaluator());
    let at = at.expect("the template has an evaluator");
    let sealed = String::from_utf8_lossy(&files[at].1);
    let sealed = sealed.replacen(r#"PLANE = "search""#, r#"PLANE = "final""#, 1);
    files.insert(at + 1, (Plane::Final.evaluator(), sealed.into()));
    files
}

fn synced(path: &Path, contract: &[u8]) -> Result<String, Problem> {
    let dir = path.canonicalize().map_err(|e| unreadable(path, e))?;
    let draft = DraftTask {
        candidates: Default::default(),
        tree: SafeDir::open(&dir, path)?,
        dir,
        contract: String::from_utf8_lossy(contract).into_owned(),
    };
    Ok(ContractUpdate::of(&draft).contract().expect("our own contracts have every part"))
}

impl DraftTask {
    /// Keeps `files` from contradicting this contract, which is never changed. Returns the planes
    /// to complete.
    fn adapt_files(&self, files: &mut Vec<(&'static str, Vec<u8>)>) -> &'static [Plane] {
        let artifact = |item| Some((edit::text(item, "path")?, edit::text(item, "sha256")?));
        let artifacts = self.provenance("artifacts").unwrap_or_default();
        let declared: Vec<_> = artifacts.into_iter().filter_map(artifact).collect();
        let is_declared = |name: &str, bytes: &[u8]| {
            let ours = hex::encode(Sha256::digest(bytes));
            declared.iter().any(|(path, hash)| path == name && hash.eq_ignore_ascii_case(&ours))
        };
        let is_needed = |name: &str| {
            [STATEMENT_FILE, CAPTURE_FILE, REQUIREMENTS_FILE].contains(&name)
                || Plane::BOTH.map(Plane::evaluator).contains(&name)
                || name.starts_with("program")
        };
        files.retain(|(name, bytes)| is_needed(name) || is_declared(name, bytes));

        let pin = |item| {
            let (name, version) = (edit::text(item, "name")?, edit::text(item, "version")?);
            Some(format!("{name}=={version}\n"))
        };
        let dependencies = self.provenance("dependencies").unwrap_or_default();
        if let Some((_, pins)) = files.iter_mut().find(|it| it.0 == REQUIREMENTS_FILE) {
            *pins = dependencies.into_iter().filter_map(pin).collect::<String>().into();
        }

        // Beside an empty resources/final, the data that were withheld would count as lost.
        let root = Plane::Final.resources();
        let is_sealed = |path: &str| Path::new(path).starts_with(root);
        let cannot_supply = |path: &str| is_sealed(path) && files.iter().all(|it| it.0 != path);
        if self.tree.lacks(root) && declared.iter().any(|(path, _)| cannot_supply(path)) {
            files.retain(|(name, _)| !is_sealed(name) && *name != Plane::Final.evaluator());
            return &[Plane::Search];
        }
        &Plane::BOTH
    }
}

impl InitReport {
    fn create(&mut self, task: &Path, name: &'static str, bytes: &[u8]) -> Result<(), Problem> {
        let path = task.join(name);
        let parent = path.parent().unwrap_or(task);
        fs::create_dir_all(parent).map_err(|error| unwritable(parent, error))?;
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.kept.push(name),
            file => {
                let mut file = file.map_err(|error| unwritable(&path, error))?;
                // Half a file would be kept the next time.
                file.write_all(bytes)
                    .inspect_err(|_| _ = fs::remove_file(&path))
                    .map_err(|error| unwritable(&path, error))?;
                self.created.push(name);
            }
        }
        Ok(())
    }
}

fn unwritable(path: &Path, error: io::Error) -> Problem {
    Problem::new(path, format!("cannot be made: {error}"))
}
