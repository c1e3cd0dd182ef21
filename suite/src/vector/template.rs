//! Variables in vectors.
//!
//! `${name}` or `${name/json/pointer}` as a whole string expands to the value, whatever its type.
//! Inside a longer string or a key it expands to the value's text. `$${` is a literal `${`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

/// The variables that every vector has.
pub const BUILT_IN_VARIABLES: [&str; 11] = [
    "env",
    "revision",
    "probe",
    "era",
    "eras",
    "transport",
    "meta",
    "session",
    "origin",
    "noSuch",
    "inputResponses",
];

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$\{|\$\{([^{}]*)\}").expect("the pattern is valid"));

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("${{{0}}} has no value")]
pub struct UnboundVariable(pub String);

/// `variables` is an object.
pub fn fill(template: &Value, variables: &Value) -> Result<Value, UnboundVariable> {
    Ok(match template {
        Value::String(text) => match parse_whole_placeholder(text) {
            Some(path) => look_up_variable(path, variables)?.clone(),
            None => fill_text(text, variables)?.into(),
        },
        Value::Array(items) => items
            .iter()
            .map(|item| fill(item, variables))
            .collect::<Result<_, _>>()?,
        Value::Object(members) => {
            let filled = members
                .iter()
                .map(|(key, member)| Ok((fill_text(key, variables)?, fill(member, variables)?)));
            filled.collect::<Result<Map<_, _>, _>>()?.into()
        }
        scalar => scalar.clone(),
    })
}

pub fn fill_text(text: &str, variables: &Value) -> Result<String, UnboundVariable> {
    if !text.contains("${") {
        return Ok(text.to_owned());
    }
    let mut unbound = None;
    let filled = PLACEHOLDER.replace_all(text, |captures: &Captures<'_>| {
        match captures
            .get(1)
            .map(|path| look_up_variable(path.as_str(), variables))
        {
            None => "${".to_owned(),
            Some(Ok(Value::String(text))) => text.clone(),
            Some(Ok(value)) => value.to_string(),
            Some(Err(error)) => {
                unbound = Some(error);
                String::new()
            }
        }
    });
    unbound.map_or(Ok(filled.into_owned()), Err)
}

/// Returns the template that expands to exactly `value`.
pub fn literal(value: &Value) -> Value {
    let escape = |text: &str| text.replace("${", "$${");
    match value {
        Value::String(text) => escape(text).into(),
        Value::Array(items) => items.iter().map(literal).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| (escape(key), literal(member)))
            .collect(),
        scalar => scalar.clone(),
    }
}

/// The names of the variables that a template uses.
pub fn variable_names(template: &Value) -> Vec<&str> {
    fn find_names_in_text(text: &str) -> Vec<&str> {
        if !text.contains("${") {
            return Vec::new();
        }
        PLACEHOLDER
            .captures_iter(text)
            .filter_map(|captures| captures.get(1)?.as_str().split('/').next())
            .collect()
    }
    match template {
        Value::String(text) => find_names_in_text(text),
        Value::Array(items) => items.iter().flat_map(variable_names).collect(),
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, member)| [find_names_in_text(key), variable_names(member)].concat())
            .collect(),
        _ => Vec::new(),
    }
}

fn parse_whole_placeholder(text: &str) -> Option<&str> {
    text.strip_prefix("${")?
        .strip_suffix('}')
        .filter(|path| !path.contains(['{', '}']))
}

fn look_up_variable<'a>(path: &str, variables: &'a Value) -> Result<&'a Value, UnboundVariable> {
    /// A server that does not check a recorded secret can be replayed without it.
    static MISSING_SECRET: LazyLock<Value> = LazyLock::new(|| "redacted".into());
    let is_secret = path.starts_with("env/") && variables.get("env").is_some();
    variables
        .pointer(&format!("/{path}"))
        .or_else(|| is_secret.then(|| &*MISSING_SECRET))
        .ok_or_else(|| UnboundVariable(path.to_owned()))
}
