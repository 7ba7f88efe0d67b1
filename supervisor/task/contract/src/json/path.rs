//! JSON paths, such as `$.metrics.search[0].name`.

use std::fmt;
use std::rc::Rc;

use parlatory_common::excerpt;

/// A path that shares its parent's, so that a step costs the same at any depth.
#[derive(Clone, Default)]
pub(super) struct JsonPath(Option<Rc<(JsonPath, Step)>>);

enum Step {
    Key(String),
    Index(usize),
}

impl JsonPath {
    pub(super) fn key(&self, key: &str) -> Self {
        Self(Some(Rc::new((self.clone(), Step::Key(excerpt(key))))))
    }

    pub(super) fn index(&self, index: usize) -> Self {
        Self(Some(Rc::new((self.clone(), Step::Index(index)))))
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |key: &str| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        match self.0.as_deref() {
            None => f.write_str("$"),
            Some((parent, Step::Index(index))) => write!(f, "{parent}[{index}]"),
            Some((parent, Step::Key(key))) if plain(key) => write!(f, "{parent}.{key}"),
            Some((parent, Step::Key(key))) => write!(f, "{parent}[{key:?}]"),
        }
    }
}
