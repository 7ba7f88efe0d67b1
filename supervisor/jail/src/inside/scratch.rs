//! Mounts a plan's writable places.

use std::os::unix::fs::symlink;
use std::{fs, io};

use super::root;
use crate::error::{Layer, Result, Step};
use crate::{JailSpec, Scratch};

/// Makes each anew, for the uid and gid `id`.
pub fn mount(plan: &JailSpec, id: u32) -> Result<()> {
    for scratch in &plan.scratch {
        mount_one(scratch, id).step(
            Layer::Mounts,
            format_args!("mount {}", scratch.path.display()),
        )?;
    }
    Ok(())
}

/// Mounts an empty tmpfs, but keeps in view what the plan put beneath it: a Python in /tmp, say.
fn mount_one(
    Scratch {
        path,
        bytes,
        inodes,
    }: &Scratch,
    id: u32,
) -> io::Result<()> {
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
    links
        .iter()
        .try_for_each(|(target, path)| symlink(target, path))?;
    trees
        .iter()
        .try_for_each(|(tree, path)| root::attach(tree, path))
}
