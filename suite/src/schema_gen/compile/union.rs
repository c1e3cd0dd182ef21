//! Flattens references and combinators into a bounded list of alternatives.

use std::collections::HashMap;
use std::ptr;

use fluent_uri::pct_enc::EStr;
use fluent_uri::pct_enc::encoder::Fragment;
use serde_json::Value;

use super::Conjunction;
use crate::protocol::json;

const MAX_ALTERNATIVES: usize = 64;
const MAX_DEPTH: usize = 48;
/// The step limit for a whole schema, which bounds the combinatorial expansion.
const MAX_STEPS: usize = 200_000;

pub(super) struct Resolver<'a> {
    root: &'a Value,
    /// Subschemas by `$id`, and by `#` and their anchor.
    named: HashMap<String, &'a Value>,
    step_count: usize,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        let mut named = HashMap::new();
        let mut unvisited = vec![root];
        while let Some(value) = unvisited.pop() {
            for (keyword, prefix) in [("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")] {
                if let Some(name) = value[keyword].as_str() {
                    named.entry(format!("{prefix}{name}")).or_insert(value);
                }
            }
            unvisited.extend(json::items(value));
            unvisited.extend(value.as_object().into_iter().flat_map(|map| map.values()));
        }
        Self {
            root,
            named,
            step_count: 0,
        }
    }

    /// Returns the alternatives that satisfy all schemas of `conjunction`.
    pub(super) fn list_alternatives(
        &mut self,
        conjunction: &Conjunction<'a>,
    ) -> Vec<Conjunction<'a>> {
        let start = vec![Conjunction {
            satisfied: Vec::new(),
            negated: conjunction.negated.clone(),
        }];
        (conjunction.satisfied.iter()).fold(start, |alternatives, schema| {
            self.intersect(alternatives, schema, 0)
        })
    }

    fn intersect(
        &mut self,
        alternatives: Vec<Conjunction<'a>>,
        schema: &'a Value,
        depth: usize,
    ) -> Vec<Conjunction<'a>> {
        let mut intersection = Vec::new();
        for alternative in alternatives {
            if intersection.len() < MAX_ALTERNATIVES {
                intersection.extend(self.expand(alternative, schema, depth + 1));
            }
        }
        intersection.truncate(MAX_ALTERNATIVES);
        intersection
    }

    fn expand(
        &mut self,
        mut alternative: Conjunction<'a>,
        schema: &'a Value,
        depth: usize,
    ) -> Vec<Conjunction<'a>> {
        self.step_count += 1 + alternative.satisfied.len() / 16;
        if schema == false || depth > MAX_DEPTH || self.step_count > MAX_STEPS {
            return Vec::new();
        }
        if alternative
            .satisfied
            .iter()
            .any(|&known| ptr::eq(known, schema))
        {
            return vec![alternative];
        }
        alternative.satisfied.push(schema);
        alternative.negated.extend(schema.get("not"));
        let mut alternatives = vec![alternative];
        let referenced =
            ["$ref", "$dynamicRef"].map(|keyword| self.resolve(schema[keyword].as_str()?));
        for part in referenced
            .into_iter()
            .flatten()
            .chain(json::items(&schema["allOf"]))
        {
            alternatives = self.intersect(alternatives, part, depth);
        }
        for keyword in ["anyOf", "oneOf"] {
            if let Some(branches) = schema[keyword].as_array() {
                let expand_branch = |branch| self.intersect(alternatives.clone(), branch, depth);
                alternatives = branches
                    .iter()
                    .flat_map(expand_branch)
                    .take(MAX_ALTERNATIVES)
                    .collect();
            }
        }
        match schema.get("if") {
            Some(condition) => self.split_conditional(alternatives, condition, schema, depth),
            None => alternatives,
        }
    }

    /// Returns the alternatives through `then`, followed by those through `else`.
    fn split_conditional(
        &mut self,
        mut alternatives: Vec<Conjunction<'a>>,
        condition: &'a Value,
        schema: &'a Value,
        depth: usize,
    ) -> Vec<Conjunction<'a>> {
        let mut then_alternatives = self.intersect(alternatives.clone(), condition, depth);
        alternatives
            .iter_mut()
            .for_each(|alternative| alternative.negated.push(condition));
        for (side, keyword) in [
            (&mut then_alternatives, "then"),
            (&mut alternatives, "else"),
        ] {
            // In a discriminated union, most combinations of conditions are unsatisfiable.
            for name in condition["properties"]
                .as_object()
                .into_iter()
                .flat_map(|map| map.keys())
            {
                side.retain(|alternative| {
                    alternative
                        .for_member(name)
                        .options()
                        .is_none_or(|remaining| !remaining.is_empty())
                });
            }
            if let Some(consequence) = schema.get(keyword) {
                *side = self.intersect(std::mem::take(side), consequence, depth);
            }
        }
        then_alternatives
            .into_iter()
            .chain(alternatives)
            .take(MAX_ALTERNATIVES)
            .collect()
    }

    fn resolve(&self, reference: &str) -> Option<&'a Value> {
        let (document, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return self.named.get(&format!("#{fragment}")).copied();
        }
        let document = match document {
            "" => self.root,
            id => self.named.get(id)?,
        };
        match EStr::<Fragment>::new(fragment) {
            Some(encoded) => document.pointer(&encoded.decode().to_string_lossy()),
            None => document.pointer(fragment),
        }
    }
}
