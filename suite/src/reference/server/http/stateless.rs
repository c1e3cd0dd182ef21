//! Streamable HTTP without a handshake: each POST is independent.

use serde_json::Value;

use super::events::EventWriter;
use super::reply::{self, ReplyKind};
use super::{Exchange, ReplyResult};
use crate::protocol::header::{self, Mismatch, MismatchKind};
use crate::protocol::jsonrpc::{self, Frame, Kind, Message};
use crate::protocol::{Era, Transport, code};
use crate::reference::server::lifecycle;
use crate::reference::server::session::Session;
use crate::transport::listen::Reply;

pub(super) async fn handle_post(exchange: &Exchange, frame: Frame) -> ReplyResult {
    if let Frame::Single(message) = &frame
        && message.kind == Kind::Request
        && message.defect.is_none()
        && message.is_fully_parsed()
        && let Some(mismatch) = find_header_mismatch(exchange, message)
    {
        return Err(build_mismatch_reply(
            exchange,
            &message.value["id"],
            &mismatch,
        ));
    }
    let session = Session::new(
        exchange.server.clone(),
        Transport::Http,
        Some(Era::Stateless),
    );
    match reply::dispatch_frame(exchange, &session, frame, Era::Stateless).await {
        ReplyKind::Complete(reply) => Ok(reply),
        ReplyKind::Stream(pending) => Ok(EventWriter::open_non_resumable(exchange, pending)),
    }
}

/// Returns the first header that does not match the body.
fn find_header_mismatch(exchange: &Exchange, request: &Message) -> Option<Mismatch> {
    if exchange.headers().get(header::VERSION).is_none() {
        return Some(Mismatch {
            name: header::VERSION.into(),
            kind: MismatchKind::Missing,
        });
    }
    let name = request.params()["name"]
        .as_str()
        .filter(|_| request.method() == "tools/call");
    let tool = name.and_then(|name| exchange.server.catalog.tools.find("name", name));
    header::derive_mirrors(
        &request.value,
        tool.map(|tool| &tool.definition["inputSchema"]),
    )
    .iter()
    .find_map(|mirror| mirror.compare(exchange.headers()))
}

fn build_mismatch_reply(exchange: &Exchange, id: &Value, mismatch: &Mismatch) -> Reply {
    let problem = match mismatch.kind {
        MismatchKind::Missing => "is missing",
        MismatchKind::Different => "differs from the body",
        MismatchKind::Malformed => "is malformed",
        MismatchKind::Unexpected => "has no counterpart in the body",
    };
    let problem = format!("the {} header {problem}", mismatch.name);
    let message = lifecycle::append_supported_versions(&exchange.server, &problem);
    Reply::json(
        400,
        &jsonrpc::build_error(id, code::HEADER_MISMATCH, &message),
    )
}
