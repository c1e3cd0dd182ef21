//! One module per command, each built on the `engine`.

pub(crate) mod client;
pub(crate) mod diff;
pub(crate) mod fuzz;
mod json_diff;
pub(crate) mod project;
pub(crate) mod record;
pub(crate) mod replay;
pub(crate) mod server;
pub mod snapshot;
