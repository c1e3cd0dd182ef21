//! Selects the reply to a POST: 202, JSON or an event stream.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc;

use super::{Exchange, build_rejection};
use crate::protocol::jsonrpc::{Frame, Kind, Message};
use crate::protocol::{Era, code};
use crate::reference::server::session::{self, Session};
use crate::reference::server::sink::{Output, Receiver};
use crate::reference::server::{Replies, lifecycle};
use crate::transport::listen::Reply;

pub(super) enum ReplyKind {
    Complete(Reply),
    Stream(PendingMessages),
}

/// Messages that have not been written to a stream yet.
pub(super) struct PendingMessages {
    first: Option<Output>,
    rest: Receiver,
}

/// The classification of a POST body, which determines the HTTP status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BodyKind {
    Request,
    /// Only notifications and responses.
    OneWay,
    Malformed,
}

/// Passes `frame` to `session` and waits until the kind of reply is known.
pub(super) async fn dispatch_frame(
    exchange: &Exchange,
    session: &Arc<Session>,
    frame: Frame,
    era: Era,
) -> ReplyKind {
    let body_kind = BodyKind::from_frame(&frame, era);
    let is_poll = matches!(&frame, Frame::Single(message) if message.method() == "tasks/get");
    let (sender, rest) = mpsc::unbounded_channel();
    session.receive(frame, &sender);
    drop(sender);
    let mut pending = PendingMessages::new(rest);
    let reply_mode = exchange.server.options.replies;
    // A session's stream opens immediately, so that it is resumable. A stateless HTTP status
    // depends on the result.
    let is_running = !pending.rest.is_closed();
    if is_running && era == Era::Handshake && reply_mode != Replies::Json {
        return ReplyKind::Stream(pending);
    }
    let mut first = pending.next().await;
    while reply_mode == Replies::Json && first.as_ref().is_some_and(is_optional) {
        first = pending.next().await;
    }
    let status = first
        .as_ref()
        .map_or(200, |first| body_kind.select_status(first, era));
    let is_only_message =
        first.as_ref().is_some_and(Output::is_response) && pending.rest.is_empty();
    match first {
        None if body_kind == BodyKind::OneWay => ReplyKind::Complete(Reply::empty(202)),
        None if body_kind == BodyKind::Malformed => {
            ReplyKind::Complete(build_rejection(400, "unacceptable message"))
        }
        Some(Output::Message { value, .. })
            if status != 200 || (is_only_message && (is_poll || reply_mode != Replies::Events)) =>
        {
            ReplyKind::Complete(Reply::json(status, &value))
        }
        first => ReplyKind::Stream(PendingMessages { first, ..pending }),
    }
}

impl PendingMessages {
    pub(super) fn new(rest: Receiver) -> Self {
        Self { first: None, rest }
    }

    pub(super) async fn next(&mut self) -> Option<Output> {
        match self.first.take() {
            None => self.rest.recv().await,
            first => first,
        }
    }
}

impl BodyKind {
    fn from_frame(frame: &Frame, era: Era) -> Self {
        match frame {
            Frame::Single(message) => Self::from_message(message, era),
            Frame::Batch(batch) if batch.iter().any(|message| message.kind == Kind::Request) => {
                Self::Request
            }
            Frame::Batch(batch) if !batch.is_empty() => Self::OneWay,
            Frame::Batch(_) | Frame::Unparsable(_) => Self::Malformed,
        }
    }

    fn from_message(message: &Message, era: Era) -> Self {
        match (message.kind, era) {
            _ if message.defect.is_some() || session::find_envelope_error(message).is_some() => {
                Self::Malformed
            }
            (Kind::Request, Era::Stateless) if !lifecycle::has_required_meta(message) => {
                Self::Malformed
            }
            (Kind::Request, _) => Self::Request,
            (Kind::Response, Era::Stateless) => Self::Malformed,
            _ => Self::OneWay,
        }
    }

    fn select_status(self, output: &Output, era: Era) -> u16 {
        let Output::Message { value, code } = output else {
            return 200;
        };
        let Some(error) = value.get("error") else {
            return 200;
        };
        match (code.or(error["code"].as_i64()), era) {
            _ if self == Self::Malformed || value["id"].is_null() => 400,
            (Some(code::METHOD_NOT_FOUND), Era::Stateless) => 404,
            (Some(code), Era::Stateless) if code::STATELESS.contains(&code) => 400,
            _ => 200,
        }
    }
}

/// Whether `output` can be omitted from a reply, which avoids the need for a stream.
fn is_optional(output: &Output) -> bool {
    let Output::Message { value, .. } = output else {
        return true;
    };
    let method = value.get("method").and_then(Value::as_str);
    matches!(
        method,
        Some("notifications/progress" | "notifications/message")
    )
}
