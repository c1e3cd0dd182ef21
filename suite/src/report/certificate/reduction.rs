//! Removes from a run's events what no verdict needs: stderr, and the contents of results.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::protocol::json_tokens::{Edit, TokenKind, apply_edits, visit_tokens};
use crate::protocol::schema::PeerSchema;
use crate::protocol::{Payload, Role, json};
use crate::transcript::{ConnectionId, Event, EventKind, TestedRoles};
use crate::util::text::sha256_hex;

/// Bounds the validations of one structured result.
const MAX_MEMBER_NAME_COUNT: usize = 64;

/// The fixtures that ask for a form. A check compares the text of their results, which is test data.
const FORM_FIXTURES: [&str; 2] = ["test_elicitation", "test_input_required_result_elicitation"];

/// Takes the redacted events of a run, in order.
#[derive(Default)]
pub(super) struct Reducer {
    /// Whether the server is the target. Otherwise the results are our mock's.
    is_server_tested: bool,
    /// The strings that checks look for, in contents or in a client's stderr.
    expected_strings: BTreeSet<String>,
    /// The connections whose latest expectation reads `structuredContent`.
    structure_expected: BTreeSet<ConnectionId>,
    /// By tool name, each `outputSchema` that was listed for it.
    output_schemas: HashMap<String, Vec<(Value, PeerSchema)>>,
    /// By connection and request id, the tools that were called.
    called_tools: HashMap<(ConnectionId, String), BTreeSet<String>>,
}

impl Reducer {
    /// `None` if no verdict needs `event`.
    pub(super) fn reduce(&mut self, mut event: Event) -> Option<Event> {
        let connection = event.connection;
        match &mut event.kind {
            EventKind::Open(opening) => {
                self.is_server_tested = opening.tested == TestedRoles::Server
            }
            EventKind::Stderr { .. } if self.is_server_tested => return None,
            EventKind::Stderr { text } => *text = self.find_expected_strings(text).join(" "),
            // A client must not print the description of a forged authorization error.
            EventKind::HttpHead { head, .. } => {
                let urls = head
                    .headers
                    .all("location")
                    .filter_map(|url| url::Url::parse(url).ok());
                for url in urls {
                    let pairs = url
                        .query_pairs()
                        .filter(|(name, _)| name == "error_description");
                    self.expected_strings
                        .extend(pairs.map(|(_, value)| value.into_owned()));
                }
            }
            _ if !self.is_server_tested => {}
            EventKind::Expect(expectation) | EventKind::ExpectMessage(expectation) => {
                self.structure_expected.remove(&connection);
                let patterns = Payload::from(&json!(expectation.any_of));
                visit_tokens(&patterns, |token| {
                    if token.path.contains(&"structuredContent") {
                        self.structure_expected.insert(connection);
                    }
                    if token
                        .path
                        .iter()
                        .any(|key| matches!(*key, "text" | "blob" | "data"))
                    {
                        self.expected_strings.extend(token.parse_string(&patterns));
                    }
                });
            }
            EventKind::Line {
                from: Role::Client,
                data,
            } => self.track_call(connection, data),
            EventKind::HttpRequest { request, .. } => self.track_call(connection, &request.body),
            EventKind::Line { data, .. }
            | EventKind::Unterminated { data, .. }
            | EventKind::HttpBody { data, .. } => self.reduce_message(connection, data),
            EventKind::Sse { block, .. } => {
                if let Some(data) = &mut block.data {
                    self.reduce_message(connection, data);
                }
            }
            _ => {}
        }
        Some(event)
    }

    fn track_call(&mut self, connection: ConnectionId, request: &[u8]) {
        let request: Value = serde_json::from_slice(request).unwrap_or_default();
        if let Some(name) = request["params"]["name"].as_str() {
            let key = (connection, request["id"].to_string());
            self.called_tools
                .entry(key)
                .or_default()
                .insert(name.to_owned());
        }
    }

    fn track_tools(&mut self, tools: &[u8]) {
        let tools: Value = serde_json::from_slice(tools).unwrap_or_default();
        for tool in json::items(&tools) {
            if let (Some(name), Some(schema)) = (tool["name"].as_str(), tool.get("outputSchema")) {
                let schemas = self.output_schemas.entry(name.to_owned()).or_default();
                if schemas.iter().all(|(known, _)| known != schema) {
                    schemas.extend(
                        PeerSchema::compile(schema).map(|compiled| (schema.clone(), compiled)),
                    );
                }
            }
        }
    }

    /// Replaces values in place, so that every other byte of `message` is kept.
    fn reduce_message(&mut self, connection: ConnectionId, message: &mut Payload) {
        let (mut edits, mut structures, mut id) = (Vec::new(), Vec::new(), String::new());
        visit_tokens(message, |token| {
            let range = token.get_outer_range();
            // A task holds its result one level deeper.
            let path = match token.path {
                _ if token.kind == TokenKind::Key => return,
                ["id"] => return id = String::from_utf8_lossy(&message[range]).into_owned(),
                ["result" | "params", "result", path @ ..] | ["result", path @ ..] => path,
                _ => return,
            };
            let reduced = match path {
                ["tools"] if message[range.start] == b'[' => {
                    return self.track_tools(&message[range]);
                }
                ["structuredContent"] => {
                    // An array is visited after its items, which have the same path.
                    structures.retain(|item: &std::ops::Range<usize>| item.start < range.start);
                    return structures.push(range);
                }
                ["content" | "contents" | "messages", .., "text"] => token
                    .parse_string(message)
                    .map(|text| self.digest_text(&text)),
                ["content" | "contents" | "messages", .., "blob" | "data"] => token
                    .parse_string(message)
                    .map(|text| self.digest_base64(&text)),
                _ => None,
            };
            edits.extend(reduced.map(|text| Edit {
                range,
                replacement: Value::from(text).to_string(),
            }));
        });
        let mut called = self
            .called_tools
            .get(&(connection, id.clone()))
            .into_iter()
            .flatten();
        if called.any(|name| FORM_FIXTURES.contains(&name.as_str())) {
            return;
        }
        if !self.structure_expected.contains(&connection) {
            let schemas = self.find_schemas(connection, id);
            for range in structures {
                // The judge reads repeated keys and unreadable values from the original bytes.
                let document = json::parse(&message[range.clone()]).ok();
                if let Some(document) = document.filter(|document| document.ambiguity.is_none()) {
                    let replacement = digest_structure(document.value, &schemas).to_string();
                    edits.push(Edit { range, replacement });
                }
            }
        }
        if !edits.is_empty() {
            message.0 = apply_edits(message, edits);
        }
    }

    /// The schemas that the reply to request `id` may be judged by: all, if its tool is unknown.
    fn find_schemas(&self, connection: ConnectionId, id: String) -> Vec<&PeerSchema> {
        let called = self.called_tools.get(&(connection, id));
        let tools = self.output_schemas.iter();
        let tools = tools.filter(|(name, _)| called.is_none_or(|called| called.contains(*name)));
        tools
            .flat_map(|(_, schemas)| schemas)
            .map(|(_, schema)| schema)
            .collect()
    }

    fn find_expected_strings(&self, text: &str) -> Vec<&str> {
        let strings = self.expected_strings.iter().map(String::as_str);
        strings.filter(|expected| text.contains(expected)).collect()
    }

    /// The digest of `text`, followed by the parts of it that a vector expects.
    fn digest_text(&self, text: &str) -> String {
        if text.is_empty() || self.expected_strings.contains(text) {
            return text.to_owned();
        }
        [
            vec![format_digest(text).as_str()],
            self.find_expected_strings(text),
        ]
        .concat()
        .join(" ")
    }

    /// The digest of `text` in Base64, with the defect that `text` has.
    fn digest_base64(&self, text: &str) -> String {
        if text.len() < 4 || self.expected_strings.contains(text) {
            return text.to_owned();
        }
        let unwrapped = text.replace(['\r', '\n'], "");
        if !crate::judge::rules::server::is_base64(&unwrapped) {
            return format_digest(text);
        }
        let encoded = BASE64_STANDARD.encode(format_digest(text));
        match (unwrapped.len() < text.len(), text.len().is_multiple_of(4)) {
            (true, _) => encoded + "\n",
            (false, true) => encoded,
            (false, false) => encoded.trim_end_matches('=').to_owned(),
        }
    }
}

fn format_digest(text: &str) -> String {
    format!("sha256:{}", sha256_hex(text))
}

/// Replaces as much of `value` with digests as leaves its violations of `schemas` unchanged.
fn digest_structure(mut value: Value, schemas: &[&PeerSchema]) -> Value {
    let list_violations = |value: &Value| -> Vec<Option<Vec<_>>> {
        let outcomes = schemas.iter().map(|schema| schema.check(value));
        let locate = |violations: Vec<_>| violations.into_iter().map(locate_violation).collect();
        outcomes.map(|violations| violations.map(locate)).collect()
    };
    let expected = list_violations(&value);
    let digest = format_digest(&value.to_string());
    let whole = match value {
        Value::Object(_) => json!({"digest": digest}),
        Value::Array(_) => json!([digest]),
        Value::String(_) => digest.into(),
        _ => return value,
    };
    // A schema with no required member accepts the digest, which would prove nothing.
    if schemas.is_empty() {
        return whole;
    }
    let mut sizes = BTreeMap::<String, usize>::new();
    visit_strings(&mut value, "", &mut |name, text| {
        *sizes.entry(name.to_owned()).or_default() += text.len();
    });
    let mut names: Vec<_> = sizes.iter().collect();
    names.sort_by_key(|(_, size)| std::cmp::Reverse(**size));
    let groups = names
        .into_iter()
        .take(MAX_MEMBER_NAME_COUNT)
        .map(|(name, _)| Some(name));
    // All strings at once, or else those of one member name at a time.
    for group in std::iter::once(None).chain(groups) {
        let mut candidate = value.clone();
        visit_strings(&mut candidate, "", &mut |name, text| {
            if group.is_none_or(|group| group == name) {
                *text = format_digest(text);
            }
        });
        if list_violations(&candidate) == expected {
            value = candidate;
            if group.is_none() {
                break;
            }
        }
    }
    value
}

fn locate_violation(violation: crate::protocol::schema::Violation) -> (String, String) {
    (violation.pointer, violation.keyword)
}

/// Calls `visit` with each string in `value` and the name of the member that holds it.
fn visit_strings(value: &mut Value, name: &str, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => visit(name, text),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| visit_strings(item, name, visit)),
        Value::Object(members) => {
            (members.iter_mut()).for_each(|(name, member)| visit_strings(member, name, visit));
        }
        _ => {}
    }
}
