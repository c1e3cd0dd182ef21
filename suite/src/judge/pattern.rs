//! The patterns that express a vector's expectations.
//!
//! An object pattern matches an object that has at least its members, an array pattern an array of
//! the same length, and any other pattern only an equal value. An object whose only key is one of
//! [`OPERATORS`] is a predicate.

use serde_json::Value;

use super::mask;
use crate::protocol::json;
use crate::protocol::schema::PeerSchema;

pub const OPERATORS: [&str; 8] = [
    "$any",
    "$absent",
    "$exactly",
    "$like",
    "$contains",
    "$oneOf",
    "$not",
    "$valid",
];

/// The first mismatch between a value and a pattern.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    pub pointer: String,
    pub expected: String,
    pub actual: String,
}

pub fn matches(pattern: &Value, value: &Value) -> bool {
    find_difference(pattern, Some(value)).is_none()
}

/// `value` is `None` for an absent member.
pub fn find_difference(pattern: &Value, value: Option<&Value>) -> Option<Difference> {
    if let Some((name, operand)) = parse_operator(pattern) {
        return (!evaluate_operator(name, operand, value))
            .then(|| build_difference(describe_operator(name, operand), value));
    }
    let prepend_token = |token: String, nested: Difference| Difference {
        pointer: format!("/{token}{}", nested.pointer),
        ..nested
    };
    match (pattern, value) {
        (Value::Object(members), Some(Value::Object(actual))) => {
            members.iter().find_map(|(key, member)| {
                Some(prepend_token(
                    json::escape_pointer_token(key),
                    find_difference(member, actual.get(key))?,
                ))
            })
        }
        (Value::Array(items), Some(Value::Array(actual))) if items.len() == actual.len() => {
            (items.iter().zip(actual).enumerate()).find_map(|(index, (item, actual))| {
                Some(prepend_token(
                    index.to_string(),
                    find_difference(item, Some(actual))?,
                ))
            })
        }
        (Value::Array(items), Some(Value::Array(actual))) => Some(Difference {
            pointer: String::new(),
            expected: format!("{} items", items.len()),
            actual: actual.len().to_string(),
        }),
        (_, Some(actual)) if json::json_eq(pattern, actual) => None,
        _ => Some(build_difference(json::format_truncated(pattern), value)),
    }
}

/// Returns the operator name and operand if `pattern` is a predicate.
pub fn parse_operator(pattern: &Value) -> Option<(&str, &Value)> {
    let (name, operand) = pattern
        .as_object()
        .filter(|members| members.len() == 1)?
        .iter()
        .next()?;
    OPERATORS
        .contains(&name.as_str())
        .then_some((name, operand))
}

fn evaluate_operator(operator: &str, operand: &Value, value: Option<&Value>) -> bool {
    match (operator, value) {
        ("$absent", _) => value.is_none(),
        ("$not", _) => find_difference(operand, value).is_some(),
        ("$oneOf", _) => json::items(operand)
            .iter()
            .any(|alternative| find_difference(alternative, value).is_none()),
        (_, None) => false,
        ("$exactly", Some(value)) => json::json_eq(operand, value),
        ("$like", Some(value)) => {
            mask::eq_masked(&mask::mask_value(operand), &mask::mask_value(value))
        }
        ("$contains", Some(Value::String(text))) => {
            operand.as_str().is_some_and(|part| text.contains(part))
        }
        ("$contains", Some(Value::Object(members))) => {
            members.values().any(|member| matches(operand, member))
        }
        ("$contains", Some(value)) => json::items(value).iter().any(|item| matches(operand, item)),
        ("$valid", Some(value)) => {
            PeerSchema::compile(operand).is_ok_and(|schema| schema.is_valid(value))
        }
        (_, Some(_)) => true,
    }
}

fn describe_operator(operator: &str, operand: &Value) -> String {
    let operand = json::format_truncated(operand);
    match operator {
        "$any" => "any value".to_owned(),
        "$absent" => "nothing".to_owned(),
        "$contains" => format!("something that contains {operand}"),
        "$oneOf" => format!("one of {operand}"),
        "$not" => format!("anything but {operand}"),
        "$valid" => format!("a value valid under {operand}"),
        _ => operand,
    }
}

fn build_difference(expected: String, value: Option<&Value>) -> Difference {
    Difference {
        pointer: String::new(),
        expected,
        actual: value.map_or_else(|| "nothing".to_owned(), json::format_truncated),
    }
}
