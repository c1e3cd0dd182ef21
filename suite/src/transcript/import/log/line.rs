//! Extracts the message and its metadata from a log line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::value::RawValue;

use super::excerpt::Excerpt;
use crate::protocol::Role;
use crate::transcript::import::compile_pattern;
use crate::transcript::import::envelope::Envelope;

pub(super) enum Line<'a> {
    /// A message and nothing else.
    Bare(Vec<Envelope<'a>>),
    /// A message inside an object, or after a prefix.
    Wrapped(Cow<'a, [u8]>, Label),
    /// Several members of one object hold a message, such as `request` and `response`.
    Multiple(Vec<Line<'a>>),
    /// The logger shortened the message on purpose.
    Truncated(Excerpt, Label),
    /// The line appears to contain a message but is not valid JSON.
    Malformed(serde_json::Error),
    Other,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Label {
    /// Distinguishes the connections of one log.
    pub connection: String,
    /// The direction label, such as `out`. Its meaning is inferred from the traffic.
    pub direction: String,
    /// The sender, if the label names a role.
    pub sender: Option<Role>,
}

const SENDER_MEMBERS: [&str; 9] = [
    "from",
    "sender",
    "source",
    "src",
    "origin",
    "direction",
    "dir",
    "role",
    "stream",
];
const RECEIVER_MEMBERS: [&str; 4] = ["to", "receiver", "destination", "dst"];
const DESCRIPTION_MEMBERS: [&str; 5] = ["type", "event", "kind", "msg", "message"];
const CONNECTION_MEMBERS: [&str; 8] = [
    "server",
    "connection",
    "connectionId",
    "connection_id",
    "conn",
    "session",
    "sessionId",
    "session_id",
];

static FROM_CLIENT: LazyLock<Regex> =
    LazyLock::new(|| build_sender_pattern("client|host|editor|c", "server|s", "stdin"));
static FROM_SERVER: LazyLock<Regex> =
    LazyLock::new(|| build_sender_pattern("server|s", "client|host|editor|c", "stdout"));
static DIRECTION: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(?i)\b(?:in|out)(?:bound|coming|going|put)?\b|\b(?:sen[dt]|rec[ev]|read|writ|wrote|[rt]x\b)|[-=]*>+|<+[-=]*|[→←]",
    )
});
/// Claude Desktop writes the server's name before the level, or after it in its shared log.
static SERVER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"\[([^\[\]]*[a-zA-Z][^\[\]:]*)\] \[(?:info|warn|error)\]|\[(?:info|warn|error)\] \[([^\[\]]+)\]",
    )
});
static TRUNCATION_MARKER: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"(?i)(?:\.\.\.|…|[\[(<])[^\x22]{0,24}\btruncated\b"));
static JSON_START: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"(?:\[\s*)?\{\s*""#));

impl<'a> Line<'a> {
    pub(super) fn parse(line: &'a [u8]) -> Self {
        let is_plain = line.starts_with(b"{\"");
        let Some(start) = is_plain
            .then_some(0)
            .or_else(|| Some(JSON_START.find(line)?.start()))
        else {
            return Self::Other;
        };
        if start > 0 {
            return Self::parse_after_prefix(line, start);
        }
        match Envelope::parse(line) {
            Ok(envelopes) if envelopes.iter().any(Envelope::has_version) => Self::Bare(envelopes),
            Ok(envelopes) => extract_wrapped_message(line).unwrap_or(
                if envelopes.iter().any(Envelope::is_message) {
                    Self::Bare(envelopes)
                } else {
                    Self::Other
                },
            ),
            // Duplicate members are left for the judge to report.
            Err(error) if error.is_data() => Self::Bare(Vec::new()),
            Err(error) => Self::from_error(error, line, Label::default()),
        }
    }

    /// For text that is known to begin with a message, however malformed.
    pub(super) fn read_message(text: &'a [u8], label: Label) -> Self {
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>();
        match values.next() {
            Some(Ok(value)) => Self::Wrapped(value.get().as_bytes().into(), label),
            Some(Err(error)) => Self::from_error(error, text, label),
            None => Self::Other,
        }
    }

    fn from_error(error: serde_json::Error, text: &[u8], label: Label) -> Self {
        match TRUNCATION_MARKER.is_match(text) {
            true => Self::Truncated(Excerpt::parse(text), label),
            false => Self::Malformed(error),
        }
    }

    fn parse_after_prefix(line: &'a [u8], start: usize) -> Self {
        let (prefix, rest) = line.split_at(start);
        match serde_json::Deserializer::from_slice(rest)
            .into_iter::<&RawValue>()
            .next()
        {
            Some(Ok(found)) if Envelope::parse_first(found.get().as_bytes()).is_message() => {
                Self::Wrapped(found.get().as_bytes().into(), Label::from_text(prefix))
            }
            Some(Err(error))
                if has_jsonrpc_key(rest)
                    || prefix.ends_with(b"client: ")
                    || prefix.ends_with(b"server: ") =>
            {
                Self::from_error(error, rest, Label::from_text(prefix))
            }
            _ => Self::Other,
        }
    }
}

impl Label {
    fn from_text(prefix: &[u8]) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase();
        let name = SERVER_NAME
            .captures(prefix)
            .and_then(|found| found.get(1).or(found.get(2)));
        let label_text = &prefix[name.map_or(0, |name| name.end())..];
        Self {
            connection: name.map(|name| text(name.as_bytes())).unwrap_or_default(),
            direction: DIRECTION
                .find_iter(label_text)
                .last()
                .map(|found| text(found.as_bytes()))
                .unwrap_or_default(),
            sender: parse_sender(label_text),
        }
    }

    fn from_members(members: &BTreeMap<String, &RawValue>, message: &str) -> Self {
        let find_member = |names: &[&str]| {
            let found = names
                .iter()
                .filter(|name| **name != message)
                .find_map(|name| members.get(*name))?;
            Some(serde_json::from_str(found.get()).unwrap_or_else(|_| found.get().to_owned()))
        };
        let connection = find_member(&CONNECTION_MEMBERS).unwrap_or_default();
        match (find_member(&SENDER_MEMBERS), find_member(&RECEIVER_MEMBERS)) {
            (Some(direction), _) => Self {
                connection,
                sender: parse_sender(direction.as_bytes()),
                direction,
            },
            (None, Some(direction)) => Self {
                connection,
                sender: parse_sender(direction.as_bytes()).map(Role::other),
                direction,
            },
            (None, None) => Self {
                connection,
                ..Self::from_text(
                    find_member(&DESCRIPTION_MEMBERS)
                        .unwrap_or_default()
                        .as_bytes(),
                )
            },
        }
    }
}

/// Extracts a message that is a member of an object, as JSON or as a JSON string.
fn extract_wrapped_message(line: &[u8]) -> Option<Line<'_>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(line).ok()?;
    // These hold parts of a message that lacks `jsonrpc`.
    let candidates = members
        .iter()
        .filter(|(name, _)| !matches!(name.as_str(), "params" | "result" | "error"));
    let found = candidates.filter_map(|(name, member)| {
        let label = || Label::from_members(&members, name);
        let Ok(text) = serde_json::from_str::<String>(member.get()) else {
            let bytes = member.get().as_bytes();
            return Envelope::parse_first(bytes)
                .is_message()
                .then(|| Line::Wrapped(bytes.into(), label()));
        };
        match Line::parse(text.trim().as_bytes()) {
            Line::Bare(_) => Some(Line::Wrapped(
                text.trim().as_bytes().to_vec().into(),
                label(),
            )),
            Line::Wrapped(message, inner) => {
                Some(Line::Wrapped(message.into_owned().into(), inner))
            }
            Line::Malformed(error) if has_jsonrpc_key(text.as_bytes()) => {
                Some(Line::Malformed(error))
            }
            Line::Truncated(excerpt, _) if has_jsonrpc_key(text.as_bytes()) => {
                Some(Line::Truncated(excerpt, label()))
            }
            _ => None,
        }
    });
    let mut found: Vec<_> = found.collect();
    if found.len() < 2 {
        return found.pop();
    }
    // A logger may also write one message twice, parsed and as text.
    let is_call = |line: &Line<'_>| matches!(line, Line::Wrapped(bytes, _) if Envelope::parse_first(bytes).is_call());
    found.sort_by_key(|line| !is_call(line));
    found.dedup_by_key(|line| is_call(line));
    Some(Line::Multiple(found))
}

fn has_jsonrpc_key(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\"jsonrpc\"").is_some()
}

fn parse_sender(label_text: &[u8]) -> Option<Role> {
    match (
        FROM_CLIENT.is_match(label_text),
        FROM_SERVER.is_match(label_text),
    ) {
        (true, false) => Some(Role::Client),
        (false, true) => Some(Role::Server),
        _ => None,
    }
}

/// Matches `client`, `from client`, `to server`, `client_to_server`, `c2s` and `server <- client`.
fn build_sender_pattern(sender_names: &str, receiver_names: &str, stream: &str) -> Regex {
    let forms = [
        format!(r"^\W*(?:{sender_names}|{stream})[\s:\]]*$"),
        format!(r"(?:\b|_)from[ _-]?(?:{sender_names})\b"),
        format!(r"\bto[ _-]?(?:{receiver_names})\b"),
        format!(r"\b(?:{sender_names})[ _=-]*(?:to|2|>+|→)[ _-]*(?:{receiver_names})\b"),
        format!(r"\b(?:{receiver_names}) *(?:<+-*|←) *(?:{sender_names})\b"),
    ];
    compile_pattern(&format!(
        "(?i-u:{})",
        forms
            .join("|")
            .replace('→', r"\xE2\x86\x92")
            .replace('←', r"\xE2\x86\x90")
    ))
}
