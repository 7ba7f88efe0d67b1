//! The machine code with which a fork server makes a worker, and the request that it reads.
//!
//! Only a child can enter a pid namespace, so a worker takes two forks. This code makes the first
//! a `vfork`, which copies nothing. Python cannot do that, since the child would overwrite the
//! frames that its parent returns through. The supervisor never executes this code itself.
//!
//! It is a C function, `long (long *request, pid_t (*fork)(void))`:
//!
//! ```text
//! if (child = vfork()) return child;     // in the server: a pid, or a negated errno
//! if (!run(request[JOIN])) exit(0);
//! if (request[PID] = fork()) exit(0);    // the C library's, which must know of a new process
//! run(request[CONFINE]);
//! return 0;                              // in the worker
//! ```
//!
//! `run` makes the calls of a table, up to one whose number is negative. A call is seven words: its
//! number, five arguments, and its step, which is negative if the call may fail. If any other fails,
//! `run` stops, and stores what it returned in `request[RESULT]` and its step in `request[STEP]`.

use std::arch::global_asm;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_long;

use super::confinement::{Argument, Steps};

// The first words of a request. `fork_server.py` has the same list.
const PID: usize = 0;
const RESULT: usize = 1;
const STEP: usize = 2;
const JOIN: usize = 3;
const CONFINE: usize = 4;
/// Where the last three parts begin. The first lists the words that hold an offset in bytes, to
/// which the server adds the request's address.
const POINTERS: usize = 5;
/// The second lists those that hold an index into the packet's descriptors.
const DESCRIPTORS: usize = 6;
/// The third is JSON: the layer and the name of each step.
const STEPS: usize = 7;

const WORD: usize = size_of::<c_long>();
const CODE_BYTES: usize = 256;
const VFORK: i32 = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;

// The child uses only the stack beneath this function's frame, which the server finds intact.
macro_rules! define_code {
    ($file:literal) => {
        global_asm!(
            ".pushsection .rodata",
            ".balign 16",
            ".globl parlatory_fork_worker",
            ".hidden parlatory_fork_worker",
            "parlatory_fork_worker:",
            include_str!($file),
            ".org parlatory_fork_worker + {bytes}",
            ".popsection",
            bytes = const CODE_BYTES,
            clone = const libc::SYS_clone,
            exit = const libc::SYS_exit,
            vfork = const VFORK,
            pid = const PID * WORD,
            result = const RESULT * WORD,
            step = const STEP * WORD,
            join = const JOIN * WORD,
            confine = const CONFINE * WORD,
        );
    };
}
#[cfg(target_arch = "x86_64")]
define_code!("fork_worker_x86_64.s");
#[cfg(target_arch = "aarch64")]
define_code!("fork_worker_aarch64.s");

// SAFETY: `.org` pads it to this length, or fails the build, and its section is read-only.
unsafe extern "C" {
    #[link_name = "parlatory_fork_worker"]
    pub safe static CODE: [u8; CODE_BYTES];
}

/// The packet that asks for a worker. `fds` are sent with it, and include all that the steps name.
pub fn request(join: &Steps<'_>, confine: &Steps<'_>, fds: &[BorrowedFd<'_>]) -> Vec<u8> {
    let mut request =
        Request { words: vec![0; STEPS + 1], pointers: Vec::new(), descriptors: Vec::new(), fds };
    let mut names = Vec::new();
    for (at, steps) in [(JOIN, join), (CONFINE, confine)] {
        let mut table = Vec::new();
        for step in &steps.0 {
            let index = if step.required { names.len() as c_long } else { -1 };
            names.push((step.layer, &step.name));
            for call in &step.calls {
                table.push(Argument::Int(call.0));
                table.extend_from_slice(&call.1);
                table.push(Argument::Int(index));
            }
        }
        table.push(Argument::Int(-1));
        request.set(at, &Argument::Pointer(table));
    }
    let Request { mut words, pointers, descriptors, .. } = request;
    for (at, list) in [(POINTERS, pointers), (DESCRIPTORS, descriptors), (STEPS, Vec::new())] {
        words[at] = words.len() as c_long;
        words.extend(list);
    }
    let mut packet =
        words.iter().map(|word| word.to_le_bytes()).collect::<Vec<_>>().into_flattened();
    serde_json::to_writer(&mut packet, &names).expect("names are plain strings");
    packet
}

struct Request<'a> {
    words: Vec<c_long>,
    pointers: Vec<c_long>,
    descriptors: Vec<c_long>,
    fds: &'a [BorrowedFd<'a>],
}

impl Request<'_> {
    /// Whatever the word points to is appended.
    fn set(&mut self, at: usize, argument: &Argument<'_>) {
        self.words[at] = match argument {
            Argument::Int(value) => *value,
            Argument::Fd(fd) => {
                self.descriptors.push(at as c_long);
                let index = self.fds.iter().position(|it| it.as_raw_fd() == fd.as_raw_fd());
                index.expect("a step names only descriptors that are sent") as c_long
            }
            Argument::Pointer(items) => {
                self.pointers.push(at as c_long);
                let start = self.words.len();
                self.words.resize(start + items.len(), 0);
                for (at, item) in (start..).zip(items) {
                    self.set(at, item);
                }
                (start * WORD) as c_long
            }
        };
    }
}
