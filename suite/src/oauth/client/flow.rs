//! Obtains and renews tokens for one MCP server.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::agent::CallbackListener;
use super::dpop::DpopSigner;
use super::http::build_form_post;
use super::registration::ClientCredential;
use super::{ClientIdentity, Discovery, OAuthHttpClient, Response, UserAgent};
use crate::oauth::generate_random_string;
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::oauth::{self, AUTHORIZATION, Challenge, DPOP, Form, Scopes, Step};

#[derive(Clone, Debug)]
pub struct Settings {
    pub grant: Grant,
    /// A client that was registered beforehand. An id that is a URL names a metadata document.
    pub identity: Option<ClientIdentity>,
    /// A metadata document to use as the client id, where the server supports that.
    pub metadata_document: Option<String>,
    /// The only authorization server to use. Otherwise `identity` is bound to the first one
    /// discovered.
    pub issuer: Option<String>,
    /// The initial scopes, instead of those that the server names.
    pub scopes: Scopes,
    pub callback_port: u16,
    /// Whether a server without resource metadata is treated as its own authorization server.
    pub trusts_origin: bool,
    /// Whether to bind tokens to a key, where the server supports that.
    pub dpop: bool,
    /// How many more rejections may be answered with a new token.
    pub remaining_attempts: u32,
}

#[derive(Clone, Debug)]
pub enum Grant {
    Code(UserAgent),
    ClientCredentials,
    /// A JWT that the authorization server trusts, such as a workload's.
    Assertion(String),
    Enterprise(IdentityProvider),
}

/// Exchanges the user's ID token for a grant that the authorization server accepts.
#[derive(Clone, Debug)]
pub struct IdentityProvider {
    pub token_endpoint: String,
    pub client_id: String,
    pub id_token: String,
}

#[derive(Debug)]
pub struct Client {
    pub http: OAuthHttpClient,
    settings: Settings,
    discovery: Option<Discovery>,
    identity: Option<ClientIdentity>,
    callback: Option<CallbackListener>,
    prover: Option<DpopSigner>,
    /// All scopes requested so far.
    scopes: Scopes,
    /// The latest token response.
    tokens: Value,
}

impl Settings {
    pub fn new(grant: Grant) -> Self {
        Self {
            grant,
            identity: None,
            metadata_document: None,
            issuer: None,
            scopes: Scopes::new(),
            callback_port: 0,
            trusts_origin: false,
            dpop: false,
            remaining_attempts: 3,
        }
    }
}

impl Client {
    pub fn new(http: OAuthHttpClient, settings: Settings) -> Self {
        let scopes = settings.scopes.clone();
        Self {
            http,
            settings,
            discovery: None,
            identity: None,
            callback: None,
            prover: None,
            scopes,
            tokens: Value::Null,
        }
    }

    /// Handles a response of the MCP server. Returns true if the request should be retried.
    pub async fn handle_response(&mut self, head: &HttpHead) -> Result<bool> {
        let challenge = Challenge::from_headers(&head.headers).unwrap_or_default();
        let server = self.http.server.as_str();
        let has_new_nonce = self
            .prover
            .as_mut()
            .is_some_and(|prover| prover.update_nonce(server, head));
        let needs_more_scopes = head.status == 403 && challenge.is_error("insufficient_scope");
        if head.status != 401 && !needs_more_scopes {
            return Ok(false);
        }
        self.settings.remaining_attempts = self
            .settings
            .remaining_attempts
            .checked_sub(1)
            .context("the server refuses every token")?;
        if has_new_nonce && challenge.is_error("use_dpop_nonce") {
            return Ok(true);
        }
        self.discover(&challenge).await?;
        if needs_more_scopes || !self.has_refresh_token() || self.renew().await.is_err() {
            self.choose_scopes(&challenge, needs_more_scopes)?;
            self.obtain_token().await?;
        }
        Ok(true)
    }

    /// Adds the token, if there is one, to a request for the MCP server.
    pub fn authorize(&self, request: &mut HttpRequest) -> Result<()> {
        let Some(token) = self.access_token() else {
            return Ok(());
        };
        let is_bound = self.tokens["token_type"]
            .as_str()
            .is_some_and(|kind| kind.eq_ignore_ascii_case(DPOP));
        let prover = self.prover.as_ref().filter(|_| is_bound);
        request.headers.set(
            AUTHORIZATION,
            format!("{} {token}", prover.map_or("Bearer", |_| DPOP)),
        );
        prover.map_or(Ok(()), |prover| prover.add_proof(request, Some(token)))
    }

    pub fn access_token(&self) -> Option<&str> {
        self.tokens["access_token"].as_str()
    }

    /// The current refresh token, if the client has no credentials of its own.
    pub fn get_public_refresh_token(&self) -> Option<&str> {
        let is_public = matches!(self.identity.as_ref()?.credential, ClientCredential::None);
        self.tokens["refresh_token"].as_str().filter(|_| is_public)
    }

    /// The secrets issued by the authorization server, which must be redacted.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let tokens = ["access_token", "refresh_token"]
            .into_iter()
            .filter_map(|name| self.tokens[name].as_str());
        tokens.chain(self.identity.as_ref().and_then(ClientIdentity::secret))
    }

    /// The `expires_in` of the latest token, if it can be renewed.
    pub fn renewable_lifetime(&self) -> Option<Duration> {
        let seconds = &self.tokens["expires_in"];
        let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
        seconds
            .filter(|_| self.can_renew())
            .map(Duration::from_secs)
    }

    /// Whether a new token can be obtained without user interaction.
    pub fn can_renew(&self) -> bool {
        self.has_refresh_token() || !matches!(self.settings.grant, Grant::Code(_))
    }

    pub async fn renew(&mut self) -> Result<()> {
        self.renew_for(&self.discovery()?.resource.clone()).await
    }

    /// Renews the token with `resource` as the resource indicator, verbatim.
    pub async fn renew_for(&mut self, resource: &str) -> Result<()> {
        let refresh_token = self.tokens["refresh_token"].clone();
        let form = match refresh_token.as_str() {
            Some(token) => build_grant_form("refresh_token").with("refresh_token", token),
            None => self.build_noninteractive_grant().await?,
        };
        self.redeem_grant(form.with("resource", resource)).await?;
        if !self.has_refresh_token() {
            self.tokens["refresh_token"] = refresh_token;
        }
        Ok(())
    }

    pub fn discovery(&self) -> Result<&Discovery> {
        self.discovery
            .as_ref()
            .context("no authorization server is known")
    }

    /// Builds the parameters of an authorization request that will not be completed. `None` for
    /// other grants.
    pub fn build_sample_authorization(&self) -> Option<Form> {
        Some(self.callback.as_ref()?.build_request_form(
            self.build_authorization_params().ok()?,
            &generate_random_string(),
        ))
    }

    /// Sends a form to the token endpoint, as this client.
    pub async fn request_token(&mut self, form: Form) -> Result<Response> {
        let (response, has_new_nonce) = self.post_token(form.clone()).await?;
        if has_new_nonce && response.json()["error"] == "use_dpop_nonce" {
            return Ok(self.post_token(form).await?.0);
        }
        Ok(response)
    }

    /// Runs discovery. If the issuer changes, the registration and tokens of the previous one are
    /// discarded.
    pub async fn discover(&mut self, challenge: &Challenge) -> Result<()> {
        let discovered = Discovery::run(&self.http, challenge, &self.settings).await?;
        if let Some(bound_issuer) = &self.settings.issuer {
            ensure!(
                *bound_issuer == discovered.issuer,
                "the credentials are for {bound_issuer:?}, and the server names {:?}",
                discovered.issuer
            );
        } else if self.settings.identity.is_some() {
            self.settings.issuer = Some(discovered.issuer.clone());
        }
        if self
            .discovery
            .as_ref()
            .is_none_or(|previous| previous.issuer != discovered.issuer)
        {
            (self.identity, self.tokens) = (self.settings.identity.clone(), Value::Null);
            let can_bind = self.settings.dpop
                && discovered.supports("dpop_signing_alg_values_supported", "ES256");
            self.prover = can_bind.then(DpopSigner::new).transpose()?;
        }
        self.discovery = Some(discovered);
        Ok(())
    }

    fn has_refresh_token(&self) -> bool {
        self.tokens["refresh_token"].is_string()
    }

    fn choose_scopes(&mut self, challenge: &Challenge, needs_more_scopes: bool) -> Result<()> {
        if needs_more_scopes || self.settings.scopes.is_empty() {
            self.scopes.extend(challenge.scopes());
        }
        if self.scopes.is_empty() {
            self.scopes = self.discovery()?.scopes.clone();
        }
        Ok(())
    }

    async fn obtain_token(&mut self) -> Result<()> {
        let form = match self.settings.grant {
            Grant::Code(agent) => self.request_consent(agent).await?,
            _ => self.build_noninteractive_grant().await?,
        };
        self.redeem_grant(form.with("resource", &self.discovery()?.resource))
            .await
    }

    async fn request_consent(&mut self, agent: UserAgent) -> Result<Form> {
        let discovery = self.discovery()?.clone();
        ensure!(
            discovery.supports("code_challenge_methods_supported", "S256"),
            "the authorization server does not say that it supports PKCE with S256"
        );
        let callback = match self.callback.take() {
            Some(callback) => callback,
            None => CallbackListener::open(agent, self.settings.callback_port).await?,
        };
        if self.identity.is_none() {
            let supports_metadata_documents =
                discovery.metadata["client_id_metadata_document_supported"] == true;
            self.identity = Some(
                match self
                    .settings
                    .metadata_document
                    .as_deref()
                    .filter(|_| supports_metadata_documents)
                {
                    Some(url) => ClientIdentity::public(url),
                    None => ClientIdentity::register(&self.http, &discovery, &callback.uri).await?,
                },
            );
        }
        let params = self.build_authorization_params()?;
        self.callback
            .insert(callback)
            .authorize(&self.http, &discovery, params)
            .await
    }

    fn build_authorization_params(&self) -> Result<Form> {
        let form = Form::default()
            .with("client_id", &self.identity()?.id)
            .with("resource", &self.discovery()?.resource);
        Ok(form.with("scope", &oauth::format_scopes(&self.scopes)))
    }

    async fn build_noninteractive_grant(&self) -> Result<Form> {
        let form = match &self.settings.grant {
            Grant::Code(_) => bail!("the authorization server gave no refresh token"),
            Grant::ClientCredentials => build_grant_form("client_credentials"),
            Grant::Assertion(jwt) => build_grant_form(oauth::JWT_BEARER).with("assertion", jwt),
            Grant::Enterprise(provider) => build_grant_form(oauth::JWT_BEARER)
                .with("assertion", &self.exchange_id_token(provider).await?),
        };
        Ok(form.with("scope", &oauth::format_scopes(&self.scopes)))
    }

    async fn exchange_id_token(&self, provider: &IdentityProvider) -> Result<String> {
        let discovery = self.discovery()?;
        let form = build_grant_form(oauth::TOKEN_EXCHANGE)
            .with("requested_token_type", oauth::ID_JAG)
            .with("subject_token_type", oauth::ID_TOKEN)
            .with("subject_token", &provider.id_token)
            .with("client_id", &provider.client_id)
            .with("audience", &discovery.issuer)
            .with("resource", &discovery.resource);
        let response = self
            .http
            .send(
                Step::Token,
                build_form_post(&provider.token_endpoint, &form),
            )
            .await?;
        let document = response
            .document()
            .context("the identity provider refused the ID token")?;
        Ok(document["access_token"]
            .as_str()
            .context("the identity provider gave no grant")?
            .to_owned())
    }

    async fn redeem_grant(&mut self, form: Form) -> Result<()> {
        let tokens = self
            .request_token(form)
            .await?
            .document()
            .context("the token request was refused")?;
        ensure!(
            tokens["access_token"].is_string(),
            "the token response has no access_token"
        );
        self.tokens = tokens;
        Ok(())
    }

    /// Returns the response, and whether it carried a new DPoP nonce.
    async fn post_token(&mut self, form: Form) -> Result<(Response, bool)> {
        let mut request = self
            .identity()?
            .build_token_request(self.discovery()?, form)?;
        if let Some(prover) = &self.prover {
            prover.add_proof(&mut request, None)?;
        }
        let url = request.url.clone();
        let response = self.http.send(Step::Token, request).await?;
        let has_new_nonce = self
            .prover
            .as_mut()
            .is_some_and(|prover| prover.update_nonce(&url, &response.head));
        Ok((response, has_new_nonce))
    }

    fn identity(&self) -> Result<&ClientIdentity> {
        self.identity
            .as_ref()
            .context("this grant needs a client id")
    }
}

fn build_grant_form(grant_type: &str) -> Form {
    Form::default().with("grant_type", grant_type)
}
