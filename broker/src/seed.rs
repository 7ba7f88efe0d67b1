//! The seed of a reset.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

/// A non-negative JSON integer. Contracts allow any size, so it is kept as its digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Seed(Box<str>);

impl Seed {
    /// Reads the text of a JSON value. `None` unless it is an integer of at least 0.
    pub fn from_json(token: &str) -> Option<Self> {
        let digits = if token == "-0" { "0" } else { token };
        let integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        (integer && (digits == "0" || !digits.starts_with('0'))).then(|| Self(digits.into()))
    }
}

impl From<u64> for Seed {
    fn from(seed: u64) -> Self {
        Self(seed.to_string().into())
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl JsonSchema for Seed {
    fn schema_name() -> Cow<'static, str> {
        "Seed".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": 0})
    }
}

impl Serialize for Seed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Seed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::from_json(raw.get()).ok_or_else(|| de::Error::custom("a seed is an integer >= 0"))
    }
}
