//! The method and headers of a client's HTTP requests.

use std::sync::Arc;

use serde_json::Value;

use super::HTTP;
use super::sessions::may_precede_handshake;
use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::header::{self, Mismatch, MismatchKind};
use crate::protocol::http::{EVENT_STREAM, HttpRequest, JSON};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, Revisions, annotation};
use crate::tracking::{Exchange, HttpDefect, Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind};

const SENDING: &str = "basic/transports/streamable-http#sending-messages";
const HANDSHAKE_SENDING: &str = "basic/transports#sending-messages-to-the-server";

const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

checks! {
    POST = Check::client("client/http-post", Must, SENDING, "Sends each message as a POST of JSON.")
        .with_handshake_spec(HANDSHAKE_SENDING)
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(HTTP);
    ACCEPT = Check::client("client/accept-header", Must, SENDING, "Accept lists event streams and, on a POST, JSON.")
        .with_handshake_spec(HANDSHAKE_SENDING)
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(HTTP);
    VERSION = Check::client("client/version-header", Must, "basic/transports/streamable-http#protocol-version-header", "MCP-Protocol-Version names the revision in use.")
        .with_handshake_spec("basic/transports#protocol-version-header")
        .with_revisions(Revisions::VERSION_HEADER)
        .with_transports(HTTP);
    STANDARD = Check::client("client/standard-headers", Must, "basic/transports/streamable-http#standard-request-headers", "Mcp-Method and Mcp-Name mirror the body, in Base64 where they must.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(HTTP);
    PARAMETERS = Check::client("client/parameter-headers", Must, "basic/transports/streamable-http#custom-headers-from-tool-parameters", "Mcp-Param headers mirror the arguments that x-mcp-header marks, and only those present.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(HTTP)
        .with_skip_reason("the client called no tool that has x-mcp-header");
}

#[derive(Default)]
pub(super) struct HeadersRule {
    /// The negotiated version is unknown, so its header rules are unknown.
    is_unknown_version: bool,
}

impl Rule for HeadersRule {
    fn on_server_outcome(&mut self, _context: &mut Context<'_>, outcome: &Outcome) {
        if let Some(result) = outcome
            .result()
            .filter(|_| outcome.method() == "initialize")
        {
            self.is_unknown_version = result["protocolVersion"]
                .as_str()
                .and_then(Revision::from_date)
                .is_none_or(Revision::is_stateless);
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        let EventKind::HttpRequest { exchange, request } = &event.kind else {
            return;
        };
        let Some(exchange) = context
            .connection
            .exchanges
            .get(exchange)
            .filter(|exchange| exchange.is_mcp)
        else {
            return;
        };
        context.revision = exchange.revision;
        judge_method(context, exchange, request);
        // Before a handshake, a GET may have another purpose, such as fetching a challenge.
        if request.method != "POST" && context.connection.negotiated.is_none() {
            return;
        }
        if request.method != "DELETE" {
            let expected = if request.method == "POST" {
                format!("{JSON} and {EVENT_STREAM}")
            } else {
                EVENT_STREAM.to_owned()
            };
            let finding = Finding::new(
                &ACCEPT,
                &request.method,
                format!(
                    "the Accept of a {} does not list {expected}",
                    request.method
                ),
            );
            context.judge(
                &ACCEPT,
                exchange
                    .defects
                    .contains(&HttpDefect::Accept)
                    .then(|| finding.at_header("Accept")),
            );
        }
        match exchange.calls.as_slice() {
            [call] if call.revision.is_stateless() => {
                judge_mirrored_headers(context, exchange, call)
            }
            [call] if call.message.method() == "initialize" => {}
            _ if self.is_unknown_version || may_precede_handshake(context, request) => {}
            // The client is aborting the handshake, so no version was agreed.
            _ if request.method == "DELETE" && !context.connection.initialized => {}
            _ => judge_negotiated_version(context, exchange),
        }
    }
}

fn judge_method(context: &mut Context<'_>, exchange: &Exchange, request: &HttpRequest) {
    if request.method == "POST" {
        let finding = Finding::new(
            &POST,
            "content-type",
            format!("the Content-Type of a POST is not {JSON}"),
        )
        .into_warning();
        context.judge(
            &POST,
            exchange
                .defects
                .contains(&HttpDefect::ContentType)
                .then(|| finding.at_header("Content-Type")),
        );
    } else if request.body.text().contains("\"jsonrpc\"") {
        context.report(Finding::new(
            &POST,
            "method",
            format!("sent a message with {}", request.method),
        ));
    }
}

fn judge_negotiated_version(context: &mut Context<'_>, exchange: &Exchange) {
    let Some(negotiated) = context.connection.negotiated else {
        return;
    };
    let finding = exchange.defects.iter().find_map(|defect| {
        let build_finding = || {
            Finding::new(
                &VERSION,
                "different",
                format!(
                    "{} is not {negotiated}, which was negotiated",
                    header::VERSION
                ),
            )
        };
        match defect {
            HttpDefect::MissingVersion => Some(Finding::new(
                &VERSION,
                "missing",
                format!("a request after the handshake has no {}", header::VERSION),
            )),
            HttpDefect::OtherVersion => Some(build_finding().into_warning()),
            HttpDefect::BadVersion => Some(build_finding()),
            _ => None,
        }
    });
    context.judge(
        &VERSION,
        finding.map(|finding| finding.at_header(header::VERSION)),
    );
}

fn judge_mirrored_headers(context: &mut Context<'_>, exchange: &Exchange, call: &TrackedMessage) {
    if call.kind() != Kind::Request || call.message.defect.is_some() {
        return;
    }
    let tool = call
        .subject()
        .filter(|_| call.message.method() == "tools/call")
        .and_then(|name| context.catalog.find_tool(name));
    let schema = tool.map(|tool| &tool.definition["inputSchema"]);
    let has_parameters = schema.is_some_and(|schema| {
        !header::find_annotated_parameters(schema).is_empty()
            && annotation::find_problems(schema).is_empty()
    });
    let unsafe_integer_finding = schema
        .filter(|_| has_parameters)
        .and_then(|schema| find_unsafe_integer(schema, call));
    let checks = [&VERSION, &STANDARD]
        .into_iter()
        .chain((has_parameters && unsafe_integer_finding.is_none()).then_some(&PARAMETERS));
    if let Some(finding) = unsafe_integer_finding {
        context.report(finding);
    }
    for check in checks {
        context.pass(check);
        for defect in &exchange.defects {
            match defect {
                HttpDefect::HeaderMismatch(mismatch)
                    if get_check_for_header(&mismatch.name).id == check.id =>
                {
                    context.report(build_mismatch_finding(check, mismatch))
                }
                _ => {}
            }
        }
    }
}

/// An integer beyond `MAX_SAFE_INTEGER` has no valid header value, and omitting the header is also
/// invalid.
fn find_unsafe_integer(schema: &Value, call: &TrackedMessage) -> Option<Finding> {
    header::find_annotated_parameters(schema)
        .into_iter()
        .find_map(|(_, pointer)| {
            let pointer = format!("/params/arguments{pointer}");
            let number = call.message.value.pointer(&pointer)?.as_f64()?;
            (number.abs() > MAX_SAFE_INTEGER).then(|| {
                let message =
                    "an integer that is marked for a header is too large for a double to hold";
                Finding::new(&PARAMETERS, "unsafe-integer", message).at_pointer(pointer)
            })
        })
}

fn get_check_for_header(name: &str) -> &'static Check {
    match name {
        header::VERSION => &VERSION,
        header::METHOD | header::NAME => &STANDARD,
        _ => &PARAMETERS,
    }
}

fn build_mismatch_finding(
    check: &'static Check,
    Mismatch { name, kind: how }: &Mismatch,
) -> Finding {
    let (cause, problem) = match how {
        MismatchKind::Missing => ("missing", "is missing"),
        MismatchKind::Different => ("different", "does not say what the body says"),
        MismatchKind::Malformed => ("malformed", "is neither plain ASCII nor sound Base64"),
        MismatchKind::Unexpected => (
            "unexpected",
            "is sent for an argument that is null or absent",
        ),
    };
    let cause = if check.id == STANDARD.id {
        format!("{name} {cause}")
    } else {
        cause.to_owned()
    };
    Finding::new(check, cause, format!("{name} {problem}")).at_header(name)
}
