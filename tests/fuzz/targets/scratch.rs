//! For the parsers that take a path.

use std::fs;

use tempfile::TempDir;

/// A directory with these files. The bytes are cut at each form feed, and the last files get none
/// if there are too few parts.
pub fn directory(names: &[&str], bytes: &[u8]) -> TempDir {
    let directory = TempDir::new().unwrap();
    let mut parts = bytes.splitn(names.len(), |byte| *byte == b'\x0c');
    for name in names {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, parts.next().unwrap_or_default()).unwrap();
    }
    directory
}
