//! Compares a target's behavior with the expectations of a vector.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::check::checks;
use super::pattern::{self, Difference};
use super::rules::server::describe_probe;
use super::{Check, Context, Finding, Level, Rule};
use crate::protocol::json;
use crate::protocol::jsonrpc::Kind;
use crate::tracking::{Answer, Outcome, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind, Expectation};

checks! {
    VECTOR = Check::server("vector/expectation", Level::Must, "basic/index#messages", "Answers as one of your own or recorded vectors expects.");
}

/// Used instead of a pattern to expect no response.
pub(crate) const NO_RESPONSE: &str = "silence";
/// The name of the note that marks where a vector starts.
pub(crate) const VECTOR_NOTE: &str = "vector";

const MAX_UNMATCHED_MESSAGES: usize = 256;

#[derive(Default)]
pub(super) struct Expectations {
    /// The server's requests and notifications since the start of the vector that no expectation
    /// has matched.
    unmatched: HashMap<ConnectionId, VecDeque<Arc<TrackedMessage>>>,
}

impl Rule for Expectations {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if matches!(tracked.kind(), Kind::Request | Kind::Notification)
            && let Some(unmatched) = self.unmatched.get_mut(&context.connection.id)
            && unmatched.len() < MAX_UNMATCHED_MESSAGES
        {
            unmatched.push_back(tracked.clone());
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        judge_answer(context, outcome);
    }

    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        judge_answer(context, outcome);
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        match &event.kind {
            EventKind::Note { name, .. } if name == VECTOR_NOTE => {
                drop(self.unmatched.insert(event.connection, VecDeque::new()))
            }
            EventKind::Close => drop(self.unmatched.remove(&event.connection)),
            EventKind::ExpectMessage(expectation) => {
                self.match_expected_message(context, expectation)
            }
            EventKind::Skip { check, reason } => {
                if let Some(check) = super::find_check(check) {
                    context.skip(check, reason);
                }
            }
            _ => {}
        }
    }
}

impl Expectations {
    fn match_expected_message(&mut self, context: &mut Context<'_>, expectation: &Expectation) {
        let Some(check) = super::find_check(&expectation.check) else {
            return;
        };
        let unmatched = self.unmatched.entry(context.connection.id).or_default();
        let is_match = |tracked: &Arc<TrackedMessage>| {
            expectation
                .any_of
                .iter()
                .any(|expected| pattern::matches(expected, &tracked.message.value))
        };
        if let Some(index) = unmatched.iter().position(is_match) {
            unmatched.remove(index);
            return context.pass(check);
        }
        let finding = Finding::new(
            check,
            &expectation.cause,
            "a message that was due did not come",
        )
        .with_expected(format_alternatives(expectation));
        context.report(
            finding.with_evidence(
                context
                    .connection
                    .recent_inputs
                    .iter()
                    .map(|input| &input.event),
            ),
        );
    }
}

fn judge_answer(context: &mut Context<'_>, outcome: &Outcome) {
    let Some(expectation) = &outcome.expectation else {
        return;
    };
    let Some(check) = super::find_check(&expectation.check) else {
        return;
    };
    let expects_status = expectation
        .any_of
        .iter()
        .any(|expected| expected.get("status").is_some());
    let is_inconclusive =
        !outcome.is_conclusive() && outcome.cancellation.is_none() && !expects_status;
    // For a built-in vector, a crash, hang or malformed message is already reported by another
    // check.
    let is_already_reported = !super::is_per_vector(check)
        && (context.has_finding() || is_inconclusive || is_blocked_by_client(outcome, expectation));
    let is_interim = expectation.after_input
        && outcome
            .result()
            .is_some_and(|result| result["resultType"] == "input_required");
    if is_already_reported || is_interim || matches!(outcome.answer, Answer::Abandoned) {
        return;
    }
    let answer = outcome.to_value();
    let differences: Option<Vec<_>> = expectation
        .any_of
        .iter()
        .map(|expected| compare_answer(expected, outcome, &answer))
        .collect();
    // Reports the alternative whose first difference is deepest, as the closest match.
    let closest = differences.and_then(|all| {
        all.into_iter()
            .rev()
            .max_by_key(|difference| difference.pointer.matches('/').count())
    });
    let finding = closest.map(
        |Difference {
             pointer,
             expected,
             actual: actual_value,
         }| {
            let message = match pointer.rfind('/') {
                Some(0) | None if !matches!(&*pointer, "/status") => {
                    format!(
                        "expected {}, got {}",
                        format_alternatives(expectation),
                        outcome.describe()
                    )
                }
                _ => format!("at {pointer}: expected {expected}, got {actual_value}"),
            };
            let message = match describe_probe(expectation) {
                Some(probe) => format!(
                    "{} with {probe} got {}",
                    outcome.call.describe(),
                    outcome.describe()
                ),
                None => message,
            };
            let finding = Finding::new(check, &expectation.cause, message);
            let finding = if expectation.any_of.len() > 1 {
                finding.with_expected(format_alternatives(expectation))
            } else {
                finding
            };
            match pointer.strip_prefix("/headers/") {
                Some(name) => finding.at_header(name),
                None if pointer == "/status" => finding.at_status(),
                None => finding.at_pointer(pointer),
            }
        },
    );
    context.judge(check, finding);
}

/// Whether the server first needs a capability or a URL elicitation from the client, and the vector
/// is not about that error. The answer then says nothing about what the vector varied.
fn is_blocked_by_client(outcome: &Outcome, expectation: &Expectation) -> bool {
    let mut patterns = expectation.any_of.iter();
    let code = outcome.error_code().filter(|_| outcome.requires_input());
    code.is_some_and(|code| patterns.all(|pattern| pattern["error"]["code"] != code))
}

fn compare_answer(expected: &Value, outcome: &Outcome, answer: &Value) -> Option<Difference> {
    if expected == NO_RESPONSE {
        let is_silent = matches!(outcome.answer, Answer::NoResponse | Answer::Ended);
        return (!is_silent).then(|| Difference {
            pointer: String::new(),
            expected: NO_RESPONSE.to_owned(),
            actual: outcome.describe(),
        });
    }
    // Over stdio there is no status and there are no headers, so only the rest is compared.
    let mut expected = expected.clone();
    if let Some(members) = expected
        .as_object_mut()
        .filter(|_| outcome.call.exchange.is_none())
    {
        members.retain(|key, _| key != "status" && key != "headers");
    }
    pattern::find_difference(&expected, Some(answer))
}

fn format_alternatives(expectation: &Expectation) -> String {
    let alternatives: Vec<_> = expectation
        .any_of
        .iter()
        .map(json::format_truncated)
        .collect();
    alternatives.join(" or ")
}
