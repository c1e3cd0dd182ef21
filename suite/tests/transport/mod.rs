//! Processes, stdio and HTTP, against shell scripts and small mocks.

mod http;
mod options;
mod stdio;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use mcp_proctor::internal::transcript::EventKind;
use mcp_proctor::internal::transport::listen::{self, Reply};
use mcp_proctor::internal::transport::{
    Connector, Launch, Link, Target, ToolCallFilter, ToolPolicy,
};
use mcp_proctor::protocol::http::{Headers, HttpRequest};
use mcp_proctor::reference::server::{Endpoints, Options, Server};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::Value;
use tokio::sync::oneshot;
use url::Url;

/// Only a failing test reaches this timeout.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The reference server over HTTP with a request interceptor. Runs on its own thread until dropped.
pub struct InterceptedServer {
    pub url: Url,
    _stop: oneshot::Sender<()>,
}

impl InterceptedServer {
    /// `intercept` receives each request with its parsed body, and may return a replacement
    /// response.
    pub fn start(
        intercept: impl Fn(&HttpRequest, &Value) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let (stop_sender, stop_receiver) = oneshot::channel();
        let (url_sender, url_receiver) = std::sync::mpsc::channel();
        let intercept = Arc::new(intercept);
        let serve = async move {
            let endpoints = Endpoints::new(Server::new(Options::default()).unwrap());
            let url = start_mock_server(move |request| {
                let (endpoints, intercept) = (endpoints.clone(), intercept.clone());
                async move {
                    let message = serde_json::from_slice(&request.body).unwrap_or_default();
                    let reply = intercept(&request, &message);
                    // A request that the server rejects keeps its original response.
                    let default_reply = endpoints.answer(request).await;
                    let is_served = default_reply.head.status == 200 || message.is_null();
                    reply.filter(|_| is_served).unwrap_or(default_reply)
                }
            });
            url_sender.send(url.await).unwrap();
            stop_receiver.await.ok();
        };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        std::thread::spawn(move || builder.enable_all().build().unwrap().block_on(serve));
        Self {
            url: url_receiver.recv().unwrap(),
            _stop: stop_sender,
        }
    }
}

pub fn build_shell_launch(script: &str) -> Launch {
    Launch::from_command(&["sh", "-c", script].map(String::from)).unwrap()
}

pub fn build_http_target(url: Url) -> Target {
    Target::Http {
        url,
        launch: None,
        headers: Headers::default(),
    }
}

pub async fn start_connector(target: Target) -> anyhow::Result<Connector> {
    Connector::start(target, ToolCallFilter::new(ToolPolicy::default()), TIMEOUT).await
}

pub async fn connect_to(target: Target) -> Link {
    start_connector(target)
        .await
        .unwrap()
        .connect()
        .await
        .unwrap()
}

/// Serves until the test's runtime ends.
pub async fn start_mock_server<F>(
    handler: impl Fn(HttpRequest) -> F + Clone + Send + Sync + 'static,
) -> Url
where
    F: Future<Output = Reply> + Send + 'static,
{
    let listener = listen::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(listen::serve(listener, handler));
    url.parse().unwrap()
}

/// Reads events up to and including the first for which `is_last` returns true.
pub async fn read_events_until(
    link: &mut Link,
    is_last: impl Fn(&EventKind) -> bool,
) -> Vec<EventKind> {
    let mut events = Vec::new();
    while !events.last().is_some_and(&is_last) {
        let next = tokio::time::timeout(TIMEOUT, link.next()).await;
        events.push(next.unwrap_or_else(|_| panic!("only {events:?}")).1);
    }
    events
}

/// Returns whether process `pid` exits within 10 seconds. A zombie counts as exited.
pub fn wait_for_exit(pid: i32) -> bool {
    let is_zombie = || {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| stat.contains(") Z "))
    };
    (0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        kill(Pid::from_raw(pid), None).is_err() || is_zombie()
    })
}
