//! Schema validation of messages against the protocol schemas, and of values against a target's
//! schemas.
//!
//! Everything here is offline. The rest of the crate never touches the `jsonschema` crate.

mod catalog;
mod cost;
mod graph;
pub(crate) mod messages;
mod number;
mod pattern;
mod peer;
mod resolve;
pub(crate) mod violation;

pub(crate) use catalog::is_protocol_term;
pub(crate) use messages::{
    params_schema, result_schema, validate_error_data, validate_params, validate_result,
};
pub use peer::{PeerSchema, SchemaProblem};
pub use violation::Violation;
