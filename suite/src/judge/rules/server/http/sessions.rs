//! Sessions and the version header after a handshake, and their absence in the stateless era.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{ExchangeWithHead, STREAMABLE, WITH_SESSIONS};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Level, Rule};
use crate::protocol::{Revision, Revisions, header, method};
use crate::tracking::{Defect, HttpDefect, Outcome};
use crate::transcript::{ConnectionId, Event};

const SESSIONS_SPEC: &str = "basic/transports#session-management";
const VERSION_HEADER_SPEC: &str = "basic/transports#protocol-version-header";
const WITH_VERSION: Revisions = Revisions::VERSION_HEADER.and(Revisions::HANDSHAKE);
const SKIP_NO_SESSIONS: &str = "the server assigns no sessions";
const MAX_TRACKED_SESSION_IDS: usize = 64;

checks! {
    ID_CHARACTERS = define_session_check("http/session-id-characters", Level::Must, "Uses only visible ASCII in a session id.");
    ID_STRENGTH = define_session_check("http/session-id-strength", Level::Should, "Assigns session ids that are unique and cannot be guessed.");
    MISSING = define_session_check("http/session-missing", Level::Should, "Answers 400 to a request that lacks the session id which it requires.");
    UNKNOWN = define_session_check("http/session-unknown", Level::Should, "Refuses a session id that it never issued.");
    DELETE = define_session_check("http/session-delete", Level::Should, "Ends a session on DELETE, or answers 405.");
    ENDED = define_session_check("http/session-ended", Level::Must, "Answers 404 to the id of a session that has ended.")
        .with_skip_reason("the server lets no client end a session");
    BAD_VERSION = Check::server("http/version-header-invalid", Level::Must, VERSION_HEADER_SPEC, "Answers 400 to an invalid or unsupported MCP-Protocol-Version.")
        .with_revisions(WITH_VERSION)
        .with_transports(STREAMABLE);
    NO_VERSION = Check::server("http/version-header-absent", Level::Should, VERSION_HEADER_SPEC, "Serves a request without MCP-Protocol-Version, as 2025-03-26 if it cannot tell.")
        .with_revisions(WITH_VERSION)
        .with_transports(STREAMABLE)
        .with_skip_reason("the server does not speak 2025-03-26");
    STATELESS_ONLY = Check::server("http/stateless-only", Level::Should, "basic/transports/streamable-http#earlier-streamable-http-revisions", "If it speaks no earlier revision, answers GET and DELETE with 405, and ignores session and event ids.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(STREAMABLE)
        .with_skip_reason("the server also speaks a handshake revision");
}

#[derive(Default)]
pub(crate) struct SessionsRule {
    /// The latest ids, each with the response that assigned it.
    issued_ids: VecDeque<(String, Arc<Event>)>,
    /// The latest exchange that ended a session.
    terminating_exchange: Option<(ConnectionId, Vec<Arc<Event>>)>,
    /// The server has negotiated a revision that has no version header.
    supports_headerless_revision: bool,
}

impl Rule for SessionsRule {
    fn on_server_outcome(&mut self, _: &mut Context<'_>, outcome: &Outcome) {
        let initialize_result = outcome
            .result()
            .filter(|_| outcome.method() == "initialize");
        self.supports_headerless_revision |= initialize_result
            .is_some_and(|result| result["protocolVersion"] == Revision::Mar2025.date());
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        let Some(response) = ExchangeWithHead::from_head_event(context, event) else {
            return;
        };
        if response.exchange.revision.is_stateless() {
            return judge_stateless_only(context, &response);
        }
        let is_initialize = response
            .exchange
            .calls
            .iter()
            .any(|call| call.message.method() == "initialize");
        match response.head.headers.get(header::SESSION) {
            Some(id)
                if is_initialize
                    && response.head.is_success()
                    && response.request.headers.get(header::SESSION).is_none() =>
            {
                self.judge_new_id(context, &response, id, event);
            }
            _ => self.judge_status(context, &response),
        }
    }
}

impl SessionsRule {
    fn judge_new_id(
        &mut self,
        context: &mut Context<'_>,
        response: &ExchangeWithHead<'_>,
        id: &str,
        event: &Arc<Event>,
    ) {
        let build_finding = |check, cause, message: &str| {
            response
                .build_finding(check, cause, message)
                .at_header(header::SESSION)
        };
        let is_visible = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic());
        let illegal = (!is_visible).then(|| {
            build_finding(
                &ID_CHARACTERS,
                "illegal-character",
                "the session id is not made of the characters 0x21 to 0x7E",
            )
        });
        context.judge(&ID_CHARACTERS, illegal);

        let similar = self.issued_ids.iter().find(|(earlier, _)| {
            header::strip_session_counter(earlier) == header::strip_session_counter(id)
        });
        if let Some((_, earlier)) = similar {
            context.report(
                build_finding(
                    &ID_STRENGTH,
                    "guessable",
                    "two sessions' ids are the same, but for a number at the end",
                )
                .with_evidence([earlier]),
            );
        } else if id.len() < header::MIN_SESSION_ID_LENGTH {
            context.report(build_finding(
                &ID_STRENGTH,
                "guessable",
                "the session id is too short to be hard to guess",
            ));
        } else if !self.issued_ids.is_empty() {
            context.pass(&ID_STRENGTH);
        }
        self.issued_ids.push_front((id.to_owned(), event.clone()));
        self.issued_ids.truncate(MAX_TRACKED_SESSION_IDS);
    }

    fn judge_status(&mut self, context: &mut Context<'_>, response: &ExchangeWithHead<'_>) {
        let defects = response.exchange.defects.as_slice();
        let (is_served, has_session) = (
            response.head.is_success(),
            context.connection.session.is_some(),
        );
        if defects.is_empty()
            && context
                .connection
                .session
                .as_ref()
                .is_some_and(|session| session.ended)
        {
            self.terminating_exchange =
                Some((context.connection.id, response.exchange.events.clone()));
        }
        // A server may reject an HTTP method before it validates any header.
        if !response.has_only_defects(defects)
            || (response.head.status == 405 && !defects.is_empty())
        {
            return;
        }
        let (check, allowed_statuses, request_description): (_, &[u16], _) = match defects {
            [] if response.has_method("DELETE") && has_session && is_served => {
                return context.pass(&DELETE);
            }
            [] if response.has_method("DELETE")
                && has_session
                && !response.may_have_expired(context) =>
            {
                (&DELETE, &[200, 405], "DELETE for a live session")
            }
            [HttpDefect::MissingSession] if is_served => {
                return context.skip(&MISSING, "the server does not require its session id");
            }
            [HttpDefect::MissingSession] => (&MISSING, &[400], "a request without the session id"),
            [HttpDefect::UnknownSession] if has_session => {
                (&UNKNOWN, &[404, 400], "a session id that was never issued")
            }
            [HttpDefect::EndedSession] => (&ENDED, &[404], "the id of a session that has ended"),
            [HttpDefect::BadVersion] => (&BAD_VERSION, &[400], "an unknown MCP-Protocol-Version"),
            [HttpDefect::MissingVersion] if is_served => return context.pass(&NO_VERSION),
            [HttpDefect::MissingVersion] if self.supports_headerless_revision => (
                &NO_VERSION,
                &[200],
                "a request without MCP-Protocol-Version",
            ),
            _ => return,
        };
        let cause = if is_served { "served" } else { "wrong-status" };
        let terminating_exchange = self
            .terminating_exchange
            .iter()
            .filter(|(id, _)| *id == context.connection.id && defects == [HttpDefect::EndedSession])
            .flat_map(|(_, events)| events);
        let finding =
            response.find_status_violation(allowed_statuses, check, cause, request_description);
        context.judge(
            check,
            finding.map(|finding| finding.with_evidence(terminating_exchange)),
        );
    }
}

fn judge_stateless_only(context: &mut Context<'_>, response: &ExchangeWithHead<'_>) {
    let has_header = |name| response.request.headers.get(name).is_some();
    // Either header is itself the `OtherEra` defect. Only the probe method always gets 200.
    let is_plain_probe = matches!(&response.exchange.calls[..], [call]
        if matches!(call.defects[..], [Defect::OtherEra])
            && call.message.method() == method::probe_method(call.revision));
    let finding = if response.head.is_transport_rejection() {
        return;
    } else if response.has_method("GET") || response.has_method("DELETE") {
        response.find_status_violation(
            &[405],
            &STATELESS_ONLY,
            "get-or-delete",
            &response.request.method,
        )
    } else if response.head.headers.get(header::SESSION).is_some() {
        Some(
            response
                .build_finding(
                    &STATELESS_ONLY,
                    "session-id-sent",
                    "the response carries a session id",
                )
                .at_header(header::SESSION),
        )
    } else if is_plain_probe && (has_header(header::SESSION) || has_header(header::LAST_EVENT_ID)) {
        response.find_status_violation(
            &[200],
            &STATELESS_ONLY,
            "id-not-ignored",
            "a request with a session or event id",
        )
    } else {
        return;
    };
    if finding.is_none() || context.catalog.lacks_handshake {
        context.judge(&STATELESS_ONLY, finding);
    }
}

const fn define_session_check(id: &'static str, level: Level, summary: &'static str) -> Check {
    Check::server(id, level, SESSIONS_SPEC, summary)
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_SESSIONS)
}
