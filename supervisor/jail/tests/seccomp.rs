//! Steps through the compiled filter for both architectures, since only one can run here. The
//! end-to-end tests put the same table to the real kernel.

use parlatory_jail::{Architecture, SyscallTable};
use toml::Value;

const TABLE: &str = include_str!("../../../policies/seccomp.toml");
const ARCHITECTURES: [(Architecture, u32); 2] =
    [(Architecture::X86_64, 0xc000_003e), (Architecture::Aarch64, 0xc000_00b7)];

type Program = Vec<(u16, u8, u8, u32)>;

fn compile(table: &str, architecture: Architecture) -> Result<Program, String> {
    let table: SyscallTable = toml::from_str(table).unwrap();
    let filter = table.compile(architecture).map_err(|error| error.cause)?;
    Ok(serde_json::from_value(serde_json::to_value(filter).unwrap()).unwrap())
}

/// The errno for a call, or 0 if it is allowed. `argument` is an index and a value.
fn answer(program: &Program, abi: u32, number: u32, argument: (usize, u32)) -> i32 {
    answer_to(program, abi, number, &[argument])
}

fn answer_to(program: &Program, abi: u32, number: u32, arguments: &[(usize, u32)]) -> i32 {
    let mut words = [0; 16];
    (words[0], words[1]) = (number, abi);
    arguments.iter().for_each(|(index, value)| words[4 + 2 * index] = *value);
    let (mut at, mut loaded) = (0, 0);
    loop {
        let (code, yes, no, constant) = program[at];
        let branch = |taken| usize::from(if taken { yes } else { no });
        at += 1;
        match code {
            0x20 => loaded = words[constant as usize / 4],
            0x54 => loaded &= constant,
            0x05 => at += constant as usize,
            0x15 => at += branch(loaded == constant),
            0x35 => at += branch(loaded >= constant),
            0x06 if constant == libc::SECCOMP_RET_ALLOW => return 0,
            0x06 if constant & !0xffff == libc::SECCOMP_RET_ERRNO => {
                return constant as i32 & 0xffff;
            }
            _ => panic!("unexpected instruction {:?}", program[at - 1]),
        }
    }
}

/// Arguments to try on a group's calls, each with the answer that the table promises.
fn cases(group: &Value) -> Vec<((usize, u32), i32)> {
    let errno = match group.get("errno").and_then(Value::as_str) {
        None => 0,
        Some("EPERM") => libc::EPERM,
        Some("ENOSYS") => libc::ENOSYS,
        Some(_) => libc::EAFNOSUPPORT,
    };
    match group.get("unless") {
        Some(unless) => cases_of_test(unless, errno),
        None => vec![((0, 0), errno), ((1, u32::MAX), errno)],
    }
}

fn cases_of_test(unless: &Value, errno: i32) -> Vec<((usize, u32), i32)> {
    let (kind, test) = unless.as_table().unwrap().iter().next().unwrap();
    if kind == "all" {
        // The other arguments are 0, which each part allows.
        return test.as_array().unwrap().iter().flat_map(|it| cases_of_test(it, errno)).collect();
    }
    if kind == "sockets" {
        // With a type and a protocol of 0. `only_the_listed_sockets_can_be_made` has the rest.
        return (0..64)
            .map(|it| ((0, it), if [1, 16].contains(&it) { 0 } else { errno }))
            .collect();
    }
    let number = |value: &Value| value.as_integer().unwrap() as u32;
    let listed = test.get("values").and_then(Value::as_array);
    let listed: Vec<u32> = listed.into_iter().flatten().map(number).collect();
    let allowed = |value: u32| match kind.as_str() {
        "no_bits" => value & number(&test["mask"]) == 0,
        kind => listed.contains(&value) == (kind == "one_of"),
    };
    let index = number(&test["argument"]) as usize;
    (0..32)
        .flat_map(|bit| [bit, 1 << bit])
        .chain(listed.clone())
        .map(|value| ((index, value), if allowed(value) { 0 } else { errno }))
        .collect()
}

#[test]
fn the_filter_says_what_the_table_does() {
    let table: Value = toml::from_str(TABLE).unwrap();
    for (architecture, abi) in ARCHITECTURES {
        let program = compile(TABLE, architecture).unwrap();
        let mut unlisted: Vec<u32> = (0..1000).chain([0x4000_0000, u32::MAX]).collect();
        for group in table["group"].as_array().unwrap() {
            let names = group["calls"].as_array().unwrap().iter();
            for number in names.filter_map(|name| architecture.number(name.as_str()?)) {
                unlisted.retain(|&other| other != number);
                for (argument, expected) in cases(group) {
                    let given = answer(&program, abi, number, argument);
                    assert_eq!(given, expected, "{architecture:?} {number} {argument:?}");
                }
                assert_eq!(answer(&program, 0x4000_0003, number, (0, 0)), libc::ENOSYS);
            }
        }
        assert!(unlisted.len() < 800);
        for number in unlisted {
            assert_eq!(answer(&program, abi, number, (0, 0)), libc::ENOSYS);
        }
    }
}

#[test]
fn only_the_listed_sockets_can_be_made() {
    use libc::*;
    for (architecture, abi) in ARCHITECTURES {
        let (program, socket) =
            (compile(TABLE, architecture).unwrap(), architecture.number("socket").unwrap());
        for (arguments, is_allowed) in [
            ([AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0], true),
            ([AF_INET6, SOCK_DGRAM, IPPROTO_UDP], true),
            ([AF_NETLINK, SOCK_RAW, NETLINK_ROUTE], true),
            ([AF_INET, SOCK_STREAM, IPPROTO_SCTP], false),
            ([AF_INET, SOCK_SEQPACKET, 0], false),
            ([AF_INET, SOCK_RAW, 0], false),
            ([AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER], false),
            ([AF_VSOCK, SOCK_STREAM, 0], false),
        ] {
            let placed: Vec<_> = arguments.map(|it| it as u32).into_iter().enumerate().collect();
            assert_eq!(answer_to(&program, abi, socket, &placed) == 0, is_allowed, "{arguments:?}");
        }
    }
}

/// Half of so many ranges is further than a conditional jump reaches.
#[test]
fn a_table_of_many_ranges_is_searched_rightly() {
    let (architecture, abi) = ARCHITECTURES[0];
    let name = |number| syscalls::x86_64::Sysno::new(number).unwrap().name();
    let calls: Vec<_> = (0..330).step_by(2).map(name).collect();
    let table = format!("otherwise = 'ENOSYS'\n[[group]]\nreason = 'why'\ncalls = {calls:?}");
    let program = compile(&table, architecture).unwrap();
    for number in 0..400 {
        let is_allowed = answer(&program, abi, number, (0, 0)) == 0;
        assert_eq!(is_allowed, number < 330 && number % 2 == 0, "{number}");
    }
}

/// Numbers from the kernel's `asm-generic/unistd.h`, whose names differ most from x86-64's.
#[test]
fn aarch64_has_the_calls_that_every_program_makes() {
    let (architecture, abi) = ARCHITECTURES[1];
    let program = compile(TABLE, architecture).unwrap();
    let (openat, newfstatat, sync_file_range, clone, fadvise64, mount) = (56, 79, 84, 220, 223, 40);
    for number in [openat, newfstatat, sync_file_range, clone, fadvise64] {
        assert_eq!(answer(&program, abi, number, (0, 0)), 0, "{number}");
    }
    assert_eq!(answer(&program, abi, mount, (0, 0)), libc::EPERM);
}

#[test]
fn a_mistake_in_a_table_is_refused() {
    let with = |group: &str| {
        let table = format!("otherwise = 'ENOSYS'\n[[group]]\n{group}");
        compile(&table, Architecture::X86_64).map(drop)
    };
    assert_eq!(with("reason = 'why'\ncalls = ['read']"), Ok(()));
    for (group, message) in [
        ("reason = ''\ncalls = ['read']", "no reason"),
        ("reason = 'why'\ncalls = ['raed']", "not a system call"),
        ("reason = 'why'\ncalls = ['read', 'read']", "twice"),
    ] {
        assert!(with(group).unwrap_err().contains(message), "{group}");
    }
}
