//! The private parsers, for the fuzzer. Nothing here makes a connection.

use std::sync::LazyLock;

use ureq::http::Response;

use super::api::{PROVIDERS, Provider};
use super::endpoint::Endpoint;
use super::retry::Retries;
use super::{failure, proxy};
use crate::config::Llm;
use crate::message::Message;

static ENDPOINTS: LazyLock<[Endpoint; 4]> = LazyLock::new(|| {
    PROVIDERS.map(|it| {
        let provider = Provider { base_url: Some("http://localhost"), api_key_env: None, ..it };
        Endpoint::new(&provider, &Llm::default()).expect("it is valid")
    })
});

/// Reads a response as each provider's.
///
/// # Panics
/// If the journal could not read a message back.
pub fn response(status: u16, retry_after: &str, body: &str) {
    for endpoint in &*ENDPOINTS {
        let head = Response::builder().status(status).header("retry-after", retry_after);
        let Ok(response) = head.body(body.to_owned()) else { return };
        match endpoint.read(response) {
            Ok(reply) => {
                failure::of_reply(&reply, &[]);
                let stored = serde_json::to_string(&reply).expect("it is plain data");
                serde_json::from_str::<Message>(&stored).expect("it was just written");
            }
            Err(failure) => _ = Retries::new(2).delay_after(&failure),
        }
    }
}

pub fn proxy_variables(host: &str, proxy: &str, no_proxy: &str) {
    let lookup = |name: &str| Some(if name == "no_proxy" { no_proxy } else { proxy }.to_owned());
    _ = proxy::select("https", host, lookup);
}
