//! The mock server over HTTP: Streamable HTTP with sessions, and the HTTP+SSE transport.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use super::encoding::CHUNK_DELAY;
use super::script::Step;
use super::{MessageSink, MockServer};
use crate::judge::rules::client::launch::Note;
use crate::protocol::http::{EVENT_STREAM, HttpRequest, JSON};
use crate::protocol::jsonrpc::{self, Frame, Kind, Message};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Role, Transport, code, header};
use crate::transcript::{EventKind, ExchangeId, ExchangeTap};
use crate::transport::listen::{Body, Reply};
use crate::util::sync::lock;
use crate::vector::client::Form;

pub(crate) const ENDPOINT_PATH: &str = "/mcp";
pub(crate) const CANARY_PATH: &str = "/canary";
const MESSAGES_PATH: &str = "/messages";

/// Receives each request before the mock server and may respond instead of it, for example to
/// validate tokens.
pub(crate) type Middleware = Arc<dyn Fn(&HttpRequest) -> Option<Reply> + Send + Sync>;

pub(crate) struct MockHttpHandler {
    mock: Arc<MockServer>,
    middleware: Option<Middleware>,
    is_legacy_sse: bool,
    sessions: Mutex<HashMap<String, Session>>,
    /// The sink for responses on the HTTP+SSE transport.
    legacy_stream: Mutex<Option<MessageSink>>,
    exchange_count: AtomicU32,
}

struct Session {
    connection: usize,
    is_active: bool,
}

/// Logs one exchange. Dropping it logs the end.
struct ExchangeLogger {
    mock: Arc<MockServer>,
    connection: usize,
    tap: ExchangeTap,
    ended_by: Role,
}

impl MockHttpHandler {
    pub(crate) fn new(
        mock: Arc<MockServer>,
        is_legacy_sse: bool,
        middleware: Option<Middleware>,
    ) -> Arc<Self> {
        Arc::new(Self {
            mock,
            middleware,
            is_legacy_sse,
            sessions: Mutex::default(),
            legacy_stream: Mutex::default(),
            exchange_count: AtomicU32::new(0),
        })
    }

    /// Handles `request`, and logs it and the response.
    pub(crate) async fn handle_request(self: Arc<Self>, request: HttpRequest) -> Reply {
        let path = Url::parse(&request.url)
            .map(|url| url.path().trim_end_matches('/').to_owned())
            .unwrap_or_default();
        if let Some(name) = path.strip_prefix(CANARY_PATH) {
            self.mock.log.record_event(Note::Fetch(name.to_owned()));
            return Reply::json(200, &json!({}));
        }
        let frame = Frame::parse(&request.body);
        let connection = self.resolve_connection(&request, &path, &frame);
        let exchange = ExchangeId(self.exchange_count.fetch_add(1, Ordering::Relaxed));
        let logger = ExchangeLogger {
            mock: self.mock.clone(),
            connection,
            tap: ExchangeTap::new(exchange),
            ended_by: Role::Client,
        };
        logger.log_event(logger.tap.build_request_event(request.clone()));
        let reply = match (
            self.middleware
                .as_ref()
                .and_then(|middleware| middleware(&request)),
            &*path,
            &*request.method,
        ) {
            (Some(reply), ..) => reply,
            (None, ENDPOINT_PATH, "GET") if self.is_legacy_sse => self.open_legacy_stream().await,
            (None, ENDPOINT_PATH, _) if self.is_legacy_sse => Reply::empty(405),
            (None, MESSAGES_PATH, "POST") if self.is_legacy_sse => {
                self.post_to_legacy_stream(frame)
            }
            (None, ENDPOINT_PATH, _) => {
                self.handle_endpoint_request(&request, frame, connection)
                    .await
            }
            _ => Reply::empty(404),
        };
        logger.log_reply(reply)
    }

    /// A connection has at most one active session.
    fn resolve_connection(&self, request: &HttpRequest, path: &str, frame: &Frame) -> usize {
        let (log, sessions) = (&self.mock.log, lock(&self.sessions));
        let current = log.current_connection();
        let opens_session =
            matches!(frame, Frame::Single(message) if message.method() == "initialize");
        match request
            .headers
            .get(header::SESSION)
            .and_then(|id| sessions.get(id))
        {
            Some(session) => session.connection,
            None if self.is_legacy_sse && request.method == "GET" && path == ENDPOINT_PATH => {
                log.open_connection(Transport::Sse)
            }
            None if opens_session
                && sessions
                    .values()
                    .any(|session| session.is_active && session.connection == current) =>
            {
                log.open_connection(Transport::Http)
            }
            None => current,
        }
    }

    async fn handle_endpoint_request(
        &self,
        request: &HttpRequest,
        frame: Frame,
        connection: usize,
    ) -> Reply {
        let session = request.headers.get(header::SESSION);
        if session.is_some_and(|id| {
            lock(&self.sessions)
                .get(id)
                .is_some_and(|session| !session.is_active)
        }) {
            return Reply::empty(404);
        }
        match (&*request.method, request.headers.get(header::LAST_EVENT_ID)) {
            ("GET", Some(last_event_id)) => {
                let (reply, sink) = self.open_stream().await;
                self.mock
                    .wait_state
                    .send_modify(|state| state.resumed = Some((last_event_id.to_owned(), sink)));
                reply
            }
            ("GET", None)
                if request.body.is_empty()
                    && self.mock.offers_get.swap(false, Ordering::Relaxed) =>
            {
                let (reply, sink) = self.open_stream().await;
                *lock(&self.mock.get_stream) = Some(sink);
                reply
            }
            ("DELETE", _) if session.is_some() => self.end_session(session, 200),
            _ if request.body.is_empty() && request.method != "POST" => {
                Reply::empty(405).header("Allow", "POST, DELETE")
            }
            _ => match frame {
                Frame::Single(message) if message.kind == Kind::Request => {
                    self.respond(&message, session, connection).await
                }
                Frame::Unparsable(_) => Reply::json(
                    400,
                    &jsonrpc::build_error(&Value::Null, code::PARSE_ERROR, "Parse error"),
                ),
                frame => self.respond_to_batch(frame).await,
            },
        }
    }

    async fn respond(&self, request: &Message, session: Option<&str>, connection: usize) -> Reply {
        let mut steps = self.mock.handle_message(request);
        while let Some(&Step::Pause(duration)) = steps.first() {
            tokio::time::sleep(duration).await;
            steps.remove(0);
        }
        let is_result = |step: &Step| matches!(step, Step::Respond(response) if response.get("result").is_some());
        let opens_session = request.method() == "initialize" && steps.iter().any(is_result);
        let reply = self.build_reply(request, steps, session).await;
        if !opens_session || self.mock.variants.has(Form::NoSession) {
            return reply;
        }
        let id = uuid::Uuid::new_v4().to_string();
        lock(&self.sessions).insert(
            id.clone(),
            Session {
                connection,
                is_active: true,
            },
        );
        reply.header(header::SESSION, id)
    }

    /// A single response is sent as the body. Anything more requires a stream.
    async fn build_reply(
        &self,
        request: &Message,
        mut steps: Vec<Step>,
        session: Option<&str>,
    ) -> Reply {
        let variants = &self.mock.variants;
        let status = steps.iter().find_map(|step| match step {
            Step::Status(status) => Some(*status),
            _ => None,
        });
        steps.retain(|step| !matches!(step, Step::Status(_)));
        let is_single_body = status.is_some() || !variants.requires_stream();
        let build_json_reply = |bytes: Vec<u8>| {
            Reply {
                body: Body::Whole(bytes),
                ..Reply::empty(status.unwrap_or(200))
            }
            .header("Content-Type", variants.format_content_type(JSON))
        };
        match (steps.as_slice(), status) {
            ([Step::EndSession, ..], _) => self.end_session(session, 404),
            ([], Some(status)) => Reply::empty(status),
            ([Step::Respond(message) | Step::Send(message)], _)
                if is_single_body && message.get("method").is_none() =>
            {
                build_json_reply(variants.serialize_message(message).0)
            }
            ([Step::Raw(bytes)], _) if is_single_body => build_json_reply(bytes.to_vec()),
            (remaining_steps, _) => {
                let hold_step = remaining_steps.is_empty().then_some(Step::Hold);
                let (reply, sink) = self.open_stream().await;
                steps.extend(hold_step);
                tokio::spawn(self.mock.clone().execute_steps(
                    request.value["id"].clone(),
                    steps,
                    sink,
                ));
                reply
            }
        }
    }

    /// Also for a single notification or response.
    async fn respond_to_batch(&self, frame: Frame) -> Reply {
        let mut messages = frame.into_messages();
        if messages.iter().all(|message| message.kind != Kind::Request) {
            messages
                .drain(..)
                .for_each(|message| drop(self.mock.handle_message(&message)));
            return Reply::empty(202);
        }
        let (reply, sink) = self.open_stream().await;
        self.mock.dispatch_messages(messages, &sink);
        reply
    }

    async fn open_legacy_stream(&self) -> Reply {
        let (reply, events) = Reply::event_stream();
        let announcement = SseEvent {
            name: Some("endpoint".to_owned()),
            ..SseEvent::with_data(format!("{MESSAGES_PATH}?stream=1"))
        };
        events.send(announcement.encode()).await.ok();
        *lock(&self.legacy_stream) = Some(MessageSink::Events(events));
        reply
    }

    fn post_to_legacy_stream(&self, frame: Frame) -> Reply {
        let Some(sink) = lock(&self.legacy_stream).clone() else {
            return Reply::empty(404);
        };
        self.mock.dispatch_messages(frame.into_messages(), &sink);
        Reply::empty(202)
    }

    async fn open_stream(&self) -> (Reply, MessageSink) {
        let (reply, events) = Reply::event_stream();
        events
            .send(self.mock.variants.preamble().to_vec())
            .await
            .ok();
        (
            reply.header(
                "Content-Type",
                self.mock.variants.format_content_type(EVENT_STREAM),
            ),
            MessageSink::Events(events),
        )
    }

    fn end_session(&self, id: Option<&str>, status: u16) -> Reply {
        if let Some(session) = lock(&self.sessions).get_mut(id.unwrap_or_default()) {
            session.is_active = false;
        }
        Reply::empty(status)
    }
}

impl ExchangeLogger {
    fn log_event(&self, kind: EventKind) {
        self.mock.log.record_traffic(self.connection, kind);
    }

    /// Logs a reply while it is sent.
    fn log_reply(mut self, Reply { head, body }: Reply) -> Reply {
        let head_event = self.tap.begin_response(head.clone());
        self.log_event(head_event);
        let (sender, chunks) = mpsc::channel(1);
        match body {
            Body::Stream(events) => drop(tokio::spawn(self.forward_events(events, sender))),
            Body::Whole(bytes) => {
                if let Some(event) = self.tap.build_body_event(bytes.clone()) {
                    self.log_event(event);
                }
                self.ended_by = Role::Server;
                if bytes.is_empty() || !self.mock.variants.has(Form::Chunks) {
                    return Reply {
                        head,
                        body: Body::Whole(bytes),
                    };
                }
                let mock = self.mock.clone();
                tokio::spawn(async move { write_chunks(&mock, &bytes, &sender).await });
            }
        }
        Reply {
            head,
            body: Body::Stream(chunks),
        }
    }

    async fn forward_events(
        mut self,
        mut events: mpsc::Receiver<Vec<u8>>,
        client: mpsc::Sender<Vec<u8>>,
    ) {
        loop {
            let bytes = tokio::select! {
                biased;
                bytes = events.recv() => bytes,
                () = client.closed() => return,
            };
            let Some(bytes) = bytes else { break };
            let log_event = |event| self.mock.log.record_traffic(self.connection, event);
            self.tap.push_chunk(&bytes, log_event).ok();
            write_chunks(&self.mock, &bytes, &client).await;
        }
        self.ended_by = Role::Server;
        // Logs the end before the client can observe it and start its `retry` delay.
        drop(self);
    }
}

impl Drop for ExchangeLogger {
    fn drop(&mut self) {
        self.log_event(self.tap.build_end_event(self.ended_by, None));
    }
}

async fn write_chunks(mock: &MockServer, bytes: &[u8], client: &mpsc::Sender<Vec<u8>>) {
    for (index, chunk) in mock
        .variants
        .split_chunks(bytes)
        .into_iter()
        .filter(|chunk| !chunk.is_empty())
        .enumerate()
    {
        if index > 0 {
            tokio::time::sleep(CHUNK_DELAY).await;
        }
        client.send(chunk.to_vec()).await.ok();
    }
}
