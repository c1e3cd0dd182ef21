//! Requirements that bind both roles, or that several groups of rules share.

pub mod cancellation;
pub mod progress;
pub mod rejection;
pub mod tool_results;
