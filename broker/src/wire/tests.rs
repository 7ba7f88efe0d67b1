use proptest::prelude::*;

use super::worker::{Announced, Answer, MAX_REPLY_DIGITS, parse_answer};
use super::*;
use crate::FaultKind;
use crate::oracle::cross_check;
use crate::testing::{damaged, json, seeded};

fn frame(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":7,"method":"handle","params":{params}}}"#)
}

fn refusal(frame: &str) -> Option<BadFrame> {
    parse_request(frame.as_bytes()).1.err()
}

fn answer(line: &str) -> Answer<Announced> {
    parse_answer(&line.to_owned().into(), 7, MAX_FRAME)
}

/// Usually `right`, and sometimes any JSON.
fn mostly(right: &'static str) -> impl Strategy<Value = String> {
    prop_oneof![4 => Just(right.to_owned()), 1 => json()]
}

fn any_frame() -> impl Strategy<Value = String> {
    let op = prop_oneof![mostly(r#""reset""#), mostly(r#""predict""#)];
    let timeout = proptest::option::weighted(0.3, mostly("0.5"));
    let envelope = (mostly(r#""2.0""#), mostly("7"), mostly(r#""handle""#));
    (envelope, op, mostly("17"), json(), timeout).prop_map(
        |((version, id, method), op, seed, x, timeout)| {
            let timeout = timeout.map_or(String::new(), |t| format!(r#","timeout_seconds":{t}"#));
            let params = format!(r#"{{"request":{{"op":{op},"seed":{seed},"x":{x}}}{timeout}}}"#);
            format!(r#"{{"params":{params},"jsonrpc":{version},"id":{id},"method":{method}}}"#)
        },
    )
}

fn any_answer() -> impl Strategy<Value = String> {
    let body = prop_oneof![
        json().prop_map(|value| format!(r#""result":{value}"#)),
        any_attachments()
            .prop_map(|(list, value)| format!(r#""attachments":{list},"result":{value}"#)),
        (mostly(r#""E: \u00e9""#), mostly(r#""a\nb""#))
            .prop_map(|(error, trace)| format!(r#""error":{error},"traceback":{trace}"#)),
    ];
    (mostly("7"), body).prop_map(|(id, body)| format!(r#"{{"id":{id},{body}}}"#))
}

/// A list of lengths, and a value that often refers to each of them.
fn any_attachments() -> impl Strategy<Value = (String, String)> {
    let refer = |index| format!(r#"{{"data": {{"$attachment":{index}}}}}"#);
    let packed =
        proptest::sample::select(&[r#""float64",1"#, r#""int32",2,1"#, r#""int64",2"#][..]);
    let first = prop_oneof![
        mostly("0").prop_map(refer),
        packed.prop_map(|it| format!(r#"{{"$attachment":[0,{it}]}}"#)),
    ];
    (mostly("[8,0]"), first, mostly("1"), json()).prop_map(move |(list, first, b, x)| {
        (list, format!(r#"{{"op":"a","x":[{},{x},{first}]}}"#, refer(b)))
    })
}

fn any_stream() -> impl Strategy<Value = String> {
    let method = prop_oneof![mostly(r#""handle""#), Just(r#""execute""#.to_owned())];
    let attached = (any_attachments(), method, mostly("true"), "[a\n]{8}").prop_map(
        |((list, value), method, measure, raw)| {
            let params = format!(r#"{{"request":{value},"measure":{measure}}}"#);
            let members = format!(r#""method":{method},"params":{params},"attachments":{list}"#);
            format!("{{\"jsonrpc\":\"2.0\",\"id\":7,{members}}}\n{raw}")
        },
    );
    let frame = prop_oneof![attached, any_frame().prop_map(|frame| frame + "\n")];
    proptest::collection::vec(frame, 1..4).prop_map(|frames| frames.concat())
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_oracle_agrees_on_frames(frame in damaged(any_frame())) {
        cross_check(&frame);
    }

    #[test]
    fn the_oracle_agrees_on_streams(stream in damaged(any_stream())) {
        cross_check(&stream);
    }

    #[test]
    fn the_oracle_agrees_on_answers(line in damaged(any_answer())) {
        cross_check(&line);
    }
}

#[test]
fn each_bad_envelope_is_named() {
    let good = frame(r#"{"request":{"op":"a"}}"#);
    assert_eq!(refusal(&good), None);
    assert_eq!(refusal(&format!("[{good}]")), Some(BadFrame::Envelope));
    let id = |length: usize| format!("\"{}\"", "x".repeat(length - 2));
    assert_eq!(refusal(&good.replace('7', &id(MAX_ID))), None);
    for (from, to, expected) in [
        ("2.0", "1.0", BadFrame::Envelope),
        (r#""id":7,"#, "", BadFrame::Envelope),
        ("7", r#"7,"extra":0"#, BadFrame::Envelope),
        ("7", "true", BadFrame::Id),
        ("7", &id(MAX_ID + 1), BadFrame::Id),
        ("handle", "eval", BadFrame::Method),
    ] {
        assert_eq!(refusal(&good.replace(from, to)), Some(expected), "{to}");
    }
}

#[test]
fn each_bad_request_is_named() {
    use BadFrame::*;
    for (params, expected) in [
        (r#"[{"request":{"op":"a"}}]"#, Params),
        (r#"{"request":{"op":"a"},"extra":0}"#, Params),
        (r#"{"request":[{"op":"a"}]}"#, Op),
        (r#"{"request":{"op":""}}"#, Op),
        (r#"{"request":{"x":{"op":"a"}}}"#, Op),
        (r#"{"request":{"op":"reset","x":{"seed":1}}}"#, Seed),
        (r#"{"request":{"op":"reset","seed":-1}}"#, Seed),
        (r#"{"request":{"op":"reset","seed":1.0}}"#, Seed),
        (r#"{"request":{"op":"reset","seed":true}}"#, Seed),
        (r#"{"request":{"op":"a"},"timeout_seconds":0}"#, Timeout),
        (r#"{"request":{},"timeout_seconds":{"op":"a"}}"#, Timeout),
        (r#"{"request":{"op":"reset"},"timeout_seconds":1}"#, TimedReset),
    ] {
        assert_eq!(refusal(&frame(params)), Some(expected), "{params}");
    }
}

#[test]
fn a_reset_is_known_under_any_spelling() {
    let frame = frame(r#"{"request":{"\u006fp":"res\u0065t","seed":18446744073709551617}}"#);
    let seed = parse_request(frame.as_bytes()).1.unwrap().reset.unwrap();
    assert_eq!(seed.to_string(), "18446744073709551617");
}

#[test]
fn a_worker_can_forge_no_id_or_verdict() {
    assert!(matches!(answer(r#"{"id":7,"result":0}"#), Answer::Result(_)));
    for line in [
        r#"{"id":8,"result":0}"#,
        r#"{"result":{"id":7}}"#,
        r#"{"id":7,"result":0,"error":"a"}"#,
        r#"{"id":7,"error":{"data":{"kind":"timeout"}},"traceback":""}"#,
        r#"{"id":7,"error":"a","traceback":"","kind":"timeout"}"#,
    ] {
        let answer = answer(line);
        let invalid = matches!(&answer, Answer::Death(d) if d.kind == FaultKind::InvalidReply);
        assert!(invalid, "{line}: {answer:?}");
    }
}

#[test]
fn a_replys_integers_are_bounded() {
    let with_digits = |count| answer(&format!("{{\"id\":7,\"result\":{}}}\n", "9".repeat(count)));
    assert!(matches!(with_digits(MAX_REPLY_DIGITS), Answer::Result(_)));
    let Answer::Death(death) = with_digits(MAX_REPLY_DIGITS + 1) else {
        panic!("one digit more should be refused");
    };
    assert!(death.summary.contains("more than 100000 digits"));
    assert!(death.summary.len() < 400 && !death.summary.contains('\n'));
}
