//! A small valid task for the tests to break.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use parlatory_common::Invalid;
use parlatory_record::Plane;
use parlatory_task::Task;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

use crate::documents::{artifact, contract};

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
            assert!(line.starts_with(start), "{line}\nshould start with\n{start}");
        }
    }
}
