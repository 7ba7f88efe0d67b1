//! The memory in a jail's socket buffers.

use std::os::fd::OwnedFd;

use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::procfs::{Proc, field};

// From linux/sock_diag.h and linux/unix_diag.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SHOW_PEER_QUEUE_AND_MEMORY: u32 = 0x04 | 0x10 | 0x20;
const PEER: u16 = 2;
const QUEUE: u16 = 4;
const MEMORY: u16 = 5;
/// Of `nlmsghdr`, and of `unix_diag_msg` as well.
const HEADER_BYTES: usize = 16;

/// `diagnostics` is a `sock_diag` socket in the jail's network namespace, and `process` is the
/// directory of any process in it.
pub fn bytes(proc: &Proc, process: &str, diagnostics: &OwnedFd) -> u64 {
    let read = |file: &str| {
        proc.read(&format!("{process}/net/{file}"))
            .unwrap_or_default()
    };
    let counts = read("sockstat");
    // The one is ours.
    if field(&counts, "sockets: used") <= Some(1) {
        return 0;
    }
    // These tables are slow to read, even when they are empty.
    let counts = counts + &read("sockstat6");
    let tables = ["tcp", "udp", "tcp6", "udp6"].into_iter();
    let used =
        tables.filter(|it| field(&counts, &format!("{}: inuse", it.to_uppercase())) > Some(0));
    let internet: u64 = used
        .map(|it| read(it).lines().filter_map(queued).sum::<u64>())
        .sum();
    internet + unix(diagnostics).unwrap_or(0)
}

/// Both queues of a line of `/proc/net/tcp` or its like.
fn queued(line: &str) -> Option<u64> {
    let queues = line.split_whitespace().nth(4)?.split(':');
    queues.map(|it| u64::from_str_radix(it, 16).ok()).sum()
}

fn unix(diagnostics: &OwnedFd) -> Option<u64> {
    let mut request = [0; 40];
    request[..4].copy_from_slice(&40_u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16] = libc::AF_UNIX as u8;
    // Sockets in every state.
    request[20..24].fill(0xff);
    request[28..32].copy_from_slice(&SHOW_PEER_QUEUE_AND_MEMORY.to_ne_bytes());
    send(diagnostics, &request, SendFlags::empty()).ok()?;

    let (mut buffer, mut total) = (vec![0; 32 << 10], 0);
    loop {
        let (length, _) = recv(diagnostics, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
        let mut rest = &buffer[..length];
        while let Some(length) = word(rest, 0) {
            // Any other message ends the list.
            if half_word(rest, 4)? != SOCK_DIAG_BY_FAMILY {
                return Some(total);
            }
            total += held(rest.get(2 * HEADER_BYTES..length as usize)?);
            rest = rest.get((length as usize).next_multiple_of(4)..)?;
        }
    }
}

/// What is sent counts with its sender, until that is closed.
fn held(mut attributes: &[u8]) -> u64 {
    let (mut sent, mut received, mut has_peer) = (None, None, false);
    while let Some(length @ 4..) = half_word(attributes, 0) {
        match half_word(attributes, 2) {
            Some(PEER) => has_peer = word(attributes, 4) != Some(0),
            Some(QUEUE) => received = word(attributes, 4),
            Some(MEMORY) => sent = word(attributes, 4 + 4 * libc::SK_MEMINFO_WMEM_ALLOC as usize),
            _ => {}
        }
        attributes = attributes
            .get(usize::from(length).next_multiple_of(4)..)
            .unwrap_or_default();
    }
    [sent, received.filter(|_| !has_peer)]
        .into_iter()
        .flatten()
        .map(u64::from)
        .sum()
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
