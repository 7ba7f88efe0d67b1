//! A directory of public files, outside the task, that a contract lets its evaluators read.

use std::env;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parlatory_common::{Error, Result};
use parlatory_store::HashCache;
use walkdir::WalkDir;

pub(crate) const VARIABLE: &str = "AGENTIC_PUBLIC_ASSETS_DIR";

/// The canonical path of the artifact bundle `name`, which nobody else may be able to change.
pub(crate) fn find(name: &str, task: &Path) -> Result<PathBuf> {
    let Some(root) = env::var_os(VARIABLE).map(PathBuf::from) else {
        let message = format!(
            "needs the public artifact bundle {name}; set {VARIABLE} to the directory that holds it"
        );
        return Err(Error::invalid(task, message));
    };
    let unreadable = |path: &Path, error: &dyn std::fmt::Display| {
        Error::invalid(path, format!("cannot be read: {error}; check {VARIABLE}"))
    };
    let metadata = root.metadata().map_err(|error| unreadable(&root, &error))?;
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let problem = match root.canonicalize() {
        Ok(real) if real != root => Some("is relative or crosses a link; give its real path"),
        _ if task.starts_with(&root) || home.as_ref() == Some(&root) => {
            Some("holds the task or is your home; give the bundles a directory of their own")
        }
        _ if metadata.mode() & 0o022 != 0 => Some("is writable by others; run `chmod go-w` on it"),
        _ => ownership_problem(&metadata),
    };
    if let Some(problem) = problem {
        return Err(Error::invalid(&root, format!("({VARIABLE}) {problem}")));
    }

    let bundle = root.join(name);
    for entry in WalkDir::new(&bundle).follow_root_links(false) {
        let entry = entry.map_err(|error| unreadable(&bundle, &error))?;
        let metadata = entry.metadata().map_err(|error| unreadable(&bundle, &error))?;
        let problem = if !(metadata.is_dir() || metadata.is_file() && entry.depth() > 0) {
            Some("does not belong; a bundle is a directory of directories and regular files")
        } else if metadata.mode() & 0o222 != 0 {
            Some("is writable; run `chmod -R a-w` on the bundle")
        } else {
            ownership_problem(&metadata)
        };
        if let Some(problem) = problem {
            return Err(Error::invalid(entry.path(), problem));
        }
    }
    Ok(bundle)
}

/// Covers the path and content of every file in a bundle, but not the bundle's name.
pub(super) fn digest(bundle: &Path, hash_cache: &HashCache) -> Result<String> {
    let mut digest = blake3::Hasher::new();
    let mut add_all = || {
        for entry in WalkDir::new(bundle).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                digest.update(&entry.path().as_os_str().as_bytes()[bundle.as_os_str().len()..]);
                digest.update(b"\0").update(hash_cache.hash_file(entry.path())?.as_bytes());
            }
        }
        Ok::<_, std::io::Error>(())
    };
    add_all().map_err(|error| Error::invalid(bundle, format!("cannot be read: {error}")))?;
    Ok(parlatory_record::label(digest.finalize()))
}

fn ownership_problem(metadata: &Metadata) -> Option<&'static str> {
    let trusted = [0, rustix::process::geteuid().as_raw()];
    (!trusted.contains(&metadata.uid())).then_some("belongs to another user; use your own copy")
}
