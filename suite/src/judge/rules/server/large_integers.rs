//! Request ids and progress tokens beyond 2^53-1. They are legal, but RFC 8259, section 6, promises
//! no interoperability for them, so dropping, refusing or rounding one is a single warning.

use std::sync::Arc;

use super::jsonrpc::REPLY_ID;
use super::liveness::ANSWERS_REQUESTS;
use super::rejection::VALID_REQUEST;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Role, code, json, meta, method};
use crate::tracking::is_large_integer;
use crate::tracking::{Answer, Defect, Outcome, TrackedMessage};

pub(super) static CHECKS: &[&Check] = &[];

/// The cause for a request that was dropped or refused.
pub(super) const CAUSE: &str = "large id";
/// The cause for an id or a token that was echoed with another value.
const ROUNDED_CAUSE: &str = "changed";
const EXPECTED: &str = "the same integer in a reply, although RFC 8259, section 6, does not guarantee interoperability beyond 2^53-1";

#[derive(Default)]
pub(super) struct LargeIntegers;

impl Rule for LargeIntegers {
    fn on_server_message(&mut self, context: &mut Context<'_>, sent: &Arc<TrackedMessage>) {
        if sent.message.method() != "notifications/progress" {
            return;
        }
        let echoed = &sent.message.params()[meta::PROGRESS_TOKEN];
        if !is_large_integer(echoed) {
            return;
        }
        let candidates: Vec<_> = context
            .pending_calls(Role::Client)
            .filter_map(|open| Some((open.call.message.meta(meta::PROGRESS_TOKEN)?, &open.call)))
            .filter(|(token, _)| token.as_f64() == echoed.as_f64())
            .collect();
        if let [(token, call)] = candidates[..]
            && !json::json_eq(token, echoed)
        {
            let message =
                format!("progress token {token}, which exceeds 2^53-1, was echoed as {echoed}");
            let finding = Finding::new(&REPLY_ID, ROUNDED_CAUSE, message);
            report_warning(
                context,
                finding
                    .with_evidence([&call.event])
                    .at_pointer("/params/progressToken"),
            );
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(Defect::LargeInteger) = outcome.sole_defect() else {
            return;
        };
        let Some((member, value)) = outcome.call.find_large_integer() else {
            return;
        };
        let create_finding = |check, cause, reaction: &str| {
            let message =
                format!("a request with {member} {value}, which exceeds 2^53-1, got {reaction}");
            Finding::new(check, cause, message)
        };
        let finding = match &outcome.answer {
            Answer::Reply(_) if is_refusal(outcome) => {
                create_finding(&VALID_REQUEST, CAUSE, &outcome.describe()).at_pointer("/error")
            }
            Answer::Reply(reply) => {
                let echoed = reply.message.raw_id();
                if member != "id" || json::json_eq(value, echoed) {
                    return;
                }
                let reaction = format!("a reply with id {}", json::format_truncated(echoed));
                create_finding(&REPLY_ID, ROUNDED_CAUSE, &reaction).at_pointer("/id")
            }
            Answer::NoResponse if !expects_immediate_reply(&outcome.call) => return,
            _ => create_finding(&ANSWERS_REQUESTS, CAUSE, &outcome.describe()),
        };
        report_warning(context, finding);
    }
}

/// Whether `call` needs no work, so that a reply to a later request proves that it was dropped.
pub(super) fn expects_immediate_reply(call: &TrackedMessage) -> bool {
    call.message.method() == method::probe_method(call.revision)
}

/// Whether an error is about the envelope, and not an ordinary failure of the method.
fn is_refusal(outcome: &Outcome) -> bool {
    let Some(reply) = outcome.reply().filter(|reply| reply.message.is_error()) else {
        return false;
    };
    let is_unknown_method = reply.message.error_code() == Some(code::METHOD_NOT_FOUND);
    (expects_immediate_reply(&outcome.call) && !is_unknown_method)
        || reply.message.id().is_none()
        || outcome.error_code() == Some(code::PARSE_ERROR)
}

fn report_warning(context: &mut Context<'_>, finding: Finding) {
    context.report(finding.with_expected(EXPECTED).into_warning());
}
