//! A mock issuer that the server under test is configured to trust, so that invalid tokens can be
//! issued.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::oauth::server::{AuthorizationServer, AuthorizationServerConfig};
use crate::oauth::{SigningKey, unix_time};
use crate::protocol::oauth::{Scopes, format_scopes};
use crate::transcript::auth::Probe;
use crate::transport::listen::{self, Reply};

const SECONDS_PER_HOUR: u64 = 3600;

/// Serves its metadata and public key until the process exits. It issues no tokens over HTTP.
#[derive(Clone, Debug)]
pub struct MockIssuer(Arc<AuthorizationServer>);

/// Creates tokens for one resource server.
#[derive(Clone, Debug)]
pub struct TokenFactory {
    pub issuer: MockIssuer,
    pub audience: String,
    pub scopes: Scopes,
}

impl MockIssuer {
    pub async fn start(address: SocketAddr, key: SigningKey) -> Result<Self> {
        let listener = listen::bind(address).await?;
        let metadata = serde_json::from_value(json!({"registration_endpoint": null}))?;
        let origin = format!("http://{}", listener.local_addr()?);
        let authority = Arc::new(AuthorizationServer::new(
            &origin,
            AuthorizationServerConfig {
                metadata,
                ..AuthorizationServerConfig::default()
            },
            key,
        )?);
        let issuer = Self(authority.clone());
        tokio::spawn(listen::serve(listener, move |request| {
            std::future::ready(
                authority
                    .handle_request(&request)
                    .map_or(Reply::empty(404), |answer| answer.reply),
            )
        }));
        Ok(issuer)
    }

    pub fn url(&self) -> &str {
        &self.0.issuer
    }

    pub fn lifetime(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.0.lifetime())
    }
}

impl TokenFactory {
    pub const FIRST_USER: &str = "mcp-proctor-first";
    pub const SECOND_USER: &str = "mcp-proctor-second";
    pub const INVALID_TOKEN_PROBES: [Probe; 6] = [
        Probe::Expired,
        Probe::OtherAudience,
        Probe::NoAudience,
        Probe::OtherIssuer,
        Probe::OtherKey,
        Probe::Unsigned,
    ];

    pub fn create_token(&self, user: &str) -> Result<String> {
        self.issuer.0.sign(&self.build_claims(user))
    }

    pub fn create_token_with_scopes(&self, scopes: Scopes) -> Result<String> {
        Self {
            scopes,
            ..self.clone()
        }
        .create_token(Self::FIRST_USER)
    }

    /// Creates a token that is valid except for the defect that `probe` names.
    pub fn create_invalid_token(&self, probe: Probe) -> Result<String> {
        let mut claims = self.build_claims(Self::FIRST_USER);
        match probe {
            Probe::Expired => {
                (claims["iat"], claims["exp"]) = (
                    (unix_time() - 2 * SECONDS_PER_HOUR).into(),
                    (unix_time() - SECONDS_PER_HOUR).into(),
                )
            }
            Probe::OtherAudience => claims["aud"] = "https://other.invalid/mcp".into(),
            Probe::NoAudience => drop(
                claims
                    .as_object_mut()
                    .and_then(|claims| claims.shift_remove("aud")),
            ),
            Probe::OtherIssuer => claims["iss"] = "https://other.invalid".into(),
            _ => {}
        }
        let token = self.issuer.0.sign(&claims)?;
        let (signing_input, _) = token.rsplit_once('.').unwrap_or_default();
        Ok(match probe {
            // A well-formed signature that belongs to another token.
            Probe::OtherKey => format!(
                "{signing_input}.{}",
                self.create_token(Self::SECOND_USER)?
                    .rsplit('.')
                    .next()
                    .unwrap_or_default()
            ),
            Probe::Unsigned => [json!({"alg": "none", "typ": "at+jwt"}), claims]
                .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".")
                .concat(),
            _ => token,
        })
    }

    fn build_claims(&self, user: &str) -> Value {
        self.issuer
            .0
            .build_claims(user, &self.audience, &format_scopes(&self.scopes))
    }
}
