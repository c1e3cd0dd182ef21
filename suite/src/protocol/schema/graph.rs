//! The graph of subschemas of a target's schema, with all references resolved.

use std::ptr;

use foldhash::HashMap;
use jsonschema::ValidationOptions;
use jsonschema::paths::Location;
use referencing::{Draft, Registry, Resolver, Retrieve, Uri, uri};
use serde_json::{Map, Value};

use super::number::Comparisons;
use super::pattern::{self, Pattern};
use super::violation::{MAX_MESSAGE_CHARS, describe_value};
use super::{SchemaProblem, Violation, cost};
use crate::protocol::json::truncate_chars;

const MAX_SUBSCHEMAS: usize = 20_000;
const MAX_PATTERNS: usize = 256;
const MAX_DYNAMIC_LINKS: usize = 20_000;

/// The base URI of a schema that declares none.
const BASE_URI: &str = "json-schema:///";

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub patterns: Vec<Pattern>,
}

/// A subschema. Its lists hold indices into the graph.
#[derive(Default)]
pub(super) struct Node {
    /// The step count of its own keywords, independent of the value.
    pub step_count: usize,
    pub compares_items: bool,
    pub comparisons: Comparisons,
    /// How many times its subschemas may run: each `unevaluated*` keyword adds one pass.
    pub pass_count: usize,
    /// Subschemas of the same value.
    pub in_place: Vec<usize>,
    pub items: Vec<usize>,
    pub properties: HashMap<String, usize>,
    pub any_member: Vec<usize>,
    /// Subschemas of the members that `properties` does not name.
    pub other_members: Vec<usize>,
    pub names: Vec<usize>,
    pub patterns: Vec<usize>,
    pub name_patterns: Vec<usize>,
}

impl Graph {
    pub(super) const ROOT: usize = 0;

    pub(super) fn build(
        schema: &Value,
        draft: Draft,
        options: &ValidationOptions<'_>,
    ) -> Result<Self, SchemaProblem> {
        let resource = draft.create_resource_ref(schema);
        let registry = Registry::new()
            .retriever(NoRetrieval)
            .draft(draft)
            .add(BASE_URI, resource)
            .and_then(|registry| registry.prepare())?;
        let resolver = registry.resolver(uri::from_str(BASE_URI)?);
        let mut builder = Builder {
            root: schema,
            options,
            graph: Self::default(),
            indices: HashMap::default(),
            patterns: HashMap::default(),
            pending: Vec::new(),
            dynamic_anchors: Vec::new(),
            dynamic_refs: Vec::new(),
        };
        builder.add_child(schema, &resolver, draft)?;
        builder.finish()
    }

    /// Whether a pattern has a word boundary and the `regex` engine can run all patterns. Only
    /// that engine gives `\b` the meaning that it has in ECMA-262.
    pub(super) fn needs_linear_engine(&self) -> bool {
        self.patterns.iter().any(Pattern::has_word_boundary)
            && self.patterns.iter().all(Pattern::is_regular)
    }
}

/// A subschema whose keywords are yet to be read.
struct PendingSubschema<'a> {
    index: usize,
    keywords: &'a Map<String, Value>,
    resolver: Resolver<'a>,
    draft: Draft,
}

struct Builder<'a> {
    root: &'a Value,
    options: &'a ValidationOptions<'a>,
    graph: Graph,
    indices: HashMap<*const Value, usize>,
    patterns: HashMap<&'a str, usize>,
    pending: Vec<PendingSubschema<'a>>,
    dynamic_anchors: Vec<usize>,
    dynamic_refs: Vec<usize>,
}

impl<'a> Builder<'a> {
    fn finish(mut self) -> Result<Graph, SchemaProblem> {
        while let Some(pending) = self.pending.pop() {
            let mut node = Node::new();
            for (keyword, value) in pending.keywords {
                self.read_keyword(&mut node, keyword, value, &pending)?;
            }
            self.graph.nodes[pending.index] = node;
        }
        if self.dynamic_refs.len() * self.dynamic_anchors.len() > MAX_DYNAMIC_LINKS {
            return Err(SchemaProblem::beyond_limits("too many dynamic references"));
        }
        // The target of a dynamic reference is known only during validation, so link it to every
        // anchor.
        for index in self.dynamic_refs {
            let targets = &mut self.graph.nodes[index].in_place;
            targets.extend(&self.dynamic_anchors);
            targets.sort_unstable();
            targets.dedup();
        }
        Ok(self.graph)
    }

    fn read_keyword(
        &mut self,
        node: &mut Node,
        keyword: &str,
        value: &'a Value,
        parent: &PendingSubschema<'a>,
    ) -> Result<(), SchemaProblem> {
        let members = || value.as_object().into_iter().flatten();
        let named_schemas = || members().map(|(_, schema)| schema);
        let listed_schemas = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        if keyword.starts_with("unevaluated") {
            node.pass_count += 1;
        }
        node.comparisons.add_keyword(keyword, value);
        match keyword {
            "$ref" => node
                .in_place
                .extend(self.resolve_reference(keyword, value, parent)?),
            "$dynamicRef" | "$recursiveRef" => {
                node.in_place
                    .extend(self.resolve_reference(keyword, value, parent)?);
                self.dynamic_refs.push(parent.index);
            }
            "$dynamicAnchor" | "$recursiveAnchor" => self.dynamic_anchors.push(parent.index),
            "$defs" | "definitions" => drop(self.add_children(named_schemas(), parent)?),
            "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => {
                node.in_place
                    .extend(self.add_children(listed_schemas, parent)?);
            }
            "dependentSchemas" | "dependencies" => {
                node.in_place
                    .extend(self.add_children(named_schemas(), parent)?);
            }
            "items" | "prefixItems" | "additionalItems" | "contains" | "unevaluatedItems" => {
                node.items
                    .extend(self.add_children(listed_schemas, parent)?);
            }
            "properties" => {
                let names = members().map(|(name, _)| name.clone());
                node.properties = names
                    .zip(self.add_children(named_schemas(), parent)?)
                    .collect();
                node.step_count += node.properties.len() / 16;
            }
            "patternProperties" => {
                node.any_member
                    .extend(self.add_children(named_schemas(), parent)?);
                for (source, location_value) in members() {
                    node.name_patterns
                        .push(self.intern_pattern(source, location_value)?);
                }
            }
            "additionalProperties" | "unevaluatedProperties" => {
                node.other_members
                    .extend(self.add_children(listed_schemas, parent)?);
            }
            "propertyNames" => node.names = self.add_children(listed_schemas, parent)?,
            "pattern" => {
                let compiled = value
                    .as_str()
                    .map(|source| self.intern_pattern(source, value));
                node.patterns.extend(compiled.transpose()?);
            }
            "uniqueItems" => node.compares_items = true,
            "enum" | "const" | "required" | "dependentRequired" => {
                node.step_count += cost::measure_size(value).unwrap_or_default() / 16;
            }
            _ => {}
        }
        Ok(())
    }

    fn add_children(
        &mut self,
        schemas: impl IntoIterator<Item = &'a Value>,
        parent: &PendingSubschema<'a>,
    ) -> Result<Vec<usize>, SchemaProblem> {
        schemas
            .into_iter()
            .map(|schema| self.add_child(schema, &parent.resolver, parent.draft.detect(schema)))
            .collect()
    }

    fn add_child(
        &mut self,
        schema: &'a Value,
        parent: &Resolver<'a>,
        draft: Draft,
    ) -> Result<usize, SchemaProblem> {
        let resolver = parent.in_subresource(draft.create_resource_ref(schema))?;
        self.intern_subschema(schema, resolver, draft)
    }

    fn resolve_reference(
        &mut self,
        keyword: &str,
        reference: &'a Value,
        parent: &PendingSubschema<'a>,
    ) -> Result<Option<usize>, SchemaProblem> {
        use referencing::Error::{
            InvalidAnchor, InvalidArrayIndex, NoSuchAnchor, PointerToNowhere,
        };
        let Some(text) = reference.as_str() else {
            return Ok(None);
        };
        match parent.resolver.lookup(text) {
            Ok(resolved) => {
                let (schema, resolver, draft) = resolved.into_inner();
                self.intern_subschema(schema, resolver, draft).map(Some)
            }
            Err(
                PointerToNowhere { .. }
                | InvalidArrayIndex { .. }
                | NoSuchAnchor { .. }
                | InvalidAnchor { .. },
            ) => {
                let message = format!("{} resolves to nothing", describe_value(reference));
                let violation = self.build_violation(reference, keyword, message);
                Err(SchemaProblem::DanglingRef(violation))
            }
            Err(other) => Err(other.into()),
        }
    }

    fn intern_subschema(
        &mut self,
        schema: &'a Value,
        resolver: Resolver<'a>,
        draft: Draft,
    ) -> Result<usize, SchemaProblem> {
        let next_index = self.graph.nodes.len();
        let index = *self
            .indices
            .entry(ptr::from_ref(schema))
            .or_insert(next_index);
        if index == MAX_SUBSCHEMAS {
            return Err(SchemaProblem::beyond_limits(format!(
                "more than {MAX_SUBSCHEMAS} subschemas"
            )));
        }
        if index == next_index {
            self.graph.nodes.push(Node::new());
            self.pending
                .extend(schema.as_object().map(|keywords| PendingSubschema {
                    index,
                    keywords,
                    resolver,
                    draft,
                }));
        }
        Ok(index)
    }

    fn intern_pattern(
        &mut self,
        source: &'a str,
        location_value: &Value,
    ) -> Result<usize, SchemaProblem> {
        if let Some(&index) = self.patterns.get(source) {
            return Ok(index);
        }
        let index = self.graph.patterns.len();
        if index == MAX_PATTERNS {
            return Err(SchemaProblem::beyond_limits(format!(
                "more than {MAX_PATTERNS} patterns"
            )));
        }
        let Some(compiled) = Pattern::compile(source, self.options) else {
            let quoted = describe_value(&Value::from(source));
            return Err(if pattern::is_unbalanced(source) {
                let message = format!("expected a regular expression, got {quoted}");
                SchemaProblem::Invalid(self.build_violation(location_value, "pattern", message))
            } else {
                SchemaProblem::beyond_limits(format!("a pattern that we cannot run: {quoted}"))
            });
        };
        self.graph.patterns.push(compiled);
        self.patterns.insert(source, index);
        Ok(index)
    }

    fn build_violation(&self, location_value: &Value, keyword: &str, message: String) -> Violation {
        let mut pointer = Location::new();
        for segment in find_path_to(location_value, self.root)
            .unwrap_or_default()
            .iter()
            .rev()
        {
            pointer = pointer.join(segment);
        }
        Violation {
            pointer: pointer.to_string(),
            keyword: keyword.to_owned(),
            message,
        }
    }
}

impl Node {
    fn new() -> Self {
        Self {
            step_count: 1,
            pass_count: 1,
            ..Self::default()
        }
    }
}

/// Returns the keys and indices on the path from `root` to `location_value`, in reverse order.
fn find_path_to(location_value: &Value, root: &Value) -> Option<Vec<String>> {
    let search_child = |segment: &dyn ToString, child| {
        let mut segments = find_path_to(location_value, child)?;
        segments.push(segment.to_string());
        Some(segments)
    };
    match root {
        _ if ptr::eq(location_value, root) => Some(Vec::new()),
        Value::Array(items) => (0..)
            .zip(items)
            .find_map(|(index, item)| search_child(&index, item)),
        Value::Object(members) => members
            .iter()
            .find_map(|(name, item)| search_child(name, item)),
        _ => None,
    }
}

impl From<referencing::Error> for SchemaProblem {
    fn from(error: referencing::Error) -> Self {
        match error {
            referencing::Error::Unretrievable { uri, .. } => Self::RemoteRef(truncate_chars(
                uri.trim_start_matches(BASE_URI),
                MAX_MESSAGE_CHARS,
            )),
            referencing::Error::UnknownSpecification { specification } => {
                Self::UnknownDialect(truncate_chars(&specification, MAX_MESSAGE_CHARS))
            }
            other => Self::beyond_limits(other),
        }
    }
}

struct NoRetrieval;

impl Retrieve for NoRetrieval {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Err("references are never fetched".into())
    }
}
