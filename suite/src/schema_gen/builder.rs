//! Builds a value that follows a graph of shapes.

use serde_json::{Map, Value, json};

use super::Choices;
use super::number::NumberGenerator;
use super::shape::{Graph, Items, Members, NodeId, Shape, ValueType};
use super::text;

/// Beyond this depth, or after `OPTIONAL_VALUE_BUDGET` values, only required values are built.
const MAX_OPTIONAL_DEPTH: usize = 8;
const MAX_FULLEST_DEPTH: usize = 4;
const OPTIONAL_VALUE_BUDGET: usize = 400;
/// Generation fails if the schema requires more values than this.
const MAX_VALUES: usize = 20_000;
const MAX_DEPTH: usize = 48;
/// Deep enough to stress recursion, but within the limits of common parsers.
const DEEP_NESTING: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueMode {
    Simplest,
    Fullest,
    Random,
}

pub(super) struct ValueBuilder<'a, 'b> {
    graph: &'a Graph,
    mode: ValueMode,
    choices: &'a mut Choices<'b>,
    depth: usize,
    value_count: usize,
    /// Selects among the default values, so that unique items differ.
    variant_index: usize,
}

/// Generates an arbitrary JSON value.
pub(crate) fn generate_arbitrary_value(choices: &mut Choices) -> Value {
    generate_unconstrained(choices, 0)
}

/// Returns the boundary values of `node`. Some may be invalid.
pub(super) fn list_boundary_values(graph: &Graph, node: NodeId) -> Vec<Value> {
    let mut values: Vec<Value> = Vec::new();
    for value in graph
        .shapes(node)
        .iter()
        .flat_map(|shape| list_shape_boundaries(graph, shape))
    {
        if values.len() < 100 && !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

/// Builds an array of `length` default items, distinct if `items.unique` is set.
pub(super) fn build_simplest_array(graph: &Graph, items: &Items, length: usize) -> Option<Value> {
    ValueBuilder::new(graph, ValueMode::Simplest, &mut Choices::from_bytes(&[]))
        .build_items(items, length)
}

impl<'a, 'b> ValueBuilder<'a, 'b> {
    pub(super) fn new(graph: &'a Graph, mode: ValueMode, choices: &'a mut Choices<'b>) -> Self {
        Self {
            graph,
            mode,
            choices,
            depth: 0,
            value_count: 0,
            variant_index: 0,
        }
    }

    pub(super) fn build_node(&mut self, node: NodeId) -> Option<Value> {
        let shapes = self.graph.shapes(node);
        let shape = match shapes {
            [first, ..] if self.is_budget_exhausted() => first,
            // `null` exercises a tool least, so prefer another alternative.
            [first, second, ..]
                if matches!(first.value_type, ValueType::Null)
                    && self.mode != ValueMode::Random =>
            {
                self.choices.one_of([second, first])
            }
            _ => self.choices.pick(shapes)?,
        };
        self.value_count += 1;
        if self.value_count > MAX_VALUES || self.depth > MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let value = self.build_shape(shape);
        self.depth -= 1;
        value
    }

    fn is_budget_exhausted(&self) -> bool {
        let limit = match self.mode {
            ValueMode::Random => MAX_OPTIONAL_DEPTH,
            _ => MAX_FULLEST_DEPTH,
        };
        self.depth > limit || self.value_count > OPTIONAL_VALUE_BUDGET
    }

    fn build_shape(&mut self, shape: &Shape) -> Option<Value> {
        if let Some(hint) = self.pick_hint(shape) {
            return Some(hint.clone());
        }
        if let Some(options) = &shape.options {
            let index = self.variant_index + self.choices.below(options.len());
            return options.get(index.checked_rem(options.len())?).cloned();
        }
        let is_random = self.mode == ValueMode::Random;
        Some(match &shape.value_type {
            ValueType::Null => Value::Null,
            ValueType::Boolean => (self.choices.one_in(2) ^ (self.variant_index % 2 == 1)).into(),
            ValueType::Any if is_random => generate_unconstrained(self.choices, self.depth),
            ValueType::Any => text::StringGenerator::default()
                .generate_default(self.variant_index, self.choices)
                .into(),
            ValueType::Number(numbers) if is_random => numbers.generate(self.choices),
            ValueType::Number(numbers) => {
                numbers.nearest_valid(1 + (self.variant_index + self.choices.below(4)) as i128)
            }
            ValueType::Text(texts) if is_random => texts.generate(self.choices).into(),
            ValueType::Text(texts) => texts
                .generate_default(self.variant_index, self.choices)
                .into(),
            ValueType::Array(items) => return self.build_array(items),
            ValueType::Object(members) => return self.build_object(members),
        })
    }

    fn pick_hint<'s>(&mut self, shape: &'s Shape) -> Option<&'s Value> {
        let first = shape.hints.get(self.variant_index)?;
        // An object's own example would hide which members are required and which optional.
        let must_be_built =
            |hint: &Value| hint.is_object() || hint.as_array().is_some_and(Vec::is_empty);
        match self.mode {
            ValueMode::Random if self.choices.one_in(6) => self.choices.pick(&shape.hints),
            ValueMode::Random => None,
            _ => (self.choices.one_in(2) == must_be_built(first)).then_some(first),
        }
    }

    fn build_array(&mut self, items: &Items) -> Option<Value> {
        let target_length = match self.mode {
            _ if self.is_budget_exhausted() => 0,
            ValueMode::Random => self.choices.size(OPTIONAL_VALUE_BUDGET),
            _ => items.prefix.len().max(1),
        };
        self.build_items(
            items,
            target_length
                .min(items.max.unwrap_or(target_length))
                .max(items.min),
        )
    }

    fn build_items(&mut self, items: &Items, length: usize) -> Option<Value> {
        let outer_variant_index = self.variant_index;
        let repeats = self.mode == ValueMode::Random && !items.unique && self.choices.one_in(4);
        let mut generated: Vec<Value> = Vec::new();
        for attempt in 0..length.saturating_mul(2).min(MAX_VALUES) {
            if generated.len() == length || self.value_count > MAX_VALUES {
                break;
            }
            self.variant_index = outer_variant_index + if items.unique { attempt } else { 0 };
            let node = items.node_at(generated.len());
            let item = match generated.last() {
                Some(last)
                    if repeats
                        && generated.len() < 40
                        && items.prefix.is_empty()
                        && self.depth < 4 =>
                {
                    Some(last.clone())
                }
                _ => self.build_node(node),
            };
            generated.extend(item.filter(|item| !items.unique || !generated.contains(item)));
        }
        self.variant_index = outer_variant_index;
        (generated.len() >= items.min.min(length)).then(|| generated.into())
    }

    fn build_object(&mut self, members: &Members) -> Option<Value> {
        let mut generated = Map::new();
        let mut remaining_optional = members.max.map_or(usize::MAX, |max| {
            max.saturating_sub(
                members
                    .named
                    .iter()
                    .filter(|member| member.required)
                    .count(),
            )
        });
        for member in &members.named {
            if member.required {
                generated.insert(member.name.clone(), self.build_node(member.node)?);
            } else if remaining_optional > 0
                && (generated.len() < members.min || self.should_add_optional())
            {
                remaining_optional -= 1;
                generated.extend(
                    self.build_node(member.node)
                        .map(|value| (member.name.clone(), value)),
                );
            }
        }
        for member in &members.named {
            for dependency in &member.dependencies {
                if generated.contains_key(&member.name) && !generated.contains_key(dependency) {
                    generated.insert(
                        dependency.clone(),
                        self.build_node(members.node_for_member(dependency)?)?,
                    );
                }
            }
        }
        self.add_additional_members(members, &mut generated);
        Some(generated.into())
    }

    fn should_add_optional(&mut self) -> bool {
        !self.is_budget_exhausted()
            && match self.mode {
                ValueMode::Simplest => false,
                ValueMode::Fullest => !self.choices.one_in(4),
                ValueMode::Random => self.choices.one_in(2),
            }
    }

    fn add_additional_members(&mut self, members: &Members, generated: &mut Map<String, Value>) {
        let is_open = members.is_map || members.named.is_empty() && self.depth > 1;
        let target_count = match self.mode {
            _ if self.is_budget_exhausted() => 0,
            ValueMode::Random if is_open => self.choices.size(20),
            ValueMode::Random => self.choices.one_in(16).into(),
            mode => (mode == ValueMode::Fullest && members.is_map).into(),
        };
        let outer_variant_index = self.variant_index;
        for index in 0..target_count
            .max(members.min.saturating_sub(generated.len()))
            .min(OPTIONAL_VALUE_BUDGET)
        {
            self.variant_index = outer_variant_index + index;
            let Some(&(names, values)) = self.choices.pick(&members.additional) else {
                break;
            };
            if let (Some(Value::String(name)), Some(value)) =
                (self.build_node(names), self.build_node(values))
                && members.find(&name).is_none()
            {
                generated.insert(name, value);
            }
        }
        self.variant_index = outer_variant_index;
    }
}

fn list_shape_boundaries(graph: &Graph, shape: &Shape) -> Vec<Value> {
    if let Some(options) = &shape.options {
        return options.iter().take(32).cloned().collect();
    }
    match &shape.value_type {
        ValueType::Null => vec![Value::Null],
        ValueType::Boolean => vec![true.into(), false.into()],
        ValueType::Number(numbers) => numbers.list_boundaries(),
        ValueType::Text(texts) => texts
            .list_boundaries()
            .into_iter()
            .map(Value::from)
            .collect(),
        ValueType::Array(items) => [items.min, 2, items.max.unwrap_or(usize::MAX).min(300)]
            .into_iter()
            .filter_map(|length| build_simplest_array(graph, items, length))
            .collect(),
        ValueType::Object(members) if members.named.is_empty() => {
            vec![
                json!({}),
                json!({"": null}),
                json!({"__proto__": {}}),
                json!({"a": build_nested(DEEP_NESTING)}),
            ]
        }
        ValueType::Object(_) => vec![json!({})],
        ValueType::Any => vec![
            Value::Null,
            json!(""),
            json!(0),
            json!(false),
            json!([]),
            json!({}),
            build_nested(DEEP_NESTING),
        ],
    }
}

fn generate_unconstrained(choices: &mut Choices, depth: usize) -> Value {
    let kinds = if depth < MAX_FULLEST_DEPTH { 9 } else { 6 };
    match choices.below(kinds) {
        0 | 1 => text::generate_string(choices).into(),
        2 | 3 => NumberGenerator::default().generate(choices),
        4 => Value::Null,
        5 => choices.one_in(2).into(),
        6 => (0..choices.below(4))
            .map(|_| generate_unconstrained(choices, depth + 1))
            .collect(),
        7 => (0..choices.below(4))
            .map(|_| {
                (
                    text::generate_string(choices),
                    generate_unconstrained(choices, depth + 1),
                )
            })
            .collect(),
        _ => build_nested(choices.size(DEEP_NESTING)),
    }
}

/// Builds alternating arrays and objects, nested `depth` levels deep.
fn build_nested(depth: usize) -> Value {
    (0..depth).fold(Value::Array(Vec::new()), |inner, level| match level % 2 {
        0 => Value::from_iter([("a", inner)]),
        _ => Value::Array(vec![inner]),
    })
}
