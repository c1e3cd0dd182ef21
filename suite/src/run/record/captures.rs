//! Tracks server-generated values that the client sent back, which differ on a new server instance.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::vector_writer::Change;
use crate::judge::mask;
use crate::protocol::json;
use crate::transcript::Redactor;
use crate::vector::response::OPAQUE_MEMBERS;

#[derive(Debug, Default)]
pub(super) struct Captures {
    issued: HashMap<String, IssuedValue>,
    /// The issued strings that hold a secret, which a recording cannot store.
    credentials: HashSet<String>,
    variable_count: usize,
}

#[derive(Debug)]
struct IssuedValue {
    step: usize,
    pointer: String,
    /// Set once a later request has used the value.
    variable: Option<String>,
}

impl Captures {
    /// Notes the cursors, ids and credentials in a step's result, but not those that only echo its params.
    /// Returns the JSON Pointers of those that are new.
    pub(super) fn record_result(
        &mut self,
        step: usize,
        params: &Value,
        result: &Value,
        redactor: &Redactor,
    ) -> Vec<String> {
        let redacted = serde_json::json!({"result": redactor.redact_value(result)});
        let (mut param_strings, mut pointers) = (HashSet::new(), Vec::new());
        visit_strings(params, &mut String::new(), &mut |_, text| {
            param_strings.extend(mask::find_ids(text).chain([text]));
        });
        visit_strings(result, &mut "/result".to_owned(), &mut |pointer, text| {
            let mut record_value = |value: &str, pointer: String| {
                if !param_strings.contains(value)
                    && let Entry::Vacant(entry) = self.issued.entry(value.to_owned())
                {
                    pointers.push(pointer.clone());
                    entry.insert(IssuedValue {
                        step,
                        pointer,
                        variable: None,
                    });
                }
            };
            if OPAQUE_MEMBERS.contains(&last_token(pointer))
                || mask::find_ids(text).next() == Some(text)
            {
                return record_value(text, pointer.to_owned());
            }
            // A tool is never chosen by its index in a list, which may change.
            if !pointer.starts_with("/result/tools/")
                && redacted
                    .pointer(pointer)
                    .is_some_and(|redacted| redacted != text)
            {
                record_value(text, pointer.to_owned());
                self.credentials.insert(text.to_owned());
            }
            mask::find_ids(text)
                .enumerate()
                .for_each(|(index, id)| record_value(id, format!("{pointer}/{index}")));
        });
        pointers
    }

    /// Replaces server-generated values in `template` with variables.
    pub(super) fn substitute(
        &mut self,
        key: &str,
        template: &mut Value,
        changes: &mut Vec<Change>,
    ) {
        match template {
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.substitute(key, item, changes)),
            Value::Object(members) => members
                .iter_mut()
                .for_each(|(key, member)| self.substitute(key, member, changes)),
            Value::String(text) => {
                // A cursor may be as short as "2", so whole strings are matched only for these
                // keys.
                let is_whole =
                    matches!(key, "cursor" | "taskId") || self.credentials.contains(text);
                let whole_value = is_whole.then_some(text.as_str());
                let candidates: Vec<_> = whole_value
                    .into_iter()
                    .chain(mask::find_ids(text))
                    .map(str::to_owned)
                    .collect();
                for value in candidates {
                    if let Some(variable) = self.get_or_create_variable(&value, changes) {
                        let placeholder = format!("${{{variable}}}");
                        *text = if *text == value {
                            placeholder
                        } else {
                            text.replace(&value, &placeholder)
                        };
                    }
                }
            }
            _ => {}
        }
    }

    fn get_or_create_variable(&mut self, value: &str, changes: &mut Vec<Change>) -> Option<String> {
        let issued = self.issued.get_mut(value)?;
        let variable = issued.variable.get_or_insert_with(|| {
            self.variable_count += 1;
            let kind = match last_token(&issued.pointer) {
                "nextCursor" => "cursor",
                "taskId" => "task",
                _ => "id",
            };
            let name = format!("{kind}{}", self.variable_count);
            changes.push(Change::Capture {
                step: issued.step,
                name: name.clone(),
                pointer: issued.pointer.clone(),
            });
            name
        });
        Some(variable.clone())
    }
}

fn last_token(pointer: &str) -> &str {
    pointer.rsplit('/').next().unwrap_or_default()
}

fn visit_strings<'a>(value: &'a Value, pointer: &mut String, visit: &mut dyn FnMut(&str, &'a str)) {
    let mut visit_child = |token: &str, child| {
        let length = pointer.len();
        pointer.extend(["/", token]);
        visit_strings(child, pointer, visit);
        pointer.truncate(length);
    };
    match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| visit_child(&index.to_string(), item)),
        Value::Object(members) => members
            .iter()
            .for_each(|(key, member)| visit_child(&json::escape_pointer_token(key), member)),
        Value::String(text) => visit(pointer, text),
        _ => {}
    }
}
