//! Why a request failed, and whether and when to send it again.

use std::io;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;
use ureq::http::response::Parts;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// Each of these takes all of `timeout_seconds`, and the provider may bill for the reply.
const MAX_TIMEOUT_RETRIES: usize = 2;

/// Codes and types of error that mean that the account cannot pay. They may come with status 429.
const NO_CREDIT: [&str; 6] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "project_spend_limit_exceeded",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "billing_error",
];

pub(super) struct HttpFailure {
    pub message: String,
    kind: Kind,
    retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Permanent,
    Transient,
    RateLimit,
    Timeout,
}

/// The waits between the attempts at one request.
pub(super) struct Retries {
    delays: ExponentialBackoff,
    timeouts: usize,
}

impl Retries {
    pub fn new(max_retries: usize) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_DELAY)
            .with_max_delay(MAX_DELAY)
            .with_max_times(max_retries)
            .with_jitter();
        Self { delays: delays.build(), timeouts: 0 }
    }

    /// `None` means to give up.
    pub fn delay_after(&mut self, failure: &HttpFailure) -> Option<Duration> {
        let backoff = self.delays.next()?;
        let asked = failure.retry_after.map(|it| it.min(MAX_RETRY_AFTER));
        self.timeouts += usize::from(failure.kind == Kind::Timeout);
        match failure.kind {
            Kind::Permanent => None,
            Kind::Timeout => (self.timeouts <= MAX_TIMEOUT_RETRIES).then_some(backoff),
            Kind::Transient => Some(asked.unwrap_or(backoff)),
            // On a shared key, short hints would use up the retries within the limit's minute.
            Kind::RateLimit => Some(asked.unwrap_or_default().max(backoff)),
        }
    }
}

/// The error that a body reports. OpenRouter's may be in a choice, and Gemini's in a list.
pub(super) fn error_in(body: &Value) -> Option<&Value> {
    let places = [&body["error"], &body["choices"][0]["error"], &body[0]["error"]];
    places.into_iter().find(|error| error.is_object() || error.is_string())
}

impl HttpFailure {
    /// For a response that holds no reply. `text` is shown if `body` has no message.
    pub fn of_response(head: &Parts, body: &Value, text: &str, not_found: &str) -> Self {
        let error = error_in(body).unwrap_or(&Value::Null);
        let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).map(str::trim);
        let retry_after = header("retry-after").and_then(parse_retry_after);
        let sent = head.status.as_u16();
        let names = if head.status.is_success() { names_of(error) } else { Vec::new() };
        let inner = names.iter().find_map(|name| status_of(name));
        let is_unpaid = NO_CREDIT.iter().any(|it| error["code"] == *it || error["type"] == *it);
        let pay = "add credit to the account, or raise its spending limit";
        let (kind, advice) = match inner.unwrap_or(sent) {
            _ if is_unpaid => (Kind::Permanent, pay),
            // OpenRouter holds credit for requests in flight, and says when it will be free.
            402 if retry_after.is_some() => (Kind::RateLimit, pay),
            402 => (Kind::Permanent, "add credit to the account, or lower extra_body.max_tokens"),
            200..=299 if !names.is_empty() => (Kind::Permanent, ""),
            200..=299 => (Kind::Transient, "it holds no reply of a model"),
            300..=399 => (Kind::Permanent, "no redirect is followed; check base_url"),
            401 => (Kind::Permanent, "check the key that api_key_env names"),
            403 => (Kind::Permanent, "the key lacks access, or the provider blocked the prompt"),
            404 => (Kind::Permanent, not_found),
            429 => (Kind::RateLimit, ""),
            408 | 409 | 500.. => (Kind::Transient, ""),
            _ => (Kind::Permanent, ""),
        };
        let mut message = format!("status {sent}");
        if !names.is_empty() {
            message += &format!(" with the error {}", names.join(" of type "));
        }
        if !advice.is_empty() {
            message += &format!(" ({advice})");
        }
        message += &format!(": {}", error["message"].as_str().or(error.as_str()).unwrap_or(text));
        // OpenRouter's own message says only that the upstream provider failed.
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message += &format!(": {upstream}");
        }
        let kind = if header("x-should-retry") == Some("false") { Kind::Permanent } else { kind };
        Self { message, kind, retry_after }
    }
}

/// An error's code and then its type, where it has them.
fn names_of(error: &Value) -> Vec<String> {
    let name = |key: &str| match &error[key] {
        Value::Number(code) => Some(code.to_string()),
        Value::String(name) if !name.is_empty() => Some(name.clone()),
        _ => None,
    };
    let mut names: Vec<_> = ["code", "type"].into_iter().filter_map(name).collect();
    names.dedup();
    names
}

/// The status that a code or a type stands for, when it comes after status 200 has been sent.
fn status_of(name: &str) -> Option<u16> {
    Some(match name {
        "invalid_api_key" | "authentication_error" => 401,
        "permission_error" => 403,
        "model_not_found" | "not_found_error" => 404,
        "rate_limit_exceeded" | "rate_limit_error" | "slow_down" => 429,
        "server_error" | "api_error" | "internal_error" | "internal_server_error" => 500,
        "service_unavailable_error" | "unavailable_error" => 503,
        "request_timeout" | "timeout_error" => 504,
        "overloaded_error" | "server_is_overloaded" | "server_overloaded" => 529,
        _ => name.parse().ok().filter(|status| (400..600).contains(status))?,
    })
}

/// `why` is ureq's, which has the proxy's status as in "proxy server responded 403/403".
fn explain_tunnel(why: &str) -> String {
    let status = why.rsplit_once('/').map(|(_, status)| status);
    let advice = match status {
        Some("407") => "put a user and a password in the proxy's URL",
        Some(status) if status.starts_with('4') => {
            "many proxies allow a tunnel only to port 443, so use an https base_url on that port"
        }
        _ => "check that the proxy can reach the server",
    };
    let answer = status.map_or("no answer".to_owned(), |status| format!("status {status}"));
    format!(
        "the proxy gave {answer} when asked for a tunnel (CONNECT) to the server; {advice}, or add \
         the server's host to NO_PROXY"
    )
}

impl From<ureq::Error> for HttpFailure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Protocol};
        let kind = match &error {
            ureq::Error::Timeout(ureq::Timeout::Global) => Kind::Timeout,
            // A rejected certificate is reported as invalid data.
            Io(error) if error.kind() == io::ErrorKind::InvalidData => Kind::Permanent,
            // The proxy could not reach the server.
            ConnectProxyFailed(why) if why.contains("responded 5") => Kind::Transient,
            Io(_) | ConnectionFailed | HostNotFound | Protocol(_) | ureq::Error::Timeout(_) => {
                Kind::Transient
            }
            _ => Kind::Permanent,
        };
        let message = match error {
            _ if kind == Kind::Timeout => "no reply within timeout_seconds".to_owned(),
            Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                "the connection was refused; check that the server is running at that address"
                    .into()
            }
            ConnectProxyFailed(why) => explain_tunnel(&why),
            _ => error.to_string(),
        };
        Self { message, kind, retry_after: None }
    }
}

/// `Retry-After` is a number of seconds, or a date. A date in the past is ignored.
fn parse_retry_after(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
    date.duration_since(Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::iter;

    use serde_json::json;
    use ureq::http::Response;

    use super::*;
    use crate::config::Llm;

    fn failure(status: u16, headers: &[(&str, &str)], body: &Value) -> HttpFailure {
        let head = Response::builder().status(status);
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        HttpFailure::of_response(&head.body(()).unwrap().into_parts().0, body, "", "")
    }

    fn delays(failure: &HttpFailure) -> Vec<Duration> {
        let mut retries = Retries::new(Llm::default().max_retries);
        iter::from_fn(|| retries.delay_after(failure)).collect()
    }

    #[test]
    fn the_default_retries_outlast_a_rate_limit() {
        for headers in [&[][..], &[("retry-after", "1")]] {
            let waited: Duration = delays(&failure(429, headers, &json!({}))).iter().sum();
            assert!(waited > Duration::from_secs(120), "{waited:?}");
        }
    }

    #[test]
    fn a_timeout_is_retried_twice() {
        assert_eq!(delays(&ureq::Error::Timeout(ureq::Timeout::Global).into()).len(), 2);
    }

    #[test]
    fn an_error_inside_a_success_is_known_by_its_code_or_else_its_type() {
        for (code, name, kind, shown) in [
            (json!("odd"), "server_error", Kind::Transient, "odd of type server_error"),
            (json!("odd"), "rate_limit_error", Kind::RateLimit, "odd of type rate_limit_error"),
            (json!(1301), "rate_limit_error", Kind::RateLimit, "1301 of type rate_limit_error"),
            (json!("429"), "server_error", Kind::RateLimit, "429 of type server_error"),
            (json!(null), "server_error", Kind::Transient, "server_error"),
            (json!(null), "invalid_request_error", Kind::Permanent, "invalid_request_error"),
            (json!("odd"), "odd", Kind::Permanent, "odd"),
        ] {
            let body = json!({"error": {"code": code, "type": name, "message": "why"}});
            let found = failure(200, &[], &body);
            let expected = format!("status 200 with the error {shown}: why");
            assert_eq!((found.kind, found.message), (kind, expected));
        }
        assert_eq!(failure(200, &[], &json!({"error": "why"})).kind, Kind::Transient);
    }

    #[test]
    fn each_providers_errors_are_told_apart() {
        let coded = |code: Value| json!({"error": {"code": code, "message": "why"}});
        let typed = |kind| json!({"error": {"type": kind, "message": "why"}});
        for (status, headers, body, kind) in [
            (402, &[][..], coded(json!(402)), Kind::Permanent),
            (402, &[("retry-after", "5")], coded(json!(402)), Kind::RateLimit),
            (200, &[], coded(json!(402)), Kind::Permanent),
            (200, &[], coded(json!(400)), Kind::Permanent),
            (200, &[], coded(json!(429)), Kind::RateLimit),
            (200, &[], json!({"choices": [coded(json!(502))]}), Kind::Transient),
            (200, &[], coded(json!("server_error")), Kind::Transient),
            (200, &[], coded(json!("invalid_prompt")), Kind::Permanent),
            (200, &[], typed("overloaded_error"), Kind::Transient),
            (200, &[], typed("invalid_request_error"), Kind::Permanent),
            (429, &[], typed("insufficient_quota"), Kind::Permanent),
            (429, &[], coded(json!("credit_balance_exhausted")), Kind::Permanent),
            (429, &[], json!([coded(json!(429))]), Kind::RateLimit),
            (500, &[("x-should-retry", "false")], json!({"error": "why"}), Kind::Permanent),
        ] {
            let found = failure(status, headers, &body);
            assert_eq!(found.kind, kind, "{status} {body}");
            assert!(found.message.ends_with(": why"), "{}", found.message);
        }
    }
}
