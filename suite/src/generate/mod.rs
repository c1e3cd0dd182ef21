//! Generators of values, messages, damage and sequences, written once over [`Choices`].

pub(crate) mod cases;
pub(crate) mod corpus;
pub mod damage;
mod exam;
pub mod messages;
pub(crate) mod replies;
pub(crate) mod shrink;
pub mod strategies;

pub use crate::schema_gen::{Choices, strategy};
pub use exam::Exam;

/// Valid and invalid values of a JSON Schema.
pub mod values {
    pub use crate::schema_gen::{Invalid, Values};
}
