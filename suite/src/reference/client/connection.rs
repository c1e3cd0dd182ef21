//! Sends and receives messages over either transport.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use super::fault::Fault;
use super::http::HttpState;
use super::login::Login;
use super::{Options, RequestError};
use crate::protocol::jsonrpc::{Frame, Message};
use crate::protocol::{Role, Transport};
use crate::transcript::EventKind;
use crate::transport::{Connector, Link, ToolCallFilter};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// Time allowed for the server to exit after its stdin is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub link: Link,
    pub fault: &'static Fault,
    pub http: HttpState,
    /// `None` on stdio.
    pub login: Option<Login>,
    /// Events received while waiting for a specific exchange.
    pub backlog: VecDeque<EventKind>,
    inbox: VecDeque<Message>,
    connector: Connector,
}

impl Connection {
    pub(super) async fn open(options: &Options) -> Result<Self, RequestError> {
        let connector = Connector::start(
            options.server.clone(),
            ToolCallFilter::allow_all(),
            STARTUP_TIMEOUT,
        )
        .await?;
        Ok(Self {
            link: connector.connect().await?,
            fault: options.fault,
            http: HttpState::default(),
            login: connector
                .url()
                .map(|url| Login::new(url, options))
                .transpose()?,
            backlog: VecDeque::new(),
            inbox: VecDeque::new(),
            connector,
        })
    }

    /// Restarts the server process.
    pub(super) async fn restart_server(&mut self) -> Result<(), RequestError> {
        self.link.stop().await;
        self.link = self.connector.connect().await?;
        Ok(())
    }

    pub(super) fn is_stdio(&self) -> bool {
        self.connector.transport() == Transport::Stdio
    }

    /// `input_schema` is the schema of the tool that `message` calls.
    pub(super) async fn send(
        &mut self,
        message: &mut Value,
        input_schema: Option<&Value>,
    ) -> Result<(), RequestError> {
        for message in self.fault.intercept_outgoing(message) {
            let bytes = self.fault.encode(&message);
            if self.is_stdio() {
                self.link
                    .send_line(bytes)
                    .context("cannot write to the server")?;
            } else {
                self.post(&message, bytes, input_schema).await?;
            }
        }
        Ok(())
    }

    /// Returns the next message, skipping data that is not a message.
    pub(super) async fn receive(&mut self) -> Result<Message, RequestError> {
        loop {
            if let Some(message) = self.inbox.pop_front() {
                return Ok(Message::new(
                    self.fault.intercept_incoming(message.value).await,
                ));
            }
            let event = match self.backlog.pop_front() {
                Some(event) => event,
                None => self.next_event().await,
            };
            match event {
                EventKind::Line {
                    from: Role::Server,
                    data,
                }
                | EventKind::HttpBody { data, .. } => {
                    self.enqueue_messages(&data);
                }
                EventKind::Sse { exchange, block } => {
                    self.http.record_stream_position(exchange, &block);
                    if let Some(data) = block.message() {
                        self.enqueue_messages(data);
                    }
                }
                EventKind::HttpEnd { exchange, .. } => self.resume_stream(exchange).await?,
                EventKind::Eof { from: Role::Server } => return Err(RequestError::Closed),
                _ => {}
            }
        }
    }

    pub(super) fn requeue_message(&mut self, message: Message) {
        self.inbox.push_front(message);
    }

    pub(super) async fn next_event(&mut self) -> EventKind {
        self.fault.intercept_event(self.link.next().await.1)
    }

    pub(super) async fn close(mut self) {
        self.fault.run_close_hook(self.link.process_id());
        let is_stdio = self.is_stdio();
        let shutdown = async {
            if !is_stdio {
                return self.end_session().await;
            }
            self.link.close_input();
            while !matches!(self.link.next().await.1, EventKind::Exit { .. }) {}
        };
        tokio::time::timeout(EXIT_TIMEOUT, shutdown).await.ok();
        self.link.close().await;
    }

    fn enqueue_messages(&mut self, bytes: &[u8]) {
        self.inbox.extend(Frame::parse(bytes).into_messages());
    }
}
