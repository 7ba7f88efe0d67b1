//! The text formats of `/proc` and of cgroup files.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

/// The first two pids of every jail.
pub const INIT: u32 = 1;
pub const WORKER: u32 = 2;

/// A jail's own `/proc`. Whatever has ended, or may not be read, is absent.
pub struct Proc(pub OwnedFd);

impl Proc {
    pub fn read(&self, path: &str) -> Option<String> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        read_file(rustix::fs::openat(&self.0, path, flags, Mode::empty()).ok()?.into()).ok()
    }

    pub fn open_for_update(&self, path: &str) -> Option<File> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        rustix::fs::openat(&self.0, path, flags, Mode::empty()).ok().map(File::from)
    }

    pub fn link(&self, path: &str) -> Option<Vec<u8>> {
        Some(rustix::fs::readlinkat(&self.0, path, Vec::new()).ok()?.into_bytes())
    }

    pub fn stat(&self, path: &str) -> Option<rustix::fs::Stat> {
        rustix::fs::statat(&self.0, path, AtFlags::empty()).ok()
    }

    /// Every process except init.
    pub fn processes(&self) -> impl Iterator<Item = u32> + use<> {
        self.numbered(".").filter(|&pid| pid != INIT)
    }

    pub fn numbered(&self, directory: &str) -> impl Iterator<Item = u32> + use<> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = rustix::fs::openat(&self.0, directory, flags, Mode::empty());
        entries
            .and_then(Dir::new)
            .into_iter()
            .flatten()
            .map_while(|entry| entry.ok())
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
    }
}

/// A file of `/proc` or of a cgroup.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    read_file(File::open(path)?)
}

fn read_file(file: File) -> io::Result<String> {
    // `take` avoids the calls that would ask for a size, which no such file has.
    let mut bytes = Vec::with_capacity(4096);
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    // A process chooses its own name, which need not be UTF-8.
    Ok(String::from_utf8(bytes).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()))
}

/// The threads of the whole host.
pub struct HostThreads {
    pub runnable: u64,
    pub all: u64,
}

impl HostThreads {
    pub fn count() -> Option<Self> {
        let load = read("/proc/loadavg").ok()?;
        let (runnable, all) = load.split(' ').nth(3)?.split_once('/')?;
        Some(Self { runnable: runnable.parse().ok()?, all: all.parse().ok()? })
    }
}

/// A thread's seconds on a core, and waiting for one.
#[derive(Clone, Copy, Default)]
pub struct Schedstat {
    pub ran: f64,
    pub queued: f64,
}

impl Schedstat {
    pub fn parse(text: &str) -> Option<Self> {
        let mut seconds = text.split(' ').map(|it| Some(it.parse::<f64>().ok()? / 1e9));
        Some(Self { ran: seconds.next()??, queued: seconds.next()?? })
    }
}

/// Some of `proc_pid_stat(5)`.
pub struct Stat {
    pub state: char,
    /// The seconds of CPU time of the children that its process has waited for.
    pub reaped_cpu: f64,
    /// Its nice value and its scheduling policy.
    pub priority: (i64, i64),
}

impl Stat {
    pub fn parse(text: &str) -> Option<Self> {
        // The name comes second, and may hold anything.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<i64>().ok();
        Some(Self {
            state: fields.first()?.chars().next()?,
            reaped_cpu: (number(16)? + number(17)?) as f64
                / rustix::param::clock_ticks_per_second() as f64,
            priority: (number(19)?, number(41)?),
        })
    }
}

/// The first number on the first line that starts with `name`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    word(text, name)?.parse().ok()
}

pub fn word<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()
}

/// A line of `mountinfo`, as `proc_pid_mountinfo(5)` describes it.
pub struct MountInfo {
    /// The directory of the file system that is mounted.
    pub root: PathBuf,
    pub path: PathBuf,
    pub writable: bool,
    pub kind: String,
    /// The file system's own options.
    pub options: Vec<String>,
}

pub fn mounts(path: &str) -> io::Result<Vec<MountInfo>> {
    Ok(read(path)?.lines().filter_map(parse).collect())
}

pub fn parse(line: &str) -> Option<MountInfo> {
    let (mount, file_system) = line.split_once(" - ")?;
    let mut mount = mount.split(' ').skip(3);
    let mut file_system = file_system.split(' ');
    Some(MountInfo {
        root: unescape(mount.next()?),
        path: unescape(mount.next()?),
        writable: mount.next()?.starts_with("rw"),
        kind: file_system.next()?.to_owned(),
        options: file_system.nth(1)?.split(',').map(str::to_owned).collect(),
    })
}

fn unescape(field: &str) -> PathBuf {
    if !field.contains('\\') {
        return field.into();
    }
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (from, to)| text.replace(from, to)).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_path_survives_the_kernels_escapes(path in r"/[ \t\n\\01234a-]{0,20}") {
            let escape = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", u32::from(c)) } else { c.into() };
            let escaped: String = path.chars().map(escape).collect();
            let mounted = super::parse(&format!("1 1 0:1 / {escaped} rw - tmpfs x rw")).unwrap();
            prop_assert_eq!(mounted.path.to_str(), Some(path.as_str()));
        }
    }

    #[test]
    fn reads_a_line_with_escapes_and_optional_fields() {
        let line = r"36 35 0:30 /a\134040 /b\040c ro,noatime shared:1 - cgroup none rw,cpu,cpuacct";
        let mounted = super::parse(line).unwrap();
        assert_eq!(mounted.root.to_str(), Some(r"/a\040"));
        assert_eq!(mounted.path.to_str(), Some("/b c"));
        assert_eq!((mounted.writable, mounted.kind.as_str()), (false, "cgroup"));
        assert_eq!(mounted.options, ["rw", "cpu", "cpuacct"]);
    }
}
