//! One connection to a target: send operations, and one ordered event queue.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::http::Exchanges;
use super::launched::LaunchedServer;
use super::queue::{EventQueue, QueuedEvent};
use super::stdio::StdioConnection;
use super::{SendError, ToolCallFilter};
use crate::protocol::http::HttpRequest;
use crate::transcript::{EventKind, ExchangeId};

/// Everything sent passes the gate. Dropping a link stops its process and ends its exchanges.
#[derive(Debug)]
pub struct Link {
    channel: Channel,
    queue: Arc<EventQueue>,
    filter: ToolCallFilter,
}

#[derive(Debug)]
enum Channel {
    Stdio(StdioConnection),
    Http(Exchanges),
}

impl Channel {
    fn stdio(&mut self) -> Result<&mut StdioConnection, SendError> {
        match self {
            Self::Stdio(stdio) => Ok(stdio),
            Self::Http(_) => Err(SendError::Unsendable("HTTP carries no lines".into())),
        }
    }
}

impl Link {
    /// Sends the bytes and a line feed, without waiting for the server to read them.
    pub fn send_line(&mut self, bytes: Vec<u8>) -> Result<(), SendError> {
        self.channel.stdio()?.send(bytes, &self.filter)
    }

    /// A faster equivalent of [`Self::send_line`] on the serialized `message`.
    pub fn send_message(&mut self, message: Value) -> Result<(), SendError> {
        self.channel.stdio()?.send_message(message, &self.filter)
    }

    /// Begins an exchange, which runs alongside any others.
    pub fn send_http(&mut self, request: HttpRequest) -> Result<ExchangeId, SendError> {
        match &mut self.channel {
            Channel::Http(exchanges) => {
                let resend = self.filter.check_request(&request)?;
                exchanges.begin(request, resend)
            }
            Channel::Stdio(_) => Err(SendError::Unsendable("stdio carries no HTTP".into())),
        }
    }

    /// A request to the target's URL, with the user's headers.
    pub fn base_request(&self, method: &str) -> HttpRequest {
        let base = match &self.channel {
            Channel::Http(exchanges) => exchanges.base_request(),
            Channel::Stdio(_) => HttpRequest::default(),
        };
        HttpRequest {
            method: method.to_owned(),
            ..base
        }
    }

    /// Aborts `exchange`, if it is still open, and closes its socket.
    pub fn abort(&mut self, exchange: ExchangeId) {
        if let Channel::Http(exchanges) = &mut self.channel {
            exchanges.abort(exchange);
        }
    }

    /// Closes the server's stdin, after everything that was sent.
    pub fn close_input(&mut self) {
        if let Channel::Stdio(stdio) = &mut self.channel {
            stdio.close_input();
        }
    }

    /// The time until which a rate limit delays a request of this link. Timeouts start no earlier.
    pub fn throttled_until(&self) -> Option<Instant> {
        match &self.channel {
            Channel::Http(exchanges) => exchanges.throttled_until(),
            Channel::Stdio(_) => None,
        }
    }

    /// Whether the launched HTTP server of this link has exited.
    pub fn has_server_exited(&self) -> bool {
        matches!(&self.channel, Channel::Http(exchanges) if exchanges.server().is_some_and(LaunchedServer::has_exited))
    }

    /// Whether we have stopped its stdio process, as for another link's process to start.
    pub fn is_stopped(&self) -> bool {
        matches!(&self.channel, Channel::Stdio(stdio) if stdio.task.is_stop_requested())
    }

    /// The id of the server's process, if we launched it.
    pub fn process_id(&self) -> Option<u32> {
        match &self.channel {
            Channel::Stdio(stdio) => stdio.process_id,
            Channel::Http(exchanges) => exchanges.server()?.process_id,
        }
    }

    /// Returns the next event, including the link's own sends. Cancel-safe. Pends forever if no
    /// more can arrive.
    pub async fn next(&mut self) -> (Instant, EventKind) {
        self.queue.next().await
    }

    pub fn try_next(&mut self) -> Option<QueuedEvent> {
        self.queue.try_next()
    }

    /// Stops a stdio server as hosts do: closes stdin, then sends SIGTERM, then SIGKILL.
    pub async fn close(mut self) {
        self.stop().await;
    }

    /// Like [`Self::close`], but keeps the link, which can no longer send.
    pub async fn stop(&mut self) {
        if let Channel::Stdio(stdio) = &mut self.channel {
            stdio.task.stop().await;
        }
    }

    pub(super) fn from_stdio(
        stdio: StdioConnection,
        queue: Arc<EventQueue>,
        filter: ToolCallFilter,
    ) -> Self {
        let channel = Channel::Stdio(stdio);
        Self {
            channel,
            queue,
            filter,
        }
    }

    pub(super) fn from_http(
        exchanges: Exchanges,
        queue: Arc<EventQueue>,
        filter: ToolCallFilter,
    ) -> Self {
        let channel = Channel::Http(exchanges);
        Self {
            channel,
            queue,
            filter,
        }
    }
}
