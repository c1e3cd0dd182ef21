//! Streamable HTTP with a handshake: sessions, the GET stream and resumption.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;
use tokio::sync::{mpsc, watch};
use uuid::Uuid;

use super::events::{self, EventWriter};
use super::reply::{self, PendingMessages, ReplyKind};
use super::{Exchange, ReplyResult, build_rejection};
use crate::protocol::http::EVENT_STREAM;
use crate::protocol::jsonrpc::Frame;
use crate::protocol::sse::SseEvent;
use crate::protocol::{Era, Revision, Revisions, Transport, header};
use crate::reference::server::lock;
use crate::reference::server::session::Session;
use crate::reference::server::sink::{Output, Sender};
use crate::transport::listen::Reply;

/// Above these limits, the least recently used session and a session's oldest idle stream are
/// evicted.
const MAX_SESSIONS: usize = 4096;
const MAX_STREAMS: usize = 256;
const RETRY_MS: u64 = 100;

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, (Arc<HttpSession>, Instant)>>);

struct HttpSession {
    session: Arc<Session>,
    streams: Mutex<VecDeque<Arc<Stream>>>,
}

/// Outlives its connections, so that a client can resume it.
struct Stream {
    id: String,
    /// Set for a GET stream, which is not ended by a response.
    unsolicited_sender: Option<Sender>,
    /// Locked by the connection that is sending.
    log: tokio::sync::Mutex<EventLog>,
    /// Signals that connection to stop.
    disconnect_signal: watch::Sender<()>,
}

struct EventLog {
    /// Event `n` holds message `n - 1`. Event 0 primes the stream.
    sent: Vec<Value>,
    pending: PendingMessages,
}

impl Sessions {
    pub(super) async fn handle_post(&self, exchange: &Exchange, frame: Frame) -> ReplyResult {
        let version = parse_version_header(exchange)?;
        let is_initialize =
            matches!(&frame, Frame::Single(message) if message.method() == "initialize");
        let is_sessionless = !exchange.server.options.sessions;
        let is_new =
            is_sessionless || (is_initialize && exchange.headers().get(header::SESSION).is_none());
        let http_session = if is_new {
            HttpSession::new(exchange)
        } else {
            self.find(exchange)?
        };
        if is_sessionless && !is_initialize {
            http_session.session.state().revision = Some(version);
        }
        let reply =
            match reply::dispatch_frame(exchange, &http_session.session, frame, Era::Handshake)
                .await
            {
                ReplyKind::Complete(reply) => reply,
                ReplyKind::Stream(pending) if is_sessionless => {
                    EventWriter::open_non_resumable(exchange, pending)
                }
                ReplyKind::Stream(pending) => http_session.open_stream(exchange, pending, None),
            };
        if is_new && !is_sessionless && http_session.session.state().revision.is_some() {
            return Ok(reply.header(header::SESSION, self.insert(http_session)));
        }
        Ok(reply)
    }

    pub(super) fn handle_get(&self, exchange: &Exchange) -> ReplyResult {
        parse_version_header(exchange)?;
        exchange.require_accept(EVENT_STREAM)?;
        let http_session = self.find(exchange)?;
        if let Some(event_id) = exchange.headers().get(header::LAST_EVENT_ID) {
            return http_session
                .resume_stream(exchange, event_id)
                .ok_or_else(|| build_rejection(400, "unknown Last-Event-ID"));
        }
        let (sender, outputs) = mpsc::unbounded_channel();
        Ok(http_session.open_stream(exchange, PendingMessages::new(outputs), Some(sender)))
    }

    pub(super) fn handle_delete(&self, exchange: &Exchange) -> ReplyResult {
        parse_version_header(exchange)?;
        let (http_session, _) = lock(&self.0)
            .remove(require_session_id(exchange)?)
            .ok_or_else(unknown_session_reply)?;
        http_session.close();
        Ok(Reply::empty(200))
    }

    fn find(&self, exchange: &Exchange) -> Result<Arc<HttpSession>, Reply> {
        let mut sessions = lock(&self.0);
        let (http_session, last_used_at) = sessions
            .get_mut(require_session_id(exchange)?)
            .ok_or_else(unknown_session_reply)?;
        *last_used_at = Instant::now();
        Ok(http_session.clone())
    }

    fn insert(&self, http_session: Arc<HttpSession>) -> String {
        let mut sessions = lock(&self.0);
        if sessions.len() >= MAX_SESSIONS {
            let oldest = sessions
                .values()
                .map(|(_, last_used_at)| *last_used_at)
                .min();
            for (_, (expired, _)) in
                sessions.extract_if(|_, (_, last_used_at)| Some(*last_used_at) == oldest)
            {
                expired.close();
            }
        }
        let id = Uuid::new_v4().to_string();
        sessions.insert(id.clone(), (http_session, Instant::now()));
        id
    }
}

impl HttpSession {
    fn new(exchange: &Exchange) -> Arc<Self> {
        let session = Session::new(
            exchange.server.clone(),
            Transport::Http,
            Some(Era::Handshake),
        );
        Arc::new(Self {
            session,
            streams: Mutex::default(),
        })
    }

    fn open_stream(
        &self,
        exchange: &Exchange,
        pending: PendingMessages,
        unsolicited_sender: Option<Sender>,
    ) -> Reply {
        let stream = Arc::new(Stream {
            id: Uuid::new_v4().simple().to_string(),
            unsolicited_sender,
            log: EventLog {
                sent: Vec::new(),
                pending,
            }
            .into(),
            disconnect_signal: watch::Sender::new(()),
        });
        let mut streams = lock(&self.streams);
        if streams.len() >= MAX_STREAMS {
            // A stream with an active connection has a second `Arc` owner.
            let idle_index = streams
                .iter()
                .position(|stream| Arc::strong_count(stream) == 1);
            idle_index.map(|index| streams.remove(index));
        }
        streams.push_back(stream.clone());
        // Older clients treat the empty priming event as a malformed message.
        let revision = self.session.state().revision;
        let priming_event = revision
            .filter(|revision| revision.has(Revisions::SSE_POLLING))
            .map(|_| SseEvent {
                id: Some(stream.event_id(0)),
                retry: Some(RETRY_MS),
                ..SseEvent::with_data("")
            });
        self.attach_stream(exchange, stream, priming_event, 0)
    }

    fn resume_stream(&self, exchange: &Exchange, event_id: &str) -> Option<Reply> {
        let (id, received_count) = event_id.split_once('-')?;
        let stream = lock(&self.streams)
            .iter()
            .find(|stream| stream.id == id)?
            .clone();
        Some(self.attach_stream(exchange, stream, None, received_count.parse().ok()?))
    }

    /// An unsolicited message is sent on one stream only: the most recently connected GET stream.
    fn attach_stream(
        &self,
        exchange: &Exchange,
        stream: Arc<Stream>,
        priming_event: Option<SseEvent>,
        received_count: usize,
    ) -> Reply {
        if stream.unsolicited_sender.is_some() {
            self.session.state().unsolicited_sender = stream.unsolicited_sender.clone();
        }
        stream.disconnect_signal.send_replace(());
        let mut disconnect_signal = stream.disconnect_signal.subscribe();
        let (reply, writer) = EventWriter::open(exchange);
        tokio::spawn(async move {
            tokio::select! {
                () = stream.send(&writer, priming_event, received_count) => {}
                () = writer.closed() => {}
                _ = disconnect_signal.changed() => {}
            }
        });
        reply
    }

    fn close(&self) {
        self.session.close();
        for stream in lock(&self.streams).drain(..) {
            stream.disconnect_signal.send_replace(());
        }
    }
}

impl Stream {
    /// Sends all messages after the first `received_count`.
    async fn send(
        &self,
        writer: &EventWriter,
        priming_event: Option<SseEvent>,
        mut received_count: usize,
    ) {
        let mut log = self.log.lock().await;
        if let Some(priming_event) = priming_event {
            writer.send(priming_event).await;
        }
        loop {
            while let Some(value) = log.sent.get(received_count) {
                received_count += 1;
                writer
                    .send(events::build_message_event(
                        value,
                        Some(self.event_id(received_count)),
                    ))
                    .await;
            }
            match log.pending.next().await {
                Some(Output::Message { value, .. }) => log.sent.push(value),
                Some(Output::Disconnect) | None => return,
            }
        }
    }

    fn event_id(&self, number: usize) -> String {
        format!("{}-{number}", self.id)
    }
}

/// Returns the revision in the version header, or 2025-03-26, which had no such header.
fn parse_version_header(exchange: &Exchange) -> Result<Revision, Reply> {
    let Some(date) = exchange.headers().get(header::VERSION) else {
        return Ok(Revision::Mar2025);
    };
    let revision = exchange.server.find_revision(Era::Handshake, date);
    revision.ok_or_else(|| build_rejection(400, "unsupported MCP-Protocol-Version"))
}

fn require_session_id(exchange: &Exchange) -> Result<&str, Reply> {
    let id = exchange.headers().get(header::SESSION);
    id.ok_or_else(|| build_rejection(400, "Mcp-Session-Id is missing"))
}

fn unknown_session_reply() -> Reply {
    build_rejection(404, "no such session")
}
