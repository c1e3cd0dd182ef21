//! Client registration, and client authentication at the token endpoint.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use url::form_urlencoded;

use super::http::{build_form_post, build_request};
use super::{Discovery, OAuthHttpClient};
use crate::oauth::{SigningKey, generate_random_string, unix_time};
use crate::protocol::http::{HttpRequest, JSON};
use crate::protocol::oauth::{AUTHORIZATION, CLIENT_ASSERTION, Form, Step};

const AUTH_METHODS_KEY: &str = "token_endpoint_auth_methods_supported";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
const ASSERTION_LIFETIME_SECONDS: u64 = 300;

#[derive(Clone, Debug)]
pub struct ClientIdentity {
    pub id: String,
    pub credential: ClientCredential,
}

#[derive(Clone, Debug)]
pub enum ClientCredential {
    /// A public client.
    None,
    /// A secret in the `Authorization` header, unless the server accepts it only in the body.
    Secret(String),
    SecretInBody(String),
    Key(Box<SigningKey>),
}

impl ClientIdentity {
    pub fn public(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            credential: ClientCredential::None,
        }
    }

    pub fn secret(&self) -> Option<&str> {
        match &self.credential {
            ClientCredential::Secret(secret) | ClientCredential::SecretInBody(secret) => {
                Some(secret)
            }
            ClientCredential::None | ClientCredential::Key(_) => None,
        }
    }

    /// Dynamic client registration.
    pub(super) async fn register(
        http: &OAuthHttpClient,
        discovery: &Discovery,
        redirect_uri: &str,
    ) -> Result<Self> {
        let endpoint = discovery
            .endpoint("registration_endpoint")
            .context("a client id is needed")?;
        let auth_method = ["none", BASIC, POST]
            .into_iter()
            .find(|method| discovery.supports(AUTH_METHODS_KEY, method))
            .unwrap_or("none");
        let client_metadata = json!({
            "client_name": "mcp-proctor",
            "application_type": "native",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": auth_method,
        });
        let mut request = HttpRequest {
            body: (&client_metadata).into(),
            ..build_request("POST", endpoint.as_str())
        };
        request.headers.set("Content-Type", JSON);
        let registration = http
            .send(Step::Registration, request)
            .await?
            .document()
            .context("the registration was refused")?;
        let secret = registration["client_secret"].as_str().map(str::to_owned);
        let credential = match (
            registration["token_endpoint_auth_method"]
                .as_str()
                .unwrap_or(auth_method),
            secret,
        ) {
            (BASIC, Some(secret)) => ClientCredential::Secret(secret),
            (POST, Some(secret)) => ClientCredential::SecretInBody(secret),
            _ => ClientCredential::None,
        };
        let id = registration["client_id"]
            .as_str()
            .context("the registration gave no client_id")?;
        Ok(Self {
            id: id.to_owned(),
            credential,
        })
    }

    /// Builds a request to the token endpoint, authenticated as this client.
    pub(super) fn build_token_request(
        &self,
        discovery: &Discovery,
        form: Form,
    ) -> Result<HttpRequest> {
        let endpoint = discovery.endpoint("token_endpoint")?;
        let only_in_body = discovery.supports(AUTH_METHODS_KEY, POST)
            && !discovery.supports(AUTH_METHODS_KEY, BASIC);
        let form = match &self.credential {
            ClientCredential::Secret(secret) if !only_in_body => {
                let mut request = build_form_post(endpoint.as_str(), &form);
                request
                    .headers
                    .set(AUTHORIZATION, self.format_basic_credentials(secret));
                return Ok(request);
            }
            ClientCredential::None => form,
            ClientCredential::Secret(secret) | ClientCredential::SecretInBody(secret) => {
                form.with("client_secret", secret)
            }
            ClientCredential::Key(key) => {
                let claims = json!({
                    "iss": self.id, "sub": self.id, "aud": discovery.issuer,
                    "iat": unix_time(), "exp": unix_time() + ASSERTION_LIFETIME_SECONDS, "jti": generate_random_string(),
                });
                form.with("client_assertion_type", CLIENT_ASSERTION)
                    .with("client_assertion", &key.sign("JWT", &claims)?)
            }
        };
        Ok(build_form_post(
            endpoint.as_str(),
            &form.with("client_id", &self.id),
        ))
    }

    fn format_basic_credentials(&self, secret: &str) -> String {
        let parts = [&self.id, secret]
            .map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes())));
        format!("Basic {}", BASE64_STANDARD.encode(parts.join(":")))
    }
}
