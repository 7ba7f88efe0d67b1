//! The system calls that have no safe wrapper. All `unsafe` in parlatory is here.

mod confinement;
pub mod fork_worker;

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{io, ptr};

pub use confinement::{Confinement, Steps};
use nix::sched::CloneFlags;
use nix::unistd::Pid;

use crate::Exit;

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that this process has one thread and will start no other. It makes [`Self::fork`] sound.
#[derive(Clone, Copy)]
pub struct SingleThreaded(());

impl SingleThreaded {
    /// Counts the threads. Nothing in `inside`, the only caller, starts one afterwards.
    pub fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(())),
            threads => Err(io::Error::other(format!("the launcher has {threads} threads"))),
        }
    }

    /// Runs `child` in a new process with these new namespaces, and exits with what it returns.
    ///
    /// This is `clone`, since container runtimes answer `clone3` with ENOSYS.
    pub fn fork(self, namespaces: CloneFlags, child: impl FnOnce(Child) -> i32) -> io::Result<Pid> {
        let flags = libc::c_long::from(namespaces.bits() | libc::SIGCHLD);
        // SAFETY: without CLONE_VM and with no stack this is `fork`: the child has its own copy of
        // memory. No other thread exists that could hold the allocator's lock in that copy.
        let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
        if pid == 0 {
            let status = catch_unwind(AssertUnwindSafe(|| child(Child(())))).unwrap_or(101);
            // SAFETY: it takes no pointer. Leaving at once is what keeps the child from running
            // the destructors of the parent's frames, on which `Child` relies.
            unsafe { libc::_exit(status) }
        }
        Ok(Pid::from_raw(pid as libc::pid_t))
    }

    /// Closes whatever the launcher inherited beside its standard streams. Call it first.
    pub fn close_inherited(self) -> io::Result<()> {
        close_range(3, u32::MAX)
    }

    /// Undoes the ignored signals that `exec` passes on, the Rust runtime's SIGPIPE among them.
    pub fn reset_signals(self) {
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: the default action runs none of our code. The signals that cannot be
            // changed give EINVAL, which does no harm.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }
}

/// Proof of being a forked child, which never returns to the owners of inherited descriptors.
pub struct Child(());

impl Child {
    /// Closes every descriptor above 2 except `kept`. The child must not use or drop the others.
    pub fn keep_only(&self, kept: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut kept: Vec<u32> = kept.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).collect();
        kept.sort_unstable();
        let mut first = 3;
        for fd in kept {
            if first < fd {
                close_range(first, fd - 1)?;
            }
            first = first.max(fd + 1);
        }
        close_range(first, u32::MAX)
    }

    /// Makes `number` a copy of `fd` that survives `exec`. The child must not use what was there.
    pub fn place(&self, fd: BorrowedFd<'_>, number: RawFd) -> io::Result<()> {
        // SAFETY: it may close `number` under an inherited owner, which this child never drops.
        check(unsafe { libc::dup2(fd.as_raw_fd(), number) }.into()).map(drop)
    }
}

fn close_range(first: u32, last: u32) -> io::Result<()> {
    // SAFETY: it touches no memory. Its two callers close only descriptors that have no owner
    // yet, or whose owners this process never returns to.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).map(drop)
}

/// A child that has ended, with what it and the children that it waited for used.
pub struct Reaped {
    pub pid: Pid,
    pub exit: Exit,
    pub cpu_time: Duration,
    pub largest_process_bytes: u64,
}

/// Reaps one child, if any has ended.
pub fn reap() -> Option<Reaped> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the kernel writes only to these two locals, and all zeros is a valid `rusage`.
    let (pid, usage) = unsafe {
        let pid = libc::wait4(-1, &raw mut status, libc::WNOHANG, usage.as_mut_ptr());
        (pid, usage.assume_init())
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (pid > 0).then(|| Reaped {
        pid: Pid::from_raw(pid),
        exit: if libc::WIFSIGNALED(status) {
            Exit::Signal(libc::WTERMSIG(status))
        } else {
            Exit::Status(libc::WEXITSTATUS(status))
        },
        cpu_time: time(usage.ru_utime) + time(usage.ru_stime),
        largest_process_bytes: usage.ru_maxrss as u64 * 1024,
    })
}

/// Sets `MOUNT_ATTR_*` flags on a mount and all below it, and maps owners through `idmap`.
pub fn set_mount_attributes(
    mount: BorrowedFd<'_>,
    flags: u64,
    idmap: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: idmap.map_or(0, |fd| fd.as_raw_fd().unsigned_abs().into()),
    };
    // SAFETY: the kernel only reads the path, a static C string, and `attributes`, whose size it
    // is told.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
            &raw const attributes,
            size_of::<libc::mount_attr>(),
        )
    };
    check(result).map(drop)
}

/// The newest Landlock ABI that the kernel has.
pub fn landlock_abi() -> io::Result<u32> {
    const CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel requires a null pointer of size 0, and reads nothing.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            ptr::null::<u8>(),
            0usize,
            CREATE_RULESET_VERSION,
        )
    };
    check(abi).map(|abi| abi as u32)
}

/// Whether two processes have one address space.
pub fn share_memory(first: u32, second: u32) -> io::Result<bool> {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: with this type it takes no pointer, and changes nothing.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0_usize, 0_usize) };
    check(order).map(|order| order == 0)
}

/// Brings up the loopback interface of the network namespace that `socket` was made in.
pub fn raise_loopback(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { MaybeUninit::zeroed().assume_init() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|it| it as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`, and `request` is one.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    check(result.into()).map(drop)
}

/// Whether this process was started with `signal` ignored, as `nohup` does with SIGHUP.
pub fn signal_is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills `action`, for which all zeros is valid too.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Keeps a static glibc from loading the modules that the host's `nsswitch.conf` names, which were
/// built for another glibc. Users then come from `/etc/passwd`, and hosts from `/etc/hosts` and DNS.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: this is its signature in <nss.h>, and both strings are static and end in NUL.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
