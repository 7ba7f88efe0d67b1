//! Kernaut's config file. No message quotes a value of it, since people paste keys into any field.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use parlatory_common::Error;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::Result;

/// By default, the offline provider.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(skip)]
    path: PathBuf,
    llm: Option<Llm>,
    #[serde(default)]
    ensemble: Vec<Llm>,
    #[serde(default)]
    pub campaign: CampaignConfig,
    /// Limits, which we take from a policy instead.
    pub execution: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CampaignConfig {
    pub max_rounds: NonZeroUsize,
    pub max_tool_calls: NonZeroUsize,
    pub max_tokens: Option<NonZeroU64>,
    pub seed: u64,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Llm {
    pub provider: String,
    pub model: String,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub timeout_seconds: f64,
    pub max_retries: usize,
    pub extra_body: Map<String, Value>,
    pub allow_truncation: bool,
    pub weight: f64,
}

impl Default for CampaignConfig {
    fn default() -> Self {
        Self {
            max_rounds: const { NonZeroUsize::new(20).unwrap() },
            max_tool_calls: const { NonZeroUsize::new(100).unwrap() },
            max_tokens: None,
            seed: 0,
        }
    }
}

impl Default for Llm {
    fn default() -> Self {
        Self {
            provider: String::new(),
            model: String::new(),
            base_url: None,
            api_key_env: None,
            timeout_seconds: 1800.0,
            max_retries: 8,
            extra_body: Map::new(),
            allow_truncation: false,
            weight: 1.0,
        }
    }
}

impl Config {
    /// `path` only names it in messages.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let refuse = |error: toml::de::Error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|&b| b == b'\n').count();
            let message = match error.message().rsplit_once(", expected ") {
                Some((found, expected)) if found.starts_with("invalid") => {
                    format!("expected {expected}")
                }
                _ => error.message().to_owned(),
            };
            Error::invalid(path, format!("line {line}: {message}"))
        };
        let mut config: Self = toml::from_str(text).map_err(refuse)?;
        config.path = path.to_owned();
        match (&config.llm, &config.ensemble[..]) {
            (None, []) => Err(config.refuse("it names no model; add [llm] or [[ensemble]]")),
            _ => Ok(config),
        }
    }

    /// Each model, and what a message calls its table. An ensemble replaces `[llm]`.
    pub(crate) fn models(&self) -> Vec<(String, &Llm)> {
        match &self.ensemble[..] {
            [] => self.llm.iter().map(|llm| ("llm".to_owned(), llm)).collect(),
            members => (0..).map(|i| format!("ensemble[{i}]")).zip(members).collect(),
        }
    }

    pub(crate) fn refuse(&self, message: impl Into<String>) -> Error {
        Error::invalid(&self.path, message)
    }
}
