//! Builds the root that a role's jails share, and pivots into it.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::CloneFlags;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::sys::wait::waitpid;
use nix::unistd::{chdir, pivot_root};
use rustix::fs::{CWD, FileType};
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use crate::error::{Error, Layer, Result, Step};
use crate::message::Socket;
use crate::sys::{self, SingleThreaded};
use crate::tree::{Mount, Node};
use crate::{Access, JailSpec};

const NOSUID_NODEV: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// The owners of the host's files, as a jail sees them. A user namespace shows most as 65534.
const OTHER_USERS: &str = "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
const OTHER_GROUPS: &str = "root:x:0:\nnogroup:x:65534:\n";

/// A mount to make, and for a bind its tree, already read-only but attached nowhere.
pub struct PreparedMount(Mount, Option<OwnedFd>);

/// Opens the spec's trees. Root passes the uid that its jails will have on the host.
pub fn open(
    process: SingleThreaded,
    spec: &JailSpec,
    host_id: Option<u32>,
) -> Result<Vec<PreparedMount>> {
    let mut mapper = host_id.map(|id| IdMapper { process, id, idmaps: HashMap::new() });
    let mut open_bind = |source: &Path, access| {
        let step = format_args!("mount {}", source.display());
        let tree = clone_tree(source).step(Layer::Mounts, step)?;
        let devices = if access == Access::Device { 0 } else { libc::MOUNT_ATTR_NODEV };
        let flags = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | devices;
        sys::set_mount_attributes(tree.as_fd(), flags, None).step(Layer::Mounts, step)?;
        if let (Some(mapper), Access::Owner) = (&mut mapper, access) {
            mapper.map_owner(&tree, source)?;
        }
        Ok(tree)
    };
    let open_mount = |mount: Mount| {
        let tree = match &mount.node {
            Node::Bind { source, access: Access::Cache } => open_bind(source, Access::Cache).ok(),
            Node::Bind { source, access } => Some(open_bind(source, *access)?),
            _ => None,
        };
        Ok(PreparedMount(mount, tree))
    };
    spec.tree.mounts().into_iter().map(open_mount).collect()
}

/// Lets the jail's uid read a tree as its owner, through an idmapped mount.
struct IdMapper {
    process: SingleThreaded,
    id: u32,
    idmaps: HashMap<(u32, u32), io::Result<File>>,
}

impl IdMapper {
    fn map_owner(&mut self, tree: &OwnedFd, source: &Path) -> Result<()> {
        let step = format_args!("let uid {} read {}", self.id, source.display());
        let stat = rustix::fs::fstat(tree).step(Layer::Mounts, step)?;
        let owner = (stat.st_uid, stat.st_gid);
        let idmap = self.idmaps.entry(owner).or_insert_with(|| idmap(self.process, owner, self.id));
        let mapped = idmap.as_ref().is_ok_and(|idmap| {
            sys::set_mount_attributes(tree.as_fd(), 0, Some(idmap.as_fd())).is_ok()
        });
        // Not every file system can be idmapped. What anybody may read does not need it.
        if mapped || stat.st_mode & libc::S_IROTH != 0 {
            return Ok(());
        }
        Err(Error::new(
            Layer::Mounts,
            step,
            "it cannot be idmapped here, so make it readable with `chmod -R o+rX`",
        ))
    }
}

/// A user namespace that maps `owner` to `id`. A child holds it just long enough to be opened.
fn idmap(process: SingleThreaded, owner: (u32, u32), id: u32) -> io::Result<File> {
    let (hold, held) = Socket::pair().map_err(io::Error::other)?;
    let holder = process.fork(CloneFlags::CLONE_NEWUSER, |child| {
        i32::from(
            child.keep_only(&[held.as_fd()]).is_err()
                || held.receive::<()>("the launcher").is_err(),
        )
    })?;
    let idmap = fs::write(format!("/proc/{holder}/uid_map"), format!("{} {id} 1", owner.0))
        .and_then(|()| fs::write(format!("/proc/{holder}/gid_map"), format!("{} {id} 1", owner.1)))
        .and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    drop(hold);
    waitpid(holder, None)?;
    idmap
}

/// Makes the spec's root ours.
pub fn enter(spec: &JailSpec, opened: Vec<PreparedMount>, inner_id: u32) -> Result<()> {
    // Pivoting comes first, so that a link met on the way to a mount point cannot lead to the host.
    pivot()?;
    let mut masks = Vec::new();
    for PreparedMount(Mount { path, node }, tree) in opened {
        place(&path, &node, tree)
            .step(Layer::Mounts, format_args!("create {} in the jail", path.display()))?;
        if node == Node::Mask {
            masks.push(path);
        }
    }
    let scratch = spec.scratch.iter().map(|scratch| scratch.path.as_path());
    let others = [spec.working_directory.as_path(), Path::new("/dev/pts")];
    for path in scratch.chain(others).chain(spec.socket.as_deref().and_then(Path::parent)) {
        fs::create_dir_all(path).step(Layer::Mounts, format_args!("make {}", path.display()))?;
    }
    write_accounts(spec, inner_id).step(Layer::Mounts, "write the jail's accounts")?;
    for path in masks.iter().map(AsRef::as_ref).chain([Path::new("/")]) {
        make_read_only(path)
            .step(Layer::Mounts, format_args!("make {} read-only", path.display()))?;
    }
    Ok(())
}

fn make_read_only(path: &Path) -> io::Result<()> {
    let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | NOSUID_NODEV;
    Ok(mount(None::<&str>, path, None::<&str>, flags, None::<&str>)?)
}

fn pivot() -> Result<()> {
    // Any directory serves as the mount point, since the trees are open already.
    let new_root = Path::new("/dev");
    mount_tmpfs(new_root, "mode=755")
        .and_then(|()| fs::create_dir(new_root.join("proc")))
        .step(Layer::Mounts, "mount the jail's root")?;
    // The kernel grants a new /proc only while another is in full view.
    mount_proc(&new_root.join("proc"))?;
    chdir(new_root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
        .and_then(|()| chdir("/"))
        .step(Layer::Mounts, "pivot to the jail's root")
}

fn place(path: &Path, node: &Node, tree: Option<OwnedFd>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match node {
        Node::Bind { access: Access::Cache, .. } => {
            _ = tree.map(|tree| attach(&tree, path));
            Ok(())
        }
        Node::Bind { .. } => tree.map_or(Ok(()), |tree| attach(&tree, path)),
        Node::Mask => fs::create_dir_all(path).and_then(|()| mount_tmpfs(path, "mode=755")),
        Node::Directory => fs::create_dir_all(path),
        // A bind may have brought the link along.
        Node::Link(_) if path.symlink_metadata().is_ok() => Ok(()),
        Node::Link(target) => symlink(target, path),
        Node::File(text) => fs::write(path, text.as_bytes()),
    }
}

/// Programs look their own user and host up, and fail in odd ways when they find nothing.
fn write_accounts(spec: &JailSpec, id: u32) -> io::Result<()> {
    let JailSpec { user, hostname, .. } = spec;
    let home = spec.environment.get("HOME").map_or("/", String::as_str);
    let files = [
        ("/etc/passwd", format!("{user}:x:{id}:{id}::{home}:/bin/sh\n{OTHER_USERS}")),
        ("/etc/group", format!("{user}:x:{id}:\n{OTHER_GROUPS}")),
        ("/etc/hosts", format!("127.0.0.1 localhost {hostname}\n")),
    ];
    fs::create_dir_all("/etc")?;
    for (path, text) in files {
        if !Path::new(path).exists() {
            fs::write(path, text)?;
        }
    }
    Ok(())
}

/// Makes a socket that only the jail of this mount namespace can reach.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let directory = path.parent().unwrap_or(path);
    mount_tmpfs(directory, "mode=755")?;
    let listener = UnixListener::bind(path)?;
    // The jail need not have our uid.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    make_read_only(directory).map(|()| listener)
}

/// A copy of the mounts at and beneath `path`, attached nowhere.
pub fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(rustix::mount::open_tree(CWD, path, flags)?)
}

pub fn attach(tree: &OwnedFd, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err() {
        match FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode) {
            FileType::Directory => fs::create_dir(path)?,
            _ => drop(File::create_new(path)?),
        }
    }
    Ok(rustix::mount::move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

pub fn mount_tmpfs(path: &Path, options: &str) -> io::Result<()> {
    Ok(mount(Some("tmpfs"), path, Some("tmpfs"), NOSUID_NODEV, Some(options))?)
}

pub fn mount_proc(path: &Path) -> Result<()> {
    // A user namespace may not change how the /proc that it can see treats access times.
    let seen = statvfs("/proc").step(Layer::Proc, "read the mount flags of /proc")?.flags();
    let mut flags = NOSUID_NODEV | MsFlags::MS_NOEXEC;
    flags.set(MsFlags::MS_NOATIME, seen.contains(FsFlags::ST_NOATIME));
    flags.set(MsFlags::MS_NODIRATIME, seen.contains(FsFlags::ST_NODIRATIME));
    flags
        .set(MsFlags::MS_STRICTATIME, !seen.intersects(FsFlags::ST_NOATIME | FsFlags::ST_RELATIME));
    mount(Some("proc"), path, Some("proc"), flags, Some("hidepid=ptraceable"))
        .step(Layer::Proc, "mount a fresh /proc")
}
