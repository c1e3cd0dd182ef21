//! The headers that mirror a stateless request's body.

use super::STREAMABLE;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::header::{self, Mismatch, MismatchKind};
use crate::protocol::http::Headers as HttpHeaders;
use crate::protocol::{Revision, Revisions, code, json};
use crate::tracking::{Answer, Defect, HttpDefect, Outcome};
use crate::transcript::EventKind;

const VALIDATION: &str = "basic/transports/streamable-http#server-validation";
const EXPECTED_REJECTION: &str = "HTTP 400 with error -32020";

checks! {
    VERSION = define_header_check("http/header-version", "basic/transports/streamable-http#protocol-version-header", "Refuses a request whose MCP-Protocol-Version is missing or differs from the body.");
    METHOD = define_header_check("http/header-method", VALIDATION, "Refuses a request whose Mcp-Method is missing or differs from the body.");
    NAME = define_header_check("http/header-name", VALIDATION, "Refuses a request whose Mcp-Name is missing, malformed or differs from the body.")
        .with_skip_reason("the server has no prompt, no resource, and no tool that may be called (--allow-tool)");
    PARAMETER = define_header_check("http/header-parameter", "basic/transports/streamable-http#server-behavior-for-custom-headers", "Refuses a call whose Mcp-Param header is missing, malformed or differs from its argument.")
        .with_skip_reason("no tool that may be called (--allow-tool) has an x-mcp-header parameter");
    ERROR = define_header_check("http/header-error", VALIDATION, "Refuses wrong headers with status 400 and error -32020.");
    ACCEPTED = define_header_check("http/header-accepted", "basic/transports/streamable-http#value-encoding", "Accepts headers that match the body: in Base64, padded, or with names in another case.");
}

#[derive(Default)]
pub(crate) struct HeadersRule;

impl Rule for HeadersRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let EventKind::HttpRequest { request, .. } = &outcome.call.event.kind else {
            return;
        };
        if !outcome.call.revision.is_stateless()
            || outcome.status().is_none()
            || matches!(outcome.answer, Answer::NoResponse)
        {
            return;
        }
        match outcome.sole_defect() {
            Some(Defect::Http(HttpDefect::HeaderMismatch(mismatch))) => {
                judge_rejection(context, outcome, mismatch, &request.headers)
            }
            None if outcome.was_valid() && outcome.call.requires_response() => {
                judge_acceptance(context, outcome, &request.headers)
            }
            _ => {}
        }
    }
}

fn judge_rejection(
    context: &mut Context<'_>,
    outcome: &Outcome,
    mismatch: &Mismatch,
    headers: &HttpHeaders,
) {
    let name = mismatch.name.as_str();
    let check = match name {
        header::VERSION => &VERSION,
        header::METHOD => &METHOD,
        header::NAME => &NAME,
        _ => &PARAMETER,
    };
    let header_value = headers.get(name);
    if name == header::VERSION && is_read_as_other_version(context, outcome, header_value) {
        return context.pass(check);
    }
    let is_rejected = outcome.error_code() == Some(code::HEADER_MISMATCH)
        || outcome.status().is_some_and(|status| status >= 400);
    if !is_rejected {
        let (cause, flaw) = match mismatch.kind {
            MismatchKind::Missing => ("missing", "is missing"),
            MismatchKind::Different => ("different", "differs from the body"),
            MismatchKind::Malformed => ("malformed", "is malformed"),
            MismatchKind::Unexpected => ("unexpected", "has no argument to match"),
        };
        // The specification does not say that an extra header, or Base64 without padding, is
        // invalid.
        let is_unspecified = mismatch.kind == MismatchKind::Unexpected
            || header_value.is_some_and(lacks_only_padding);
        let finding = Finding::new(
            check,
            cause,
            format!("a request whose {name} {flaw} got {}", outcome.describe()),
        );
        return context.report(
            finding
                .with_expected(EXPECTED_REJECTION)
                .at_header(name)
                .warn_if(is_unspecified),
        );
    }
    context.pass(check);
    judge_error(context, outcome, name, header_value);
}

/// Judges the status and error code of a rejection. `header_value` is the value of the mismatched
/// header.
fn judge_error(
    context: &mut Context<'_>,
    outcome: &Outcome,
    name: &str,
    header_value: Option<&str>,
) {
    let probe = match header_value {
        Some(value) => format!(
            "a request with the wrong {name} {}",
            json::format_truncated(&value.into())
        ),
        None => format!("a request without {name}"),
    };
    let finding = match (outcome.status(), outcome.error_code()) {
        (Some(400), Some(code::HEADER_MISMATCH)) => None,
        (Some(status), Some(code::HEADER_MISMATCH)) => Some(
            Finding::new(
                &ERROR,
                "wrong-status",
                format!("error -32020 came with HTTP {status}"),
            )
            .at_status(),
        ),
        // An intermediary or an HTTP parser may reject the request with only a status.
        (_, None) => {
            let is_unsendable = header_value.is_some_and(|value| !value.is_ascii());
            let finding = Finding::new(
                &ERROR,
                "no-error",
                format!("{probe} got {}", outcome.describe()),
            );
            (!is_unsendable).then(|| finding.warn_if(context.connection.opening.remote))
        }
        _ => Some(
            Finding::new(
                &ERROR,
                "wrong-code",
                format!("{probe} got {}", outcome.describe()),
            )
            .at_pointer("/error/code"),
        ),
    };
    // A dual-era server may have rejected it under the rules of the revision in the header.
    let has_handshake_version = name == header::VERSION
        && header_value
            .and_then(Revision::from_date)
            .is_some_and(|revision| !revision.is_stateless());
    context.judge(
        &ERROR,
        finding.map(|finding| {
            finding
                .with_expected(EXPECTED_REJECTION)
                .warn_if(has_handshake_version)
        }),
    );
}

/// Whether the server used only the version header, as it may when that is absent or unsupported.
fn is_read_as_other_version(
    context: &Context<'_>,
    outcome: &Outcome,
    header_value: Option<&str>,
) -> bool {
    let error = outcome.error_code();
    match header_value {
        None if context.catalog.lacks_handshake => error == Some(code::UNSUPPORTED_VERSION),
        // Without the header it is a 2025-03-26 request, which has no `resultType` and may need a
        // session.
        None => match outcome.reply().and_then(|reply| reply.message.result()) {
            Some(result) => result.get("resultType").is_none(),
            None => error != Some(code::HEADER_MISMATCH),
        },
        Some(date) => {
            let is_stateless = Revision::from_date(date).is_some_and(Revision::is_stateless);
            !is_stateless
                && error == Some(code::UNSUPPORTED_VERSION)
                && outcome.status() == Some(400)
        }
    }
}

fn lacks_only_padding(value: &str) -> bool {
    let unterminated = value.strip_suffix("?=").unwrap_or(value);
    header::decode(value).is_none()
        && ["=?=", "==?="]
            .iter()
            .any(|suffix| header::decode(&format!("{unterminated}{suffix}")).is_some())
}

fn judge_acceptance(context: &mut Context<'_>, outcome: &Outcome, headers: &HttpHeaders) {
    if outcome.error_code() != Some(code::HEADER_MISMATCH) {
        if outcome.result().is_some() {
            context.pass(&ACCEPTED);
        }
        return;
    }
    let any_header = |predicate: fn(&str, &str) -> bool| {
        headers.0.iter().any(|(name, value)| {
            name.to_ascii_lowercase().starts_with("mcp-") && predicate(name, value)
        })
    };
    let is_decimal = any_header(|_, value| {
        value
            .strip_suffix(".0")
            .is_some_and(|integer_part| integer_part.parse::<i64>().is_ok())
    });
    let (cause, condition) = if any_header(|_, value| value.starts_with("=?base64?")) {
        ("base64", "once decoded from Base64")
    } else if any_header(|name, _| name.starts_with("mcp-")) {
        ("name-case", "with their names in lower case")
    } else if any_header(|_, value| value.trim() != value) {
        ("padding", "without the spaces around them")
    } else if is_decimal {
        ("number", "when compared as numbers")
    } else {
        ("plain", "as they are")
    };
    let finding = Finding::new(
        &ACCEPTED,
        cause,
        format!("error -32020 for headers that match the body {condition}"),
    );
    context.report(finding.at_pointer("/error/code").warn_if(cause == "number"));
}

const fn define_header_check(id: &'static str, spec: &'static str, summary: &'static str) -> Check {
    Check::server(id, Level::Must, spec, summary)
        .with_revisions(Revisions::STATELESS)
        .with_transports(STREAMABLE)
}
