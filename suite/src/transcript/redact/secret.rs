//! Defines secrets, their encodings and their placeholders.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::table::MIN_SECRET_BYTES;
use crate::protocol::{Revision, header, http, method, schema};

const PLACEHOLDER_PREFIX: &str = "redacted-";
const MAX_DIGITS: usize = 20;
/// Protocol text that does not occur in the bundled schemas.
const PROTOCOL_WORDS: [&str; 9] = [
    "application/json, text/event-stream",
    "http://127.0.0.1 http://localhost",
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
    "additionalProperties boolean default integer maximum minimum pattern",
    "Bearer Authorization endpoint session stateless streamable-http",
    "text/plain; charset=utf-8",
    http::JSON,
    http::EVENT_STREAM,
];

#[derive(Debug)]
pub(super) struct Secret {
    pub text: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Credential,
    /// Checks depend on its length and character set.
    SessionId,
}

impl Secret {
    pub(super) fn credential(text: &str) -> Self {
        Self {
            text: text.trim().to_owned(),
            kind: Kind::Credential,
        }
    }

    pub(super) fn should_redact(&self) -> bool {
        let text = self.text.as_str();
        text.len() >= MIN_SECRET_BYTES
            && !text.contains(PLACEHOLDER_PREFIX)
            && !is_protocol_text(text)
    }

    /// The encodings of the secret that the scanner does not decode, each with its placeholder.
    pub(super) fn encode_variants(
        &self,
        number: usize,
        stem_number: usize,
    ) -> impl Iterator<Item = (String, String)> {
        let encoders: [fn(&str) -> String; 5] = [
            str::to_owned,
            |text| text.replace(' ', "+"),
            |text| BASE64_STANDARD.encode(text),
            encode_hex,
            |text| encode_hex(text).to_uppercase(),
        ];
        let placeholder = self.build_placeholder(number, stem_number);
        (encoders.into_iter()).map(move |encode| (encode(&self.text), encode(&placeholder)))
    }

    /// The bytes of which a fragment is secret too. A URL, a path, a document and the claims of a
    /// JWT have parts that ordinary traffic shares.
    pub(super) fn get_random_range(&self) -> Range<usize> {
        let text = self.text.as_str();
        let is_structured = text.starts_with(['/', '{', '[', '-']) || text.contains("://");
        let start = match text.rfind('.') {
            _ if is_structured || self.kind == Kind::SessionId => text.len(),
            Some(index) if text.starts_with("eyJ") => index + 1,
            _ => 0,
        };
        start..text.len()
    }

    pub(super) fn build_placeholder(&self, number: usize, stem_number: usize) -> String {
        let text = self.text.as_str();
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            // The secret may occur in JSON as a number.
            let width = text.len().clamp(1, MAX_DIGITS) - 1;
            return format!("9{number:0width$}");
        }
        if self.kind == Kind::SessionId {
            let illegal = String::from_iter(text.chars().find(|c| !c.is_ascii_graphic()));
            return match text.len() < header::MIN_SESSION_ID_LENGTH {
                true => format!("id-{illegal}{number}"),
                false => format!("{PLACEHOLDER_PREFIX}{illegal}{stem_number}-{number}"),
            };
        }
        // The placeholder of a valid URI or path must also be valid.
        match text.split_once("://") {
            Some((scheme, _)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                format!("{scheme}://{PLACEHOLDER_PREFIX}{number}.invalid")
            }
            _ if text.starts_with('/') => format!("/{PLACEHOLDER_PREFIX}{number}"),
            _ => format!("{PLACEHOLDER_PREFIX}{number}"),
        }
    }
}

/// Replacing protocol text would change the meaning of messages, and such text is not confidential.
fn is_protocol_text(text: &str) -> bool {
    let has_no_digits = !text.bytes().any(|byte| byte.is_ascii_digit());
    text.starts_with(method::RESERVED_PREFIX)
        || PROTOCOL_WORDS.iter().any(|words| words.contains(text))
        || Revision::from_date(text).is_some()
        || has_no_digits
            && (method::find_in_any_revision(text).is_some() || schema::is_protocol_term(text))
}

fn encode_hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}
