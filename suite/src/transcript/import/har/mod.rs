//! HTTP Archives, as browsers and proxies save them, read one entry at a time.

mod entry;
mod reorder;

use std::collections::VecDeque;
use std::io::BufRead;

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use url::Url;

use self::entry::{Capture, Entry, Saved};
use self::reorder::ReorderBuffer;
use super::envelope::Envelope;
use super::{ClientRouter, Output, array};
use crate::protocol::http::HttpRequest;
use crate::protocol::jsonrpc::Id;
use crate::protocol::sse::SseEvent;
use crate::protocol::{Role, Transport, header, method};
use crate::transcript::file::ReadError;
use crate::transcript::{ConnectionId, ConnectionInfo, EventKind, ExchangeId, ExchangeTap};

/// Bounds each set of ids in a `ConnectionState`.
const MAX_TRACKED_IDS: usize = 4096;

pub(super) fn read(input: impl BufRead, output: &mut Output<'_>) -> Result<(), ReadError> {
    let mut archive = Archive {
        output,
        endpoints: HashMap::default(),
        legacy: HashMap::default(),
        streams: HashMap::default(),
        states: HashMap::default(),
        exchange_count: 0,
    };
    let mut buffer = ReorderBuffer::default();
    let read = array::read_items(input, &["log", "entries"], &mut |entry: Entry| {
        buffer.push(entry.into_capture());
        while let Some(capture) = buffer.pop_excess() {
            archive.add(capture);
        }
    });
    while let Some(capture) = buffer.pop() {
        archive.add(capture);
    }
    for connection in archive.output.list_open() {
        archive.close(connection);
    }
    read.map_err(ReadError::from)
}

struct Archive<'a, 'b> {
    output: &'a mut Output<'b>,
    /// By URL without its query.
    endpoints: HashMap<String, ClientRouter>,
    /// By the URL that an `endpoint` event gave, the connections of the HTTP+SSE transport.
    legacy: HashMap<String, ConnectionId>,
    /// An archive does not say when each event of a GET came. They are held back until a later
    /// request shows that they must have.
    streams: HashMap<ConnectionId, Stream>,
    states: HashMap<ConnectionId, ConnectionState>,
    exchange_count: u32,
}

#[derive(Default)]
struct ConnectionState {
    /// The captured requests of the server that the client has not answered.
    server_request_ids: HashSet<Id>,
    /// The client's requests whose stream ended before the reply, which a GET may yet deliver.
    interrupted_ids: Vec<Value>,
    /// Whether some of the server's messages were not captured.
    has_gap: bool,
}

struct Stream {
    tap: ExchangeTap,
    blocks: VecDeque<SseEvent>,
}

impl Archive<'_, '_> {
    fn add(&mut self, capture: Capture) {
        self.evict_idle();
        let Capture {
            request,
            is_request_complete,
            response: saved,
            ..
        } = capture;
        let Some(connection) = self.connection(&request, &saved) else {
            return;
        };
        if !is_request_complete || self.answers_uncaptured_request(connection, &request) {
            self.output.uncaptured_count += 1;
            let reply_id = (!is_request_complete).then_some(Value::Null);
            self.states.entry(connection).or_default().has_gap = true;
            return self.output.emit_gap(connection, Role::Client, reply_id);
        }
        self.exchange_count += 1;
        let tap = ExchangeTap::new(ExchangeId(self.exchange_count));
        let (method, body) = (request.method.clone(), request.body.clone());
        let sent = Envelope::parse_first(&body);
        let is_same_id = |held: &Envelope<'_>| {
            sent.id().is_some() && held.id() == sent.id() && held.is_call() != sent.is_call()
        };
        match method.as_str() {
            "POST" => self.release(connection, |held| held.is_call() && is_same_id(held)),
            _ => self.end_stream(connection),
        }
        self.output
            .emit(connection, tap.build_request_event(request));
        if sent.is_call() {
            self.release(connection, |held| {
                !held.is_call() && is_same_id(held)
                    || held.id().is_none()
                        && sent
                            .progress_token()
                            .is_some_and(|token| held.progress_token() == Some(token))
            });
        }
        self.track_response(connection, &sent, &saved);
        self.emit_response(connection, tap, saved, method == "GET");
    }

    /// Whether `request` posts a reply to a request on a stream that the file lacks. Proxies and
    /// browsers omit a stream that is still open.
    fn answers_uncaptured_request(
        &mut self,
        connection: ConnectionId,
        request: &HttpRequest,
    ) -> bool {
        let message = Envelope::parse_first(&request.body);
        let Some(id) = message.id().filter(|_| !message.is_call()) else {
            return false;
        };
        let state = self.states.entry(connection).or_default();
        !state.server_request_ids.remove(&id)
            && (state.has_gap || state.server_request_ids.is_empty())
    }

    /// Records what `saved`, the response to `sent`, holds and what it lacks.
    fn track_response(&mut self, connection: ConnectionId, sent: &Envelope<'_>, saved: &Saved) {
        let state = self.states.entry(connection).or_default();
        let messages = saved.blocks.iter().filter_map(SseEvent::message);
        let calls = messages.map(|data| Envelope::parse_first(data));
        let ids = calls.filter(Envelope::is_call).filter_map(|call| call.id());
        let capacity = MAX_TRACKED_IDS.saturating_sub(state.server_request_ids.len());
        state.server_request_ids.extend(ids.take(capacity));
        state.has_gap |= state.server_request_ids.len() == MAX_TRACKED_IDS;
        let is_request = sent.is_call() && sent.id().is_some();
        let lacks_reply = is_request && saved.is_stream() && !saved.has_reply();
        if lacks_reply && state.interrupted_ids.len() < MAX_TRACKED_IDS {
            state.interrupted_ids.push(sent.raw_id());
        }
        let is_accepted = saved.head.as_ref().is_some_and(|head| head.is_success());
        if (is_accepted && !saved.is_complete) || lacks_reply {
            state.has_gap = true;
            self.output.uncaptured_count += usize::from(is_request && !saved.is_complete);
            self.output.emit_gap(connection, Role::Server, None);
        }
    }

    fn evict_idle(&mut self) {
        let evicted = self.output.select_evictions();
        if evicted.is_empty() {
            return;
        }
        for connection in evicted {
            self.close(connection);
        }
        let is_open = |connection| self.output.is_open(connection);
        self.legacy.retain(|_, connection| is_open(*connection));
        self.endpoints
            .retain(|_, clients| clients.retain_open(is_open));
    }

    /// `None` for an entry that is not MCP traffic.
    fn connection(&mut self, request: &HttpRequest, saved: &Saved) -> Option<ConnectionId> {
        let url = Url::parse(&request.url).ok()?;
        if let Some(&connection) = self.legacy.get(url.as_str()) {
            return (request.method == "POST").then_some(connection);
        }
        let origin = url.origin().ascii_serialization();
        if let Some(posts) = saved.blocks.first().and_then(SseEvent::endpoint) {
            let posts = url.join(&posts).ok()?;
            let connection = self.output.open(
                ConnectionInfo::observed(Transport::Sse, Some(&url)),
                &origin,
            );
            self.legacy.insert(posts.into(), connection);
            return Some(connection);
        }
        let endpoint = url[..url::Position::AfterPath].to_owned();
        let is_mcp = request.headers.get(header::VERSION).is_some() && request.method == "POST"
            || request.headers.get(header::SESSION).is_some()
            || method::find_in_any_revision(&Envelope::parse_first(&request.body).method())
                .is_some()
            || self.endpoints.contains_key(&endpoint);
        if !is_mcp || !matches!(request.method.as_str(), "POST" | "GET" | "DELETE") {
            return None;
        }
        let clients = self.endpoints.entry(endpoint).or_default();
        let route = clients.route(request, |note| {
            let connection = self.output.open(
                ConnectionInfo::observed(Transport::Http, Some(&url)),
                &origin,
            );
            self.output.rejoined_count += usize::from(self.output.has_evicted && note.is_some());
            note.into_iter()
                .for_each(|note| self.output.emit(connection, note));
            connection
        });
        saved
            .head
            .iter()
            .for_each(|head| clients.record_head(&route, head));
        clients.record_end(&route);
        Some(route.connection)
    }

    fn emit_response(
        &mut self,
        connection: ConnectionId,
        mut tap: ExchangeTap,
        saved: Saved,
        is_get: bool,
    ) {
        let is_stream = saved.is_stream();
        // A stream that stops before its reply may have been cancelled, or still open when saved.
        let is_complete = match is_stream {
            true => saved.has_reply(),
            false => saved.is_complete,
        };
        let mut emit = |kind| self.output.emit(connection, kind);
        saved
            .head
            .into_iter()
            .for_each(|head| emit(tap.begin_response(head)));
        if is_stream && is_get {
            self.streams.insert(
                connection,
                Stream {
                    tap,
                    blocks: saved.blocks.into(),
                },
            );
            return self.release(connection, |held| !held.is_message());
        }
        saved
            .blocks
            .into_iter()
            .for_each(|block| emit(tap.build_sse_event(block)));
        tap.build_body_event(saved.body)
            .into_iter()
            .for_each(&mut emit);
        let ended_by = if is_complete {
            Role::Server
        } else {
            Role::Client
        };
        emit(tap.build_end_event(ended_by, None));
    }

    /// Emits the buffered events of the GET stream up to the first that satisfies `expected`, if any does.
    fn release(&mut self, connection: ConnectionId, expected: impl Fn(&Envelope<'_>) -> bool) {
        /// Looking further would make a long stream cost its length for every request.
        const LOOKAHEAD: usize = 256;
        let Some(stream) = self.streams.get_mut(&connection) else {
            return;
        };
        let is_expected = |block: &SseEvent| {
            expected(&Envelope::parse_first(
                block.data.as_deref().unwrap_or_default(),
            ))
        };
        let count = stream
            .blocks
            .iter()
            .take(LOOKAHEAD)
            .position(is_expected)
            .map_or(0, |last| last + 1);
        for block in stream.blocks.drain(..count) {
            self.output
                .emit(connection, stream.tap.build_sse_event(block));
        }
    }

    fn end_stream(&mut self, connection: ConnectionId) {
        let Some(Stream { tap, blocks }) = self.streams.remove(&connection) else {
            return;
        };
        for block in blocks {
            self.output.emit(connection, tap.build_sse_event(block));
        }
        self.output
            .emit(connection, tap.build_end_event(Role::Client, None));
    }

    fn close(&mut self, connection: ConnectionId) {
        self.end_stream(connection);
        let state = self.states.remove(&connection).unwrap_or_default();
        for id in state.interrupted_ids {
            self.output.emit_gap(connection, Role::Server, Some(id));
        }
        self.output.emit(connection, EventKind::Close);
    }
}
