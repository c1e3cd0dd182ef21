//! `subscriptions/listen`: its acknowledgment, its filter, its id and its end.

mod teardown;

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;

use self::teardown::Teardown;
use super::changes::is_related_uri;
use super::{headers, versioning};
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::method::{LIST_FILTERS, RESOURCE_FILTER};
use crate::protocol::{Revisions, Transport, code, header, json, meta};
use crate::tracking::{Answer, Defect, HttpDefect, Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind};

const STATELESS: Revisions = Revisions::STATELESS;
const SKIP_REASON: &str = "the server acknowledged no subscription";

checks! {
    ACKNOWLEDGED = Check::server("subscriptions/acknowledged", Must, "basic/patterns/subscriptions#acknowledgment", "Acknowledges a subscription before it sends anything else for it.")
        .with_revisions(STATELESS).with_skip_reason("the server offers no subscriptions");
    SUBSET = Check::server("subscriptions/acknowledged-subset", Should, "basic/patterns/subscriptions#acknowledgment", "Acknowledges nothing that was not asked for, or that it does not have.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
    ID = Check::server("subscriptions/id", Must, "basic/index#meta", "Marks each message of a subscription with the id of the listen request.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
    FILTER = Check::server("subscriptions/filter", Must, "basic/patterns/subscriptions#opening-a-stream", "Sends only the kinds of notification that a subscription asked for.")
        .with_revisions(STATELESS).with_skip_reason("the server announced no change");
    CANCELLED = Check::server("subscriptions/cancelled", Should, "basic/patterns/subscriptions#cancellation", "Sends nothing more for a subscription that has been cancelled or ended.")
        .with_revisions(STATELESS).with_transports(&[Transport::Stdio]).with_skip_reason("the server announced no change after a subscription was cancelled");
    GRACEFUL_END = Check::server("subscriptions/graceful-end", Should, "basic/patterns/subscriptions#graceful-closure", "Keeps a subscription open, or ends it with a response and, over stdio, a cancellation.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
}

const ACKNOWLEDGMENT: &str = "notifications/subscriptions/acknowledged";
const CANCELLATION: &str = "notifications/cancelled";
const UPDATED: &str = "notifications/resources/updated";
const MAX_TRACKED_SUBSCRIPTIONS: usize = 256;

pub(super) type SubscriptionsRule = PerConnection<ConnectionState>;

#[derive(Default)]
pub(super) struct ConnectionState {
    subscriptions: VecDeque<Subscription>,
    is_incomplete: bool,
    /// Until it has served a stateless request, a process may treat the client as a handshake-era
    /// client.
    is_stateless: bool,
}

struct Subscription {
    call: Arc<TrackedMessage>,
    has_started: bool,
    /// The client's cancellation.
    cancellation: Option<Arc<TrackedMessage>>,
    teardown: Teardown,
    /// It has been answered, or the server has had time to act on the cancellation.
    has_ended: bool,
}

impl Rule for ConnectionState {
    fn on_client_message(&mut self, _: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.message.method() == "subscriptions/listen" {
            if self.subscriptions.len() == MAX_TRACKED_SUBSCRIPTIONS {
                self.is_incomplete = self.subscriptions.pop_front().is_some();
            }
            self.subscriptions.push_back(Subscription {
                call: tracked.clone(),
                has_started: false,
                cancellation: None,
                teardown: Teardown::default(),
                has_ended: false,
            });
        }
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if !tracked.revision.is_stateless() || tracked.is_era_ambiguous() {
            return;
        }
        self.is_incomplete |= context.connection.joined_late;
        self.is_stateless |= tracked.result().is_some();
        if tracked.kind() == Kind::Notification && tracked.method.is_some() {
            self.judge_notification(context, tracked);
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if let Some(subscription) = self
            .subscriptions
            .iter_mut()
            .filter(|_| outcome.method() == "subscriptions/listen")
            .find(|candidate| candidate.call.serial == outcome.call.serial)
        {
            subscription.judge_outcome(context, outcome);
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        if matches!(event.kind, EventKind::Quiet | EventKind::Exit { .. }) {
            for subscription in &mut self.subscriptions {
                subscription.judge_teardown(context);
            }
        }
    }
}

impl ConnectionState {
    fn judge_notification(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let name = tracked.message.method();
        let is_change = name == UPDATED || LIST_FILTERS.iter().any(|(_, change)| *change == name);
        let needs_subscription = is_change || name == ACKNOWLEDGMENT;
        let Some(index) = self.find_subscription(tracked, needs_subscription) else {
            let is_decidable =
                tracked.call().is_some() || (self.is_stateless && !self.is_incomplete);
            if needs_subscription && is_decidable && !context.has_finding() {
                let finding = Finding::new(
                    &FILTER,
                    "unsubscribed",
                    format!("the server sent {name} outside any subscription"),
                );
                context.report(finding.at_pointer("/method"));
            }
            return;
        };
        let is_cancelled_match = |other: &Subscription| {
            other.has_ended && other.cancellation.is_some() && other.matches_filter(tracked)
        };
        if is_change && self.subscriptions.iter().any(is_cancelled_match) {
            context.pass(&CANCELLED);
        }
        let subscription = &mut self.subscriptions[index];
        if subscription.call.is_valid() {
            subscription.judge_message(context, tracked, is_change);
        } else if let Some(finding) =
            find_missing_validation(&subscription.call).filter(|_| name == ACKNOWLEDGMENT)
        {
            context.report(finding.with_evidence([&subscription.call.event]));
        }
    }

    /// Returns the index of the subscription that `tracked` belongs to: by its stream, by its id,
    /// or else the most likely one.
    fn find_subscription(
        &self,
        tracked: &TrackedMessage,
        needs_subscription: bool,
    ) -> Option<usize> {
        let find_latest = |predicate: &dyn Fn(&Subscription) -> bool| {
            self.subscriptions.iter().rposition(predicate)
        };
        if let Some(stream_call) = tracked.call() {
            return find_latest(&|subscription| subscription.call.serial == stream_call.serial);
        }
        let is_likely = |subscription: &Subscription| match tracked.message.method() {
            ACKNOWLEDGMENT => !subscription.has_started,
            _ => subscription.matches_filter(tracked),
        };
        let tag = match tracked.message.method() {
            CANCELLATION => tracked.message.params().get("requestId"),
            _ => tracked.message.meta(meta::SUBSCRIPTION_ID),
        };
        let tagged = find_latest(&|subscription| subscription.has_id(tag));
        tagged.or_else(|| {
            find_latest(&|subscription| {
                needs_subscription
                    && !self.is_incomplete
                    && !subscription.has_ended
                    && is_likely(subscription)
            })
        })
    }
}

impl Subscription {
    fn judge_message(
        &mut self,
        context: &mut Context<'_>,
        tracked: &Arc<TrackedMessage>,
        is_change: bool,
    ) {
        let name = tracked.message.method();
        if matches!(name, "notifications/progress" | "notifications/message") {
            return context.report(
                self.build_finding(
                    &FILTER,
                    name,
                    format!("{name}, which belongs to a request, came on a subscription"),
                )
                .at_pointer("/method"),
            );
        }
        if name == CANCELLATION {
            self.teardown.server_cancellation = Some(tracked.clone());
            return;
        }
        if !context.has_finding() {
            context.judge(
                &ID,
                self.find_id_violation(tracked.message.meta(meta::SUBSCRIPTION_ID), "/params"),
            );
        }
        if !std::mem::replace(&mut self.has_started, true) {
            let early = || {
                self.build_finding(
                    &ACKNOWLEDGED,
                    "not-first",
                    format!("{name} came before the acknowledgment"),
                )
                .at_pointer("/method")
            };
            context.judge(&ACKNOWLEDGED, (name != ACKNOWLEDGMENT).then(early));
        }
        if name == ACKNOWLEDGMENT {
            context.judge(
                &SUBSET,
                self.find_excess_filter(context, &tracked.message.params()["notifications"]),
            );
        } else if let Some(end) = self
            .cancellation
            .as_ref()
            .or(self.teardown.response.as_ref())
            .filter(|_| self.has_ended)
        {
            let message = format!("{name} came for a subscription that had ended");
            context.report(
                self.build_finding(&CANCELLED, "continues", message)
                    .with_evidence([&end.event])
                    .at_pointer("/method"),
            );
        } else if is_change {
            // An update may be for a sub-resource, whose URI is unpredictable.
            let may_be_part = name == UPDATED && !self.uris().is_empty();
            let unrequested = || {
                self.build_finding(
                    &FILTER,
                    name,
                    format!("a subscription got a {name} that it did not ask for"),
                )
                .at_pointer("/method")
                .warn_if(may_be_part)
            };
            context.judge(&FILTER, (!self.matches_filter(tracked)).then(unrequested));
        }
    }

    fn judge_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.has_ended = true;
        self.cancellation = outcome.cancellation.clone();
        self.teardown.response = outcome.reply().cloned();
        self.teardown.was_aborted = matches!(outcome.answer, Answer::Ended | Answer::ProcessExited);
        // A transport error may come from a proxy or the network, and is not the server's teardown.
        self.teardown.was_aborted &= !outcome.was_aborted();
        if !self.call.is_valid() || outcome.is_uncertain {
            return;
        }
        match (&outcome.answer, outcome.result()) {
            (_, Some(_)) if !self.has_started => context.report(
                self.build_finding(
                    &ACKNOWLEDGED,
                    "missing",
                    "a subscription was answered but never acknowledged",
                )
                .at_pointer("/result"),
            ),
            (_, Some(result)) => {
                // A missing id is reported by the schema check.
                let tag = result["_meta"].get(meta::SUBSCRIPTION_ID);
                context.judge(
                    &ID,
                    tag.and_then(|_| self.find_id_violation(tag, "/result")),
                );
            }
            (Answer::Reply(_), None)
                if outcome.error_code() == Some(code::METHOD_NOT_FOUND)
                    && declares_change_notifications(context) =>
            {
                let message = "the server declares change notifications, but does not know subscriptions/listen, the only way to get them";
                context.report(
                    self.build_finding(&ACKNOWLEDGED, "unknown-method", message)
                        .at_pointer("/error")
                        .into_warning(),
                );
            }
            _ => {}
        }
        // Over stdio, the second message of the teardown may still arrive.
        if context.connection.transport() != Transport::Stdio {
            self.judge_teardown(context);
        }
    }

    fn judge_teardown(&mut self, context: &mut Context<'_>) {
        if self.has_started && (self.has_ended || self.teardown.server_cancellation.is_some()) {
            self.teardown
                .judge_once(context, &self.call, self.cancellation.as_deref());
        }
    }

    fn find_id_violation(&self, tag: Option<&Value>, parent: &str) -> Option<Finding> {
        let (cause, message) = match tag {
            _ if self.has_id(tag) => return None,
            None => (
                "missing",
                "a message of a subscription has no subscriptionId".to_owned(),
            ),
            Some(tag) => (
                "wrong",
                format!(
                    "a message of a subscription has the subscriptionId {}",
                    json::format_truncated(tag)
                ),
            ),
        };
        let finding = self
            .build_finding(&ID, cause, message)
            .with_expected(json::format_truncated(&self.call.message.value["id"]));
        Some(finding.at_pointer(format!(
            "{parent}/_meta/{}",
            json::escape_pointer_token(meta::SUBSCRIPTION_ID)
        )))
    }

    /// Returns a finding if `acknowledged` exceeds the request's filter or the server's features.
    fn find_excess_filter(&self, context: &Context<'_>, acknowledged: &Value) -> Option<Finding> {
        let uris = json::items(&acknowledged[RESOURCE_FILTER]);
        let has_extra_uri = !uris.iter().all(|uri| self.covers_uri(uri));
        let flags = LIST_FILTERS
            .iter()
            .filter(|(flag, _)| acknowledged[flag] == true)
            .map(|&(flag, change)| (flag, change, self.filter()[flag] != true));
        let updates = (!uris.is_empty()).then_some((RESOURCE_FILTER, UPDATED, has_extra_uri));
        flags.chain(updates).find_map(|(member, change, is_extra)| {
            let feature = change.split('/').nth(1)?;
            // A feature that is served but not declared has a check of its own.
            let is_absent = context.catalog.capabilities.is_some()
                && !context.catalog.declares(&format!("/{feature}"))
                && context
                    .catalog
                    .listing(&format!("{feature}/list"))
                    .is_none();
            let (cause, problem) = match (is_extra, is_absent) {
                (true, _) => ("unrequested", "goes beyond what was asked for".to_owned()),
                (_, true) => (
                    "unsupported",
                    format!("is for {feature}, which the server does not have"),
                ),
                _ => return None,
            };
            let finding = self.build_finding(
                &SUBSET,
                cause,
                format!("the acknowledgment's {member} {problem}"),
            );
            Some(finding.at_pointer(format!("/params/notifications/{member}")))
        })
    }

    fn matches_filter(&self, change: &TrackedMessage) -> bool {
        let name = change.message.method();
        LIST_FILTERS
            .iter()
            .any(|(flag, method_name)| *method_name == name && self.filter()[flag] == true)
            || (name == UPDATED && self.covers_uri(&change.message.params()["uri"]))
    }

    fn covers_uri(&self, uri: &Value) -> bool {
        let mut watched = self.uris().iter().filter_map(Value::as_str);
        uri.as_str()
            .is_some_and(|uri| watched.any(|watched| is_related_uri(watched, uri)))
    }

    fn has_id(&self, tag: Option<&Value>) -> bool {
        tag.is_some_and(|tag| json::json_eq(tag, &self.call.message.value["id"]))
    }

    fn filter(&self) -> &Value {
        &self.call.message.params()["notifications"]
    }

    fn uris(&self) -> &[Value] {
        json::items(&self.filter()[RESOURCE_FILTER])
    }

    fn build_finding(
        &self,
        check: &'static Check,
        cause: &str,
        message: impl Into<String>,
    ) -> Finding {
        Finding::new(check, cause, message).with_evidence([&self.call.event])
    }
}

fn declares_change_notifications(context: &Context<'_>) -> bool {
    let pointers = [
        "/tools/listChanged",
        "/prompts/listChanged",
        "/resources/listChanged",
        "/resources/subscribe",
    ];
    pointers
        .iter()
        .any(|pointer| context.catalog.declares(pointer))
}

/// Returns a finding for a request that required an error but opened a subscription. It may never
/// get the response that the checks for such errors wait for.
fn find_missing_validation(call: &TrackedMessage) -> Option<Finding> {
    let (check, code) = match call.sole_defect()? {
        Defect::UnsupportedVersion => (&versioning::UNSUPPORTED, code::UNSUPPORTED_VERSION),
        Defect::MissingMeta(_) => (&versioning::REQUIRED_META, code::INVALID_PARAMS),
        Defect::Http(HttpDefect::HeaderMismatch(mismatch)) if mismatch.name == header::METHOD => {
            (&headers::METHOD, code::HEADER_MISMATCH)
        }
        _ => return None,
    };
    let message = format!("{} was acknowledged", call.describe());
    Some(Finding::new(check, "accepted", message).with_expected(format!("error {code}")))
}
