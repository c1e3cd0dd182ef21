//! Parses and validates vector files, reporting the line number of an error.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Action, Start, Step, Vector, VectorFile, template};
use crate::judge::expectation::NO_RESPONSE;
use crate::judge::{find_check, pattern};
use crate::protocol::json;
use crate::transcript::file::ReadError;
use crate::util::format_version::{self, FormatHeader};
use crate::util::suggest::find_one_edit_away;

/// A JSON Pointer relative to the validated part, and the error message.
pub(super) type ValidationError = (String, String);

const RESPONSE_MEMBERS: [&str; 6] = ["result", "error", "id", "jsonrpc", "status", "headers"];

static BUILT_IN: LazyLock<Vec<Vector>> = LazyLock::new(|| {
    let files: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/server_vectors.rs"));
    let parse_file = |(name, text): &(&str, &str)| match serde_json::from_str::<VectorFile>(text) {
        Ok(file) => file.vectors,
        Err(error) => panic!("the built-in {name} is malformed: {error}"),
    };
    files.iter().flat_map(parse_file).collect()
});

/// The vectors of `vectors/server/`.
pub fn built_in() -> &'static [Vector] {
    &BUILT_IN
}

pub fn parse(text: &str) -> Result<VectorFile, ReadError> {
    check_format(text)?;
    let file: VectorFile = serde_json::from_str(text)?;
    let vector_error = file.vectors.iter().enumerate().find_map(|(index, vector)| {
        let (pointer, problem) = find_vector_error(vector)?;
        Some((format!("/vectors/{index}{pointer}"), problem))
    });
    let first_error =
        find_duplicate_name(file.vectors.iter().map(|vector| &vector.name)).or(vector_error);
    first_error.map_or(Ok(file), |error| Err(with_line_number(text, error)))
}

pub(super) fn check_format(text: &str) -> Result<(), ReadError> {
    let FormatHeader { format } = serde_json::from_str(text)?;
    let problem = match format_version::check_format(format, VectorFile::FORMAT) {
        Err(error) => error.to_string(),
        Ok(()) if format == 0 => "it has format 0, and formats start at 1".to_owned(),
        Ok(()) => return Ok(()),
    };
    Err(with_line_number(text, ("/format".to_owned(), problem)))
}

pub(super) fn find_duplicate_name<'a>(
    names: impl Iterator<Item = &'a String>,
) -> Option<ValidationError> {
    let mut seen_names = HashSet::new();
    let (index, name) = names
        .enumerate()
        .find(|(_, name)| !seen_names.insert(*name))?;
    let problem = format!("two vectors are named {name:?}");
    Some((format!("/vectors/{index}/name"), problem))
}

pub(super) fn with_line_number(text: &str, (pointer, problem): ValidationError) -> ReadError {
    let start = json::locate(text, &pointer).map_or(0, |span| span.start);
    ReadError {
        line: text[..start].matches('\n').count() + 1,
        problem,
    }
}

fn find_vector_error(vector: &Vector) -> Option<ValidationError> {
    if let Some(unknown) = vector.named_checks().find(|id| find_check(id).is_none()) {
        return Some((String::new(), format!("there is no check {unknown:?}")));
    }
    if vector.steps.is_empty() {
        return Some((
            "/steps".to_owned(),
            "a vector needs at least one step".to_owned(),
        ));
    }
    let mut known_variables: HashSet<&str> = template::BUILT_IN_VARIABLES
        .into_iter()
        .chain(vector.each.keys().map(String::as_str))
        .collect();
    for (index, step) in vector.steps.iter().enumerate() {
        if let Some((pointer, problem)) = find_step_error(step, &known_variables) {
            return Some((format!("/steps/{index}{pointer}"), problem));
        }
        known_variables.extend(step.capture.keys().chain(&step.name).map(String::as_str));
    }
    None
}

fn find_step_error(step: &Step, known_variables: &HashSet<&str>) -> Option<ValidationError> {
    let error_at = |pointer: &str, problem: String| Some((pointer.to_owned(), problem));
    match step.action() {
        None => return error_at("", "a step needs exactly one of request, notify, message, raw, http, await, cancel, disconnect, receive, poll, pause, reconnect, inventory and shutdown".to_owned()),
        Some(Action::Request(call) | Action::Notify(call)) if !call.is_string() && call.get("method").is_none() => {
            return error_at("", "a request or notification needs a \"method\"".to_owned());
        }
        Some(Action::Await(name) | Action::Cancel(name) | Action::Disconnect(name)) if !known_variables.contains(name) => {
            return error_at("", format!("no earlier step is named {name:?} with \"as\""));
        }
        Some(Action::Reconnect(Start::Shared | Start::Last)) => return error_at("/reconnect", "expected \"fresh\" or \"bare\"".to_owned()),
        Some(Action::Request(_) | Action::Notify(_) | Action::Message(_) | Action::Raw(_) | Action::Http(_)) => {}
        Some(_) if step.expect.is_some() => return error_at("/expect", "\"expect\" belongs on the step that sends".to_owned()),
        Some(_) => {}
    }
    if let Some(pointer) = step
        .capture
        .values()
        .find(|pointer| !pointer.is_empty() && !pointer.starts_with('/'))
    {
        return error_at(
            "/capture",
            format!("{pointer:?} is not a JSON Pointer such as \"/result/nextCursor\""),
        );
    }
    let patterns = step.expect.iter().flat_map(|expected| expected.patterns());
    if let Some(problem) = patterns.clone().find_map(find_pattern_error) {
        return error_at("/expect", problem);
    }
    let conditions = [&step.receive, &step.condition].into_iter().flatten();
    let until = step.repeat.iter().map(|repeat| &repeat.until);
    if let Some(problem) = patterns
        .clone()
        .chain(conditions)
        .chain(until)
        .find_map(find_misspelled_operator)
    {
        return error_at("", problem);
    }
    let headers: Value = step
        .headers
        .values()
        .flatten()
        .map(String::as_str)
        .collect();
    let templates = [
        &step.request,
        &step.notify,
        &step.message,
        &step.receive,
        &step.poll,
        &step.meta,
    ]
    .into_iter()
    .flatten()
    .chain(patterns)
    .chain([&headers]);
    let unknown = templates
        .flat_map(template::variable_names)
        .find(|name| !known_variables.contains(name))?;
    error_at(
        "",
        format!("there is no variable {unknown:?}; write $${{ for a literal ${{"),
    )
}

fn find_pattern_error(pattern: &Value) -> Option<String> {
    let Some(members) = pattern.as_object() else {
        return (pattern != NO_RESPONSE).then(|| {
            format!(
                "expected an object or \"{NO_RESPONSE}\", got {}",
                json::format_truncated(pattern)
            )
        });
    };
    let unknown = members
        .keys()
        .find(|key| !RESPONSE_MEMBERS.contains(&key.as_str()) && !key.starts_with('$'))?;
    Some(format!(
        "an answer has no member {unknown:?}; expected one of {}",
        RESPONSE_MEMBERS.join(", ")
    ))
}

/// Finds a misspelled operator, which would be treated as a member name and reported as missing
/// from the server's response.
fn find_misspelled_operator(expected: &Value) -> Option<String> {
    match (pattern::parse_operator(expected), expected) {
        (Some(("$exactly" | "$like" | "$valid", _)), _) => None,
        (Some((_, operand)), _) => find_misspelled_operator(operand),
        (None, Value::Array(items)) => items.iter().find_map(find_misspelled_operator),
        (None, Value::Object(members)) => members.iter().find_map(|(key, member)| {
            let operators = pattern::OPERATORS
                .into_iter()
                .filter(|_| key.starts_with('$'));
            match find_one_edit_away(key, operators) {
                Some(operator) => Some(format!(
                    "there is no test {key:?}; did you mean {operator:?}?"
                )),
                None => find_misspelled_operator(member),
            }
        }),
        (None, _) => None,
    }
}
