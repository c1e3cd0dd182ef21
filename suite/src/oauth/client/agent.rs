//! The browser leg of the authorization-code flow.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use super::http::build_request;
use super::{Discovery, OAuthHttpClient};
use crate::oauth::generate_random_string;
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{Form, Step, s256, strip_query};
use crate::transport::listen::{self, Body, Reply};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(300);
/// Time for the final page to reach the browser.
const SHUTDOWN_DELAY: Duration = Duration::from_millis(50);
const CALLBACK_PATH: &str = "/callback";

/// Who visits the authorization page.
#[derive(Clone, Copy, Debug)]
pub enum UserAgent {
    /// The user does. The callback presents the page's URL to them.
    Interactive(fn(&Url)),
    /// The client fetches the page itself, for a server that approves without asking.
    Direct,
}

/// The loopback listener behind the redirect URI.
#[derive(Debug)]
pub(super) struct CallbackListener {
    pub uri: String,
    agent: UserAgent,
    /// Bound for as long as the URI is registered, so that no other program can receive a code.
    listener: std::net::TcpListener,
}

impl CallbackListener {
    /// If `port` is 0, a free port is chosen.
    pub(super) async fn open(agent: UserAgent, port: u16) -> Result<Self> {
        let listener = listen::bind((Ipv4Addr::LOCALHOST, port).into())
            .await?
            .into_std()?;
        Ok(Self {
            uri: format!("http://{}{CALLBACK_PATH}", listener.local_addr()?),
            agent,
            listener,
        })
    }

    /// Obtains the user's consent to `params`, and returns the token request form that redeems the
    /// code.
    pub(super) async fn authorize(
        &self,
        http: &OAuthHttpClient,
        discovery: &Discovery,
        params: Form,
    ) -> Result<Form> {
        let (state, verifier) = (
            generate_random_string(),
            generate_random_string() + &generate_random_string(),
        );
        let endpoint = discovery.endpoint("authorization_endpoint")?;
        http.validate_url(&endpoint)?;
        let url = self
            .build_request_form(params, &verifier)
            .with("state", &state)
            .append_to_url(endpoint);
        let mut request = build_request("GET", url.as_str());
        http.observer.on_request(Step::Authorization, &mut request);
        let mut response_params = match self.agent {
            UserAgent::Direct => self.fetch_redirect(http, &request).await?,
            UserAgent::Interactive(present_url) => {
                self.prompt_user(present_url, &request.url, &state).await?
            }
        };
        http.observer.on_callback(&request, &mut response_params);
        ensure!(
            response_params.get("state") == Some(&state),
            "the authorization response has a state that does not match the request"
        );
        let token_form = Form::default()
            .with("grant_type", "authorization_code")
            .with("code", extract_code(&response_params, discovery)?);
        Ok(token_form
            .with("code_verifier", &verifier)
            .with("redirect_uri", &self.uri))
    }

    pub(super) fn build_request_form(&self, params: Form, verifier: &str) -> Form {
        let form = params
            .with("response_type", "code")
            .with("redirect_uri", &self.uri);
        form.with("code_challenge", &s256(verifier))
            .with("code_challenge_method", "S256")
    }

    async fn fetch_redirect(&self, http: &OAuthHttpClient, request: &HttpRequest) -> Result<Form> {
        let head = http
            .send_unchanged(Step::Authorization, request)
            .await?
            .head;
        match head.headers.get("Location") {
            Some(location)
                if Form::from_request(request).get("redirect_uri")
                    == Some(strip_query(location)) =>
            {
                Ok(Form::from_url(location))
            }
            _ => bail!(
                "the authorization server did not approve by itself (HTTP {})",
                head.status
            ),
        }
    }

    async fn prompt_user(&self, present_url: fn(&Url), url: &str, state: &str) -> Result<Form> {
        let (sender, mut receiver) = mpsc::channel(1);
        let state = state.to_owned();
        let server = listen::serve(
            TcpListener::from_std(self.listener.try_clone()?)?,
            move |request| std::future::ready(handle_callback(&request, &state, &sender)),
        );
        present_url(&Url::parse(url)?);
        let wait_for_callback = async {
            let response_params = receiver.recv().await;
            tokio::time::sleep(SHUTDOWN_DELAY).await;
            response_params
        };
        tokio::select! {
            () = server => None,
            response_params = tokio::time::timeout(LOGIN_TIMEOUT, wait_for_callback) => response_params.ok().flatten(),
        }
        .context("login timed out after five minutes")
    }
}

/// Any page may redirect a browser here, so only a callback with the expected `state` ends the
/// wait.
fn handle_callback(request: &HttpRequest, state: &str, sender: &mpsc::Sender<Form>) -> Reply {
    let response_params = Form::from_request(request);
    if !strip_query(&request.url).ends_with(CALLBACK_PATH)
        || response_params.get("state") != Some(state)
    {
        return Reply::empty(404);
    }
    sender.try_send(response_params).ok();
    let body = Body::Whole("mcp-proctor has the answer. You can close this page.".into());
    Reply {
        body,
        ..Reply::empty(200)
    }
    .header("Content-Type", "text/plain")
}

/// Validates `iss` first: no parameter, not even `error`, is trusted before the issuer is verified.
fn extract_code<'a>(response_params: &'a Form, discovery: &Discovery) -> Result<&'a str> {
    let is_iss_required =
        discovery.metadata["authorization_response_iss_parameter_supported"] == true;
    let is_issuer_valid = response_params
        .get("iss")
        .map_or(!is_iss_required, |iss| iss == discovery.issuer);
    ensure!(
        is_issuer_valid,
        "the authorization response does not name {:?} as its issuer",
        discovery.issuer
    );
    if let Some(error) = response_params.get("error") {
        bail!(
            "authorization was refused: {:?}",
            response_params.get("error_description").unwrap_or(error)
        );
    }
    response_params
        .get("code")
        .context("the authorization response has no code")
}
