//! The envelopes of JSON-RPC, towards the evaluator.

#[cfg(test)]
mod tests;
pub(crate) mod worker;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use crate::body::{self, check_references};
use crate::json::{self, Member};
use crate::{BadFrame, Body, Breach, Cost, MAX_FRAME, MAX_ID, Method, Reply, Seed};

const FAULT_CODE: i32 = -32000;
/// The most that `usage` takes in an envelope.
const USAGE_BYTES: usize = 128;
const CLOSE: &[u8] = b"}\n";

/// A line as its opening, its value and its close, and then its attachments, so that nothing need be
/// copied.
pub(crate) type LineParts = [Bytes; 4];

/// A JSON-RPC id, as the evaluator wrote it.
#[derive(Debug)]
pub(crate) struct Id(String);

impl Id {
    /// For the error about a frame whose id cannot be read.
    pub fn null() -> Self {
        Self("null".to_owned())
    }

    fn parse(value: &[u8]) -> Option<Self> {
        let legal = value.len() <= MAX_ID && matches!(value[0], b'"' | b'-' | b'0'..=b'9' | b'n');
        legal.then(|| Self(String::from_utf8_lossy(value).into_owned()))
    }

    /// The length of the longest result that fits a frame under this id, with its attachments and
    /// their announcement.
    pub fn max_result_len(&self, with_usage: bool) -> usize {
        let usage = if with_usage { USAGE_BYTES } else { 0 };
        MAX_FRAME - self.opening("", "result").len() - CLOSE.len() - usage
    }

    /// The frame that carries `reply`, if it has one.
    pub fn frame(&self, reply: &Reply, usage: Option<Cost>) -> Option<LineParts> {
        let usage = usage.map_or(String::new(), |cost| {
            let mut usage = json!({
                "cpu_seconds": cost.cpu.as_secs_f64(),
                "wall_seconds": cost.wall.as_secs_f64(),
            });
            if let Some(peak) = cost.peak_memory_bytes {
                usage["peak_memory_bytes"] = peak.into();
            }
            format!(r#""usage":{usage},"#)
        });
        let error = match reply {
            Reply::Result(Body { json, attachments }) => {
                let opening = self.opening(&(attachments.member() + &usage), "result");
                return Some(line(opening, json.clone(), attachments.bytes().clone()));
            }
            Reply::Fault { kind, message } => {
                json!({"code": FAULT_CODE, "message": message, "data": {"kind": kind}})
            }
            Reply::Refused { code, message } => json!({"code": code, "message": message}),
            Reply::Unanswered => return None,
        };
        Some(line(self.opening(&usage, "error"), error.to_string().into(), Bytes::new()))
    }

    fn opening(&self, members: &str, key: &str) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},{members}"{key}":"#, self.0)
    }
}

impl From<&Breach> for Reply {
    fn from(breach: &Breach) -> Self {
        Self::Refused { code: breach.code(), message: breach.to_string() }
    }
}

fn line(opening: String, value: Bytes, attached: Bytes) -> LineParts {
    [opening.into(), value, Bytes::from_static(CLOSE), attached]
}

/// What an evaluator's frame asks for.
#[derive(Debug)]
pub(crate) struct Request {
    pub method: Method,
    /// The span of the frame that goes to the candidate.
    pub value: Range<usize>,
    pub reset: Option<Seed>,
    pub timeout: Option<Duration>,
    /// Whether the reply says what the call cost.
    pub measure: bool,
    /// Whether the reply may have packed lists.
    pub takes_packed: bool,
    /// The length of each. `None` if the evaluator speaks plain JSON-RPC, and so must get none.
    pub attachments: Option<Vec<usize>>,
}

impl Request {
    pub fn attached_bytes(&self) -> usize {
        self.attachments.iter().flatten().sum()
    }
}

/// Reads an evaluator's frame. The id is null if the frame has no usable one.
pub(crate) fn parse_request(frame: &[u8]) -> (Id, Result<Request, BadFrame>) {
    let mut spans = RequestSpans::default();
    if let Err(error) = json::scan(frame, usize::MAX, |member| spans.note(member)) {
        return (Id::null(), Err(error.into()));
    }
    match spans.id.clone().map(|id| Id::parse(&frame[id])) {
        Some(Some(id)) => (id, spans.check(frame)),
        Some(None) => (Id::null(), Err(BadFrame::Id)),
        None => (Id::null(), Err(BadFrame::Envelope)),
    }
}

/// Reads a recorded request as it was read in its frame, and gives its seed if it is a reset.
pub fn reset_in(request: &[u8]) -> Result<Option<Seed>, BadFrame> {
    let opening = br#"{"jsonrpc":"2.0","id":0,"method":"handle","params":{"request":"#;
    let parsed = parse_request(&[opening, request, b"}}"].concat()).1?;
    if parsed.value.len() == request.len() { Ok(parsed.reset) } else { Err(BadFrame::Op) }
}

type Span = Option<Range<usize>>;

/// Depth is enough to place a member: in a frame that passes `check`, the only object at the
/// first level is `params`, and the only one at the second is `request`.
#[derive(Default)]
struct RequestSpans {
    jsonrpc: Span,
    id: Span,
    method: Span,
    params: Span,
    attachments: Span,
    unknown: Span,
    request: Span,
    timeout: Span,
    measure: Span,
    packed: Span,
    unknown_param: Span,
    op: Span,
    seed: Span,
}

impl RequestSpans {
    fn note(&mut self, member: Member<'_>) {
        let span = match (member.depth, member.key) {
            (1, b"jsonrpc") => &mut self.jsonrpc,
            (1, b"id") => &mut self.id,
            (1, b"method") => &mut self.method,
            (1, b"params") => &mut self.params,
            (1, b"attachments") => &mut self.attachments,
            (1, _) => &mut self.unknown,
            (2, b"request") => &mut self.request,
            (2, b"timeout_seconds") => &mut self.timeout,
            (2, b"measure") => &mut self.measure,
            (2, b"packed") => &mut self.packed,
            (2, _) => &mut self.unknown_param,
            (3, b"op") => &mut self.op,
            (3, b"seed") => &mut self.seed,
            _ => return,
        };
        *span = Some(member.value);
    }

    fn check(self, frame: &[u8]) -> Result<Request, BadFrame> {
        let text = |span: Span| json::text(&frame[span?]);
        let token = |span: Span| str::from_utf8(&frame[span?]).ok();

        if self.unknown.is_some() || text(self.jsonrpc).as_deref() != Some(b"2.0") {
            return Err(BadFrame::Envelope);
        }
        let method = match text(self.method).ok_or(BadFrame::Envelope)?.as_ref() {
            b"handle" => Method::Handle,
            b"execute" => Method::Execute,
            b"interact" => Method::Interact,
            _ => return Err(BadFrame::Method),
        };
        let lengths = self.attachments.map(|list| body::parse_lengths(&frame[list], frame.len()));
        let attachments = lengths.transpose()?;
        let (Some(_), Some(value), None) = (self.params, self.request, self.unknown_param) else {
            return Err(BadFrame::Params);
        };
        check_references(&frame[value.clone()], attachments.as_ref().map_or(0, Vec::len))?;
        let measure = match token(self.measure) {
            None | Some("false") => !method.is_handle(),
            Some("true") => true,
            Some(_) => return Err(BadFrame::Params),
        };
        let takes_packed = token(self.packed).map_or(Ok(false), str::parse);
        let takes_packed = takes_packed.map_err(|_| BadFrame::Params)?;
        let timeout = match token(self.timeout) {
            Some(seconds) => Some(parse_timeout(seconds).ok_or(BadFrame::Timeout)?),
            None => None,
        };
        let reset = match text(self.op).as_deref() {
            _ if method == Method::Interact && timeout.is_some() => {
                return Err(BadFrame::TimedTurn);
            }
            _ if !method.is_handle() => None,
            None | Some(b"") => return Err(BadFrame::Op),
            Some(b"reset") if timeout.is_some() => return Err(BadFrame::TimedReset),
            Some(b"reset") => {
                Some(token(self.seed).and_then(Seed::from_json).ok_or(BadFrame::Seed)?)
            }
            Some(_) => None,
        };
        Ok(Request { method, value, reset, timeout, measure, takes_packed, attachments })
    }
}

fn parse_timeout(token: &str) -> Option<Duration> {
    let seconds = token.parse().ok().filter(|s: &f64| s.is_finite() && *s > 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// A value out of its line. It shares the line's memory unless it is the smaller part: a few bytes
/// in a transcript's queue must not keep 64 MiB of whitespace alive.
pub(crate) fn extract_value(line: &Bytes, value: Range<usize>) -> Bytes {
    if value.len() < line.len() / 2 {
        Bytes::copy_from_slice(&line[value])
    } else {
        line.slice(value)
    }
}
