//! An OAuth client as MCP prescribes it. It logs in to protected servers, and serves the reference
//! client.

mod agent;
mod discovery;
mod dpop;
mod flow;
mod http;
mod registration;

pub use self::agent::UserAgent;
pub use self::discovery::{Discovery, fetch_resource_metadata, fetch_server_metadata};
pub use self::flow::{Client, Grant, IdentityProvider, Settings};
pub use self::http::{OAuthHttpClient, Observer, Response, build_request};
pub use self::registration::{ClientCredential, ClientIdentity};
