//! Detects the side effects that any parser, however lenient, could read from outgoing bytes.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::bytes::{Captures, Regex};
use serde_json::Value;

use crate::protocol::http::HttpRequest;
use crate::protocol::{Payload, header, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SideEffectKind {
    CallTool,
    ChangeTask,
}

#[derive(Debug, Default)]
pub(super) struct DetectedCalls {
    /// The tool names and task ids in positions where a parser looks for them.
    pub targets: Vec<(SideEffectKind, String)>,
    /// Other strings in a call, which only a lenient server would treat as the tool name.
    pub candidate_names: Vec<String>,
}

const SIDE_EFFECT_KINDS: [SideEffectKind; 2] =
    [SideEffectKind::CallTool, SideEffectKind::ChangeTask];

static METHOD_PATTERNS: LazyLock<[Regex; SIDE_EFFECT_KINDS.len()]> = LazyLock::new(|| {
    [r"(?i)tools.?call", r"(?i)tasks.?(?:cancel|update)"]
        .map(|method| Regex::new(method).expect("a valid pattern"))
});
/// A member that names a tool or a task, in JSON or anything like it.
static MEMBER_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let member = r#"(?i)(?-u:\b)(name|task_?id)["']?\s*:[\s\[]*["']((?-u:[^"'])*)"#;
    Regex::new(member).expect("a valid pattern")
});
static ESCAPE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))?").expect("a valid pattern")
});

impl DetectedCalls {
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let mut detected = Self::default();
        detected.scan_bytes(bytes, &[]);
        detected
    }

    /// For a `message` that is about to be serialized unchanged.
    pub(super) fn from_message(message: &Value) -> Self {
        let mut detected = Self::default();
        detected.scan_value(message, &[]);
        detected
    }

    /// A server may route by the headers, by the body, or by one of each.
    pub(super) fn from_request(request: &HttpRequest) -> Self {
        let values = |name| request.headers.all(name).map(decode_header_leniently);
        let by_header: Vec<_> = values(header::METHOD)
            .flat_map(|method| find_side_effects(method.as_bytes()))
            .collect();
        let mut detected = Self::default();
        for effect in detected.scan_bytes(&request.body, &by_header) {
            let names = values(header::NAME).map(|name| (effect, name));
            detected.targets.extend(names);
        }
        detected
    }

    pub(super) fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.candidate_names.is_empty()
    }

    /// Scans `bytes` and returns the side effects that they may request, including
    /// `header_effects`.
    fn scan_bytes(
        &mut self,
        bytes: &[u8],
        header_effects: &[SideEffectKind],
    ) -> Vec<SideEffectKind> {
        let unescaped = unescape(bytes);
        let mut effects = find_side_effects(&unescaped);
        effects.extend(header_effects);
        if effects.is_empty() {
            return effects;
        }
        match json::parse(bytes) {
            Ok(document) if document.ambiguity.is_none() => {
                self.scan_value(&document.value, header_effects)
            }
            _ => self.scan_text(&unescaped, &effects),
        }
        effects
    }

    /// Scans every depth: a batch contains messages, and a carriage return may split off a nested
    /// object as a line.
    fn scan_value(&mut self, value: &Value, header_effects: &[SideEffectKind]) {
        for item in json::items(value) {
            self.scan_value(item, header_effects);
        }
        let Some(object) = value.as_object() else {
            return;
        };
        let methods = find_members(value, "method");
        let effects =
            methods.flat_map(|method| find_side_effects(&unescape(&Payload::from(method))));
        for effect in effects.chain(header_effects.iter().copied()) {
            find_members(value, "params").for_each(|params| self.scan_params(effect, params));
            find_members(value, effect.target_member())
                .for_each(|name| self.scan_name(effect, name));
        }
        object
            .values()
            .for_each(|inner| self.scan_value(inner, &[]));
    }

    fn scan_params(&mut self, effect: SideEffectKind, params: &Value) {
        match params {
            Value::Object(object) => {
                find_members(params, effect.target_member())
                    .for_each(|name| self.scan_name(effect, name));
                let others = object.values().filter_map(Value::as_str);
                self.candidate_names.extend(others.map(str::to_owned));
            }
            Value::Array(items) => items.iter().for_each(|item| self.scan_params(effect, item)),
            Value::String(text) => self.scan_text(&unescape(text.as_bytes()), &[effect]),
            _ => {}
        }
    }

    fn scan_name(&mut self, effect: SideEffectKind, name: &Value) {
        match name {
            Value::String(name) => self.targets.push((effect, name.clone())),
            // JavaScript turns `["x"]` into `"x"`, and `1` into `"1"`.
            Value::Array(items) => items.iter().for_each(|item| self.scan_name(effect, item)),
            Value::Number(number) if effect == SideEffectKind::ChangeTask => {
                self.targets.push((effect, number.to_string()));
            }
            Value::Object(_) => self.scan_params(effect, name),
            other => self.candidate_names.push(other.to_string()),
        }
    }

    /// For bytes with ambiguous structure, where any name may be the one that the server uses.
    fn scan_text(&mut self, unescaped: &[u8], effects: &[SideEffectKind]) {
        for captures in MEMBER_PATTERN.captures_iter(unescaped) {
            let is_tool = captures[1].eq_ignore_ascii_case(b"name");
            let effect = SIDE_EFFECT_KINDS[usize::from(!is_tool)];
            if effects.contains(&effect) {
                let name = String::from_utf8_lossy(&captures[2]);
                self.targets.push((effect, name.into_owned()));
            }
        }
        if effects.contains(&SideEffectKind::CallTool) {
            let text = String::from_utf8_lossy(unescaped);
            let words = text.split(|c| "\"'{}[]:,".contains(c)).map(str::trim);
            let words = words.filter(|word| !word.is_empty());
            self.candidate_names.extend(words.map(str::to_owned));
        }
    }
}

impl SideEffectKind {
    fn target_member(self) -> &'static str {
        match self {
            Self::CallTool => "name",
            Self::ChangeTask => "taskid",
        }
    }
}

fn find_side_effects(unescaped: &[u8]) -> Vec<SideEffectKind> {
    SIDE_EFFECT_KINDS
        .into_iter()
        .filter(|&effect| METHOD_PATTERNS[effect as usize].is_match(unescaped))
        .collect()
}

/// The members whose key is `key` to a parser that folds case, as Go's does, or drops punctuation.
fn find_members<'a>(object: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    let is_key = move |raw_key: &str| {
        if raw_key.bytes().all(|byte| byte.is_ascii_lowercase()) {
            return raw_key == key;
        }
        let letters = raw_key.chars().filter(|c| c.is_alphanumeric());
        let folded = letters.flat_map(char::to_uppercase);
        folded.flat_map(char::to_lowercase).eq(key.chars())
    };
    let all = object.as_object().into_iter().flatten();
    all.filter_map(move |(raw_key, value)| is_key(raw_key).then_some(value))
}

/// The text with its escapes resolved, and without the zero bytes that UTF-16 would add.
fn unescape(bytes: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'\\', 0, bytes).is_none() {
        return bytes.into();
    }
    let without_nul: Vec<u8> = bytes.iter().copied().filter(|&byte| byte != 0).collect();
    let resolve = |escape: &Captures<'_>| {
        let digits = escape.get(1).or_else(|| escape.get(2))?.as_bytes();
        let code = u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        char::from_u32(code)
            .filter(|&c| c != '\0')
            .map(String::from)
    };
    let unescaped = ESCAPE_PATTERN.replace_all(&without_nul, |escape: &Captures<'_>| {
        resolve(escape).unwrap_or_default()
    });
    unescaped.into_owned().into()
}

/// Decodes a header `value` like a lenient Base64 decoder that skips invalid characters.
fn decode_header_leniently(value: &str) -> String {
    let is_marker = |(marker, _): &(&str, &str)| marker.eq_ignore_ascii_case("=?base64?");
    let Some((_, inner)) = value.split_at_checked(9).filter(is_marker) else {
        return value.to_owned();
    };
    let digits = inner.replace(
        |c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/',
        "",
    );
    match BASE64_STANDARD_NO_PAD.decode(digits) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => value.to_owned(),
    }
}
