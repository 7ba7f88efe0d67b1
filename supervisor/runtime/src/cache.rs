//! The user's cache directory. It only saves time, and can be deleted at any moment.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use parlatory_common::files::private_directory;

/// Older entries are removed when another is made. One that is still needed is then made again.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// Its entries decide what jails see and run, so nobody else may be able to change them.
pub fn directory(name: &str) -> io::Result<PathBuf> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let home = || env::home_dir().filter(|it| it.is_dir()).map(|it| it.join(".cache"));
    let path = xdg.or_else(home).ok_or(io::ErrorKind::NotFound)?.join("parlatory").join(name);
    let check = |path: &Path| {
        let mut chain = path.ancestors().enumerate();
        match chain.all(|(up, it)| fs::metadata(it).ok().is_none_or(|it| is_ours(&it, up > 0))) {
            true => Ok(()),
            false => Err(io::Error::other(format!("others can change {}", path.display()))),
        }
    };
    check(&path)?;
    private_directory(&path)?;
    let real = path.canonicalize()?;
    check(&real).map(|()| real)
}

/// Whether only we and root can replace what it holds, and unless it `is_above` ours, add to it.
fn is_ours(directory: &fs::Metadata, is_above: bool) -> bool {
    let user = rustix::process::geteuid().as_raw();
    // By convention, the group that has a user's number has no other member.
    let others = if directory.gid() == user { 0o002 } else { 0o022 };
    let is_sticky = directory.mode() & 0o1000 != 0;
    [0, user].contains(&directory.uid())
        && (directory.mode() & others == 0 || is_sticky && is_above)
}

pub fn remove_old(cache: &Path) {
    for entry in fs::read_dir(cache).into_iter().flatten().flatten() {
        let made = entry.metadata().and_then(|it| it.modified());
        if made.is_ok_and(|it| it.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}
