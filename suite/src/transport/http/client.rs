//! Requests to one origin, over a pool of connections.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request};
use tokio::net::TcpStream;
use url::{Position, Url};

use super::quick_ack::QuickAckStream;
use super::rate_limit::RateLimiter;
use super::socket::{HeaderCase, Socket};
use crate::protocol::http::{Headers, HttpHead, HttpRequest};
use crate::transport::listen::convert_headers;
use crate::transport::{Resend, is_loopback};
use crate::util::sync::lock;

/// Shorter than the keep-alive timeout of common servers.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_IDLE_SOCKETS: usize = 64;
const USER_AGENT: &str = concat!("mcp-proctor/", env!("CARGO_PKG_VERSION"));

#[derive(Debug)]
pub(crate) struct Client {
    pub rate_limiter: RateLimiter,
    /// Whether the latest gateway error outlasted its retries.
    pub is_gateway_down: AtomicBool,
    url: Url,
    headers: Mutex<Headers>,
    idle: Mutex<Vec<(Instant, Socket)>>,
    /// The same-origin URL to which the server has redirected requests for `url`.
    redirect_url: Mutex<Option<Url>>,
}

/// A valid HTTP request to the client's origin.
#[derive(Debug)]
pub(crate) struct PreparedRequest {
    pub url: Url,
    method: Method,
    headers: HeaderMap,
    case: HeaderCase,
    body: Bytes,
    pub resend: Resend,
}

#[derive(Debug)]
pub(crate) struct Response {
    pub head: HttpHead,
    pub body: Incoming,
    pub socket: Socket,
}

impl Client {
    pub(crate) fn new(url: &Url, headers: &Headers) -> Result<Self> {
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the URL must begin with http:// or https://"
        );
        let client = Self {
            rate_limiter: RateLimiter::new(!is_loopback(url)),
            is_gateway_down: AtomicBool::new(false),
            url: url.clone(),
            headers: Mutex::new(headers.clone()),
            idle: Mutex::default(),
            redirect_url: Mutex::default(),
        };
        client.prepare(&client.base_request())?;
        Ok(client)
    }

    pub(crate) fn address(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or(""), self.port())
    }

    pub(crate) fn base_request(&self) -> HttpRequest {
        HttpRequest {
            method: "GET".into(),
            url: self.url.to_string(),
            headers: lock(&self.headers).clone(),
            ..HttpRequest::default()
        }
    }

    pub(crate) fn set_header(&self, name: &str, value: String) {
        lock(&self.headers).set(name, value);
    }

    pub(crate) fn prepare(&self, request: &HttpRequest) -> Result<PreparedRequest> {
        let mut url = Url::parse(&request.url).context("not a URL")?;
        ensure!(
            url.origin() == self.url.origin(),
            "{} is not the target's origin",
            url.origin().ascii_serialization()
        );
        if url == self.url {
            url = lock(&self.redirect_url).clone().unwrap_or(url);
        }
        let method = Method::from_bytes(request.method.as_bytes())?;
        let mut headers = to_header_map(&request.headers)?;
        let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort])?;
        headers.entry(header::HOST).or_insert(host);
        let agent = HeaderValue::from_static(USER_AGENT);
        headers.entry(header::USER_AGENT).or_insert(agent);
        if method == Method::POST || !request.body.is_empty() {
            headers.insert(header::CONTENT_LENGTH, request.body.len().into());
        }
        let is_lowercase = (request.headers.0.iter()).any(|(name, _)| name.starts_with("mcp-"));
        Ok(PreparedRequest {
            case: if is_lowercase {
                HeaderCase::Lower
            } else {
                HeaderCase::Title
            },
            url,
            method,
            headers,
            body: Bytes::copy_from_slice(&request.body),
            resend: Resend::Never,
        })
    }

    /// Sends a request and waits for the head of its response.
    pub(crate) async fn send(&self, request: &PreparedRequest) -> Result<Response> {
        // The server may close a kept connection just as we use it, which cannot be told from a
        // drop after delivery. So only a request that can be resent is sent on one.
        if request.resend == Resend::Always
            && let Some(socket) = self.take_idle(request.case)
            && let Ok(response) = send_on_socket(socket, request).await
        {
            return Ok(response);
        }
        send_on_socket(self.open_socket(request.case).await?, request).await
    }

    /// Points `request` at the `Location` of `head`, if the redirect preserves its method and
    /// origin.
    pub(crate) fn apply_redirect(&self, request: &mut PreparedRequest, head: &HttpHead) -> bool {
        let location = head.headers.get("Location");
        let Some(next) = location
            .filter(|_| matches!(head.status, 307 | 308))
            .and_then(|location| request.url.join(location).ok())
            .filter(|next| next.origin() == self.url.origin())
        else {
            return false;
        };
        if request.url == self.url && request.method == Method::POST {
            *lock(&self.redirect_url) = Some(next.clone());
        }
        request.url = next;
        true
    }

    /// Returns to the pool a `socket` whose response has been read completely.
    pub(crate) fn release_socket(&self, socket: Socket) {
        let mut idle = lock(&self.idle);
        if idle.len() == MAX_IDLE_SOCKETS {
            idle.remove(0);
        }
        idle.push((Instant::now(), socket));
    }

    pub(crate) fn close_idle(&self) {
        lock(&self.idle).clear();
    }

    pub(crate) async fn warm_up(&self) -> Result<()> {
        self.release_socket(self.open_socket(HeaderCase::Title).await?);
        Ok(())
    }

    pub(crate) async fn connect_tcp(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect((self.host(), self.port())).await;
        let stream = stream.with_context(|| format!("cannot connect to {}", self.address()))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn open_socket(&self, case: HeaderCase) -> Result<Socket> {
        let stream = QuickAckStream(self.connect_tcp().await?);
        match self.url.scheme() {
            "https" => Socket::connect_tls(stream, self.host(), case).await,
            _ => Socket::from_stream(stream, case).await,
        }
    }

    fn take_idle(&self, case: HeaderCase) -> Option<Socket> {
        let mut idle = lock(&self.idle);
        idle.retain(|(since, socket)| since.elapsed() < IDLE_TIMEOUT && !socket.sender.is_closed());
        let newest = idle.iter().rposition(|(_, socket)| socket.case == case)?;
        Some(idle.remove(newest).1)
    }

    fn host(&self) -> &str {
        self.url.host_str().unwrap_or("").trim_matches(['[', ']'])
    }

    fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or_default()
    }
}

async fn send_on_socket(mut socket: Socket, prepared: &PreparedRequest) -> Result<Response> {
    let mut request = Request::new(Full::new(prepared.body.clone()));
    *request.method_mut() = prepared.method.clone();
    *request.uri_mut() = prepared.url[Position::BeforePath..Position::AfterQuery].parse()?;
    *request.headers_mut() = prepared.headers.clone();
    socket.sender.ready().await?;
    let (parts, body) = socket.sender.send_request(request).await?.into_parts();
    let head = HttpHead {
        status: parts.status.as_u16(),
        headers: convert_headers(&parts.headers),
    };
    Ok(Response { head, body, socket })
}

fn to_header_map(headers: &Headers) -> Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in &headers.0 {
        let invalid_header = || format!("HTTP cannot carry the header {name:?}");
        let key = HeaderName::try_from(name).with_context(invalid_header)?;
        // User-supplied framing headers could make the server read other bytes than the tool-call
        // filter checked.
        if key != header::CONTENT_LENGTH && key != header::TRANSFER_ENCODING {
            let value = HeaderValue::from_bytes(value.as_bytes()).with_context(invalid_header)?;
            map.try_append(key, value).with_context(invalid_header)?;
        }
    }
    Ok(map)
}
