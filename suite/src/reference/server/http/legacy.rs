//! The HTTP+SSE transport: one event stream, and an endpoint to post to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use url::Url;
use uuid::Uuid;

use super::events::EventWriter;
use super::reply::PendingMessages;
use super::{Exchange, MESSAGES_PATH, ReplyResult, build_rejection};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Era, Transport};
use crate::reference::server::lock;
use crate::reference::server::session::Session;
use crate::reference::server::sink::Sender;
use crate::transport::listen::Reply;

/// Keyed by the query string of their POST endpoint.
#[derive(Default)]
pub(super) struct Connections(Arc<Mutex<HashMap<String, Connection>>>);

#[derive(Clone)]
struct Connection {
    session: Arc<Session>,
    sender: Sender,
}

impl Connections {
    /// The session lasts as long as the stream.
    pub(super) fn open(&self, exchange: &Exchange) -> Reply {
        let (sender, outputs) = mpsc::unbounded_channel();
        let session = Session::new(
            exchange.server.clone(),
            Transport::Sse,
            Some(Era::Handshake),
        );
        session.state().unsolicited_sender = Some(sender.clone());
        let query = format!("sessionId={}", Uuid::new_v4());
        let connection = Connection {
            session: session.clone(),
            sender,
        };
        lock(&self.0).insert(query.clone(), connection);
        let (reply, writer) = EventWriter::open(exchange);
        let connections = self.0.clone();
        tokio::spawn(async move {
            let endpoint = SseEvent::with_data(format!("{MESSAGES_PATH}?{query}"));
            writer
                .send(SseEvent {
                    name: Some("endpoint".into()),
                    ..endpoint
                })
                .await;
            writer.forward(PendingMessages::new(outputs)).await;
            lock(&connections).remove(&query);
            session.close();
        });
        reply
    }

    pub(super) fn handle_post(&self, exchange: &Exchange, url: &Url) -> ReplyResult {
        let found = lock(&self.0).get(url.query().unwrap_or_default()).cloned();
        let Connection { session, sender } =
            found.ok_or_else(|| build_rejection(404, "no such session"))?;
        session.receive(exchange.parse_frame()?, &sender);
        Ok(Reply::empty(202))
    }
}
