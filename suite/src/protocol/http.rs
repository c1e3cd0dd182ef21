//! HTTP requests and response heads as plain data.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::{Host, Url};

use super::Payload;
use super::media_type::matches_media_type;
pub(crate) use super::media_type::{EVENT_STREAM, JSON};

/// Headers in wire order, including duplicates. Names are compared case-insensitively.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers(pub Vec<(String, String)>);

/// An HTTP request with its complete body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpRequest {
    /// The method, such as `POST`.
    pub method: String,
    /// Absolute.
    pub url: String,
    /// The request headers.
    pub headers: Headers,
    /// The request body.
    pub body: Payload,
}

/// The status and headers of an HTTP response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpHead {
    /// The status code.
    pub status: u16,
    /// The response headers.
    pub headers: Headers,
}

impl Headers {
    /// Returns the first value of `name`, without leading and trailing whitespace.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Returns every value of `name`, without leading and trailing whitespace.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let matching = self
            .0
            .iter()
            .filter(move |(key, _)| key.eq_ignore_ascii_case(name));
        matching.map(|(_, value)| value.trim_matches([' ', '\t']))
    }

    /// Replaces every header of that name.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.remove(name);
        self.0.push((name.to_owned(), value.into()));
    }

    /// Removes every header called `name`.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(key, _)| !key.eq_ignore_ascii_case(name));
    }

    /// Whether `Content-Type` names this media type, with any parameters.
    pub fn is_type(&self, media_type: &str) -> bool {
        self.get("Content-Type")
            .is_some_and(|value| matches_media_type(value, media_type))
    }

    /// Whether `Accept` lists this media type by name.
    pub fn accepts(&self, media_type: &str) -> bool {
        self.all("Accept")
            .flat_map(|list| list.split(','))
            .any(|value| matches_media_type(value, media_type))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Headers {
    fn from_iter<T: IntoIterator<Item = (N, V)>>(pairs: T) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

impl HttpHead {
    /// Whether `status` is a redirect, an authorization challenge, a rate or size limit, or a
    /// gateway error.
    pub fn is_transport_rejection(&self) -> bool {
        matches!(self.status, 300..=399 | 401 | 403 | 413 | 414 | 429 | 431)
            || self.is_gateway_error()
    }

    /// 502, 503 or 504: the request may never have reached the server.
    pub fn is_gateway_error(&self) -> bool {
        matches!(self.status, 502..=504)
    }

    /// Returns `status` and `headers` in the form that vectors match, with lowercase header names.
    pub fn to_members(&self) -> Map<String, Value> {
        let headers = self
            .headers
            .0
            .iter()
            .map(|(name, value)| (name.to_lowercase(), value.as_str()))
            .collect();
        Map::from_iter([
            ("status".to_owned(), self.status.into()),
            ("headers".to_owned(), headers),
        ])
    }

    /// Whether `status` is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}
