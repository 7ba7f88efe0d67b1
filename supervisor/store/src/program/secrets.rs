//! The entries whose names say that they hold secrets or history.

use std::sync::LazyLock;

use parlatory_record::policy;

static CERTAIN: LazyLock<Vec<String>> = LazyLock::new(|| policy::names(policy::SNAPSHOT));
static LIKELY: LazyLock<Vec<String>> = LazyLock::new(|| policy::names(policy::SECRETS));

/// Whether a relative path is such an entry, or is inside one.
pub fn is_secret(path: &str) -> bool {
    has_name(path, &CERTAIN)
}

/// The same by a wider rule, for where a mistake costs no program a file.
pub(crate) fn may_be_secret(path: &str) -> bool {
    is_secret(path) || has_name(path, &LIKELY)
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
}
