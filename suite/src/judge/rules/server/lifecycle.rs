//! The `initialize` handshake, and `ping`.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::find_error_mismatch;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, Revisions, Role, code, json};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::Event;

const NEGOTIATION_SPEC: &str = "basic/lifecycle#version-negotiation";

checks! {
    INITIALIZE = Check::server("lifecycle/initialize", Must, "basic/lifecycle#initialization", "Answers initialize with its capabilities and information, every time.")
        .with_revisions(Revisions::HANDSHAKE);
    VERSION = Check::server("lifecycle/version-negotiation", Must, NEGOTIATION_SPEC, "Echoes a version that it supports, and meets any other with one that it does, best its latest.")
        .with_revisions(Revisions::HANDSHAKE);
    EARLY_REQUESTS = Check::server("lifecycle/no-early-requests", Should, "basic/lifecycle#initialization", "Sends no request but ping until the client says that it is initialized.")
        .with_revisions(Revisions::HANDSHAKE);
    PING = Check::server("lifecycle/ping", Must, "basic/utilities/ping#behavior-requirements", "Answers ping with an empty result.")
        .with_revisions(Revisions::HANDSHAKE);
}

/// A draft with a handshake, which some SDKs still list.
const DRAFT_VERSION: &str = "2024-10-07";
const MAX_TRACKED_MEMBERS: usize = 256;

#[derive(Default)]
pub(super) struct LifecycleRule {
    /// Each handshake revision that the server has answered with, and so claims to support.
    offered: BTreeMap<Revision, Arc<Event>>,
    /// Each requested revision that the server answered with a different one, with the exchange.
    declined: BTreeMap<Revision, [Arc<Event>; 2]>,
    /// The result members seen in lists and handshakes. A member that the server adds to every
    /// result is allowed in a ping result.
    common_members: HashSet<String>,
}

impl Rule for LifecycleRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.message.method() == "notifications/initialized" {
            context.pass(&EARLY_REQUESTS);
        }
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let (method, connection) = (tracked.message.method(), context.connection);
        let is_early = !connection.initialized && !connection.joined_late;
        let is_solicited = || {
            context
                .pending_calls(Role::Client)
                .any(|open| open.call.subject().is_some())
        };
        if tracked.kind() == Kind::Request && method != "ping" && is_early && !is_solicited() {
            let message = format!(
                "the server sent {} before notifications/initialized",
                json::truncate_preview(method)
            );
            context.report(Finding::new(&EARLY_REQUESTS, "early", message).at_pointer("/method"));
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        if !outcome.was_valid() || outcome.reply().is_none() || call.batch_index.is_some() {
            return;
        }
        match outcome.method() {
            "initialize" => {
                self.record_members(outcome);
                self.judge_initialize(context, outcome);
            }
            "ping" if !context.has_finding() && !call.requests_task() => {
                let finding = self.find_ping_violation(outcome);
                context.judge(
                    &PING,
                    finding.map(|finding| finding.with_expected("an empty result")),
                );
            }
            _ if call.method.is_some_and(|method| method.list.is_some()) => {
                self.record_members(outcome)
            }
            _ => {}
        }
    }
}

impl LifecycleRule {
    fn judge_initialize(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        // Two passively observed connections may belong to different servers.
        if !context.connection.is_harness_client() {
            self.offered.clear();
            self.declined.clear();
        }
        let requested = &outcome.call.message.params()["protocolVersion"];
        let Some(reply) = outcome.reply().filter(|_| outcome.result().is_some()) else {
            return self.judge_rejection(context, outcome, requested);
        };
        context.pass(&INITIALIZE);
        let returned = &reply.message.value["result"]["protocolVersion"];
        let finding = match parse_handshake_revision(returned) {
            Some(offered) => self
                .find_offer_violation(outcome, reply, offered)
                .or_else(|| {
                    let actual = format!("the offer {offered}");
                    find_listed_version_violation(context, requested, &actual)
                        .filter(|_| returned != requested)
                }),
            None if returned == DRAFT_VERSION => None,
            None if returned.is_string() => Some(build_unknown_offer_finding(requested, returned)),
            None => return,
        };
        context.judge(
            &VERSION,
            finding.map(|finding| finding.at_pointer("/result/protocolVersion")),
        );
    }

    /// Compares `offered` with the server's other offers.
    fn find_offer_violation(
        &mut self,
        outcome: &Outcome,
        reply: &TrackedMessage,
        offered: Revision,
    ) -> Option<Finding> {
        let requested = &outcome.call.message.params()["protocolVersion"];
        self.offered
            .entry(offered)
            .or_insert_with(|| reply.event.clone());
        if let Some(requested) =
            parse_handshake_revision(requested).filter(|requested| *requested != offered)
        {
            self.declined
                .insert(requested, [outcome.call.event.clone(), reply.event.clone()]);
        }
        // The two responses contradict each other in either order.
        for (supported, declined) in &self.declined {
            if let Some(offer) = self.offered.get(supported) {
                let message = format!(
                    "the server offers {supported}, yet answers with another version when asked for it"
                );
                return Some(
                    Finding::new(&VERSION, "not-echoed", message)
                        .with_evidence(declined)
                        .with_evidence([offer]),
                );
            }
        }
        let latest = self.offered.last_key_value();
        let (latest, latest_event) =
            latest.filter(|(latest, _)| **latest != offered && requested != offered.date())?;
        let message = format!(
            "asked for {}, the server offered {offered}, although it supports {latest}",
            json::format_truncated(requested)
        );
        Some(
            Finding::new(&VERSION, "not-latest", message)
                .with_evidence([latest_event])
                .into_warning(),
        )
    }

    fn judge_rejection(&self, context: &mut Context<'_>, outcome: &Outcome, requested: &Value) {
        if context.has_finding() || self.offered.is_empty() {
            return;
        }
        let actual = outcome.describe();
        if parse_handshake_revision(requested)
            .is_some_and(|requested| self.offered.contains_key(&requested))
        {
            let message =
                format!("initialize got {actual}, for a version that the server supports");
            return context.report(
                Finding::new(&INITIALIZE, "refused", message)
                    .with_expected("a result")
                    .at_pointer("/error"),
            );
        }
        // The specification requires a counter-offer, but its own example shows -32602.
        let codes = [code::INVALID_PARAMS, code::UNSUPPORTED_VERSION];
        let finding = find_listed_version_violation(context, requested, &actual).or_else(|| {
            let finding = find_error_mismatch(
                &VERSION,
                outcome,
                &codes,
                "initialize with an unsupported version",
            )?;
            Some(
                finding
                    .with_expected("a version that the server supports, or error -32602")
                    .into_warning(),
            )
        });
        context.judge(&VERSION, finding);
    }

    fn record_members(&mut self, outcome: &Outcome) {
        let members = outcome
            .result()
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        for (name, _) in members {
            if self.common_members.len() < MAX_TRACKED_MEMBERS
                && !self.common_members.contains(name)
            {
                self.common_members.insert(name.clone());
            }
        }
    }

    fn find_ping_violation(&self, outcome: &Outcome) -> Option<Finding> {
        let Some(result) = outcome.result().and_then(Value::as_object) else {
            let message = format!("ping got {}", outcome.describe());
            return Some(Finding::new(&PING, "refused", message).at_pointer("/error"));
        };
        let member = result.keys().find(|name| {
            !matches!(name.as_str(), "_meta" | "resultType") && !self.common_members.contains(*name)
        })?;
        let message = format!(
            "the result of ping has the member {}",
            json::truncate_preview(member)
        );
        let finding = Finding::new(&PING, "not-empty", message)
            .at_pointer(format!("/result/{}", json::escape_pointer_token(member)));
        Some(finding.warn_if(self.common_members.is_empty()))
    }
}

fn parse_handshake_revision(version: &Value) -> Option<Revision> {
    Revision::from_date(version.as_str()?).filter(|known| !known.is_stateless())
}

fn build_unknown_offer_finding(requested: &Value, returned: &Value) -> Finding {
    let cause = if returned == requested {
        "echoes-anything"
    } else {
        "no-such-version"
    };
    let message = format!(
        "asked for {}, the server answered {}, which is no revision with a handshake",
        json::format_truncated(requested),
        json::format_truncated(returned)
    );
    // Read literally, the specification lets a dual-era server offer its latest revision, which is
    // stateless.
    let is_stateless = returned.as_str().and_then(Revision::from_date).is_some();
    Finding::new(&VERSION, cause, message)
        .with_expected("a version with a handshake that it supports")
        .warn_if(is_stateless)
}

/// Returns a finding if `server/discover` lists the `requested` version that `initialize` did not
/// accept. Only a warning: the server may accept it in `_meta`.
fn find_listed_version_violation(
    context: &Context<'_>,
    requested: &Value,
    actual: &str,
) -> Option<Finding> {
    let listed =
        parse_handshake_revision(requested).filter(|_| context.catalog.lists_version(requested))?;
    let message =
        format!("server/discover lists {listed}, but initialize with that version got {actual}");
    Some(
        Finding::new(&VERSION, "listed", message)
            .with_expected("that version, or no mention of it in supportedVersions")
            .into_warning(),
    )
}
