//! Tests a server as an OAuth resource server, and the authorization server that it advertises.

mod discovery;
mod rotation;
mod tenants;
use std::sync::atomic::Ordering;

use anyhow::Result;
use serde_json::{Value, json};

use self::discovery::MetadataDiscovery;
use crate::engine::login::AuthState;
use crate::engine::login::issuer::TokenFactory;
use crate::engine::login::prober::{Prober, UNISSUED_CREDENTIAL, with_token, without_token};
use crate::engine::selection::Selection;
use crate::engine::session::SessionFactory;
use crate::judge::{Check, registry};
use crate::model::{Report, Status};
use crate::oauth;
use crate::protocol::http::HttpRequest;
use crate::protocol::method::UNKNOWN_TOOL;
use crate::protocol::oauth::{self as wire, Challenge, Form, Scopes};
use crate::protocol::{Era, Revision, Revisions, Role, Transport};
use crate::transcript::auth::{Note, Probe};

pub use self::rotation::REFRESH_TOKEN_REUSE;
use crate::engine::login::LOGIN_HINT;

/// The probes of one revision.
struct ResourceServerProbes<'a> {
    prober: Prober,
    auth_state: &'a AuthState,
    /// Whether the server accepts the user's credentials.
    is_authorized: bool,
    /// Whether the initial request needs no token, in which case a later request is probed instead.
    allows_anonymous_handshake: bool,
}

/// Whether `check` is triggered by these probes rather than by vectors.
pub fn is_auth_check(check: &Check) -> bool {
    check.id.starts_with("auth/")
}

/// Probes a server after the suite has run. Skips a server that showed no sign of requiring
/// authorization.
pub async fn run_probes(
    factory: &SessionFactory,
    auth_state: &AuthState,
    selection: &Selection,
    revisions: &[Revision],
) -> Result<()> {
    let is_applicable = factory.connector.transport() == Transport::Http
        && selection.shard.is_none_or(|shard| shard.index == 1);
    let is_protected = factory.connector.bearer_token().is_some()
        || factory.received_challenge.load(Ordering::Relaxed);
    if !is_applicable
        || !is_protected
        || !registry().any(|check| is_auth_check(check) && selection.includes(check.id))
    {
        return auth_state.check_login();
    }
    let mut discovery = MetadataDiscovery::default();
    let mut revisions = revisions.to_vec();
    revisions.retain(|revision| revision.has(Revisions::AUTHORIZATION));
    for &revision in &revisions {
        probe_revision(factory, auth_state, revision, &mut discovery)
            .await?
            .close()
            .await;
    }
    rotation::probe_reuse(factory, auth_state, selection, &discovery, &revisions).await
}

/// Runs the checks that need no token, for a server that rejects the suite's requests. Returns
/// `None` if the cause is not missing credentials.
pub async fn run_unauthenticated_probes(
    factory: &SessionFactory,
    auth_state: &AuthState,
    selection: &Selection,
) -> Result<Option<Report>> {
    if factory.connector.transport() != Transport::Http {
        return Ok(None);
    }
    let mut initial_prober =
        Prober::open(&factory.with_discarded_events(), Era::Handshake.newest()).await?;
    let initial_request = initial_prober.build_initial_request();
    let Some(head) = initial_prober
        .send_probe(Probe::OwnToken, initial_request)
        .await
        .head
    else {
        return Ok(None);
    };
    let challenge = Challenge::from_headers(&head.headers);
    if head.status != 401 && challenge.is_none() {
        return Ok(None);
    }
    let mut discovery = MetadataDiscovery::default();
    discovery
        .run_once(&initial_prober, auth_state, &challenge.unwrap_or_default())
        .await?;
    let is_own_issuer = discovery.has_server_metadata && !discovery.has_resource_metadata;
    let assumed_revision = Revisions::OWN_AUTHORIZATION_SERVER
        .iter()
        .find(|_| is_own_issuer)
        .unwrap_or(Era::Handshake.newest());
    let revisions = if selection.revisions.is_empty() {
        vec![assumed_revision]
    } else {
        selection.revisions.clone()
    };
    for &revision in &revisions {
        let prober = probe_revision(factory, auth_state, revision, &mut discovery).await?;
        for check in registry().filter(|check| check.role == Role::Server && !is_auth_check(check))
        {
            prober.skip_check(check.id, "it needs a way to log in, such as --token-env");
        }
        prober.close().await;
    }
    rotation::probe_reuse(factory, auth_state, selection, &discovery, &revisions).await?;
    let mut report = factory
        .recorder
        .build_report(&factory.connector.target().to_string());
    // No vector ran, so an error of an unselected check does not affect the selected ones.
    report
        .results
        .retain(|result| selection.includes(&result.id));
    selection.finish_report(&mut report, &factory.recorder, &[]);
    if selection.revisions.is_empty() {
        report.notes.push(format!("Without a token the server does not report its revisions, so it was tested against {assumed_revision}; --revision selects another."));
    }
    let has_checked = report
        .results
        .iter()
        .any(|result| result.status != Status::Skip);
    if has_checked {
        Ok(Some(report))
    } else {
        auth_state.check_login().map(|()| None)
    }
}

async fn probe_revision(
    factory: &SessionFactory,
    auth_state: &AuthState,
    revision: Revision,
    discovery: &mut MetadataDiscovery,
) -> Result<Prober> {
    let mut probes = ResourceServerProbes {
        prober: Prober::open(factory, revision).await?,
        auth_state,
        is_authorized: false,
        allows_anonymous_handshake: false,
    };
    probes.prober.session.perform_handshake().await;
    let challenge = probes.probe_without_token().await;
    if challenge.is_none() && factory.connector.bearer_token().is_none() {
        return Ok(probes.prober);
    }
    discovery
        .run_once(
            &probes.prober,
            auth_state,
            &challenge.clone().unwrap_or_default(),
        )
        .await?;
    probes
        .prober
        .commit_events(&auth_state.login_events.buffer.copy_events(0));
    probes.probe_with_valid_token(challenge.is_some()).await;
    if challenge.is_some() || discovery.has_resource_metadata {
        probes.probe_invalid_tokens(challenge.is_some()).await?;
        probes.probe_origin_endpoints().await?;
    }
    if challenge.is_some() && probes.is_authorized {
        probes.probe_scopes().await?;
        tenants::probe_tenant_isolation(&mut probes.prober, auth_state).await?;
        probes.probe_subsequent_requests().await;
    }
    Ok(probes.prober)
}

impl ResourceServerProbes<'_> {
    /// Builds the request used for token probes.
    fn build_probe_request(&mut self) -> HttpRequest {
        match self.allows_anonymous_handshake {
            true => self.prober.build_request("tools/list", Value::Null),
            false => self.prober.build_initial_request(),
        }
    }

    /// Returns the challenge (empty if the header is missing), or `None` if the server allows
    /// anonymous access.
    async fn probe_without_token(&mut self) -> Option<Challenge> {
        for allows_anonymous_handshake in [false, true] {
            self.allows_anonymous_handshake = allows_anonymous_handshake;
            let request = without_token(self.build_probe_request());
            let head = self.prober.send_probe(Probe::NoToken, request).await.head?;
            let challenge = Challenge::from_headers(&head.headers);
            if !head.is_success()
                && (!allows_anonymous_handshake || head.status == 401 || challenge.is_some())
            {
                return Some(challenge.unwrap_or_default());
            }
        }
        None
    }

    async fn probe_with_valid_token(&mut self, is_needed: bool) {
        if self.prober.factory.connector.bearer_token().is_none() {
            let reason = self
                .auth_state
                .login_error
                .clone()
                .unwrap_or_else(|| format!("the server requires credentials: {LOGIN_HINT}"));
            self.prober.record_events([Note::Locked(reason).into()]);
        } else if is_needed {
            let request = self.build_probe_request();
            self.is_authorized = self
                .prober
                .send_probe(Probe::OwnToken, request)
                .await
                .has_result();
        }
    }

    async fn probe_with_token(&mut self, probe: Probe, token: &str) -> Option<Scopes> {
        let request = with_token(self.build_probe_request(), token);
        let head = self
            .prober
            .send_probe(probe, request)
            .await
            .head
            .filter(|head| head.status == 403)?;
        Some(Challenge::from_headers(&head.headers)?.scopes()).filter(|scopes| !scopes.is_empty())
    }

    async fn probe_invalid_tokens(&mut self, needs_token: bool) -> Result<()> {
        self.probe_with_token(Probe::MadeUpToken, UNISSUED_CREDENTIAL)
            .await;
        if !needs_token {
            return Ok(());
        }
        self.probe_with_token(Probe::EmptyToken, "").await;
        let connector = self.prober.factory.connector.clone();
        let may_be_logged = !connector.is_remote()
            || self.auth_state.allows_token_in_query
            || self.auth_state.token_factory.is_some();
        if let Some(token) = connector
            .bearer_token()
            .filter(|_| self.is_authorized && may_be_logged)
        {
            let mut request = without_token(self.build_probe_request());
            request.url = Form::default()
                .with("access_token", &token)
                .append_to_url(request.url.parse()?)
                .into();
            self.prober.send_probe(Probe::TokenInQuery, request).await;
        }
        if let Some(token_factory) = self
            .auth_state
            .token_factory
            .as_ref()
            .filter(|_| self.is_authorized)
        {
            for probe in TokenFactory::INVALID_TOKEN_PROBES {
                self.probe_with_token(probe, &token_factory.create_invalid_token(probe)?)
                    .await;
            }
        }
        Ok(())
    }

    async fn probe_scopes(&mut self) -> Result<()> {
        let Some(token_factory) = self
            .auth_state
            .token_factory
            .as_ref()
            .filter(|token_factory| !token_factory.scopes.is_empty())
        else {
            return Ok(());
        };
        let unscoped_token = token_factory.create_token_with_scopes(Scopes::new())?;
        if let Some(challenged_scopes) =
            self.probe_with_token(Probe::NoScope, &unscoped_token).await
        {
            self.probe_with_token(Probe::NoScope, &unscoped_token).await;
            self.probe_with_token(
                Probe::ChallengedScope,
                &token_factory.create_token_with_scopes(challenged_scopes)?,
            )
            .await;
        }
        Ok(())
    }

    /// Runs last, since a server that accepts the DELETE ends the session.
    async fn probe_subsequent_requests(&mut self) {
        if self.allows_anonymous_handshake {
            return;
        }
        let calls = [
            ("tools/list", Value::Null),
            ("resources/list", Value::Null),
            ("prompts/list", Value::Null),
            ("tools/call", json!({"name": UNKNOWN_TOOL})),
        ];
        for (method, params) in calls {
            let request = self.prober.build_request(method, params.clone());
            self.prober.send_probe(Probe::Owner, request).await;
            let request = without_token(self.prober.build_request(method, params));
            self.prober.send_probe(Probe::NoTokenLater, request).await;
        }
        if self
            .prober
            .session
            .inspect(|connection, _| connection.session.is_some())
        {
            for method in ["GET", "DELETE"] {
                self.prober
                    .send_probe(
                        Probe::NoTokenLater,
                        without_token(self.prober.build_request_without_body(method)),
                    )
                    .await;
            }
        }
    }

    async fn probe_origin_endpoints(&mut self) -> Result<()> {
        if !self
            .prober
            .session
            .revision()
            .has(Revisions::OWN_AUTHORIZATION_SERVER)
        {
            return Ok(());
        }
        let server = self
            .auth_state
            .build_http_client(&self.prober.factory)?
            .server;
        for path in [wire::SERVER_METADATA, "/authorize"] {
            let response = self
                .prober
                .send_probe(
                    Probe::OriginEndpoint,
                    oauth::client::build_request("GET", server.join(path)?.as_str()),
                )
                .await;
            if response.status() == Some(200) {
                break;
            }
        }
        Ok(())
    }
}
