//! Mounts a spec's writable places.

use std::os::unix::fs::symlink;
use std::{fs, io};

use super::root;
use crate::error::{Layer, Result, Step};
use crate::{JailSpec, Scratch};

/// Mounts a new one of each, for the uid and gid `id`.
pub fn mount(spec: &JailSpec, id: u32) -> Result<()> {
    for scratch in &spec.scratch {
        mount_one(scratch, id)
            .step(Layer::Mounts, format_args!("mount {}", scratch.path.display()))?;
    }
    Ok(())
}

/// Mounts an empty tmpfs, but keeps in view what the spec put beneath it: a Python in /tmp, say.
fn mount_one(Scratch { path, bytes, inodes }: &Scratch, id: u32) -> io::Result<()> {
    let (mut links, mut trees) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        match fs::read_link(&path) {
            Ok(target) => links.push((target, path)),
            Err(_) => trees.push((root::clone_tree(&path)?, path)),
        }
    }
    root::mount_tmpfs(
        path,
        &format!("size={bytes},nr_inodes={inodes},mode=1777,uid={id},gid={id}"),
    )?;
    for (target, path) in links {
        symlink(target, path)?;
    }
    for (tree, path) in trees {
        root::attach(&tree, &path)?;
    }
    Ok(())
}
