//! A slow, simple reference parser, for property tests and the fuzzer.
//!
//! It is built on `serde_json`, and shares no code with what it checks.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tokio::io::AsyncReadExt;

use crate::frames::FrameReader;
use crate::spool::MemoryBudget;
use crate::wire::worker::{Answer, parse_answer, parse_bare_answer};
use crate::{
    Body, FaultKind, MAX_ATTACHMENTS, MAX_DEPTH, MAX_FRAME, MAX_ID, ProcessRequest, Reply,
    validate, wire,
};

/// The call that a worker's line is taken to answer.
const INDEX: u64 = 7;

/// Reads `bytes` as JSON, as an evaluator's frame, as a stream of frames with attachments, and as a
/// reply.
///
/// # Panics
/// If the broker reads them otherwise. They must be too short for the limit on a reply's digits.
pub fn cross_check(bytes: &[u8]) {
    let json = serde_json::from_slice(bytes).ok().map(RawValue::get);
    let json = json.filter(|json| is_strict(json, 0));
    let verdict = validate(bytes);
    assert_eq!(verdict.is_ok(), json.is_some(), "{verdict:?}");
    assert!(verdict.err().is_none_or(|e| e.offset <= bytes.len()));
    check_frame(bytes, json);
    check_answer(bytes, json);
    check_stream(bytes);
    let is_bare = matches!(parse_bare_answer(&bytes.to_vec().into(), MAX_FRAME), Answer::Result(_));
    assert_eq!(is_bare, json.is_some_and(|json| is_strict(json, 1)));
}

/// The frames must be the same wherever a read happens to end.
fn check_stream(bytes: &[u8]) {
    let (first, second) =
        bytes.split_at(bytes.iter().map(|&it| usize::from(it)).sum::<usize>() % (bytes.len() + 1));
    let (mut stream, mut rest) = (first.chain(second), bytes);
    let mut frames = FrameReader::new(&MemoryBudget::new(Path::new("")));
    loop {
        let next = pin!(frames.next(&mut stream)).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Ok(received)) = next else { panic!("a slice is always ready") };
        let Some(end) = rest.iter().position(|&byte| byte == b'\n') else {
            return assert!(received.is_none());
        };
        let line = rest.split_off(..=end).unwrap();
        let json = serde_json::from_slice(line).ok().map(RawValue::get);
        let Some(expected) = json.filter(|it| is_strict(it, 0)).and_then(|it| call(it, line.len()))
        else {
            return assert!(matches!(received, Some((_, Err(_)))));
        };
        let parts = expected.attachments.iter().map(|&length| rest.split_off(..length));
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else {
            return assert!(received.is_none());
        };
        let is_sound = parts.is_empty() || has_its_numbers(expected.request, &parts);
        let frame = received.unwrap().1;
        assert_eq!(frame.is_ok(), is_sound);
        let Ok(frame) = frame else { return };
        let body = frame.body().unwrap();
        let json = expected.request.to_owned().into();
        assert_eq!(body, Body { json, attachments: parts[..].into() });
        check_plain(expected.request, str::from_utf8(&body.plain().unwrap()).unwrap(), &parts);
        _ = ProcessRequest::parse(frame.request.method, &body);
    }
}

/// The attachment, the type and the shape of a packed list.
fn packed(json: &str) -> Option<(usize, String, Vec<usize>)> {
    let list = json.strip_prefix(r#"{"$attachment":"#)?.strip_suffix('}')?;
    let items: Vec<serde_json::Value> = serde_json::from_str(list).ok()?;
    let number = |it: &serde_json::Value| Some(it.as_u64()? as usize);
    let ([index, name], shape) = items.split_first_chunk()?;
    let (name, shape) = (name.as_str()?, shape.iter().map(number).collect::<Option<Vec<_>>>()?);
    let count = shape.iter().fold(1_usize, |count, &it| count.saturating_mul(it));
    let is_valid = serde_json::to_string(&items).unwrap() == list
        && ["float64", "int32", "int64"].contains(&name)
        && (1..=8).contains(&shape.len())
        && (1..=MAX_FRAME).contains(&count);
    is_valid.then_some((number(index)?, name.to_owned(), shape))
}

fn has_its_numbers(json: &str, parts: &[&[u8]]) -> bool {
    let Some((index, name, shape)) = packed(json) else {
        return children(json).iter().all(|it| has_its_numbers(it.1, parts));
    };
    let size = if name == "int32" { 4 } else { 8 };
    let is_finite = |it: &[u8]| name != "float64" || it[7] & 0x7f != 0x7f || it[6] < 0xf0;
    parts[index].len() == size * shape.iter().product::<usize>()
        && parts[index].chunks(size).all(is_finite)
}

/// Reads a packed list's text back into its bytes.
fn repack(plain: &str, name: &str, shape: &[usize]) -> Vec<u8> {
    match (shape, name) {
        ([length, inner @ ..], _) => {
            let items = children(plain);
            assert_eq!(items.len(), *length);
            items.iter().flat_map(|it| repack(it.1, name, inner)).collect()
        }
        ([], "int32") => plain.parse::<i32>().unwrap().to_le_bytes().into(),
        ([], "int64") => plain.parse::<i64>().unwrap().to_le_bytes().into(),
        ([], _) => {
            assert!(plain.contains(['.', 'e']));
            plain.parse::<f64>().unwrap().to_le_bytes().into()
        }
    }
}

fn check_plain(json: &str, plain: &str, parts: &[&[u8]]) {
    if let Some((index, name, shape)) = packed(json).filter(|_| !parts.is_empty()) {
        return assert_eq!(repack(plain, &name, &shape), parts[index]);
    }
    match (reference(json).filter(|_| !parts.is_empty()), children(json)) {
        (Some(index), _) => {
            assert_eq!(plain, format!("\"{}\"", BASE64_STANDARD.encode(parts[index])))
        }
        (None, inner) if inner.is_empty() => assert_eq!(json, plain),
        (None, inner) => {
            let others = children(plain);
            assert!(inner.iter().map(|it| &it.0).eq(others.iter().map(|it| &it.0)));
            inner
                .iter()
                .zip(&others)
                .for_each(|(ours, theirs)| check_plain(ours.1, theirs.1, parts));
        }
    }
}

/// The items of an array have no key.
fn children(json: &str) -> Vec<(Vec<u8>, &str)> {
    match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(items) => items.into_iter().map(|item| (Vec::new(), item.get())).collect(),
        Err(_) => members(json).into_iter().flatten().collect(),
    }
}

fn reference(json: &str) -> Option<usize> {
    let mut object = members(json)?;
    let index = take(&mut object, "$attachment")?.parse().ok();
    index.filter(|_| object.is_empty())
}

/// Adds the index of each reference to `found`, and `None` for each other use of its key.
fn find_references(json: &str, depth: usize, found: &mut Vec<Option<usize>>) {
    if let Some((index, _, shape)) = packed(json) {
        return found.push((depth + shape.len() <= MAX_DEPTH - 2).then_some(index));
    }
    for (key, value) in children(json) {
        match reference(value).filter(|_| key == b"data") {
            Some(index) => found.push(Some(index)),
            None if key == b"$attachment" => found.push(None),
            None => find_references(value, depth + 1, found),
        }
    }
}

/// The lengths in an envelope's `list`, if they go with its `value`.
fn lengths(list: Option<&str>, value: &str, line_len: usize) -> Option<Vec<usize>> {
    let lengths: Vec<usize> = serde_json::from_str(list.unwrap_or("[]")).ok()?;
    let total: u128 = lengths.iter().chain([&line_len]).map(|&it| it as u128).sum();
    let mut found = Vec::new();
    if !lengths.is_empty() {
        find_references(value, 0, &mut found);
    }
    found.sort();
    let fits = lengths.len() <= MAX_ATTACHMENTS && total <= MAX_FRAME as u128;
    (fits && found.into_iter().eq((0..lengths.len()).map(Some))).then_some(lengths)
}

/// Applies the rules that go beyond JSON's grammar.
fn is_strict(json: &str, depth: usize) -> bool {
    let inner = |json: &str| is_strict(json, depth + 1);
    match json.as_bytes()[0] {
        b'[' | b'{' if depth == MAX_DEPTH => false,
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).unwrap();
            items.into_iter().map(RawValue::get).all(inner)
        }
        b'{' => members(json).is_some_and(|members| members.into_values().all(inner)),
        b'-' | b'0'..=b'9' if json.contains(['.', 'e', 'E']) => {
            json.parse::<f64>().unwrap().is_finite()
        }
        _ => true,
    }
}

fn check_frame(bytes: &[u8], json: Option<&str>) {
    let (id, request) = wire::parse_request(bytes);
    let reply = match (request, json.and_then(|json| call(json, bytes.len()))) {
        (Ok(request), Some(expected)) => {
            assert_eq!(&bytes[request.value], expected.request.as_bytes());
            let seed = request.reset.map(|seed| seed.to_string());
            assert_eq!(seed.as_deref(), expected.seed);
            assert_eq!(request.timeout.is_some(), expected.timed);
            assert_eq!(request.attachments.unwrap_or_default(), expected.attachments);
            Reply::Result("0".into())
        }
        (Err(bad), None) => Reply::from(&bad.into()),
        (request, expected) => panic!("{request:?} should be {expected:?}"),
    };
    let frame = String::from_utf8(id.frame(&reply, None).unwrap().concat()).unwrap();
    assert_eq!(frame.find('\n'), Some(frame.len() - 1));
    let sent = json.and_then(members).and_then(|mut frame| take_id(&mut frame));
    let echoed = members(&frame).and_then(|mut frame| take_id(&mut frame));
    assert_eq!(echoed, sent.or(Some("null")));
}

#[derive(Debug)]
struct Call<'a> {
    request: &'a str,
    seed: Option<&'a str>,
    timed: bool,
    attachments: Vec<usize>,
}

fn call(json: &str, line_len: usize) -> Option<Call<'_>> {
    let mut frame = members(json)?;
    take_id(&mut frame)?;
    let version = text(take(&mut frame, "jsonrpc")?)?;
    let method = text(take(&mut frame, "method")?)?;
    let mut params = members(take(&mut frame, "params")?)?;
    let request = take(&mut params, "request")?;
    let timeout = take(&mut params, "timeout_seconds");
    for flag in ["measure", "packed"] {
        take(&mut params, flag).unwrap_or("true").parse::<bool>().ok()?;
    }
    let attachments = lengths(take(&mut frame, "attachments"), request, line_len)?;
    let mut inner = members(request).unwrap_or_default();
    let op = match (&method[..], timeout) {
        (b"handle", _) => text(take(&mut inner, "op")?)?,
        (b"execute", _) | (b"interact", None) => method,
        _ => return None,
    };
    let seed = match (&op[..], timeout) {
        (b"", _) | (b"reset", Some(_)) => return None,
        (b"reset", None) => match take(&mut inner, "seed")? {
            "-0" => Some("0"),
            seed if seed.bytes().all(|byte| byte.is_ascii_digit()) => Some(seed),
            _ => return None,
        },
        _ => None,
    };
    let in_range = |seconds: &str| seconds.parse().is_ok_and(|s: f64| s > 0.0 && s.is_finite());
    let closed = frame.is_empty() && params.is_empty();
    let timed = timeout.is_some();
    (closed && version == b"2.0" && timeout.is_none_or(in_range)).then_some(Call {
        request,
        seed,
        timed,
        attachments,
    })
}

fn take_id<'a>(frame: &mut Members<'a>) -> Option<&'a str> {
    let scalar = |id: &str| id == "null" || text(id).is_some() || id.parse::<f64>().is_ok();
    take(frame, "id").filter(|id| id.len() <= MAX_ID && scalar(id))
}

fn check_answer(bytes: &[u8], json: Option<&str>) {
    let mut line = json.and_then(members).unwrap_or_default();
    let in_turn = take(&mut line, "id") == Some(&INDEX.to_string());
    let [result, error, traceback] = ["result", "error", "traceback"].map(|k| take(&mut line, k));
    let list = take(&mut line, "attachments");
    let is_first = bytes.starts_with(format!(r#"{{"id":{INDEX},"attachments":"#).as_bytes());
    let lengths = result.and_then(|value| lengths(list, value, bytes.len()));
    let in_turn = in_turn && (list.is_none() || is_first && lengths.is_some());
    let expected = (in_turn && line.is_empty()).then_some((result, error, traceback));
    let answer = parse_answer(&Bytes::copy_from_slice(bytes), INDEX, MAX_FRAME);
    match (expected, answer) {
        (Some((Some(result), None, None)), answer) => {
            assert!(
                matches!(&answer, Answer::Result((v, n)) if v == result && Some(n) == lengths.as_ref()),
                "{answer:?}"
            );
        }
        (Some((None, Some(error), Some(traceback))), answer)
            if text(error).and(text(traceback)).is_some() =>
        {
            let Answer::Exception { message, .. } = answer else {
                panic!("{answer:?} should be an exception");
            };
            // Only a lone surrogate, which no `String` holds, may change.
            assert!(serde_json::from_str(error).map_or(true, |sent: String| sent == message));
        }
        (None, Answer::Death(death)) if is_first && death.kind == FaultKind::OversizeReply => {}
        (_, Answer::Death(death)) => assert_eq!(death.kind, FaultKind::InvalidReply),
        (_, answer) => panic!("{answer:?} should be invalid"),
    }
}

type Members<'a> = BTreeMap<Vec<u8>, &'a str>;

fn take<'a>(members: &mut Members<'a>, key: &str) -> Option<&'a str> {
    members.remove(key.as_bytes())
}

/// `None` unless `json` is an object without a repeated key.
fn members(json: &str) -> Option<Members<'_>> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(MembersVisitor).ok()
}

struct MembersVisitor;

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Members::new();
        while let Some((Text(key), value)) = object.next_entry::<_, &RawValue>()? {
            if members.insert(key, value.get()).is_some() {
                return Err(de::Error::custom("a repeated key"));
            }
        }
        Ok(members)
    }
}

/// `None` unless `json` is a string.
fn text(json: &str) -> Option<Vec<u8>> {
    serde_json::from_str(json).ok().map(|Text(text)| text)
}

/// A string as bytes, which is how `serde_json` lets lone surrogates through.
struct Text(Vec<u8>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Text(Vec::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.to_vec()))
    }
}
