//! The entries that hold secrets or history, by their names or their text.

use std::sync::LazyLock;

use parlatory_record::policy;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

static CERTAIN: LazyLock<Vec<String>> = LazyLock::new(|| policy::names(policy::SNAPSHOT));
static LIKELY: LazyLock<Vec<String>> = LazyLock::new(|| policy::names(policy::SECRETS));
static KEY: LazyLock<Regex> = LazyLock::new(|| key_pattern(|it| it.formats));
static LIKELY_KEY: LazyLock<Regex> =
    LazyLock::new(|| key_pattern(|it| [it.formats, it.likely].concat()));

const SETTINGS: [&str; 7] = ["cfg", "conf", "ini", "json", "toml", "yaml", "yml"];

#[derive(Deserialize)]
struct Keys {
    formats: Vec<String>,
    likely: Vec<String>,
}

fn key_pattern(choose: fn(Keys) -> Vec<String>) -> Regex {
    let keys = toml::from_str(policy::KEYS).expect("the embedded table is valid");
    let parts: Vec<_> = choose(keys).iter().map(|it| format!("(?:{it})")).collect();
    RegexBuilder::new(&parts.join("|")).unicode(false).build().expect("so are its patterns")
}

/// Whether a relative path is such an entry, or is inside one.
pub fn is_secret(path: &str) -> bool {
    has_name(path, &CERTAIN)
}

/// The same by a wider rule, for where a mistake costs no program a file.
pub(crate) fn may_be_secret(path: &str) -> bool {
    is_secret(path) || has_name(path, &LIKELY)
}

/// Whether text may hold a key, for where a mistake costs no program a file.
pub(crate) fn may_hold_key(text: &[u8]) -> bool {
    LIKELY_KEY.is_match(text)
}

/// What must not be in a program's file of this name. Its other files may hold anything, since a
/// model can write a made-up key in its code.
pub(super) fn key_pattern_for(path: &str) -> Option<&'static Regex> {
    if may_be_secret(path) {
        return Some(&LIKELY_KEY);
    }
    let (_, extension) = path.rsplit_once('.')?;
    SETTINGS.iter().any(|it| extension.eq_ignore_ascii_case(it)).then(|| &*KEY)
}

fn has_name(path: &str, patterns: &[String]) -> bool {
    let matches = |name: &str, pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    };
    let path = path.to_ascii_lowercase();
    path.split('/').any(|name| patterns.iter().any(|pattern| matches(name, pattern)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_loses_only_what_is_surely_a_secret() {
        for path in ["a/.env.local", "id_rsa", "secrets.env", "a/Credentials.json", ".ssh/config"] {
            assert!(is_secret(path) && may_be_secret(path), "{path}");
        }
        for path in ["secrets.py", "secrets/a.py", "credentials.js", "api_keys.py", "params.env"] {
            assert!(!is_secret(path) && may_be_secret(path), "{path}");
        }
        for path in ["env.py", "tokenizer.py", "secret_santa.py", "id_rsa.py", "task.md"] {
            assert!(!may_be_secret(path), "{path}");
        }
    }

    #[test]
    fn a_key_is_told_from_code_that_only_reads_one() {
        let is_refused =
            |path, text: &str| key_pattern_for(path).is_some_and(|it| it.is_match(text.as_bytes()));
        let tail = "Ab3".repeat(12);
        for prefix in ["sk-", "sk-proj-a_", "sk-ant-api03-", "hf_", "ghp_", "glpat-", "AIza"] {
            let text = format!("client: {prefix}{tail}");
            assert!(may_hold_key(text.as_bytes()) && is_refused("a/Config.YAML", &text), "{text}");
            assert!(!is_refused("program.py", &text) && !is_refused("cases.txt", &text));
        }
        for text in [
            "Client(api_key='0123456789abcdef')",
            "os.environ[\"WANDB_API_KEY\"] = \"0123456789abcdef\"",
            "TOKEN: str = '0123456789abcdef'",
            "N=5\r\nexport DB_PASSWORD=hunter2\r\n",
            "postgres://me:hunter2@db/runs",
        ] {
            assert!(may_hold_key(text.as_bytes()) && is_refused("prod.env", text), "{text}");
            assert!(!is_refused("cases.json", text), "{text}");
        }
        for text in [
            "api_key = os.environ['OPENAI_API_KEY']",
            "api_key = 'sk-...'",
            "task-0123456789abcdef0123456789",
            "from sk-learn import hf_hub_download",
            "pad_token = '<|endoftext|>'",
            "f'postgres://me:{password}@db' or 'http://host:80/@me'",
            "STEPS=100000\nAPI_KEY=\nRATE=0.001",
        ] {
            assert!(!may_hold_key(text.as_bytes()), "{text}");
        }
    }
}
