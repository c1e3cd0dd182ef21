//! OAuth middleware: runs a scenario's resource server and authorization servers in front of the
//! mock server.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::{Map, Value, json};
use url::Url;

use super::scenario::{CredentialKind, MidFlowChange, Scenario};
use crate::oauth::server::{
    AuthorizationServer, AuthorizationServerConfig, Client, ResourceServer, ResourceServerConfig,
    TrustedIssuer,
};
use crate::oauth::{SigningKey, generate_random_string, unix_time};
use crate::protocol::Revision;
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{self, Step};
use crate::run::client::LaunchContext;
use crate::transcript::auth::{Note, RequestObservation, ScenarioInfo};
use crate::transport::listen::Reply;
use crate::util::sync::lock;

const CLIENT_ID: &str = "mcp-proctor-given-client";
/// Later requests get HTTP 410, to stop a client that loops.
const MAX_REQUEST_COUNT: usize = 150;

struct OAuthMiddleware {
    endpoint: Url,
    resource_server: ResourceServer,
    /// The primary authorization server, then the one that replaces it or an identity provider.
    authorization_servers: Vec<AuthorizationServer>,
    state: Mutex<State>,
}

struct State {
    trust: TrustedIssuer,
    /// The change that has not been applied yet.
    pending_change: Option<MidFlowChange>,
    revoked_token: Option<String>,
    request_count: usize,
}

impl Scenario {
    /// Installs the middleware in `launch_context`, which must have been built for
    /// [`Self::to_vector`].
    pub async fn install_middleware(
        &self,
        launch_context: &mut LaunchContext,
        revision: Revision,
    ) -> Result<()> {
        let endpoint = Url::parse(&launch_context.address)?;
        let origin = if self.one_origin {
            endpoint.origin().ascii_serialization()
        } else {
            launch_context.add_origin().await?
        };
        let mut authorization_servers = vec![create_authorization_server(
            &origin,
            self.authority.clone(),
        )?];
        if self.turn == Some(MidFlowChange::Move) {
            authorization_servers.push(create_authorization_server(
                &launch_context.add_origin().await?,
                self.authority.clone(),
            )?);
        }
        if let Some(credential_kind) = self.given {
            launch_context.context =
                provision_credentials(credential_kind, &mut authorization_servers, launch_context)
                    .await?;
        }
        let log = launch_context.log().clone();
        log.record_event(Note::Scenario(ScenarioInfo {
            revision,
            client_id: self.given.map(|_| CLIENT_ID.to_owned()),
            goals: self.goals.clone(),
        }));
        let state = State {
            trust: authorization_servers[0].to_trusted_issuer()?,
            pending_change: self.turn,
            revoked_token: None,
            request_count: 0,
        };
        let resource_server = ResourceServer::new(
            endpoint.clone(),
            ResourceServerConfig {
                lenient: true,
                ..self.resource.clone()
            },
        );
        let oauth_middleware = OAuthMiddleware {
            endpoint,
            resource_server,
            authorization_servers,
            state: Mutex::new(state),
        };
        launch_context.middleware = Some(Arc::new(move |request| {
            let (observation, reply) = oauth_middleware.handle_request(request);
            observation
                .into_iter()
                .for_each(|observation| log.record_event(Note::Sighting(observation)));
            reply
        }));
        Ok(())
    }
}

impl OAuthMiddleware {
    /// Returns no reply if the request is passed on to the mock server.
    fn handle_request(&self, request: &HttpRequest) -> (Option<RequestObservation>, Option<Reply>) {
        let mut state = lock(&self.state);
        state.request_count += 1;
        let Some(url) = Url::parse(&request.url)
            .ok()
            .filter(|_| state.request_count <= MAX_REQUEST_COUNT)
        else {
            return (None, Some(Reply::empty(410)));
        };
        let is_resource_origin = url.port() == self.endpoint.port();
        if is_resource_origin && url.path().trim_end_matches('/') == self.endpoint.path() {
            let mut observation = RequestObservation::from_step(Step::Resource);
            let rejection = self
                .authorize_request(&mut state, request, &mut observation)
                .err();
            return (Some(observation), rejection);
        }
        let metadata = self
            .resource_server
            .serve_metadata(request, &state.trust.issuer)
            .filter(|_| is_resource_origin);
        let mut matching_servers = self.authorization_servers.iter().filter(|server| {
            Url::parse(&server.issuer).is_ok_and(|issuer| issuer.port() == url.port())
        });
        match metadata.or_else(|| matching_servers.next()?.handle_request(request)) {
            Some(response) => (Some(response.observation), Some(response.reply)),
            None => (None, Some(Reply::empty(404))),
        }
    }

    fn authorize_request(
        &self,
        state: &mut State,
        request: &HttpRequest,
        observation: &mut RequestObservation,
    ) -> Result<(), Reply> {
        let token = oauth::parse_authorization(&request.headers).map(|(_, token)| token.to_owned());
        self.resource_server
            .authorize_request(request, &state.trust, observation)?;
        let is_call = || {
            serde_json::from_slice::<Value>(&request.body)
                .is_ok_and(|message| message["method"] == "tools/call")
        };
        if let Some(change) = state.pending_change.take_if(|_| is_call()) {
            state.revoked_token.clone_from(&token);
            let next_trust = self
                .authorization_servers
                .last()
                .filter(|_| change == MidFlowChange::Move)
                .and_then(|server| server.to_trusted_issuer().ok());
            state.trust = next_trust.unwrap_or_else(|| state.trust.clone());
        }
        match token.is_some() && token == state.revoked_token {
            true => Err(self
                .resource_server
                .build_challenge(401, "invalid_token", "")),
            false => Ok(()),
        }
    }
}

fn create_authorization_server(
    origin: &str,
    config: AuthorizationServerConfig,
) -> Result<AuthorizationServer> {
    AuthorizationServer::new(
        origin,
        AuthorizationServerConfig {
            lenient: true,
            ..config
        },
        SigningKey::from_secret(&generate_random_string())?,
    )
}

/// Registers the client and returns the credentials for `MCP_CONFORMANCE_CONTEXT`.
async fn provision_credentials(
    credential_kind: CredentialKind,
    authorization_servers: &mut Vec<AuthorizationServer>,
    launch_context: &mut LaunchContext,
) -> Result<Map<String, Value>> {
    let mut client = Client {
        secret: matches!(
            credential_kind,
            CredentialKind::Secret | CredentialKind::IdToken
        )
        .then(generate_random_string),
        ..Client::default()
    };
    let mut context = match credential_kind {
        CredentialKind::Secret => json!({}),
        CredentialKind::Key => {
            let pem = SigningKey::generate_pem()?;
            client.key = Some(TrustedIssuer::new(CLIENT_ID, &SigningKey::from_pem(&pem)?)?);
            json!({"private_key_pem": pem, "signing_algorithm": "ES256"})
        }
        CredentialKind::IdToken => {
            let metadata =
                serde_json::from_value(json!({"grant_types_supported": [oauth::TOKEN_EXCHANGE]}))?;
            let mut provider = create_authorization_server(
                &launch_context.add_origin().await?,
                AuthorizationServerConfig {
                    metadata,
                    ..AuthorizationServerConfig::default()
                },
            )?;
            (
                provider.federated_issuer,
                authorization_servers[0].federated_issuer,
            ) = (
                Some(provider.to_trusted_issuer()?),
                Some(provider.to_trusted_issuer()?),
            );
            let id_token = provider.sign(&provider.build_claims("user", CLIENT_ID, "openid"))?;
            let provider_context = json!({"idp_client_id": CLIENT_ID, "idp_id_token": id_token, "idp_issuer": provider.issuer, "idp_token_endpoint": format!("{}/token", provider.issuer)});
            authorization_servers.push(provider);
            provider_context
        }
        CredentialKind::WorkloadJwts => create_workload_jwts(&mut authorization_servers[0])?,
    };
    context["client_id"] = CLIENT_ID.into();
    if let Some(secret) = &client.secret {
        context["client_secret"] = secret.as_str().into();
    }
    authorization_servers[0].add_client(CLIENT_ID, client);
    Ok(serde_json::from_value(context)?)
}

fn create_workload_jwts(server: &mut AuthorizationServer) -> Result<Value> {
    let platform = create_authorization_server(
        "https://platform.invalid",
        AuthorizationServerConfig::default(),
    )?;
    server.federated_issuer = Some(platform.to_trusted_issuer()?);
    let valid = platform.build_claims("workload", &server.issuer, "");
    let mut expired = valid.clone();
    expired["exp"] = (unix_time() - platform.lifetime()).into();
    Ok(json!({
        "valid_jwt": platform.sign(&valid)?,
        "wrong_audience_jwt": platform.sign(&platform.build_claims("workload", "https://other.invalid", ""))?,
        "expired_jwt": platform.sign(&expired)?,
    }))
}
