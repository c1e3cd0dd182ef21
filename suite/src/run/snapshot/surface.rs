//! The public interface of a server, normalized to be stable across runs.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::judge::mask::{self, VARIES};
use crate::protocol::{Revision, Revisions, method};
use crate::transcript::Redactor;
use crate::util::text::sha256_hex;
use crate::vector::response;

/// Placeholder for a response that timed out.
pub(super) const UNANSWERED: &str = "no answer";

/// The items of a section, by name.
pub type Items = BTreeMap<String, Value>;

/// The interface of a server in one revision, with unstable values masked.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Surface {
    /// The revision in which the server was sampled.
    #[serde(skip)]
    pub revision: Revision,
    /// The items of each section.
    #[serde(flatten)]
    pub sections: BTreeMap<Section, Items>,
}

/// A part of a [`Surface`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    /// Its name, capabilities, instructions and revision.
    Server,
    /// The items of `tools/list`.
    Tools,
    /// The items of `resources/list`.
    Resources,
    /// The items of `resources/templates/list`.
    Templates,
    /// The items of `prompts/list`.
    Prompts,
    /// The responses to valid requests.
    Calls,
    /// The responses to invalid requests.
    Errors,
}

/// User-defined masks, applied in addition to the built-in ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct Masks {
    pub text_patterns: Vec<Regex>,
    /// Names of the members to mask, at any depth.
    pub members: Vec<String>,
}

/// The capabilities that have the same meaning in both eras, although their members differ.
const ERA_INDEPENDENT_CAPABILITIES: [&str; 4] = ["completions", "prompts", "resources", "tools"];

impl Section {
    /// Every section, in snapshot order.
    pub const ALL: [Self; 7] = [
        Self::Server,
        Self::Tools,
        Self::Resources,
        Self::Templates,
        Self::Prompts,
        Self::Calls,
        Self::Errors,
    ];

    /// The key of this section in a snapshot.
    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Tools => "tools",
            Self::Resources => "resources",
            Self::Templates => "templates",
            Self::Prompts => "prompts",
            Self::Calls => "calls",
            Self::Errors => "errors",
        }
    }

    /// The method that lists the items of this section, if there is one.
    pub fn list_method(self) -> Option<&'static str> {
        match self {
            Self::Tools => Some("tools/list"),
            Self::Resources => Some("resources/list"),
            Self::Templates => Some("resources/templates/list"),
            Self::Prompts => Some("prompts/list"),
            Self::Server | Self::Calls | Self::Errors => None,
        }
    }
}

impl Surface {
    /// Creates a surface whose sections are empty.
    pub fn new(revision: Revision) -> Self {
        Self {
            revision,
            sections: Section::ALL.map(|section| (section, Items::new())).into(),
        }
    }

    /// Adds `item` to `section`, replacing an item with the same `name`.
    pub fn insert(&mut self, section: Section, name: String, item: Value) {
        self.sections.entry(section).or_default().insert(name, item);
    }

    /// The items of `section`.
    pub fn items(&self, section: Section) -> &Items {
        static EMPTY: Items = Items::new();
        self.sections.get(&section).unwrap_or(&EMPTY)
    }

    /// Redacts secrets, including those inside Base64 data.
    pub(super) fn redact_secrets(&mut self, redactor: &Redactor) {
        self.map_items(|name, mut item| {
            decode_blobs(&mut item);
            (
                redactor.redact_text(&name).into_owned(),
                mask::merge_samples(&redactor.redact_value(&item), &item),
            )
        });
    }

    pub(super) fn apply_masks(&mut self, masks: &Masks) {
        self.map_items(|name, mut item| {
            masks.apply(&name, &mut item);
            let mut item = mask::mask_value(&item);
            sort_recursively(&mut item);
            (mask::mask_text(&name).into_owned(), item)
        });
    }

    /// Masks the values that differ in `sample`. Items that `sample` lacks were not requested
    /// again.
    pub(super) fn mask_varying_values(&mut self, sample: &Self) {
        for (section, items) in &mut self.sections {
            for (name, item) in items {
                if let Some(other) = sample.items(*section).get(name) {
                    *item = mask::merge_samples(item, other);
                }
            }
        }
    }

    /// Retains only what is comparable with the same server in revision `to`.
    pub fn carried_over(&self, to: Revision) -> Self {
        let (mut converted, from) = (self.clone(), self.revision);
        if from.has(Revisions::ARGUMENT_ERRORS_IN_RESULT)
            != to.has(Revisions::ARGUMENT_ERRORS_IN_RESULT)
        {
            let errors = converted.sections.entry(Section::Errors).or_default();
            errors.retain(|name, _| !name.starts_with("tools/call "));
        }
        for (section, items) in &mut converted.sections {
            for (name, item) in items.iter_mut().filter(|_| from != to) {
                convert_item(*section, name, item, from, to);
            }
        }
        converted
    }

    fn map_items(&mut self, transform: impl Fn(String, Value) -> (String, Value)) {
        for items in self.sections.values_mut() {
            *items = std::mem::take(items)
                .into_iter()
                .map(|(name, item)| transform(name, item))
                .collect();
        }
    }
}

impl Masks {
    fn apply(&self, name: &str, value: &mut Value) {
        match value {
            _ if self.members.iter().any(|member| member == name) => *value = VARIES.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply("", item)),
            Value::Object(members) => members
                .iter_mut()
                .for_each(|(name, member)| self.apply(name, member)),
            Value::String(text) => self
                .text_patterns
                .iter()
                .for_each(|pattern| *text = pattern.replace_all(text, VARIES).into_owned()),
            _ => {}
        }
    }
}

fn convert_item(section: Section, name: &str, item: &mut Value, from: Revision, to: Revision) {
    let listed_by = section.list_method().and_then(method::find_in_any_revision);
    match listed_by.and_then(|method| Some((method.name, method.list?))) {
        Some((method, list)) => {
            let mut page = json!({"result": {list.items: item.take()}});
            response::convert_revision(&mut page, method, from, to);
            *item = page["result"][list.items].take();
        }
        // A stateless server repeats `serverInfo` in every result and may abbreviate it.
        None if name == "serverInfo" => {
            *item = json!({"name": item["name"], "version": item["version"]})
        }
        None if name == "capabilities" && from.era() != to.era() => {
            let declared = ERA_INDEPENDENT_CAPABILITIES
                .into_iter()
                .filter(|name| item.get(name).is_some());
            *item = declared.map(|name| (name, Map::new())).collect();
        }
        None => {
            let method = item["request"]["method"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            if let Some(response) = item.get_mut("answer") {
                // Converts both sides to the error codes of one era.
                response::convert_revision(response, &method, from.min(to), from.max(to));
            }
        }
    }
}

/// Decodes Base64 text, so that it can be read and masked. Replaces binary data with a digest.
fn decode_blobs(value: &mut Value) {
    let is_media = matches!(value["type"].as_str(), Some("image" | "audio"));
    let encoded = value.get_mut(if is_media { "data" } else { "blob" });
    if let Some((bytes, encoded)) =
        encoded.and_then(|encoded| Some((BASE64_STANDARD.decode(encoded.as_str()?).ok()?, encoded)))
    {
        *encoded = match String::from_utf8(bytes) {
            Ok(text) => json!({"decoded": text}),
            // Short enough not to be masked as a random id.
            Err(binary) => {
                json!({"bytes": binary.as_bytes().len(), "sha256": sha256_hex(binary.as_bytes())[..12]})
            }
        };
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(decode_blobs),
        Value::Object(members) => members.values_mut().for_each(decode_blobs),
        _ => {}
    }
}

/// Sorts object members, and the schema arrays that are sets.
fn sort_recursively(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_recursively),
        Value::Object(members) => {
            members.sort_keys();
            for (name, member) in members {
                sort_recursively(member);
                if let Value::Array(set) = member
                    && matches!(name.as_str(), "required" | "enum" | "type")
                {
                    set.sort_by_cached_key(Value::to_string);
                }
            }
        }
        _ => {}
    }
}
