//! Redacts the parts of one event, so that they still agree with each other and with the schemas.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::Value;

use super::constraints::Domain;
use super::scanner::{Scanner, Scope};
use super::{redact_text, redact_value};
use crate::protocol::http::Headers;
use crate::protocol::json_tokens::{Edit, apply_edits, visit_tokens};
use crate::protocol::{Payload, Role, header};
use crate::transcript::EventKind;

pub(super) struct EventRedactor<'a> {
    scanner: &'a mut Scanner,
    client_scope: Scope,
    /// The strings of the body that were replaced, which headers may mirror.
    substitutes: HashMap<String, String>,
}

impl<'a> EventRedactor<'a> {
    pub(super) fn new(scanner: &'a mut Scanner, client_scope: Scope) -> Self {
        Self {
            scanner,
            client_scope,
            substitutes: HashMap::new(),
        }
    }

    pub(super) fn redact(&mut self, kind: &mut EventKind) {
        match kind {
            EventKind::Line { from, data } | EventKind::Unterminated { from, data } => {
                let scope = if *from == Role::Client {
                    self.client_scope
                } else {
                    Scope::All
                };
                self.redact_payload(data, scope);
            }
            EventKind::HttpBody { data, .. } => self.redact_payload(data, Scope::All),
            EventKind::HttpRequest { request, .. } => {
                self.redact_string(&mut request.url, self.client_scope);
                self.redact_payload(&mut request.body, self.client_scope);
                self.redact_headers(&mut request.headers, self.client_scope);
            }
            EventKind::HttpHead { head, .. } => self.redact_headers(&mut head.headers, Scope::All),
            EventKind::Sse { block, .. } => {
                for field in block.name.iter_mut().chain(&mut block.id) {
                    self.redact_string(field, Scope::All);
                }
                if let Some(data) = &mut block.data {
                    self.redact_payload(data, Scope::All);
                }
            }
            EventKind::Open(opening) => {
                if let Some(url) = &mut opening.endpoint {
                    self.redact_string(url, Scope::All);
                }
            }
            EventKind::HttpEnd {
                error: Some(text), ..
            }
            | EventKind::Stderr { text }
            | EventKind::Limit { what: text }
            | EventKind::Skip { reason: text, .. } => self.redact_string(text, Scope::All),
            EventKind::Expect(expected) | EventKind::ExpectMessage(expected) => {
                self.redact_string(&mut expected.cause, Scope::Known);
                for pattern in &mut expected.any_of {
                    let mut payload = Payload::from(&*pattern);
                    self.redact_payload(&mut payload, Scope::All);
                    *pattern = serde_json::from_slice(&payload).unwrap_or_default();
                }
            }
            EventKind::Note { value, .. } => {
                *value = redact_value(self.scanner, value, Scope::Known)
            }
            EventKind::HttpEnd { error: None, .. }
            | EventKind::Eof { .. }
            | EventKind::Exit { .. }
            | EventKind::Quiet
            | EventKind::Timeout { .. }
            | EventKind::Close => {}
        }
    }

    fn redact_headers(&mut self, headers: &mut Headers, scope: Scope) {
        for (name, value) in &mut headers.0 {
            let name = name.to_ascii_lowercase();
            let is_mirror = name == "mcp-name" || name.starts_with("mcp-param-");
            let Some(inner) = header::decode(value).filter(|_| is_mirror) else {
                self.redact_string(value, scope);
                continue;
            };
            let redacted = match self.substitutes.get(&inner) {
                Some(substitute) => substitute.into(),
                None => redact_text(self.scanner, &inner, scope),
            };
            if redacted != inner {
                *value = header::encode(&redacted);
            }
        }
    }

    fn redact_string(&mut self, text: &mut String, scope: Scope) {
        if let Cow::Owned(redacted) = redact_text(self.scanner, text, scope) {
            *text = redacted;
        }
    }

    fn redact_payload(&mut self, payload: &mut Payload, scope: Scope) {
        if memchr::memmem::find(payload, b"Schema\"").is_some() {
            for pattern in self.scanner.constraints.collect(payload) {
                let redacted = redact_text(self.scanner, &pattern, scope).into_owned();
                self.scanner.constraints.add_pattern(pattern, &redacted);
            }
        }
        let mut edits = self.scanner.find_edits(payload, scope);
        if !edits.is_empty() {
            edits.sort_by_key(|edit| edit.range.start);
            let substitutions = self.fit_strings(payload, &edits);
            payload.0 = apply_edits(payload, [substitutions, edits].concat());
        }
    }

    /// An edit of each whole string that the sorted `edits` would make a check judge differently.
    fn fit_strings(&mut self, payload: &[u8], edits: &[Edit]) -> Vec<Edit> {
        let mut substitutions = Vec::new();
        visit_tokens(payload, |token| {
            let range = token.get_outer_range();
            let [first, end] = [range.start, range.end]
                .map(|offset| edits.partition_point(|edit| edit.range.start < offset));
            let domain = Domain::from_path(token.path).filter(|_| first < end);
            let Some((domain, original)) =
                domain.and_then(|domain| Some((domain, token.parse_string(payload)?)))
            else {
                return;
            };
            let inner_edits = edits[first..end].iter().map(|edit| Edit {
                range: edit.range.start - range.start..edit.range.end - range.start,
                replacement: edit.replacement.clone(),
            });
            let literal = apply_edits(&payload[range.clone()], inner_edits.collect());
            let redacted: String = serde_json::from_slice(&literal).unwrap_or_default();
            let substitute = self
                .scanner
                .constraints
                .find_substitute(domain, &original, &redacted);
            if let Some(substitute) = &substitute {
                let replacement = Value::from(substitute.as_str()).to_string();
                substitutions.push(Edit { range, replacement });
            }
            self.substitutes
                .insert(original, substitute.unwrap_or(redacted));
        });
        substitutions
    }
}
