//! Finds the secrets in a text, through each layer of JSON, escapes and Base64.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use regex::bytes::Regex;

use super::constraints::Constraints;
use super::decode::Decoded;
use super::names::{Sensitivity, classify_name, is_ordinary_text};
use super::paths::LocalPaths;
use super::secret::Secret;
use super::shapes;
use super::table::ReplacementTable;
use crate::protocol::header;
use crate::protocol::json_tokens::{Edit, Token, TokenKind, visit_tokens};

/// How many nested encodings are decoded.
const MAX_DEPTH: usize = 6;
/// A longer run of Base64 is decoded from its start only.
const MAX_UNALIGNED_LENGTH: usize = 4096;
/// A shorter revealed credential is replaced only where its shape shows it.
const MIN_GLOBAL_LENGTH: usize = 8;

static BASE64_RUN: LazyLock<Regex> =
    LazyLock::new(|| shapes::compile_regex(r"[A-Za-z0-9+/_-]{10,}"));
const BASE64_ENGINE: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// Which secrets a scan looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// For text that we generated, where a `password` is test data.
    Known,
    /// Also credentials of recognisable shape, which then become known.
    All,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scanner {
    pub constraints: Constraints,
    /// `None` unless local paths are replaced too.
    pub paths: Option<LocalPaths>,
    /// The number in each secret's placeholder.
    numbers: HashMap<String, usize>,
    /// The secrets that are in `table`.
    known: HashSet<String>,
    /// A number for each stem of a session id, so that ids which only count up go on doing so.
    families: HashMap<String, usize>,
    table: ReplacementTable,
}

impl Scanner {
    pub(super) fn insert(&mut self, secret: Secret) {
        if self.is_known(&secret.text) || !secret.should_redact() {
            return;
        }
        let number = self.assign_number(&secret.text);
        let stem = header::strip_session_counter(&secret.text).to_owned();
        let family = *self.families.entry(stem).or_insert(number);
        for (form, placeholder) in secret.encode_variants(number, family) {
            self.table.insert(&form, placeholder);
        }
        self.table
            .index_fragments(&secret.text, secret.get_random_range());
        self.known.insert(secret.text);
    }

    pub(super) fn is_known(&self, text: &str) -> bool {
        self.known.contains(text)
    }

    /// The edits that redact `text`. They may overlap.
    pub(super) fn find_edits(&mut self, text: &[u8], scope: Scope) -> Vec<Edit> {
        let known_count = self.known.len();
        let edits = self.scan(text, scope, 0);
        // A credential that this text revealed may also occur earlier in it.
        match self.known.len() == known_count {
            true => edits,
            false => self.scan(text, scope, 0),
        }
    }

    fn scan(&mut self, text: &[u8], scope: Scope, depth: usize) -> Vec<Edit> {
        let mut edits = Vec::new();
        if depth > MAX_DEPTH || text.len() < 4 {
            return edits;
        }
        let is_json = visit_tokens(text, |token| {
            edits.extend(self.scan_token(text, &token, scope, depth));
        });
        if is_json {
            return edits;
        }
        // Escapes hide the boundaries of words, so the decoded text is scanned first.
        let decoded = [Decoded::from_json_escapes, Decoded::from_percent_escapes]
            .into_iter()
            .map(|decode| decode(text))
            .find(Decoded::has_escapes);
        match decoded {
            Some(decoded) => {
                edits = self.scan(&decoded.bytes, scope, depth + 1);
                for edit in &mut edits {
                    edit.range = decoded.map_to_source(edit.range.clone());
                }
            }
            None => edits.extend(self.scan_base64(text, scope, depth)),
        }
        [self.scan_plain(text, scope), edits].concat()
    }

    fn scan_plain(&mut self, text: &[u8], scope: Scope) -> Vec<Edit> {
        let mut edits = self.table.find_edits(text);
        if scope == Scope::All {
            for range in shapes::find_credentials(text) {
                // A known secret keeps its placeholder.
                let index = edits.partition_point(|edit| edit.range.end <= range.start);
                let is_known = self.is_known(&String::from_utf8_lossy(&text[range.clone()]));
                if !is_known || edits.get(index).is_none_or(|edit| edit.range != range) {
                    let edit = self.replace_revealed(text, range);
                    edits.insert(index, edit);
                }
            }
        }
        if let Some(paths) = &mut self.paths {
            edits.extend(paths.find_edits(text));
        }
        edits
    }

    fn scan_token(
        &mut self,
        text: &[u8],
        token: &Token<'_>,
        scope: Scope,
        depth: usize,
    ) -> Vec<Edit> {
        let source = &text[token.range.clone()];
        let sensitivity = || get_member_sensitivity(token.path).filter(|_| scope == Scope::All);
        let decoded = match token.kind {
            TokenKind::Container => return Vec::new(),
            TokenKind::Literal => {
                // Only a whole integer has a placeholder that is a JSON number too.
                let number = String::from_utf8_lossy(source);
                let is_secret = source.iter().all(u8::is_ascii_digit)
                    && (self.is_known(&number)
                        || source.len() >= 4 && sensitivity() == Some(Sensitivity::Password));
                return Vec::from_iter(
                    is_secret.then(|| self.replace_revealed(text, token.range.clone())),
                );
            }
            TokenKind::Key | TokenKind::String => Decoded::from_json_escapes(source),
        };
        let mut edits = self.scan(&decoded.bytes, scope, depth + 1);
        let whole = 0..decoded.bytes.len();
        if token.kind == TokenKind::String
            && !edits.iter().any(|edit| edit.range == whole)
            && let Some(sensitivity) = sensitivity()
            && let value = String::from_utf8_lossy(&decoded.bytes)
            && shapes::is_credential_value(sensitivity, &value)
            && !self.constraints.is_enum_value(&value)
        {
            edits = vec![self.replace_revealed(&decoded.bytes, whole)];
        }
        for edit in &mut edits {
            let range = decoded.map_to_source(edit.range.clone());
            edit.range = token.range.start + range.start..token.range.start + range.end;
            let quoted = serde_json::Value::from(edit.replacement.as_str()).to_string();
            edit.replacement = quoted[1..quoted.len() - 1].to_owned();
        }
        edits
    }

    /// Overwrites the characters that encode a secret, so that the Base64 keeps its length.
    fn scan_base64(&mut self, text: &[u8], scope: Scope, depth: usize) -> Vec<Edit> {
        let mut edits = Vec::new();
        for run in BASE64_RUN.find_iter(text) {
            if !run.as_bytes().iter().any(u8::is_ascii_uppercase) {
                continue;
            }
            let standard = run.as_bytes().iter().map(|byte| match byte {
                b'-' => b'+',
                b'_' => b'/',
                other => *other,
            });
            let standard: Vec<_> = standard.collect();
            let alignment_count = if run.len() > MAX_UNALIGNED_LENGTH {
                1
            } else {
                4
            };
            for alignment in 0..alignment_count {
                let encoded = &standard[alignment..];
                let length = encoded.len() - usize::from(encoded.len() % 4 == 1);
                let decoded = BASE64_ENGINE.decode(&encoded[..length]).unwrap_or_default();
                let found = match std::str::from_utf8(&decoded) {
                    Ok(_) => self.scan(&decoded, scope, depth + 1),
                    Err(_) => self.scan_plain(&decoded, scope),
                };
                let start = run.start() + alignment;
                edits.extend(found.into_iter().map(|Edit { range, replacement }| {
                    let range = start + range.start * 4 / 3..start + (range.end * 4).div_ceil(3);
                    let filler = replacement.chars().filter(char::is_ascii_alphanumeric);
                    let replacement = filler.cycle().take(range.len()).collect();
                    Edit { range, replacement }
                }));
            }
        }
        edits
    }

    /// Replaces the credential at `range`. It becomes known unless it could also be ordinary text.
    fn replace_revealed(&mut self, text: &[u8], range: Range<usize>) -> Edit {
        let value = String::from_utf8_lossy(&text[range.clone()]);
        let secret = Secret::credential(&value);
        let number = self.assign_number(&secret.text);
        let replacement = secret.build_placeholder(number, number);
        let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
        if value.len() >= MIN_GLOBAL_LENGTH && (has_digit || !is_ordinary_text(&value)) {
            self.insert(secret);
        }
        Edit { range, replacement }
    }

    fn assign_number(&mut self, secret: &str) -> usize {
        let next = self.numbers.len() + 1;
        *self.numbers.entry(secret.to_owned()).or_insert(next)
    }
}

/// The sensitivity of the value at `path`. Of a property's schema, only `default` holds its value.
fn get_member_sensitivity(path: &[&str]) -> Option<Sensitivity> {
    match path {
        [.., "properties", name, "default"] => classify_name(name),
        // These map a property's name to other names.
        [.., "dependentRequired" | "dependencies", _] => None,
        [.., name] => classify_name(name),
        [] => None,
    }
}
