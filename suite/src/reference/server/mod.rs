//! The reference server: a small help desk that conforms to every revision, with optional fault
//! injection.
//!
//! A transport (`stdio`, `http`) passes each frame to a `session`, which validates the envelope and
//! selects the revision. `methods` responds from the `catalog`, which `helpdesk` and `fixtures`
//! populate. `faults` and quirks intercept input and output, so that logic does not depend on
//! them.

mod call;
mod catalog;
pub(crate) mod content;
pub(crate) mod faults;
mod fixtures;
mod helpdesk;
mod http;
mod input;
mod lifecycle;
mod methods;
mod protected;
pub(crate) mod quirks;
mod session;
mod sink;
mod stdio;
mod subscriptions;
mod tasks;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::broadcast;

pub use self::http::Endpoints;
pub(crate) use self::http::MCP_PATH;
pub(crate) use self::protected::{Issuer, ProtectedServer};
pub(crate) use self::quirks::QUIRKS;
use self::{catalog::Catalog, faults::Interceptors, subscriptions::Change};
use crate::protocol::{Era, Revision, Revisions};
use crate::transport::listen;

/// The configuration of a [`Server`]. The default conforms to every revision.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to add the tools, resources and prompts that SDKs' conformance servers have.
    pub fixtures: bool,
    /// The revisions to support.
    pub revisions: Revisions,
    /// The violations to inject, by the names that `--fault` takes.
    pub faults: Vec<String>,
    /// Unusual but legal behaviors, by the names that `--quirk` takes.
    pub quirks: Vec<String>,
    /// The reply format of Streamable HTTP.
    pub replies: Replies,
    /// Whether Streamable HTTP assigns sessions in the handshake era.
    pub sessions: bool,
    /// Whether the handshake era rejects requests that precede `initialize`.
    pub needs_initialize: bool,
    /// The user that this instance serves, if each user has a separate server.
    pub user: String,
}

/// The reply format of Streamable HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replies {
    /// JSON if the response is the only message, otherwise an event stream.
    Either,
    /// JSON whenever possible, omitting progress and log notifications.
    Json,
    /// Always an event stream.
    Events,
}

/// The reference server.
///
/// ```
/// use mcp_proctor::reference::server::{Options, Server};
/// use mcp_proctor::run::snapshot::Section;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> anyhow::Result<()> {
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let url = format!("http://{}/mcp", listener.local_addr()?);
/// tokio::spawn(Server::new(Options::default())?.serve_http(listener));
///
/// let surface = mcp_proctor::Server::url(&url)?.surface("2026-07-28".parse()?).await?;
/// assert!(surface.items(Section::Tools).contains_key("lookup_order"));
/// # Ok(())
/// # }
/// ```
pub struct Server {
    options: Options,
    catalog: Catalog,
    interceptors: Interceptors,
    changes: broadcast::Sender<Change>,
    ticket_count: AtomicU64,
    tasks: tasks::Store,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fixtures: false,
            revisions: Revisions::ALL,
            faults: Vec::new(),
            quirks: Vec::new(),
            replies: Replies::Either,
            sessions: true,
            needs_initialize: true,
            user: String::new(),
        }
    }
}

impl Server {
    /// Fails on the name of an unknown fault or quirk.
    pub fn new(mut options: Options) -> Result<Arc<Self>> {
        let interceptors = Interceptors::from_names(&options.faults, &options.quirks)?;
        interceptors.configure(&mut options);
        let mut catalog = Catalog::default();
        if options.fixtures {
            fixtures::register(&mut catalog);
        }
        catalog.keep_on_first_page();
        helpdesk::register(&mut catalog);
        Ok(Arc::new(Self {
            options,
            catalog,
            interceptors,
            changes: broadcast::channel(256).0,
            ticket_count: AtomicU64::new(0),
            tasks: tasks::Store::default(),
        }))
    }

    /// Serves this process's stdin and stdout, until either closes.
    pub async fn serve_stdio(self: Arc<Self>) {
        stdio::serve(self).await;
    }

    /// Serves Streamable HTTP at `/mcp` and HTTP+SSE at `/sse`, until dropped.
    /// To add middleware, use [`Endpoints`].
    pub async fn serve_http(self: Arc<Self>, listener: TcpListener) {
        let endpoints = Endpoints::new(self);
        listen::serve(listener, move |request| endpoints.clone().answer(request)).await;
    }

    /// The supported revisions of `era`, newest first.
    fn supported_revisions(&self, era: Era) -> impl Iterator<Item = Revision> {
        self.options.revisions.and(era.revisions()).iter().rev()
    }

    fn supports_era(&self, era: Era) -> bool {
        self.supported_revisions(era).next().is_some()
    }

    /// Returns the supported revision of `era` with this `date`.
    fn find_revision(&self, era: Era, date: &str) -> Option<Revision> {
        self.supported_revisions(era)
            .find(|revision| revision.date() == date)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
