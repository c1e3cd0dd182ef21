//! The reference server protected by OAuth. Each user has a separate server instance, so users
//! share no state.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::net::TcpListener;
use url::Url;

use super::faults::Interceptors;
use super::{Endpoints, MCP_PATH, Options, Server, lock};
use crate::oauth::SigningKey;
use crate::oauth::client::OAuthHttpClient;
use crate::oauth::server::{
    AuthorizationServer, AuthorizationServerConfig, Client, ResourceServer, ResourceServerConfig,
    TrustedIssuer,
};
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::Step;
use crate::transcript::auth::RequestObservation;
use crate::transport::listen::{self, Reply};

/// The client that may use the client-credentials grant, and its secret.
const CLIENT_CREDENTIALS: (&str, &str) = ("reference", "reference-secret");
const SCOPES: [&str; 2] = ["orders", "tickets"];
/// Fixed, because a token must remain valid after the issuing process exits. A real deployment
/// would keep this key secret.
const TOKEN_KEY: &str = "mcp-proctor reference authorization server";
const ISSUER_TIMEOUT: Duration = Duration::from_secs(10);

/// The issuer whose tokens the server accepts.
#[derive(Clone, Debug)]
pub(crate) enum Issuer {
    /// The built-in authorization server, which approves every request. `lifetime` is the token
    /// lifetime in seconds.
    BuiltIn {
        lifetime: u64,
    },
    External(String),
}

pub(crate) struct ProtectedServer {
    options: Options,
    /// The authorization faults. The per-user servers apply all other faults.
    interceptors: Interceptors,
    resource_server: ResourceServer,
    http: OAuthHttpClient,
    issuer: String,
    authorization_server: Option<AuthorizationServer>,
    trusted_issuer: Mutex<Option<TrustedIssuer>>,
    endpoints_by_user: Mutex<HashMap<String, Arc<Endpoints>>>,
}

impl ProtectedServer {
    pub(crate) fn is_auth_fault(name: &str) -> bool {
        name.starts_with("auth/")
    }

    pub(crate) fn new(
        mut options: Options,
        issuer: Issuer,
        listener: &TcpListener,
    ) -> Result<Arc<Self>> {
        let origin = format!("http://{}", listener.local_addr()?);
        let server = Url::parse(&origin)?.join(MCP_PATH)?;
        let faults: Vec<_> = options
            .faults
            .extract_if(.., |name| Self::is_auth_fault(name))
            .collect();
        let metadata = serde_json::from_value(json!({"scopes_supported": SCOPES}))?;
        let (issuer, authorization_server) = match issuer {
            Issuer::BuiltIn { lifetime } => (
                origin.clone(),
                Some(build_authorization_server(&origin, lifetime)?),
            ),
            Issuer::External(issuer) => (issuer, None),
        };
        Ok(Arc::new(Self {
            options,
            interceptors: Interceptors::from_names(&faults, &[])?,
            resource_server: ResourceServer::new(
                server.clone(),
                ResourceServerConfig {
                    scope: SCOPES.join(" "),
                    metadata,
                    ..ResourceServerConfig::default()
                },
            ),
            http: OAuthHttpClient {
                server,
                timeout: ISSUER_TIMEOUT,
                observer: Arc::new(()),
            },
            issuer,
            trusted_issuer: Mutex::new(
                authorization_server
                    .as_ref()
                    .map(AuthorizationServer::to_trusted_issuer)
                    .transpose()?,
            ),
            authorization_server,
            endpoints_by_user: Mutex::default(),
        }))
    }

    /// Serves until dropped.
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener) {
        listen::serve(listener, move |request| {
            self.clone().handle_request(request)
        })
        .await;
    }

    async fn handle_request(self: Arc<Self>, request: HttpRequest) -> Reply {
        let original = Arc::new(request);
        let mut reply = match self.interceptors.intercept_http_request(&original) {
            Ok(request) => self
                .route(&request)
                .await
                .unwrap_or_else(|rejection| rejection),
            Err(reply) => reply,
        };
        self.interceptors
            .intercept_http_reply(&original, &mut reply);
        reply
    }

    async fn route(&self, request: &HttpRequest) -> Result<Reply, Reply> {
        let metadata_reply = self.resource_server.serve_metadata(request, &self.issuer);
        if let Some(observed) =
            metadata_reply.or_else(|| self.authorization_server.as_ref()?.handle_request(request))
        {
            return Ok(observed.reply);
        }
        let trusted_issuer = self
            .get_trusted_issuer()
            .await
            .map_err(|_| Reply::empty(503))?;
        let claims = self.resource_server.authorize_request(
            request,
            &trusted_issuer,
            &mut RequestObservation::from_step(Step::Resource),
        )?;
        let endpoints = self
            .get_user_endpoints(claims["sub"].as_str().unwrap_or_default())
            .map_err(|_| Reply::empty(500))?;
        Ok(endpoints.answer(request.clone()).await)
    }

    /// The keys of an external issuer are fetched on first use, because it may start after this
    /// server.
    async fn get_trusted_issuer(&self) -> Result<TrustedIssuer> {
        if let Some(cached) = lock(&self.trusted_issuer).clone() {
            return Ok(cached);
        }
        let fetched = TrustedIssuer::fetch(&self.http, &self.issuer).await?;
        Ok(lock(&self.trusted_issuer).insert(fetched).clone())
    }

    fn get_user_endpoints(&self, user: &str) -> Result<Arc<Endpoints>> {
        let mut users = lock(&self.endpoints_by_user);
        if let Some(endpoints) = users.get(user) {
            return Ok(endpoints.clone());
        }
        let endpoints = Endpoints::new(Server::new(Options {
            user: user.to_owned(),
            ..self.options.clone()
        })?);
        users.insert(user.to_owned(), endpoints.clone());
        Ok(endpoints)
    }
}

fn build_authorization_server(origin: &str, lifetime: u64) -> Result<AuthorizationServer> {
    let metadata = serde_json::from_value(json!({
        "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
        "token_endpoint_auth_methods_supported": ["none", "client_secret_basic", "client_secret_post"],
        "client_id_metadata_document_supported": true,
    }))?;
    let config = AuthorizationServerConfig {
        metadata,
        refresh_tokens: true,
        lifetime: Some(lifetime),
        ..AuthorizationServerConfig::default()
    };
    let authorization_server =
        AuthorizationServer::new(origin, config, SigningKey::from_secret(TOKEN_KEY)?)?;
    authorization_server.add_client(
        CLIENT_CREDENTIALS.0,
        Client {
            secret: Some(CLIENT_CREDENTIALS.1.to_owned()),
            ..Client::default()
        },
    );
    Ok(authorization_server)
}
