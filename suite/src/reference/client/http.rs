//! The HTTP transport: headers, sessions, resumption and HTTP+SSE.

use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::Value;
use url::Url;

use super::RequestError;
use super::connection::Connection;
use crate::protocol::http::{EVENT_STREAM, HttpHead, HttpRequest, JSON};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Revision, Revisions, header};
use crate::transcript::{EventKind, ExchangeId};

const DEFAULT_RETRY_MS: u64 = 100;

#[derive(Debug, Default)]
pub(super) struct HttpState {
    session: Option<String>,
    /// The negotiated revision.
    revision: Option<Revision>,
    /// The POST URL of the HTTP+SSE transport.
    endpoint: Option<String>,
    pending_stream: Option<PendingStream>,
}

/// The exchange on which the response to the latest request is expected.
#[derive(Debug)]
struct PendingStream {
    exchange: ExchangeId,
    last_event_id: Option<String>,
    retry_ms: u64,
}

impl HttpState {
    pub(super) fn record_stream_position(&mut self, exchange: ExchangeId, block: &SseEvent) {
        if let Some(stream) = self
            .pending_stream
            .as_mut()
            .filter(|stream| stream.exchange == exchange)
        {
            stream.last_event_id = block.id.clone().or(stream.last_event_id.take());
            stream.retry_ms = block.retry.unwrap_or(stream.retry_ms);
        }
    }
}

impl Connection {
    pub(super) async fn post(
        &mut self,
        message: &Value,
        body: Vec<u8>,
        input_schema: Option<&Value>,
    ) -> Result<(), RequestError> {
        let mut request = self.build_request("POST", &format!("{JSON}, {EVENT_STREAM}"));
        request.url = self.http.endpoint.clone().unwrap_or(request.url);
        request.body = body.into();
        request.headers.set("Content-Type", JSON);
        if self.http.revision.is_none() && message["method"] != "initialize" {
            for mirror in header::derive_mirrors(message, input_schema) {
                if let Some(value) = mirror.encoded() {
                    request.headers.set(&mirror.name, value);
                }
            }
        }
        let is_request = message.get("method").and(message.get("id")).is_some();
        let expects_response = is_request && self.http.endpoint.is_none();
        let (exchange, head) = self.send_with_login(request, expects_response).await?;
        if message["method"] == "initialize" {
            self.http.session = head.headers.get(header::SESSION).map(str::to_owned);
        }
        if head.is_success() || !is_request {
            return Ok(());
        }
        Err(self.read_error_response(exchange, &head).await)
    }

    /// Opens the GET stream on which a handshake era server may send unsolicited messages.
    pub(super) fn open_stream(&mut self) -> Result<(), RequestError> {
        if !self.is_stdio() && self.http.endpoint.is_none() {
            self.start_exchange(self.build_request("GET", EVENT_STREAM))?;
        }
        Ok(())
    }

    /// Switches to the HTTP+SSE transport if the server uses it, and returns whether it does.
    pub(super) async fn try_legacy_transport(&mut self) -> Result<bool, RequestError> {
        let request = self.build_request("GET", EVENT_STREAM);
        let base = Url::parse(&request.url).context("not a URL")?;
        let (exchange, _) = self.send_with_login(request, true).await?;
        let EventKind::Sse { block, .. } = self.next_exchange_event(exchange).await else {
            return Ok(false);
        };
        let announced = block
            .data
            .filter(|_| block.name.as_deref() == Some("endpoint"));
        self.http.endpoint = announced
            .and_then(|path| base.join(&path.text()).ok())
            .map(Url::into);
        Ok(self.http.endpoint.is_some())
    }

    /// Reconnects if `ended_exchange` ended before its response arrived.
    pub(super) async fn resume_stream(
        &mut self,
        ended_exchange: ExchangeId,
    ) -> Result<(), RequestError> {
        let Some(stream) = self
            .http
            .pending_stream
            .take_if(|stream| stream.exchange == ended_exchange)
        else {
            return Ok(());
        };
        let is_resumable = self.http.revision.is_some();
        let last_event_id = stream
            .last_event_id
            .filter(|_| is_resumable)
            .ok_or(RequestError::Closed)?;
        tokio::time::sleep(Duration::from_millis(stream.retry_ms)).await;
        let mut request = self.build_request("GET", EVENT_STREAM);
        request.headers.set(header::LAST_EVENT_ID, last_event_id);
        match self.send_with_login(request, true).await? {
            (_, head) if head.is_success() => Ok(()),
            (exchange, head) => Err(self.read_error_response(exchange, &head).await),
        }
    }

    /// Closes the stream of the latest request.
    pub(super) fn abort_pending_stream(&mut self) {
        if let Some(stream) = self.http.pending_stream.take() {
            self.link.abort(stream.exchange);
        }
    }

    pub(super) fn set_revision(&mut self, revision: Revision) {
        self.http.revision = Some(revision);
    }

    pub(super) fn reset_session(&mut self) {
        (self.http.session, self.http.revision) = (None, None);
    }

    pub(super) async fn end_session(&mut self) {
        if self.http.session.is_some() {
            // The server may reject the DELETE, which needs no handling.
            self.send_with_login(self.build_request("DELETE", JSON), false)
                .await
                .ok();
        }
    }

    fn build_request(&self, method: &str, accept: &str) -> HttpRequest {
        let mut request = self.link.base_request(method);
        request.headers.set("Accept", accept);
        if let Some(session) = &self.http.session {
            request.headers.set(header::SESSION, session);
        }
        if let Some(revision) = self
            .http
            .revision
            .filter(|revision| revision.has(Revisions::VERSION_HEADER))
        {
            request.headers.set(header::VERSION, revision.date());
        }
        request
    }

    /// Sends `request`, repeating it after each successful login, and returns the response head.
    async fn send_with_login(
        &mut self,
        request: HttpRequest,
        expects_response: bool,
    ) -> Result<(ExchangeId, HttpHead), RequestError> {
        loop {
            let (exchange, head) = self.send_once(request.clone(), expects_response).await?;
            let Some(login) = &mut self.login else {
                return Ok((exchange, head));
            };
            if !login.handle_response(&request, &head).await? {
                return Ok((exchange, head));
            }
            // Discards the body of the challenge, which is not a response to the MCP request.
            while !matches!(
                self.next_exchange_event(exchange).await,
                EventKind::HttpEnd { .. }
            ) {}
        }
    }

    async fn send_once(
        &mut self,
        request: HttpRequest,
        expects_response: bool,
    ) -> Result<(ExchangeId, HttpHead), RequestError> {
        let exchange = self.start_exchange(request)?;
        if expects_response {
            let (last_event_id, retry_ms) = (None, DEFAULT_RETRY_MS);
            self.http.pending_stream = Some(PendingStream {
                exchange,
                last_event_id,
                retry_ms,
            });
        }
        match self.next_exchange_event(exchange).await {
            EventKind::HttpHead { head, .. } => Ok((exchange, head)),
            EventKind::HttpEnd {
                error: Some(error), ..
            } => Err(anyhow!(error).into()),
            _ => Err(RequestError::Closed),
        }
    }

    /// Every HTTP request is sent through this function.
    fn start_exchange(&mut self, mut request: HttpRequest) -> Result<ExchangeId, RequestError> {
        if let Some(login) = &self.login {
            login.authorize(&mut request)?;
        }
        let request = self.fault.intercept_http_request(request);
        Ok(self
            .link
            .send_http(request)
            .context("cannot send the request")?)
    }

    async fn read_error_response(&mut self, exchange: ExchangeId, head: &HttpHead) -> RequestError {
        let body = match self.next_exchange_event(exchange).await {
            EventKind::HttpBody { data, .. } => serde_json::from_slice(&data).unwrap_or_default(),
            _ => Value::Null,
        };
        match &self.fault.intercept_incoming(body).await["error"] {
            _ if head.status == 404 && self.http.session.is_some() => RequestError::SessionEnded,
            error if error["code"].is_i64() => RequestError::Rpc(error.clone()),
            _ => RequestError::Status(head.status),
        }
    }

    /// Returns the next event of `exchange_id`. Other events go to `backlog`.
    async fn next_exchange_event(&mut self, exchange_id: ExchangeId) -> EventKind {
        loop {
            match self.next_event().await {
                event @ (EventKind::HttpHead { exchange, .. }
                | EventKind::HttpBody { exchange, .. }
                | EventKind::Sse { exchange, .. }
                | EventKind::HttpEnd { exchange, .. })
                    if exchange == exchange_id =>
                {
                    return event;
                }
                event => self.backlog.push_back(event),
            }
        }
    }
}
