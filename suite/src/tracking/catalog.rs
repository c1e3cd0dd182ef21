//! The capabilities, versions and list items that a server has advertised.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::TrackedMessage;
use crate::protocol::schema::{PeerSchema, SchemaProblem};
use crate::protocol::{json, method, uri_template};

#[derive(Debug, Default)]
pub struct Catalog {
    /// From `initialize` or `server/discover`.
    pub capabilities: Option<Value>,
    /// From `server/discover`.
    pub versions: Vec<String>,
    /// The server was observed to reject `initialize`.
    pub lacks_handshake: bool,
    /// Methods whose capability is declared, but which returned "method not found".
    pub(super) unimplemented_methods: HashSet<&'static str>,
    lists: HashMap<&'static str, Listing>,
    issued_tokens: IssuedTokens,
}

/// Every item that a list method has returned, in the order first seen.
#[derive(Debug, Default)]
pub struct Listing {
    pub items: Vec<Arc<Item>>,
    /// The last page was seen, and no change has been announced since.
    pub is_complete: bool,
    index_by_key: HashMap<String, usize>,
}

/// A tool, resource, template or prompt.
#[derive(Debug)]
pub struct Item {
    /// Its name, URI or URI template.
    pub key: String,
    pub definition: Value,
    input: OnceLock<Result<PeerSchema, SchemaProblem>>,
    output: OnceLock<Result<PeerSchema, SchemaProblem>>,
}

/// Hashes of the latest cursors and request states, in two generations to bound memory.
#[derive(Debug, Default)]
struct IssuedTokens {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

/// The name of the note whose value says whether the server accepted `initialize`.
pub const SUPPORTS_HANDSHAKE_NOTE: &str = "speaks-handshake";
/// The name of the note whose value is the `supportedVersions` returned on another connection.
pub const LISTED_VERSIONS_NOTE: &str = "listed-versions";

const MAX_TOKENS_PER_GENERATION: usize = 1 << 16;

impl Catalog {
    pub fn declares(&self, pointer: &str) -> bool {
        self.capabilities
            .as_ref()
            .is_some_and(|declared| method::has_capability(declared, pointer))
    }

    pub fn lists_version(&self, version: &Value) -> bool {
        self.versions.iter().any(|listed| version == listed)
    }

    pub fn listing(&self, list_method: &str) -> Option<&Listing> {
        self.lists.get(list_method)
    }

    pub fn items(&self, list_method: &str) -> &[Arc<Item>] {
        self.listing(list_method)
            .map_or(&[], |listing| &listing.items)
    }

    pub fn find_item(&self, list_method: &str, key: &str) -> Option<&Arc<Item>> {
        let listing = self.listing(list_method)?;
        listing.items.get(*listing.index_by_key.get(key)?)
    }

    pub fn find_tool(&self, name: &str) -> Option<&Arc<Item>> {
        self.find_item("tools/list", name)
    }

    /// Whether the server issued `token` as a cursor or `requestState`.
    pub fn has_issued(&self, token: &str) -> bool {
        let hash = IssuedTokens::hash(token);
        self.issued_tokens.newer.contains(&hash) || self.issued_tokens.older.contains(&hash)
    }

    /// Whether one of the server's URI templates could match `uri`.
    pub fn has_template_for(&self, uri: &str) -> bool {
        let mut templates = self.items("resources/templates/list").iter();
        templates.any(|template| uri.starts_with(uri_template::prefix(&template.key)))
    }

    pub(super) fn record_result(&mut self, call: &TrackedMessage, result: &Value) {
        for token in ["nextCursor", "requestState"].map(|key| json::member(result, key)) {
            if let Some(token) = token.as_str() {
                self.issued_tokens.add(token);
            }
        }
        let Some(method) = call.method else { return };
        if matches!(method.name, "initialize" | "server/discover") {
            self.capabilities = result
                .get("capabilities")
                .filter(|declared| declared.is_object())
                .cloned();
        }
        if method.name == "server/discover" {
            self.record_versions(&result["supportedVersions"]);
        }
        let Some(list) = method.list else { return };
        let listing = self.lists.entry(method.name).or_default();
        for definition in json::items(&result[list.items]) {
            if let Some(key) = definition[list.key].as_str() {
                listing.add(key, definition);
            }
        }
        listing.is_complete |=
            call.is_valid() && result[list.items].is_array() && result["nextCursor"].is_null();
    }

    pub(super) fn record_note(&mut self, name: &str, value: &Value) {
        match name {
            SUPPORTS_HANDSHAKE_NOTE => self.lacks_handshake = value == false,
            LISTED_VERSIONS_NOTE => self.record_versions(value),
            _ => {}
        }
    }

    fn record_versions(&mut self, listed: &Value) {
        let versions = json::items(listed).iter().filter_map(Value::as_str);
        self.versions = versions.map(str::to_owned).collect();
    }

    /// Marks the lists of `feature` as incomplete after `notifications/FEATURE/list_changed`.
    pub(super) fn record_list_change(&mut self, feature: &str) {
        for (name, listing) in &mut self.lists {
            listing.is_complete &= !name.starts_with(feature);
        }
    }
}

impl Listing {
    fn add(&mut self, key: &str, definition: &Value) {
        let new_item = || {
            Arc::new(Item {
                key: key.to_owned(),
                definition: definition.clone(),
                input: OnceLock::new(),
                output: OnceLock::new(),
            })
        };
        match self
            .index_by_key
            .get(key)
            .and_then(|&index| self.items.get_mut(index))
        {
            Some(existing) if existing.definition == *definition => {}
            Some(existing) => *existing = new_item(),
            None => {
                self.index_by_key.insert(key.to_owned(), self.items.len());
                self.items.push(new_item());
            }
        }
    }
}

impl Item {
    /// Whether it is one of the conformance fixtures whose purpose is to change a list.
    pub fn changes_lists(&self) -> bool {
        self.key.starts_with("test_trigger_")
    }

    pub fn input_schema(&self) -> Option<&Result<PeerSchema, SchemaProblem>> {
        self.get_or_compile_schema(&self.input, "inputSchema")
    }

    pub fn output_schema(&self) -> Option<&Result<PeerSchema, SchemaProblem>> {
        self.get_or_compile_schema(&self.output, "outputSchema")
    }

    fn get_or_compile_schema<'a>(
        &self,
        cell: &'a OnceLock<Result<PeerSchema, SchemaProblem>>,
        member: &str,
    ) -> Option<&'a Result<PeerSchema, SchemaProblem>> {
        let schema = self
            .definition
            .get(member)
            .filter(|schema| schema.is_object())?;
        Some(cell.get_or_init(|| PeerSchema::compile(schema)))
    }
}

impl IssuedTokens {
    fn hash(token: &str) -> u64 {
        foldhash::quality::FixedState::default().hash_one(token)
    }

    fn add(&mut self, token: &str) {
        if self.newer.len() == MAX_TOKENS_PER_GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(Self::hash(token));
    }
}
