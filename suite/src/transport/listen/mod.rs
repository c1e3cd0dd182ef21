//! The replies of an HTTP handler, and the server that sends them.

pub(crate) mod server;

pub use server::{Body, Reply};
pub(crate) use server::{bind, convert_headers, serve};
