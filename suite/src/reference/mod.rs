//! A conforming server and client, with optional fault injection.

pub(crate) mod client;
pub mod server;
