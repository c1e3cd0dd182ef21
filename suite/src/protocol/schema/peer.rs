//! Schemas that a target publishes, which may be invalid, of an unknown dialect, or malicious.

use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationOptions, Validator};
use serde_json::{Value, json};

use super::graph::Graph;
use super::violation::{self, MAX_MESSAGE_CHARS, Violation};
use super::{cost, number, pattern};
use crate::protocol::json::truncate_chars;

/// A target's schema, ready to validate values in bounded time. Formats are not asserted.
pub struct PeerSchema {
    validator: Validator,
    graph: Graph,
}

/// Why a target's schema cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaProblem {
    /// It violates the metaschema of its dialect, which is 2020-12 unless it declares another.
    #[error("{0}")]
    Invalid(Violation),
    /// Its `$schema` names an unsupported dialect.
    #[error("unknown dialect {0}")]
    UnknownDialect(String),
    /// A local `$ref` resolves to nothing.
    #[error("{0}")]
    DanglingRef(Violation),
    /// It refers to another document, which is never fetched.
    #[error("refers to another document, {0}")]
    RemoteRef(String),
    /// It exceeds a harness limit, which is not a finding against the target.
    #[error("beyond our limits: {0}")]
    BeyondLimits(String),
}

impl PeerSchema {
    /// Checks a schema against its dialect, and compiles it.
    pub fn compile(schema: &Value) -> Result<Self, SchemaProblem> {
        if cost::measure_size(schema).is_none() {
            let reason = format!("nested more than {} deep", cost::MAX_NESTING);
            return Err(SchemaProblem::beyond_limits(reason));
        }
        let draft = detect_dialect(schema)?;
        let options = build_options();
        if let Err(error) = metaschema_validator(draft).validate(schema) {
            // Some metaschemas require the items of `enum` to be unique.
            let is_ambiguous = matches!(error.kind(), ValidationErrorKind::UniqueItems)
                && number::has_ambiguous_items(error.instance());
            return Err(match is_ambiguous {
                true => {
                    SchemaProblem::beyond_limits("it lists numbers that are equal as 64-bit floats")
                }
                false => SchemaProblem::Invalid(violation::from_error(&error)),
            });
        }
        let graph = Graph::build(schema, draft, &options)?;
        if !cost::is_bounded(&graph) {
            return Err(SchemaProblem::beyond_limits(
                "its references loop, or multiply too far",
            ));
        }
        let options = match graph.needs_linear_engine() {
            true => pattern::select_linear_engine(options),
            false => options,
        };
        let validator = options
            .build(schema)
            .map_err(|error| SchemaProblem::beyond_limits(error.masked()))?;
        Ok(Self { validator, graph })
    }

    /// Whether `value` is known to be valid. Also `false` if validation would exceed the limits.
    pub fn is_valid(&self, value: &Value) -> bool {
        cost::estimate_validation_steps(&self.graph, value).is_some()
            && self.validator.is_valid(value)
    }

    /// Returns the violations of `value`. Also empty if validation would exceed the limits.
    pub fn violations(&self, value: &Value) -> Vec<Violation> {
        self.check(value).unwrap_or_default()
    }

    /// Returns the violations of `value`, or `None` if validation would exceed the limits.
    pub fn check(&self, value: &Value) -> Option<Vec<Violation>> {
        let step_count = cost::estimate_validation_steps(&self.graph, value)?;
        if self.validator.is_valid(value) {
            return Some(Vec::new());
        }
        if cost::estimate_error_steps(&self.graph, value).is_none() {
            return Some(vec![Violation {
                pointer: String::new(),
                keyword: "schema".to_owned(),
                message: "does not fit the schema".to_owned(),
            }]);
        }
        let errors = violation::collect_errors(&self.validator, value, step_count);
        (!errors.iter().any(pattern::is_backtrack_limit_error))
            .then(|| violation::describe_errors(&errors))
    }
}

impl std::fmt::Debug for PeerSchema {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PeerSchema").finish_non_exhaustive()
    }
}

impl SchemaProblem {
    pub(super) fn beyond_limits(reason: impl ToString) -> Self {
        Self::BeyondLimits(truncate_chars(&reason.to_string(), MAX_MESSAGE_CHARS))
    }
}

/// Formats and content keywords are annotations, also in the drafts that let them assert.
fn build_options() -> ValidationOptions<'static> {
    let options = pattern::bounded_options()
        .offline()
        .should_validate_formats(false)
        .without_content_media_type_support("application/json");
    ["base16", "base32", "base32hex", "base64", "base64url"]
        .into_iter()
        .fold(options, ValidationOptions::without_content_encoding_support)
}

fn detect_dialect(schema: &Value) -> Result<Draft, SchemaProblem> {
    let Some(declared) = schema.get("$schema").and_then(Value::as_str) else {
        return Ok(Draft::Draft202012);
    };
    match Draft::from_schema_uri(declared) {
        Draft::Unknown => Err(SchemaProblem::UnknownDialect(truncate_chars(
            declared,
            MAX_MESSAGE_CHARS,
        ))),
        known => Ok(known),
    }
}

/// Returns a metaschema validator that does not assert formats. Those of `jsonschema` do, and would
/// reject a pattern of another regex dialect or a space in a `$ref`.
fn metaschema_validator(draft: Draft) -> &'static Validator {
    static VALIDATORS: [OnceLock<Validator>; 5] = [const { OnceLock::new() }; 5];
    let (index, uri) = match draft {
        Draft::Draft4 => (0, "http://json-schema.org/draft-04/schema#"),
        Draft::Draft6 => (1, "http://json-schema.org/draft-06/schema#"),
        Draft::Draft7 => (2, "http://json-schema.org/draft-07/schema#"),
        Draft::Draft201909 => (3, "https://json-schema.org/draft/2019-09/schema"),
        _ => (4, "https://json-schema.org/draft/2020-12/schema"),
    };
    VALIDATORS[index].get_or_init(|| {
        build_options()
            .build(&json!({ "$schema": uri, "$ref": uri }))
            .expect("the standard metaschemas are built in")
    })
}
