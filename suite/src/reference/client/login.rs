//! The client's OAuth login and its fault hooks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use url::Url;

use super::Options;
use crate::oauth::SigningKey;
use crate::oauth::client::{
    Client, ClientCredential, ClientIdentity, Grant, IdentityProvider, OAuthHttpClient, Observer,
    Response, Settings, UserAgent,
};
use crate::protocol::Revisions;
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::oauth::{Form, Step};
use crate::util::sync::lock;

/// The URL that conformance runners expect. It is not served, and no mock fetches it.
const METADATA_DOCUMENT_URL: &str = "https://conformance-test.local/client-metadata.json";
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Login(Client);

/// Hooks around the OAuth client. The last argument of each is mutable state shared by the hooks.
#[derive(Clone, Copy, Debug)]
pub(super) struct OAuthFaultHooks {
    pub settings: fn(&mut Settings, &mut Value),
    pub request: fn(Step, &mut HttpRequest, &mut Value),
    pub response: fn(Step, &mut Response, &mut Value),
    pub callback: fn(&HttpRequest, &mut Form, &mut Value),
}

#[derive(Debug)]
struct FaultInjector {
    hooks: OAuthFaultHooks,
    state: Mutex<Value>,
}

impl OAuthFaultHooks {
    pub(super) const NONE: Self = Self {
        settings: |_, _| {},
        request: |_, _, _| {},
        response: |_, _, _| {},
        callback: |_, _, _| {},
    };
}

impl Login {
    pub(super) fn new(server: &Url, options: &Options) -> Result<Self> {
        let (hooks, mut settings, mut state) = (
            options.fault.oauth_hooks(),
            build_settings(options)?,
            Value::Null,
        );
        (hooks.settings)(&mut settings, &mut state);
        let observer = Arc::new(FaultInjector {
            hooks,
            state: Mutex::new(state),
        });
        Ok(Self(Client::new(
            OAuthHttpClient {
                server: server.clone(),
                timeout: TIMEOUT,
                observer,
            },
            settings,
        )))
    }

    pub(super) fn authorize(&self, request: &mut HttpRequest) -> Result<()> {
        self.0.authorize(request)?;
        self.0.http.observer.on_request(Step::Resource, request);
        Ok(())
    }

    /// Returns whether `request` should be retried.
    pub(super) async fn handle_response(
        &mut self,
        request: &HttpRequest,
        head: &HttpHead,
    ) -> Result<bool> {
        let mut response = Response {
            head: head.clone(),
            body: Vec::new(),
        };
        self.0
            .http
            .observer
            .on_response(Step::Resource, request, &mut response);
        self.0.handle_response(&response.head).await
    }
}

impl Observer for FaultInjector {
    fn on_request(&self, step: Step, request: &mut HttpRequest) {
        (self.hooks.request)(step, request, &mut lock(&self.state));
    }

    fn on_response(&self, step: Step, _request: &HttpRequest, response: &mut Response) {
        (self.hooks.response)(step, response, &mut lock(&self.state));
    }

    fn on_callback(&self, request: &HttpRequest, callback_params: &mut Form) {
        (self.hooks.callback)(request, callback_params, &mut lock(&self.state));
    }
}

/// `options.context` supplies the credentials, and `options.scenario` determines whether the client
/// acts for a user.
fn build_settings(options: &Options) -> Result<Settings> {
    let get_context_value = |name: &str| options.context[name].as_str().map(str::to_owned);
    let grant = match (
        get_context_value("valid_jwt"),
        get_context_value("idp_id_token"),
        options.scenario.as_deref(),
    ) {
        (Some(jwt), ..) => Grant::Assertion(jwt),
        (_, Some(id_token), _) => Grant::Enterprise(IdentityProvider {
            token_endpoint: get_context_value("idp_token_endpoint").unwrap_or_default(),
            client_id: get_context_value("idp_client_id").unwrap_or_default(),
            id_token,
        }),
        (.., Some(name)) if name.starts_with("auth/client-credentials") => Grant::ClientCredentials,
        _ => Grant::Code(UserAgent::Direct),
    };
    let proof = match get_context_value("private_key_pem") {
        Some(pem) => ClientCredential::Key(Box::new(SigningKey::from_pem(&pem)?)),
        None => get_context_value("client_secret")
            .map_or(ClientCredential::None, ClientCredential::Secret),
    };
    Ok(Settings {
        identity: get_context_value("client_id").map(|id| ClientIdentity {
            id,
            credential: proof,
        }),
        metadata_document: Some(METADATA_DOCUMENT_URL.to_owned()),
        trusts_origin: options.revision.has(Revisions::OWN_AUTHORIZATION_SERVER),
        dpop: true,
        ..Settings::new(grant)
    })
}
