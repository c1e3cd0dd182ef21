//! The HTTP requests of an OAuth flow. None carries headers or credentials meant for the MCP
//! endpoint.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use url::Url;

use crate::protocol::http::{HttpHead, HttpRequest, JSON, is_loopback};
use crate::protocol::oauth::{Form, Step, is_secure, strip_query};
use crate::transport::fetch;

const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Debug)]
pub struct OAuthHttpClient {
    /// The MCP endpoint.
    pub server: Url,
    pub timeout: Duration,
    pub observer: Arc<dyn Observer>,
}

/// Observes a flow's traffic, to record or modify it.
pub trait Observer: Debug + Send + Sync {
    fn on_request(&self, _step: Step, _request: &mut HttpRequest) {}

    fn on_response(&self, _step: Step, _request: &HttpRequest, _response: &mut Response) {}

    /// Receives the parameters of the authorization response.
    fn on_callback(&self, _request: &HttpRequest, _params: &mut Form) {}
}

#[derive(Clone, Debug)]
pub struct Response {
    pub head: HttpHead,
    pub body: Vec<u8>,
}

impl Observer for () {}

impl OAuthHttpClient {
    pub async fn get(&self, step: Step, url: &Url) -> Result<Response> {
        self.send(step, build_request("GET", url.as_str())).await
    }

    pub async fn send(&self, step: Step, mut request: HttpRequest) -> Result<Response> {
        self.observer.on_request(step, &mut request);
        self.send_unchanged(step, &request).await
    }

    /// Fails if `url` is on another origin than the server and is either insecure, or on loopback
    /// while the server is remote.
    pub fn validate_url(&self, url: &Url) -> Result<()> {
        if url.origin() != self.server.origin() {
            ensure!(
                is_secure(url),
                "{} is not an HTTPS address",
                strip_query(url.as_str())
            );
            ensure!(
                is_loopback(&self.server) || !is_loopback(url),
                "a remote server names {} on this machine",
                strip_query(url.as_str())
            );
        }
        Ok(())
    }

    pub(super) async fn send_unchanged(
        &self,
        step: Step,
        request: &HttpRequest,
    ) -> Result<Response> {
        let response =
            tokio::time::timeout(self.timeout, self.follow_redirects(step, request.clone())).await;
        let mut response =
            response.with_context(|| format!("{} timed out", strip_query(&request.url)))??;
        self.observer.on_response(step, request, &mut response);
        Ok(response)
    }

    /// Follows redirects only for GET, since other methods carry secrets.
    async fn follow_redirects(&self, step: Step, mut request: HttpRequest) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let url = Url::parse(&request.url)
                .with_context(|| format!("{:?} is not a URL", strip_query(&request.url)))?;
            self.validate_url(&url)?;
            let (head, body) = fetch(&request).await?;
            let location = head
                .headers
                .get("Location")
                .filter(|_| request.method == "GET" && (300..400).contains(&head.status));
            let next = location.and_then(|location| url.join(location).ok());
            // An authorization request ends at the first cross-origin redirect.
            match next.filter(|next| step != Step::Authorization || next.origin() == url.origin()) {
                Some(next) => request.url = next.into(),
                None => return Ok(Response { head, body }),
            }
        }
        bail!("{} redirects too often", strip_query(&request.url))
    }
}

impl Response {
    /// `null` unless the body is JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Returns the JSON object of a successful response, or else an error with the server's
    /// details.
    pub fn document(&self) -> Result<Value> {
        let json = self.json();
        if self.head.is_success() && json.is_object() {
            return Ok(json);
        }
        let details = ["error", "error_description"]
            .iter()
            .filter_map(|name| json[name].as_str());
        let details: String = details
            .map(|detail| format!(": {}", detail.escape_debug()))
            .collect();
        bail!("HTTP {}{details}", self.head.status)
    }
}

pub fn build_request(method: &str, url: &str) -> HttpRequest {
    HttpRequest {
        method: method.to_owned(),
        url: url.to_owned(),
        headers: [("Accept", JSON)].into_iter().collect(),
        ..HttpRequest::default()
    }
}

pub(super) fn build_form_post(url: &str, form: &Form) -> HttpRequest {
    let mut request = HttpRequest {
        body: form.encode().into(),
        ..build_request("POST", url)
    };
    request
        .headers
        .set("Content-Type", "application/x-www-form-urlencoded");
    request
}
