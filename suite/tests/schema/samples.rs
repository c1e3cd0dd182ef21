//! Values built from a published schema, with each member in turn set to valid and invalid
//! contents.

use std::collections::HashMap;

use mcp_proctor::internal::protocol::json::{escape_pointer_token, items};
use serde_json::{Map, Value, json};

/// A value that is ordinary except at `focus`.
#[derive(Clone)]
pub struct Sample {
    pub value: Value,
    /// A JSON Pointer.
    pub focus: String,
    /// The name of the published example that appears unchanged at `focus`.
    pub example: Option<String>,
}

pub struct Sampler<'a> {
    pub definitions: &'a Value,
    /// Published examples, by the name of their definition.
    pub examples: &'a HashMap<String, Vec<Sample>>,
}

impl Sample {
    fn from_value(value: Value) -> Self {
        Self {
            value,
            focus: String::new(),
            example: None,
        }
    }

    /// Embeds this sample in `parent` as the member or item `segment`.
    fn embed_in(self, parent: &Value, segment: &str) -> Self {
        let mut value = parent.clone();
        match &mut value {
            Value::Array(items) => items[segment.parse::<usize>().unwrap()] = self.value,
            object => object[segment] = self.value,
        }
        Self {
            value,
            focus: format!("/{}{}", escape_pointer_token(segment), self.focus),
            example: self.example,
        }
    }

    /// This sample, and each value made of it by replacing or removing one part.
    pub fn with_mutations(&self) -> Vec<Self> {
        let mut samples = build_mutations(&self.value);
        samples.push(self.clone());
        samples
    }
}

impl Sampler<'_> {
    pub fn build_samples(&self, schema: &Value) -> Vec<Sample> {
        let mut samples = build_junk_samples();
        samples.extend(self.build_structured_samples(schema));
        samples
    }

    fn build_structured_samples(&self, schema: &Value) -> Vec<Sample> {
        if let Some(name) = get_reference_name(schema) {
            if name == "JSONValue" {
                return Vec::new();
            }
            let examples = self.examples.get(name).into_iter().flatten();
            let mut samples = self.build_structured_samples(&self.definitions[name]);
            samples.extend(examples.flat_map(Sample::with_mutations));
            return samples;
        }
        let base = self.build_minimal_value(schema);
        let mut samples = vec![Sample::from_value(base.clone())];
        samples.extend(
            items(&schema["enum"])
                .iter()
                .cloned()
                .map(Sample::from_value),
        );
        samples.extend(
            items(&schema["anyOf"])
                .iter()
                .flat_map(|variant| self.build_structured_samples(variant)),
        );
        for part in items(&schema["allOf"]) {
            samples.extend(self.build_all_of_samples(part, &base));
        }
        if let Some(item) = schema.get("items") {
            let child_samples = self.build_samples(item).into_iter();
            samples.extend(child_samples.map(|item| item.embed_in(&json!([null]), "0")));
            samples.push(Sample::from_value(
                vec![self.build_minimal_value(item); 101].into(),
            ));
        }
        let named = schema["properties"].as_object().into_iter().flatten();
        let others = schema.get("additionalProperties").map(|any| ("any", any));
        for (name, member) in named
            .map(|(name, property)| (name.as_str(), property))
            .chain(others)
        {
            let child_samples = self.build_samples(member).into_iter();
            samples.extend(child_samples.map(|sample| sample.embed_in(&base, name)));
            samples.push(remove_member(&base, name));
        }
        samples
    }

    /// The samples of one part of an `allOf`, with the members that the other parts need.
    fn build_all_of_samples(&self, part: &Value, base: &Value) -> Vec<Sample> {
        let own = self.build_minimal_value(part);
        let mut samples = self.build_structured_samples(part);
        for members in samples
            .iter_mut()
            .filter_map(|sample| sample.value.as_object_mut())
        {
            for (name, member) in base.as_object().into_iter().flatten() {
                if own.get(name).is_none() {
                    members.entry(name).or_insert_with(|| member.clone());
                }
            }
        }
        samples
    }

    fn build_minimal_value(&self, schema: &Value) -> Value {
        if let Some(name) = get_reference_name(schema) {
            return self.build_minimal_value(&self.definitions[name]);
        }
        if let Some(fixed) = schema.get("const").or(schema["enum"].get(0)) {
            return fixed.clone();
        }
        if let Some(variant) = schema["anyOf"].get(0) {
            return self.build_minimal_value(variant);
        }
        match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
            // The one string that is ordinary everywhere, also as a `resultType`.
            Some("string") => json!("complete"),
            Some("integer" | "number") => json!(1),
            Some("boolean") => json!(true),
            Some("array") => json!([]),
            Some("null") => Value::Null,
            _ => self.build_minimal_object(schema).into(),
        }
    }

    fn build_minimal_object(&self, schema: &Value) -> Map<String, Value> {
        let parts = items(&schema["allOf"])
            .iter()
            .map(|part| self.build_minimal_value(part));
        let inherited = parts.flat_map(|part| part.as_object().cloned().unwrap_or_default());
        let own = items(&schema["required"])
            .iter()
            .filter_map(Value::as_str)
            .map(|name| {
                (
                    name.to_owned(),
                    self.build_minimal_value(&schema["properties"][name]),
                )
            });
        inherited.chain(own).collect()
    }
}

pub fn get_reference_name(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.rsplit('/').next()
}

fn build_junk_samples() -> Vec<Sample> {
    let junk = json!([null, true, -1, 2, 0.5, "junk", [], [7], {}, { "junk": 7 }]);
    items(&junk)
        .iter()
        .cloned()
        .map(Sample::from_value)
        .collect()
}

fn remove_member(object: &Value, name: &str) -> Sample {
    let mut sample = Sample::from_value(Value::Null).embed_in(object, name);
    sample.value.as_object_mut().unwrap().remove(name);
    sample
}

fn build_mutations(value: &Value) -> Vec<Sample> {
    let mut samples = build_junk_samples();
    for (index, item) in items(value).iter().enumerate() {
        let child_samples = build_mutations(item).into_iter();
        samples.extend(child_samples.map(|sample| sample.embed_in(value, &index.to_string())));
    }
    for (name, member) in value.as_object().into_iter().flatten() {
        let child_samples = build_mutations(member).into_iter();
        samples.extend(child_samples.map(|sample| sample.embed_in(value, name)));
        samples.push(remove_member(value, name));
    }
    samples
}
