//! A conforming client for both eras, with optional fault injection.
//!
//! Layers, from the top: `scenario` selects the operations, `features` lists and calls, `session`
//! negotiates and matches responses to requests, and `connection` transfers messages. Faults
//! intercept the data between these layers, so the layers contain only correct behavior.

mod auth_faults;
mod cache;
mod connection;
mod fault;
mod faults;
mod features;
mod handlers;
mod http;
mod login;
mod scenario;
mod session;

use serde_json::Value;

pub use fault::Fault;
pub use faults::FAULTS;
pub use scenario::run;

use crate::protocol::Revision;
use crate::transport::Target;

#[derive(Debug)]
pub struct Options {
    pub server: Target,
    /// The name of a conformance scenario. Without one, the client uses all that the server lists.
    pub scenario: Option<String>,
    /// Scenario parameters supplied by the runner.
    pub context: Value,
    /// The revision to try first.
    pub revision: Revision,
    pub fault: &'static Fault,
}

/// All faults, including the OAuth faults.
pub fn all_faults() -> impl Iterator<Item = &'static Fault> {
    FAULTS.iter().chain(auth_faults::FAULTS)
}

/// The reason why a request has no result.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("the server returned error {0}")]
    Rpc(Value),
    #[error("the server returned HTTP status {0}")]
    Status(u16),
    #[error("the server has ended the session")]
    SessionEnded,
    #[error("the server closed the connection")]
    Closed,
    #[error("the request timed out")]
    Timeout,
    #[error("{0}")]
    Invalid(String),
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

impl RequestError {
    fn code(&self) -> Option<i64> {
        match self {
            Self::Rpc(error) => error["code"].as_i64(),
            _ => None,
        }
    }
}
