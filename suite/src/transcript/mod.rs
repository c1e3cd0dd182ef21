//! The record of a run: every input of a verdict, and nothing that the judge can derive.

pub mod auth;
mod event;
mod exchange_tap;
pub mod file;
pub mod import;
mod line_tap;
mod redact;
#[cfg(test)]
mod test_support;

pub use event::{
    ConnectionId, ConnectionInfo, Event, EventKind, ExchangeId, Expectation, TestedRoles,
};
pub use exchange_tap::ExchangeTap;
pub use line_tap::LineTap;
pub use redact::{Redactor, is_configuration, is_credential_name, is_secret_variable};
