//! Finds the defects of a message, given the connection state and the catalog.

mod arguments;

use serde_json::Value;

use self::arguments::{find_argument_defect, find_missing_prompt_argument};
use super::{Catalog, Connection, Defect, Relation, TrackedMessage};
use crate::protocol::jsonrpc::{Kind, Message};
use crate::protocol::schema::{self, Violation};
use crate::protocol::{
    NONEXISTENT_PREFIX, Revision, Revisions, Role, Transport, header, json, meta, uri_template,
};
use crate::transcript::EventKind;

/// A receiver may reject a message that exceeds these limits.
const MAX_PORTABLE_DEPTH: usize = 48;
const MAX_PORTABLE_BYTES: usize = 1 << 20;

pub(super) struct DefectDetector<'a> {
    pub connection: &'a Connection,
    pub catalog: &'a Catalog,
}

impl DefectDetector<'_> {
    /// `size` is the length of the frame in bytes.
    pub(super) fn find_defects(&self, tracked: &TrackedMessage, size: usize) -> Vec<Defect> {
        let mut defects = Vec::new();
        let message = &tracked.message;
        defects.extend(message.defect.map(Defect::Envelope));
        if tracked.batch_index.is_some() && !tracked.revision.has(Revisions::BATCHES) {
            defects.push(Defect::Batched);
        }
        let is_call = matches!(message.kind, Kind::Request | Kind::Notification);
        if message.ambiguity.is_some() || (is_call && exceeds_portable_limits(message, size)) {
            defects.push(Defect::ParserDependent);
        }
        defects.extend(tracked.find_large_integer().map(|_| Defect::LargeInteger));
        if message.kind == Kind::Response {
            defects.extend(find_reply_defect(tracked));
        } else if is_call && message.defect.is_none() && message.is_fully_parsed() {
            self.collect_call_defects(tracked, &mut defects);
        }
        defects
    }

    fn collect_call_defects(&self, call: &TrackedMessage, defects: &mut Vec<Defect>) {
        match call.from {
            Role::Client if call.revision.is_stateless() => {
                defects.extend(self.find_stateless_defects(call))
            }
            Role::Client => defects.extend(self.find_handshake_defect(call)),
            Role::Server => {
                defects.extend(self.connection.mixes_eras().then_some(Defect::OtherEra))
            }
        }
        let Some(method) = call.method else {
            return defects.push(Defect::UnknownMethod);
        };
        let provider = if method.is_notification() {
            call.from
        } else {
            call.from.other()
        };
        let capabilities = match provider {
            Role::Server => self.catalog.capabilities.as_ref(),
            Role::Client => {
                Some(&self.connection.client_capabilities).filter(|declared| declared.is_object())
            }
        };
        let missing = capabilities
            .and_then(|capabilities| method.missing_capability(capabilities, call.revision));
        defects.extend(missing.map(Defect::Undeclared));

        let mut violations = schema::validate_params(
            call.revision,
            method.name,
            json::find(&call.message.value, "params"),
        );
        if defects
            .iter()
            .any(|defect| matches!(defect, Defect::MissingMeta(_)))
        {
            violations.retain(|violation| {
                !violation.pointer.is_empty() && !violation.pointer.starts_with("/_meta")
            });
        }
        if !violations.is_empty() {
            defects.push(build_schema_defect("/params", violations));
        } else if call.from == Role::Client && missing.is_none() {
            defects.extend(self.find_reference_defect(call));
            defects.extend(self.find_token_defect(call.message.params(), method.list.is_some()));
        }
        // An unimplemented method is reported once; its handling of this defect cannot be verified.
        if call.from == Role::Client
            && !defects.is_empty()
            && self.catalog.unimplemented_methods.contains(method.name)
        {
            defects.push(Defect::Unverified);
        }
    }

    fn find_stateless_defects(&self, call: &TrackedMessage) -> Vec<Defect> {
        let connection = self.connection;
        let mut defects = Vec::new();
        if !connection.supports_stateless
            || (connection.transport() == Transport::Stdio && connection.tried_handshake)
            || has_handshake_header(call)
        {
            defects.push(Defect::OtherEra);
        }
        if call.kind() != Kind::Request {
            return defects;
        }
        let required = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES];
        defects.extend(
            required
                .into_iter()
                .find(|key| call.message.meta(key).is_none())
                .map(Defect::MissingMeta),
        );
        let Some(version) = call
            .message
            .meta(meta::PROTOCOL_VERSION)
            .and_then(Value::as_str)
        else {
            return defects;
        };
        match Revision::from_date(version) {
            Some(known) if known.is_stateless() => {}
            // A dual-era server may interpret a handshake version here as either era.
            Some(_) => defects.push(Defect::OtherEra),
            None if self.catalog.versions.iter().any(|listed| listed == version) => {
                defects.push(Defect::Unverified)
            }
            None => defects.push(Defect::UnsupportedVersion),
        }
        defects
    }

    fn find_handshake_defect(&self, call: &TrackedMessage) -> Option<Defect> {
        let connection = self.connection;
        let negotiated = connection.negotiated.is_some();
        match call.message.method() {
            // Over HTTP, an `initialize` without a session id opens a new session.
            "initialize" if negotiated && !self.opens_session(call) => {
                Some(Defect::SecondInitialize)
            }
            "initialize" if connection.supports_stateless || connection.tried_stateless => {
                Some(Defect::OtherEra)
            }
            "initialize" => None,
            _ if !negotiated => (!connection.joined_late).then_some(Defect::BeforeInitialize),
            _ if connection.mixes_eras() && connection.opening.revision.is_some() => {
                Some(Defect::OtherEra)
            }
            method
                if !connection.initialized
                    && !matches!(method, "ping" | "notifications/initialized") =>
            {
                Some(Defect::BeforeInitialize)
            }
            _ => connection
                .had_irregular_handshake
                .then_some(Defect::Unverified),
        }
    }

    fn opens_session(&self, call: &TrackedMessage) -> bool {
        let exchange = call
            .exchange
            .and_then(|id| self.connection.exchanges.get(&id));
        let request = exchange.and_then(|exchange| exchange.request());
        self.connection.transport() == Transport::Http
            && request.is_some_and(|request| request.headers.get(header::SESSION).is_none())
    }

    /// Checks that the tool, prompt or resource that `call` names exists and accepts its arguments.
    fn find_reference_defect(&self, call: &TrackedMessage) -> Option<Defect> {
        let params = call.message.params();
        match (call.message.method(), call.subject()) {
            ("tools/call", Some(name)) => match self.catalog.find_tool(name) {
                Some(tool) => find_argument_defect(tool, call),
                None => Some(self.classify_unlisted("tools/list", name, Defect::UnknownTool)),
            },
            ("prompts/get", Some(name)) => match self.catalog.find_item("prompts/list", name) {
                Some(prompt) => find_missing_prompt_argument(prompt, &params["arguments"]),
                None => Some(self.classify_unlisted("prompts/list", name, Defect::UnknownPrompt)),
            },
            ("resources/read", Some(uri))
                if self.catalog.find_item("resources/list", uri).is_none() =>
            {
                // Resource lists may be incomplete, so only a URI that contains
                // `NONEXISTENT_PREFIX` is certain to be absent.
                let is_absent =
                    uri.contains(NONEXISTENT_PREFIX) && !self.catalog.has_template_for(uri);
                Some(if is_absent {
                    Defect::UnknownResource
                } else {
                    Defect::Unverified
                })
            }
            ("completion/complete", _) => self.find_completion_defect(params),
            _ => None,
        }
    }

    fn find_completion_defect(&self, params: &Value) -> Option<Defect> {
        let (target, argument) = (&params["ref"], &params["argument"]["name"]);
        let is_listed = if target["type"] == "ref/prompt" {
            let name = target["name"].as_str()?;
            let Some(prompt) = self.catalog.find_item("prompts/list", name) else {
                return Some(self.classify_unlisted("prompts/list", name, Defect::UnknownPrompt));
            };
            json::items(&prompt.definition["arguments"])
                .iter()
                .any(|listed| listed["name"] == *argument)
        } else {
            let template = self
                .catalog
                .find_item("resources/templates/list", target["uri"].as_str()?);
            template
                .zip(argument.as_str())
                .is_some_and(|(template, name)| {
                    uri_template::variables(&template.key).any(|known| known == name)
                })
        };
        (!is_listed).then_some(Defect::Unverified)
    }

    fn classify_unlisted(&self, list_method: &str, name: &str, unknown: Defect) -> Defect {
        let is_complete = self
            .catalog
            .listing(list_method)
            .is_some_and(|listing| listing.is_complete);
        if is_complete || name.contains(NONEXISTENT_PREFIX) {
            unknown
        } else {
            Defect::Unverified
        }
    }

    fn find_token_defect(&self, params: &Value, is_list: bool) -> Option<Defect> {
        let unissued = |member: &str| {
            json::member(params, member)
                .as_str()
                .filter(|token| !self.catalog.has_issued(token))
        };
        if let Some(cursor) = unissued("cursor").filter(|_| is_list) {
            // A cursor such as "2" may be valid although it was never issued.
            return Some(if cursor.contains(NONEXISTENT_PREFIX) {
                Defect::UnknownCursor
            } else {
                Defect::Unverified
            });
        }
        unissued("requestState").map(|_| match self.connection.joined_late {
            // It may have been issued before the observed traffic.
            true => Defect::Unverified,
            false => Defect::ForgedState,
        })
    }
}

fn find_reply_defect(reply: &TrackedMessage) -> Option<Defect> {
    let (Relation::Answers(call) | Relation::Late(call)) = &reply.relation else {
        return None;
    };
    let message = &reply.message;
    let result = message.result();
    let is_certainly_stateless = || match result {
        Some(result) => result.get("resultType").is_some(),
        None => message
            .error_code()
            .is_some_and(|code| crate::protocol::code::STATELESS.contains(&code)),
    };
    let has_obscured_id = call.defects.iter().any(Defect::obscures_id);
    let is_era_uncertain =
        call.revision.is_stateless() && (call.is_era_ambiguous() || has_obscured_id);
    if is_era_uncertain && !is_certainly_stateless() {
        return Some(Defect::OtherEra);
    }
    let (pointer_prefix, violations) = match (result, message.error_code()) {
        // With a duplicate key, the receiver may have parsed a different method.
        _ if !message.is_fully_parsed() || call.message.ambiguity.is_some() => return None,
        (Some(result), _) => (
            "/result",
            schema::validate_result(reply.revision, call.method?.name, result),
        ),
        (None, code) => (
            "/error/data",
            schema::validate_error_data(reply.revision, code?, message.value["error"].get("data")),
        ),
    };
    (!violations.is_empty()).then(|| build_schema_defect(pointer_prefix, violations))
}

fn build_schema_defect(pointer_prefix: &str, mut violations: Vec<Violation>) -> Defect {
    for violation in &mut violations {
        violation.pointer.insert_str(0, pointer_prefix);
    }
    Defect::Schema(violations)
}

fn exceeds_portable_limits(call: &Message, size: usize) -> bool {
    fn exceeds_depth(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(_) | Value::Object(_) if levels == 0 => true,
            Value::Array(items) => items.iter().any(|item| exceeds_depth(item, levels - 1)),
            Value::Object(members) => members
                .values()
                .any(|member| exceeds_depth(member, levels - 1)),
            _ => false,
        }
    }
    // `1.0` is an integer to some parsers and not to others.
    let has_float_id = call.raw_id().is_f64() && call.id().is_some();
    size > MAX_PORTABLE_BYTES || has_float_id || exceeds_depth(&call.value, MAX_PORTABLE_DEPTH)
}

/// Whether an HTTP request has a header that only the handshake era defines. A dual-era server may
/// route on it, and a stateless-only server is merely advised to ignore it.
fn has_handshake_header(call: &TrackedMessage) -> bool {
    let EventKind::HttpRequest { request, .. } = &call.event.kind else {
        return false;
    };
    [header::SESSION, header::LAST_EVENT_ID]
        .iter()
        .any(|name| request.headers.get(name).is_some())
}
