//! Discovers the authorization server's endpoints from an MCP server's challenge.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use url::Url;

use super::{OAuthHttpClient, Settings};
use crate::protocol::oauth::{self, Challenge, Scopes, Step};

#[derive(Clone, Debug)]
pub struct Discovery {
    /// The server's resource identifier, verbatim from its metadata.
    pub resource: String,
    /// The scopes that the server advertises.
    pub scopes: Scopes,
    pub issuer: String,
    /// The authorization server's metadata.
    pub metadata: Value,
}

/// Fetches the document that `challenge` names, or else the first at a well-known URL. It is not
/// validated.
pub async fn fetch_resource_metadata(
    http: &OAuthHttpClient,
    challenge: &Challenge,
) -> Result<Option<Value>> {
    let urls = match challenge.get("resource_metadata") {
        Some(url) => {
            vec![Url::parse(url).context("the challenge's resource_metadata is not a URL")?]
        }
        None => oauth::resource_metadata_urls(&http.server),
    };
    fetch_first_document(http, Step::ResourceMetadata, urls).await
}

/// Fetches the first document at the well-known URLs of `issuer`. It is not validated.
pub async fn fetch_server_metadata(http: &OAuthHttpClient, issuer: &str) -> Result<Option<Value>> {
    let url = Url::parse(issuer).with_context(|| format!("the issuer {issuer:?} is not a URL"))?;
    fetch_first_document(
        http,
        Step::ServerMetadata,
        oauth::server_metadata_urls(&url),
    )
    .await
}

impl Discovery {
    pub async fn run(
        http: &OAuthHttpClient,
        challenge: &Challenge,
        settings: &Settings,
    ) -> Result<Self> {
        let Some(document) = fetch_resource_metadata(http, challenge).await? else {
            ensure!(
                settings.trusts_origin,
                "the server publishes no resource metadata"
            );
            return Self::discover_at_origin(http).await;
        };
        let resource = document["resource"].as_str().unwrap_or_default();
        ensure!(
            oauth::identifies_server(resource, &http.server),
            "the server's metadata is that of another resource, {resource:?}"
        );
        let listed_issuers = || oauth::iter_strings(&document["authorization_servers"]);
        let issuer = listed_issuers()
            .find(|candidate| Some(*candidate) == settings.issuer.as_deref())
            .or(listed_issuers().next());
        let issuer = issuer.context("the server's metadata names no authorization server")?;
        let metadata = fetch_server_metadata(http, issuer).await?;
        let metadata = metadata.with_context(|| {
            format!("the authorization server {issuer:?} publishes no metadata")
        })?;
        ensure!(
            metadata["issuer"] == issuer,
            "the metadata of {issuer:?} names another issuer, {}",
            metadata["issuer"]
        );
        Ok(Self {
            resource: resource.to_owned(),
            scopes: oauth::supported_scopes(&document),
            issuer: issuer.to_owned(),
            metadata,
        })
    }

    /// `name` is a metadata member such as `token_endpoint`.
    pub fn endpoint(&self, name: &str) -> Result<Url> {
        match self.metadata[name].as_str().map(Url::parse) {
            Some(Ok(url)) => Ok(url),
            _ => bail!("the authorization server has no {name}"),
        }
    }

    /// Whether a list in the metadata has this entry.
    pub fn supports(&self, list: &str, entry: &str) -> bool {
        oauth::contains_string(&self.metadata[list], entry)
    }

    /// Discovery for revisions before resource metadata, where a server is its own authorization
    /// server.
    async fn discover_at_origin(http: &OAuthHttpClient) -> Result<Self> {
        let origin = http.server.origin().ascii_serialization();
        let metadata = fetch_server_metadata(http, &origin)
            .await?
            .unwrap_or_else(|| {
                json!({
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "code_challenge_methods_supported": ["S256"],
                })
            });
        Ok(Self {
            resource: oauth::strip_query(http.server.as_str())
                .trim_end_matches('/')
                .to_owned(),
            scopes: Scopes::new(),
            issuer: metadata["issuer"].as_str().map_or(origin, str::to_owned),
            metadata,
        })
    }
}

async fn fetch_first_document(
    http: &OAuthHttpClient,
    step: Step,
    urls: Vec<Url>,
) -> Result<Option<Value>> {
    for url in urls {
        if let Ok(document) = http.get(step, &url).await?.document() {
            return Ok(Some(document));
        }
    }
    Ok(None)
}
