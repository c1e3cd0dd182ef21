//! Paginated lists: their cursors, their items, and their stability.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::require_error;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, code, json, meta, method};
use crate::tracking::{Defect, Outcome, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind};

const GUIDELINES_SPEC: &str = "server/utilities/pagination#implementation-guidelines";

checks! {
    INVALID_CURSOR = Check::server("pagination/invalid-cursor", Should, "server/utilities/pagination#error-handling", "Meets a cursor that it never issued with -32602.");
    CURSORS = Check::server("pagination/cursors", Should, GUIDELINES_SPEC, "Accepts its own cursors, again and, if stateless, on any connection. They lead on to the end of the list.")
        .with_skip_reason("no list has a second page");
    UNIQUE_ITEMS = Check::server("pagination/unique-items", Should, "server/tools#tool", "Lists each tool, prompt, resource and template once.")
        .with_skip_reason("the server lists nothing");
    PAGE_SCOPE = Check::server("caching/same-scope", Must, "server/utilities/caching#interaction-with-pagination", "Gives every page of a list the same cacheScope.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("no list has a second page");
    SAME_LISTS = Check::server("stateless/same-lists", Must, "server/tools#capabilities", "Lists the same tools, prompts and resources on any connection, before and after other requests.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("the server lists nothing");
    STABLE_ORDER = Check::server("tools/stable-order", Should, "server/tools#capabilities", "Lists the same tools in the same order.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("the server lists fewer than two tools");
}

#[derive(Default)]
pub(super) struct ListsRule {
    traversals: HashMap<(ConnectionId, &'static str), Traversal>,
    /// For each list method, the last complete traversal of a stateless server that the harness
    /// connects to.
    completed: HashMap<&'static str, Traversal>,
    /// The number of calls that may have changed the server's data, and therefore its resources.
    write_count: u64,
    /// The reply to each connection's latest call, if that call had a cursor.
    last_pages: HashMap<ConnectionId, Arc<TrackedMessage>>,
}

/// One traversal of a list, starting at its first page.
#[derive(Default)]
struct Traversal {
    keys: Vec<String>,
    key_set: HashSet<String>,
    cursors: HashSet<u64>,
    next_cursor: Value,
    scope: Value,
    /// The request and reply of the latest page.
    events: Vec<Arc<Event>>,
    /// The capabilities and credentials of the first request, on which a list may depend.
    requester: (Value, Option<String>),
    /// The number of preceding writes and, if nonzero, the connection, because processes need not
    /// share data.
    data_version: (u64, Option<ConnectionId>),
}

impl Rule for ListsRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if let Some(tool) = tracked
            .subject()
            .filter(|_| tracked.message.method() == "tools/call")
            .and_then(|name| context.catalog.find_tool(name))
        {
            let hints = json::member(&tool.definition, "annotations");
            self.write_count += u64::from(json::member(hints, "readOnlyHint") != true);
            if tool.changes_lists() {
                self.completed.clear();
            }
        }
    }

    /// If a list changes during a traversal, its pages may overlap and its cursors may expire.
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.message.method().ends_with("/list_changed") {
            self.discard_traversals(context.connection.id);
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let last_page = self.last_pages.remove(&context.connection.id);
        let Some((method, list)) = outcome
            .call
            .method
            .and_then(|method| Some((method.name, method.list?)))
        else {
            return;
        };
        if matches!(outcome.sole_defect(), Some(Defect::UnknownCursor)) {
            let description = format!("{method} with a cursor that was never issued");
            // A list method that is not implemented is reported by
            // `capabilities/declared-is-served`.
            if outcome.error_code() != Some(code::METHOD_NOT_FOUND) {
                require_error(
                    context,
                    &INVALID_CURSOR,
                    outcome,
                    &[code::INVALID_PARAMS],
                    &description,
                );
            }
        } else if outcome.was_valid() {
            self.judge_page(context, outcome, method, list);
            self.judge_repeat(context, outcome, last_page, list);
        }
    }

    fn on_event(&mut self, _: &mut Context<'_>, event: &Arc<Event>) {
        if matches!(event.kind, EventKind::Close) {
            self.discard_traversals(event.connection);
        }
    }
}

impl ListsRule {
    fn discard_traversals(&mut self, connection: ConnectionId) {
        self.traversals
            .retain(|(connection_id, _), _| *connection_id != connection);
        self.last_pages.remove(&connection);
    }

    fn start_traversal(&self, context: &Context<'_>, call: &TrackedMessage) -> Traversal {
        let credentials = match &call.event.kind {
            EventKind::HttpRequest { request, .. } => request.headers.get("Authorization"),
            _ => None,
        };
        let capabilities = call.message.meta(meta::CLIENT_CAPABILITIES).cloned();
        let write_count = if call.message.method() == "resources/list" {
            self.write_count
        } else {
            0
        };
        Traversal {
            requester: (
                capabilities.unwrap_or_default(),
                credentials.map(str::to_owned),
            ),
            data_version: (
                write_count,
                (write_count > 0).then_some(context.connection.id),
            ),
            ..Traversal::default()
        }
    }

    fn judge_page(
        &mut self,
        context: &mut Context<'_>,
        outcome: &Outcome,
        method: &'static str,
        list: method::List,
    ) {
        let cursor = &outcome.call.message.params()["cursor"];
        let traversal_key = (context.connection.id, method);
        let traversal = match self.traversals.remove(&traversal_key) {
            _ if cursor.is_null() => Some(self.start_traversal(context, &outcome.call)),
            traversal => traversal.filter(|traversal| traversal.next_cursor == *cursor),
        };
        let Some(result) = outcome
            .final_result()
            .filter(|result| result[list.items].is_array())
        else {
            // An older cursor may have expired, but not the most recent one.
            if traversal.is_some()
                && !cursor.is_null()
                && outcome.error_code().is_some()
                && !context.has_finding()
            {
                let message = format!(
                    "{method} with the server's own cursor got {}",
                    outcome.describe()
                );
                context.report(
                    Finding::new(&CURSORS, "rejected", message)
                        .with_evidence(traversal.iter().flat_map(|traversal| &traversal.events))
                        .at_pointer("/error"),
                );
            }
            return;
        };
        let Some(mut traversal) = traversal else {
            return;
        };
        let next = &result["nextCursor"];
        if next.as_str().is_some_and(|next| {
            !traversal
                .cursors
                .insert(foldhash::quality::FixedState::default().hash_one(next))
        }) {
            let finding = Finding::new(
                &CURSORS,
                "circle",
                format!("{method} gave a cursor again, so the list never ends"),
            );
            return context.report(finding.at_pointer("/result/nextCursor"));
        }
        if !cursor.is_null() {
            context.pass(&CURSORS);
            judge_scope(context, method, &traversal, &result["cacheScope"]);
        }
        traversal.add_items(context, method, list, result);
        (traversal.next_cursor, traversal.scope) = (next.clone(), result["cacheScope"].clone());
        traversal.events = outcome
            .reply()
            .into_iter()
            .chain([&outcome.call])
            .map(|tracked| tracked.event.clone())
            .collect();
        if next.is_string() {
            self.traversals.insert(traversal_key, traversal);
        } else if context.revision.is_stateless() && context.connection.opening.revision.is_some() {
            self.compare_with_previous(context, method, list, traversal);
        }
    }

    /// Applies only if the harness is the client, whose repeat follows too quickly for the list to
    /// change.
    fn judge_repeat(
        &mut self,
        context: &mut Context<'_>,
        outcome: &Outcome,
        last_page: Option<Arc<TrackedMessage>>,
        list: method::List,
    ) {
        let (method, cursor) = (outcome.method(), &outcome.call.message.params()["cursor"]);
        let is_harness_client = context.connection.opening.revision.is_some();
        let Some(reply) = outcome
            .reply()
            .filter(|_| is_harness_client && cursor.is_string())
        else {
            return;
        };
        if reply.final_result().is_some() {
            self.last_pages.insert(context.connection.id, reply.clone());
        }
        let is_same = |call: &&Arc<TrackedMessage>| {
            call.message.method() == method && call.message.params()["cursor"] == *cursor
        };
        let Some(previous) = last_page else { return };
        let Some(first_use) = previous.call().filter(is_same) else {
            return;
        };
        if collect_page_keys(&previous, list) != collect_page_keys(reply, list)
            && !context.has_finding()
        {
            let actual = match outcome.result() {
                Some(_) => "another page".to_owned(),
                None => outcome.describe(),
            };
            let message = format!("{method} with the same cursor a second time got {actual}");
            let finding =
                Finding::new(&CURSORS, "unstable", message).with_expected("the same page");
            context.report(finding.with_evidence([&first_use.event, &previous.event]));
        }
    }

    fn compare_with_previous(
        &mut self,
        context: &mut Context<'_>,
        method: &'static str,
        list: method::List,
        traversal: Traversal,
    ) {
        match self.completed.get(method) {
            // The first requester is the default one, so its list remains the reference.
            Some(previous) if previous.requester != traversal.requester => return,
            Some(previous) if previous.data_version == traversal.data_version => {
                traversal.judge_against(context, previous, method, list)
            }
            _ => {}
        }
        self.completed.insert(method, traversal);
    }
}

impl Traversal {
    fn judge_against(
        &self,
        context: &mut Context<'_>,
        previous: &Self,
        method: &str,
        list: method::List,
    ) {
        let added = self
            .find_key_missing_from(previous)
            .map(|key| (key, "was not there before"));
        let difference = added.or_else(|| {
            previous
                .find_key_missing_from(self)
                .map(|key| (key, "is gone"))
        });
        let finding = difference.map(|(key, change)| {
            // Only a warning if the list can be expected to change over time, such as when
            // `listChanged` is declared.
            let feature = method.split('/').next().unwrap_or_default();
            let may_change = method == "resources/list"
                || context.catalog.declares(&format!("/{feature}/listChanged"));
            let message = format!(
                "{method} changed during the run: {} {change}",
                json::format_truncated(&key.as_str().into())
            );
            Finding::new(&SAME_LISTS, method, message)
                .with_expected("the same list on every connection and after any request")
                .with_evidence(&previous.events)
                .at_pointer(format!("/result/{}", list.items))
                .warn_if(may_change)
        });
        if method == "tools/list" && finding.is_none() && self.keys.len() > 1 {
            let reordered = (previous.keys != self.keys).then(|| {
                let message = "tools/list gave the same tools in another order";
                Finding::new(&STABLE_ORDER, "reordered", message)
                    .with_evidence(&previous.events)
                    .at_pointer("/result/tools")
            });
            context.judge(&STABLE_ORDER, reordered);
        }
        context.judge(&SAME_LISTS, finding);
    }

    /// Returns the first key that `other` lacks.
    fn find_key_missing_from(&self, other: &Self) -> Option<&String> {
        self.keys.iter().find(|key| !other.key_set.contains(*key))
    }

    fn add_items(
        &mut self,
        context: &mut Context<'_>,
        method: &str,
        list: method::List,
        result: &Value,
    ) {
        for (index, item) in json::items(&result[list.items]).iter().enumerate() {
            let Some(key) = item[list.key].as_str() else {
                continue;
            };
            if self.key_set.insert(key.to_owned()) {
                self.keys.push(key.to_owned());
                context.pass(&UNIQUE_ITEMS);
            } else {
                let message = format!(
                    "{method} has {} twice",
                    json::format_truncated(&item[list.key])
                );
                context.report(
                    Finding::new(&UNIQUE_ITEMS, method, message)
                        .at_pointer(format!("/result/{}/{index}/{}", list.items, list.key)),
                );
            }
        }
    }
}

fn collect_page_keys(reply: &TrackedMessage, list: method::List) -> HashSet<&str> {
    let items = json::items(&reply.message.value["result"][list.items]).iter();
    items.filter_map(|item| item[list.key].as_str()).collect()
}

fn judge_scope(context: &mut Context<'_>, method: &str, traversal: &Traversal, scope: &Value) {
    if scope.is_string() && traversal.scope.is_string() {
        let finding = (*scope != traversal.scope).then(|| {
            let message = format!(
                "one page of {method} is {} and the next is {}",
                json::format_truncated(&traversal.scope),
                json::format_truncated(scope)
            );
            Finding::new(&PAGE_SCOPE, method, message)
                .with_evidence(&traversal.events)
                .at_pointer("/result/cacheScope")
        });
        context.judge(&PAGE_SCOPE, finding);
    }
}
