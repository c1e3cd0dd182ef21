//! Logs in to protected servers.

pub mod access;
pub mod issuer;
mod observer;
pub mod prober;

pub use self::access::{AuthState, Credentials, Login};
pub use self::issuer::MockIssuer;

/// Names the options that supply credentials, for error messages.
pub const LOGIN_HINT: &str = "log in with --login, or give --token-env NAME, --token-file FILE or --client-id ID with --client-secret-env NAME";
