//! Masks values that differ between runs: timestamps, random ids, and values observed to vary.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::protocol::json;

/// A wildcard: matches any substring inside a string, and any value if it is the entire string.
pub const VARIES: &str = "[varies]";
const TIMESTAMP: &str = "[timestamp]";

const UUID: &str = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})";
/// Long hexadecimal, or a ULID.
const RANDOM_ID: &str = r"[0-9a-f]{16,}|[0-7][0-9A-HJKMNP-TV-Z]{25}";
const DATE: &str = r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{4}|(?:[A-Z][a-z]{2},? )?(?:\d\d? [A-Z][a-z]{2} \d{4}|[A-Z][a-z]{2} +\d\d?,?(?: \d{4})?))";
const TIME_SUFFIX: &str =
    r"(?:[.,]\d+)?(?:[ \u{202f}]?[AP]M)?(?:Z| ?(?:GMT|UTC))?(?: ?[+-]\d\d:?\d\d)?";
/// Unix time from 2020 to 2036, in seconds, milliseconds, microseconds or nanoseconds.
const UNIX_TIME: &str = r"(?:1[6-9]|20)\d{8}(?:\d{3}){0,3}(?:\.\d+)?";

static VARYING_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let times = format!(
        r"(?:{DATE}(?:T|,? )\d\d?:\d\d(?::\d\d)?|\d\d?:\d\d:\d\d){TIME_SUFFIX}|{UNIX_TIME}\b"
    )
    .replace(r"\d", "[0-9]");
    compile_regex(
        &format!(r"(?<uuid>{UUID})|\b(?<time>{times})|(?<id>{RANDOM_ID})\b")
            .replace(r"\b", r"(?-u:\b)"),
    )
});
static ID_REGEX: LazyLock<Regex> = LazyLock::new(|| compile_regex(&format!("{UUID}|{RANDOM_ID}")));
static WORD_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?s)\[(?:varies|timestamp|uuid|id)\]|[\w+-]+(?:\.[\w+-]+)*|.")
});

/// Replaces times and random ids with `[timestamp]`, `[uuid]` and `[id]`.
pub fn mask_text(text: &str) -> Cow<'_, str> {
    VARYING_REGEX.replace_all(text, |captures: &Captures<'_>| {
        let matched = &captures[0];
        match (captures.name("uuid"), captures.name("time")) {
            (Some(_), _) => "[uuid]".to_owned(),
            // A round number is a limit, not a timestamp, and a string of only digits is not a
            // random id.
            (_, Some(_)) if matched.len() == 10 && matched.ends_with("000000") => {
                matched.to_owned()
            }
            (_, Some(_)) => TIMESTAMP.to_owned(),
            _ if matched.bytes().all(|byte| byte.is_ascii_digit()) => matched.to_owned(),
            _ => "[id]".to_owned(),
        }
    })
}

/// Masks every string and number in a value.
pub fn mask_value(unmasked: &Value) -> Value {
    match unmasked {
        Value::String(unmasked) => mask_text(unmasked).into(),
        Value::Number(number) if mask_text(&number.to_string()) == TIMESTAMP => TIMESTAMP.into(),
        Value::Array(items) => items.iter().map(mask_value).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| (key.clone(), mask_value(member)))
            .collect(),
        other => other.clone(),
    }
}

/// Whether two values are equal, except where either has [`VARIES`].
pub fn eq_masked(left: &Value, right: &Value) -> bool {
    match (left, right) {
        _ if left == VARIES || right == VARIES => true,
        (Value::String(left), Value::String(right)) => {
            left == right || matches_template(left, right) || matches_template(right, left)
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .zip(right)
                    .all(|(left, right)| eq_masked(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| eq_masked(left, right)))
        }
        _ => json::json_eq(left, right),
    }
}

/// Returns the parts that two samples share, with [`VARIES`] for the rest.
pub fn merge_samples(left: &Value, right: &Value) -> Value {
    match (left, right) {
        (Value::String(left), Value::String(right)) if matches_template(left, right) => {
            left.as_str().into()
        }
        (Value::String(left), Value::String(right)) => merge_text_samples(left, right).into(),
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => left
            .iter()
            .zip(right)
            .map(|(left, right)| merge_samples(left, right))
            .collect(),
        (Value::Object(left), Value::Object(right))
            if left.len() == right.len() && left.keys().all(|key| right.contains_key(key)) =>
        {
            left.iter()
                .map(|(key, left)| (key.clone(), merge_samples(left, &right[key])))
                .collect()
        }
        _ if json::json_eq(left, right) => left.clone(),
        _ => VARIES.into(),
    }
}

/// Returns the random ids in `text`.
pub fn find_ids(text: &str) -> impl Iterator<Item = &str> {
    ID_REGEX.find_iter(text).map(|id_match| id_match.as_str())
}

/// Returns the value at `pointer`. A final token that indexes a string selects from its
/// [`find_ids`].
pub fn resolve_pointer(value: &Value, pointer: &str) -> Option<Value> {
    value.pointer(pointer).cloned().or_else(|| {
        let (parent, index) = pointer.rsplit_once('/')?;
        find_ids(value.pointer(parent)?.as_str()?)
            .nth(index.parse().ok()?)
            .map(Value::from)
    })
}

fn matches_template(template: &str, text: &str) -> bool {
    let Some((prefix, rest)) = template.split_once(VARIES) else {
        return template == text;
    };
    let (middle, suffix) = rest.rsplit_once(VARIES).unwrap_or(("", rest));
    let inner = text
        .strip_prefix(prefix)
        .and_then(|text| text.strip_suffix(suffix));
    inner
        .and_then(|inner| {
            middle
                .split(VARIES)
                .try_fold(inner, |remainder, part| Some(remainder.split_once(part)?.1))
        })
        .is_some()
}

/// Compares word by word if the word counts are equal. Otherwise keeps only the common prefix and
/// suffix.
fn merge_text_samples(left: &str, right: &str) -> String {
    let [left, right] = [left, right].map(|text| {
        WORD_REGEX
            .find_iter(text)
            .map(|word| word.as_str())
            .collect::<Vec<_>>()
    });
    if left.len() == right.len() {
        return left
            .iter()
            .zip(&right)
            .map(|(left, right)| if left == right { left } else { VARIES })
            .collect();
    }
    let prefix_length = left
        .iter()
        .zip(&right)
        .take_while(|(left, right)| left == right)
        .count();
    let suffix_length = left[prefix_length..]
        .iter()
        .rev()
        .zip(right[prefix_length..].iter().rev())
        .take_while(|(left, right)| left == right)
        .count();
    [
        left[..prefix_length].concat().as_str(),
        VARIES,
        &left[left.len() - suffix_length..].concat(),
    ]
    .concat()
}

fn compile_regex(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
