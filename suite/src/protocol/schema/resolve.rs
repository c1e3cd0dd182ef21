//! Turns a schema written for all revisions into plain JSON Schema for one.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::protocol::Revision;

/// An inclusive range of revisions.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct RevisionRange {
    #[serde(rename = "x-since")]
    since: Option<Revision>,
    #[serde(rename = "x-until")]
    until: Option<Revision>,
}

impl RevisionRange {
    pub(super) fn from_schema(value: &Value) -> Self {
        let parse_bound = |marker| {
            let date = value.get(marker)?;
            Some(Revision::deserialize(date).expect("embedded schemas name known revisions"))
        };
        Self {
            since: parse_bound("x-since"),
            until: parse_bound("x-until"),
        }
    }

    pub(super) fn contains(self, revision: Revision) -> bool {
        self.since.is_none_or(|since| since <= revision)
            && self.until.is_none_or(|until| revision <= until)
    }
}

pub(super) struct Resolver<'a> {
    pub revision: Revision,
    pub definitions: &'a Map<String, Value>,
}

impl Resolver<'_> {
    /// Drops what the revision lacks, and folds `$ref` and `allOf` into the schema that has them.
    pub(super) fn resolve(&self, source: &Value) -> Value {
        match source {
            Value::Array(items) => items
                .iter()
                .filter_map(|item| self.resolve_if_applicable(item))
                .collect(),
            Value::Object(members) => match members.get("x-value") {
                Some(value) => value.clone(),
                None => self.resolve_object(members),
            },
            scalar => scalar.clone(),
        }
    }

    fn resolve_if_applicable(&self, source: &Value) -> Option<Value> {
        self.is_applicable(source).then(|| self.resolve(source))
    }

    fn is_applicable(&self, source: &Value) -> bool {
        RevisionRange::from_schema(source).contains(self.revision)
    }

    fn resolve_object(&self, source: &Map<String, Value>) -> Value {
        let mut schema = Value::Object(Map::new());
        let mut own_keywords = Map::new();
        for (key, value) in source {
            match (key.as_str(), value) {
                ("x-since" | "x-until" | "$comment", _) => {}
                ("$ref", Value::String(target)) => {
                    merge(&mut schema, self.resolve_definition(target))
                }
                ("allOf", Value::Array(parts)) => {
                    for part in parts
                        .iter()
                        .filter_map(|part| self.resolve_if_applicable(part))
                    {
                        merge(&mut schema, wrap_conditional(part));
                    }
                }
                _ => own_keywords.extend(
                    self.resolve_if_applicable(value)
                        .map(|value| (key.clone(), value)),
                ),
            }
        }
        if let (Some(Value::Array(required)), Some(properties)) =
            (own_keywords.get_mut("required"), source.get("properties"))
        {
            required.retain(|name| {
                let property = name.as_str().and_then(|name| properties.get(name));
                property.is_none_or(|property| self.is_applicable(property))
            });
        }
        own_keywords.retain(|key, value| key != "required" || value != &Value::Array(Vec::new()));
        merge(&mut schema, Value::Object(own_keywords));
        schema
    }

    fn resolve_definition(&self, target: &str) -> Value {
        self.resolve(&self.definitions[target.trim_start_matches("#/$defs/")])
    }
}

/// A schema can have only one `if`, so a conditional `part` is wrapped in an `allOf`.
fn wrap_conditional(part: Value) -> Value {
    match part.get("if") {
        Some(_) => serde_json::json!({ "allOf": [part] }),
        None => part,
    }
}

fn merge(base: &mut Value, addition: Value) {
    match (base, addition) {
        (Value::Object(base), Value::Object(addition)) => {
            for (key, value) in addition {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(addition)) => {
            for item in addition {
                if !base.contains(&item) {
                    base.push(item);
                }
            }
        }
        (base, addition) => *base = addition,
    }
}
