//! Per-request versions, and how a server of one era handles a client of the other.

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::{find_error_mismatch, require_error};
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Era, Revisions, Role, code, json, meta, method};
use crate::tracking::{Defect, Outcome, TrackedMessage};
use serde_json::Value;
use std::sync::Arc;

const COMPATIBILITY_MATRIX_SPEC: &str = "basic/versioning#compatibility-matrix";

checks! {
    UNSUPPORTED = Check::server("versioning/unsupported-version", Must, "basic/versioning#protocol-version-negotiation", "Meets a version that it does not implement with -32022, and says which it does.")
        .with_revisions(Revisions::STATELESS);
    REQUIRED_META = Check::server("versioning/required-meta", Must, "basic/index#meta", "Rejects a request that lacks its version or capabilities with -32602, whatever came before.")
        .with_revisions(Revisions::STATELESS);
    REMOVED_METHODS = Check::server("versioning/removed-methods", Must, "changelog#major-changes", "Meets the methods that this revision removed with -32601.")
        .with_revisions(Revisions::STATELESS);
    HANDSHAKE_CLIENT = Check::server("versioning/handshake-client", Should, COMPATIBILITY_MATRIX_SPEC, "If it has no handshake, refuses initialize with an error that names its versions.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("the server also speaks the handshake era");
    FALLBACK = Check::server("versioning/fallback", Should, "https://modelcontextprotocol.io/specification/2026-07-28/basic/versioning#compatibility-matrix", "If it has only the handshake, accepts initialize from a client whose stateless probe has failed.")
        .with_revisions(Revisions::HANDSHAKE).with_skip_reason("the server also speaks the stateless era");
}

pub(super) type VersioningRule = PerConnection<VersioningState>;

#[derive(Default)]
pub(super) struct VersioningState {
    /// The stateless probe, if its response triggers fallback to `initialize`.
    failed_probe: Option<Arc<TrackedMessage>>,
}

impl Rule for VersioningState {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        if call.kind() != Kind::Request || !outcome.is_conclusive() {
            return;
        }
        match (outcome.method(), outcome.sole_defect()) {
            ("initialize", Some(Defect::OtherEra)) => self.judge_initialize(context, outcome),
            (_, Some(Defect::OtherEra)) if context.catalog.lacks_handshake => {
                judge_handshake_version(context, outcome)
            }
            ("server/discover", Some(Defect::OtherEra))
                if outcome.result().is_none()
                    && !outcome
                        .error_code()
                        .is_some_and(|code| code::STATELESS.contains(&code)) =>
            {
                self.failed_probe = Some(call.clone());
            }
            (_, Some(Defect::UnsupportedVersion)) => judge_unsupported(context, outcome),
            (_, Some(Defect::MissingMeta(key))) => judge_missing_meta(context, outcome, key),
            (name, Some(Defect::UnknownMethod))
                if method::find(name, Role::Client, Era::Handshake.newest())
                    .is_some_and(|old| !old.is_notification()) =>
            {
                // A server that still implements the method violates no MUST.
                let finding = find_error_mismatch(
                    &REMOVED_METHODS,
                    outcome,
                    &[code::METHOD_NOT_FOUND, code::HEADER_MISMATCH],
                    &format!("{name}, which {} does not have,", call.revision),
                );
                if outcome.reply().is_some() {
                    context.judge(&REMOVED_METHODS, finding.map(Finding::into_warning));
                }
            }
            _ => {}
        }
    }
}

impl VersioningState {
    fn judge_initialize(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if let Some(probe) = self.failed_probe.take() {
            let finding = outcome.result().is_none().then(|| {
                let message = format!(
                    "after a failed stateless probe, initialize got {}",
                    outcome.describe()
                );
                Finding::new(&FALLBACK, "refused", message)
                    .with_expected("a result, so that a dual-era client can fall back")
                    .with_evidence([&probe.event])
            });
            return context.judge(&FALLBACK, finding);
        }
        judge_handshake_client(context, outcome);
    }
}

fn judge_handshake_client(context: &mut Context<'_>, outcome: &Outcome) {
    let Some(tested) = context
        .connection
        .opening
        .revision
        .filter(|tested| tested.is_stateless() && context.catalog.lacks_handshake)
    else {
        return;
    };
    context.revision = tested;
    let error_text = outcome
        .reply()
        .map(|reply| reply.message.value["error"].to_string());
    let finding = match error_text {
        _ if outcome.result().is_some() => return,
        Some(error) if error.contains(tested.date()) => None,
        Some(_) => Some(
            Finding::new(
                &HANDSHAKE_CLIENT,
                "names-no-version",
                "the error for initialize does not say which versions the server supports",
            )
            .at_pointer("/error"),
        ),
        None => Some(Finding::new(
            &HANDSHAKE_CLIENT,
            "no-error",
            format!("initialize got {}", outcome.describe()),
        )),
    };
    context.judge(
        &HANDSHAKE_CLIENT,
        finding.map(|finding| finding.with_expected(format!("an error that names {tested}"))),
    );
}

fn judge_missing_meta(context: &mut Context<'_>, outcome: &Outcome, key: &str) {
    let description = format!("{} without {key}", outcome.method());
    let is_versionless = key == meta::PROTOCOL_VERSION;
    if is_versionless && outcome.call.exchange.is_some() {
        // The version header has no body value to match, so the header error is equally valid.
        return require_error(
            context,
            &REQUIRED_META,
            outcome,
            &[code::INVALID_PARAMS, code::HEADER_MISMATCH],
            &description,
        );
    }
    // On stdio a dual-era server may interpret a request without a version as handshake-era.
    let is_served_as_stateless =
        outcome.result().is_some() && outcome.method() == "server/discover";
    if !is_versionless
        || context.catalog.lacks_handshake
        || is_served_as_stateless
        || outcome.error_code() == Some(code::INVALID_PARAMS)
    {
        require_error(
            context,
            &REQUIRED_META,
            outcome,
            &[code::INVALID_PARAMS],
            &description,
        );
    }
}

/// A server without a handshake cannot have interpreted the request as handshake-era.
fn judge_handshake_version(context: &mut Context<'_>, outcome: &Outcome) {
    let call = &outcome.call;
    let is_unlisted = |version: &&Value| {
        *version != call.revision.date() && !context.catalog.lists_version(version)
    };
    let Some(version) = call
        .message
        .meta(meta::PROTOCOL_VERSION)
        .filter(is_unlisted)
    else {
        return;
    };
    if outcome.reply().is_none_or(|reply| reply.message.is_error()) {
        return judge_unsupported(context, outcome);
    }
    // It may implement more than it lists.
    let description = format!(
        "{} with the unlisted version {}",
        outcome.method(),
        json::format_truncated(version)
    );
    let finding = find_error_mismatch(
        &UNSUPPORTED,
        outcome,
        &[code::UNSUPPORTED_VERSION],
        &description,
    );
    context.judge(&UNSUPPORTED, finding.map(Finding::into_warning));
}

fn judge_unsupported(context: &mut Context<'_>, outcome: &Outcome) {
    let requested = &outcome.call.message.params()["_meta"][meta::PROTOCOL_VERSION];
    let Some(reply) = outcome
        .reply()
        .filter(|_| outcome.error_code() == Some(code::UNSUPPORTED_VERSION))
    else {
        let description = format!(
            "{} with version {}",
            outcome.method(),
            json::format_truncated(requested)
        );
        return require_error(
            context,
            &UNSUPPORTED,
            outcome,
            &[code::UNSUPPORTED_VERSION],
            &description,
        );
    };
    let data = &reply.message.value["error"]["data"];
    let build_finding = |cause, member: &str, message: String| {
        Some(Finding::new(&UNSUPPORTED, cause, message).at_pointer(format!("/error/data/{member}")))
    };
    let tested = outcome.call.revision;
    let finding = match data["supported"].as_array() {
        _ if data["requested"].is_string() && data["requested"] != *requested => build_finding(
            "requested",
            "requested",
            format!(
                "data.requested is not the version that was asked for, {}",
                json::format_truncated(requested)
            ),
        ),
        Some(listed) if !listed.iter().any(|version| version == tested.date()) => build_finding(
            "supported",
            "supported",
            format!("data.supported lacks {tested}, which the server serves"),
        ),
        Some(listed) if listed.contains(requested) => build_finding(
            "supported",
            "supported",
            "data.supported lists the version that was refused".to_owned(),
        ),
        Some(listed) => listed
            .iter()
            .find(|version| is_unlisted(context, version))
            .and_then(|version| {
                let message = format!(
                    "data.supported has {}, which server/discover does not list",
                    json::format_truncated(version)
                );
                build_finding("unlisted", "supported", message).map(Finding::into_warning)
            }),
        None => None,
    };
    context.judge(&UNSUPPORTED, finding);
}

/// Either list may omit the handshake-era versions, which cannot be used in `_meta`.
fn is_unlisted(context: &Context<'_>, version: &Value) -> bool {
    let catalog = context.catalog;
    let is_newer = version
        .as_str()
        .is_some_and(|date| date > Era::Handshake.newest().date());
    is_newer
        && !catalog.versions.is_empty()
        && !catalog.lists_version(version)
        && version != context.revision.date()
}
