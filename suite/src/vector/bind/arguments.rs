//! Generates arguments for a listed tool, prompt or template.

use serde_json::{Map, Value, json};

use super::{with_member, without_member};
use crate::protocol::json::items;
use crate::protocol::uri_template::{self, DEFAULT_VALUE};
use crate::schema_gen;
use crate::tracking::Item;

/// Ids that sample data often contains. A lookup that finds nothing returns no representative
/// result.
const COMMON_IDS: [u32; 3] = [42, 1, 123];
const MAX_INVALID_CALLS_PER_TOOL: usize = 12;

pub(super) fn build_valid_call(tool: &Item) -> Option<Value> {
    let values = schema_gen::Values::new(&tool.definition["inputSchema"])?;
    let simplest = values.simplest()?;
    let fullest = values.fullest().filter(|fullest| *fullest != simplest);
    let guesses: Vec<_> = COMMON_IDS
        .iter()
        .map(|id| with_ids(&simplest, *id))
        .filter(|guess| *guess != simplest && values.accepts(guess))
        .collect();
    let call = json!({"name": tool.key, "arguments": simplest, "guesses": guesses, "definition": tool.definition});
    Some(fullest.into_iter().fold(call, |call, fullest| {
        with_member(call, "fullArguments", fullest)
    }))
}

/// Returns `arguments` with `id` as the value of each member that is named like an id.
fn with_ids(arguments: &Value, id: u32) -> Value {
    let mut guess = arguments.clone();
    for (name, value) in guess.as_object_mut().into_iter().flatten() {
        match value {
            _ if !(name == "id" || name.ends_with("_id") || name.ends_with("Id")) => {}
            Value::Number(_) => *value = id.into(),
            Value::String(_) => *value = id.to_string().into(),
            _ => {}
        }
    }
    guess
}

pub(super) fn build_invalid_calls(tool: &Item) -> Vec<Value> {
    let invalid =
        schema_gen::Values::new(&tool.definition["inputSchema"]).map(|values| values.invalid());
    let objects = invalid
        .into_iter()
        .flatten()
        .filter(|invalid| invalid.value.is_object());
    objects
        .take(MAX_INVALID_CALLS_PER_TOOL)
        .map(|invalid| json!({"name": tool.key, "arguments": invalid.value}))
        .collect()
}

fn build_prompt_arguments(prompt: &Item, predicate: impl Fn(&Value) -> bool) -> Map<String, Value> {
    let listed = items(&prompt.definition["arguments"])
        .iter()
        .filter(|argument| predicate(argument));
    listed
        .filter_map(|argument| argument["name"].as_str())
        .map(|name| (name.to_owned(), default_argument(name).into()))
        .collect()
}

fn is_required(argument: &Value) -> bool {
    argument["required"] == true
}

pub(super) fn build_complete_prompt(prompt: &Item) -> Value {
    let (required, all) = (
        build_prompt_arguments(prompt, is_required),
        build_prompt_arguments(prompt, |_| true),
    );
    let call = json!({"name": prompt.key, "arguments": required});
    if all == required {
        call
    } else {
        with_member(call, "fullArguments", all.into())
    }
}

pub(super) fn build_incomplete_prompts(prompt: &Item) -> Vec<Value> {
    let required = build_prompt_arguments(prompt, is_required);
    let incomplete = required
        .keys()
        .map(|name| without_member(required.clone().into(), name));
    incomplete
        .map(|arguments| json!({"name": prompt.key, "arguments": arguments}))
        .collect()
}

/// Builds the completion params for each argument of `prompt` that satisfies `predicate`.
pub(super) fn build_prompt_completions(
    prompt: &Item,
    predicate: impl Fn(&Value) -> bool,
) -> Vec<Value> {
    let target = json!({"type": "ref/prompt", "name": prompt.key});
    build_prompt_arguments(prompt, predicate)
        .keys()
        .map(|name| build_completion_params(&target, name))
        .collect()
}

pub(super) fn build_template_completions(template: &Item) -> Vec<Value> {
    let target = json!({"type": "ref/resource", "uri": template.key});
    uri_template::variables(&template.key)
        .map(|name| build_completion_params(&target, name))
        .collect()
}

pub(super) fn build_sole_prompt_completion(prompt: &Item) -> Option<Value> {
    let [sole] = build_prompt_completions(prompt, is_required)
        .try_into()
        .ok()?;
    Some(sole)
}

/// Includes the URI text `before` and `after` the variable.
pub(super) fn build_sole_template_completion(template: &Item) -> Option<Value> {
    let [sole] = build_template_completions(template).try_into().ok()?;
    let marked = uri_template::expand(&template.key, |_| Some("{}".to_owned()));
    let (before, after) = marked.split_once("{}")?;
    Some(with_member(
        with_member(sole, "before", before.into()),
        "after",
        after.into(),
    ))
}

fn build_completion_params(target: &Value, name: &str) -> Value {
    json!({"ref": target, "argument": {"name": name, "value": ""}})
}

/// Prompt arguments have no types, so a URI can be recognized only by its `name`.
fn default_argument(name: &str) -> &'static str {
    let name = name.to_lowercase();
    if name.ends_with("uri") || name.ends_with("url") {
        "https://example.invalid/1"
    } else {
        DEFAULT_VALUE
    }
}
