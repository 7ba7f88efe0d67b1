//! A transcript as JSON lines. Requests and replies go out as they came in, never parsed, but with
//! base64 in place of attachments.

use std::io;

use parlatory_audit::{StoredCall, plain_text};
use parlatory_broker::{Body, Method};
use parlatory_store::chain::{Payload, Status};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::exit::Result;
use crate::text;

#[derive(Serialize)]
struct Line<'a> {
    index: u64,
    episode: u64,
    method: Method,
    status: Status,
    /// The fault's kind.
    fault: Option<String>,
    request: Option<Box<RawValue>>,
    /// The result, or the message of a fault or a refusal.
    reply: Option<Box<RawValue>>,
    timeout_seconds: Option<f64>,
    started_seconds: f64,
    duration_seconds: f64,
    cpu_seconds: Option<f64>,
    wall_seconds: Option<f64>,
    peak_memory_bytes: Option<u64>,
    request_payload: &'a Payload,
    reply_payload: Option<&'a Payload>,
    request_attachments: &'a [Payload],
    reply_attachments: &'a [Payload],
}

pub fn print(call: StoredCall) -> Result<()> {
    let entry = &call.entry;
    Ok(text::print_json(&Line {
        index: entry.index,
        episode: entry.episode,
        method: entry.method,
        status: entry.status,
        fault: entry.fault.map(|kind| kind.to_string()),
        request: raw(&call.request)?,
        reply: raw(&call.reply)?,
        timeout_seconds: entry.timeout_seconds,
        started_seconds: entry.started_seconds,
        duration_seconds: entry.duration_seconds,
        cpu_seconds: entry.cpu_seconds,
        wall_seconds: entry.wall_seconds,
        peak_memory_bytes: entry.peak_memory_bytes,
        request_payload: &entry.request,
        reply_payload: entry.reply.as_ref(),
        request_attachments: &entry.request_attachments,
        reply_attachments: &entry.reply_attachments,
    })?)
}

fn raw(body: &Option<Body>) -> io::Result<Option<Box<RawValue>>> {
    Ok(body.as_ref().map(plain_text).map(RawValue::from_string).transpose()?)
}
