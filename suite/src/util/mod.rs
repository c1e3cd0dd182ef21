//! Helpers that know nothing of MCP.

pub mod format_version;
pub mod suggest;
pub mod sync;
pub mod text;
pub mod variables;
