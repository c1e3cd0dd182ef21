//! Compiles a JSON Schema, 2020-12 or draft-07, into a graph of shapes.

mod conjunction;
mod union;

use std::collections::{HashMap, HashSet};
use std::ptr;

use serde_json::Value;

use self::union::Resolver;
use super::number::NumberGenerator;
use super::shape::{Graph, Items, Member, Members, NodeId, Shape, ValueType};
use super::text::StringGenerator;
use crate::protocol::json;

pub(super) use self::conjunction::Conjunction;

/// Nodes beyond this count admit no value, which bounds the work on any schema.
const MAX_NODES: usize = 20_000;
/// Values that must nest deeper than this are not built.
const MAX_HEIGHT: usize = 24;

pub(super) fn compile_graph(schema: &Value) -> Graph {
    let mut compiler = Compiler {
        resolver: Resolver::new(schema),
        specs: Vec::new(),
        node_ids: HashMap::new(),
    };
    compiler.intern_node(NodeSpec::from_schemas(vec![schema]));
    let mut graph = Graph::default();
    while let Some(spec) = compiler.specs.get(graph.nodes.len()).cloned() {
        graph.nodes.push(compiler.compile_shapes(&spec));
    }
    compute_heights(&mut graph);
    graph
}

#[derive(Clone)]
struct NodeSpec<'a> {
    conjunction: Conjunction<'a>,
    role: NodeRole<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NodeRole<'a> {
    /// A value, with the name of its member if it has one.
    Value(&'a str),
    /// A member's name, with the pattern that it matches if there is one.
    Name(Option<&'a str>),
}

/// Identifies a [`Conjunction`] by the addresses of its schemas.
type Addresses = [Vec<*const Value>; 2];

struct Compiler<'a> {
    resolver: Resolver<'a>,
    specs: Vec<NodeSpec<'a>>,
    node_ids: HashMap<(Addresses, NodeRole<'a>), NodeId>,
}

impl<'a> NodeSpec<'a> {
    fn from_schemas(schemas: Vec<&'a Value>) -> Self {
        Self {
            conjunction: Conjunction::from_schemas(schemas),
            role: NodeRole::Value(""),
        }
    }
}

impl<'a> Compiler<'a> {
    fn intern_node(&mut self, spec: NodeSpec<'a>) -> NodeId {
        let addresses = [&spec.conjunction.satisfied, &spec.conjunction.negated]
            .map(|schemas| schemas.iter().copied().map(ptr::from_ref).collect());
        *self
            .node_ids
            .entry((addresses, spec.role))
            .or_insert_with(|| {
                if self.specs.len() == MAX_NODES {
                    return MAX_NODES;
                }
                self.specs.push(spec);
                self.specs.len() - 1
            })
    }

    fn compile_shapes(&mut self, spec: &NodeSpec<'a>) -> Vec<Shape> {
        let mut shapes = Vec::new();
        for conjunction in self.resolver.list_alternatives(&spec.conjunction) {
            for form in self.compile_types(&conjunction, spec.role) {
                let mut options = conjunction.options();
                if let Some(options) = &mut options {
                    options.retain(|option| form.admits(option));
                }
                if options.as_ref().is_some_and(Vec::is_empty) {
                    continue;
                }
                let is_address = matches!(&form, ValueType::Text(texts) if texts.is_address());
                let hints = conjunction
                    .hints()
                    .filter(|hint| form.admits(hint) && !is_address);
                shapes.push(Shape {
                    hints: hints.cloned().collect(),
                    value_type: form,
                    options,
                    height: usize::MAX,
                });
            }
        }
        shapes
    }

    fn compile_types(&mut self, conjunction: &Conjunction<'a>, role: NodeRole) -> Vec<ValueType> {
        let name = match role {
            NodeRole::Name(pattern) => {
                return vec![ValueType::Text(StringGenerator::new(
                    conjunction,
                    "",
                    pattern,
                ))];
            }
            NodeRole::Value(name) => name,
        };
        let types = conjunction.types();
        if types.is_empty() && conjunction.keyword_values("type").next().is_none() {
            return vec![ValueType::Any];
        }
        let form = |kind| match kind {
            "object" => ValueType::Object(self.compile_members(conjunction)),
            "array" => ValueType::Array(self.compile_items(conjunction)),
            "string" => ValueType::Text(StringGenerator::new(conjunction, name, None)),
            "number" | "integer" => {
                ValueType::Number(NumberGenerator::new(conjunction, kind == "integer"))
            }
            "boolean" => ValueType::Boolean,
            _ => ValueType::Null,
        };
        types.into_iter().map(form).collect()
    }

    fn compile_items(&mut self, conjunction: &Conjunction<'a>) -> Items {
        let layouts: Vec<_> = conjunction
            .satisfied
            .iter()
            .copied()
            .map(array_layout)
            .collect();
        let schemas_at = |index: usize| -> Vec<&'a Value> {
            let schemas = layouts.iter();
            schemas
                .filter_map(|(prefix, rest)| prefix.get(index).or(*rest))
                .collect()
        };
        let length = layouts.iter().map(|(prefix, _)| prefix.len()).max();
        let length = length.unwrap_or(0);
        let contains = conjunction.keyword_values("contains").next().map(|schema| {
            let node = self.intern_node(NodeSpec::from_schemas(
                [schemas_at(length), vec![schema]].concat(),
            ));
            (node, conjunction.upper_bound("minContains").unwrap_or(1))
        });
        let contained = contains.map_or(0, |(_, count)| length.saturating_add(count));
        Items {
            prefix: (0..length)
                .map(|index| self.intern_node(NodeSpec::from_schemas(schemas_at(index))))
                .collect(),
            rest: self.intern_node(NodeSpec::from_schemas(schemas_at(length))),
            contains,
            min: conjunction.lower_bound("minItems").max(contained),
            max: conjunction.upper_bound("maxItems"),
            unique: conjunction
                .keyword_values("uniqueItems")
                .any(|unique| unique == true),
        }
    }

    fn compile_members(&mut self, conjunction: &Conjunction<'a>) -> Members {
        let required: Vec<_> = conjunction
            .keyword_values("required")
            .flat_map(iter_strings)
            .collect();
        let is_required: HashSet<_> = required.iter().copied().collect();
        let declared = conjunction
            .entries("properties")
            .map(|(name, _)| name.as_str());
        let mut seen = HashSet::new();
        let named = declared
            .chain(required)
            .filter(|name| seen.insert(*name) && !conjunction.forbids(name))
            .map(|name| self.compile_member(conjunction, name, is_required.contains(name)))
            .collect();
        let closed_by = ["additionalProperties", "unevaluatedProperties"]
            .into_iter()
            .find(|keyword| {
                conjunction
                    .keyword_values(keyword)
                    .any(|schema| schema == false)
            });
        let mut others: Vec<_> = conjunction
            .entries("patternProperties")
            .map(|(pattern, schema)| {
                self.compile_additional_member(conjunction, Some(pattern), vec![schema])
            })
            .collect();
        let is_map = !others.is_empty()
            || conjunction
                .keyword_values("additionalProperties")
                .any(Value::is_object);
        if closed_by.is_none() {
            others.push(self.compile_additional_member(
                conjunction,
                None,
                conjunction.keyword_values("additionalProperties").collect(),
            ));
        }
        Members {
            named,
            additional: others,
            closed_by,
            is_map,
            min: conjunction.lower_bound("minProperties"),
            max: conjunction.upper_bound("maxProperties"),
        }
    }

    fn compile_member(
        &mut self,
        conjunction: &Conjunction<'a>,
        name: &'a str,
        required: bool,
    ) -> Member {
        let dependencies = conjunction
            .keyword_values("dependentRequired")
            .chain(conjunction.keyword_values("dependencies"));
        Member {
            name: name.to_owned(),
            node: self.intern_node(NodeSpec {
                conjunction: conjunction.for_member(name),
                role: NodeRole::Value(name),
            }),
            required,
            dependencies: dependencies
                .flat_map(|dependencies| iter_strings(&dependencies[name]))
                .map(str::to_owned)
                .collect(),
        }
    }

    fn compile_additional_member(
        &mut self,
        conjunction: &Conjunction<'a>,
        pattern: Option<&'a str>,
        schemas: Vec<&'a Value>,
    ) -> (NodeId, NodeId) {
        let names = self.intern_node(NodeSpec {
            conjunction: Conjunction::from_schemas(
                conjunction.keyword_values("propertyNames").collect(),
            ),
            role: NodeRole::Name(pattern),
        });
        (names, self.intern_node(NodeSpec::from_schemas(schemas)))
    }
}

/// Returns the schemas of an array's prefix items and of its remaining items, in either dialect.
fn array_layout(schema: &Value) -> (&[Value], Option<&Value>) {
    match schema.get("items") {
        Some(Value::Array(prefix)) => (prefix, schema.get("additionalItems")),
        rest => (json::items(&schema["prefixItems"]), rest),
    }
}

fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    json::items(list).iter().filter_map(Value::as_str)
}

/// Computes the minimum nesting height of each shape, and removes shapes that have no finite value.
fn compute_heights(graph: &mut Graph) {
    let mut is_finite = vec![false; graph.nodes.len()];
    for height in 0..MAX_HEIGHT {
        let unranked = graph.nodes.iter_mut().flatten();
        for shape in unranked.filter(|shape| shape.height == usize::MAX) {
            let required = shape.value_type.required_nodes();
            if required
                .iter()
                .all(|&node| is_finite.get(node) == Some(&true))
            {
                shape.height = height;
            }
        }
        for (is_finite, shapes) in is_finite.iter_mut().zip(&graph.nodes) {
            *is_finite = shapes.iter().any(|shape| shape.height <= height);
        }
    }
    for shapes in &mut graph.nodes {
        shapes.retain(|shape| shape.height != usize::MAX);
        shapes.sort_by_key(|shape| shape.height);
    }
}
