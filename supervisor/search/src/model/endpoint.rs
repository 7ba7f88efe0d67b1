//! A provider's URL and key. This is the only code that touches the network, or holds a key.

use std::net::IpAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parlatory_broker::shorten;
use serde_json::{Map, Value};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::{ApiFormat, Provider, Request, RequestError, RequestHooks};
use crate::config::Llm;
use crate::message::Message;

const REPLY_BYTES: u64 = 4 << 20;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// How often a wait looks for a signal.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter key is a placeholder for a local server, and redacting it would garble replies.
const MIN_SECRET_BYTES: usize = 8;

pub struct Endpoint {
    format: &'static ApiFormat,
    agent: Agent,
    url: String,
    /// The only part of the URL that messages show, since the rest may hold a secret.
    host: String,
    key: Option<String>,
    max_retries: usize,
    model: String,
    extra_body: Map<String, Value>,
}

struct HttpFailure {
    message: String,
    is_transient: bool,
    retry_after: Option<Duration>,
}

impl Endpoint {
    /// An error starts with the config key that caused it.
    pub(super) fn new(provider: &Provider, llm: &Llm) -> Result<Self, String> {
        let base = llm.base_url.as_deref().or(provider.base_url);
        let base = base.and_then(|base| base.trim().parse::<Uri>().ok());
        let parts = base.as_ref().and_then(|it| Some((it, it.scheme_str()?, it.authority()?)));
        let Some((base, scheme @ ("http" | "https"), authority)) = parts else {
            return Err("base_url: must be a URL like http://localhost:8080/v1".to_owned());
        };
        let path = (provider.format.path)(base.path().trim_end_matches('/'));
        let query = base.query().map_or(String::new(), |it| format!("?{it}"));
        let port = base.port().map_or(String::new(), |it| format!(":{it}"));
        if !(0.001..=86_400.0).contains(&llm.timeout_seconds) {
            return Err("timeout_seconds: must be above 0, and at most 86400".to_owned());
        }
        let variable = llm.api_key_env.as_deref().or(provider.api_key_env);
        Ok(Self {
            format: provider.format,
            agent: agent(authority.host(), llm.timeout_seconds),
            url: format!("{scheme}://{authority}{path}{query}"),
            host: format!("{}{port}", authority.host()),
            key: variable.map(key_in).transpose()?,
            max_retries: llm.max_retries,
            model: llm.model.clone(),
            extra_body: llm.extra_body.clone(),
        })
    }

    /// Retries transient failures, honouring `Retry-After`. `name` is `provider/model`.
    pub(super) fn post(
        &self,
        request: &Request<'_>,
        name: &str,
        hooks: &RequestHooks<'_>,
    ) -> Result<Message, RequestError> {
        let mut body = (self.format.request)(request, name);
        body["model"] = self.model.as_str().into();
        for (key, value) in &self.extra_body {
            body[key] = value.clone();
        }
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_DELAY)
            .with_max_delay(MAX_DELAY)
            .with_max_times(self.max_retries)
            .with_jitter()
            .build();
        loop {
            tracing::debug!(host = self.host, "sending a request to the model");
            let exchanged = self.exchange(body.to_string(), hooks)?;
            let failure = match exchanged.map_err(HttpFailure::from).and_then(|it| self.read(it)) {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let message = self.redact(failure.message);
            let message = format!("{}: {}", self.host, shorten(&message, 500));
            let Some(delay) = delays.next().filter(|_| failure.is_transient) else {
                return Err(RequestError::Failed(message));
            };
            let delay = failure.retry_after.unwrap_or(delay).min(MAX_RETRY_AFTER);
            (hooks.notify)(&format!("trying again in {delay:.1?}: {message}"));
            let end = Instant::now() + delay;
            hooks.until(|| {
                thread::sleep(POLL_INTERVAL.min(delay));
                (Instant::now() >= end).then_some(())
            })?;
        }
    }

    /// Sends the request on its own thread, which is abandoned on a signal.
    fn exchange(
        &self,
        body: String,
        hooks: &RequestHooks<'_>,
    ) -> Result<Result<Response<String>, ureq::Error>, RequestError> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        for (name, value) in (self.format.headers)(self.key.as_deref()) {
            request = request.header(name, value);
        }
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            sender.send(request.send(body).and_then(|response| {
                let (head, body) = response.into_parts();
                let bytes = body.into_with_config().limit(REPLY_BYTES).read_to_vec()?;
                let text = String::from_utf8_lossy(&bytes).into_owned();
                Ok(Response::from_parts(head, text))
            }))
        });
        hooks.until(|| match receiver.recv_timeout(POLL_INTERVAL) {
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            received => Some(received.unwrap_or(Err(ureq::Error::ConnectionFailed))),
        })
    }

    fn read(&self, response: Response<String>) -> Result<Message, HttpFailure> {
        let (head, text) = response.into_parts();
        // Normalise the JSON first, so that no escape hides a key from redaction.
        let text = serde_json::from_str(&text).map_or(text, |body: Value| body.to_string());
        let text = self.redact(text);
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let status = head.status.as_u16();
        let error = &body["error"];
        let advice = match status {
            200..=299 => match (self.format.reply)(&body) {
                Some(reply) => return Ok(reply),
                None => ", but no reply of a model",
            },
            300..=399 => " (no redirect is followed; check base_url)",
            401 | 403 => " (check the key that api_key_env names)",
            404 => " (check base_url and model)",
            _ => "",
        };
        let said = error["message"].as_str().unwrap_or(&text);
        let header = head.headers.get("retry-after");
        Err(HttpFailure {
            message: format!("status {status}{advice}: {said}"),
            is_transient: matches!(status, 200..=299 | 408 | 409 | 429 | 500..)
                && error["code"] != "insufficient_quota",
            retry_after: header.and_then(|value| parse_retry_after(value.to_str().ok()?.trim())),
        })
    }

    /// A server may quote the key, in an error or anywhere else.
    fn redact(&self, text: String) -> String {
        match &self.key {
            Some(key) if key.len() >= MIN_SECRET_BYTES => text.replace(key, "[key]"),
            _ => text,
        }
    }
}

impl RequestHooks<'_> {
    fn until<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Result<T, RequestError> {
        loop {
            match poll() {
                Some(value) => return Ok(value),
                None if (self.interrupted)() => return Err(RequestError::Interrupted),
                None => {}
            }
        }
    }
}

impl From<ureq::Error> for HttpFailure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
        Self {
            is_transient: match &error {
                // A rejected certificate is reported as invalid data.
                Io(error) => error.kind() != io::ErrorKind::InvalidData,
                ConnectionFailed | HostNotFound | Protocol(_) | Timeout(_) => true,
                _ => false,
            },
            message: match error {
                Timeout(_) => "no reply within timeout_seconds".to_owned(),
                _ => error.to_string(),
            },
            retry_after: None,
        }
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

fn agent(host: &str, timeout_seconds: f64) -> Agent {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange, and is quick to build")]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(Proxy::try_from_env().filter(|_| !is_local))
        .timeout_global(Some(Duration::from_secs_f64(timeout_seconds)))
        .http_status_as_error(false)
        // A redirect would take the key with it.
        .max_redirects(0)
        .user_agent(concat!("parlatory/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

fn key_in(variable: &str) -> Result<String, String> {
    // A value that does not look like a variable's name may be the key itself.
    let is_name = |b: u8| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_';
    let shown = if variable.contains('_') && variable.bytes().all(is_name) {
        variable
    } else {
        "that it names"
    };
    let problem = match env::var(variable).unwrap_or_default().trim() {
        "" => "is not set; export the key in it",
        key if key.bytes().all(|b| b.is_ascii_graphic()) => return Ok(key.to_owned()),
        _ => "holds a space or a character that no key has",
    };
    Err(format!("api_key_env: the environment variable {shown} {problem}"))
}
