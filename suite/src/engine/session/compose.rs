//! Encodes outgoing messages as lines or HTTP requests.

use serde_json::Value;

use super::Session;
use crate::client_core::{ClientCore, Handshake};
use crate::protocol::http::HttpRequest;
use crate::transport::{Link, SendError};

#[derive(Clone, Debug)]
pub struct OutgoingMessage {
    body: Body,
    /// Overrides for the headers derived from the body. A value of `None` removes the header.
    pub headers: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug)]
enum Body {
    Json(Value),
    Raw(Vec<u8>),
    /// A request with this HTTP method and no body.
    None(&'static str),
}

impl From<Value> for OutgoingMessage {
    fn from(message: Value) -> Self {
        Self {
            body: Body::Json(message),
            headers: Vec::new(),
        }
    }
}

impl OutgoingMessage {
    pub fn raw(bytes: Vec<u8>) -> Self {
        Self {
            body: Body::Raw(bytes),
            headers: Vec::new(),
        }
    }

    pub fn without_body(http_method: &'static str) -> Self {
        Self {
            body: Body::None(http_method),
            headers: Vec::new(),
        }
    }

    pub(super) fn send_as_line(self, link: &mut Link) -> Result<(), SendError> {
        match self.body {
            Body::Json(message) => link.send_message(message),
            Body::Raw(_) | Body::None(_) => link.send_line(self.into_bytes()),
        }
    }

    fn into_bytes(self) -> Vec<u8> {
        match self.body {
            Body::Json(message) => crate::protocol::Payload::from(&message).0,
            Body::Raw(bytes) => bytes,
            Body::None(_) => Vec::new(),
        }
    }
}

impl Session {
    /// See [`ClientCore::complete_request`].
    pub fn complete_request(&mut self, request: Value) -> Value {
        self.client.complete_request(request)
    }

    /// Returns the HTTP request for `outgoing`, with the headers that the revision requires.
    pub fn build_http_request(&self, mut outgoing: OutgoingMessage) -> HttpRequest {
        let parsed;
        let (method, message) = match &outgoing.body {
            Body::Json(message) => ("POST", message),
            Body::Raw(bytes) => {
                parsed = serde_json::from_slice(bytes).unwrap_or_default();
                ("POST", &parsed)
            }
            Body::None(method) => (*method, &Value::Null),
        };
        let mut request = self.link.base_request(method);
        if let Some(endpoint) = self.endpoint.as_ref().filter(|_| method == "POST") {
            request.url.clone_from(endpoint);
        }
        let headers = &mut request.headers;
        ClientCore::set_content_headers(headers, method);
        self.inspect(|connection, catalog| {
            let handshake = connection.negotiated.map(|revision| Handshake {
                revision,
                session_id: connection
                    .session
                    .as_ref()
                    .map(|session| session.id.as_str()),
            });
            self.client
                .set_mcp_headers(headers, message, handshake, catalog);
        });
        for (name, value) in std::mem::take(&mut outgoing.headers) {
            match value {
                Some(value) => headers.set(&name, value),
                None => headers.remove(&name),
            }
        }
        request.body = outgoing.into_bytes().into();
        request
    }
}
