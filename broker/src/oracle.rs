//! A slow, simple reference parser, for property tests and the fuzzer.
//!
//! It is built on `serde_json`, and shares no code with what it checks.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::wire::{self, Answer};
use crate::{FaultKind, MAX_DEPTH, MAX_FRAME, MAX_ID, Reply, validate};

/// The call that a worker's line is taken to answer.
const INDEX: u64 = 7;

/// Reads `bytes` as JSON, as an evaluator's frame and as a worker's line.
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
    let reply = match (request, json.and_then(call)) {
        (Ok(request), Some(expected)) => {
            assert_eq!(&bytes[request.value], expected.request.as_bytes());
            let seed = request.reset.map(|seed| seed.to_string());
            assert_eq!(seed.as_deref(), expected.seed);
            assert_eq!(request.timeout.is_some(), expected.timed);
            Reply::Result(Bytes::from_static(b"0"))
        }
        (Err(bad), None) => Reply::from(&bad.into()),
        (request, expected) => panic!("{request:?} should be {expected:?}"),
    };
    let frame = String::from_utf8(id.frame(&reply).unwrap().concat()).unwrap();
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
}

fn call(json: &str) -> Option<Call<'_>> {
    let mut frame = members(json)?;
    take_id(&mut frame)?;
    let version = text(take(&mut frame, "jsonrpc")?)?;
    let method = text(take(&mut frame, "method")?)?;
    let mut params = members(take(&mut frame, "params")?)?;
    let request = take(&mut params, "request")?;
    let timeout = take(&mut params, "timeout_seconds");
    let mut inner = members(request)?;
    let op = text(take(&mut inner, "op")?)?;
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
    (closed && version == b"2.0" && method == b"handle" && timeout.is_none_or(in_range))
        .then_some(Call { request, seed, timed })
}

fn take_id<'a>(frame: &mut Members<'a>) -> Option<&'a str> {
    let scalar = |id: &str| id == "null" || text(id).is_some() || id.parse::<f64>().is_ok();
    take(frame, "id").filter(|id| id.len() <= MAX_ID && scalar(id))
}

fn check_answer(bytes: &[u8], json: Option<&str>) {
    let mut line = json.and_then(members).unwrap_or_default();
    let in_turn = take(&mut line, "id") == Some(&INDEX.to_string());
    let [result, error, traceback] = ["result", "error", "traceback"].map(|k| take(&mut line, k));
    let expected = (in_turn && line.is_empty()).then_some((result, error, traceback));
    let answer = wire::parse_answer(&Bytes::copy_from_slice(bytes), INDEX, MAX_FRAME);
    match (expected, answer) {
        (Some((Some(result), None, None)), answer) => {
            assert!(matches!(&answer, Answer::Result(v) if v == result), "{answer:?}");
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
