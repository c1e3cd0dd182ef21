//! The HTTP transports: routing, and the checks that all of them share.

mod events;
mod legacy;
mod reply;
mod sessions;
mod stateless;

use std::sync::Arc;

use serde_json::{Value, json};
use url::{Host, Url};

use super::{Server, lifecycle};
use crate::protocol::http::{EVENT_STREAM, Headers, HttpRequest, JSON};
use crate::protocol::jsonrpc::Frame;
use crate::protocol::{Era, code, header};
use crate::transport::listen::Reply;

/// Streamable HTTP.
pub(crate) const MCP_PATH: &str = "/mcp";
/// The event stream of HTTP+SSE.
pub(super) const SSE_PATH: &str = "/sse";
const MESSAGES_PATH: &str = "/messages";

/// The server's HTTP handler, which maps a request to a reply.
pub struct Endpoints {
    server: Arc<Server>,
    sessions: sessions::Sessions,
    legacy: legacy::Connections,
}

/// The context of one HTTP request.
#[derive(Clone)]
struct Exchange {
    server: Arc<Server>,
    request: Arc<HttpRequest>,
    /// The request before any fault changed it.
    original_request: Arc<HttpRequest>,
}

/// A rejection is an `Err`, so that `?` can return it.
type ReplyResult = Result<Reply, Reply>;

impl Endpoints {
    /// Creates a handler for `server`, with no sessions.
    pub fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            server,
            sessions: sessions::Sessions::default(),
            legacy: legacy::Connections::default(),
        })
    }

    /// Routes `request` by its path and returns the reply.
    pub async fn answer(self: Arc<Self>, request: HttpRequest) -> Reply {
        let (original, interceptors) = (Arc::new(request), &self.server.interceptors);
        let mut reply = match interceptors.intercept_http_request(&original) {
            Ok(request) => {
                let (server, original) = (self.server.clone(), original.clone());
                let exchange = Exchange {
                    server,
                    request,
                    original_request: original,
                };
                self.route(&exchange)
                    .await
                    .unwrap_or_else(|rejection| rejection)
            }
            Err(reply) => reply,
        };
        interceptors.intercept_http_reply(&original, &mut reply);
        reply
    }

    async fn route(&self, exchange: &Exchange) -> ReplyResult {
        let request = &exchange.request;
        let url =
            parse_loopback_url(&request.url).ok_or_else(|| build_rejection(403, "foreign Host"))?;
        if request
            .headers
            .all("Origin")
            .any(|origin| parse_loopback_url(origin).is_none())
        {
            return Err(build_rejection(403, "foreign Origin"));
        }
        let has_handshake = self.server.supports_era(Era::Handshake);
        let has_sessions = has_handshake && self.server.options.sessions;
        match (url.path(), request.method.as_str()) {
            (MCP_PATH, "POST") => self.handle_post(exchange).await,
            (MCP_PATH, "GET" | "DELETE") if !has_sessions || exchange.is_stateless_client() => {
                Err(method_not_allowed("POST"))
            }
            (MCP_PATH, "GET") => self.sessions.handle_get(exchange),
            (MCP_PATH, "DELETE") => self.sessions.handle_delete(exchange),
            (MCP_PATH, _) => Err(method_not_allowed(if has_sessions {
                "GET, POST, DELETE"
            } else {
                "POST"
            })),
            (SSE_PATH, "GET") if has_handshake => Ok(self.legacy.open(exchange)),
            (SSE_PATH, _) if has_handshake => Err(method_not_allowed("GET")),
            (MESSAGES_PATH, "POST") => self.legacy.handle_post(exchange, &url),
            _ => Err(Reply::empty(404)),
        }
    }

    async fn handle_post(&self, exchange: &Exchange) -> ReplyResult {
        exchange.require_accept(JSON)?;
        exchange.require_accept(EVENT_STREAM)?;
        let frame = exchange.parse_frame()?;
        match exchange.detect_era(&frame) {
            Era::Stateless => stateless::handle_post(exchange, frame).await,
            Era::Handshake => self.sessions.handle_post(exchange, frame).await,
        }
    }
}

impl Exchange {
    fn headers(&self) -> &Headers {
        &self.request.headers
    }

    fn parse_frame(&self) -> Result<Frame, Reply> {
        if !self.headers().is_type(JSON) {
            return Err(build_rejection(
                415,
                "Content-Type must be application/json",
            ));
        }
        Ok(Frame::parse(&self.request.body))
    }

    fn require_accept(&self, media_type: &str) -> Result<(), Reply> {
        let headers = self.headers();
        if headers.get("Accept").is_none() || headers.accepts("*/*") || headers.accepts(media_type)
        {
            return Ok(());
        }
        Err(build_rejection(
            406,
            &format!("Accept must list {media_type}"),
        ))
    }

    fn detect_era(&self, frame: &Frame) -> Era {
        match frame {
            _ if !self.server.supports_era(Era::Stateless) => Era::Handshake,
            _ if !self.server.supports_era(Era::Handshake)
                || self.has_version_of_era(Era::Stateless) =>
            {
                Era::Stateless
            }
            // A request without stateless `_meta` belongs to the handshake era, even if it has no
            // session id.
            Frame::Single(message) => lifecycle::detect_era(&self.server, message, true),
            Frame::Batch(_) | Frame::Unparsable(_) => Era::Handshake,
        }
    }

    fn has_version_of_era(&self, era: Era) -> bool {
        let date = self.headers().get(header::VERSION);
        date.is_some_and(|date| self.server.find_revision(era, date).is_some())
    }

    /// Whether the request has a stateless version header and no session id.
    fn is_stateless_client(&self) -> bool {
        self.has_version_of_era(Era::Stateless) && self.headers().get(header::SESSION).is_none()
    }
}

/// Rejecting other hosts prevents web pages from reaching the server through DNS rebinding.
fn parse_loopback_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

/// Builds an HTTP-level error reply that does not depend on the message in the body.
fn build_rejection(status: u16, message: &str) -> Reply {
    let error = json!({"code": code::INVALID_REQUEST, "message": message});
    Reply::json(
        status,
        &json!({"jsonrpc": "2.0", "id": Value::Null, "error": error}),
    )
}

pub(super) fn method_not_allowed(allowed: &str) -> Reply {
    Reply::empty(405).header("Allow", allowed)
}
