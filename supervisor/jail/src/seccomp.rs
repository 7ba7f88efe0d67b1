//! Compiles the policy's table of system calls into a seccomp filter.
//!
//! seccompiler tests numbers one by one and knows one errno, which makes a long allow-list slow to
//! load. So the dispatch on ranges of numbers is written here, and seccompiler checks arguments.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};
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

    /// Its `AUDIT_ARCH_*` value from `linux/audit.h`, and seccompiler's name for it.
    fn identifiers(self) -> (u32, TargetArch) {
        match self {
            Self::X86_64 => (0xc000_003e, TargetArch::x86_64),
            Self::Aarch64 => (0xc000_00b7, TargetArch::aarch64),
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

impl SocketKind {
    fn rule(&self) -> Result<SeccompRule, BackendError> {
        // The type's other bits are flags.
        let tests =
            [(0, u32::MAX, Some(self.family)), (1, 0xf, self.kind), (2, u32::MAX, self.protocol)];
        let condition = |(argument, mask, value): (u8, u32, Option<u32>)| {
            let operation = SeccompCmpOp::MaskedEq(mask.into());
            Some(SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation, value?.into()))
        };
        SeccompRule::new(tests.into_iter().filter_map(condition).collect::<Result<_, _>>()?)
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
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_AT_LEAST: u16 = (libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K) as u16;
const JUMP: u16 = (libc::BPF_JMP | libc::BPF_JA) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;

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
            (IF_EQUAL, 1, 0, architecture.identifiers().0),
            refuse(self.otherwise),
            (LOAD, 0, 0, NUMBER_OFFSET),
        ];
        program.extend(search(&ranges, architecture).map_err(|error| invalid(error.to_string()))?);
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
        // An argument check names its one call, so it never shares a range.
        ranges.dedup_by(|next, previous| {
            next.1 == previous.1 && !matches!(next.1, Action::RefuseUnless(..))
        });
        Ok(ranges)
    }
}

fn refuse(errno: Errno) -> Instruction {
    (RETURN, 0, 0, libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// A binary search for the range that holds the loaded number.
fn search(
    ranges: &[(u32, Action<'_>)],
    architecture: Architecture,
) -> Result<Vec<Instruction>, BackendError> {
    match *ranges {
        [(_, Action::Allow)] => Ok(vec![(RETURN, 0, 0, libc::SECCOMP_RET_ALLOW)]),
        [(_, Action::Refuse(errno))] => Ok(vec![refuse(errno)]),
        [(number, Action::RefuseUnless(errno, condition))] => {
            check_argument(number, errno, condition, architecture)
        }
        _ => {
            let (lower, upper) = ranges.split_at(ranges.len() / 2);
            let below = search(lower, architecture)?;
            let mut program = match u8::try_from(below.len()) {
                Ok(skip) => vec![(IF_AT_LEAST, skip, 0, upper[0].0)],
                Err(_) => vec![(IF_AT_LEAST, 0, 1, upper[0].0), (JUMP, 0, 0, below.len() as u32)],
            };
            program.extend(below);
            program.extend(search(upper, architecture)?);
            Ok(program)
        }
    }
}

fn check_argument(
    number: u32,
    errno: Errno,
    condition: &ArgumentTest,
    architecture: Architecture,
) -> Result<Vec<Instruction>, BackendError> {
    let test = |argument: u8, operation, value: u32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation, value.into())
    };
    // Any one rule allows the call, when all its conditions hold.
    let rules = match *condition {
        ArgumentTest::OneOf { argument, ref values } => values
            .iter()
            .map(|&value| SeccompRule::new(vec![test(argument, SeccompCmpOp::Eq, value)?]))
            .collect::<Result<_, _>>()?,
        ArgumentTest::NoneOf { argument, ref values } => {
            let differs = values.iter().map(|&value| test(argument, SeccompCmpOp::Ne, value));
            vec![SeccompRule::new(differs.collect::<Result<_, _>>()?)?]
        }
        ArgumentTest::Sockets(ref kinds) => {
            kinds.iter().map(SocketKind::rule).collect::<Result<_, _>>()?
        }
        ArgumentTest::NoBits { argument, mask } => {
            vec![SeccompRule::new(vec![test(argument, SeccompCmpOp::MaskedEq(mask.into()), 0)?])?]
        }
    };
    let rules = BTreeMap::from([(number.into(), rules)]);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Errno(errno as u32),
        SeccompAction::Allow,
        architecture.identifiers().1,
    )?;
    Ok(BpfProgram::try_from(filter)?
        .into_iter()
        .map(|step| (step.code, step.jt, step.jf, step.k))
        .collect())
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
