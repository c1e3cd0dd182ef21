//! The locations in a valid value, and the minimal edits that invalidate it at each.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use super::shape::{Graph, Items, Members, NodeId, Shape, ValueType};
use super::{Invalid, builder};
use crate::protocol::json;

const MAX_SITES: usize = 128;
const UNEXPECTED_TEXT: &str = "unexpected";

/// The keywords whose violations best test a validator, in order of priority.
const PRIORITY_KEYWORDS: [&str; 4] = ["required", "type", "enum", "const"];

/// One location in a value.
pub(super) struct EditSite<'a> {
    pub pointer: String,
    pub node: NodeId,
    graph: &'a Graph,
    shape: &'a Shape,
    value: &'a Value,
}

pub(super) struct Edit {
    keyword: &'static str,
    change: Change,
}

enum Change {
    Replace(Value),
    Remove(String),
    Add(String),
}

/// Lists the sites of `value` breadth-first. In an array, only the first item of each schema is
/// listed.
pub(super) fn list_sites<'a>(graph: &'a Graph, value: &'a Value) -> Vec<EditSite<'a>> {
    let mut sites = Vec::new();
    let mut unvisited = VecDeque::from([(String::new(), Graph::ROOT, value)]);
    while sites.len() < MAX_SITES
        && let Some((pointer, node, value)) = unvisited.pop_front()
    {
        let Some(shape) = graph.find_shape(node, value) else {
            continue;
        };
        match (&shape.value_type, value) {
            (ValueType::Object(members), Value::Object(map)) => {
                unvisited.extend(map.iter().filter_map(|(name, value)| {
                    Some((
                        child_pointer(&pointer, name),
                        members.node_for_member(name)?,
                        value,
                    ))
                }));
            }
            (ValueType::Array(items), Value::Array(list)) => {
                let listed = list.iter().enumerate().take(items.prefix.len() + 1);
                unvisited.extend(listed.map(|(index, item)| {
                    (format!("{pointer}/{index}"), items.node_at(index), item)
                }));
            }
            _ => {}
        }
        sites.push(EditSite {
            pointer,
            node,
            graph,
            shape,
            value,
        });
    }
    sites
}

/// Returns every edit, ordered so that the first ones vary in keyword and site.
pub(super) fn interleave_edits<'s, 'a>(sites: &'s [EditSite<'a>]) -> Vec<(&'s EditSite<'a>, Edit)> {
    let mut use_counts = HashMap::new();
    let mut ranked = Vec::new();
    for site in sites {
        for edit in site.list_invalidating_edits() {
            let round: &mut usize = use_counts.entry(edit.keyword).or_default();
            *round += 1;
            let priority = PRIORITY_KEYWORDS
                .iter()
                .position(|&keyword| keyword == edit.keyword);
            ranked.push((
                (*round, priority.unwrap_or(PRIORITY_KEYWORDS.len())),
                site,
                edit,
            ));
        }
    }
    ranked.sort_by_key(|(rank, ..)| *rank);
    ranked
        .into_iter()
        .map(|(_, site, edit)| (site, edit))
        .collect()
}

/// Removes the optional members, except those on the path to the JSON Pointer `keep`.
pub(super) fn prune(graph: &Graph, node: NodeId, value: &Value, keep: Option<&str>) -> Value {
    let remaining_pointer = |name: &str| {
        let rest = keep?.strip_prefix(&child_pointer("", name))?;
        (rest.is_empty() || rest.starts_with('/')).then_some(rest)
    };
    match (
        graph.find_shape(node, value).map(|shape| &shape.value_type),
        value,
    ) {
        (Some(ValueType::Object(members)), Value::Object(map)) => map
            .iter()
            .filter(|(name, _)| {
                remaining_pointer(name).is_some()
                    || members.find(name).is_some_and(|member| member.required)
            })
            .filter_map(|(name, value)| {
                Some((
                    name,
                    prune(
                        graph,
                        members.node_for_member(name)?,
                        value,
                        remaining_pointer(name),
                    ),
                ))
            })
            .collect(),
        (Some(ValueType::Array(items)), Value::Array(list)) => (list.iter().enumerate())
            .map(|(index, item)| {
                prune(
                    graph,
                    items.node_at(index),
                    item,
                    remaining_pointer(&index.to_string()),
                )
            })
            .collect(),
        _ => value.clone(),
    }
}

impl EditSite<'_> {
    pub(super) fn replace(&self, mut base: Value, replacement: Value) -> Option<Value> {
        *base.pointer_mut(&self.pointer)? = replacement;
        Some(base)
    }

    /// Returns edits that should each violate one keyword at this site.
    pub(super) fn list_invalidating_edits(&self) -> Vec<Edit> {
        let mut edits = Vec::from_iter(
            self.find_mistyped_value()
                .map(|value| build_replacement(("type", value))),
        );
        if let Some(options) = &self.shape.options {
            let keyword = if options.len() == 1 { "const" } else { "enum" };
            edits.extend(
                find_unlisted_value(options).map(|value| build_replacement((keyword, value))),
            );
            return edits;
        }
        match &self.shape.value_type {
            ValueType::Number(numbers) => edits.extend(
                numbers
                    .list_invalid_values()
                    .into_iter()
                    .map(build_replacement),
            ),
            ValueType::Text(texts) => edits.extend(
                texts
                    .list_invalid_values()
                    .into_iter()
                    .map(build_replacement),
            ),
            ValueType::Array(items) => {
                edits.extend(self.list_invalid_arrays(items).map(build_replacement))
            }
            ValueType::Object(members) => edits.extend(list_member_edits(members)),
            ValueType::Any | ValueType::Null | ValueType::Boolean => {}
        }
        edits
    }

    /// Returns a value that no lenient parser would coerce to the expected type.
    fn find_mistyped_value(&self) -> Option<Value> {
        if self.pointer.is_empty() && self.value.is_object() {
            return None;
        }
        let mut candidates = [
            json!({UNEXPECTED_TEXT: true}),
            json!(UNEXPECTED_TEXT),
            json!([UNEXPECTED_TEXT, 7]),
        ];
        if self.value.is_number() {
            candidates.swap(0, 1);
        }
        let shapes = self.graph.shapes(self.node);
        let is_mistyped =
            |value: &Value| !shapes.iter().any(|shape| shape.value_type.admits(value));
        candidates.into_iter().find(is_mistyped)
    }

    fn list_invalid_arrays(&self, items: &Items) -> impl Iterator<Item = (&'static str, Value)> {
        let build_array = |length| builder::build_simplest_array(self.graph, items, length);
        let longer = items
            .max
            .filter(|&max| max < 2000)
            .and_then(|max| build_array(max + 1));
        let shorter = items
            .min
            .checked_sub(1)
            .filter(|_| items.contains.is_none())
            .and_then(build_array);
        let repeated = self.value.get(0).filter(|_| items.unique);
        let repeated = repeated.map(|item| vec![item.clone(); items.min.max(2)].into());
        [
            ("maxItems", longer),
            ("minItems", shorter),
            ("uniqueItems", repeated),
        ]
        .into_iter()
        .filter_map(|(keyword, value)| Some((keyword, value?)))
    }
}

impl Edit {
    pub(super) fn apply(&self, mut value: Value, site: &EditSite) -> Option<Invalid> {
        let target = value.pointer_mut(&site.pointer)?;
        let pointer = match &self.change {
            Change::Replace(replacement) => {
                *target = replacement.clone();
                site.pointer.clone()
            }
            Change::Remove(name) => {
                target.as_object_mut()?.shift_remove(name)?;
                child_pointer(&site.pointer, name)
            }
            Change::Add(name) => {
                target.as_object_mut()?.insert(name.clone(), true.into());
                child_pointer(&site.pointer, name)
            }
        };
        Some(Invalid {
            value,
            pointer,
            keyword: self.keyword,
        })
    }
}

fn child_pointer(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", json::escape_pointer_token(name))
}

fn build_replacement((keyword, value): (&'static str, impl Into<Value>)) -> Edit {
    Edit {
        keyword,
        change: Change::Replace(value.into()),
    }
}

fn list_member_edits(members: &Members) -> impl Iterator<Item = Edit> {
    let required = members.named.iter().filter(|member| member.required);
    let missing = required.take(MAX_SITES).map(|member| Edit {
        keyword: "required",
        change: Change::Remove(member.name.clone()),
    });
    missing.chain(members.closed_by.map(|keyword| Edit {
        keyword,
        change: Change::Add(UNEXPECTED_TEXT.to_owned()),
    }))
}

/// Returns a value of the same type as `options` that is not among them.
fn find_unlisted_value(options: &[Value]) -> Option<Value> {
    let candidate = match options.first()? {
        Value::Bool(flag) => (!flag).into(),
        Value::Number(_) => {
            let highest = options.iter().filter_map(Value::as_f64).fold(0.0, f64::max);
            (highest as i64).saturating_add(1).into()
        }
        _ => Value::from(UNEXPECTED_TEXT),
    };
    Some(candidate).filter(|candidate| !options.contains(candidate))
}
