//! The checks across a client's requests: ids, progress tokens, cancellations and cursors.

use std::sync::Arc;

use foldhash::HashMap;

use super::id_set::IdSet;
use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::{Id, Kind};
use crate::protocol::{Role, meta};
use crate::tracking::{Defect, Outcome, TrackedMessage};
use crate::transcript::import::NOT_CAPTURED;
use crate::transcript::{Event, EventKind};

checks! {
    REQUEST_ID = Check::client("client/request-id", Must, "basic/index#requests", "Uses no id twice in a session, nor while its request is open.");
    PROGRESS_TOKEN = Check::client("client/progress-token", Must, "basic/patterns/progress#progress-flow", "No two open requests share a progress token.")
        .with_handshake_spec("basic/utilities/progress#progress-flow")
        .with_skip_reason("the client asked for no progress");
    CANCEL_TARGET = Check::client("client/cancel-target", Must, "basic/patterns/cancellation#behavior-requirements", "Cancels only requests that it made, and never initialize.")
        .with_handshake_spec("basic/utilities/cancellation#behavior-requirements")
        .with_skip_reason("the client sent no cancellation");
    CURSOR = Check::client("client/cursor", Must, "server/utilities/pagination#implementation-guidelines", "Sends a cursor back unchanged, and only in the session that gave it.")
        .with_skip_reason("the client asked for no second page");
}

/// The maximum number of tracked ids and cursors, to bound memory.
const MAX_TRACKED_ENTRIES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct RequestsRule {
    /// Every id that was sent, with whether its latest request was `initialize`.
    sent_ids: HashMap<Id, bool>,
    /// Whether the client's first request was observed, so that all request ids are known.
    saw_first_request: bool,
    /// The ids that the server has answered in this session.
    answered_ids: IdSet,
    /// For each list method, the valid cursors and the session that each belongs to.
    cursors: HashMap<&'static str, HashMap<String, u32>>,
    /// For each list method, the latest page that had a cursor.
    latest_page: HashMap<&'static str, Arc<TrackedMessage>>,
    session_index: u32,
}

impl Rule for RequestsRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let method = tracked.message.method();
        if method == "notifications/cancelled" {
            return self.judge_cancellation(context, tracked);
        }
        let Some(id) = tracked
            .message
            .id()
            .filter(|_| tracked.kind() == Kind::Request)
        else {
            return;
        };
        if method == "initialize" {
            self.answered_ids = IdSet::default();
            self.session_index += 1;
        }
        self.saw_first_request |=
            self.sent_ids.is_empty() && matches!(method, "initialize" | "server/discover");
        self.judge_id(context, tracked, &id);
        match self.sent_ids.len() < MAX_TRACKED_ENTRIES {
            true => self.sent_ids.extend([(id, method == "initialize")]),
            false => self.saw_first_request = false,
        }
        judge_progress_token(context, tracked);
        self.judge_cursor(context, tracked);
    }

    fn on_server_outcome(&mut self, _context: &mut Context<'_>, outcome: &Outcome) {
        let is_answered = outcome.reply().is_some() && !has_http_error(outcome);
        if is_answered
            && !outcome.call.revision.is_stateless()
            && let Some(id) = outcome.call.message.id()
        {
            self.answered_ids.insert(id);
        }
    }

    /// An uncaptured message may have held an id or a cursor.
    fn on_event(&mut self, _context: &mut Context<'_>, event: &Arc<Event>) {
        if matches!(&event.kind, EventKind::Note { name, .. } if name == NOT_CAPTURED) {
            self.saw_first_request = false;
            self.latest_page.clear();
        }
    }

    /// Also records the cursor of a duplicate response, because the client may have ignored a
    /// malformed first one.
    fn on_server_message(&mut self, _context: &mut Context<'_>, reply: &Arc<TrackedMessage>) {
        if let Some((method, cursor)) = reply
            .call()
            .and_then(|call| call.method)
            .zip(reply.message.value["result"]["nextCursor"].as_str())
        {
            let known = self.cursors.entry(method.name).or_default();
            if known.len() >= MAX_TRACKED_ENTRIES {
                return drop(self.latest_page.remove(method.name));
            }
            known.insert(cursor.to_owned(), self.session_index);
            self.latest_page.insert(method.name, reply.clone());
        }
    }
}

impl RequestsRule {
    fn judge_id(&self, context: &mut Context<'_>, tracked: &TrackedMessage, id: &Id) {
        let has_reused_id = tracked
            .defects
            .iter()
            .any(|defect| matches!(defect, Defect::ReusedId));
        // A pending request of the other era was a probe that the client has abandoned.
        let is_duplicate = |open: &&Outcome| {
            open.call.message.id().as_ref() == Some(id)
                && open.call.revision.era() == tracked.revision.era()
        };
        let duplicate = has_reused_id
            .then(|| find_earlier_pending_calls(context, tracked).find(is_duplicate))
            .flatten();
        let finding = match duplicate {
            Some(open) => Some(
                Finding::new(
                    &REQUEST_ID,
                    "open",
                    format!("the id {id} is that of a request which is still open"),
                )
                .with_evidence([&open.call.event]),
            ),
            None if self.answered_ids.contains(id) && !tracked.revision.is_stateless() => {
                Some(Finding::new(
                    &REQUEST_ID,
                    "used",
                    format!("the id {id} was used before in this session"),
                ))
            }
            None => None,
        };
        context.judge(
            &REQUEST_ID,
            finding.map(|finding| finding.at_pointer("/id")),
        );
    }

    fn judge_cancellation(&self, context: &mut Context<'_>, tracked: &TrackedMessage) {
        let Some(id) = Id::from_value(&tracked.message.params()["requestId"]) else {
            return;
        };
        let finding = match self.sent_ids.get(&id) {
            Some(true) => Some(Finding::new(
                &CANCEL_TARGET,
                "initialize",
                "cancelled initialize",
            )),
            Some(false) => None,
            None if self.saw_first_request => Some(Finding::new(
                &CANCEL_TARGET,
                "unknown",
                format!("cancelled {id}, which is none of its requests"),
            )),
            None => return,
        };
        context.judge(
            &CANCEL_TARGET,
            finding.map(|finding| finding.at_pointer("/params/requestId")),
        );
    }

    fn judge_cursor(&mut self, context: &mut Context<'_>, tracked: &TrackedMessage) {
        let list = tracked.method.filter(|method| method.list.is_some());
        let Some((list, cursor)) = list.zip(tracked.message.params()["cursor"].as_str()) else {
            return;
        };
        let known = self.cursors.entry(list.name).or_default();
        let finding = match (known.get(cursor), self.latest_page.get(list.name)) {
            (Some(&session), _) if session != self.session_index => Some(Finding::new(
                &CURSOR,
                "other-session",
                "sent a cursor from an earlier session",
            )),
            (Some(_), Some(_)) => None,
            (None, Some(page)) => Some(
                Finding::new(
                    &CURSOR,
                    "changed",
                    "sent a cursor that the server did not give",
                )
                .with_evidence([&page.event]),
            ),
            // The cursor may have been issued before the recording began.
            (_, None) => {
                let has_capacity = known.len() < MAX_TRACKED_ENTRIES;
                return known.extend(has_capacity.then(|| (cursor.to_owned(), self.session_index)));
            }
        };
        context.judge(
            &CURSOR,
            finding.map(|finding| finding.at_pointer("/params/cursor")),
        );
    }
}

fn judge_progress_token(context: &mut Context<'_>, tracked: &TrackedMessage) {
    let get_token = |tracked: &TrackedMessage| {
        tracked
            .message
            .meta(meta::PROGRESS_TOKEN)
            .and_then(Id::from_value)
    };
    let Some(token) = get_token(tracked) else {
        return;
    };
    let conflicting_call = find_earlier_pending_calls(context, tracked)
        .find(|open| get_token(&open.call).as_ref() == Some(&token));
    let finding = conflicting_call.map(|open| {
        Finding::new(
            &PROGRESS_TOKEN,
            "shared",
            format!("the progress token {token} is that of another open request"),
        )
        .at_pointer("/params/_meta/progressToken")
        .with_evidence([&open.call.event])
    });
    context.judge(&PROGRESS_TOKEN, finding);
}

fn find_earlier_pending_calls<'a>(
    context: &Context<'a>,
    tracked: &TrackedMessage,
) -> impl Iterator<Item = &'a Outcome> + use<'a> {
    let serial = tracked.serial;
    let is_active = move |open: &&Outcome| {
        open.call.serial < serial && open.cancellation.is_none() && !has_http_error(open)
    };
    context
        .pending_calls(Role::Client)
        .filter(|open| open.call.kind() == Kind::Request)
        .filter(is_active)
}

/// A request that got an HTTP error may be resent unchanged, for example with a token.
fn has_http_error(outcome: &Outcome) -> bool {
    outcome.http_head().is_some_and(|head| !head.is_success())
}
