//! Compiles the policy's table of system calls into a seccomp filter.
//!
//! The kernel compiles the filter again for every jail, in a time that grows with its length. So it
//! searches ranges of numbers, and holds each test of arguments once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Layer, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    #[cfg(target_arch = "x86_64")]
    pub const HOST: Self = Self::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const HOST: Self = Self::Aarch64;

    /// The number of a system call, if this architecture has it.
    pub fn number(self, name: &str) -> Option<u32> {
        let number = match self {
            Self::X86_64 => name.parse::<syscalls::x86_64::Sysno>().ok()?.id(),
            Self::Aarch64 => name.parse::<syscalls::aarch64::Sysno>().ok()?.id(),
        };
        number.try_into().ok()
    }

    /// Its `AUDIT_ARCH_*` value from `linux/audit.h`.
    fn identifier(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Errno {
    Eperm = libc::EPERM as isize,
    Enosys = libc::ENOSYS as isize,
    Eafnosupport = libc::EAFNOSUPPORT as isize,
}

/// `policies/seccomp.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SyscallTable {
    /// The answer to every call that is not listed, and to every foreign ABI.
    otherwise: Errno,
    group: Vec<SyscallGroup>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct SyscallGroup {
    reason: String,
    calls: Vec<String>,
    /// Without it the calls are allowed. With it they fail, unless `unless` holds.
    errno: Option<Errno>,
    unless: Option<ArgumentTest>,
}

/// A test of the low 32 bits of arguments, which are all that these calls read.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
enum ArgumentTest {
    OneOf { argument: u8, values: Vec<u32> },
    NoneOf { argument: u8, values: Vec<u32> },
    NoBits { argument: u8, mask: u32 },
    Sockets(Vec<SocketKind>),
    All(Vec<ArgumentTest>),
}

/// The arguments of `socket`. One that is left out may be anything.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct SocketKind {
    family: u32,
    #[serde(rename = "type")]
    kind: Option<u32>,
    protocol: Option<u32>,
}

/// Whether some bits of an argument equal a value, or differ from it.
#[derive(Clone)]
struct Condition {
    argument: u8,
    mask: u32,
    value: u32,
    is_equal: bool,
}

impl ArgumentTest {
    /// It holds if all the conditions of any one of these do.
    fn alternatives(&self) -> Vec<Vec<Condition>> {
        let equals = |argument, mask, value| Condition { argument, mask, value, is_equal: true };
        match *self {
            Self::OneOf { argument, ref values } => {
                values.iter().map(|&value| vec![equals(argument, u32::MAX, value)]).collect()
            }
            Self::NoneOf { argument, ref values } => {
                let differs =
                    |&value| Condition { argument, mask: u32::MAX, value, is_equal: false };
                vec![values.iter().map(differs).collect()]
            }
            Self::NoBits { argument, mask } => vec![vec![equals(argument, mask, 0)]],
            Self::Sockets(ref kinds) => {
                let conditions = |it: &SocketKind| {
                    let family = equals(0, u32::MAX, it.family);
                    // The type's other bits are flags.
                    let kind = it.kind.map(|kind| equals(1, 0xf, kind));
                    let protocol = it.protocol.map(|protocol| equals(2, u32::MAX, protocol));
                    [family].into_iter().chain(kind).chain(protocol).collect()
                };
                kinds.iter().map(conditions).collect()
            }
            Self::All(ref tests) => tests.iter().fold(vec![Vec::new()], |so_far, test| {
                let extend = |more: Vec<_>| so_far.iter().map(move |it| [&it[..], &more].concat());
                test.alternatives().into_iter().flat_map(extend).collect()
            }),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action<'a> {
    Allow,
    Refuse(Errno),
    RefuseUnless(Errno, &'a ArgumentTest),
}

/// Its code, two jumps and a constant.
type Instruction = (u16, u8, u8, u32);

/// A classic BPF program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter(Vec<Instruction>);

const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const AND: u16 = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
/// Each argument takes eight bytes, and its low half comes first.
const ARGUMENTS_OFFSET: u32 = 16;
const ALLOW: Instruction = (RETURN, 0, 0, libc::SECCOMP_RET_ALLOW);

impl SyscallTable {
    /// Leaves only Unix sockets allowed.
    pub fn remove_network(&mut self) {
        for group in &mut self.group {
            if let Some(ArgumentTest::Sockets(kinds)) = &mut group.unless {
                kinds.retain(|it| it.family == libc::AF_UNIX as u32);
            }
        }
    }

    pub fn compile(&self, architecture: Architecture) -> Result<Filter> {
        let invalid =
            |cause: String| Error::new(Layer::Seccomp, "compile the seccomp table", cause);
        let ranges = self.ranges(architecture).map_err(invalid)?;
        let mut program = vec![
            (LOAD, 0, 0, ARCHITECTURE_OFFSET),
            (IF_EQUAL, 1, 0, architecture.identifier()),
            refuse(self.otherwise),
            (LOAD, 0, 0, NUMBER_OFFSET),
        ];
        let mut jumps = Vec::new();
        search(&ranges, &mut program, &mut jumps);
        while let Some(&(_, errno, test)) = jumps.first() {
            for (at, ..) in jumps.extract_if(.., |it| (it.1, it.2) == (errno, test)) {
                jump_to_end(&mut program, at);
            }
            for conditions in test.alternatives() {
                program.extend(allow_if(&conditions).map_err(invalid)?);
            }
            program.push(refuse(errno));
        }
        Ok(Filter(program))
    }

    /// The first number of each run of calls with one action. The last run includes x32's numbers.
    fn ranges(&self, architecture: Architecture) -> Result<Vec<(u32, Action<'_>)>, String> {
        let mut actions = BTreeMap::new();
        for group in &self.group {
            let action = match (group.errno, &group.unless) {
                _ if group.reason.is_empty() => {
                    return Err(format!("{:?} has no reason", group.calls));
                }
                (None, None) => Action::Allow,
                (None, Some(_)) => {
                    return Err(format!("{:?} has `unless` but no `errno`", group.calls));
                }
                (Some(errno), None) => Action::Refuse(errno),
                (Some(errno), Some(condition)) => Action::RefuseUnless(errno, condition),
            };
            for name in &group.calls {
                if [Architecture::X86_64, Architecture::Aarch64]
                    .iter()
                    .all(|any| any.number(name).is_none())
                {
                    return Err(format!("{name} is not a system call"));
                }
                if architecture
                    .number(name)
                    .is_some_and(|number| actions.insert(number, action).is_some())
                {
                    return Err(format!("{name} is listed twice"));
                }
            }
        }
        let end = actions.last_key_value().map_or(0, |(last, _)| last + 1);
        let action = |number| {
            (number, actions.get(&number).copied().unwrap_or(Action::Refuse(self.otherwise)))
        };
        let mut ranges: Vec<_> = (0..=end).map(action).collect();
        ranges.dedup_by_key(|(_, action)| *action);
        Ok(ranges)
    }
}

fn refuse(errno: Errno) -> Instruction {
    (RETURN, 0, 0, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Adds a binary search for the range that holds the loaded number. It leaves `jumps` to be aimed
/// at their tests.
fn search<'a>(
    ranges: &[(u32, Action<'a>)],
    program: &mut Vec<Instruction>,
    jumps: &mut Vec<(usize, Errno, &'a ArgumentTest)>,
) {
    match *ranges {
        [(_, Action::Allow)] => program.push(ALLOW),
        [(_, Action::Refuse(errno))] => program.push(refuse(errno)),
        [(_, Action::RefuseUnless(errno, test))] => {
            jumps.push((program.len(), errno, test));
            program.push((JUMP, 0, 0, 0));
        }
        _ => {
            let (lower, upper) = ranges.split_at(ranges.len() / 2);
            // A conditional jump spans 255 instructions, which a search of 128 ranges takes.
            let (at, first) = (program.len(), upper[0].0);
            if lower.len() <= 128 {
                program.push((IF_AT_LEAST, (2 * lower.len() - 1) as u8, 0, first));
                search(lower, program, jumps);
            } else {
                program.extend([(IF_AT_LEAST, 0, 1, first), (JUMP, 0, 0, 0)]);
                search(lower, program, jumps);
                jump_to_end(program, at + 1);
            }
            search(upper, program, jumps);
        }
    }
}

fn jump_to_end(program: &mut [Instruction], at: usize) {
    program[at] = (JUMP, 0, 0, (program.len() - at - 1) as u32);
}

/// Allows the call if all the conditions hold, and otherwise goes on with what follows.
fn allow_if(conditions: &[Condition]) -> Result<Vec<Instruction>, String> {
    // From the end, so that each jump knows how much it skips.
    let mut reversed = vec![ALLOW];
    for &Condition { argument, mask, value, is_equal } in conditions.iter().rev() {
        if argument > 5 {
            return Err(format!("no call has an argument {argument}"));
        }
        let skip = u8::try_from(reversed.len()).map_err(|_| "a test has too many values")?;
        let (if_equal, otherwise) = if is_equal { (0, skip) } else { (skip, 0) };
        reversed.push((IF_EQUAL, if_equal, otherwise, value));
        reversed.extend((mask != u32::MAX).then_some((AND, 0, 0, mask)));
        reversed.push((LOAD, 0, 0, ARGUMENTS_OFFSET + 8 * u32::from(argument)));
    }
    reversed.reverse();
    Ok(reversed)
}

impl Filter {
    /// Each instruction as a little-endian `sock_filter`.
    pub(crate) fn words(&self) -> Vec<u64> {
        let word = |&(code, if_true, if_false, constant): &Instruction| {
            u64::from(code)
                | u64::from(if_true) << 16
                | u64::from(if_false) << 24
                | u64::from(constant) << 32
        };
        self.0.iter().map(word).collect()
    }
}
