//! Fetches the metadata of a protected server, and probes the authorization server that it
//! advertises.

use anyhow::Result;

use crate::engine::login::AuthState;
use crate::engine::login::access::install_token;
use crate::engine::login::prober::{Prober, UNISSUED_CREDENTIAL};
use crate::judge::rules::auth::{RESOURCE_METADATA, SERVER_METADATA};
use crate::oauth;
use crate::oauth::client::Client;
use crate::protocol::oauth::{self as wire, Challenge, Form, Step};
use crate::transcript::auth::Probe;

/// The results of metadata discovery, which apply to every revision.
#[derive(Default)]
pub(super) struct MetadataDiscovery {
    is_done: bool,
    pub has_resource_metadata: bool,
    pub has_server_metadata: bool,
    /// A public client's refresh token from before the probes renewed it.
    pub initial_refresh_token: Option<String>,
}

impl MetadataDiscovery {
    /// Runs discovery once, and records the traffic that login did not produce in `login_events`.
    pub(super) async fn run_once(
        &mut self,
        prober: &Prober,
        auth_state: &AuthState,
        challenge: &Challenge,
    ) -> Result<()> {
        if std::mem::replace(&mut self.is_done, true) {
            return Ok(());
        }
        let http = auth_state.build_http_client(&prober.factory)?;
        let metadata = auth_state.login_events.unwrap_or_skip(
            &RESOURCE_METADATA,
            oauth::client::fetch_resource_metadata(&http, challenge).await,
        );
        self.has_resource_metadata = metadata.is_some();
        let metadata = metadata.unwrap_or_default();
        let origin = http.server.origin().ascii_serialization();
        let issuer = wire::iter_strings(&metadata["authorization_servers"])
            .next()
            .or((!self.has_resource_metadata).then_some(origin.as_str()));
        let is_mock_issuer = |issuer: &str| {
            auth_state
                .token_factory
                .as_ref()
                .is_some_and(|token_factory| {
                    token_factory.issuer.url() == issuer.trim_end_matches('/')
                })
        };
        if let Some(issuer) = issuer.filter(|issuer| !is_mock_issuer(issuer)) {
            self.has_server_metadata = auth_state
                .login_events
                .unwrap_or_skip(
                    &SERVER_METADATA,
                    oauth::client::fetch_server_metadata(&http, issuer).await,
                )
                .is_some();
        }
        if let Some(client) = &auth_state.client {
            let mut client = client.lock().await;
            self.initial_refresh_token = client.get_public_refresh_token().map(str::to_owned);
            probe_authorization_server(&mut client, auth_state).await;
            install_token(&client, &prober.factory.connector);
        }
        Ok(())
    }
}

/// Ignores errors: the exchanges are recorded in `login_events` and evaluated by the judge.
async fn probe_authorization_server(client: &mut Client, auth_state: &AuthState) -> Option<()> {
    let (discovery, login_events) = (client.discovery().ok()?.clone(), &auth_state.login_events);
    if client.can_renew() {
        let origin = client.http.server.origin().ascii_serialization();
        let uppercase_resource = discovery
            .resource
            .replacen(&origin, &origin.to_uppercase(), 1);
        login_events
            .run_as_probe(
                Probe::UppercaseResource,
                client.renew_for(&uppercase_resource),
            )
            .await
            .ok();
        client.renew().await.ok();
    }
    let authorization_params = client.build_sample_authorization()?;
    let registered = authorization_params.get("redirect_uri")?;
    for redirect in [
        "https://mcp-proctor.invalid/callback",
        &format!("{registered}/elsewhere"),
    ] {
        let url = authorization_params
            .clone()
            .with("redirect_uri", redirect)
            .append_to_url(discovery.endpoint("authorization_endpoint").ok()?);
        login_events
            .run_as_probe(
                Probe::UnregisteredRedirect,
                client.http.get(Step::Authorization, &url),
            )
            .await
            .ok();
    }
    let form = Form::default()
        .with("grant_type", "authorization_code")
        .with("code", UNISSUED_CREDENTIAL)
        .with("code_verifier", &UNISSUED_CREDENTIAL.repeat(3));
    let form = form
        .with("redirect_uri", registered)
        .with("resource", &discovery.resource);
    login_events
        .run_as_probe(Probe::MadeUpCode, client.request_token(form))
        .await
        .ok()
        .map(drop)
}
