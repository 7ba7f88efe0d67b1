//! Copies a program, so that what runs is what was hashed.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use parlatory_common::safe_dir::{OpenFile, SafeDir};
use parlatory_common::{Result, Step};
use parlatory_record::TreeDigest;

use super::{Program, entrypoint_for, list, parent};

pub(crate) const COPYING: &str = "copy the program into the store";

impl Program {
    /// Copies the program into the empty directory `into`, readable by all, and returns the
    /// upstream harness's digest of the bytes that were copied.
    ///
    /// A single file becomes `src/program.EXTENSION`, so that its digest does not depend on its stem.
    pub fn snapshot(&self, into: &Path) -> Result<String> {
        self.write(Some(into))
    }

    /// The digest that a snapshot would have, without making one.
    pub fn digest(&self) -> Result<String> {
        self.write(None)
    }

    /// The digest of a snapshot's current content.
    pub fn digest_of_snapshot(directory: &Path) -> Result<String> {
        let mut writer = SnapshotWriter::new(None, COPYING)?;
        writer.tree(directory, |_| false)?;
        Ok(writer.finish())
    }

    /// The digest that a single file with this name and content has as a program.
    pub fn digest_of_file(name: &Path, content: &[u8]) -> String {
        let mut digest = TreeDigest::default();
        digest.directory("src");
        digest.file(&entrypoint_for(name).to_string_lossy(), content.len() as u64);
        digest.content(content);
        digest.finish()
    }

    fn write(&self, into: Option<&Path>) -> Result<String> {
        let mut writer = SnapshotWriter::new(into, COPYING)?;
        if let Some(name) = &self.file_name {
            writer.directory("src")?;
            writer
                .open_file(&self.entrypoint.to_string_lossy(), parent(&self.source)?.file(name)?)?;
        } else {
            writer.tree(&self.source, self.skip)?;
        }
        Ok(writer.finish())
    }
}

/// Hashes a program's tree, and copies it too if it has a root to copy into.
pub struct SnapshotWriter<'a> {
    root: Option<&'a Path>,
    /// What an error says could not be done.
    step: &'a str,
    digest: TreeDigest,
}

impl<'a> SnapshotWriter<'a> {
    pub fn new(root: Option<&'a Path>, step: &'a str) -> Result<Self> {
        if let Some(root) = root {
            fs::set_permissions(root, permissions(true)).step(step)?;
        }
        Ok(Self { root, step, digest: TreeDigest::default() })
    }

    pub fn directory(&mut self, path: &str) -> Result<()> {
        self.digest.directory(path);
        if let Some(root) = self.root {
            let copy = root.join(path);
            fs::create_dir(&copy).step(self.step)?;
            fs::set_permissions(copy, permissions(true)).step(self.step)?;
        }
        Ok(())
    }

    /// Starts a file, and returns the sink for its `size` bytes.
    pub fn file(
        &mut self,
        path: &str,
        size: u64,
        executable: bool,
    ) -> Result<impl FnMut(&[u8]) -> Result<()>> {
        self.digest.file(path, size);
        let copy = self.root.map(|root| File::create_new(root.join(path)));
        let mut copy = copy.transpose().step(self.step)?;
        if let Some(copy) = &copy {
            copy.set_permissions(permissions(executable)).step(self.step)?;
        }
        Ok(move |chunk: &[u8]| {
            self.digest.content(chunk);
            copy.as_mut().map_or(Ok(()), |copy| copy.write_all(chunk).step(self.step))
        })
    }

    /// The tree's digest.
    pub fn finish(self) -> String {
        self.digest.finish()
    }

    fn open_file(&mut self, path: &str, source: OpenFile) -> Result<()> {
        let sink = self.file(path, source.size, source.executable)?;
        source.stream(sink)
    }

    fn tree(&mut self, directory: &Path, skip: fn(&str) -> bool) -> Result<()> {
        let tree = SafeDir::open(directory, directory)?;
        for item in list(&tree, skip)?.items {
            if item.is_directory {
                self.directory(&item.path)?;
            } else {
                self.open_file(&item.path, tree.file(&item.path)?)?;
            }
        }
        Ok(())
    }
}

/// Set after creation, so that the umask has no say.
fn permissions(executable: bool) -> Permissions {
    Permissions::from_mode(if executable { 0o755 } else { 0o644 })
}
