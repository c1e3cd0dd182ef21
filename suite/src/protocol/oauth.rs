//! The OAuth wire format: challenges, forms and metadata URLs.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::http::{Headers, HttpRequest, is_loopback};

pub const AUTHORIZATION: &str = "Authorization";
pub const CHALLENGE: &str = "WWW-Authenticate";
pub const DPOP: &str = "DPoP";
pub const DPOP_NONCE: &str = "DPoP-Nonce";

pub const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
pub const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const CLIENT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
pub const ID_TOKEN: &str = "urn:ietf:params:oauth:token-type:id_token";
pub const ID_JAG: &str = "urn:ietf:params:oauth:token-type:id-jag";

pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
pub const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";
pub const OPENID_METADATA: &str = "/.well-known/openid-configuration";

pub type Scopes = BTreeSet<String>;

/// The OAuth step that a request belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// The MCP endpoint itself.
    Resource,
    ResourceMetadata,
    ServerMetadata,
    Keys,
    Registration,
    Authorization,
    Token,
}

/// The parameters of a `Bearer` or `DPoP` challenge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Challenge(Vec<(String, String)>);

/// A query string or a URL-encoded form body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Form(pub Vec<(String, String)>);

impl Challenge {
    /// Returns `None` if `headers` has no well-formed `Bearer` or `DPoP` challenge.
    pub fn from_headers(headers: &Headers) -> Option<Self> {
        let is_token_scheme = |scheme: &str| {
            ["Bearer", DPOP]
                .iter()
                .any(|known_scheme| known_scheme.eq_ignore_ascii_case(scheme))
        };
        let mut challenges = headers
            .all(CHALLENGE)
            .flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok))
            .filter(|challenge| is_token_scheme(challenge.scheme))
            .peekable();
        challenges.peek()?;
        let parameters = challenges.flat_map(|challenge| challenge.params);
        Some(Self(
            parameters
                .map(|(name, value)| (name.to_ascii_lowercase(), value.to_unescaped()))
                .collect(),
        ))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        find_first_value(&self.0, name)
    }

    pub fn scopes(&self) -> Scopes {
        parse_scopes(self.get("scope"))
    }

    pub fn is_error(&self, code: &str) -> bool {
        self.get("error") == Some(code)
    }
}

impl Form {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(form_urlencoded::parse(bytes).into_owned().collect())
    }

    /// Parses the query of `url`, which may be relative.
    pub fn from_url(url: &str) -> Self {
        let url = url.split('#').next().unwrap_or(url);
        Self::parse(
            url.split_once('?')
                .map_or("", |(_, query)| query)
                .as_bytes(),
        )
    }

    /// The body of a POST, and otherwise the query.
    pub fn from_request(request: &HttpRequest) -> Self {
        match request.method.as_str() {
            "POST" => Self::parse(&request.body),
            _ => Self::from_url(&request.url),
        }
    }

    /// Returns `None` for an empty value, which OAuth treats as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        find_first_value(&self.0, name).filter(|value| !value.is_empty())
    }

    pub fn scopes(&self) -> Scopes {
        parse_scopes(self.get("scope"))
    }

    /// An empty value only removes the parameter.
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.retain(|(key, _)| key != name);
        if !value.is_empty() {
            self.0.push((name.to_owned(), value.to_owned()));
        }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.set(name, value);
        self
    }

    pub fn encode(&self) -> String {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.0)
            .finish()
    }

    /// Returns `url` with these parameters appended to its query.
    pub fn append_to_url(&self, mut url: Url) -> Url {
        url.query_pairs_mut().extend_pairs(&self.0);
        url
    }
}

/// Splits the `Authorization` header into its scheme and credentials.
pub fn parse_authorization(headers: &Headers) -> Option<(&str, &str)> {
    let value = headers.get(AUTHORIZATION)?;
    let (scheme, rest) = value.split_once(' ').unwrap_or((value, ""));
    Some((scheme, rest.trim_start()))
}

pub fn parse_scopes(text: Option<&str>) -> Scopes {
    text.unwrap_or_default()
        .split_whitespace()
        .map(str::to_owned)
        .collect()
}

pub fn format_scopes(scopes: &Scopes) -> String {
    Vec::from_iter(scopes.iter().map(String::as_str)).join(" ")
}

/// The strings of a metadata member that is a list.
pub fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

pub fn contains_string(list: &Value, expected: &str) -> bool {
    iter_strings(list).any(|item| item == expected)
}

pub fn supported_scopes(metadata: &Value) -> Scopes {
    iter_strings(&metadata["scopes_supported"])
        .map(str::to_owned)
        .collect()
}

/// The hash that PKCE and DPoP use.
pub fn s256(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

/// Returns the resource metadata URLs of `server` in lookup order, for a challenge that names none.
pub fn resource_metadata_urls(server: &Url) -> Vec<Url> {
    let paths = [
        format!("{RESOURCE_METADATA}{}", trimmed_path(server)),
        RESOURCE_METADATA.to_owned(),
    ];
    join_to_origin(server, paths.into())
}

/// Returns the metadata URLs of `issuer` in lookup order.
pub fn server_metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = trimmed_path(issuer);
    let paths = [
        format!("{SERVER_METADATA}{path}"),
        format!("{OPENID_METADATA}{path}"),
        format!("{path}{OPENID_METADATA}"),
    ];
    join_to_origin(issuer, paths.into())
}

/// Whether the identifier `resource` equals the URL `server` or is a path prefix of it. All
/// loopback host names are treated as equal.
pub fn identifies_server(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let same_host =
            resource.host() == server.host() || (is_loopback(&resource) && is_loopback(server));
        let path_suffix = trimmed_path(server).strip_prefix(trimmed_path(&resource));
        same_host
            && (resource.scheme(), resource.port()) == (server.scheme(), server.port())
            && resource.fragment().is_none()
            && path_suffix.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

/// Whether `url` uses HTTPS, or HTTP on loopback.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// Returns `url` without its query and fragment.
pub fn strip_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}

fn trimmed_path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn join_to_origin(base: &Url, mut paths: Vec<String>) -> Vec<Url> {
    paths.dedup();
    let origin = base.origin().ascii_serialization();
    paths
        .iter()
        .filter_map(|path| Url::parse(&format!("{origin}{path}")).ok())
        .collect()
}

fn find_first_value<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs
        .iter()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.as_str())
}
