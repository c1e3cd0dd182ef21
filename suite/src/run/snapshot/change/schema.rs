//! Checks a new JSON Schema for backward compatibility with the old one.
//!
//! Input schemas may only widen and output schemas may only narrow, so both reduce to one test:
//! whether the consumer's schema accepts every value that the producer's schema allows.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::differences::{format_value, join_path};
use crate::protocol::json;
use crate::protocol::schema::PeerSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Input,
    Output,
}

const TYPES: [&str; 6] = ["string", "number", "boolean", "array", "object", "null"];
const MAX_DEPTH: usize = 24;
const MAX_BRANCHES: usize = 256;
/// Per type, the restricting keywords that are compatible only if their value is unchanged.
const RESTRICTIONS: [(&str, &[&str]); 5] = [
    ("", &["enum", "const", "not", "if", "then", "else"]),
    ("string", &["pattern", "format"]),
    ("number", &["multipleOf"]),
    ("array", &["uniqueItems", "contains", "prefixItems"]),
    (
        "object",
        &[
            "dependentRequired",
            "dependentSchemas",
            "patternProperties",
            "propertyNames",
        ],
    ),
];
/// By type, the keywords of a lower and an upper bound, each with its exclusive form if it has one.
const BOUNDS: [(&str, [&[&str]; 2]); 4] = [
    ("string", [&["minLength"], &["maxLength"]]),
    (
        "number",
        [
            &["minimum", "exclusiveMinimum"],
            &["maximum", "exclusiveMaximum"],
        ],
    ),
    ("array", [&["minItems"], &["maxItems"]]),
    ("object", [&["minProperties"], &["maxProperties"]]),
];

/// Returns a description of each breaking change.
pub(super) fn find_breaking_changes(
    before: &Value,
    after: &Value,
    direction: Direction,
) -> Vec<String> {
    if before == after {
        return Vec::new();
    }
    let (producer, consumer) = direction.order_pair(before, after);
    SchemaComparison {
        roots: (producer, consumer),
        direction,
        cache: HashMap::new(),
    }
    .compare(producer, consumer, "")
}

impl Direction {
    /// Maps (before, after) to (producer, consumer), and back.
    fn order_pair<T>(self, first: T, second: T) -> (T, T) {
        match self {
            Self::Input => (first, second),
            Self::Output => (second, first),
        }
    }

    fn describe_path(self, path: &str) -> String {
        match (self, path) {
            (Self::Input, "") => "the input".to_owned(),
            (Self::Output, "") => "the output".to_owned(),
            (Self::Input, _) => format!("argument {path}"),
            (Self::Output, _) => format!("output {path}"),
        }
    }

    /// Returns `input` for arguments and `output` for results.
    fn select_text(self, input: &'static str, output: &'static str) -> &'static str {
        self.order_pair(input, output).0
    }
}

struct SchemaComparison<'a> {
    roots: (&'a Value, &'a Value),
    direction: Direction,
    /// Results for schema pairs that contain a `$ref`. A recursive occurrence is assumed
    /// compatible.
    cache: HashMap<(Value, Value), Vec<String>>,
}

impl SchemaComparison<'_> {
    fn compare(&mut self, producer: &Value, consumer: &Value, path: &str) -> Vec<String> {
        let has_reference = [producer, consumer]
            .iter()
            .any(|schema| schema.to_string().contains("\"$ref\""));
        if !has_reference {
            return if producer == consumer {
                Vec::new()
            } else {
                self.compare_branches(producer, consumer, path)
            };
        }
        let pair = (producer.clone(), consumer.clone());
        if let Some(cached) = self.cache.get(&pair) {
            return cached.clone();
        }
        self.cache.insert(pair.clone(), Vec::new());
        let changes = self.compare_branches(producer, consumer, path);
        self.cache.insert(pair, changes.clone());
        changes
    }

    fn compare_branches(&mut self, producer: &Value, consumer: &Value, path: &str) -> Vec<String> {
        let (producer, consumer) = (
            expand_alternatives(producer, self.roots.0, 0),
            expand_alternatives(consumer, self.roots.1, 0),
        );
        let (name, verb) = (
            self.direction.describe_path(path),
            self.direction.select_text("no longer takes", "may now be"),
        );
        let (mut changes, mut rejected) = (Vec::new(), Vec::new());
        for branch in &producer {
            if let Some(values) = get_enumerated_values(branch) {
                let validators: Vec<_> = consumer.iter().map(PeerSchema::compile).collect();
                let is_accepted = |value: &Value| {
                    validators.iter().any(|validator| {
                        !validator
                            .as_ref()
                            .is_ok_and(|validator| !validator.is_valid(value))
                    })
                };
                rejected.extend(
                    values
                        .iter()
                        .filter(|value| !is_accepted(value))
                        .map(json::format_truncated),
                );
                continue;
            }
            for kind in get_types(branch) {
                let accepts_type = |other: &&Value| {
                    get_types(other).iter().any(|consumer| {
                        *consumer == kind || (kind, *consumer) == ("integer", "number")
                    })
                };
                match consumer
                    .iter()
                    .filter(accepts_type)
                    .map(|other| self.compare_as_type(kind, branch, other, path))
                    .min_by_key(Vec::len)
                {
                    Some(fewest_changes) => changes.extend(fewest_changes),
                    None => rejected.push(format!("any {kind}")),
                }
            }
        }
        changes.extend((!rejected.is_empty()).then(|| {
            format!(
                "{name} {verb} {}",
                json::truncate_preview(&rejected.join(", "))
            )
        }));
        changes
    }

    fn compare_as_type(
        &mut self,
        kind: &str,
        producer: &Value,
        consumer: &Value,
        path: &str,
    ) -> Vec<String> {
        let applies = |type_name: &str| {
            type_name.is_empty() || type_name == kind || (kind, type_name) == ("integer", "number")
        };
        let restrictions = RESTRICTIONS
            .iter()
            .filter(|(type_name, _)| applies(type_name))
            .flat_map(|(_, keywords)| keywords.iter().copied());
        let restricted = restrictions.filter(|keyword| {
            consumer
                .get(keyword)
                .is_some_and(|value| *value != false && *value != producer[keyword])
        });
        let bounds = BOUNDS
            .iter()
            .filter(|(type_name, _)| applies(type_name))
            .flat_map(|(_, bounds)| bounds.iter().zip([1.0, -1.0]));
        let tightened = bounds.filter_map(|(keywords, sign)| {
            let tight = find_tightest_bound(consumer, keywords, sign)?;
            let loose = find_tightest_bound(producer, keywords, sign)
                .map(|loose| loose.0)
                .or((kind != "number" && kind != "integer" && sign > 0.0).then_some((0.0, 0)));
            loose.is_none_or(|loose| tight.0 > loose).then_some(tight.1)
        });
        let (before, after) = self.direction.order_pair(producer, consumer);
        let describe_keyword = |keyword: &str| {
            format!(
                "{}: {keyword} was {}, is {}",
                self.direction.describe_path(path),
                format_value(before.get(keyword)),
                format_value(after.get(keyword))
            )
        };
        let mut changes: Vec<_> = restricted.chain(tightened).map(describe_keyword).collect();
        match kind {
            "array" => changes.extend(self.compare(
                &producer["items"],
                &consumer["items"],
                &format!("{path}[]"),
            )),
            "object" => changes.extend(self.compare_members(producer, consumer, path)),
            _ => {}
        }
        changes
    }

    fn compare_members(&mut self, producer: &Value, consumer: &Value, path: &str) -> Vec<String> {
        let (before, after) = self.direction.order_pair(producer, consumer);
        let mut changes = Vec::new();
        for name in before["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
        {
            match after["properties"].get(name) {
                Some(_) => changes.extend(self.compare(
                    &producer["properties"][name],
                    &consumer["properties"][name],
                    &join_path(path, name),
                )),
                None => changes.push(format!(
                    "{} is gone",
                    self.direction.describe_path(&join_path(path, name))
                )),
            }
        }
        let is_removed = |name: &str| {
            before["properties"].get(name).is_some() && after["properties"].get(name).is_none()
        };
        let required = json::items(&consumer["required"])
            .iter()
            .filter(|name| !json::items(&producer["required"]).contains(name));
        for name in required
            .filter_map(Value::as_str)
            .filter(|name| !is_removed(name))
        {
            changes.push(format!(
                "{} {}",
                self.direction.describe_path(&join_path(path, name)),
                self.direction
                    .select_text("is now required", "may now be missing")
            ));
        }
        match (
            self.direction,
            &producer["additionalProperties"],
            &consumer["additionalProperties"],
        ) {
            (Direction::Input, additional, Value::Bool(false)) if *additional != false => changes
                .push(format!(
                    "{} no longer takes other members",
                    self.direction.describe_path(path)
                )),
            // Clients are expected to ignore unknown members of a result.
            (_, _, Value::Bool(false)) => {}
            (_, producer, consumer) => {
                changes.extend(self.compare(producer, consumer, &join_path(path, "*")))
            }
        }
        changes
    }
}

/// Expands `schema` into alternatives without a top-level `$ref`, `allOf`, `anyOf` or `oneOf`.
fn expand_alternatives(schema: &Value, root: &Value, depth: usize) -> Vec<Value> {
    let mut keywords = match schema {
        Value::Bool(false) => return Vec::new(),
        Value::Object(keywords) if depth < MAX_DEPTH => keywords.clone(),
        _ => return vec![json!({})],
    };
    let target = keywords
        .shift_remove("$ref")
        .and_then(|reference| root.pointer(reference.as_str()?.strip_prefix('#')?));
    let [all, any, one] = ["allOf", "anyOf", "oneOf"]
        .map(|keyword| keywords.shift_remove(keyword).unwrap_or_default());
    let singles = target
        .into_iter()
        .chain(json::items(&all))
        .map(std::slice::from_ref);
    let choices = singles
        .chain([json::items(&any), json::items(&one)])
        .filter(|options| !options.is_empty());
    choices.fold(vec![keywords.into()], |combinations, options| {
        // The depth limit shrinks as the number of options grows.
        let options: Vec<_> = options
            .iter()
            .flat_map(|option| {
                expand_alternatives(option, root, depth + 1 + options.len().ilog2() as usize * 2)
            })
            .collect();
        combinations
            .iter()
            .flat_map(|one| options.iter().map(|other| merge_schemas(one, other)))
            .take(MAX_BRANCHES)
            .collect()
    })
}

fn merge_schemas(one: &Value, other: &Value) -> Value {
    let mut merged = one.clone();
    for (keyword, value) in other.as_object().into_iter().flatten() {
        match (keyword.as_str(), &mut merged[keyword], value) {
            ("properties", Value::Object(existing), Value::Object(added)) => {
                existing.extend(added.clone())
            }
            ("required", Value::Array(existing), Value::Array(added)) => {
                existing.extend(added.clone())
            }
            (_, slot, _) => *slot = value.clone(),
        }
    }
    merged
}

fn get_types(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::String(one) => vec![one],
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ => TYPES.into(),
    }
}

fn get_enumerated_values(schema: &Value) -> Option<&[Value]> {
    schema
        .get("const")
        .map(std::slice::from_ref)
        .or(schema["enum"].as_array().map(Vec::as_slice))
}

/// Returns the tightest bound among `keywords`, as a pair that increases with tightness, and its
/// keyword.
fn find_tightest_bound<'k>(
    schema: &Value,
    keywords: &[&'k str],
    sign: f64,
) -> Option<((f64, usize), &'k str)> {
    let present = keywords
        .iter()
        .enumerate()
        .filter_map(|(exclusive, keyword)| {
            Some(((schema[keyword].as_f64()? * sign, exclusive), *keyword))
        });
    present.reduce(|one, other| if other.0 > one.0 { other } else { one })
}
