//! Validation errors, as short statements about one field.

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{JsonType, ValidationError, Validator};
use serde_json::Value;

use crate::protocol::json::{self, truncate_chars};

/// The most violations reported for one value.
pub const MAX_VIOLATIONS: usize = 16;

/// One schema violation in a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// JSON Pointer from the value given; for a missing member, the pointer that it would have.
    pub pointer: String,
    /// The JSON Schema keyword that failed.
    pub keyword: String,
    /// What is wrong there, such as "expected a string, got 5" or "missing".
    pub message: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.pointer.is_empty() {
            write!(
                formatter,
                "{}: ",
                truncate_chars(&self.pointer, MAX_MESSAGE_CHARS)
            )?;
        }
        formatter.write_str(&self.message)
    }
}

/// Collects the errors of an invalid `value`. Returns only the first if `step_count` exceeds
/// `MAX_EXHAUSTIVE_STEPS`, since the validator holds every error in memory before it yields one.
pub(super) fn collect_errors<'a>(
    validator: &'a Validator,
    value: &'a Value,
    step_count: usize,
) -> Vec<ValidationError<'a>> {
    const MAX_EXHAUSTIVE_STEPS: usize = 50_000;
    if step_count <= MAX_EXHAUSTIVE_STEPS {
        validator.iter_errors(value).collect()
    } else {
        validator.validate(value).err().into_iter().collect()
    }
}

/// Returns one violation per JSON Pointer, up to [`MAX_VIOLATIONS`].
pub(super) fn describe_errors(errors: &[ValidationError<'_>]) -> Vec<Violation> {
    let mut violations: Vec<Violation> = Vec::new();
    for violation in errors.iter().map(from_error) {
        if violations.iter().all(|v| v.pointer != violation.pointer) {
            violations.push(violation);
        }
        if violations.len() == MAX_VIOLATIONS {
            break;
        }
    }
    violations
}

pub(super) fn from_error(error: &ValidationError<'_>) -> Violation {
    if let Some(cause) = find_union_cause(error) {
        return from_error(cause);
    }
    let path = error.instance_path();
    let member = match error.kind() {
        Kind::Required { property } => property.as_str(),
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            unexpected.first().map(String::as_str)
        }
        _ => None,
    };
    Violation {
        pointer: member.map_or_else(|| path.to_string(), |name| path.join(name).to_string()),
        keyword: error.kind().keyword().to_owned(),
        message: truncate_chars(&format_message(error), MAX_MESSAGE_CHARS),
    }
}

/// Returns a short description of `value`.
pub(super) fn describe_value(value: &Value) -> String {
    match value {
        Value::Array(_) => "an array".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        Value::String(text) => Value::from(truncate_chars(text, MAX_VALUE_CHARS)).to_string(),
        scalar => scalar.to_string(),
    }
}

pub(super) const MAX_MESSAGE_CHARS: usize = 200;
const MAX_VALUE_CHARS: usize = 48;
const MAX_LISTED_OPTIONS: usize = 8;

/// If the value has the type and the tags of exactly one alternative, returns the first error of
/// that alternative.
fn find_union_cause<'a>(error: &'a ValidationError<'_>) -> Option<&'a ValidationError<'static>> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return None;
    };
    let excludes_alternative = |cause: &ValidationError<'_>| match cause.kind() {
        Kind::Type { .. } => cause.instance_path() == error.instance_path(),
        Kind::Constant { .. } => true,
        _ => false,
    };
    let mut candidates = context
        .iter()
        .filter(|causes| !causes.iter().any(excludes_alternative));
    let candidate = candidates.next().filter(|_| candidates.next().is_none())?;
    candidate.first()
}

fn format_message(error: &ValidationError<'_>) -> String {
    let actual = describe_value(error.instance());
    let expected = match error.kind() {
        Kind::Required { .. } => return "missing".to_owned(),
        Kind::AdditionalProperties { .. }
        | Kind::UnevaluatedProperties { .. }
        | Kind::FalseSchema => return "not allowed".to_owned(),
        Kind::Type { kind } => match kind {
            TypeKind::Single(single) => type_name(*single).to_owned(),
            TypeKind::Multiple(set) => set.iter().map(type_name).collect::<Vec<_>>().join(" or "),
        },
        Kind::Constant { expected_value } => format_option(expected_value),
        Kind::Enum { options } => format_options(json::items(options)),
        Kind::Minimum { limit } => format!("at least {limit}"),
        Kind::Maximum { limit } => format!("at most {limit}"),
        Kind::Pattern { pattern } => {
            format!("a match of /{}/", truncate_chars(pattern, MAX_VALUE_CHARS))
        }
        Kind::AnyOf { .. } | Kind::OneOfNotValid { .. } => {
            return format!("{actual} fits none of the alternatives");
        }
        Kind::OneOfMultipleValid { .. } => {
            return format!("{actual} fits more than one alternative");
        }
        Kind::Not { .. } => return format!("{actual} is ruled out"),
        _ => return error.masked_with(actual).to_string(),
    };
    format!("expected {expected}, got {actual}")
}

fn format_options(options: &[Value]) -> String {
    let mut listed: Vec<_> = options
        .iter()
        .take(MAX_LISTED_OPTIONS)
        .map(format_option)
        .collect();
    if options.len() > MAX_LISTED_OPTIONS {
        listed.push("…".to_owned());
    }
    format!("one of {}", listed.join(", "))
}

fn format_option(value: &Value) -> String {
    match value {
        Value::Array(_) | Value::Object(_) => truncate_chars(&value.to_string(), MAX_VALUE_CHARS),
        scalar => describe_value(scalar),
    }
}

fn type_name(json_type: JsonType) -> &'static str {
    match json_type {
        JsonType::Array => "an array",
        JsonType::Boolean => "a boolean",
        JsonType::Integer => "an integer",
        JsonType::Null => "null",
        JsonType::Number => "a number",
        JsonType::Object => "an object",
        JsonType::String => "a string",
    }
}
