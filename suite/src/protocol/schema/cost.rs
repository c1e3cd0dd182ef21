//! An upper bound on the work of validating a value, found before the validator runs.
//!
//! The validator cannot be interrupted. The value is therefore first traversed along every
//! subschema that could apply, with a step and depth budget, and validated only if the traversal
//! stays within it.

use serde_json::{Map, Value};

use super::graph::{Graph, Node};

pub(super) const BYTES_PER_STEP: usize = 32;
/// The deepest nesting of a schema or a value that we validate.
pub(super) const MAX_NESTING: usize = 128;
/// The most subschemas that may be entered at once; each takes stack in the validator.
const MAX_DEPTH: usize = 400;
const BASE_BUDGET: usize = 400_000;
const BUDGET_PER_SIZE: usize = 32;

/// Returns the step count of one traversal of `value`, or `None` if it nests beyond
/// [`MAX_NESTING`].
pub(super) fn measure_size(value: &Value) -> Option<usize> {
    measure_size_within(value, MAX_NESTING)
}

/// The steps that deciding `value` may take; `None` where they exceed the budget for its size, or
/// where the validator's answer could differ from that of JSON Schema.
pub(super) fn estimate_validation_steps(graph: &Graph, value: &Value) -> Option<usize> {
    CostEstimator::new(graph, measure_size(value)?, false).run(value)
}

/// Like [`estimate_validation_steps`], but for collecting errors, each of which may copy its value.
pub(super) fn estimate_error_steps(graph: &Graph, value: &Value) -> Option<usize> {
    CostEstimator::new(graph, measure_size(value)?, true).run(value)
}

/// Whether every subschema stays within the budget on `null`, which excludes reference cycles and
/// exponential expansion.
pub(super) fn is_bounded(graph: &Graph) -> bool {
    let mut estimator = CostEstimator::new(graph, graph.nodes.len(), false);
    (0..graph.nodes.len()).all(|node| estimator.visit(node, &Value::Null, 0).is_some())
}

fn measure_size_within(value: &Value, remaining_depth: usize) -> Option<usize> {
    let measure_child = |child| measure_size_within(child, remaining_depth.checked_sub(1)?);
    let contents = match value {
        Value::String(text) => text.len() / BYTES_PER_STEP,
        Value::Array(items) => items.iter().map(measure_child).sum::<Option<_>>()?,
        Value::Object(members) => members
            .iter()
            .map(|(name, member)| Some(name.len() / BYTES_PER_STEP + measure_child(member)?))
            .sum::<Option<_>>()?,
        _ => 0,
    };
    Some(1 + contents)
}

struct CostEstimator<'a> {
    graph: &'a Graph,
    remaining_steps: usize,
    copies_values: bool,
    uses_linear_engine: bool,
}

impl<'a> CostEstimator<'a> {
    fn new(graph: &'a Graph, size: usize, copies_values: bool) -> Self {
        Self {
            graph,
            remaining_steps: BASE_BUDGET + size.saturating_mul(BUDGET_PER_SIZE),
            copies_values,
            uses_linear_engine: graph.needs_linear_engine(),
        }
    }

    fn run(mut self, value: &Value) -> Option<usize> {
        let budget = self.remaining_steps;
        self.visit(Graph::ROOT, value, 0)?;
        Some(budget - self.remaining_steps)
    }

    fn consume_steps(&mut self, steps: usize) -> Option<()> {
        self.remaining_steps = self.remaining_steps.checked_sub(steps)?;
        Some(())
    }

    fn visit(&mut self, index: usize, value: &Value, depth: usize) -> Option<()> {
        let node = self.graph.nodes.get(index).filter(|_| depth < MAX_DEPTH)?;
        self.consume_steps(node.step_count)?;
        if self.copies_values || node.compares_items || node.comparisons.scans_value() {
            self.consume_steps(measure_size(value)?)?;
        }
        node.comparisons.can_decide(value).then_some(())?;
        (0..node.pass_count).try_for_each(|_| self.apply_subschemas(node, value, depth))
    }

    fn apply_subschemas(&mut self, node: &Node, value: &Value, depth: usize) -> Option<()> {
        self.visit_all(&node.in_place, value, depth)?;
        match value {
            Value::String(text) => self.visit_text(&node.patterns, text),
            Value::Array(items) if !node.items.is_empty() => items
                .iter()
                .try_for_each(|item| self.visit_all(&node.items, item, depth)),
            Value::Object(members) => self.visit_members(node, members, depth),
            _ => Some(()),
        }
    }

    fn visit_all(&mut self, nodes: &[usize], value: &Value, depth: usize) -> Option<()> {
        nodes
            .iter()
            .try_for_each(|&node| self.visit(node, value, depth + 1))
    }

    fn visit_members(
        &mut self,
        node: &Node,
        members: &Map<String, Value>,
        depth: usize,
    ) -> Option<()> {
        self.consume_steps(members.len() / 4)?;
        for (name, member) in members {
            self.visit_text(&node.name_patterns, name)?;
            if !node.names.is_empty() {
                self.visit_all(&node.names, &Value::from(name.as_str()), depth)?;
            }
            self.visit_all(&node.any_member, member, depth)?;
            match node.properties.get(name) {
                Some(&property) => self.visit(property, member, depth + 1)?,
                None => self.visit_all(&node.other_members, member, depth)?,
            }
        }
        Some(())
    }

    fn visit_text(&mut self, patterns: &[usize], text: &str) -> Option<()> {
        self.consume_steps(text.len() / (4 * BYTES_PER_STEP) + patterns.len())?;
        for &index in patterns {
            let pattern = self.graph.patterns.get(index)?;
            self.consume_steps(pattern.estimate_steps(text.len()))?;
            (self.uses_linear_engine || pattern.is_decidable(text)).then_some(())?;
        }
        Some(())
    }
}
