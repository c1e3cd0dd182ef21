//! Vectors: exchanges written as data. `docs/vectors.md` describes the format.

pub mod bind;
pub mod client;
mod common_fields;
mod format;
mod load;
mod mirrors;
mod recorded;
pub mod response;
pub mod template;

pub use format::{
    Action, Expected, HttpCall, Needs, Repeat, Scope, Source, Start, Step, Values, Vector,
    VectorFile,
};
pub use load::{built_in, parse};
pub use recorded::{InterleavedMessage, Recorded};
