//! Finds the defects in the arguments of a tool call or a prompt request.

use serde_json::{Value, json};

use crate::protocol::schema::{PeerSchema, Violation};
use crate::protocol::{header, json};
use crate::tracking::defect::is_large_integer;
use crate::tracking::{Defect, Item, TrackedMessage};

pub(super) fn find_missing_prompt_argument(prompt: &Item, given: &Value) -> Option<Defect> {
    let required = json::items(&prompt.definition["arguments"])
        .iter()
        .filter(|listed| listed["required"] == true);
    let mut names = required.filter_map(|listed| listed["name"].as_str());
    names
        .find(|name| given.get(name).is_none())
        .map(|name| Defect::MissingPromptArgument(name.to_owned()))
}

pub(super) fn find_argument_defect(tool: &Item, call: &TrackedMessage) -> Option<Defect> {
    diagnose_arguments(tool, json::find(call.message.params(), "arguments"))
        .or_else(|| has_unmirrorable_argument(tool, call).then_some(Defect::Unverified))
}

/// Whether an `x-mcp-header` parameter has a value for which no header encoding is defined: anything
/// but a string, a boolean, a safe integer or `null`.
fn has_unmirrorable_argument(tool: &Item, call: &TrackedMessage) -> bool {
    let is_unmirrorable = |value: &Value| match value {
        Value::Array(_) | Value::Object(_) => true,
        Value::Number(number) => json::as_integer(number).is_none() || is_large_integer(value),
        _ => false,
    };
    let arguments = &call.message.params()["arguments"];
    call.exchange.is_some()
        && call.revision.is_stateless()
        && header::find_annotated_parameters(&tool.definition["inputSchema"])
            .iter()
            .any(|(_, pointer)| arguments.pointer(pointer).is_some_and(is_unmirrorable))
}

fn diagnose_arguments(tool: &Item, given: Option<&Value>) -> Option<Defect> {
    let none = json!({});
    let arguments = given.unwrap_or(&none);
    let Some(Ok(schema)) = tool.input_schema() else {
        return Some(Defect::Unverified);
    };
    let Some(violations) = schema.check(arguments) else {
        return Some(Defect::Unverified);
    };
    let is_lenient = |violation: &Violation| is_coercible(tool, schema, arguments, violation);
    let coercible = violations.iter().all(is_lenient);
    let violation = violations
        .iter()
        .find(|found| coercible || !is_lenient(found))?
        .clone();
    Some(Defect::BadArguments {
        violation,
        coercible,
    })
}

/// Whether dropping, defaulting or converting one value does away with a violation.
fn is_coercible(
    tool: &Item,
    schema: &PeerSchema,
    arguments: &Value,
    violation: &Violation,
) -> bool {
    let pointer = &violation.pointer;
    let Some(value) = arguments.pointer(pointer) else {
        let default = pointer.replace('/', "/properties/") + "/default";
        return tool.definition["inputSchema"].pointer(&default).is_some();
    };
    if matches!(
        violation.keyword.as_str(),
        "additionalProperties" | "unevaluatedProperties"
    ) {
        return true;
    }
    let mends = |reading: Value| {
        let mut mended = arguments.clone();
        if let Some(place) = mended.pointer_mut(pointer) {
            *place = reading;
        }
        !schema
            .violations(&mended)
            .iter()
            .any(|left| left.pointer.starts_with(pointer))
    };
    value.is_null() || list_coercions(value).into_iter().any(mends)
}

fn list_coercions(value: &Value) -> Vec<Value> {
    let mut readings = vec![json!([value])];
    match value {
        Value::String(text) => {
            let word = text.trim().to_lowercase();
            readings.extend(serde_json::from_str(&word).ok());
            readings.extend(serde_json::from_str(text).ok());
            let is_flag =
                ["0", "1", "t", "f", "y", "n", "yes", "no", "on", "off"].contains(&word.as_str());
            readings.extend(is_flag.then_some(true.into()));
            readings.extend([text.trim().into(), text.to_uppercase().into(), word.into()]);
        }
        Value::Number(number) => {
            readings.push(number.to_string().into());
            readings.extend(number.as_f64().map(|float| json!(float.trunc())));
            readings.extend(
                json::as_integer(number)
                    .filter(|n| matches!(n, 0 | 1))
                    .map(|n| (n == 1).into()),
            );
        }
        Value::Bool(flag) => readings.extend([flag.to_string().into(), u8::from(*flag).into()]),
        _ => {}
    }
    readings
}
