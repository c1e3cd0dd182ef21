//! The checks that apply to each client message in isolation.

use std::sync::Arc;

use serde_json::Value;

use super::launch::is_launch;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::json::{self, ParseError};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Era, Revision, Revisions, Role, meta, method};
use crate::tracking::{Defect, TrackedMessage};
use crate::transcript::{Event, EventKind};

const REVERSE_DNS: Revisions = Revisions::since(Revision::Nov2025);

checks! {
    FRAMING = Check::client("client/framing", Must, "basic/transports/index#messages", "Each line or body is one JSON text in UTF-8.")
        .with_handshake_spec("basic/transports#stdio");
    ENVELOPE = Check::client("client/envelope", Must, "basic/index#messages", "Each message is well-formed JSON-RPC.");
    BATCHES = Check::client("client/batches", Must, "basic/index#messages", "Sends no batch where the revision has none, and never initialize in one.");
    SCHEMA = Check::client("client/schema", Must, "basic/index#messages", "Each message fits the schema of its revision.");
    METHODS = Check::client("client/revision-methods", Should, "basic/versioning#protocol-version-negotiation", "Uses no method that belongs to another revision.")
        .with_handshake_spec("basic/lifecycle#operation");
    CAPABILITIES = Check::client("client/server-capabilities", Must, "basic/lifecycle#operation", "Uses only what the server declared.")
        .with_revisions(Revisions::HANDSHAKE);
    DISCOVERED = Check::client("client/discovered-capabilities", Should, "architecture/index#capability-negotiation", "Having asked with server/discover, uses only what the server declared.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason("the client did not ask what the server offers");
    META_KEYS = Check::client("client/meta-keys", Must, "basic/index#meta", "Keys in _meta, trace contexts and extension identifiers are well-formed.")
        .with_revisions(Revisions::META_KEY_SYNTAX)
        .with_skip_reason("the client sent no _meta");
    REQUEST_META = Check::client("client/request-meta", Must, "basic/index#meta", "Each request carries the protocol version and the client's capabilities.")
        .with_revisions(Revisions::STATELESS);
    CLIENT_INFO = Check::client("client/client-info", Should, "basic/index#meta", "Each request names the client.")
        .with_revisions(Revisions::STATELESS);
}

#[derive(Default)]
pub(super) struct MessagesRule {
    is_launched: bool,
}

impl Rule for MessagesRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked
            .defects
            .iter()
            .any(|defect| matches!(defect, Defect::EmptyBatch))
        {
            return context.report(Finding::new(&BATCHES, "empty", "sent an empty batch"));
        }
        if tracked.is_non_jsonrpc() && tracked.message.method().is_empty() {
            return context.report(build_framing_finding(tracked));
        }
        context.pass(&FRAMING);
        context.judge(&BATCHES, find_batch_violation(tracked));
        let envelope_finding = find_envelope_violation(tracked);
        let is_well_formed = envelope_finding.is_none();
        context.judge(&ENVELOPE, envelope_finding);
        // The schema and methods of an unknown revision cannot be checked.
        let is_unknown_version = tracked
            .defects
            .iter()
            .any(|defect| matches!(defect, Defect::UnsupportedVersion));
        if is_well_formed && !is_unknown_version && tracked.message.is_fully_parsed() {
            judge_schema(context, tracked);
            judge_method(context, tracked, self.is_launched);
            judge_meta_keys(context, tracked);
            judge_request_meta(context, tracked);
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        self.is_launched |= is_launch(event);
        if let EventKind::Unterminated {
            from: Role::Client, ..
        } = event.kind
        {
            context.report(Finding::new(
                &FRAMING,
                "unterminated",
                "a message does not end with a line feed",
            ));
        }
    }
}

fn build_framing_finding(tracked: &TrackedMessage) -> Finding {
    let is_blank =
        matches!(&tracked.event.kind, EventKind::Line { data, .. } if data.trim_ascii().is_empty());
    match tracked.defects.first() {
        _ if is_blank => {
            Finding::new(&FRAMING, "blank-line", "wrote an empty line to the server").into_warning()
        }
        Some(Defect::Unparsable(ParseError::NotUtf8)) => {
            Finding::new(&FRAMING, "not-utf-8", "sent bytes that are not UTF-8")
        }
        _ => Finding::new(
            &FRAMING,
            "not-a-message",
            "sent something that is not a whole JSON-RPC message",
        ),
    }
}

fn find_batch_violation(tracked: &TrackedMessage) -> Option<Finding> {
    tracked.batch_index?;
    if !tracked.revision.has(Revisions::BATCHES) {
        let message = format!("sent a batch, which {} does not have", tracked.revision);
        return Some(Finding::new(&BATCHES, "batch", message));
    }
    (tracked.message.method() == "initialize")
        .then(|| Finding::new(&BATCHES, "initialize", "sent initialize in a batch"))
}

fn find_envelope_violation(tracked: &TrackedMessage) -> Option<Finding> {
    if let Some((cause, pointer, message)) = tracked.message.defect.map(|flaw| flaw.describe()) {
        return Some(Finding::new(&ENVELOPE, cause, message).at_pointer(pointer));
    }
    if tracked.message.method().starts_with("rpc.") {
        return Some(
            Finding::new(
                &ENVELOPE,
                "reserved-method",
                "JSON-RPC reserves the methods that start with rpc.",
            )
            .at_pointer("/method"),
        );
    }
    let known = method::find_in_any_revision(tracked.message.method())?;
    match (known.is_notification(), tracked.kind()) {
        (true, Kind::Request) => Some(
            Finding::new(
                &ENVELOPE,
                "notification-id",
                format!("{} has an id", known.name),
            )
            .at_pointer("/id"),
        ),
        (false, Kind::Notification) => Some(Finding::new(
            &ENVELOPE,
            "request-without-id",
            format!("{} has no id", known.name),
        )),
        _ => None,
    }
}

fn judge_schema(context: &mut Context<'_>, tracked: &TrackedMessage) {
    let subject = tracked.call().map_or(tracked, |call| call);
    let Some(method) = subject.method else { return };
    let finding = tracked.violations().first().map(|violation| {
        let path_tokens: Vec<_> = violation
            .pointer
            .split('/')
            .filter(|token| token.parse::<usize>().is_err())
            .collect();
        // A `_meta` violation is independent of the method, so its cause omits the method name.
        let method_prefix = if violation.pointer.starts_with("/params/_meta") {
            ""
        } else {
            method.name
        };
        let cause = format!("{method_prefix} {}", path_tokens.join("/"));
        Finding::new(
            &SCHEMA,
            cause.trim(),
            format!("{}: {violation}", method.name),
        )
        .at_pointer(&violation.pointer)
    });
    context.judge(&SCHEMA, finding);
}

fn judge_method(context: &mut Context<'_>, tracked: &TrackedMessage, is_launched: bool) {
    let name = tracked.message.method();
    if matches!(name, "server/discover" | "initialize")
        || method::find_in_any_revision(name).is_none()
    {
        return;
    }
    let Some(known) = tracked.method else {
        let message = format!(
            "sent {name}, which a client does not send in {}",
            tracked.revision
        );
        return context.report(Finding::new(&METHODS, name, message).at_pointer("/method"));
    };
    context.pass(&METHODS);
    if known.capability.is_none() || context.catalog.capabilities.is_none() {
        return;
    }
    let check = if tracked.revision.is_stateless() {
        &DISCOVERED
    } else {
        &CAPABILITIES
    };
    let finding = tracked.defects.iter().find_map(|defect| match defect {
        // Every scenario tells a client to use tools.
        Defect::Undeclared("/tools") if is_launched => None,
        // Extensions have their own checks.
        Defect::Undeclared(pointer) if !pointer.starts_with("/extensions") => {
            let capability = pointer.trim_start_matches('/').replace('/', ".");
            let message =
                format!("sent {name}, although the capability {capability} was not declared");
            let finding = Finding::new(check, capability, message).at_pointer("/method");
            Some(finding.warn_if(!tracked.revision.has(Revisions::BINDING_CAPABILITIES)))
        }
        _ => None,
    });
    context.judge(check, finding);
}

fn judge_meta_keys(context: &mut Context<'_>, tracked: &TrackedMessage) {
    let part = if tracked.kind() == Kind::Response {
        "result"
    } else {
        "params"
    };
    let members = &tracked.message.value[part]["_meta"];
    for (key, value) in members.as_object().into_iter().flatten() {
        let build_finding = |problem| {
            Finding::new(
                &META_KEYS,
                key,
                format!("the _meta key {key:?} is wrong: {problem}"),
            )
            .at_pointer(format!("/{part}/_meta/{}", json::escape_pointer_token(key)))
        };
        let is_forward = tracked.revision.has(REVERSE_DNS) && meta::has_forward_domain(key);
        let forward_domain_finding =
            is_forward.then(|| build_finding("its domain is not reversed").into_warning());
        context.judge(
            &META_KEYS,
            find_key_violation(key, value, tracked)
                .map(build_finding)
                .or(forward_domain_finding),
        );
    }
    let extensions = members[meta::CLIENT_CAPABILITIES]["extensions"].as_object();
    for key in extensions
        .into_iter()
        .flat_map(|extensions| extensions.keys())
    {
        if let Some(problem) =
            meta::find_key_problem(key).or((!key.contains('/')).then_some("it has no prefix"))
        {
            context.report(Finding::new(
                &META_KEYS,
                key,
                format!("the extension identifier {key:?} is wrong: {problem}"),
            ));
        }
    }
}

fn find_key_violation(key: &str, value: &Value, tracked: &TrackedMessage) -> Option<&'static str> {
    if tracked.revision.is_stateless() && meta::is_valid_trace_context(key, value) == Some(false) {
        return Some("its value is not a W3C trace context");
    }
    meta::find_key_problem(key)
}

fn judge_request_meta(context: &mut Context<'_>, tracked: &TrackedMessage) {
    let is_probe = tracked.message.method() == "server/discover";
    if tracked.kind() != Kind::Request || !(tracked.revision.is_stateless() || is_probe) {
        return;
    }
    let revision = context.revision.max(Era::Stateless.newest());
    let saved_revision = std::mem::replace(&mut context.revision, revision);
    let require_meta_key = |check, key: &'static str| {
        let name = key.rsplit('/').next().unwrap_or(key);
        let finding = Finding::new(
            check,
            name,
            format!("{} has no {key} in params._meta", tracked.message.method()),
        );
        tracked
            .message
            .meta(key)
            .is_none()
            .then(|| finding.at_pointer("/params/_meta"))
    };
    let missing = require_meta_key(&REQUEST_META, meta::PROTOCOL_VERSION)
        .or_else(|| require_meta_key(&REQUEST_META, meta::CLIENT_CAPABILITIES));
    if missing.is_none() {
        context.judge(
            &CLIENT_INFO,
            require_meta_key(&CLIENT_INFO, meta::CLIENT_INFO),
        );
    }
    context.judge(&REQUEST_META, missing);
    context.revision = saved_revision;
}
