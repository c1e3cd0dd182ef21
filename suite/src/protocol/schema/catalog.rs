//! The embedded documents of `schemas/protocol/`, indexed, with validators compiled on first use.

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;
use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::cost;
use super::resolve::{Resolver, RevisionRange};
use super::violation::{self, Violation};
use crate::protocol::Revision;

pub(super) static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::load);

/// The schemas of all revisions.
#[derive(Default)]
pub(super) struct Catalog {
    /// `params`, by method.
    pub params: HashMap<String, Entry>,
    /// Complete results, by method.
    pub complete: HashMap<String, Entry>,
    /// Other results, by `resultType`.
    pub results: HashMap<String, Entry>,
    /// The schema that may replace the result of a task-augmented request, by method.
    pub augmented: HashMap<String, Entry>,
    /// Error `data`, by code.
    pub errors: HashMap<i64, Entry>,
    definitions: Map<String, Value>,
}

impl Catalog {
    pub(super) fn has_result_types(&self, revision: Revision) -> bool {
        self.results.values().any(|kind| kind.applies_to(revision))
    }

    fn load() -> Self {
        let mut catalog = Self::default();
        for (_, text) in DOCUMENTS {
            catalog.add_document(
                serde_json::from_str(text).expect("embedded schemas are well formed"),
            );
        }
        catalog
    }

    fn add_document(&mut self, document: Document) {
        for (name, method) in document.methods {
            if let Some(result) = method.result {
                let entry = Entry::new(method.span, result);
                self.complete.insert(name.clone(), entry);
            }
            let entry = Entry::new(method.span, method.params);
            self.params.insert(name, entry);
        }
        self.results.extend(build_entries(document.results));
        self.augmented.extend(build_entries(document.augmented));
        self.errors.extend(build_entries(document.errors));
        self.definitions.extend(document.definitions);
    }
}

/// One schema, across the revisions that have it.
pub(super) struct Entry {
    span: RevisionRange,
    source: Value,
    validators: [OnceLock<Validator>; Revision::ALL.len()],
}

impl Entry {
    pub(super) fn applies_to(&self, revision: Revision) -> bool {
        self.span.contains(revision)
    }

    pub(super) fn schema(&self, revision: Revision) -> Option<Value> {
        self.applies_to(revision).then(|| self.resolve(revision))
    }

    pub(super) fn find_violations(&self, revision: Revision, value: &Value) -> Vec<Violation> {
        if !self.applies_to(revision) {
            return Vec::new();
        }
        let validator = self.validators[revision as usize].get_or_init(|| {
            jsonschema::options()
                .offline()
                .should_validate_formats(false)
                .build(&self.resolve(revision))
                .expect("embedded schemas compile")
        });
        if validator.is_valid(value) {
            return Vec::new();
        }
        let step_count = cost::measure_size(value).unwrap_or(usize::MAX);
        violation::describe_errors(&violation::collect_errors(validator, value, step_count))
    }

    fn new(span: RevisionRange, source: Value) -> Self {
        Self {
            span,
            source,
            validators: Default::default(),
        }
    }

    fn resolve(&self, revision: Revision) -> Value {
        let definitions = &CATALOG.definitions;
        Resolver {
            revision,
            definitions,
        }
        .resolve(&self.source)
    }
}

fn build_entries<K>(schemas: HashMap<K, Value>) -> impl Iterator<Item = (K, Entry)> {
    schemas
        .into_iter()
        .map(|(key, schema)| (key, Entry::new(RevisionRange::from_schema(&schema), schema)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    methods: HashMap<String, Method>,
    results: HashMap<String, Value>,
    augmented: HashMap<String, Value>,
    errors: HashMap<i64, Value>,
    #[serde(rename = "$defs")]
    definitions: Map<String, Value>,
}

#[derive(Deserialize)]
struct Method {
    #[serde(flatten)]
    span: RevisionRange,
    params: Value,
    result: Option<Value>,
}

const DOCUMENTS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/protocol_schemas.rs"));

/// Whether `word` is a member name or a constant in the schemas of any revision.
pub(crate) fn is_protocol_term(word: &str) -> bool {
    let quoted = format!("\"{word}\"");
    DOCUMENTS.iter().any(|(_, text)| text.contains(&quoted))
}
