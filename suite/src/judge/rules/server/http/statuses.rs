//! The HTTP status and content type for each kind of message.

use std::sync::Arc;

use super::{ExchangeWithHead, HANDSHAKE_SENDING, STREAMABLE, WITH_SESSIONS};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::http::{EVENT_STREAM, HttpHead, JSON};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revisions, code};
use crate::tracking::{Defect, Exchange, Outcome};
use crate::transcript::Event;

const SENDING: &str = "basic/transports/streamable-http#sending-messages";

checks! {
    REPLY_FORM = Check::server("http/reply-form", Level::Must, SENDING, "Answers a request as application/json or as text/event-stream.")
        .with_handshake_spec(HANDSHAKE_SENDING)
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(STREAMABLE);
    ACCEPTED = Check::server("http/accepted-status", Level::Must, SENDING, "Accepts a notification or a response with 202 and no body.")
        .with_handshake_spec(HANDSHAKE_SENDING)
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(STREAMABLE)
        .with_skip_reason("the server accepted no notification");
    GET = Check::server("http/get-stream", Level::Must, "basic/transports#listening-for-messages-from-the-server", "Answers GET with an event stream, or with 405.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE);
    NOT_FOUND = Check::server("http/unknown-method-status", Level::Must, "basic/transports/streamable-http#protocol-version-header", "Sends error -32601 with status 404.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(STREAMABLE);
    VERSION = Check::server("http/unsupported-version-status", Level::Must, "basic/transports/streamable-http#protocol-version-header", "Refuses an unsupported protocol version with status 400.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(STREAMABLE);
    META = Check::server("http/missing-meta-status", Level::Must, "basic/index#meta", "Refuses a request that lacks a _meta field or a capability with status 400.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(STREAMABLE);
}

#[derive(Default)]
pub(crate) struct StatusesRule;

impl Rule for StatusesRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(head) = outcome.http_head().filter(|_| outcome.is_conclusive()) else {
            return;
        };
        let call = &outcome.call;
        if call.requires_response() {
            judge_reply_form(context, outcome, head);
            judge_error_status(context, outcome, head);
        }
    }

    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let is_one_way = |kind| matches!(kind, Kind::Notification | Kind::Response);
        let mut calls = exchange.calls.iter();
        if let Some(response) =
            ExchangeWithHead::from_exchange(exchange).filter(|response| response.has_method("POST"))
            && calls.all(|call| {
                is_one_way(call.kind()) && !call.defects.iter().any(Defect::obscures_id)
            })
        {
            judge_acceptance(context, &response);
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        if let Some(response) = ExchangeWithHead::from_head_event(context, event)
            && response.has_method("GET")
            && response.has_only_defects(&[])
            && !response.exchange.is_resumption()
            && !response.may_have_expired(context)
            && context.connection.initialized
        {
            judge_get_stream(context, &response);
        }
    }
}

fn judge_reply_form(context: &mut Context<'_>, outcome: &Outcome, head: &HttpHead) {
    let has_valid_type = head.headers.is_type(JSON) || head.headers.is_type(EVENT_STREAM);
    let status = head.status;
    // For a request with invalid headers, only the status is prescribed.
    let mut defects = outcome.call.defects.iter();
    let is_header_refusal =
        status >= 400 && defects.any(|defect| matches!(defect, Defect::Http(_)));
    let finding = if outcome.reply().is_none() || is_header_refusal {
        return;
    } else if !has_valid_type {
        let content_type = head.headers.get("Content-Type").unwrap_or("none");
        let finding = Finding::new(
            &REPLY_FORM,
            "content-type",
            format!("the reply's Content-Type is {content_type}"),
        );
        // With an error status, a client need not read the body at all.
        Some(
            finding
                .at_header("Content-Type")
                .warn_if(!head.is_success()),
        )
    } else if outcome.result().is_some() && (status == 202 || !head.is_success()) {
        let message =
            format!("a result came with HTTP {status}, after which clients read no result");
        Some(
            Finding::new(&REPLY_FORM, "result-status", message)
                .at_status()
                .into_warning(),
        )
    } else {
        None
    };
    let expected = "HTTP 200 with application/json or text/event-stream";
    context.judge(
        &REPLY_FORM,
        finding.map(|finding| finding.with_expected(expected)),
    );
}

/// Judges only the status. Other rules judge the error code.
fn judge_error_status(context: &mut Context<'_>, outcome: &Outcome, head: &HttpHead) {
    let Some(error) = outcome.error_code() else {
        return;
    };
    let (check, cause, expected_status) = match (error, outcome.sole_defect()) {
        (code::METHOD_NOT_FOUND, Some(Defect::UnknownMethod | Defect::Undeclared(_))) => {
            (&NOT_FOUND, "wrong-status", 404)
        }
        (code::METHOD_NOT_FOUND, None)
            if outcome.was_valid() && outcome.method() == "subscriptions/listen" =>
        {
            (&NOT_FOUND, "wrong-status", 404)
        }
        (code::UNSUPPORTED_VERSION, Some(Defect::UnsupportedVersion | Defect::OtherEra)) => {
            (&VERSION, "wrong-status", 400)
        }
        (code::INVALID_PARAMS, Some(Defect::MissingMeta(_))) => (&META, "missing-field", 400),
        (code::MISSING_CAPABILITY, None) if outcome.was_valid() => {
            (&META, "missing-capability", 400)
        }
        _ => return,
    };
    let finding = (head.status != expected_status).then(|| {
        Finding::new(
            check,
            cause,
            format!("error {error} came with HTTP {}", head.status),
        )
    });
    context.judge(
        check,
        finding.map(|finding| {
            finding
                .with_expected(format!("HTTP {expected_status}"))
                .at_status()
        }),
    );
}

fn judge_acceptance(context: &mut Context<'_>, response: &ExchangeWithHead<'_>) {
    let exchange = response.exchange;
    let Some(call) = exchange.calls.first() else {
        return;
    };
    let message_description = if call.kind() == Kind::Response {
        "a response"
    } else {
        "a notification"
    };
    if !response.head.is_success() {
        // A server may reject a notification, but a session cannot proceed without
        // `notifications/initialized`.
        if call.message.method() == "notifications/initialized" && response.has_only_defects(&[]) {
            let finding =
                response.build_status_finding(&ACCEPTED, "refused", "notifications/initialized");
            context.report(finding.with_expected("HTTP 202").into_warning());
        }
        return;
    }
    let has_body = exchange.body().is_some() || exchange.reply_count > 0;
    let finding =
        response.find_status_violation(&[202], &ACCEPTED, "wrong-status", message_description);
    let finding = finding.or_else(|| {
        has_body.then(|| {
            Finding::new(
                &ACCEPTED,
                "has-body",
                format!("the 202 for {message_description} has a body"),
            )
            .with_expected("no body")
        })
    });
    context.judge(&ACCEPTED, finding);
}

fn judge_get_stream(context: &mut Context<'_>, response: &ExchangeWithHead<'_>) {
    let head = response.head;
    let finding = match head.status {
        // The SDKs return 409 for a second stream, also before they have detected that the first
        // one closed.
        409 => return,
        405 => None,
        _ if head.is_success() && head.headers.is_type(EVENT_STREAM) => None,
        _ if head.is_success() => Some(
            response
                .build_finding(
                    &GET,
                    "content-type",
                    "GET succeeded, but not with an event stream",
                )
                .at_header("Content-Type"),
        ),
        _ => Some(response.build_status_finding(&GET, "wrong-status", "GET")),
    };
    context.judge(
        &GET,
        finding.map(|finding| finding.with_expected("text/event-stream, or HTTP 405")),
    );
}
