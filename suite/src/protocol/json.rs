//! JSON parsing that preserves details which a standard parser discards, and JSON helpers.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use smallvec::SmallVec;

#[derive(Debug)]
pub struct Document {
    pub value: Value,
    pub ambiguity: Option<Ambiguity>,
}

/// Valid JSON whose interpretation depends on the parser.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ambiguity {
    /// The last of the values is kept.
    DuplicateKey(String),
    /// Nested too deeply, or contains an out-of-range number or an unpaired surrogate. Top-level
    /// members that cannot be parsed are replaced by empty objects.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("not UTF-8")]
    NotUtf8,
    #[error("not JSON: {0}")]
    NotJson(String),
}

const MAX_PREVIEW_CHARS: usize = 80;
const MAX_SMALL_OBJECT_MEMBERS: usize = 8;

pub fn parse(bytes: &[u8]) -> Result<Document, ParseError> {
    let text = std::str::from_utf8(bytes).map_err(|_| ParseError::NotUtf8)?;
    let duplicate = RefCell::new(None);
    let mut reader = serde_json::Deserializer::from_str(text);
    let parsed = DuplicateKeyVisitor(&duplicate).deserialize(&mut reader);
    match parsed.and_then(|value| reader.end().map(|()| value)) {
        Ok(value) => Ok(Document {
            value,
            ambiguity: duplicate.into_inner().map(Ambiguity::DuplicateKey),
        }),
        Err(_) => parse_partially(text),
    }
}

/// Returns the byte range in `text` of the value at `pointer` or, if that is missing, of its
/// nearest ancestor.
pub fn locate(text: &str, pointer: &str) -> Option<Range<usize>> {
    let mut found: &RawValue = serde_json::from_str(text).ok()?;
    for token in pointer.split('/').skip(1) {
        match find_raw_child(found, &unescape_pointer_token(token)) {
            Some(next) => found = next,
            None => break,
        }
    }
    let start = found.get().as_ptr().addr() - text.as_ptr().addr();
    Some(start..start + found.get().len())
}

/// Escapes `key` for use as one JSON Pointer token.
pub fn escape_pointer_token(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Formats `pointer` as a dotted path: `result.tools[2].name`.
pub fn format_path(pointer: &str) -> String {
    format_path_with(pointer, |index| format!("[{index}]"))
}

/// Like [`format_path`], but omits array indices: `result.tools[].name`.
pub fn format_path_without_indices(pointer: &str) -> String {
    format_path_with(pointer, |_| "[]".to_owned())
}

/// Serializes `value`, truncated to `MAX_PREVIEW_CHARS` characters for use in a message.
pub fn format_truncated(value: &Value) -> String {
    truncate_preview(&value.to_string())
}

pub fn truncate_preview(text: &str) -> String {
    truncate_chars(text, MAX_PREVIEW_CHARS)
}

pub fn truncate_chars(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Equivalent to `Value::get`. For a small object such as an envelope, a linear scan is faster than
/// hashing.
pub fn find<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let members = object.as_object()?;
    match members.len() {
        ..=MAX_SMALL_OBJECT_MEMBERS => members
            .iter()
            .find_map(|(name, member)| (name == key).then_some(member)),
        _ => members.get(key),
    }
}

/// Like [`find`], but returns `null` for a missing member.
pub fn member<'a>(object: &'a Value, key: &str) -> &'a Value {
    find(object, key).unwrap_or(&Value::Null)
}

/// Returns the items of an array, or an empty slice for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Compares by JSON semantics, in which `1.0` equals `1`.
pub fn json_eq(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => {
            a == b || as_integer(a).is_some_and(|a| Some(a) == as_integer(b))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| json_eq(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| json_eq(a, b)))
        }
        _ => a == b,
    }
}

/// Returns the integer value of `number` in any notation, or `None` if it has none.
pub fn as_integer(number: &serde_json::Number) -> Option<i128> {
    let is_integer = |float: &f64| float.fract() == 0.0 && float.abs() < 1e38;
    number.as_i128().or_else(|| {
        number
            .as_f64()
            .filter(is_integer)
            .map(|float| float as i128)
    })
}

fn format_path_with(pointer: &str, format_index: impl Fn(usize) -> String) -> String {
    let segments = pointer.split('/').skip(1).map(|token| {
        token.parse().map_or_else(
            |_| format!(".{}", unescape_pointer_token(token)),
            &format_index,
        )
    });
    truncate_preview(segments.collect::<String>().trim_start_matches('.'))
}

/// Decodes one JSON Pointer `token` into a key.
pub fn unescape_pointer_token(token: &str) -> String {
    token.replace("~1", "/").replace("~0", "~")
}

fn find_raw_child<'a>(parent: &'a RawValue, token: &str) -> Option<&'a RawValue> {
    if parent.get().starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(parent.get()).ok()?;
        return items.get(token.parse::<usize>().ok()?).copied();
    }
    parse_raw_members(parent)?.remove(token)
}

fn parse_raw_members(object: &RawValue) -> Option<HashMap<String, &RawValue>> {
    serde_json::from_str(object.get()).ok()
}

/// Parses the readable top-level members of `text` after the full parse has failed. The syntax
/// check has no depth or number limits.
fn parse_partially(text: &str) -> Result<Document, ParseError> {
    let raw: &RawValue =
        serde_json::from_str(text).map_err(|error| ParseError::NotJson(error.to_string()))?;
    let parse_member = |raw: &RawValue| {
        serde_json::from_str(raw.get()).unwrap_or_else(|_| Value::Object(Map::new()))
    };
    let value = parse_raw_members(raw)
        .into_iter()
        .flatten()
        .map(|(key, raw)| (key, parse_member(raw)))
        .collect();
    Ok(Document {
        value,
        ambiguity: Some(Ambiguity::Unreadable),
    })
}

/// Builds a `Value` and records the last duplicate key.
#[derive(Clone, Copy)]
struct DuplicateKeyVisitor<'a>(&'a RefCell<Option<String>>);

impl DuplicateKeyVisitor<'_> {
    fn insert(self, members: &mut Map<String, Value>, name: String, value: Value) {
        match members.entry(name) {
            Entry::Vacant(entry) => {
                entry.insert(value);
            }
            Entry::Occupied(mut entry) => {
                self.0.replace(Some(entry.key().clone()));
                entry.insert(value);
            }
        }
    }
}

impl<'de> DeserializeSeed<'de> for DuplicateKeyVisitor<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for DuplicateKeyVisitor<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        // A small map allocated at its final size uses half the memory and is never rehashed.
        let mut buffered = SmallVec::<[(String, Value); MAX_SMALL_OBJECT_MEMBERS]>::new();
        let mut key = source.next_key()?;
        while let Some(name) = key.take_if(|_| buffered.len() < MAX_SMALL_OBJECT_MEMBERS) {
            buffered.push((name, source.next_value_seed(self)?));
            key = source.next_key()?;
        }
        let mut members = Map::with_capacity(buffered.len());
        for (name, value) in buffered.drain(..) {
            self.insert(&mut members, name, value);
        }
        while let Some(name) = key {
            self.insert(&mut members, name, source.next_value_seed(self)?);
            key = source.next_key()?;
        }
        Ok(members.into())
    }
}
