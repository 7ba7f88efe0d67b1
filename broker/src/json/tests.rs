use std::io::{Seek, Write};
use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::JsonProblem::*;
use super::*;
use crate::oracle::cross_check;
use crate::testing::{damaged, json, seeded};

/// Reads texts in hex, one a line, and prints 1 for each that `json` takes under the wire's rules.
const PYTHON: &str = r#"
import json, math, sys

def finite(token):
    if not math.isfinite(float(token)):
        raise ValueError(token)

def distinct(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError(pairs)

for line in sys.stdin:
    try:
        text = bytes.fromhex(line).decode()
        json.loads(text, parse_float=finite, parse_constant=finite, object_pairs_hook=distinct)
        print(1, end="")
    except ValueError:
        print(0, end="")
"#;

/// Halfway from the largest double to 2^1024: the least number that rounds to infinity.
const OVERFLOW: &str = "\
    179769313486231580793728971405303415079934132710037826936173778980444968292764\
    750946649017977587207096330286416692887910946555547851940402630657488671505820\
    681908902000708383676273854845817711531764475730270069855571366959622842914819\
    860834936475292719074168444365510704342711559699508093042880177904174497792";

fn python_accepts(texts: &[Vec<u8>]) -> Vec<bool> {
    let mut input = tempfile::tempfile().unwrap();
    for text in texts {
        let hex: String = text.iter().map(|byte| format!("{byte:02x}")).collect();
        writeln!(input, "{hex}").unwrap();
    }
    input.rewind().unwrap();
    let mut python = Command::new("python3");
    let output = python.args(["-c", PYTHON]).stdin(input).output();
    let output = output.expect("this test needs python3");
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout.len(), texts.len());
    output.stdout.iter().map(|&flag| flag == b'1').collect()
}

/// Numbers on either side of infinity, however they are written.
fn borderline_numbers() -> [String; 8] {
    let zeros = "0".repeat(100_000);
    let below = format!("{}1", OVERFLOW.strip_suffix('2').unwrap());
    [
        OVERFLOW.to_owned(),
        format!("{OVERFLOW}.0"),
        format!("{below}.{}", "9".repeat(1000)),
        format!("0.{zeros}1e100309"),
        format!("0.{zeros}1e100310"),
        format!("1{zeros}e-99691"),
        format!("0.0e{}", "9".repeat(30)),
        format!("1e-{}", "9".repeat(30)),
    ]
}

#[test]
fn python_accepts_the_same_texts() {
    let (strategy, mut runner) = (damaged(json()), TestRunner::new(seeded(0)));
    let texts: Vec<_> = (0..20_000)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .chain(borderline_numbers().map(String::into_bytes))
        .collect();
    let verdicts = python_accepts(&texts);
    for (text, &accepted) in texts.iter().zip(&verdicts) {
        assert_eq!(validate(text).is_ok(), accepted, "{}", text.escape_ascii());
    }
    let accepted = verdicts.iter().filter(|&&accepted| accepted).count();
    assert!((4000..16_000).contains(&accepted), "{accepted} is lopsided");
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn the_oracle_agrees(text in damaged(json())) {
        cross_check(&text);
    }
}

#[test]
fn each_problem_is_named_and_placed() {
    let cases: &[(&[u8], _, _)] = &[
        (b"", Expected("a value"), 0),
        (b"[1,]", Expected("a value"), 3),
        (b"{\"a\":1,}", Expected("a key"), 7),
        (b"{\"a\" 1}", Expected("':'"), 5),
        (b"[01]", Expected("',' or ']'"), 2),
        (b"1.", Expected("a digit"), 2),
        (b"\"a", Expected("'\"'"), 2),
        (b"{} {}", Expected("the end of the text"), 3),
        (b"\"a\xff\"", Utf8, 2),
        (b"\"a\t\"", ControlCharacter, 2),
        (b"\"\\u12\"", Escape, 1),
        (b"[NaN]", NotFinite, 1),
        (b"[-Infinity]", NotFinite, 1),
        (b"[1e999]", NotFinite, 1),
        (b"{\"a\":0,\"\\u0061\":0}", RepeatedKey, 7),
    ];
    for &(text, problem, offset) in cases {
        let shown = text.escape_ascii();
        assert_eq!(validate(text), Err(problem.at(offset)), "{shown}");
    }
}

#[test]
fn nesting_stops_at_the_limit() {
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let nested = |depth| format!("{}0{}", open.repeat(depth), close.repeat(depth));
        assert_eq!(validate(nested(MAX_DEPTH).as_bytes()), Ok(()));
        for depth in [MAX_DEPTH + 1, 1_000_000] {
            let too_deep = TooDeep.at(MAX_DEPTH * open.len());
            assert_eq!(validate(nested(depth).as_bytes()), Err(too_deep));
        }
    }
}

#[test]
fn a_repeat_is_found_among_keys_whose_hashes_collide() {
    // Among this many keys, about ten pairs share their 32 bits of hash.
    let keys: String = (0..300_000).map(|key| format!("\"{key}\":0,")).collect();
    assert_eq!(validate(format!("{{{keys}\"x\":0}}").as_bytes()), Ok(()));
    let repeated = validate(format!("{{{keys}\"5\":0}}").as_bytes());
    assert_eq!(repeated, Err(RepeatedKey.at(1 + keys.len())));
}
