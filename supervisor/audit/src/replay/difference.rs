//! Where a replay differs from the record.

use parlatory_broker::{Body, Reply, shorten};
use parlatory_record::Record;
use parlatory_store::chain::Payload;
use serde::Serialize;
use serde_json::json;

use crate::json_walk::{JsonWalk, Token, format_path};
use crate::{StoredCall, plain_text};

/// How much of a value is quoted.
const QUOTED_CHARS: usize = 200;

#[derive(Debug, Serialize)]
pub struct Difference {
    /// Null for a difference in the verdict.
    pub call: Option<u64>,
    /// A JSON path in the call's request or reply, or in the record.
    pub path: String,
    pub recorded: String,
    pub replayed: String,
}

impl Difference {
    fn new(call: Option<u64>, path: impl Into<String>, [recorded, replayed]: [&str; 2]) -> Self {
        Self {
            call,
            path: path.into(),
            recorded: shorten(recorded, QUOTED_CHARS).into(),
            replayed: shorten(replayed, QUOTED_CHARS).into(),
        }
    }

    pub(super) fn of_request(then: &StoredCall, now: &Body) -> Option<Self> {
        let entry = &then.entry;
        Self::of_body(entry.index, (&entry.request, &entry.request_attachments), &then.request, now)
    }

    /// Faults agree if their kinds do, since a death's message has figures that vary. Exceptions
    /// must have the same message too.
    pub(super) fn of_reply(then: &StoredCall, now: &Reply) -> Option<Self> {
        let entry = &then.entry;
        let replayed = match (now, entry.fault, &entry.reply) {
            (Reply::Result(now), None, Some(payload)) => {
                return Self::of_body(
                    entry.index,
                    (payload, &entry.reply_attachments),
                    &then.reply,
                    now,
                );
            }
            (Reply::Fault { kind, message }, recorded, payload) => {
                let message = json!(message).to_string();
                let same_words = payload.as_ref().is_some_and(|it| it.matches(message.as_bytes()));
                let is_death = *kind != parlatory_broker::FaultKind::Exception;
                if recorded == Some(*kind) && (is_death || same_words) {
                    return None;
                }
                format!("a fault ({kind}): {message}")
            }
            (Reply::Result(now), ..) => plain_text(now),
            (Reply::Refused { message, .. }, ..) => format!("a refusal: {message}"),
            (Reply::Unanswered, ..) => "no reply".into(),
        };
        let text = then.reply.as_ref().map_or(ABSENT.into(), plain_text);
        let recorded = entry.fault.map_or(text.clone(), |kind| format!("a fault ({kind}): {text}"));
        Some(Self::new(Some(entry.index), "$", [&recorded, &replayed]))
    }

    /// The outcome, the blame, `correct` and each metric.
    pub(super) fn of_verdicts(then: &Record, now: &Record) -> Vec<Self> {
        let verdict = |record: &Record| {
            let mut all = record.metrics.clone().unwrap_or_default();
            all = all.into_iter().map(|(name, value)| (format!("metrics.{name}"), value)).collect();
            all.insert("outcome".into(), json!(record.outcome));
            all.insert("blame".into(), json!(record.blame));
            all.insert("correct".into(), json!(record.correct));
            all.insert("feasible".into(), json!(record.feasible));
            all
        };
        let sides = [then, now].map(verdict);
        let only_now = sides[1].keys().filter(|name| !sides[0].contains_key(*name));
        let compare = |name: &String| {
            let [then, now] = sides.each_ref().map(|side| json!(side.get(name)).to_string());
            (then != now).then(|| Self::new(None, format!("$.{name}"), [&then, &now]))
        };
        sides[0].keys().chain(only_now).filter_map(compare).collect()
    }

    /// A body that was not kept is still compared, by its digests. Whether bytes went as an attachment
    /// or as base64 makes no difference.
    fn of_body(
        call: u64,
        (json, attached): (&Payload, &[Payload]),
        then: &Option<Body>,
        now: &Body,
    ) -> Option<Self> {
        let mut parts = now.attachments.iter();
        let is_next = |payload: &Payload| parts.next().is_some_and(|it| payload.matches(&it));
        if json.matches(&now.json) && attached.iter().all(is_next) && parts.next().is_none() {
            return None;
        }
        let (then, now) = (then.as_ref().map_or(ABSENT.into(), plain_text), plain_text(now));
        if then == now || attached.is_empty() && json.matches(now.as_bytes()) {
            return None;
        }
        let (path, values) = first_difference(&then, &now).unwrap_or(("$".into(), [&then, &now]));
        Some(Self::new(Some(call), path, values))
    }
}

const ABSENT: &str = "(only its digest was kept)";

/// The path of the first value that differs, and what each text has there.
fn first_difference<'a>(then: &'a str, now: &'a str) -> Option<(String, [&'a str; 2])> {
    let (mut ours, mut theirs) = (JsonWalk::new(then).ok()?, JsonWalk::new(now).ok()?);
    loop {
        let tokens = [ours.next()?, theirs.next()?];
        let is_same_place = ours.path().last() == theirs.path().last();
        if tokens[0] == tokens[1] && is_same_place {
            continue;
        }
        let shown = tokens.map(|token| match token {
            Token::Array => "an array",
            Token::Object => "an object",
            Token::End => "nothing",
            Token::Text(text) | Token::Number(text) | Token::Word(text) => text,
        });
        return Some(match tokens {
            [Token::End, _] => (format_path(theirs.path()), shown),
            [_, Token::End] => (format_path(ours.path()), shown),
            _ if is_same_place => (format_path(ours.path()), shown),
            _ => (format_path(ours.path()), [shown[0], "another key in its place"]),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_other_value_is_found() {
        let then = r#"{"a":[1,2.0],"b":0}"#;
        for (now, path, values) in [
            (r#"{"a":[1,2],"b":1}"#, "$.a[1]", ["2.0", "2"]),
            (r#"{"a":[1],"b":0}"#, "$.a[1]", ["2.0", "nothing"]),
            (r#"{"a":[1,2.0,[]]}"#, "$.a[2]", ["nothing", "an array"]),
            (r#"{"a":[1,2.0],"c":0}"#, "$.b", ["0", "another key in its place"]),
        ] {
            assert_eq!(first_difference(then, now), Some((path.into(), values)));
        }
        assert_eq!(first_difference(then, then), None);
    }
}
