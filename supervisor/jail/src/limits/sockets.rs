//! The memory in a jail's socket buffers.

use std::os::fd::OwnedFd;

use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::procfs::{Proc, field};

// From linux/sock_diag.h and linux/unix_diag.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Asks for the four attributes that follow.
const SHOW: u32 = 0x04 | 0x08 | 0x10 | 0x20;
const PEER: u16 = 2;
const UNACCEPTED: u16 = 3;
const QUEUE: u16 = 4;
const MEMORY: u16 = 5;
const LISTENING: u8 = 10;
/// Of `nlmsghdr`, and of `unix_diag_msg` as well.
const HEADER_BYTES: usize = 16;

/// `diagnostics` is a `sock_diag` socket in the jail's network namespace, and `process` is the
/// directory of any process in it.
pub fn bytes(proc: &Proc, process: &str, diagnostics: &OwnedFd) -> u64 {
    let read = |file: &str| proc.read(&format!("{process}/net/{file}")).unwrap_or_default();
    let counts = read("sockstat");
    // The `sock_diag` socket is one of them.
    if field(&counts, "sockets: used") <= Some(1) {
        return 0;
    }
    // These tables are slow to read, even when they are empty.
    let counts = counts + &read("sockstat6");
    let tables = ["tcp", "udp", "tcp6", "udp6"].into_iter();
    let used =
        tables.filter(|it| field(&counts, &format!("{}: inuse", it.to_uppercase())) > Some(0));
    let internet: u64 = used.map(|it| read(it).lines().filter_map(queued).sum::<u64>()).sum();
    internet + unix_bytes(diagnostics).unwrap_or(0)
}

/// Both queues of a line of `/proc/net/tcp` or its like.
fn queued(line: &str) -> Option<u64> {
    let queues = line.split_whitespace().nth(4)?.split(':');
    queues.map(|it| u64::from_str_radix(it, 16).ok()).sum()
}

fn unix_bytes(diagnostics: &OwnedFd) -> Option<u64> {
    let mut request = [0; 40];
    request[..4].copy_from_slice(&40_u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16] = libc::AF_UNIX as u8;
    // Sockets in every state.
    request[20..24].fill(0xff);
    request[28..32].copy_from_slice(&SHOW.to_ne_bytes());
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
            total += buffered_bytes(rest.get(HEADER_BYTES..length as usize)?)?;
            rest = rest.get((length as usize).next_multiple_of(4)..)?;
        }
    }
}

/// What is sent counts with its sender, until that is closed. Then the kernel tells only a stream's
/// length, so any other queue counts as a full buffer.
fn buffered_bytes(socket: &[u8]) -> Option<u64> {
    let kind = i32::from(*socket.get(1)?);
    let state = *socket.get(2)?;
    let (mut sent, mut buffer, mut queued, mut has_peer, mut abandoned) = (0, 0, 0, false, 0);
    let mut attributes = socket.get(HEADER_BYTES..)?;
    while let Some(length @ 4..) = half_word(attributes, 0).map(usize::from) {
        let value = attributes.get(4..length)?;
        let number = |index: i32| word(value, 4 * index as usize).map(u64::from);
        match half_word(attributes, 2)? {
            PEER => has_peer = number(0)? != 0,
            UNACCEPTED => abandoned = value.chunks(4).filter(|peer| *peer == [0; 4]).count() as u64,
            QUEUE => queued = number(0)?,
            MEMORY => {
                (sent, buffer) =
                    (number(libc::SK_MEMINFO_WMEM_ALLOC)?, number(libc::SK_MEMINFO_SNDBUF)?)
            }
            _ => {}
        }
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    let orphaned = match kind {
        _ if state == LISTENING => abandoned * buffer,
        _ if has_peer || queued == 0 => 0,
        libc::SOCK_DGRAM => buffer,
        _ => queued,
    };
    Some(sent + orphaned)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
