//! Lists the differences between two snapshots of a server and classifies them as breaking or
//! compatible.

mod differences;
mod schema;

use std::collections::BTreeSet;
use std::fmt;
use std::mem::discriminant;

use serde_json::Value;

use self::differences::{Difference, describe_differences, find_differences, format_value};
use self::schema::Direction;
use super::surface::{Items, Section, UNANSWERED};
use crate::judge::mask::{self, VARIES};
use crate::protocol::{json, method};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    /// The tool, call or other item.
    pub item: String,
    pub class: ChangeClass,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeClass {
    /// A working client may fail or cause unintended side effects.
    Breaking,
    Compatible,
}

/// Each annotation with its safest value. An absent annotation gives no guarantee.
const SAFE_HINTS: [(&str, bool); 4] = [
    ("readOnlyHint", true),
    ("destructiveHint", false),
    ("idempotentHint", true),
    ("openWorldHint", false),
];

/// Returns `after` with the values of `before` wherever the two match under masks.
pub fn align_masked_values(before: &Items, after: &Items) -> Items {
    merge_items(before, after, &|before, _| before.clone())
}

/// Returns `after` with the masks of `before`, wherever those still match.
pub fn preserve_masks(before: &Items, after: &Items) -> Items {
    merge_items(before, after, &mask::merge_samples)
}

/// Returns at least one change per differing item. `after` must come from [`align_masked_values`].
pub fn find_changes(section: Section, before: &Items, after: &Items) -> Vec<Change> {
    let is_traffic = matches!(section, Section::Calls | Section::Errors);
    let mut changes = Vec::new();
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (breaking, compatible_description) = match (before.get(name), after.get(name)) {
            (Some(before), Some(after)) if before == after => continue,
            (Some(before), Some(after)) => (
                find_breaking_changes(section, name, before, after),
                describe_differences(before, after),
            ),
            (Some(_), None) if is_traffic => (Vec::new(), "is no longer asked for".to_owned()),
            (Some(_), None)
                if matches!(
                    (section, name.as_str()),
                    (Section::Server, "serverInfo" | "instructions")
                ) =>
            {
                (Vec::new(), "is gone".to_owned())
            }
            (Some(_), None) => (vec!["is gone".to_owned()], String::new()),
            (None, Some(_)) if section == Section::Errors && name.ends_with("/list") => {
                (vec!["now fails".to_owned()], String::new())
            }
            (None, _) => (Vec::new(), "is new".to_owned()),
        };
        let change = |class, description| Change {
            class,
            item: name.clone(),
            description,
        };
        changes.extend(
            breaking
                .is_empty()
                .then(|| change(ChangeClass::Compatible, compatible_description)),
        );
        changes.extend(
            breaking
                .into_iter()
                .map(|description| change(ChangeClass::Breaking, description)),
        );
    }
    changes.sort();
    changes.dedup();
    changes
}

impl fmt::Display for ChangeClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Breaking => "breaking",
            Self::Compatible => "compatible",
        })
    }
}

type ValueSelector = dyn Fn(&Value, &Value) -> Value;

fn merge_items(before: &Items, after: &Items, select: &ValueSelector) -> Items {
    fn merge_value(before: Option<&Value>, after: &Value, select: &ValueSelector) -> Value {
        match (before, after) {
            (Some(Value::Object(before)), Value::Object(after)) => after
                .iter()
                .map(|(key, after)| (key.clone(), merge_value(before.get(key), after, select)))
                .collect(),
            (Some(Value::Array(before)), Value::Array(after)) => after
                .iter()
                .enumerate()
                .map(|(index, after)| merge_value(before.get(index), after, select))
                .collect(),
            (Some(before), _) if mask::eq_masked(before, after) => select(before, after),
            _ => after.clone(),
        }
    }
    after
        .iter()
        .map(|(name, item)| (name.clone(), merge_value(before.get(name), item, select)))
        .collect()
}

fn find_breaking_changes(
    section: Section,
    name: &str,
    before: &Value,
    after: &Value,
) -> Vec<String> {
    match section {
        Section::Server if name == "capabilities" => find_differences(before, after)
            .into_iter()
            .filter(|difference| is_declared(difference.before) && !is_declared(difference.after))
            .map(|difference| format!("no longer declares {}", difference.path))
            .collect(),
        Section::Server => Vec::new(),
        Section::Tools => find_breaking_tool_changes(before, after),
        Section::Prompts => find_breaking_prompt_changes(
            json::items(&before["arguments"]),
            json::items(&after["arguments"]),
        ),
        Section::Resources | Section::Templates => {
            let is_type_changed = before
                .get("mimeType")
                .is_some_and(|mime_type| *mime_type != after["mimeType"]);
            Vec::from_iter(is_type_changed.then(|| {
                format!(
                    "mimeType was {}, is {}",
                    before["mimeType"],
                    format_value(after.get("mimeType"))
                )
            }))
        }
        // Responses to different requests are not comparable.
        Section::Calls | Section::Errors if before["request"] != after["request"] => Vec::new(),
        Section::Calls | Section::Errors => {
            find_breaking_response_changes(section, &before["answer"], &after["answer"])
        }
    }
}

fn is_declared(capability: Option<&Value>) -> bool {
    capability.is_some_and(|value| method::has_capability(value, ""))
}

fn find_breaking_tool_changes(before: &Value, after: &Value) -> Vec<String> {
    let mut changes = schema::find_breaking_changes(
        &before["inputSchema"],
        &after["inputSchema"],
        Direction::Input,
    );
    match (before.get("outputSchema"), after.get("outputSchema")) {
        (Some(before), Some(after)) => changes.extend(schema::find_breaking_changes(
            before,
            after,
            Direction::Output,
        )),
        (Some(_), None) => changes.push("no longer has an outputSchema".to_owned()),
        (None, _) => {}
    }
    let (old_annotations, new_annotations) = (&before["annotations"], &after["annotations"]);
    // `destructiveHint` and `idempotentHint` do not apply to a read-only tool.
    let is_inapplicable = |hint: &str| {
        new_annotations["readOnlyHint"] == true
            && matches!(hint, "destructiveHint" | "idempotentHint")
    };
    let weakened = SAFE_HINTS.into_iter().filter(|(hint, safe)| {
        old_annotations[hint] == *safe && new_annotations[hint] != *safe && !is_inapplicable(hint)
    });
    changes
        .extend(weakened.map(|(hint, safe)| format!("is less safe: {hint} is no longer {safe}")));
    let [old_value, new_value] = [before, after].map(|tool| {
        tool["execution"]["taskSupport"]
            .as_str()
            .unwrap_or("forbidden")
    });
    changes.extend(
        (old_value != new_value && new_value != "optional")
            .then(|| format!("taskSupport was {old_value}, is {new_value}")),
    );
    changes
}

fn find_breaking_prompt_changes(before: &[Value], after: &[Value]) -> Vec<String> {
    let find_required_flag = |arguments: &[Value], target: &Value| {
        arguments
            .iter()
            .find(|argument| argument["name"] == target["name"])
            .map(|argument| argument["required"] == true)
    };
    let name = |argument: &Value| argument["name"].as_str().unwrap_or_default().to_owned();
    let removed = before
        .iter()
        .filter(|argument| find_required_flag(after, argument).is_none());
    let required = after.iter().filter(|argument| {
        argument["required"] == true && find_required_flag(before, argument) != Some(true)
    });
    (removed.map(|argument| format!("argument {} is gone", name(argument))))
        .chain(required.map(|argument| format!("argument {} is now required", name(argument))))
        .collect()
}

fn find_breaking_response_changes(section: Section, before: &Value, after: &Value) -> Vec<String> {
    let (old_value, new_value) = (
        describe_response_kind(before),
        describe_response_kind(after),
    );
    if old_value != new_value {
        let is_fixed =
            *before == UNANSWERED || (section == Section::Calls && new_value == "a result");
        return Vec::from_iter((!is_fixed).then(|| format!("gave {old_value}, gives {new_value}")));
    }
    find_differences(before, after)
        .iter()
        .filter_map(describe_shape_change)
        .collect()
}

/// Describes `difference` if it changes the shape of a response and not only its content.
fn describe_shape_change(difference: &Difference<'_>) -> Option<String> {
    let (path, before) = (&difference.path, difference.before?);
    let Some(after) = difference.after else {
        let is_item = path.ends_with(']');
        return (!is_item && !path.contains("_meta")).then(|| format!("no longer gives {path}"));
    };
    let is_tag = !path.contains("structuredContent")
        && (path.ends_with(".type") || path.ends_with(".mimeType"));
    let is_type_changed =
        discriminant(before) != discriminant(after) && *before != VARIES && !before.is_null();
    (is_tag || is_type_changed).then(|| {
        format!(
            "{path} was {}, is {}",
            json::format_truncated(before),
            json::format_truncated(after)
        )
    })
}

fn describe_response_kind(response: &Value) -> String {
    match response {
        Value::String(text) => text.clone(),
        _ if response.get("error").is_some() => format!("error {}", response["error"]["code"]),
        _ if response.get("status").is_some() => format!("HTTP {}", response["status"]),
        _ if response["result"]["isError"] == true => "an isError result".to_owned(),
        _ => "a result".to_owned(),
    }
}
