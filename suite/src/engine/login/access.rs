//! Acquires a token for a protected server and renews it for the duration of the run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use super::MockIssuer;
use super::issuer::TokenFactory;
use super::observer::LoginObserver;
use super::prober::Prober;
use crate::engine::event_buffer::Timestamps;
use crate::engine::session::SessionFactory;
use crate::oauth;
use crate::oauth::client::{Client, ClientIdentity, OAuthHttpClient, Settings};
use crate::protocol::Era;
use crate::protocol::http::{Headers, HttpHead};
use crate::protocol::oauth::{Challenge, Scopes, supported_scopes};
use crate::transcript::ConnectionId;
use crate::transport::Connector;

const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_RENEWAL_ATTEMPTS: u32 = 3;

/// User-supplied credentials, other than a token that is already in the target's headers.
#[derive(Debug, Default)]
pub struct Credentials {
    pub login: Option<Login>,
    /// The token of a second user.
    pub second_token: Option<String>,
    /// Whether the token may be sent to a remote server in a URL, where it is likely to be logged.
    pub allows_token_in_query: bool,
}

#[derive(Debug)]
pub enum Login {
    OAuth(Box<Settings>),
    /// An empty scope set selects all scopes that the server advertises.
    Mock(MockIssuer, Scopes),
}

/// The authorization state of a run.
#[derive(Clone, Debug, Default)]
pub struct AuthState {
    pub client: Option<Arc<Mutex<Client>>>,
    pub token_factory: Option<TokenFactory>,
    pub second_token: Option<String>,
    pub allows_token_in_query: bool,
    pub login_events: Arc<LoginObserver>,
    /// The login error, if any.
    pub login_error: Option<String>,
}

impl AuthState {
    /// A failed login leaves `connector` without a token: see [`Self::check_login`].
    pub async fn acquire_token(
        connector: &Connector,
        credentials: Credentials,
        timeout: Duration,
    ) -> Self {
        let Credentials {
            login,
            second_token,
            allows_token_in_query,
        } = credentials;
        let client_secret = match &login {
            Some(Login::OAuth(settings)) => {
                settings.identity.as_ref().and_then(ClientIdentity::secret)
            }
            _ => None,
        };
        client_secret
            .into_iter()
            .chain(second_token.as_deref())
            .for_each(|secret| connector.add_secret(secret));
        let mut auth_state = Self {
            second_token,
            allows_token_in_query,
            ..Self::default()
        };
        if let Some(login) = login {
            let factory = SessionFactory::new(connector.clone(), timeout);
            let outcome = auth_state.log_in(&factory, login).await;
            // An authorization server may echo secrets, so the redactor must see the login traffic.
            let events = auth_state.login_events.buffer.copy_events(0);
            events.commit(
                &factory.recorder,
                &[ConnectionId::default()],
                Timestamps::Now,
            );
            auth_state.login_error = outcome.err().map(|error| {
                factory
                    .recorder
                    .redact(&format!("cannot log in: {error:#}"))
            });
        }
        auth_state
    }

    /// Returns an error if the login failed.
    pub fn check_login(&self) -> Result<()> {
        self.login_error
            .clone()
            .map_or(Ok(()), |message| Err(anyhow::Error::msg(message)))
    }

    /// Builds an HTTP client whose traffic is recorded in `login_events`.
    pub fn build_http_client(&self, factory: &SessionFactory) -> Result<OAuthHttpClient> {
        let server = factory
            .connector
            .url()
            .context("logging in needs an HTTP target")?
            .clone();
        Ok(OAuthHttpClient {
            server,
            timeout: factory.timeout,
            observer: self.login_events.clone(),
        })
    }

    async fn log_in(&mut self, factory: &SessionFactory, login: Login) -> Result<()> {
        let (http, connector) = (self.build_http_client(factory)?, factory.connector.clone());
        let challenge_head = fetch_challenge(factory).await?;
        match login {
            Login::OAuth(settings) => {
                let mut client = Client::new(http, *settings);
                client.handle_response(&challenge_head).await?;
                install_token(&client, &connector);
                let client = self.client.insert(Arc::new(Mutex::new(client)));
                tokio::spawn(run_renewal_loop(client.clone(), connector));
            }
            Login::Mock(issuer, requested_scopes) => {
                let challenge =
                    Challenge::from_headers(&challenge_head.headers).unwrap_or_default();
                let metadata = oauth::client::fetch_resource_metadata(&http, &challenge)
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or_default();
                let scopes = if requested_scopes.is_empty() {
                    &challenge.scopes() | &supported_scopes(&metadata)
                } else {
                    requested_scopes
                };
                let audience = metadata["resource"]
                    .as_str()
                    .unwrap_or(http.server.as_str())
                    .to_owned();
                let token_factory = self.token_factory.insert(TokenFactory {
                    issuer,
                    audience,
                    scopes,
                });
                connector.set_bearer(&token_factory.create_token(TokenFactory::FIRST_USER)?);
                tokio::spawn(run_token_rotation_loop(token_factory.clone(), connector));
            }
        }
        Ok(())
    }
}

pub fn install_token(client: &Client, connector: &Connector) {
    client
        .secrets()
        .for_each(|secret| connector.add_secret(secret));
    client
        .access_token()
        .into_iter()
        .for_each(|token| connector.set_bearer(token));
}

/// Returns the head of the server's 401 response, or a 401 without headers if the server sends
/// none.
async fn fetch_challenge(factory: &SessionFactory) -> Result<HttpHead> {
    let mut prober =
        Prober::open(&factory.with_discarded_events(), Era::Handshake.newest()).await?;
    let request = prober.build_request("tools/list", serde_json::Value::Null);
    let head = prober
        .fetch(super::prober::without_token(request))
        .await
        .head;
    Ok(head.filter(|head| head.status == 401).unwrap_or(HttpHead {
        status: 401,
        headers: Headers::default(),
    }))
}

/// Renews at half the token lifetime, which leaves time for retries.
async fn run_renewal_loop(client: Arc<Mutex<Client>>, connector: Connector) {
    let mut failure_count = 0;
    while failure_count < MAX_RENEWAL_ATTEMPTS {
        let Some(lifetime) = client.lock().await.renewable_lifetime() else {
            return;
        };
        tokio::time::sleep((lifetime / (2 << failure_count)).max(MIN_RENEWAL_INTERVAL)).await;
        let mut client = client.lock().await;
        failure_count = client.renew().await.map_or(failure_count + 1, |()| 0);
        install_token(&client, &connector);
    }
}

async fn run_token_rotation_loop(token_factory: TokenFactory, connector: Connector) -> Result<()> {
    loop {
        tokio::time::sleep(token_factory.issuer.lifetime() / 2).await;
        connector.set_bearer(&token_factory.create_token(TokenFactory::FIRST_USER)?);
    }
}
