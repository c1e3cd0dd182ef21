//! Keeps secrets out of everything that is shown or stored.
//!
//! Each secret has one placeholder of its own, shaped so that the judge reads a redacted
//! transcript as it read the original. [`Redactor::learn`] runs on every event, so it reads only
//! HTTP metadata. Credentials in messages are detected when output is written.

mod constraints;
mod decode;
mod events;
mod find;
mod names;
mod paths;
mod scanner;
mod secret;
mod shapes;
mod table;

use std::borrow::Cow;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use self::events::EventRedactor;
pub use self::names::{is_configuration, is_credential_name, is_secret_variable};
use self::paths::LocalPaths;
use self::scanner::{Scanner, Scope};
use super::{Event, EventKind, TestedRoles};
use crate::protocol::Payload;
use crate::protocol::json_tokens::{Edit, TokenKind, apply_edits, visit_tokens};

#[derive(Debug, Default)]
pub struct Redactor {
    /// Redacting a text adds the credentials that it reveals.
    scanner: Mutex<Scanner>,
    /// Whether the client's messages are ours, and so hold generated arguments.
    is_client_generated: bool,
    /// The environment variables that hold secrets, longest value first.
    variables: Vec<(String, String)>,
}

impl Clone for Redactor {
    fn clone(&self) -> Self {
        Self {
            scanner: Mutex::new(self.lock_scanner().clone()),
            is_client_generated: self.is_client_generated,
            variables: self.variables.clone(),
        }
    }
}

impl Redactor {
    /// Adds a user-supplied value. Short values and protocol keywords are not treated as secrets.
    pub fn add_secret(&mut self, value: &str) {
        let mut scanner = self.lock_scanner();
        for secret in find::in_user_value(value) {
            scanner.insert(secret);
        }
        // A connection string or a JSON document has credentials that may be echoed alone.
        scanner.find_edits(value.as_bytes(), Scope::All);
    }

    /// Stores the names of those `variables` whose values are known secrets, for [`Self::redact_template`].
    pub fn name_variables(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let is_secret = |(_, value): &(String, String)| self.lock_scanner().is_known(value);
        self.variables = variables.into_iter().filter(is_secret).collect();
        self.variables
            .sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    }

    /// Also replaces absolute local paths from now on. `known_paths` add to the usual locations.
    pub fn hide_local_paths(&mut self, known_paths: &[String]) {
        self.lock_scanner().paths = Some(LocalPaths::new(known_paths));
    }

    /// Learns the credentials, cookies and session ids in an event's HTTP metadata.
    pub fn collect_secrets(&mut self, event: &Event) {
        if let EventKind::Open(opening) = &event.kind {
            self.is_client_generated = opening.tested == TestedRoles::Server;
        }
        for secret in find::in_event(&event.kind) {
            self.lock_scanner().insert(secret);
        }
    }

    /// Learns the credentials that `event` reveals and the constraints of its schemas.
    ///
    /// Call it on each event of a transcript before redacting the first, because a credential may
    /// occur without context before the event that shows what it is.
    pub fn discover(&self, event: &Event) {
        self.redact_event(event);
    }

    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        redact_text(&mut self.lock_scanner(), text, Scope::All)
    }

    /// Like [`Self::redact_text`] for text that we generated: it detects no new credentials.
    pub fn replace_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        redact_text(&mut self.lock_scanner(), text, Scope::Known)
    }

    pub fn redact_value(&self, value: &Value) -> Value {
        redact_value(&mut self.lock_scanner(), value, Scope::All)
    }

    /// Redacts a vector's template. A variable's secret becomes `${env/NAME}`, which `replay` fills in.
    pub fn redact_template(&self, template: &Value) -> Value {
        let (source, mut edits) = (Payload::from(template), Vec::new());
        visit_tokens(&source, |token| {
            if !matches!(token.kind, TokenKind::Key | TokenKind::String) {
                return;
            }
            let decoded = decode::Decoded::from_json_escapes(&source[token.range.clone()]);
            for (name, value) in &self.variables {
                for start in memchr::memmem::find_iter(&decoded.bytes, value) {
                    let range = decoded.map_to_source(start..start + value.len());
                    edits.push(Edit {
                        range: token.range.start + range.start..token.range.start + range.end,
                        replacement: format!("${{env/{name}}}"),
                    });
                }
            }
        });
        let named = serde_json::from_slice(&apply_edits(&source, edits));
        self.redact_value(named.as_ref().unwrap_or(template))
    }

    pub fn redact_event(&self, event: &Event) -> Event {
        let mut event = event.clone();
        let client_scope = if self.is_client_generated {
            Scope::Known
        } else {
            Scope::All
        };
        EventRedactor::new(&mut self.lock_scanner(), client_scope).redact(&mut event.kind);
        event
    }

    fn lock_scanner(&self) -> MutexGuard<'_, Scanner> {
        self.scanner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn redact_text<'a>(scanner: &mut Scanner, text: &'a str, scope: Scope) -> Cow<'a, str> {
    let edits = scanner.find_edits(text.as_bytes(), scope);
    if edits.is_empty() {
        return text.into();
    }
    String::from_utf8_lossy(&apply_edits(text.as_bytes(), edits))
        .into_owned()
        .into()
}

fn redact_value(scanner: &mut Scanner, value: &Value, scope: Scope) -> Value {
    // The array makes a scalar a JSON document for the scanner.
    let source = format!("[{value}]");
    match redact_text(scanner, &source, scope) {
        Cow::Borrowed(_) => value.clone(),
        Cow::Owned(text) => serde_json::from_str(&text[1..text.len() - 1]).unwrap_or_default(),
    }
}
