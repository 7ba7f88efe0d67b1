//! A small valid task for the tests to break.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use parlatory_common::Invalid;
use parlatory_record::Plane;
use parlatory_task::Task;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub fn sha256(content: &str) -> String {
    hex::encode(Sha256::digest(content))
}

/// In the fixture, every file's content is its own path.
pub fn artifact(role: &str, path: &str) -> Value {
    json!({"role": role, "path": path, "sha256": sha256(path), "source": "made up"})
}

pub fn contract() -> Value {
    let compute = json!({
        "accelerator": "cpu", "accelerator_model": "none",
        "gpu_count": 0, "evaluator_gpu_count": 0, "candidate_gpu_count": 0,
        "cpu_cores": 2, "memory_gb": 4, "precision": "float64", "wall_clock_seconds": 120,
    });
    json!({
        "schema_version": 1,
        "canonical_task": {"path": "task.md", "sha256": sha256("task.md")},
        "method": {"class": "regression", "description": "Fit a curve."},
        "candidate": {"interface": "python_rpc_v1:handle", "editable_paths": ["program_0/src"]},
        "evaluators": {"search": "evaluate.py", "final": "evaluate_final.py"},
        "resources": {
            "search_root": "resources/search", "final_root": "resources/final",
            "public_artifact_bundle": null,
        },
        "data": {"search_roles": ["development"], "final_roles": ["held_out"]},
        "metrics": {
            "search": [
                {"name": "error", "data_role": "development"},
                {"name": "combined_score", "data_role": "development"},
            ],
            "final": [{"name": "error", "data_role": "held_out"}],
        },
        "upstream": [{
            "repository": "somewhere", "revision": "v1", "package_version": null,
            "license": "MIT", "entrypoints": ["fit"], "patches": ["helper.py"],
        }],
        "provenance": {
            "dependencies": [{"name": "numpy", "version": "2.0"}],
            "artifacts": [
                artifact("data", "resources/search/train.csv"),
                artifact("data", "resources/final/test.csv"),
                artifact("search_helper", "helper.py"),
            ],
        },
        "compute": {"search": compute, "final": compute},
        "protocol": {
            "search_seeds": [1, 2], "final_seeds": [3, 4], "final_reset_sequence": [4, 3, 4],
            "baselines": ["line"], "promotion_rule": "Take the best.",
            "search_proxies": [{"name": "small", "preserves": "shape", "omits": "size"}],
        },
        "feedback": {"search_visible": ["scores"], "final_sealed": ["answers"]},
        "publication": {
            "search_is_proxy": true, "requires_final_evaluation": true,
            "required_evidence": ["a final run"],
        },
    })
}

/// `document` with the JSON text `raw` at `pointer`, or with nothing there if `raw` is empty.
pub fn edited(mut document: Value, pointer: &str, raw: &str) -> String {
    let (parent, last) = pointer.rsplit_once('/').unwrap();
    match document.pointer_mut(parent).unwrap() {
        Value::Object(object) if raw.is_empty() => drop(object.remove(last).unwrap()),
        Value::Array(array) => array[last.parse::<usize>().unwrap()] = "@".into(),
        object => object[last] = "@".into(),
    }
    document.to_string().replace("\"@\"", raw)
}

/// A temporary directory.
pub struct Folder(TempDir);

impl Folder {
    pub fn with(files: &[&str]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.add(files);
        folder
    }

    pub fn task() -> Self {
        let folder = Self::with(&[
            "task.md",
            "evaluate.py",
            "evaluate_final.py",
            "helper.py",
            "resources/search/train.csv",
            "resources/final/test.csv",
        ]);
        folder.write("task_contract.json", contract().to_string());
        folder
    }

    /// Adds `paths` to a fresh task, as declared artifacts.
    pub fn task_declaring(paths: &[&str]) -> Self {
        let (folder, mut contract) = (Self::task(), contract());
        let artifacts = contract["provenance"]["artifacts"].as_array_mut().unwrap();
        artifacts.extend(paths.iter().map(|path| artifact("data", path)));
        folder.add(paths);
        folder.write("task_contract.json", contract.to_string());
        folder
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().canonicalize().unwrap()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    pub fn add(&self, files: &[&str]) {
        files.iter().for_each(|path| self.write(path, path));
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// A file of `size` bytes that takes no space.
    pub fn sparse(&self, path: &str, size: u64) {
        let file = fs::File::create(self.path(path)).unwrap();
        file.set_len(size).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.path(path)).unwrap();
    }

    pub fn fifo(&self, path: &str) {
        mknodat(CWD, self.path(path), FileType::Fifo, Mode::RUSR, 0).unwrap();
    }

    pub fn remove(&self, path: &str) {
        let path = self.path(path);
        if path.is_dir() {
            fs::remove_dir_all(path).unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }

    pub fn load(&self, plane: Plane) -> Result<Task, Invalid> {
        Task::load(&self.root(), plane)
    }

    /// Asserts that the problems are these and no more, by how each line starts.
    #[track_caller]
    pub fn assert_problems(&self, invalid: Invalid, expected: &[&str]) {
        let root = self.root().display().to_string();
        let text = invalid.to_string().replace(&format!("{root}/"), "");
        let text = text.replace(&root, ".");
        assert_eq!(text.lines().count(), expected.len(), "{text}");
        for (line, start) in text.lines().zip(expected) {
            assert!(
                line.starts_with(start),
                "{line}\nshould start with\n{start}"
            );
        }
    }
}
