//! The HTTP proxy that a host connects to instead of the server's URL.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::{Position, Url};

use super::Tap;
use crate::protocol::http::{EVENT_STREAM, Headers, HttpHead, HttpRequest};
use crate::protocol::{MAX_MESSAGE_BYTES, Role, Transport, header};
use crate::transcript::import::{ClientRouter, Route};
use crate::transcript::{ConnectionId, ConnectionInfo, EventKind, ExchangeId, ExchangeTap};
use crate::transport::listen::{self, Body, Reply};
use crate::transport::process::wait_for_interrupt;
use crate::transport::{Client, Connector, is_loopback};
use crate::util::sync::lock;

/// Hop-by-hop headers, plus `Accept-Encoding`, because a compressed body could not be judged.
const STRIPPED_HEADERS: [&str; 6] = [
    "Host",
    "Connection",
    "Keep-Alive",
    "Transfer-Encoding",
    "Content-Length",
    "Accept-Encoding",
];

/// Runs until interrupted, or until a launched server exits.
pub(crate) async fn proxy_http(
    listener: TcpListener,
    connector: &Connector,
    url: &Url,
    headers: &Headers,
    tap: &Tap,
) -> Result<()> {
    let proxy = Arc::new(Proxy {
        client: Client::new(url, headers)?,
        url: url.clone(),
        headers: headers.clone(),
        connector: connector.clone(),
        tap: tap.clone(),
        routes: Mutex::default(),
    });
    let mut process = connector.connect().await?;
    let exited = async {
        loop {
            let (_, kind) = process.next().await;
            tap.broadcast(&kind);
            if matches!(kind, EventKind::Exit { .. }) {
                return;
            }
        }
    };
    tokio::select! {
        () = listen::serve(listener, move |request| proxy.clone().handle_request(request)) => {}
        () = exited => {}
        () = wait_for_interrupt() => {}
    }
    Ok(())
}

struct Proxy {
    client: Client,
    url: Url,
    /// User-supplied headers, which are added to those of the host.
    headers: Headers,
    /// Holds the latest access token after a login.
    connector: Connector,
    tap: Tap,
    routes: Mutex<Routes>,
}

#[derive(Default)]
struct Routes {
    clients: ClientRouter,
    /// HTTP+SSE connections, by the URL of their `endpoint` event.
    legacy: HashMap<String, ConnectionId>,
    exchange_count: u32,
}

/// Records one proxied exchange. If dropped early, records that the host closed it.
struct ExchangeObserver {
    proxy: Arc<Proxy>,
    exchange_tap: ExchangeTap,
    /// `None` for traffic that is not MCP, or not yet known to be.
    route: Option<Route>,
    /// The events of a GET that may still open an HTTP+SSE connection.
    buffered_events: Vec<EventKind>,
}

impl Proxy {
    async fn handle_request(self: Arc<Self>, request: HttpRequest) -> Reply {
        let Some(proxy_url) = Url::parse(&request.url)
            .ok()
            .filter(|proxy_url| self.is_local_request(proxy_url, &request.headers))
        else {
            return Reply::empty(403);
        };
        let request = self.rewrite_request(&proxy_url, request);
        let mut observer = ExchangeObserver::begin(self.clone(), &request);
        let sent = async { self.client.send(&self.client.prepare(&request)?).await };
        let response = match sent.await {
            Ok(response) => response,
            Err(error) => return observer.record_failure(&error),
        };
        observer.record_head(&response.head);
        let head = self.rewrite_response_head(&proxy_url, response.head);
        if head.headers.is_type(EVENT_STREAM) {
            let (reply, chunks) = Reply::event_stream();
            tokio::spawn(async move {
                if observer.relay_stream(response.body, chunks).await {
                    self.client.release_socket(response.socket);
                }
            });
            return Reply { head, ..reply };
        }
        let body: Vec<u8> = match Limited::new(response.body, MAX_MESSAGE_BYTES)
            .collect()
            .await
        {
            Ok(body) => body.to_bytes().into(),
            Err(error) => return observer.record_failure(&anyhow!(error)),
        };
        self.client.release_socket(response.socket);
        if let Some(event) = observer.exchange_tap.build_body_event(body.clone()) {
            observer.observe(event);
        }
        observer.record_end(Role::Server, None);
        Reply {
            head,
            body: Body::Whole(body),
        }
    }

    /// The server never receives the original `Host`, so the proxy must reject DNS rebinding. It
    /// also prevents a web page from using the user's credentials.
    fn is_local_request(&self, proxy_url: &Url, headers: &Headers) -> bool {
        let is_local = |origin: &str| Url::parse(origin).is_ok_and(|origin| is_loopback(&origin));
        let adds_credentials = !self.headers.0.is_empty()
            || self.connector.bearer_token().is_some()
            || self.url.query().is_some();
        is_loopback(proxy_url) && (!adds_credentials || headers.get("Origin").is_none_or(is_local))
    }

    fn rewrite_request(&self, proxy_url: &Url, mut request: HttpRequest) -> HttpRequest {
        let mut url = self.url.clone();
        url.set_path(proxy_url.path());
        url.set_query(
            proxy_url
                .query()
                .or(self.url.query().filter(|_| self.is_endpoint(proxy_url))),
        );
        request.url = url.into();
        STRIPPED_HEADERS
            .iter()
            .for_each(|name| request.headers.remove(name));
        self.headers
            .0
            .iter()
            .for_each(|(name, value)| request.headers.set(name, value));
        if let Some(token) = self.connector.bearer_token() {
            request
                .headers
                .set("Authorization", format!("Bearer {token}"));
        }
        request
    }

    /// Rewrites a same-origin redirect so that the host stays on the proxy.
    fn rewrite_response_head(&self, proxy_url: &Url, mut head: HttpHead) -> HttpHead {
        STRIPPED_HEADERS
            .iter()
            .for_each(|name| head.headers.remove(name));
        let location = head
            .headers
            .get("Location")
            .and_then(|location| Url::parse(location).ok());
        if let Some(location) = location.filter(|location| location.origin() == self.url.origin()) {
            head.headers.set(
                "Location",
                [
                    &proxy_url[..Position::BeforePath],
                    &location[Position::BeforePath..],
                ]
                .concat(),
            );
        }
        head
    }

    fn is_endpoint(&self, url: &Url) -> bool {
        url.path().trim_end_matches('/') == self.url.path().trim_end_matches('/')
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        lock(&self.routes)
    }
}

impl ExchangeObserver {
    fn begin(proxy: Arc<Proxy>, request: &HttpRequest) -> Self {
        let is_mcp = matches!(request.method.as_str(), "POST" | "GET" | "DELETE")
            && Url::parse(&request.url).is_ok_and(|url| proxy.is_endpoint(&url));
        let may_be_legacy = request.method == "GET"
            && [header::SESSION, header::VERSION]
                .iter()
                .all(|name| request.headers.get(name).is_none());
        let mut routes = proxy.routes();
        routes.exchange_count += 1;
        let exchange = ExchangeId(routes.exchange_count);
        let route = match routes.legacy.get(&request.url) {
            Some(&connection) => Some(Route::from(connection)),
            None if !is_mcp || may_be_legacy => None,
            None => Some(routes.clients.route(request, |note| {
                let connection = proxy
                    .tap
                    .open(ConnectionInfo::observed(Transport::Http, Some(&proxy.url)));
                note.into_iter()
                    .for_each(|note| proxy.tap.observe(connection, note));
                connection
            })),
        };
        drop(routes);
        let mut observer = Self {
            proxy,
            exchange_tap: ExchangeTap::new(exchange),
            route,
            buffered_events: Vec::new(),
        };
        let event = observer.exchange_tap.build_request_event(request.clone());
        match is_mcp && may_be_legacy {
            true => observer.buffered_events.push(event),
            false => observer.observe(event),
        }
        observer
    }

    fn record_head(&mut self, head: &HttpHead) {
        let event = self.exchange_tap.begin_response(head.clone());
        match &self.route {
            Some(route) => self.proxy.routes().clients.record_head(route, head),
            None if !self.buffered_events.is_empty() => return self.buffered_events.push(event),
            None => {}
        }
        self.observe(event);
    }

    /// Forwards `body` as it arrives. Returns whether the server ended it without an error.
    async fn relay_stream(mut self, mut body: Incoming, chunks: mpsc::Sender<Vec<u8>>) -> bool {
        loop {
            let frame = tokio::select! {
                frame = body.frame() => frame.transpose(),
                () = chunks.closed() => return false,
            };
            let chunk = match frame {
                Ok(Some(frame)) => frame.into_data().unwrap_or_default(),
                outcome => {
                    self.record_end(
                        Role::Server,
                        outcome.as_ref().err().map(ToString::to_string),
                    );
                    return outcome.is_ok();
                }
            };
            let mut events = Vec::new();
            let result = self
                .exchange_tap
                .push_chunk(&chunk, |event| events.push(event));
            events
                .into_iter()
                .for_each(|event| self.record_sse_event(event));
            if result.is_err() {
                // The event is too long to judge, but is still forwarded to the host in full.
                self.record_end(Role::Client, None);
            }
            if chunks.send(chunk.into()).await.is_err() {
                return false;
            }
        }
    }

    fn record_sse_event(&mut self, event: EventKind) {
        let buffered_events = std::mem::take(&mut self.buffered_events);
        let post_url = match &event {
            EventKind::Sse { block, .. } if !buffered_events.is_empty() => block.endpoint(),
            _ => None,
        };
        if let Some(post_url) = post_url.and_then(|post_url| self.proxy.url.join(&post_url).ok()) {
            let connection = self.proxy.tap.open(ConnectionInfo::observed(
                Transport::Sse,
                Some(&self.proxy.url),
            ));
            self.proxy
                .routes()
                .legacy
                .insert(post_url.into(), connection);
            self.route = Some(connection.into());
            buffered_events
                .into_iter()
                .for_each(|event| self.observe(event));
        }
        self.observe(event);
    }

    fn record_failure(&mut self, error: &anyhow::Error) -> Reply {
        self.record_end(Role::Server, Some(format!("{error:#}")));
        Reply::empty(502)
    }

    fn record_end(&mut self, by: Role, error: Option<String>) {
        self.observe(self.exchange_tap.build_end_event(by, error));
        if let Some(route) = self.route.take() {
            self.proxy.routes().clients.record_end(&route);
        }
    }

    fn observe(&self, kind: EventKind) {
        if let Some(route) = &self.route {
            self.proxy.tap.observe(route.connection, kind);
        }
    }
}

impl Drop for ExchangeObserver {
    fn drop(&mut self) {
        self.record_end(Role::Client, None);
    }
}
