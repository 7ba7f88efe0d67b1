//! The lines towards an episode's process: envelopes for a worker, and bare values for a program
//! that answers on its standard streams.

use bytes::Bytes;

use super::{LineParts, Span, extract_value, line};
use crate::body::{self, check_references};
use crate::excerpt::excerpt;
use crate::{BadAttachments, Body, Death, FaultKind, MAX_FRAME, json};

/// Parsing an integer takes more than linear time, which a candidate could make an evaluator spend.
pub(super) const MAX_REPLY_DIGITS: usize = 100_000;
/// How much of an exception's message, and of its traceback, is read.
const EXCEPTION_BYTES: usize = 64 << 10;

/// How far the broker reaches into the worker's own memory in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direct {
    No,
    /// The reply's attachments may stay there.
    Reply,
    /// And the request's are there.
    Both,
}

/// The line that hands call `index` to a worker, which finds the attachments in the shared buffer.
pub(crate) fn request(index: u64, request: &Body, direct: Direct) -> LineParts {
    let direct = match direct {
        Direct::No => "",
        Direct::Reply => r#""direct":"reply","#,
        Direct::Both => r#""direct":"both","#,
    };
    let opening = format!(r#"{{"id":{index},{direct}{}"request":"#, request.attachments.member());
    line(opening, request.json.clone(), Bytes::new())
}

/// Asks for the addresses at which the worker wants the attachments of call `index`.
pub(crate) fn make_room(index: u64, lengths: &[usize]) -> LineParts {
    line(format!(r#"{{"id":{index},"room":"#), format!("{lengths:?}").into(), Bytes::new())
}

/// Asks the worker to put all of its reply's attachments into the shared buffer after all.
pub(crate) fn copy_reply(index: u64) -> LineParts {
    line(format!(r#"{{"id":{index},"copy":"#), "true".into(), Bytes::new())
}

pub(crate) fn bare_request(plain: Bytes) -> LineParts {
    [plain, Bytes::from_static(b"\n"), Bytes::new(), Bytes::new()]
}

/// What became of a call that an episode's process was handed.
#[derive(Debug)]
pub(crate) enum Answer<T = Body> {
    Result(T),
    Exception { message: String, traceback: String },
    Death(Death),
}

/// A result, and the lengths of its attachments.
pub(crate) type Announced = (Bytes, Vec<usize>);

impl<T> Answer<T> {
    pub fn invalid(why: impl std::fmt::Display) -> Self {
        let summary = format!("the candidate's reply is invalid: {why}");
        Self::Death(Death::new(FaultKind::InvalidReply, summary))
    }

    pub fn oversize() -> Self {
        let summary = format!("the candidate's reply does not fit a frame of {MAX_FRAME} bytes");
        Self::Death(Death::new(FaultKind::OversizeReply, summary))
    }

    fn invalid_in(line: &[u8], why: impl std::fmt::Display) -> Self {
        Self::invalid(format_args!("{why}, in {}", excerpt(line.trim_ascii_end(), 200)))
    }
}

/// Whether a worker's line has attachments, which it can announce only at its very start.
pub(crate) fn has_attachments(line: &[u8], index: u64) -> bool {
    line.starts_with(format!(r#"{{"id":{index},"attachments":"#).as_bytes())
}

/// Reads a worker's line about call `index`, whose result may take `max_result_len` bytes.
pub(crate) fn parse_answer(line: &Bytes, index: u64, max_result_len: usize) -> Answer<Announced> {
    let (mut id, mut result, mut error, mut traceback) = (None, None, None, None);
    let mut attachments = None;
    let mut members = 0;
    let scanned = json::scan(line, MAX_REPLY_DIGITS, |member| {
        members += usize::from(member.depth == 1);
        match (member.depth, member.key) {
            (1, b"id") => id = Some(member.value),
            (1, b"attachments") => attachments = Some(member.value),
            (1, b"result") => result = Some(member.value),
            (1, b"error") => error = Some(member.value),
            (1, b"traceback") => traceback = Some(member.value),
            _ => {}
        }
    });
    if let Err(error) = scanned {
        return Answer::invalid_in(line, error);
    }
    if id.is_none_or(|id| line[id] != *index.to_string().as_bytes()) {
        return Answer::invalid_in(line, format_args!("expected the id {index}"));
    }
    let text = |span: Span| Some(excerpt(json::text(&line[span?])?, EXCEPTION_BYTES));
    let (value, lengths) = match (members, result, attachments, text(error), text(traceback)) {
        (2, Some(value), ..) => (value, Ok(Vec::new())),
        (3, Some(value), Some(list), ..) if has_attachments(line, index) => {
            (value, body::parse_lengths(&line[list], line.len()))
        }
        (3, _, _, Some(message), Some(traceback)) => {
            return Answer::Exception { message, traceback };
        }
        _ => {
            return Answer::invalid_in(
                line,
                "expected either a result, or an error and a traceback",
            );
        }
    };
    let size = |lengths: &[usize]| body::announce(lengths).len() + lengths.iter().sum::<usize>();
    match lengths.and_then(|it| check_references(&line[value.clone()], it.len()).map(|()| it)) {
        Ok(lengths) if value.len() + size(&lengths) <= max_result_len => {
            Answer::Result((extract_value(line, value), lengths))
        }
        Ok(_) | Err(BadAttachments::TooLong) => Answer::oversize(),
        Err(why) => Answer::invalid_in(line, why),
    }
}

/// Reads a line that is only a result.
pub(crate) fn parse_bare_answer(line: &Bytes, max_result_len: usize) -> Answer<Announced> {
    if let Err(error) = json::scan_within(1, line, MAX_REPLY_DIGITS, |_| {}) {
        let why = format_args!("{error} (standard output is only for one JSON value a request)");
        return Answer::invalid_in(line, why);
    }
    let value = line.len() - line.trim_ascii_start().len()..line.trim_ascii_end().len();
    if value.len() > max_result_len {
        return Answer::oversize();
    }
    Answer::Result((extract_value(line, value), Vec::new()))
}
