//! A provider's URL and key. This is the only code that touches the network, or holds a key.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use parlatory_broker::shorten;
use serde_json::{Map, Value, json};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::api::{ApiFormat, Prompt, Provider};
use super::history::Turn;
use super::retry::{HttpFailure, Retries, error_in};
use super::{Request, RequestError, RequestHooks, failure, proxy};
use crate::config::Llm;
use crate::message::Message;

const REPLY_BYTES: u64 = 4 << 20;
/// A stream wraps every few tokens in an event of over a hundred bytes.
const STREAM_BYTES: u64 = 32 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a wait looks for a signal.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter key is a placeholder for a local server, and redacting it would garble replies.
const MIN_SECRET_BYTES: usize = 8;
/// The fields of `extra_body` that send a request to another model, or to another of its servers.
const ROUTING_KEYS: [&str; 3] = ["model", "models", "provider"];

pub struct Endpoint {
    format: &'static ApiFormat,
    agent: Agent,
    url: String,
    /// Tells this server and account from any other. It is stored, so it holds no secret.
    pub(super) identity: String,
    /// What messages call the server. The rest of the URL may hold a secret.
    label: String,
    key: Option<String>,
    max_retries: usize,
    model: String,
    extra_body: Map<String, Value>,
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
        let host = authority.host();
        let lookup = |name: &str| env::var_os(name).map(|it| it.to_string_lossy().into_owned());
        let (named_by, proxy) = proxy::select(scheme, host, lookup)
            .map_err(|problem| format!("base_url: cannot be reached, because {problem}"))?
            .unzip();
        let route = named_by.map_or(String::new(), |it| format!(", through the proxy in {it}"));
        Ok(Self {
            format: provider.format,
            agent: agent(proxy, llm.timeout_seconds),
            url: format!("{scheme}://{authority}{path}{query}"),
            identity: identity(base, &path, variable, &llm.extra_body),
            label: format!("{host}{port}{route}"),
            key: variable.map(key_in).transpose()?,
            max_retries: llm.max_retries,
            model: llm.model.clone(),
            extra_body: llm.extra_body.clone(),
        })
    }

    /// Retries transient failures.
    pub(super) fn post(
        &self,
        request: &Request<'_>,
        turns: &[Turn<'_>],
        hooks: &RequestHooks<'_>,
    ) -> Result<Message, RequestError> {
        let prompt = Prompt { request, turns, model: &self.model, extra_body: &self.extra_body };
        let body = (self.format.request)(&prompt);
        let mut retries = Retries::new(if hooks.may_retry { self.max_retries } else { 0 });
        loop {
            tracing::debug!(server = self.label, "sending a request to the model");
            let exchanged = self.exchange(&body, hooks)?;
            let failure = match exchanged.map_err(HttpFailure::from).and_then(|it| self.read(it)) {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let delay = retries.delay_after(&failure);
            let message = self.redact(failure.message);
            let message = format!("{}: {}", self.label, shorten(&message, 500));
            let Some(delay) = delay else {
                return Err(RequestError::Failed(message));
            };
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
        body: &Value,
        hooks: &RequestHooks<'_>,
    ) -> Result<Result<Response<String>, ureq::Error>, RequestError> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        for (name, value) in (self.format.headers)(self.key.as_deref()) {
            request = request.header(name, value);
        }
        let limit = if body["stream"] == true { STREAM_BYTES } else { REPLY_BYTES };
        let body = body.to_string();
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            sender.send(request.send(body).and_then(|response| {
                let (head, body) = response.into_parts();
                let bytes = body.into_with_config().limit(limit).read_to_vec()?;
                let text = String::from_utf8_lossy(&bytes).into_owned();
                Ok(Response::from_parts(head, text))
            }))
        });
        hooks.until(|| match receiver.recv_timeout(POLL_INTERVAL) {
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            received => Some(received.unwrap_or(Err(ureq::Error::ConnectionFailed))),
        })
    }

    pub(super) fn read(&self, response: Response<String>) -> Result<Message, HttpFailure> {
        let (head, text) = response.into_parts();
        let whole = serde_json::from_str(&text).ok().or_else(|| (self.format.join_stream)(&text));
        // Normalise the JSON first, so that no escape or break between events hides a key.
        let text = self.redact(whole.map_or(text, |body| body.to_string()));
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let usage = (self.format.usage)(&body["usage"]);
        let error = error_in(&body);
        if let Some(blocked) = error.and_then(failure::of_error) {
            return Ok(Message { usage, failure: Some(blocked), ..Message::default() });
        }
        if head.status.is_success() && error.is_none() {
            if text.len() as u64 > REPLY_BYTES && body.is_object() {
                return Err(ureq::Error::BodyExceedsLimit(REPLY_BYTES).into());
            }
            if let Some(reply) = (self.format.reply)(&body) {
                return Ok(Message { usage, ..reply });
            }
        }
        Err(HttpFailure::of_response(&head, &body, &text, self.format.not_found))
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

/// The host, and a digest of the rest. A password is left out, since a short one could be guessed
/// from the digest.
fn identity(
    base: &Uri,
    path: &str,
    key_variable: Option<&str>,
    extra: &Map<String, Value>,
) -> String {
    let port = base.port_u16().unwrap_or(if base.scheme_str() == Some("https") { 443 } else { 80 });
    let credentials = base.authority().and_then(|it| it.as_str().rsplit_once('@'));
    let user = credentials.and_then(|(credentials, _)| credentials.split(':').next());
    let routing = ROUTING_KEYS.map(|key| extra.get(key));
    let rest = json!([port, path, base.query(), user, key_variable, routing]).to_string();
    let host = base.host().unwrap_or_default().to_ascii_lowercase();
    format!("{host}#{}", &blake3::hash(rest.as_bytes()).to_hex()[..8])
}

fn agent(proxy: Option<Proxy>, timeout_seconds: f64) -> Agent {
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange, and is quick to build")]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .timeout_connect(Some(CONNECT_TIMEOUT))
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn of(url: &str, key_variable: Option<&str>, extra: &Value) -> String {
        let base: Uri = url.parse().unwrap();
        identity(&base, base.path(), key_variable, extra.as_object().unwrap())
    }

    #[test]
    fn each_server_and_account_has_its_own_identity_with_no_secret_in_it() {
        let (url, none) = ("http://a.test/v1", json!({}));
        let all = [
            of(url, None, &none),
            of("http://b.test/v1", None, &none),
            of("http://a.test:81/v1", None, &none),
            of("http://a.test/secret/v1", None, &none),
            of("http://a.test/v1?key=secret", None, &none),
            of("http://secret:one@a.test/v1", None, &none),
            of(url, Some("OTHER_KEY"), &none),
            of(url, None, &json!({"provider": {"only": ["b"]}})),
        ];
        assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len());
        assert!(!all.concat().contains("secret"));
        assert_eq!(all[0], of("http://A.test:80/v1", None, &json!({"max_tokens": 9})));
        assert_eq!(all[5], of("http://secret:two@a.test/v1", None, &none));
    }
}
