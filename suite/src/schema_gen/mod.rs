//! Values from a JSON Schema: valid, or invalid in exactly one known way.
//!
//! The generator reads the keywords that describe what to build, and the validator checks every
//! value. An unsupported keyword therefore costs attempts but never soundness.

mod builder;
mod choices;
mod compile;
mod edit;
mod number;
mod pattern;
mod shape;
pub(crate) mod text;

use std::sync::OnceLock;

use serde_json::Value;

use self::builder::{ValueBuilder, ValueMode};
use self::edit::{Edit, EditSite};
use self::shape::Graph;
use crate::protocol::schema::PeerSchema;

pub(crate) use self::builder::generate_arbitrary_value;
pub use self::choices::{Choices, strategy};

/// Generates valid and invalid values of one JSON Schema.
///
/// ```
/// use mcp_proctor::generate::values::Values;
/// use serde_json::json;
///
/// let schema = json!({"type": "integer", "minimum": 3, "maximum": 9});
/// let values = Values::new(&schema).unwrap();
/// assert!(values.boundaries().contains(&json!(9)));
/// assert!(values.invalid().iter().any(|invalid| invalid.keyword == "maximum"));
/// ```
pub struct Values {
    schema: PeerSchema,
    graph: Graph,
    simplest: OnceLock<Option<Value>>,
    fullest: OnceLock<Option<Value>>,
}

/// A value that violates one keyword at one location.
#[derive(Clone, Debug, PartialEq)]
pub struct Invalid {
    /// The whole value.
    pub value: Value,
    /// The JSON Pointer of the invalid, missing or unexpected member.
    pub pointer: String,
    /// The violated keyword, such as `required`.
    pub keyword: &'static str,
}

const MAX_SEARCH_ATTEMPTS: u64 = 200;
const MAX_GENERATION_ATTEMPTS: usize = 4;
const MAX_INVALID: usize = 64;
const MAX_BOUNDARIES: usize = 512;

impl Values {
    /// Returns `None` if `schema` is invalid, too costly to validate, or refers to another
    /// document.
    pub fn new(schema: &Value) -> Option<Self> {
        Some(Self {
            schema: PeerSchema::compile(schema).ok()?,
            graph: compile::compile_graph(schema),
            simplest: OnceLock::new(),
            fullest: OnceLock::new(),
        })
    }

    /// Whether `value` is valid for the schema.
    pub fn accepts(&self, value: &Value) -> bool {
        self.schema.is_valid(value)
    }

    /// A valid value with only the required members, such as a real caller might send.
    pub fn simplest(&self) -> Option<Value> {
        let search = || self.search_valid_value(ValueMode::Simplest);
        self.simplest.get_or_init(search).clone()
    }

    /// Like [`Self::simplest`], with the optional members too.
    pub fn fullest(&self) -> Option<Value> {
        let search = || {
            self.search_valid_value(ValueMode::Fullest)
                .or_else(|| self.simplest())
        };
        self.fullest.get_or_init(search).clone()
    }

    /// Invalid values in order of priority, spread over members and keywords. An object stays an
    /// object.
    pub fn invalid(&self) -> Vec<Invalid> {
        let Some(full) = self.fullest() else {
            return Vec::new();
        };
        let sites = edit::list_sites(&self.graph, &full);
        let invalid_values =
            edit::interleave_edits(&sites)
                .into_iter()
                .filter_map(|(site, edit)| {
                    self.list_base_values(&full, site)
                        .find_map(|base| self.apply_edit(base, site, &edit))
                });
        invalid_values.take(MAX_INVALID).collect()
    }

    /// Valid values that each have one member at a boundary: a limit, or an empty, long or unusual
    /// value.
    pub fn boundaries(&self) -> Vec<Value> {
        let Some(full) = self.fullest() else {
            return Vec::new();
        };
        let sites = edit::list_sites(&self.graph, &full);
        let per_site = (MAX_BOUNDARIES / sites.len().max(1)).max(4);
        let mut values = Vec::from_iter(self.simplest());
        values.push(full.clone());
        for site in &sites {
            let Some(base) = self.list_base_values(&full, site).next() else {
                continue;
            };
            let variants = builder::list_boundary_values(&self.graph, site.node)
                .into_iter()
                .filter_map(|boundary| site.replace(base.clone(), boundary))
                .filter(|value| self.accepts(value));
            values.extend(variants.take(per_site));
        }
        values.dedup();
        values
    }

    /// A random valid value, likely with boundary values in several members.
    pub fn valid(&self, choices: &mut Choices) -> Option<Value> {
        (0..MAX_GENERATION_ATTEMPTS)
            .find_map(|_| self.try_generate(ValueMode::Random, choices))
            .or_else(|| self.simplest())
    }

    /// A random valid value, edited to be invalid at one location.
    pub fn any_invalid(&self, choices: &mut Choices) -> Option<Invalid> {
        (0..MAX_GENERATION_ATTEMPTS).find_map(|_| {
            let base = self.valid(choices)?;
            let sites = edit::list_sites(&self.graph, &base);
            let site = choices.pick(&sites)?;
            let edits = site.list_invalidating_edits();
            self.apply_edit(base.clone(), site, choices.pick(&edits)?)
        })
    }

    fn try_generate(&self, mode: ValueMode, choices: &mut Choices) -> Option<Value> {
        ValueBuilder::new(&self.graph, mode, choices)
            .build_node(Graph::ROOT)
            .filter(|value| self.accepts(value))
    }

    /// Tries the simplest value first, then increasingly random ones.
    fn search_valid_value(&self, mode: ValueMode) -> Option<Value> {
        let seeded = |attempt| {
            let is_late = attempt > MAX_SEARCH_ATTEMPTS / 2 && mode == ValueMode::Simplest;
            let mode = if is_late { ValueMode::Random } else { mode };
            self.try_generate(mode, &mut Choices::seeded(0, attempt))
        };
        self.try_generate(mode, &mut Choices::from_bytes(&[]))
            .or_else(|| (0..MAX_SEARCH_ATTEMPTS).find_map(seeded))
    }

    /// Returns valid values that contain `site` of `full`, smallest first.
    fn list_base_values(&self, full: &Value, site: &EditSite) -> impl Iterator<Item = Value> {
        let pruned = edit::prune(&self.graph, Graph::ROOT, full, Some(&site.pointer));
        let pruned = Some(pruned).filter(|pruned| self.accepts(pruned));
        pruned
            .into_iter()
            .chain(std::iter::once_with(move || full.clone()))
    }

    fn apply_edit(&self, base: Value, site: &EditSite, edit: &Edit) -> Option<Invalid> {
        let invalid = edit.apply(base, site)?;
        (self.schema.violations(&invalid.value).len() == 1).then_some(invalid)
    }
}
