//! Opens connections to a target.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;
use url::Url;

use super::http::{Client, Exchanges};
use super::launched::LaunchedServer;
use super::process::ProcessTask;
use super::queue::EventQueue;
use super::stdio::StdioConnection;
use super::{Link, Target, ToolCallFilter, is_loopback};
use crate::protocol::Transport;
use crate::protocol::oauth::parse_authorization;
use crate::util::sync::lock;

/// Clones share the launched server, the connection pool and the tool-call filter.
#[derive(Clone, Debug)]
pub struct Connector(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    target: Target,
    filter: ToolCallFilter,
    startup_timeout: Duration,
    client: Option<Arc<Client>>,
    is_legacy: AtomicBool,
    server: Mutex<Option<Arc<LaunchedServer>>>,
    /// Whether a stdio process must have ended before the next one starts.
    is_exclusive: AtomicBool,
    stdio_processes: Mutex<Vec<ProcessTask>>,
    /// Secrets obtained by logging in.
    secrets: std::sync::Mutex<Vec<String>>,
}

impl Connector {
    /// Verifies that an HTTP target is reachable. A stdio target is not started until `connect`.
    pub async fn start(
        target: Target,
        filter: ToolCallFilter,
        startup_timeout: Duration,
    ) -> Result<Self> {
        let client = match &target {
            Target::Stdio(_) => None,
            Target::Http { url, headers, .. } => Some(Arc::new(Client::new(url, headers)?)),
        };
        let connector = Self(Arc::new(Inner {
            target,
            filter,
            startup_timeout,
            client,
            is_legacy: AtomicBool::new(false),
            server: Mutex::default(),
            is_exclusive: AtomicBool::new(true),
            stdio_processes: Mutex::default(),
            secrets: std::sync::Mutex::default(),
        }));
        if let Some(client) = &connector.0.client {
            connector.ensure_server_running(client).await?;
            timeout(startup_timeout, client.warm_up())
                .await
                .with_context(|| format!("cannot connect to {}", client.address()))??;
        }
        Ok(connector)
    }

    /// A new process on stdio, after the earlier ones have been stopped if it
    /// [is exclusive](Self::is_exclusive). Over HTTP a new client, of a new server if ours has died.
    pub async fn connect(&self) -> Result<Link> {
        let queue = Arc::new(EventQueue::default());
        let filter = self.filter().clone();
        if let Some(client) = &self.0.client {
            let server = self.ensure_server_running(client).await?;
            let exchanges = Exchanges::new(client.clone(), server, queue.clone());
            return Ok(Link::from_http(exchanges, queue, filter));
        }
        let launch = self.target().launch().context("there is no command")?;
        let mut processes = self.0.stdio_processes.lock().await;
        if self.is_exclusive() {
            join_all(processes.iter().map(ProcessTask::stop)).await;
        }
        processes.retain(|process| !process.has_ended());
        let stdio = StdioConnection::start(launch, queue.clone())?;
        processes.push(stdio.task.clone());
        Ok(Link::from_stdio(stdio, queue, filter))
    }

    /// Whether a new link ends the earlier ones. That is the default on stdio, because two
    /// processes of a server may share its files.
    pub fn is_exclusive(&self) -> bool {
        self.transport() == Transport::Stdio && self.0.is_exclusive.load(Ordering::Relaxed)
    }

    pub fn set_exclusive(&self, is_exclusive: bool) {
        self.0.is_exclusive.store(is_exclusive, Ordering::Relaxed);
    }

    pub fn transport(&self) -> Transport {
        match self.target() {
            Target::Stdio(_) => Transport::Stdio,
            Target::Http { .. } if self.0.is_legacy.load(Ordering::Relaxed) => Transport::Sse,
            Target::Http { .. } => Transport::Http,
        }
    }

    /// Sets whether the URL is the event stream of the HTTP+SSE transport.
    pub fn use_legacy_sse(&self, is_legacy: bool) {
        self.0.is_legacy.store(is_legacy, Ordering::Relaxed);
    }

    pub fn is_remote(&self) -> bool {
        self.url().is_some_and(|url| !is_loopback(url))
    }

    /// Whether the harness launched the server, and so can detect its exit and restart it.
    pub fn is_launched(&self) -> bool {
        self.target().launch().is_some()
    }

    /// How long a server has to start.
    pub fn startup_timeout(&self) -> Duration {
        self.0.startup_timeout
    }

    pub fn target(&self) -> &Target {
        &self.0.target
    }

    pub fn filter(&self) -> &ToolCallFilter {
        &self.0.filter
    }

    pub fn url(&self) -> Option<&Url> {
        match self.target() {
            Target::Stdio(_) => None,
            Target::Http { url, .. } => Some(url),
        }
    }

    /// Replaces the `Authorization` header of every later `Link::base_request`.
    pub fn set_bearer(&self, token: &str) {
        self.add_secret(token);
        if let Some(client) = &self.0.client {
            client.set_header("Authorization", format!("Bearer {token}"));
        }
    }

    /// The token that requests carry now.
    pub fn bearer_token(&self) -> Option<String> {
        let request = self.0.client.as_ref()?.base_request();
        let (scheme, token) = parse_authorization(&request.headers)?;
        scheme
            .eq_ignore_ascii_case("Bearer")
            .then(|| token.to_owned())
    }

    pub fn add_secret(&self, secret: &str) {
        lock(&self.0.secrets).push(secret.to_owned());
    }

    /// All secrets to redact, for `Redactor::add`.
    pub fn secrets(&self) -> Vec<String> {
        [self.target().secrets(), lock(&self.0.secrets).clone()].concat()
    }

    /// Stops the launched HTTP server. A later `connect` starts a new one.
    pub async fn stop(&self) {
        let mut slot = self.0.server.lock().await;
        if let Some(client) = &self.0.client {
            client.close_idle();
        }
        if let Some(server) = slot.take() {
            server.stop().await;
        }
    }

    async fn ensure_server_running(&self, client: &Client) -> Result<Option<Arc<LaunchedServer>>> {
        let Some(launch) = self.target().launch() else {
            return Ok(None);
        };
        let mut slot = self.0.server.lock().await;
        if slot.as_ref().is_none_or(|server| server.has_exited()) {
            client.close_idle();
            let server = LaunchedServer::start(launch, client, self.0.startup_timeout).await?;
            *slot = Some(Arc::new(server));
        }
        Ok(slot.clone())
    }
}
