//! Default responses, for requests that the vector does not script.
//!
//! The handler is lenient, so that a client proceeds as far as possible. The judge reports
//! violations.

use serde_json::{Value, json};

use super::script::{ObservedClientState, Step};
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::{Era, Revision, Revisions, code, meta, method};
use crate::vector::client::MockServerConfig;

pub(super) struct DefaultHandler {
    config: MockServerConfig,
    supported_revisions: Revisions,
}

impl DefaultHandler {
    pub(super) fn new(config: MockServerConfig, tested: Revision) -> Self {
        let supported_revisions = match config.speaks.is_empty() {
            true => Revisions::until(tested),
            false => config
                .speaks
                .iter()
                .flat_map(|scope| scope.0.iter())
                .collect(),
        };
        Self {
            config,
            supported_revisions,
        }
    }

    pub(super) fn handle_request(
        &self,
        request: &Message,
        client_state: &ObservedClientState,
    ) -> Vec<Step> {
        let id = &request.value["id"];
        if let Some(version_error) = self.build_version_error(request) {
            return vec![Step::Status(400), Step::Respond(version_error)];
        }
        if request.method() == "subscriptions/listen" {
            return vec![
                Step::Subscribe,
                Step::Send(build_acknowledgment(request)),
                Step::Hold,
            ];
        }
        match self.build_result(request) {
            Some(result) => vec![Step::Respond(jsonrpc::build_result(
                id,
                self.complete_result(request, client_state, result),
            ))],
            None => {
                let status = self
                    .is_stateless(request, client_state)
                    .then_some(Step::Status(404));
                let error = jsonrpc::build_error(id, code::METHOD_NOT_FOUND, "Method not found");
                status.into_iter().chain([Step::Respond(error)]).collect()
            }
        }
    }

    /// Adds the members that a stateless result requires, where missing.
    pub(super) fn complete_result(
        &self,
        request: &Message,
        client_state: &ObservedClientState,
        mut result: Value,
    ) -> Value {
        let Some(members) = result
            .as_object_mut()
            .filter(|_| self.is_stateless(request, client_state))
        else {
            return result;
        };
        let is_complete = members.entry("resultType").or_insert("complete".into()) == "complete";
        if is_complete
            && method::find_in_any_revision(request.method()).is_some_and(|known| known.cacheable)
        {
            members.entry("ttlMs").or_insert(0.into());
            members.entry("cacheScope").or_insert("private".into());
        }
        members
            .entry("_meta")
            .or_insert(json!({meta::SERVER_INFO: meta::implementation_info()}));
        result
    }

    fn is_stateless(&self, request: &Message, client_state: &ObservedClientState) -> bool {
        let is_sessionless = client_state.negotiated.is_none() && request.method() != "initialize";
        self.find_newest_revision(Era::Stateless).is_some()
            && (request.meta(meta::PROTOCOL_VERSION).is_some() || is_sessionless)
    }

    fn find_newest_revision(&self, era: Era) -> Option<Revision> {
        self.supported_revisions
            .and(era.revisions())
            .iter()
            .next_back()
    }

    /// Returns the error for a request in an unsupported era or version.
    fn build_version_error(&self, request: &Message) -> Option<Value> {
        let id = &request.value["id"];
        let supported = self.supported_revisions.and(Revisions::STATELESS);
        let meta_version = request.meta(meta::PROTOCOL_VERSION);
        if request.method() == "initialize" {
            let message = format!("This server speaks only {supported}");
            return self
                .find_newest_revision(Era::Handshake)
                .is_none()
                .then(|| jsonrpc::build_error(id, code::METHOD_NOT_FOUND, &message));
        }
        if supported == Revisions::NONE {
            let is_stateless_request =
                meta_version.is_some() || request.method() == "server/discover";
            return is_stateless_request
                .then(|| jsonrpc::build_error(id, code::METHOD_NOT_FOUND, "Method not found"));
        }
        let requested = meta_version.filter(|meta_version| {
            !supported
                .iter()
                .any(|revision| *meta_version == revision.date())
        })?;
        let mut error = jsonrpc::build_error(
            id,
            code::UNSUPPORTED_VERSION,
            "Unsupported protocol version",
        );
        error["error"]["data"] =
            json!({"supported": supported.iter().collect::<Vec<_>>(), "requested": requested});
        Some(error)
    }

    fn build_result(&self, request: &Message) -> Option<Value> {
        let (config, params) = (&self.config, request.params());
        let list_or_default = |configured: &Option<Vec<Value>>, default_item: Value| {
            configured.clone().unwrap_or_else(|| vec![default_item])
        };
        let text = |text: &str| json!({"type": "text", "text": text});
        Some(match request.method() {
            "initialize" => {
                let requested = params["protocolVersion"]
                    .as_str()
                    .and_then(Revision::from_date);
                let negotiated = requested
                    .filter(|requested| {
                        requested.has(self.supported_revisions.and(Revisions::HANDSHAKE))
                    })
                    .or(self.find_newest_revision(Era::Handshake));
                json!({"protocolVersion": negotiated, "capabilities": self.capabilities(), "serverInfo": meta::implementation_info()})
            }
            "server/discover" => {
                let versions: Vec<_> = self
                    .supported_revisions
                    .and(Revisions::STATELESS)
                    .iter()
                    .collect();
                json!({"supportedVersions": versions, "capabilities": self.capabilities()})
            }
            "tools/list" => {
                json!({"tools": list_or_default(&config.tools, build_add_numbers_tool())})
            }
            "resources/list" => {
                json!({"resources": list_or_default(&config.resources, json!({"uri": "test://note", "name": "note"}))})
            }
            "resources/templates/list" => json!({"resourceTemplates": []}),
            "prompts/list" => {
                json!({"prompts": list_or_default(&config.prompts, json!({"name": "test_prompt"}))})
            }
            "tools/call" => {
                let sum = params["arguments"]["a"]
                    .as_f64()
                    .zip(params["arguments"]["b"].as_f64());
                json!({"content": [text(&sum.map_or("Done".to_owned(), |(a, b)| format!("The sum of {a} and {b} is {}", a + b)))]})
            }
            "resources/read" => {
                json!({"contents": [{"uri": params["uri"], "mimeType": "text/plain", "text": "A note"}]})
            }
            "prompts/get" => json!({"messages": [{"role": "user", "content": text("A prompt")}]}),
            "completion/complete" => json!({"completion": {"values": []}}),
            "ping"
            | "logging/setLevel"
            | "resources/subscribe"
            | "resources/unsubscribe"
            | "tasks/update"
            | "tasks/cancel" => json!({}),
            _ => return None,
        })
    }

    fn capabilities(&self) -> Value {
        let default_capabilities = || json!({"tools": {}, "resources": {"subscribe": true}, "prompts": {}, "logging": {}, "completions": {}});
        self.config
            .capabilities
            .clone()
            .unwrap_or_else(default_capabilities)
    }
}

/// Acknowledges only `toolsListChanged`, so that the result is often a strict subset of the
/// request.
fn build_acknowledgment(listen: &Message) -> Value {
    let requests_tools = listen.params()["notifications"]["toolsListChanged"] == true;
    let acknowledged = if requests_tools {
        json!({"toolsListChanged": true})
    } else {
        json!({})
    };
    let params = json!({"_meta": {meta::SUBSCRIPTION_ID: listen.value["id"]}, "notifications": acknowledged});
    jsonrpc::build_notification("notifications/subscriptions/acknowledged", params)
}

fn build_add_numbers_tool() -> Value {
    json!({
        "name": "add_numbers",
        "description": "Adds two numbers: a + b → sum",
        "inputSchema": {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}, "required": ["a", "b"]},
    })
}
