//! The envelopes: JSON-RPC towards the evaluator, and plain lines towards the worker.

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use crate::excerpt::excerpt;
use crate::json::{self, Member};
use crate::{BadFrame, Breach, Death, FaultKind, MAX_FRAME, MAX_ID, Reply, Seed};

/// Parsing an integer takes more than linear time, which a candidate could make an evaluator spend.
const MAX_REPLY_DIGITS: usize = 100_000;
/// How much of an exception's message, and of its traceback, is read.
const EXCEPTION_BYTES: usize = 64 << 10;
const FAULT_CODE: i32 = -32000;
const CLOSE: &[u8] = b"}\n";

/// A line as its opening, its value and its close, so that the value need not be copied.
pub(crate) type LineParts = [Bytes; 3];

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

    /// The length of the longest result that fits a frame under this id.
    pub fn max_result_len(&self) -> usize {
        MAX_FRAME - self.opening("result").len() - CLOSE.len()
    }

    /// The frame that carries `reply`, if it has one.
    pub fn frame(&self, reply: &Reply) -> Option<LineParts> {
        let error = match reply {
            Reply::Result(value) => return Some(line(self.opening("result"), value.clone())),
            Reply::Fault { kind, message } => {
                json!({"code": FAULT_CODE, "message": message, "data": {"kind": kind}})
            }
            Reply::Refused { code, message } => json!({"code": code, "message": message}),
            Reply::Unanswered => return None,
        };
        Some(line(self.opening("error"), error.to_string().into()))
    }

    fn opening(&self, key: &str) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":"#, self.0)
    }
}

impl From<&Breach> for Reply {
    fn from(breach: &Breach) -> Self {
        Self::Refused { code: breach.code(), message: breach.to_string() }
    }
}

fn line(opening: String, value: Bytes) -> LineParts {
    [opening.into(), value, Bytes::from_static(CLOSE)]
}

/// What an evaluator's frame asks for.
#[derive(Debug)]
pub(crate) struct Request {
    /// The span of the frame that goes to the candidate.
    pub value: Range<usize>,
    pub reset: Option<Seed>,
    pub timeout: Option<Duration>,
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

/// Depth is enough to place a member: in a frame that passes `check`, the only container at the
/// first level is `params`, and the only one at the second is `request`.
#[derive(Default)]
struct RequestSpans {
    jsonrpc: Span,
    id: Span,
    method: Span,
    params: Span,
    unknown: Span,
    request: Span,
    timeout: Span,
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
            (1, _) => &mut self.unknown,
            (2, b"request") => &mut self.request,
            (2, b"timeout_seconds") => &mut self.timeout,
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
        if text(self.method).ok_or(BadFrame::Envelope)?.as_ref() != b"handle" {
            return Err(BadFrame::Method);
        }
        let (Some(_), Some(value), None) = (self.params, self.request, self.unknown_param) else {
            return Err(BadFrame::Params);
        };
        let timeout = match token(self.timeout) {
            Some(seconds) => Some(parse_timeout(seconds).ok_or(BadFrame::Timeout)?),
            None => None,
        };
        let reset = match text(self.op).as_deref() {
            None | Some(b"") => return Err(BadFrame::Op),
            Some(b"reset") if timeout.is_some() => return Err(BadFrame::TimedReset),
            Some(b"reset") => {
                Some(token(self.seed).and_then(Seed::from_json).ok_or(BadFrame::Seed)?)
            }
            Some(_) => None,
        };
        Ok(Request { value, reset, timeout })
    }
}

fn parse_timeout(token: &str) -> Option<Duration> {
    let seconds = token.parse().ok().filter(|s: &f64| s.is_finite() && *s > 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// The line that hands call `index` to the worker.
pub(crate) fn worker_request(index: u64, request: Bytes) -> LineParts {
    line(format!(r#"{{"id":{index},"request":"#), request)
}

/// What became of a call that the worker was handed.
#[derive(Debug)]
pub(crate) enum Answer {
    Result(Bytes),
    Exception { message: String, traceback: String },
    Death(Death),
}

impl Answer {
    pub fn invalid(why: impl std::fmt::Display) -> Self {
        let summary = format!("the candidate's reply is invalid: {why}");
        Self::Death(Death::new(FaultKind::InvalidReply, summary))
    }

    pub fn oversize() -> Self {
        let summary = format!("the candidate's reply does not fit a frame of {MAX_FRAME} bytes");
        Self::Death(Death::new(FaultKind::OversizeReply, summary))
    }
}

/// Reads the worker's line about call `index`, whose result may take `max_result_len` bytes.
pub(crate) fn parse_answer(line: &Bytes, index: u64, max_result_len: usize) -> Answer {
    let (mut id, mut result, mut error, mut traceback) = (None, None, None, None);
    let mut members = 0;
    let scanned = json::scan(line, MAX_REPLY_DIGITS, |member| {
        members += usize::from(member.depth == 1);
        match (member.depth, member.key) {
            (1, b"id") => id = Some(member.value),
            (1, b"result") => result = Some(member.value),
            (1, b"error") => error = Some(member.value),
            (1, b"traceback") => traceback = Some(member.value),
            _ => {}
        }
    });
    let invalid = |why: &str| {
        let quoted = excerpt(line.trim_ascii_end(), 200);
        Answer::invalid(format_args!("{why}, in {quoted}"))
    };
    if let Err(error) = scanned {
        return invalid(&error.to_string());
    }
    if id.is_none_or(|id| line[id] != *index.to_string().as_bytes()) {
        return invalid(&format!("expected the id {index}"));
    }
    let text = |span: Span| Some(excerpt(json::text(&line[span?])?, EXCEPTION_BYTES));
    match (members, result, text(error), text(traceback)) {
        (2, Some(value), ..) if value.len() > max_result_len => Answer::oversize(),
        (2, Some(value), ..) => Answer::Result(extract_value(line, value)),
        (3, _, Some(message), Some(traceback)) => Answer::Exception { message, traceback },
        _ => invalid("expected either a result, or an error and a traceback"),
    }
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
