//! The HTTP server that every listener of mcp-proctor uses.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::protocol::MAX_MESSAGE_BYTES;
use crate::protocol::http::{EVENT_STREAM, Headers, HttpHead, HttpRequest, JSON};

/// An HTTP response.
#[derive(Debug)]
pub struct Reply {
    /// The status and headers.
    pub head: HttpHead,
    /// The response body.
    pub body: Body,
}

/// The body of a [`Reply`].
#[derive(Debug)]
pub enum Body {
    /// A body of known length.
    Whole(Vec<u8>),
    /// Each chunk is sent as it arrives. The channel closes when the client disconnects.
    Stream(mpsc::Receiver<Vec<u8>>),
}

/// Binds `address`, which must be a loopback address. Port 0 selects a free port.
pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    ensure!(
        address.ip().is_loopback(),
        "{address} is not a loopback address"
    );
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Serves requests until dropped. A handler is dropped when its client disconnects.
pub async fn serve<H, F>(listener: TcpListener, handler: H)
where
    H: Fn(HttpRequest) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors: wait for some connections to close.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        socket.set_nodelay(true).ok();
        let handler = handler.clone();
        let service = service_fn(move |request| {
            let handler = handler.clone();
            async move {
                let reply = match read_request(request).await {
                    Some(request) => handler(request).await,
                    None => Reply::empty(413),
                };
                reply.into_response()
            }
        });
        let server = hyper::server::conn::http1::Builder::new();
        connections.spawn(server.serve_connection(TokioIo::new(socket), service));
        while connections.try_join_next().is_some() {}
    }
}

/// Converts hyper's header map to [`Headers`].
pub fn convert_headers(headers: &hyper::HeaderMap) -> Headers {
    headers
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
        .collect()
}

impl Reply {
    /// A reply with `status`, no headers and no body.
    pub fn empty(status: u16) -> Self {
        Self {
            head: HttpHead {
                status,
                headers: Headers::default(),
            },
            body: Body::Whole(Vec::new()),
        }
    }

    /// A reply with `status` and `value` as its JSON body.
    pub fn json(status: u16, value: &Value) -> Self {
        let body = Body::Whole(value.to_string().into_bytes());
        Self {
            body,
            ..Self::empty(status)
        }
        .header("Content-Type", JSON)
    }

    /// An event stream, and the channel that feeds it encoded events.
    pub fn event_stream() -> (Self, mpsc::Sender<Vec<u8>>) {
        let (sender, chunks) = mpsc::channel(64);
        let reply = Self {
            body: Body::Stream(chunks),
            ..Self::empty(200)
        };
        (reply.header("Content-Type", EVENT_STREAM), sender)
    }

    /// Sets the header `name`, replacing any previous value.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.head.headers.set(name, value);
        self
    }

    fn into_response(
        self,
    ) -> hyper::http::Result<hyper::Response<UnsyncBoxBody<Bytes, Infallible>>> {
        let mut response = hyper::Response::builder().status(self.head.status);
        for (name, value) in self.head.headers.0 {
            response = response.header(name, value.into_bytes());
        }
        response.body(match self.body {
            Body::Whole(bytes) => Full::from(bytes).boxed_unsync(),
            Body::Stream(mut chunks) => {
                let frames = futures_util::stream::poll_fn(move |context| {
                    chunks
                        .poll_recv(context)
                        .map(|chunk| Some(Ok(Frame::data(chunk?.into()))))
                });
                StreamBody::new(frames).boxed_unsync()
            }
        })
    }
}

async fn read_request(request: hyper::Request<Incoming>) -> Option<HttpRequest> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_MESSAGE_BYTES).collect().await.ok()?;
    let headers = convert_headers(&head.headers);
    Some(HttpRequest {
        method: head.method.to_string(),
        url: format!(
            "http://{}{}",
            headers.get("Host").unwrap_or("localhost"),
            head.uri
        ),
        headers,
        body: Vec::from(body.to_bytes()).into(),
    })
}
