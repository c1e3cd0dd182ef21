//! A schema as a graph of what to build, with references and combinators resolved.

use serde_json::Value;

use super::number::NumberGenerator;
use super::text::StringGenerator;

pub(super) type NodeId = usize;

#[derive(Default)]
pub(super) struct Graph {
    /// The alternatives of each node, in ascending order of `height`.
    pub nodes: Vec<Vec<Shape>>,
}

/// One alternative, of one type.
pub(super) struct Shape {
    pub value_type: ValueType,
    /// The only allowed values, from `const` and `enum`.
    pub options: Option<Vec<Value>>,
    /// From `examples` and `default`.
    pub hints: Vec<Value>,
    /// The minimum nesting depth of a value.
    pub height: usize,
}

pub(super) enum ValueType {
    Any,
    Null,
    Boolean,
    Number(NumberGenerator),
    Text(StringGenerator),
    Array(Items),
    Object(Members),
}

pub(super) struct Items {
    pub prefix: Vec<NodeId>,
    pub rest: NodeId,
    /// The node that some items must match, and their minimum count.
    pub contains: Option<(NodeId, usize)>,
    pub min: usize,
    pub max: Option<usize>,
    pub unique: bool,
}

pub(super) struct Members {
    pub named: Vec<Member>,
    /// The names and values of members that the schema allows without naming them.
    pub additional: Vec<(NodeId, NodeId)>,
    /// The keyword that forbids members of other names.
    pub closed_by: Option<&'static str>,
    /// Whether the schema describes its other members, as that of a map does.
    pub is_map: bool,
    pub min: usize,
    pub max: Option<usize>,
}

pub(super) struct Member {
    pub name: String,
    pub node: NodeId,
    pub required: bool,
    /// The members that must come with this one.
    pub dependencies: Vec<String>,
}

impl Graph {
    pub(super) const ROOT: NodeId = 0;

    pub(super) fn shapes(&self, node: NodeId) -> &[Shape] {
        self.nodes.get(node).map_or(&[], Vec::as_slice)
    }

    /// The alternative that a value most likely came from.
    pub(super) fn find_shape(&self, node: NodeId, value: &Value) -> Option<&Shape> {
        let shapes = self.shapes(node);
        let matching = || shapes.iter().filter(|shape| shape.value_type.admits(value));
        matching()
            .find(|shape| self.matches_discriminators(shape, value))
            .or_else(|| matching().next())
    }

    fn matches_discriminators(&self, shape: &Shape, value: &Value) -> bool {
        let ValueType::Object(members) = &shape.value_type else {
            return shape.allows_option(value);
        };
        members.named.iter().all(|member| {
            value
                .get(&member.name)
                .map_or(!member.required, |member_value| {
                    let shapes = self.shapes(member.node);
                    shapes.iter().any(|shape| shape.allows_option(member_value))
                })
        })
    }
}

impl Shape {
    fn allows_option(&self, value: &Value) -> bool {
        self.options
            .as_ref()
            .is_none_or(|options| options.contains(value))
    }
}

impl ValueType {
    /// Whether `value` has this type.
    pub(super) fn admits(&self, value: &Value) -> bool {
        match self {
            Self::Any => true,
            Self::Null => value.is_null(),
            Self::Boolean => value.is_boolean(),
            Self::Number(_) => value.is_number(),
            Self::Text(_) => value.is_string(),
            Self::Array(_) => value.is_array(),
            Self::Object(_) => value.is_object(),
        }
    }

    /// The nodes for which every value of this type needs a child value.
    pub(super) fn required_nodes(&self) -> Vec<NodeId> {
        match self {
            Self::Array(items) => (0..items.min.min(items.prefix.len() + 1))
                .map(|index| items.node_at(index))
                .collect(),
            Self::Object(members) => {
                let required = members.named.iter().filter(|member| member.required);
                required.map(|member| member.node).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Items {
    pub(super) fn node_at(&self, index: usize) -> NodeId {
        match (index.checked_sub(self.prefix.len()), self.contains) {
            (None, _) => self.prefix[index],
            (Some(offset), Some((node, count))) if offset < count => node,
            _ => self.rest,
        }
    }
}

impl Members {
    pub(super) fn find(&self, name: &str) -> Option<&Member> {
        self.named.iter().find(|member| member.name == name)
    }

    pub(super) fn node_for_member(&self, name: &str) -> Option<NodeId> {
        let other = || self.additional.first().map(|&(_, node)| node);
        self.find(name).map(|member| member.node).or_else(other)
    }
}
