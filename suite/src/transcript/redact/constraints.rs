//! Chooses a substitute that checks judge as they judged the original string.
//!
//! `redacted-1` would change the verdict where a schema constrains the string's pattern or length,
//! or where it has to be Base64, a URI or a tool name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::protocol::json_tokens::{TokenKind, visit_tokens};
use crate::protocol::schema::PeerSchema;

/// Bounds the work that a target's schemas can cause.
const MAX_PATTERN_COUNT: usize = 512;
/// The longest secret that is searched one character at a time.
const MAX_SEARCH_LENGTH: usize = 512;
const ALPHABETS: [&str; 3] = [
    "abcdefghijklmnopqrstuvwxyz",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    "2345670189",
];
/// Substitutes prefer the first characters of an alphabet, which are also hexadecimal digits.
const PREFERRED_COUNT: usize = 6;

static TOOL_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^[A-Za-z0-9_.-]*$").expect("the pattern is valid"));

/// What constrains a string, by its position in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Domain {
    /// A schema of the target's.
    Schema,
    /// The syntax of names, URIs and MIME types.
    Identifier,
    Base64,
}

/// The string constraints of every schema in a run.
#[derive(Clone, Debug, Default)]
pub(super) struct Constraints {
    /// By the pattern's source: its validator, and that of the pattern as redacted.
    patterns: BTreeMap<String, Arc<[PeerSchema; 2]>>,
    /// The lengths from which a `minLength` holds or a `maxLength` no longer does.
    length_thresholds: BTreeSet<usize>,
    enum_values: BTreeSet<String>,
    /// By a string's digest, each domain that it has occurred in. Equal strings must stay equal.
    domains: BTreeMap<Vec<u8>, BTreeSet<Domain>>,
}

impl Domain {
    /// `None` if no check reads the string at `path`.
    pub(super) fn from_path(path: &[&str]) -> Option<Self> {
        let is_instance = |key: &&str| matches!(*key, "arguments" | "structuredContent");
        match path {
            ["result", "prompts", .., "name"] => Some(Self::Identifier),
            _ if path.iter().any(is_instance) => Some(Self::Schema),
            [.., "enum" | "const" | "default"] => Some(Self::Schema),
            [.., "blob"] | [.., "content", "data"] => Some(Self::Base64),
            [.., "name" | "uri" | "uriTemplate" | "mimeType"] => Some(Self::Identifier),
            [.., "content", "text" | "type"] => None,
            // The answer to an elicitation.
            [.., "content", _] => Some(Self::Schema),
            _ => None,
        }
    }
}

impl Constraints {
    /// Adds the constraints in `message`, except patterns, which it returns if they are new.
    pub(super) fn collect(&mut self, message: &[u8]) -> BTreeSet<String> {
        let mut patterns = BTreeSet::new();
        visit_tokens(message, |token| {
            if !token.path.iter().any(|key| key.ends_with("Schema")) {
                return;
            }
            match (token.kind, token.path) {
                (TokenKind::String, [.., "pattern"]) => {
                    patterns.extend(token.parse_string(message))
                }
                (TokenKind::String, [.., "enum" | "const"]) => {
                    self.enum_values.extend(token.parse_string(message));
                }
                (TokenKind::Literal, [.., keyword @ ("minLength" | "maxLength")]) => {
                    let length = serde_json::from_slice::<f64>(&message[token.range.clone()]);
                    let excess = f64::from(*keyword == "maxLength");
                    self.length_thresholds
                        .extend(length.map(|length| (length + excess) as usize));
                }
                _ => {}
            }
        });
        patterns.retain(|pattern| !self.patterns.contains_key(pattern));
        patterns
    }

    pub(super) fn add_pattern(&mut self, pattern: String, redacted: &str) {
        let compile = |pattern: &str| PeerSchema::compile(&json!({"pattern": pattern}));
        if self.patterns.len() < MAX_PATTERN_COUNT
            && let (Ok(original), Ok(redacted)) = (compile(&pattern), compile(redacted))
        {
            self.patterns
                .insert(pattern, Arc::new([original, redacted]));
        }
    }

    pub(super) fn is_enum_value(&self, text: &str) -> bool {
        self.enum_values.contains(text)
    }

    /// A substitute for `original`, if `redacted` would be judged differently and one is found.
    pub(super) fn find_substitute(
        &mut self,
        domain: Domain,
        original: &str,
        redacted: &str,
    ) -> Option<String> {
        let domains = self
            .domains
            .entry(Sha256::digest(original).to_vec())
            .or_default();
        domains.insert(domain);
        let domains = domains.clone();
        let evaluate_all = |text: &str, is_redacted| -> Vec<_> {
            let domains = domains.iter();
            domains
                .map(|domain| self.evaluate(*domain, text, is_redacted))
                .collect()
        };
        let expected = evaluate_all(original, false);
        let is_equivalent = |text: &str| evaluate_all(text, true) == expected;
        if is_equivalent(redacted) {
            return None;
        }
        let source: Vec<_> = original.chars().collect();
        let is_same = |(left, right): &(&char, char)| **left == *right;
        let start = source
            .iter()
            .zip(redacted.chars())
            .take_while(is_same)
            .count();
        let suffix = source[start..].iter().rev().zip(redacted.chars().rev());
        let range = start..source.len() - suffix.take_while(is_same).count();
        // The seed depends on the placeholder alone, so it tells nothing of the secret.
        let seed = Sha256::digest(redacted);
        let list_options = |index: usize| list_substitutes(source[index], seed[index % seed.len()]);

        let mut candidate = source.clone();
        for index in range.clone() {
            candidate[index] = list_options(index).next().unwrap_or(source[index]);
        }
        if is_equivalent(&String::from_iter(&candidate)) {
            return Some(String::from_iter(candidate));
        }
        if range.len() > MAX_SEARCH_LENGTH {
            return None;
        }
        // A character stays only if no other one fits, as in a pattern's literal prefix.
        let mut candidate = source.clone();
        for index in range {
            let fitting = list_options(index).find(|option| {
                candidate[index] = *option;
                is_equivalent(&String::from_iter(&candidate))
            });
            candidate[index] = fitting.unwrap_or(source[index]);
        }
        (candidate != source).then(|| String::from_iter(candidate))
    }

    /// The outcome of each constraint of `domain` for `text`.
    fn evaluate(&self, domain: Domain, text: &str, is_redacted: bool) -> Vec<bool> {
        match domain {
            Domain::Schema => {
                let (value, length) = (Value::from(text), text.chars().count());
                let validators = self
                    .patterns
                    .values()
                    .map(|pair| &pair[usize::from(is_redacted)]);
                let lengths = self
                    .length_thresholds
                    .iter()
                    .map(|threshold| length >= *threshold);
                validators
                    .map(|schema| schema.is_valid(&value))
                    .chain(lengths)
                    .collect()
            }
            Domain::Identifier => vec![
                fluent_uri::Uri::parse(text).is_ok(),
                fluent_uri::Iri::parse(text).is_ok(),
                text.parse::<mime::Mime>().is_ok(),
                TOOL_NAME.is_match(text),
                TOOL_NAME.is_match(text) && text.len() <= 128,
            ],
            Domain::Base64 => {
                let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"+/\r\n".contains(&byte);
                let data = text.trim_end_matches('=');
                vec![
                    data.bytes().all(is_legal),
                    data.contains(['\r', '\n']),
                    data.len() % 4 == 1,
                    text.len().is_multiple_of(4),
                ]
            }
        }
    }
}

/// The characters of the same class as `character`, in an order that `seed` chooses.
fn list_substitutes(character: char, seed: u8) -> impl Iterator<Item = char> {
    let alphabet = match ALPHABETS
        .iter()
        .find(|alphabet| alphabet.contains(character))
    {
        Some(alphabet) => alphabet,
        None if character.is_ascii() => "",
        None => "àáâãäå",
    };
    let characters = alphabet
        .chars()
        .cycle()
        .skip(usize::from(seed) % PREFERRED_COUNT);
    characters.take(alphabet.chars().count())
}
