//! Revision selection, request validation and server information.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, HandlerError, HandlerResult};
use super::content;
use super::{Server, tasks};
use crate::protocol::jsonrpc::Message;
use crate::protocol::method::{self, Method};
use crate::protocol::{Era, Revision, Role, code, json, meta, schema, task};

const INSTRUCTIONS: &str = "A shop's help desk. Look an order up before you cancel it.";

/// Returns the revision whose rules apply to `message`. `era` is set if the transport determines
/// it.
pub(super) fn select_revision(
    server: &Server,
    message: &Message,
    era: Option<Era>,
    negotiated: Option<Revision>,
) -> Revision {
    let era = era.unwrap_or_else(|| detect_era(server, message, negotiated.is_some()));
    let requested = match era {
        Era::Stateless => message.meta(meta::PROTOCOL_VERSION),
        Era::Handshake => message.params().get("protocolVersion"),
    };
    negotiated
        .filter(|_| era == Era::Handshake)
        .or_else(|| server.find_revision(era, requested?.as_str()?))
        .or_else(|| server.supported_revisions(era).next())
        .unwrap_or(era.newest())
}

/// A dual-era server selects the era from the client's opening message.
pub(super) fn detect_era(server: &Server, message: &Message, has_session: bool) -> Era {
    let has_meta = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES]
        .iter()
        .any(|key| message.meta(key).is_some());
    let find_stateless_method =
        || method::find(message.method(), Role::Client, Era::Stateless.newest());
    let is_stateless = has_meta
        || !server.supports_era(Era::Handshake)
        || (!has_session && find_stateless_method().is_some());
    if is_stateless && server.supports_era(Era::Stateless) {
        Era::Stateless
    } else {
        Era::Handshake
    }
}

/// Validates a request before its handler runs.
pub(super) fn validate_request(call: &Call) -> Result<&'static Method, HandlerError> {
    let (name, revision) = (call.request.method(), call.revision);
    if revision.is_stateless() {
        validate_stateless_request(call)?;
    }
    let declared = &call.server().catalog.capabilities;
    let method = method::find(name, Role::Client, revision)
        .filter(|method| !method.is_notification())
        .filter(|method| match name.starts_with("tasks/") {
            true => method
                .missing_capability(&build_capabilities(call), revision)
                .is_none(),
            false => method.missing_capability(declared, revision).is_none(),
        })
        .ok_or_else(|| HandlerError::unknown_method(name))?;
    let needs_session = !revision.is_stateless() && !matches!(name, "initialize" | "ping");
    if needs_session
        && call.server().options.needs_initialize
        && call.session.state().revision.is_none()
    {
        return Err(HandlerError::error(
            code::INVALID_REQUEST,
            "send initialize first",
        ));
    }
    let violations = schema::validate_params(revision, name, call.request.value.get("params"));
    let is_relevant =
        |violation: &&schema::Violation| !task::is_ignorable_violation(name, &violation.pointer);
    match violations.iter().find(is_relevant) {
        Some(violation) => Err(HandlerError::invalid_params(violation.to_string())),
        None => Ok(method),
    }
}

pub(super) fn initialize(call: &Call) -> HandlerResult {
    let mut state = call.session.state();
    if state.revision.is_some() {
        return Err(HandlerError::error(
            code::INVALID_REQUEST,
            "already initialized",
        ));
    }
    state.revision = Some(call.revision);
    state.capabilities = Arc::new(call.params()["capabilities"].clone());
    Ok(json!({
        "protocolVersion": call.revision,
        "capabilities": build_capabilities(call),
        "serverInfo": content::adapt_to_revision(build_full_server_info(), call.revision),
        "instructions": INSTRUCTIONS,
    }))
}

pub(super) fn discover(call: &Call) -> Value {
    json!({
        "supportedVersions": list_stateless_versions(call.server()),
        "capabilities": build_capabilities(call),
        "instructions": INSTRUCTIONS,
    })
}

pub(super) fn build_server_info() -> Value {
    json!({"name": "mcp-proctor-reference", "version": env!("CARGO_PKG_VERSION")})
}

/// Whether `request` has the `_meta` members that replace the handshake.
pub(super) fn has_required_meta(request: &Message) -> bool {
    let meta = &request.params()["_meta"];
    meta[meta::PROTOCOL_VERSION].is_string() && meta[meta::CLIENT_CAPABILITIES].is_object()
}

pub(super) fn unsupported_version(server: &Server, requested: &str) -> HandlerError {
    let data = json!({"supported": list_stateless_versions(server), "requested": requested});
    let message = append_supported_versions(server, "unsupported protocol version");
    HandlerError::error_with_data(code::UNSUPPORTED_VERSION, message, data)
}

/// The versions are included because an older client can show its user only the error message.
pub(super) fn append_supported_versions(server: &Server, problem: &str) -> String {
    let dates = list_stateless_versions(server).join(", ");
    format!("{problem}; without a handshake this server speaks {dates}")
}

fn validate_stateless_request(call: &Call) -> Result<(), HandlerError> {
    let (server, request) = (call.server(), &call.request);
    let version = &request.params()["_meta"][meta::PROTOCOL_VERSION];
    let is_unknown = |date: &&str| server.find_revision(Era::Stateless, date).is_none();
    if let Some(date) = version.as_str().filter(is_unknown) {
        return Err(unsupported_version(server, date));
    }
    if request.method() == "initialize" {
        let message = append_supported_versions(server, "there is no initialize method");
        return Err(HandlerError::error(code::METHOD_NOT_FOUND, message));
    }
    if !has_required_meta(request) {
        let found = json::format_truncated(&request.params()["_meta"]);
        return Err(HandlerError::invalid_params(format!(
            "_meta needs the protocol version and the client's capabilities, and is {found}"
        )));
    }
    Ok(())
}

/// The versions that a request may name in `_meta`.
fn list_stateless_versions(server: &Server) -> Vec<&'static str> {
    server
        .supported_revisions(Era::Stateless)
        .map(Revision::date)
        .collect()
}

fn build_capabilities(call: &Call) -> Value {
    let declared = call.server().catalog.capabilities.clone();
    tasks::add_capabilities(call, content::adapt_to_revision(declared, call.revision))
}

fn build_full_server_info() -> Value {
    let mut server = build_server_info();
    server["title"] = "Help desk".into();
    server["icons"] = content::icons();
    server
}
