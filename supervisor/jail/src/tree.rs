//! The read-only part of a jail's root, as a list of mounts.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

/// The kernel gives up on a path after this many links, and so do we.
const MAX_LINKS: usize = 40;

/// How a jail may use a tree of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// As any user of the host could.
    Public,
    /// The same, but it is left out if it has been deleted.
    Cache,
    /// As its owner could. This matters when root runs a jail under another uid.
    Owner,
    /// As a device node.
    Device,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Node {
    Bind {
        source: PathBuf,
        access: Access,
    },
    /// An empty directory over whatever a bind put there.
    Mask,
    Directory,
    Link(PathBuf),
    File(Cow<'static, str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub path: PathBuf,
    pub node: Node,
}

/// What a jail sees. Anything that is not added does not exist there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tree {
    mounts: Vec<Mount>,
    hidden: Vec<PathBuf>,
}

impl Tree {
    /// Shows the host's `source`, which must be canonical, at `path`.
    pub fn bind(&mut self, source: impl Into<PathBuf>, path: impl Into<PathBuf>, access: Access) {
        self.add(path, Node::Bind { source: source.into(), access });
    }

    /// Shows an absolute host path under its own name, with every link on the way to it.
    pub fn expose(&mut self, path: &Path, access: Access) -> io::Result<()> {
        let source = self.expose_links(path)?;
        self.bind(&source, &source, access);
        Ok(())
    }

    /// Copies only the links on the way to an absolute host path, and returns where they lead.
    pub fn expose_links(&mut self, path: &Path) -> io::Result<PathBuf> {
        let mut links = Vec::new();
        let resolved = follow(PathBuf::from("/"), path, &mut links)?;
        for (path, target) in links {
            self.link(path, target);
        }
        Ok(resolved)
    }

    pub fn directory(&mut self, path: impl Into<PathBuf>) {
        self.add(path, Node::Directory);
    }

    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.add(path, Node::Link(target.into()));
    }

    pub fn file(&mut self, path: impl Into<PathBuf>, text: impl Into<Cow<'static, str>>) {
        self.add(path, Node::File(text.into()));
    }

    /// Covers a canonical host path wherever a bind would show it. A bind from inside it stays.
    pub fn hide(&mut self, path: impl Into<PathBuf>) {
        self.hidden.push(path.into());
    }

    /// Adds all that `other` shows and hides.
    pub fn extend(&mut self, other: &Self) {
        self.mounts.extend_from_slice(&other.mounts);
        self.hidden.extend_from_slice(&other.hidden);
    }

    /// The path and the text of each file that was given as text.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.mounts.iter().filter_map(|mount| match &mount.node {
            Node::File(text) => Some((mount.path.as_path(), &**text)),
            _ => None,
        })
    }

    /// Adds the mounts of `other` that this one lacks.
    pub fn add_missing(&mut self, other: &Self) {
        other.mounts.iter().for_each(|it| self.add(&it.path, it.node.clone()));
    }

    fn add(&mut self, path: impl Into<PathBuf>, node: Node) {
        let mount = Mount { path: path.into(), node };
        // Nodes are quicker to tell apart than paths.
        if !self.mounts.iter().any(|it| it.node == mount.node && it.path == mount.path) {
            self.mounts.push(mount);
        }
    }

    /// The mounts to make, each after those that contain it.
    pub(crate) fn mounts(&self) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for mount in self.mounts.iter().filter(|mount| !self.already_shown(mount)) {
            mounts.push(mount.clone());
            if let Node::Bind { source, .. } = &mount.node {
                for cover in
                    self.outermost_hidden(source).filter_map(|hidden| cover(hidden, source, mount))
                {
                    // Only the top one of two could be made read-only.
                    mounts.retain(|earlier| *earlier != cover);
                    mounts.push(cover);
                }
            }
        }
        mounts.sort_by_cached_key(|mount| mount.path.components().count());
        mounts
    }

    /// Which file each source and each covered path is now. A mount goes on showing a source that
    /// has been replaced, and replacing a covered file removes its cover.
    pub(crate) fn identities(&self) -> Vec<Option<(u64, u64, Option<SystemTime>)>> {
        let sources = self.mounts.iter().filter_map(|mount| match &mount.node {
            Node::Bind { source, .. } => Some(source),
            _ => None,
        });
        let paths = sources.flat_map(|source| self.outermost_hidden(source).chain([source]));
        let identity = |file: fs::Metadata| (file.dev(), file.ino(), file.created().ok());
        paths.map(|path| path.metadata().map(identity).ok()).collect()
    }

    /// The hidden paths in `source` that no other contains. A cover inside a cover would show a name.
    fn outermost_hidden(&self, source: &Path) -> impl Iterator<Item = &PathBuf> {
        let inside = self.hidden.iter().filter(move |path| path.starts_with(source));
        let others = inside.clone();
        inside.filter(move |path| {
            !others.clone().any(|other| other != *path && path.starts_with(other))
        })
    }

    /// Whether a bind further up shows this one's source in the same place.
    fn already_shown(&self, mount: &Mount) -> bool {
        let Node::Bind { source, access: Access::Public | Access::Owner } = &mount.node else {
            return false;
        };
        let shows = |outer: &Mount| match (&outer.node, mount.path.strip_prefix(&outer.path)) {
            (Node::Bind { source: top, .. }, Ok(rest)) => {
                let between =
                    |hidden: &PathBuf| hidden.starts_with(top) && source.starts_with(hidden);
                outer.path != mount.path
                    && top.join(rest) == *source
                    && !self.hidden.iter().any(between)
            }
            _ => false,
        };
        self.mounts.iter().any(shows)
    }
}

/// The mount that covers `hidden`, if `bind` shows it.
fn cover(hidden: &Path, source: &Path, bind: &Mount) -> Option<Mount> {
    let path = bind.path.iter().chain(hidden.strip_prefix(source).ok()?).collect();
    let node = if fs::metadata(hidden).ok()?.is_dir() {
        Node::Mask
    } else {
        Node::Bind { source: "/dev/null".into(), access: Access::Device }
    };
    Some(Mount { path, node })
}

/// Resolves `path` from `at`, noting each link that it passes.
fn follow(
    mut at: PathBuf,
    path: &Path,
    links: &mut Vec<(PathBuf, PathBuf)>,
) -> io::Result<PathBuf> {
    for component in path.components() {
        match component {
            Component::RootDir => at = PathBuf::from("/"),
            Component::ParentDir => _ = at.pop(),
            Component::Normal(name) => {
                let next = at.join(name);
                if !fs::symlink_metadata(&next)?.is_symlink() {
                    at = next;
                } else if links.len() < MAX_LINKS {
                    let target = fs::read_link(&next)?;
                    links.push((next, target.clone()));
                    at = follow(at, &target, links)?;
                } else {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(at)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn listing(tree: &Tree, top: &Path) -> Vec<String> {
        let line = |mount: Mount| {
            let kind = match mount.node {
                Node::Bind { access: Access::Device, .. } => "null",
                Node::Bind { .. } => "bind",
                Node::Mask => "mask",
                _ => "link",
            };
            format!("{kind} {}", mount.path.strip_prefix(top).unwrap().display())
        };
        tree.mounts().into_iter().map(line).collect()
    }

    #[test]
    fn every_link_of_a_chain_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/bin")).unwrap();
        symlink("real", top.join("alias")).unwrap();
        symlink(top.join("alias/bin"), top.join("entry")).unwrap();
        let mut tree = Tree::default();
        tree.expose(&top.join("entry"), Access::Owner).unwrap();
        assert_eq!(listing(&tree, &top), ["link entry", "link alias", "bind real/bin"]);

        symlink("loop", top.join("loop")).unwrap();
        let error = tree.expose(&top.join("loop"), Access::Owner).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ELOOP));
    }

    #[test]
    fn hidden_paths_are_covered_but_binds_from_inside_them_stay() {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("usr/task/venv")).unwrap();
        fs::create_dir_all(top.join("usr/lib")).unwrap();
        fs::write(top.join("usr/binary"), "").unwrap();
        let mut tree = Tree::default();
        for path in ["usr/task/venv", "usr/lib", "usr"] {
            tree.expose(&top.join(path), Access::Public).unwrap();
        }
        fs::create_dir(top.join("usr/task/out")).unwrap();
        for path in ["usr/task", "usr/task/out", "usr/task", "usr/binary"] {
            tree.hide(top.join(path));
        }
        let expected = ["bind usr", "mask usr/task", "null usr/binary", "bind usr/task/venv"];
        assert_eq!(listing(&tree, &top), expected);
    }
}
