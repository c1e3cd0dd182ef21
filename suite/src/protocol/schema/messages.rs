//! Validates the parts of a message against the protocol schemas.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::Violation;
use super::catalog::{CATALOG, Entry};
use crate::protocol::{Revision, json};

/// Returns the violations of the schema of `method` in `revision` by `params`.
///
/// Absent `params` count as an empty object. A method that the revision lacks has no violations.
pub fn validate_params(revision: Revision, method: &str, params: Option<&Value>) -> Vec<Violation> {
    validate_entry(CATALOG.params.get(method), revision, or_empty(params))
}

/// Returns the schema violations in the `result` of a response to `method`.
///
/// In revisions with `resultType`, that member selects the schema, and an unknown type has no
/// violations. The judge decides whether the type is allowed for `method`.
pub fn validate_result(revision: Revision, method: &str, result: &Value) -> Vec<Violation> {
    let Some(complete) = filter_applicable(CATALOG.complete.get(method), revision) else {
        return Vec::new();
    };
    if let Some(kind) = json::member(result, "resultType").as_str()
        && kind != "complete"
        && CATALOG.has_result_types(revision)
    {
        return validate_entry(CATALOG.results.get(kind), revision, result);
    }
    let violations = complete.find_violations(revision, result);
    if !violations.is_empty()
        && result.get("task").is_some()
        && let Some(created) = filter_applicable(CATALOG.augmented.get(method), revision)
    {
        return created.find_violations(revision, result);
    }
    violations
}

/// Returns the violations by an error's `data` of the schema for `code` in `revision`, if there is
/// one.
///
/// Absent `data` counts as an empty object.
pub fn validate_error_data(revision: Revision, code: i64, data: Option<&Value>) -> Vec<Violation> {
    validate_entry(CATALOG.errors.get(&code), revision, or_empty(data))
}

/// The schema of a method's `params`, with every `$ref` inlined.
pub fn params_schema(revision: Revision, method: &str) -> Option<Value> {
    CATALOG.params.get(method)?.schema(revision)
}

/// The schema of a method's complete result, with every `$ref` inlined.
pub fn result_schema(revision: Revision, method: &str) -> Option<Value> {
    CATALOG.complete.get(method)?.schema(revision)
}

fn validate_entry(entry: Option<&Entry>, revision: Revision, value: &Value) -> Vec<Violation> {
    entry.map_or_else(Vec::new, |entry| entry.find_violations(revision, value))
}

fn filter_applicable(entry: Option<&Entry>, revision: Revision) -> Option<&Entry> {
    entry.filter(|entry| entry.applies_to(revision))
}

fn or_empty(value: Option<&Value>) -> &Value {
    static EMPTY: LazyLock<Value> = LazyLock::new(|| Value::Object(Map::new()));
    value.unwrap_or(&EMPTY)
}
