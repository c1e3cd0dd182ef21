//! Sends requests with invalid credentials, on a connection that only the authorization rules
//! judge.

use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::engine::event_buffer::{BufferedEvents, Timestamps};
use crate::engine::session::{OutgoingMessage, Session, SessionFactory};
use crate::judge::rules::auth::parse_reply;
use crate::protocol::http::{EVENT_STREAM, HttpHead, HttpRequest};
use crate::protocol::oauth::AUTHORIZATION;
use crate::protocol::{Revision, header, jsonrpc};
use crate::transcript::auth::{Note, Probe};
use crate::transcript::{ConnectionId, ConnectionInfo, EventKind};
use crate::transport::Link;

/// A token or authorization code that was never issued.
pub const UNISSUED_CREDENTIAL: &str = "mcp-proctor-made-up";

pub struct Prober {
    pub factory: SessionFactory,
    /// The user's authenticated session, which is not judged. Probe requests are built from its
    /// state.
    pub session: Session,
    connection: ConnectionId,
    link: Link,
}

/// The response to a request.
#[derive(Default)]
pub struct ProbeResponse {
    pub head: Option<HttpHead>,
    events: Vec<EventKind>,
}

pub fn without_token(mut request: HttpRequest) -> HttpRequest {
    request.headers.remove(AUTHORIZATION);
    request
}

pub fn with_token(mut request: HttpRequest, token: &str) -> HttpRequest {
    request
        .headers
        .set(AUTHORIZATION, format!("Bearer {token}").trim_end());
    request
}

impl Prober {
    pub async fn open(factory: &SessionFactory, revision: Revision) -> Result<Self> {
        let session = factory.with_discarded_events().connect(revision).await?;
        // With an empty endpoint URL, no request on the connection is treated as MCP traffic.
        let connection = factory.recorder.open_connection(ConnectionInfo {
            endpoint: Some(String::new()),
            ..factory.build_opening(revision)
        });
        Ok(Self {
            factory: factory.clone(),
            session,
            connection,
            link: factory.connector.connect().await?,
        })
    }

    /// Builds the first request of a session: `initialize` or `server/discover`.
    pub fn build_initial_request(&mut self) -> HttpRequest {
        match self.session.revision() {
            revision if revision.is_stateless() => {
                self.build_request("server/discover", Value::Null)
            }
            revision => self.build_request(
                "initialize",
                self.session.client().build_initialize_params(revision),
            ),
        }
    }

    pub fn build_request(&mut self, method: &str, params: Value) -> HttpRequest {
        let message = self
            .session
            .complete_request(jsonrpc::build_notification(method, params));
        self.session.build_http_request(message.into())
    }

    pub fn build_request_without_body(&self, http_method: &'static str) -> HttpRequest {
        self.session
            .build_http_request(OutgoingMessage::without_body(http_method))
    }

    /// Sends `request`, records the exchange for the judge, and ends any session that it opens.
    pub async fn send_probe(&mut self, probe: Probe, request: HttpRequest) -> ProbeResponse {
        let response = self.fetch(request.clone()).await;
        self.record_events([Note::Probe(probe).into()]);
        self.record_events(response.events.clone());
        if request.headers.get(header::SESSION).is_none() {
            self.end_session(request, &response).await;
        }
        response
    }

    /// Ends the session that a response has opened, if any.
    pub async fn end_session(&mut self, initial_request: HttpRequest, response: &ProbeResponse) {
        if let Some(session_id) = response.session_id() {
            let mut request = HttpRequest {
                method: "DELETE".into(),
                body: Default::default(),
                ..initial_request
            };
            request.headers.set(header::SESSION, session_id);
            self.fetch(request).await;
        }
    }

    /// Sends `request` and reads up to the JSON-RPC response, or up to the head of a stream that a
    /// GET opens.
    pub async fn fetch(&mut self, request: HttpRequest) -> ProbeResponse {
        let (is_get, mut response) = (request.method == "GET", ProbeResponse::default());
        let Ok(exchange) = self.link.send_http(request) else {
            return response;
        };
        let deadline = Instant::now() + self.factory.timeout;
        loop {
            let Ok((_, event)) = tokio::time::timeout_at(deadline.into(), self.link.next()).await
            else {
                self.link.abort(exchange);
                continue;
            };
            if let EventKind::HttpHead { head, .. } = &event {
                response.head = Some(head.clone());
            }
            let is_stream = response
                .head
                .as_ref()
                .is_some_and(|head| head.headers.is_type(EVENT_STREAM));
            if is_stream && (is_get || !parse_reply([&event]).is_null()) {
                self.link.abort(exchange);
            }
            let is_last = matches!(event, EventKind::HttpEnd { .. });
            response.events.push(event);
            if is_last {
                return response;
            }
        }
    }

    pub fn record_events(&self, events: impl IntoIterator<Item = EventKind>) {
        for event in events {
            self.factory
                .recorder
                .record(self.connection, Instant::now(), event);
        }
    }

    /// Records buffered login `events` on this connection.
    pub fn commit_events(&self, events: &BufferedEvents) {
        events.commit(&self.factory.recorder, &[self.connection], Timestamps::Now);
    }

    pub fn skip_check(&self, check: &str, reason: &str) {
        self.record_events([EventKind::Skip {
            check: check.to_owned(),
            reason: reason.to_owned(),
        }]);
    }

    pub async fn close(self) {
        self.record_events([EventKind::Close]);
        self.session.close().await;
    }
}

impl ProbeResponse {
    pub fn status(&self) -> Option<u16> {
        self.head.as_ref().map(|head| head.status)
    }

    /// The JSON-RPC result, or `null` if there is none.
    pub fn result(&self) -> Value {
        parse_reply(&self.events)
            .get_mut("result")
            .map(Value::take)
            .unwrap_or_default()
    }

    pub fn has_result(&self) -> bool {
        !self.result().is_null()
    }

    pub fn session_id(&self) -> Option<&str> {
        self.head
            .as_ref()
            .filter(|head| head.is_success())?
            .headers
            .get(header::SESSION)
    }
}
