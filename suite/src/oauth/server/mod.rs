//! Configurable mocks of the two OAuth servers.
//!
//! An [`AuthorizationServer`] issues tokens and a [`ResourceServer`] requires them. Together they
//! protect the reference server and implement the client scenarios. An authorization server alone
//! is the issuer that a server under test is configured to trust.

mod authorization_server;
mod dpop;
mod grants;
mod jwt;
mod resource_server;

use serde_json::{Map, Value};

pub use self::authorization_server::{AuthorizationServer, AuthorizationServerConfig, Client};
pub use self::jwt::TrustedIssuer;
pub use self::resource_server::{ResourceServer, ResourceServerConfig};

use crate::transcript::auth::RequestObservation;
use crate::transport::listen::Reply;

#[derive(Debug)]
pub struct ObservedReply {
    pub observation: RequestObservation,
    pub reply: Reply,
}

/// Applies `changes` to the members of `document`. `null` removes a member, and `placeholders` are
/// substituted in string values.
fn patch_document(
    document: &mut Value,
    changes: &Map<String, Value>,
    placeholders: &[(&str, &str)],
) {
    let Some(members) = document.as_object_mut() else {
        return;
    };
    for (name, value) in changes {
        let substitute = |text: &str| {
            placeholders
                .iter()
                .fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
        };
        match value {
            Value::Null => members.shift_remove(name),
            Value::String(text) => members.insert(name.clone(), substitute(text).into()),
            other => members.insert(name.clone(), other.clone()),
        };
    }
}
