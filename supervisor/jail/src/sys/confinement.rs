//! A worker's confinement, as an ordered list of raw system calls.
//!
//! This is the only description of it. A cold worker runs the list with [`Steps::run`]. A fork
//! server receives the same list as a table, which [`super::fork_worker`] runs.

use std::fmt::Display;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{array, io};

use libc::c_long;
use nix::sys::resource::Resource;
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};

use self::Argument::{Fd, Int, Pointer};
use super::check;
use crate::error::{Layer, Result, Step};

/// From `linux/capability.h`.
const CAPABILITY_VERSION_3: c_long = 0x2008_0522;

// A C struct is written as words, with its first field in the low bytes.
const _: () = assert!(cfg!(target_endian = "little") && size_of::<c_long>() == 8);

/// What a worker applies to itself once it is in the jail's namespaces.
pub struct Confinement<'a> {
    /// The `tasks` file of each v1 cgroup to join.
    pub cgroups: &'a [OwnedFd],
    pub working_directory: &'a Path,
    /// Becomes standard output and standard error.
    pub output: BorrowedFd<'a>,
    /// The uid and gid to switch to, if the worker starts as root.
    pub switch_to: Option<u32>,
    pub rlimits: Vec<(Resource, u64)>,
    pub landlock_ruleset: Option<&'a OwnedFd>,
    /// Classic BPF, with one `sock_filter` in each word.
    pub seccomp_filter: Option<Vec<u64>>,
    pub seccomp_required: bool,
}

impl<'a> Confinement<'a> {
    pub fn steps(self) -> Steps<'a> {
        let mut steps = Steps::default();
        let join = |tasks| call(libc::SYS_write, [fd(tasks), c_string(b"0"), Int(1)]);
        let joins = self.cgroups.iter().map(join);
        steps.add(Layer::Cgroup, "join the jail's cgroup", joins);

        let directory = c_string(self.working_directory.as_os_str().as_bytes());
        let null = [int(libc::AT_FDCWD), c_string(b"/dev/null"), int(libc::O_RDONLY)];
        let setup = [
            call(libc::SYS_setsid, []),
            call(libc::SYS_chdir, [directory]),
            // Other workers share the inherited input, and its flags could carry a message.
            call(libc::SYS_close, [Int(0)]),
            call(libc::SYS_openat, null),
            call(libc::SYS_dup3, [Fd(self.output), Int(1)]),
            call(libc::SYS_dup3, [Fd(self.output), Int(2)]),
        ];
        steps.add(Layer::Process, "set the worker up", setup);

        steps.0.extend(Steps::drop_privileges(self.switch_to).0);
        for (resource, value) in self.rlimits {
            let limit = Pointer(vec![Int(value as c_long); 2]);
            let set = call(libc::SYS_prlimit64, [Int(0), Int(resource as c_long), limit]);
            steps.add(Layer::Process, format_args!("set {resource:?}"), [set]);
        }
        if let Some(ruleset) = self.landlock_ruleset {
            let restrict = call(libc::SYS_landlock_restrict_self, [fd(ruleset)]);
            steps.add(Layer::Landlock, "apply Landlock", [restrict]);
        }
        if let Some(filter) = self.seccomp_filter {
            let length = Int(filter.len() as c_long);
            let filter = filter.into_iter().map(|word| Int(word as c_long));
            let program = Pointer(vec![length, Pointer(filter.collect())]);
            let mode = int(libc::SECCOMP_SET_MODE_FILTER);
            let apply = call(libc::SYS_seccomp, [mode, Int(0), program]);
            let step = steps.add(Layer::Seccomp, "apply the seccomp filter", [apply]);
            step.required = self.seccomp_required;
        }
        steps
    }
}

/// System calls for a single-threaded process to make in order. Only this module can write them.
#[derive(Default)]
#[must_use]
pub struct Steps<'a>(pub(super) Vec<SyscallStep<'a>>);

pub(super) struct SyscallStep<'a> {
    pub layer: Layer,
    /// Completes "cannot ..." in an error.
    pub name: String,
    /// Whether its failure is an error. One that may fail has a single call.
    pub required: bool,
    pub calls: Vec<Syscall<'a>>,
}

impl<'a> Steps<'a> {
    pub fn join_namespaces(namespaces: &'a [OwnedFd]) -> Self {
        let mut steps = Self::default();
        let join = |namespace| call(libc::SYS_setns, [fd(namespace)]);
        steps.add(Layer::Namespaces, "join the jail", namespaces.iter().map(join));
        steps
    }

    pub fn become_user(id: u32) -> Self {
        let mut steps = Self::default();
        let calls = [
            call(libc::SYS_setgroups, [Int(0)]),
            call(libc::SYS_setresgid, [int(id), int(id), int(id)]),
            call(libc::SYS_setresuid, [int(id), int(id), int(id)]),
            // Changing uid gave our /proc files to root, `uid_map` among them.
            prctl(libc::PR_SET_DUMPABLE, 1),
        ];
        steps.add(Layer::Privileges, format_args!("become uid {id}"), calls);
        steps
    }

    /// Leaves a process with no privilege, and no way to gain one.
    pub fn drop_privileges(switch_to: Option<u32>) -> Self {
        let mut steps = Self::default();
        let bounding = (0..*CAPABILITY_COUNT).map(|number| prctl(libc::PR_CAPBSET_DROP, number));
        steps.add(Layer::Privileges, "drop capabilities", bounding);
        if let Some(id) = switch_to {
            steps.0.extend(Self::become_user(id).0);
        }
        // The effective, permitted and inheritable sets take a word each.
        let header = Pointer(vec![Int(CAPABILITY_VERSION_3)]);
        let clear = call(libc::SYS_capset, [header, Pointer(vec![Int(0); 3])]);
        steps.add(Layer::Privileges, "drop capabilities", [clear]);
        let forbid = prctl(libc::PR_SET_NO_NEW_PRIVS, 1);
        steps.add(Layer::Privileges, "set no-new-privileges", [forbid]);
        steps
    }

    /// Makes the calls, up to the first failure of a required step.
    pub fn run(&self) -> Result<()> {
        for step in &self.0 {
            let result = step.calls.iter().try_for_each(Syscall::run);
            if step.required {
                result.step(step.layer, &step.name)?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        layer: Layer,
        name: impl Display,
        calls: impl IntoIterator<Item = Syscall<'a>>,
    ) -> &mut SyscallStep<'a> {
        self.0.push(SyscallStep {
            layer,
            name: name.to_string(),
            required: true,
            calls: calls.into_iter().collect(),
        });
        self.0.last_mut().expect("one was just added")
    }
}

/// The kernel may know more capabilities than any library, so count until it rejects one.
static CAPABILITY_COUNT: LazyLock<c_long> = LazyLock::new(|| {
    let is_unknown = |number: &c_long| {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        capability_is_in_bounding_set(capability) == Err(Errno::INVAL)
    };
    (0..64).find(is_unknown).unwrap_or(64)
});

/// A system call's number and its arguments, padded with zeros.
pub(super) struct Syscall<'a>(pub c_long, pub [Argument<'a>; 5]);

impl Syscall<'_> {
    fn run(&self) -> io::Result<()> {
        let mut buffers = Vec::new();
        let [a, b, c, d, e] = self.1.each_ref().map(|it| it.word(&mut buffers));
        // SAFETY: every call is written in this module, with each pointer to a buffer of the size
        // that the kernel expects, and `buffers` outlives it. The only descriptors that any of them
        // replaces are the standard streams, which have no owner.
        check(unsafe { libc::syscall(self.0, a, b, c, d, e) }).map(drop)
    }
}

#[derive(Clone)]
pub(super) enum Argument<'a> {
    Int(c_long),
    Fd(BorrowedFd<'a>),
    /// The address of these words.
    Pointer(Vec<Argument<'a>>),
}

impl Argument<'_> {
    /// Whatever the word points to is added to `buffers`.
    fn word(&self, buffers: &mut Vec<Vec<c_long>>) -> c_long {
        match self {
            Int(value) => *value,
            Fd(fd) => fd.as_raw_fd().into(),
            Pointer(items) => {
                let mut buffer: Vec<_> = items.iter().map(|item| item.word(buffers)).collect();
                let address = buffer.as_mut_ptr().expose_provenance();
                buffers.push(buffer);
                address as c_long
            }
        }
    }
}

fn call<const N: usize>(number: c_long, arguments: [Argument<'_>; N]) -> Syscall<'_> {
    const { assert!(N <= 5) };
    let mut arguments = arguments.into_iter();
    Syscall(number, array::from_fn(|_| arguments.next().unwrap_or(Int(0))))
}

fn prctl(option: libc::c_int, value: c_long) -> Syscall<'static> {
    call(libc::SYS_prctl, [int(option), Int(value)])
}

fn int(value: impl Into<c_long>) -> Argument<'static> {
    Int(value.into())
}

fn fd(fd: &OwnedFd) -> Argument<'_> {
    Fd(fd.as_fd())
}

fn c_string(text: &[u8]) -> Argument<'static> {
    // At least one NUL, and enough to fill the last word.
    let padded = [text, &[0; 8]].concat();
    let words = padded.as_chunks().0.iter();
    Pointer(words.map(|word| Int(c_long::from_le_bytes(*word))).collect())
}
