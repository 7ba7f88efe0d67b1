//! A transcript as JSON lines. Requests and replies go out as they came in, never parsed.

use std::io;

use parlatory_audit::StoredCall;
use parlatory_store::chain::{Payload, Status};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::exit::Result;
use crate::text;

#[derive(Serialize)]
struct Line<'a> {
    index: u64,
    episode: u64,
    status: Status,
    /// The fault's kind.
    fault: Option<String>,
    request: Option<&'a RawValue>,
    /// The result, or the message of a fault or a refusal.
    reply: Option<&'a RawValue>,
    timeout_seconds: Option<f64>,
    started_seconds: f64,
    duration_seconds: f64,
    cpu_seconds: Option<f64>,
    wall_seconds: Option<f64>,
    request_payload: &'a Payload,
    reply_payload: Option<&'a Payload>,
}

pub fn print(call: StoredCall) -> Result<()> {
    let entry = &call.entry;
    Ok(text::print_json(&Line {
        index: entry.index,
        episode: entry.episode,
        status: entry.status,
        fault: entry.fault.map(|kind| kind.to_string()),
        request: raw(&call.request)?,
        reply: raw(&call.reply)?,
        timeout_seconds: entry.timeout_seconds,
        started_seconds: entry.started_seconds,
        duration_seconds: entry.duration_seconds,
        cpu_seconds: entry.cpu_seconds,
        wall_seconds: entry.wall_seconds,
        request_payload: &entry.request,
        reply_payload: entry.reply.as_ref(),
    })?)
}

fn raw(json: &Option<String>) -> io::Result<Option<&RawValue>> {
    Ok(json.as_deref().map(serde_json::from_str).transpose()?)
}
