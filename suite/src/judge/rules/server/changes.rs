//! Checks that list changes are announced, and that a session gets resource updates only when
//! subscribed.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::judge::Level::Should;
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, Transport, json};
use crate::tracking::{Connection, Outcome, TrackedMessage};
use crate::transcript::Event;

checks! {
    LIST_CHANGED = Check::server("subscriptions/list-changed", Should, "server/tools#list-changed-notification", "Announces a change to a list for which it declares listChanged.")
        .with_skip_reason("no list was seen to change");
    UPDATES = Check::server("subscriptions/resource-updates", Should, "server/resources#subscriptions", "Sends a session updates only for the resources that it is subscribed to.")
        .with_revisions(Revisions::HANDSHAKE).with_skip_reason("the server announced no update");
}

/// The maximum delay between a change and its notification.
const MAX_DELAY_MICROSECONDS: u64 = 250_000;
const MAX_URIS: usize = 1024;

pub(super) type ChangesRule = PerConnection<ChangeState>;

#[derive(Default)]
pub(super) struct ChangeState {
    /// For each URI, the response that ended the subscription, if it has ended.
    subscribed: HashMap<String, Option<Arc<TrackedMessage>>>,
    /// Keyed by feature.
    lists: HashMap<&'static str, FirstPage>,
    /// Changes whose notification may still arrive, each with its feature and the time it was
    /// observed.
    unannounced: Vec<(&'static str, u64, Finding)>,
    announced: HashSet<String>,
}

struct FirstPage {
    keys: HashSet<String>,
    reply: Arc<TrackedMessage>,
}

impl Rule for ChangeState {
    fn on_client_message(&mut self, _: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if let ("resources/subscribe", Some(uri)) = (
            tracked.message.method(),
            tracked.message.params()["uri"].as_str(),
        ) && self.subscribed.len() < MAX_URIS
        {
            self.subscribed.insert(uri.to_owned(), None);
        }
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let Some(name) = tracked
            .message
            .method()
            .strip_prefix("notifications/")
            .filter(|_| tracked.is_valid() && !tracked.revision.is_stateless())
        else {
            return;
        };
        if let Some(feature) = name.strip_suffix("/list_changed") {
            self.announced.insert(feature.to_owned());
            self.unannounced.retain(|(changed, ..)| *changed != feature);
            context.pass(&LIST_CHANGED);
        } else if name == "resources/updated"
            && self.subscribed.len() < MAX_URIS
            && !context.connection.joined_late
        {
            self.judge_update(context, tracked);
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(reply) = outcome.reply().filter(|reply| {
            outcome.was_valid() && reply.result().is_some() && !reply.revision.is_stateless()
        }) else {
            return;
        };
        let params = outcome.call.message.params();
        if outcome.method() == "resources/unsubscribe" {
            let is_renewed = context
                .pending_calls(outcome.call.from)
                .any(|open| open.method() == "resources/subscribe");
            if let Some(end) = params["uri"]
                .as_str()
                .filter(|_| !is_renewed)
                .and_then(|uri| self.subscribed.get_mut(uri))
            {
                *end = Some(reply.clone());
            }
        } else if params.get("cursor").is_none() {
            self.compare_list(context, outcome, reply);
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        for (.., finding) in self.unannounced.extract_if(.., |(_, observed_at, _)| {
            *observed_at + MAX_DELAY_MICROSECONDS < event.at
        }) {
            context.report(finding);
        }
    }
}

impl ChangeState {
    fn judge_update(&self, context: &mut Context<'_>, update: &TrackedMessage) {
        let uri = update.message.params()["uri"].as_str().unwrap_or_default();
        let related = || {
            self.subscribed
                .iter()
                .filter(|(subscribed_uri, _)| is_related_uri(subscribed_uri, uri))
                .map(|(_, end)| end)
        };
        if related().any(|end| {
            end.as_ref()
                .is_none_or(|end| update.event.at <= end.event.at + MAX_DELAY_MICROSECONDS)
        }) {
            return context.pass(&UPDATES);
        }
        let end = related().flatten().next();
        let (cause, when) = if end.is_some() {
            ("unsubscribed", "no longer")
        } else {
            ("never-subscribed", "not")
        };
        let finding = Finding::new(
            &UPDATES,
            cause,
            format!(
                "an update came for {}, to which the client is {when} subscribed",
                json::truncate_preview(uri)
            ),
        );
        let unsubscription = end
            .into_iter()
            .flat_map(|end| end.call().into_iter().chain([end]));
        context.report(
            finding
                .with_evidence(unsubscription.map(|tracked| &tracked.event))
                .at_pointer("/params/uri"),
        );
    }

    fn compare_list(
        &mut self,
        context: &Context<'_>,
        outcome: &Outcome,
        reply: &Arc<TrackedMessage>,
    ) {
        let Some((name, list)) = outcome
            .call
            .method
            .and_then(|method| Some((method.name, method.list?)))
        else {
            return;
        };
        let Some(feature) = name
            .strip_suffix("/list")
            .filter(|feature| context.catalog.declares(&format!("/{feature}/listChanged")))
        else {
            return;
        };
        let items = json::items(&reply.message.value["result"][list.items]);
        let keys: HashSet<_> = items
            .iter()
            .filter_map(|item| Some(item[list.key].as_str()?.to_owned()))
            .collect();
        let previous = self
            .lists
            .remove(feature)
            .filter(|previous| has_listened_since(context.connection, &previous.reply));
        // Two first pages of equal length may be parts of the same list in a different order.
        if let Some(previous) = previous.filter(|previous| {
            previous.keys.len() != keys.len() && !self.announced.contains(feature)
        }) {
            let finding = Finding::new(
                &LIST_CHANGED,
                feature,
                format!("{name} changed, but no notifications/{feature}/list_changed came"),
            );
            self.unannounced.push((
                feature,
                context.now(),
                finding.with_evidence([&previous.reply.event, &reply.event]),
            ));
        }
        self.lists.insert(
            feature,
            FirstPage {
                keys,
                reply: reply.clone(),
            },
        );
    }
}

/// Whether the URI `candidate` is `requested`, a sub-resource of it, or an equivalent spelling.
pub(super) fn is_related_uri(requested: &str, candidate: &str) -> bool {
    let normalize = |uri: &str| {
        url::Url::parse(uri)
            .map_or_else(|_| uri.to_owned(), String::from)
            .to_lowercase()
    };
    let is_name_character = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let (requested, candidate) = (normalize(requested), normalize(candidate));
    let rest = candidate.strip_prefix(requested.trim_end_matches('/'));
    rest.is_some_and(|rest| !rest.starts_with(is_name_character))
}

/// Whether the server has had a channel for notifications continuously since the message `since`.
fn has_listened_since(connection: &Connection, since: &TrackedMessage) -> bool {
    let mut streams = connection.exchanges.values().filter(|open| {
        open.request()
            .is_some_and(|request| request.method == "GET")
    });
    connection.transport() != Transport::Http
        || streams.any(|open| {
            open.head().is_some_and(|head| head.is_success())
                && open
                    .head_event()
                    .is_some_and(|head| head.at <= since.event.at)
        })
}
