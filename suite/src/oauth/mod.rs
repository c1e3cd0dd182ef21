//! OAuth for MCP: a client, and the mock authorization and resource servers.

pub mod client;
mod key;
pub mod server;

pub use self::key::{SigningKey, generate_random_string, unix_time};
