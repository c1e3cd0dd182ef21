//! Builds requests that exercise each mirrored header.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::protocol::header::{self, Mirror};
use crate::tracking::Item;

/// Each requires Base64 for a different reason.
const BASE64_REQUIRED_TEXTS: [&str; 3] = ["Zürich", " padded ", "=?base64?literal?="];

/// Builds the entry for `call`, if it has an `Mcp-Name` header.
pub(super) fn build_name_entry(call: &Value) -> Option<Value> {
    let mirrors = header::derive_mirrors(call, None);
    let name = mirrors.iter().find(|mirror| mirror.name == header::NAME)?;
    Some(build_entry(call, name))
}

/// Builds entries for each annotated parameter of `tool`: with its own value, omitted, `null`, and
/// with values that require Base64.
pub(super) fn build_parameter_entries(tool: &Item, arguments: &Value) -> Vec<Value> {
    let is_valid = |arguments: &Value| matches!(tool.input_schema(), Some(Ok(schema)) if schema.is_valid(arguments));
    let mut entries = Vec::new();
    for (name, pointer) in header::find_annotated_parameters(&tool.definition["inputSchema"]) {
        let base64_values = BASE64_REQUIRED_TEXTS.iter().map(|&text| Some(text.into()));
        let values = [
            arguments.pointer(&pointer).cloned(),
            None,
            Some(Value::Null),
        ]
        .into_iter()
        .chain(base64_values);
        for arguments in values
            .filter_map(|value| replace_argument(arguments, &pointer, value))
            .filter(is_valid)
        {
            let call = json!({"method": "tools/call", "params": {"name": tool.key, "arguments": arguments}});
            let name = format!("{}{name}", header::PARAM_PREFIX);
            entries.push(build_entry(
                &call,
                &Mirror {
                    name,
                    value: arguments.pointer(&pointer),
                },
            ));
        }
    }
    entries
}

fn build_entry(call: &Value, mirror: &Mirror<'_>) -> Value {
    let mut entry = json!({"call": call, "header": mirror.name});
    if let Some(text) = mirror.encoded().as_deref().and_then(header::decode) {
        entry["value"] = json!(mirror.value);
        entry["base64"] = BASE64_STANDARD.encode(text).into();
    }
    entry
}

/// `None` for `value` removes the argument.
fn replace_argument(arguments: &Value, pointer: &str, value: Option<Value>) -> Option<Value> {
    let mut arguments = arguments.clone();
    let (parent, key) = pointer.rsplit_once('/')?;
    let members = arguments.pointer_mut(parent)?.as_object_mut()?;
    match value {
        Some(value) => members.insert(key.to_owned(), value),
        None => members.shift_remove(key),
    };
    Some(arguments)
}
