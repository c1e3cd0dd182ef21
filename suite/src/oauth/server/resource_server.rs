//! The mock resource server: metadata, challenges and access control.

use std::sync::Mutex;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::authorization_server::parse_path;
use super::dpop::{self, ProofError};
use super::jwt::iter_audiences;
use super::{ObservedReply, TrustedIssuer, patch_document};
use crate::oauth::unix_time;
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{self, CHALLENGE, DPOP, DPOP_NONCE, Step};
use crate::transcript::auth::{CredentialPart, RequestObservation};
use crate::transport::listen::Reply;
use crate::util::sync::lock;

/// Overrides of the default [`ResourceServer`] behavior.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ResourceServerConfig {
    /// The metadata path. `None` uses the well-known path for the endpoint, and an empty string
    /// serves no metadata.
    pub metadata_at: Option<String>,
    /// Whether challenges omit `fetch_resource_metadata`.
    pub hides_metadata: bool,
    /// Overrides of the metadata. `{origin}` and its upper-case form `{ORIGIN}` are substituted.
    pub metadata: Map<String, Value>,
    /// The scopes that a request needs.
    pub scope: String,
    /// The scopes that `tools/call` needs instead.
    pub call_scope: Option<String>,
    /// Whether only requests for tools need a token.
    pub open_handshake: bool,
    pub dpop_nonce: bool,
    /// Accepts a token for any audience, so that one client error does not mask the next.
    #[serde(skip)]
    pub lenient: bool,
}

#[derive(Debug)]
pub struct ResourceServer {
    resource: Url,
    config: ResourceServerConfig,
    metadata_url: Option<String>,
    dpop_verifier: dpop::Verifier,
    /// The claims of each token whose signature has been verified.
    verified_claims: Mutex<HashMap<String, Value>>,
}

impl ResourceServer {
    pub fn new(resource: Url, config: ResourceServerConfig) -> Self {
        let metadata_url = match config.metadata_at.as_deref() {
            None => oauth::resource_metadata_urls(&resource).into_iter().next(),
            Some("") => None,
            Some(path) => resource.join(path).ok(),
        };
        let dpop_verifier = dpop::Verifier::new(config.dpop_nonce);
        Self {
            resource,
            config,
            metadata_url: metadata_url.map(String::from),
            dpop_verifier,
            verified_claims: Mutex::default(),
        }
    }

    /// `None` unless the request is for resource metadata.
    pub fn serve_metadata(&self, request: &HttpRequest, issuer: &str) -> Option<ObservedReply> {
        let path = parse_path(&request.url)?;
        let reply = if self.metadata_url.as_deref().and_then(parse_path).as_ref() == Some(&path) {
            let origin = self.resource.origin().ascii_serialization();
            let mut document =
                json!({"resource": self.resource.as_str(), "authorization_servers": [issuer]});
            patch_document(
                &mut document,
                &self.config.metadata,
                &[("{origin}", &origin), ("{ORIGIN}", &origin.to_uppercase())],
            );
            Reply::json(200, &document)
        } else {
            path.contains(oauth::RESOURCE_METADATA)
                .then(|| Reply::empty(404))?
        };
        Some(ObservedReply {
            observation: RequestObservation::from_step(Step::ResourceMetadata),
            reply,
        })
    }

    /// Returns the token's claims if `request` is authorized, or `null` if it needs no token and
    /// has none.
    pub fn authorize_request(
        &self,
        request: &HttpRequest,
        trusted_issuer: &TrustedIssuer,
        observation: &mut RequestObservation,
    ) -> Result<Value, Reply> {
        let is_token_scheme = |scheme: &str| {
            ["Bearer", DPOP]
                .iter()
                .any(|supported| supported.eq_ignore_ascii_case(scheme))
        };
        let scope = self.get_required_scope(request);
        let Some((scheme, token)) = oauth::parse_authorization(&request.headers)
            .filter(|(scheme, _)| is_token_scheme(scheme))
        else {
            return scope.map_or(Ok(Value::Null), |scope| {
                Err(self.build_challenge(401, "", scope))
            });
        };
        let scope = scope.unwrap_or_default();
        let claims = self
            .verify_token(token, trusted_issuer)
            .ok_or_else(|| self.build_challenge(401, "invalid_token", scope))?;
        if let Some(bound_key) = claims["cnf"]["jkt"].as_str() {
            match self.dpop_verifier.verify(request, Some(token)) {
                _ if !scheme.eq_ignore_ascii_case(DPOP) => observation.record_failure(
                    CredentialPart::Dpop,
                    "a bound token is sent under the Bearer scheme",
                ),
                Ok(key) if key == bound_key => {}
                Ok(_) => observation.record_failure(
                    CredentialPart::Dpop,
                    "the proof is by another key than the token is bound to",
                ),
                Err(ProofError::Invalid(reason)) => {
                    observation.record_failure(CredentialPart::Dpop, reason)
                }
                Err(ProofError::Nonce(nonce)) => {
                    return Err(Reply::empty(401)
                        .header(CHALLENGE, r#"DPoP error="use_dpop_nonce""#)
                        .header(DPOP_NONCE, nonce));
                }
            }
        }
        if !observation.flaws.is_empty() && !self.config.lenient {
            return Err(self.build_challenge(401, "invalid_token", scope));
        }
        if !oauth::parse_scopes(Some(scope))
            .is_subset(&oauth::parse_scopes(claims["scope"].as_str()))
        {
            return Err(self.build_challenge(403, "insufficient_scope", scope));
        }
        Ok(claims)
    }

    /// An empty `error` or `scope` is left out.
    pub fn build_challenge(&self, status: u16, error: &str, scope: &str) -> Reply {
        let metadata = self
            .metadata_url
            .as_deref()
            .filter(|_| !self.config.hides_metadata);
        let parameters = [
            ("realm", "mcp"),
            ("error", error),
            ("scope", scope),
            ("resource_metadata", metadata.unwrap_or_default()),
        ];
        let non_empty = parameters.iter().filter(|(_, value)| !value.is_empty());
        let parameters: Vec<_> = non_empty
            .map(|(name, value)| format!("{name}=\"{value}\""))
            .collect();
        Reply::empty(status).header(CHALLENGE, format!("Bearer {}", parameters.join(", ")))
    }

    /// `None` if the request needs no token.
    fn get_required_scope(&self, request: &HttpRequest) -> Option<&str> {
        let ResourceServerConfig {
            scope,
            call_scope,
            open_handshake,
            ..
        } = &self.config;
        if call_scope.is_none() && !open_handshake {
            return Some(scope);
        }
        let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        match message["method"].as_str() {
            Some("tools/call") => Some(call_scope.as_ref().unwrap_or(scope)),
            Some("tools/list") => Some(scope),
            _ => (!open_handshake).then_some(scope),
        }
    }

    fn verify_token(&self, token: &str, trusted_issuer: &TrustedIssuer) -> Option<Value> {
        let cached = lock(&self.verified_claims).get(token).cloned();
        let claims = cached.or_else(|| trusted_issuer.verify(token).ok())?;
        lock(&self.verified_claims).insert(token.to_owned(), claims.clone());
        let is_valid = claims["iss"] == trusted_issuer.issuer
            && claims["exp"].as_f64() > Some(unix_time() as f64);
        let has_valid_audience = self.config.lenient
            || iter_audiences(&claims)
                .any(|audience| oauth::identifies_server(audience, &self.resource));
        (is_valid && has_valid_audience).then_some(claims)
    }
}
