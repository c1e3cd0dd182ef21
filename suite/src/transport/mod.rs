//! Moves bytes to and from targets, and reports what happened as events.

pub(crate) mod connector;
mod environment;
pub(crate) mod filter;
pub(crate) mod http;
mod launched;
pub(crate) mod link;
pub mod listen;
pub(crate) mod process;
mod queue;
mod stdio;
mod target;

pub(crate) use self::filter::{Resend, SendError, ToolCallFilter, ToolPolicy};
pub(crate) use connector::Connector;
pub(crate) use environment::{inherited_secrets, read_variables};
pub(crate) use http::Client;
pub(crate) use http::fetch;
pub(crate) use link::Link;
pub(crate) use target::is_loopback;
pub use target::{Launch, Target};
