//! A mock authorization server that approves every authorization request.

use std::sync::Mutex;

use anyhow::Result;
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::{ObservedReply, TrustedIssuer, dpop, patch_document};
use crate::oauth::{SigningKey, generate_random_string, unix_time};
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{self, Form, Step};
use crate::transcript::auth::RequestObservation;
use crate::transport::listen::Reply;
use crate::util::sync::lock;

const DEFAULT_LIFETIME_SECONDS: u64 = 3600;

/// Overrides of the default [`AuthorizationServer`] behavior.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct AuthorizationServerConfig {
    /// The issuer's path.
    pub path: String,
    /// The metadata paths. `None` serves all well-known paths.
    pub metadata_at: Option<Vec<String>>,
    /// Overrides of the metadata, which also controls the server's behavior. `{issuer}` is
    /// substituted.
    pub metadata: Map<String, Value>,
    /// Overrides of the authorization response parameters. `{issuer}` is substituted.
    pub callback: Map<String, Value>,
    pub refuses_registration: bool,
    pub refresh_tokens: bool,
    /// Access token lifetime, in seconds.
    pub lifetime: Option<u64>,
    /// A scope that is never granted.
    pub withholds: String,
    pub dpop_nonce: bool,
    /// Records client errors without rejecting the request, so that one error does not mask the
    /// next.
    #[serde(skip)]
    pub lenient: bool,
}

#[derive(Debug)]
pub struct AuthorizationServer {
    pub issuer: String,
    /// The issuer whose JWTs are accepted as grants.
    pub federated_issuer: Option<TrustedIssuer>,
    pub(super) config: AuthorizationServerConfig,
    pub(super) key: SigningKey,
    pub(super) metadata: Value,
    pub(super) dpop_verifier: dpop::Verifier,
    pub(super) clients: Mutex<HashMap<String, Client>>,
    /// The authorization request of each unused code and refresh token.
    pub(super) grants: Mutex<HashMap<String, Form>>,
    metadata_urls: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Client {
    pub secret: Option<String>,
    /// The key that verifies the client's assertions.
    pub key: Option<TrustedIssuer>,
    /// `None` allows any loopback URI.
    pub redirect_uris: Option<Vec<String>>,
}

impl AuthorizationServer {
    /// `origin` is the scheme, host and port that the server listens on.
    pub fn new(origin: &str, config: AuthorizationServerConfig, key: SigningKey) -> Result<Self> {
        let issuer = format!("{origin}{}", config.path);
        let mut metadata = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "registration_endpoint": format!("{issuer}/register"),
            "jwks_uri": format!("{issuer}/keys"),
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
            "authorization_response_iss_parameter_supported": true,
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        });
        patch_document(&mut metadata, &config.metadata, &[("{issuer}", &issuer)]);
        let metadata_urls = match &config.metadata_at {
            Some(paths) => paths.iter().map(|path| format!("{origin}{path}")).collect(),
            None => oauth::server_metadata_urls(&issuer.parse()?)
                .into_iter()
                .map(String::from)
                .collect(),
        };
        let dpop_verifier = dpop::Verifier::new(config.dpop_nonce);
        Ok(Self {
            issuer,
            federated_issuer: None,
            config,
            key,
            metadata,
            dpop_verifier,
            clients: Mutex::default(),
            grants: Mutex::default(),
            metadata_urls,
        })
    }

    /// Returns `None` if `request` does not target an endpoint of this server.
    pub fn handle_request(&self, request: &HttpRequest) -> Option<ObservedReply> {
        let path = parse_path(&request.url)?;
        let matches_path = |url: &str| parse_path(url).as_ref() == Some(&path);
        let is_endpoint = |name: &str| self.metadata[name].as_str().is_some_and(matches_path);
        let (step, reply) = match request.method.as_str() {
            "GET" if self.metadata_urls.iter().any(|url| matches_path(url)) => {
                (Step::ServerMetadata, Reply::json(200, &self.metadata))
            }
            "GET"
                if path.contains(oauth::SERVER_METADATA)
                    || path.contains(oauth::OPENID_METADATA) =>
            {
                (Step::ServerMetadata, Reply::empty(404))
            }
            "GET" if is_endpoint("jwks_uri") => (
                Step::Keys,
                Reply::json(200, &json!({"keys": Vec::from_iter(self.key.public_jwk())})),
            ),
            "GET" if is_endpoint("authorization_endpoint") => (
                Step::Authorization,
                self.authorize(Form::from_request(request)),
            ),
            "POST" if is_endpoint("registration_endpoint") => {
                (Step::Registration, self.register_client(request))
            }
            "POST" if is_endpoint("token_endpoint") => {
                return Some(self.handle_token_request(request));
            }
            _ => return None,
        };
        Some(ObservedReply {
            observation: RequestObservation::from_step(step),
            reply,
        })
    }

    pub fn add_client(&self, id: &str, client: Client) {
        lock(&self.clients).insert(id.to_owned(), client);
    }

    pub fn to_trusted_issuer(&self) -> Result<TrustedIssuer> {
        TrustedIssuer::new(&self.issuer, &self.key)
    }

    /// Builds the claims of a token that is valid from now for [`Self::lifetime`] seconds.
    pub fn build_claims(&self, subject: &str, audience: &str, scope: &str) -> Value {
        json!({
            "iss": self.issuer, "sub": subject, "client_id": subject, "aud": audience, "scope": scope,
            "iat": unix_time(), "exp": unix_time() + self.lifetime(), "jti": generate_random_string(),
        })
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        self.key.sign("at+jwt", claims)
    }

    pub fn lifetime(&self) -> u64 {
        self.config.lifetime.unwrap_or(DEFAULT_LIFETIME_SECONDS)
    }

    /// Client ID metadata documents are not fetched, so such a client is limited to loopback
    /// redirect URIs.
    pub(super) fn find_client(&self, id: &str) -> Option<Client> {
        let is_document = id.starts_with("https://")
            && self.metadata["client_id_metadata_document_supported"] == true;
        lock(&self.clients)
            .get(id)
            .cloned()
            .or(is_document.then(Client::default))
    }

    fn register_client(&self, request: &HttpRequest) -> Reply {
        let mut registration: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        if self.config.refuses_registration || !registration.is_object() {
            return build_error_reply(
                "invalid_redirect_uri",
                "this client may not have these redirect URIs",
            );
        }
        let method = &self.metadata["token_endpoint_auth_methods_supported"][0];
        let (id, secret) = (
            format!("client-{}", generate_random_string()),
            (method != "none").then(generate_random_string),
        );
        let redirect_uris = Some(
            oauth::iter_strings(&registration["redirect_uris"])
                .map(str::to_owned)
                .collect(),
        );
        registration["client_id"] = id.as_str().into();
        registration["token_endpoint_auth_method"] = method.clone();
        if let Some(secret) = &secret {
            registration["client_secret"] = secret.as_str().into();
            registration["client_secret_expires_at"] = 0.into();
        }
        self.add_client(
            &id,
            Client {
                secret,
                key: None,
                redirect_uris,
            },
        );
        Reply::json(201, &registration)
    }

    fn authorize(&self, params: Form) -> Reply {
        let redirect = params.get("redirect_uri").unwrap_or_default();
        let client = params.get("client_id").and_then(|id| self.find_client(id));
        let is_allowed = self.config.lenient
            || client.is_some_and(|client| client.allows_redirect_uri(redirect));
        let Some(redirect) = Url::parse(redirect).ok().filter(|_| is_allowed) else {
            return build_error_reply(
                "invalid_request",
                "the client or its redirect URI is not registered",
            );
        };
        let mut callback_params = json!({"state": params.get("state"), "iss": self.issuer});
        if self.config.lenient || params.get("code_challenge_method") == Some("S256") {
            callback_params["code"] = self.store_grant(params).into();
        } else {
            callback_params["error"] = "invalid_request".into();
        }
        patch_document(
            &mut callback_params,
            &self.config.callback,
            &[("{issuer}", &self.issuer)],
        );
        let members = callback_params.as_object().into_iter().flatten();
        let form = members.fold(Form::default(), |form, (name, value)| {
            form.with(name, value.as_str().unwrap_or_default())
        });
        Reply::empty(302).header("Location", form.append_to_url(redirect))
    }

    /// Stores `params` and returns a new code or refresh token for it.
    pub(super) fn store_grant(&self, params: Form) -> String {
        let handle = generate_random_string();
        lock(&self.grants).insert(handle.clone(), params);
        handle
    }
}

impl Client {
    fn allows_redirect_uri(&self, uri: &str) -> bool {
        match &self.redirect_uris {
            Some(registered) => registered.iter().any(|candidate| candidate == uri),
            None => Url::parse(uri).is_ok_and(|url| crate::protocol::http::is_loopback(&url)),
        }
    }
}

pub(super) fn build_error_reply(error: &str, description: &str) -> Reply {
    let status = if error == "invalid_client" { 401 } else { 400 };
    Reply::json(
        status,
        &json!({"error": error, "error_description": description}),
    )
}

/// Endpoints are matched by path alone, because a server may have several host names.
pub(super) fn parse_path(url: &str) -> Option<String> {
    Some(Url::parse(url).ok()?.path().to_owned())
}
