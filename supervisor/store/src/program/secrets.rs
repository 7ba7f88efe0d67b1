//! The dot-entries that hold secrets or history.

use std::sync::LazyLock;

use parlatory_record::policy;

static PATTERNS: LazyLock<Vec<String>> = LazyLock::new(|| policy::names(policy::SNAPSHOT));

/// Whether a relative path is such an entry, or is inside one.
pub fn is_secret(path: &str) -> bool {
    let matches = |name: &str, pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    };
    path.split('/')
        .filter(|name| name.starts_with('.'))
        .any(|name| PATTERNS.iter().any(|pattern| matches(name, pattern)))
}
