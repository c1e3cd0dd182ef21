//! Raw message bytes.

use std::borrow::Cow;
use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Stored as a string when it is UTF-8, and as `{"base64": "…"}` when it is not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, JsonSchema)]
pub struct Payload(#[schemars(with = "Stored")] pub Vec<u8>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or {\"base64\": a string}")]
#[schemars(rename = "Bytes")]
enum Stored<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl Payload {
    /// Decodes the bytes as UTF-8, replacing invalid sequences.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<String> for Payload {
    fn from(text: String) -> Self {
        Self(text.into_bytes())
    }
}

impl From<&str> for Payload {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<&serde_json::Value> for Payload {
    fn from(value: &serde_json::Value) -> Self {
        // A `Value` has only string keys and finite numbers, so it always serializes.
        Self(serde_json::to_vec(value).unwrap_or_default())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(&self.0) {
            Ok(text) => Stored::Text(text.into()),
            Err(_) => Stored::Binary {
                base64: BASE64_STANDARD.encode(&self.0),
            },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored::Text(text) => Ok(text.into_owned().into()),
            Stored::Binary { base64 } => BASE64_STANDARD
                .decode(base64)
                .map(Self)
                .map_err(de::Error::custom),
        }
    }
}
