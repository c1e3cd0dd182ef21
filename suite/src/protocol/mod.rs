//! The MCP wire protocol: revisions, JSON-RPC, framing, headers and schemas.

pub(crate) mod annotation;
pub(crate) mod code;
pub(crate) mod header;
pub mod http;
pub(crate) mod json;
pub(crate) mod json_tokens;
pub(crate) mod jsonrpc;
pub(crate) mod lines;
pub(crate) mod media_type;
pub(crate) mod meta;
pub(crate) mod method;
pub(crate) mod oauth;
mod payload;
pub(crate) mod peer;
mod revision;
pub(crate) mod sampling;
pub mod schema;
mod spec_section;
pub(crate) mod sse;
pub(crate) mod task;
pub(crate) mod uri_template;

pub use payload::Payload;
pub(crate) use peer::Role;
pub use peer::Transport;
pub use revision::{Era, Revision, Revisions, UnknownRevision};

/// The maximum size of a line, body or event. This is a harness limit; exceeding it is not a
/// finding.
pub(crate) const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Prefix of a synthetic name, URI or cursor that no server is expected to recognize.
pub(crate) const NONEXISTENT_PREFIX: &str = "mcp-proctor-no-such";
