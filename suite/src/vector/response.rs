//! Normalizes responses across eras and transports, and converts them to and from patterns.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::template;
use crate::judge::{mask, pattern};
use crate::protocol::{Era, Revision, Revisions, code, header, meta, schema};
use crate::schema_gen::Values;
use crate::transcript::Redactor;

/// Members whose value the server generates and the client only echoes.
pub const OPAQUE_MEMBERS: [&str; 2] = ["nextCursor", "taskId"];

const CACHE_HINTS: [&str; 2] = ["ttlMs", "cacheScope"];
/// Members whose content is server-defined in every revision.
const FREE_FORM_MEMBERS: [&str; 4] = ["inputSchema", "outputSchema", "structuredContent", "_meta"];

/// Returns the `result` or `error` of `response`, without default values, cache hints and server
/// info.
pub fn normalize_response(response: &Value) -> Value {
    if let Some(error) = response.get("error") {
        return json!({"error": error});
    }
    let mut result = response["result"].clone();
    if let Some(members) = result.as_object_mut() {
        members.retain(|key, value| match key.as_str() {
            "resultType" => value != "complete",
            "isError" => value != false,
            key => !CACHE_HINTS.contains(&key),
        });
        remove_meta_keys(members, &[meta::SERVER_INFO]);
    }
    json!({"result": result})
}

/// Extracts `serverInfo`, `capabilities` and `instructions` from the result of `initialize` or
/// `server/discover`.
pub fn extract_server_info(result: &Value) -> Map<String, Value> {
    let info = result
        .get("serverInfo")
        .or(result["_meta"].get(meta::SERVER_INFO));
    let members = [
        ("serverInfo", info),
        ("capabilities", result.get("capabilities")),
        ("instructions", result.get("instructions")),
    ];
    members
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.clone())))
        .collect()
}

/// Removes `keys` from `_meta`, and `_meta` itself if it is then empty.
pub fn remove_meta_keys(members: &mut Map<String, Value>, keys: &[&str]) {
    if let Some(Value::Object(meta_members)) = members.get_mut("_meta") {
        meta_members.retain(|key, _| !keys.contains(&key.as_str()));
        if meta_members.is_empty() {
            members.shift_remove("_meta");
        }
    }
}

/// Builds a pattern that matches `response` regardless of values that vary between runs. Secrets
/// are redacted.
pub fn build_expectation(method: &str, response: &Value, redactor: &Redactor) -> Value {
    let mut expected =
        template::literal(&generalize_value(&normalize_response(response), redactor));
    if let Some(result) = expected
        .get_mut("result")
        .and_then(Value::as_object_mut)
        .filter(|_| method == "tools/call")
    {
        result
            .entry("isError")
            .or_insert_with(|| json!({"$not": true}));
    }
    expected
}

/// Returns the pattern `expected`, minimally changed to match `actual`. `variables` fill its
/// templates.
pub fn update_pattern(
    expected: &Value,
    actual: Option<&Value>,
    variables: &Value,
    redactor: &Redactor,
) -> Option<Value> {
    let is_match = |expected: &Value, actual| {
        template::fill(expected, variables)
            .is_ok_and(|expected| pattern::find_difference(&expected, actual).is_none())
    };
    let update_child = |expected, actual| update_pattern(expected, actual, variables, redactor);
    if is_match(expected, actual) {
        return Some(expected.clone());
    }
    let to_pattern = |actual| template::literal(&generalize_value(actual, redactor));
    Some(match (expected, actual?) {
        (Value::Object(members), Value::Object(received))
            if pattern::parse_operator(expected).is_none() =>
        {
            members
                .iter()
                .filter_map(|(key, member)| {
                    Some((key.clone(), update_child(member, received.get(key))?))
                })
                .collect()
        }
        (Value::Array(items), Value::Array(received)) if items.len() == received.len() => items
            .iter()
            .zip(received)
            .filter_map(|(item, received)| update_child(item, Some(received)))
            .collect(),
        (Value::Array(items), Value::Array(received)) => received
            .iter()
            .map(|received| {
                items
                    .iter()
                    .find(|item| is_match(item, Some(received)))
                    .cloned()
                    .unwrap_or_else(|| to_pattern(received))
            })
            .collect(),
        (_, actual) => to_pattern(actual),
    })
}

/// Generates a value that matches the pattern `expected`, if the pattern determines one.
pub fn generate_example(expected: &Value) -> Option<Value> {
    match (pattern::parse_operator(expected), expected) {
        (Some(("$any", Value::Bool(_))), _) => Some("any".into()),
        (Some(("$valid", schema)), _) => Values::new(schema)?.simplest(),
        (Some(("$any" | "$like" | "$exactly", operand)), _) => Some(operand.clone()),
        (Some(("$contains", text @ Value::String(_))), _) => Some(text.clone()),
        (Some(("$contains", item)), _) => Some(json!([generate_example(item)?])),
        (Some(("$oneOf", options)), _) => generate_example(options.get(0)?),
        (Some(_), _) => None,
        (None, Value::Array(items)) => Some(items.iter().filter_map(generate_example).collect()),
        (None, Value::Object(members)) => Some(
            members
                .iter()
                .filter_map(|(key, member)| Some((key.clone(), generate_example(member)?)))
                .collect(),
        ),
        (None, scalar) => Some(scalar.clone()),
    }
}

/// Converts `response`, or a pattern for it, from revision `from` to revision `to`. Members that
/// only one of the two defines are removed.
pub fn convert_revision(response: &mut Value, method: &str, from: Revision, to: Revision) {
    if let Some(error) = response
        .get_mut("error")
        .and_then(Value::as_object_mut)
        .filter(|_| from.era() != to.era())
    {
        let is_missing_resource_code = |received: &Value| {
            Era::ALL
                .iter()
                .any(|era| *received == code::for_missing_resource(era.newest()))
        };
        if method == "resources/read" && error.get("code").is_some_and(is_missing_resource_code) {
            error.insert("code".to_owned(), code::for_missing_resource(to).into());
        }
        error.shift_remove("data");
    }
    if let Some(result) = response.get_mut("result").filter(|_| from != to) {
        let [before, after] = [from, to].map(|revision| {
            let mut paths = BTreeSet::new();
            schema::result_schema(revision, method)
                .into_iter()
                .for_each(|schema| collect_paths(&schema, "", &mut paths));
            paths
        });
        let mut unshared: BTreeSet<_> = before
            .symmetric_difference(&after)
            .map(String::as_str)
            .collect();
        // `structuredContent` may be any value, so the protocol schemas do not list it.
        unshared.extend(
            (from.has(Revisions::STRUCTURED_CONTENT) != to.has(Revisions::STRUCTURED_CONTENT))
                .then_some("/structuredContent"),
        );
        let is_header_annotation = |path: &str| {
            from.era() != to.era()
                && path.starts_with("/tools/inputSchema/")
                && path.ends_with(header::ANNOTATION)
        };
        prune(result, "", &|path| {
            unshared.contains(path) || is_header_annotation(path)
        });
    }
}

fn generalize_value(value: &Value, redactor: &Redactor) -> Value {
    // The whole value is redacted at once, because a member's name can mark it as a credential.
    build_pattern(value, &redactor.redact_value(value))
}

/// A pattern that matches `value` and has only the text that it shares with `redacted`.
fn build_pattern(value: &Value, redacted: &Value) -> Value {
    match value {
        Value::Array(items) => (items.iter().zip(crate::protocol::json::items(redacted)))
            .map(|(item, redacted)| build_pattern(item, redacted))
            .collect(),
        Value::Object(_) if pattern::parse_operator(value).is_some() && redacted == value => {
            json!({"$exactly": value})
        }
        Value::Object(members) if pattern::parse_operator(value).is_none() => {
            // A member whose name holds a secret is left out.
            let patterns = members.iter().filter_map(|(key, member)| {
                let pattern = match OPAQUE_MEMBERS.contains(&key.as_str()) && member.is_string() {
                    true => json!({"$any": format!("some-{key}")}),
                    false => build_pattern(member, redacted.get(key)?),
                };
                Some((key.clone(), pattern))
            });
            patterns.collect()
        }
        _ if redacted != value => json!({"$like": mask::merge_samples(redacted, value)}),
        _ if mask::mask_value(value) != *value => json!({"$like": value}),
        scalar => scalar.clone(),
    }
}

fn collect_paths(schema: &Value, path: &str, paths: &mut BTreeSet<String>) {
    for (name, member) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}/{name}");
        if !FREE_FORM_MEMBERS.contains(&name.as_str()) {
            collect_paths(member, &path, paths);
        }
        paths.insert(path);
    }
    let branches = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .flat_map(|keyword| crate::protocol::json::items(&schema[keyword]));
    for inner in branches.chain(
        ["items", "then", "else"]
            .into_iter()
            .filter_map(|keyword| schema.get(keyword)),
    ) {
        collect_paths(inner, path, paths);
    }
}

fn prune(value: &mut Value, path: &str, should_remove: &dyn Fn(&str) -> bool) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| prune(item, path, should_remove)),
        Value::Object(members) => members.retain(|key, member| {
            let path = format!("{path}/{key}");
            prune(member, &path, should_remove);
            !should_remove(&path)
        }),
        _ => {}
    }
}
