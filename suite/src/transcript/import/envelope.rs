//! The members of a message that identify its sender and its related request.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::protocol::jsonrpc::Id;
use crate::protocol::meta;

/// Members are kept as text, because the judge will parse the message anyway.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Envelope<'a> {
    #[serde(borrow, deserialize_with = "deserialize_present")]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "deserialize_present")]
    id: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "deserialize_present")]
    method: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "deserialize_present")]
    params: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "deserialize_present")]
    result: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "deserialize_present")]
    error: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    /// Parses the envelope of a message, or the envelopes of a batch.
    pub(super) fn parse(bytes: &'a [u8]) -> serde_json::Result<Vec<Self>> {
        match bytes.trim_ascii_start().first() {
            Some(b'[') => serde_json::from_slice(bytes),
            _ => serde_json::from_slice(bytes).map(|single| vec![single]),
        }
    }

    /// Parses the envelope of the first message in `bytes`, or returns an empty envelope.
    pub(super) fn parse_first(bytes: &'a [u8]) -> Self {
        Self::parse(bytes)
            .ok()
            .and_then(|envelopes| envelopes.first().copied())
            .unwrap_or_default()
    }

    pub(super) fn has_version(&self) -> bool {
        self.jsonrpc.is_some()
    }

    /// Whether the value appears to be JSON-RPC, possibly malformed.
    pub(super) fn is_message(&self) -> bool {
        self.has_version()
            || (self.id.is_some() && self.method.or(self.result).or(self.error).is_some())
    }

    pub(super) fn is_call(&self) -> bool {
        self.method.is_some()
    }

    pub(super) fn id(&self) -> Option<Id> {
        Id::from_value(&serde_json::from_str(self.id?.get()).ok()?)
    }

    /// The id as it was written, or `null`.
    pub(super) fn raw_id(&self) -> Value {
        parse_member(self.id)
    }

    /// Empty if the message has no method.
    pub(super) fn method(&self) -> Cow<'a, str> {
        let text = self.method.map_or("", RawValue::get);
        match serde_json::from_str(text) {
            Ok(unescaped) => Cow::Borrowed(unescaped),
            Err(_) => Cow::Owned(serde_json::from_str(text).unwrap_or_default()),
        }
    }

    /// Whether `_meta` has a protocol version, as only stateless requests do.
    pub(super) fn is_stateless(&self) -> bool {
        self.params()["_meta"].get(meta::PROTOCOL_VERSION).is_some()
    }

    /// The progress token of a request or of a progress notification.
    pub(super) fn progress_token(&self) -> Option<Id> {
        self.params
            .filter(|params| params.get().contains(meta::PROGRESS_TOKEN))?;
        let params = self.params();
        Id::from_value(&params["_meta"][meta::PROGRESS_TOKEN])
            .or_else(|| Id::from_value(&params[meta::PROGRESS_TOKEN]))
    }

    pub(super) fn params(&self) -> Value {
        parse_member(self.params)
    }

    pub(super) fn result(&self) -> Value {
        parse_member(self.result)
    }
}

fn parse_member(member: Option<&RawValue>) -> Value {
    member
        .and_then(|member| serde_json::from_str(member.get()).ok())
        .unwrap_or_default()
}

/// Unlike the default deserializer, distinguishes `null` from a missing member.
fn deserialize_present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}
