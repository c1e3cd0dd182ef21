//! Responses to the requests that a server sends to the client.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::ClientCore;
use super::immediate_tasks::HandlerResult;
use crate::protocol::{code, jsonrpc, task};
use crate::schema_gen::Values;
use crate::tracking::TrackedMessage;
use crate::vector::InterleavedMessage;

const MAX_PENDING_REQUESTS: usize = 256;

/// The responses with possible side effects that the user has allowed. The default allows none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Permissions {
    /// Whether an elicitation may be accepted, which may trigger a destructive action.
    pub may_accept_elicitation: bool,
    /// Whether `roots/list` returns a test root instead of an empty list.
    pub may_list_test_root: bool,
}

impl ClientCore {
    /// The `inputResponses` for an `input_required` result.
    pub fn build_input_responses(&self, result: &Value, permissions: Permissions) -> Value {
        let requests = result["inputRequests"].as_object().into_iter().flatten();
        let responses = requests.filter_map(|(key, request)| {
            Some((key.clone(), self.build_result(request, permissions)?))
        });
        responses.collect::<Map<_, _>>().into()
    }

    /// Returns the params for retrying a request, or `None` if `result` is not `input_required`.
    pub fn build_retry_params(
        &self,
        params: &Value,
        result: &Value,
        permissions: Permissions,
    ) -> Option<Value> {
        if result["resultType"] != "input_required" {
            return None;
        }
        let mut params = params.as_object()?.clone();
        params.retain(|key, _| key != "inputResponses" && key != "requestState");
        params.extend(result.get("inputRequests").map(|_| {
            (
                "inputResponses".to_owned(),
                self.build_input_responses(result, permissions),
            )
        }));
        params.extend(
            result
                .get("requestState")
                .map(|state| ("requestState".to_owned(), state.clone())),
        );
        Some(params.into())
    }

    /// Queues `request` for [`Self::take_responses`], unless the queue is full.
    pub fn enqueue_request(&mut self, request: &Arc<TrackedMessage>) {
        if self.pending_requests.len() < MAX_PENDING_REQUESTS {
            self.pending_requests.push(request.clone());
        }
    }

    /// The number of queued server requests, including deferred ones.
    pub fn pending_request_count(&self) -> usize {
        self.pending_requests.len()
    }

    /// Sets whether server requests that belong to a task stay in the queue.
    pub fn defer_task_requests(&mut self, should_defer: bool) {
        self.defers_task_requests = should_defer;
    }

    /// Dequeues the server requests that are not deferred, and returns their responses. `now` is
    /// the timestamp for the tasks that they create or update.
    pub fn take_responses(&mut self, permissions: Permissions, now: Timestamp) -> Vec<Value> {
        let mut responses = Vec::new();
        for tracked in std::mem::take(&mut self.pending_requests) {
            if self.defers_task_requests && tracked.message.meta(task::RELATED_TASK_KEY).is_some() {
                self.pending_requests.push(tracked);
                continue;
            }
            let request = &tracked.message.value;
            let mut result = self.handle_request(request, permissions);
            if self.capabilities().get("tasks").is_some() {
                result = self.tasks.handle_request(request, result, now);
            }
            responses.push(wrap_result(request, result));
        }
        responses
    }

    /// Returns the response to `request`, without queueing it or running it as a task.
    pub fn build_response(&self, request: &Value, permissions: Permissions) -> Value {
        wrap_result(request, self.handle_request(request, permissions))
    }

    fn handle_request(&self, request: &Value, permissions: Permissions) -> HandlerResult {
        let method = request["method"].as_str().unwrap_or_default();
        let error = match self.overrides.results.contains_key(method) {
            true => (code::INTERNAL_ERROR, "The client could not answer"),
            false => (code::METHOD_NOT_FOUND, "Method not found"),
        };
        self.build_result(request, permissions).ok_or(error)
    }

    fn build_result(&self, request: &Value, permissions: Permissions) -> Option<Value> {
        let method = request["method"].as_str()?;
        if self.handles_only_ping && method != "ping" {
            return None;
        }
        let decline = json!({"action": "decline"});
        let configured =
            InterleavedMessage::find_result(&self.overrides.interleaved_messages, request)
                .or(self.overrides.results.get(method));
        Some(match (method, configured) {
            (_, Some(Value::Null)) => return None,
            ("elicitation/create", _)
                if !permissions.may_accept_elicitation
                    && configured.is_none_or(|configured| configured["action"] != "cancel") =>
            {
                decline
            }
            (_, Some(configured)) => configured.clone(),
            ("elicitation/create", None) => {
                let content = Values::new(&request["params"]["requestedSchema"])
                    .and_then(|form| form.fullest());
                content.filter(Value::is_object).map_or(
                    decline,
                    |content| json!({"action": "accept", "content": content}),
                )
            }
            ("sampling/createMessage", None) => json!({
                "role": "assistant",
                "content": {"type": "text", "text": "A sample reply."},
                "model": env!("CARGO_PKG_NAME"),
                "stopReason": "endTurn",
            }),
            ("roots/list", None) if permissions.may_list_test_root => {
                json!({"roots": [{"uri": "file:///test/root", "name": "Test"}]})
            }
            ("roots/list", None) => json!({"roots": []}),
            ("ping", None) => json!({}),
            _ => return None,
        })
    }
}

fn wrap_result(request: &Value, result: HandlerResult) -> Value {
    match result {
        Ok(result) => jsonrpc::build_result(&request["id"], result),
        Err((code, description)) => jsonrpc::build_error(&request["id"], code, description),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client_core::test_support::build_message;
    use crate::protocol::{Revision, Role};

    fn request_response(core: &ClientCore, method: &str, permissions: Permissions) -> Value {
        core.build_response(&jsonrpc::build_request(1, method, Value::Null), permissions)
    }

    fn enqueue_sampling_request(core: &mut ClientCore, params: Value) {
        let request = jsonrpc::build_request(1, "sampling/createMessage", params);
        core.enqueue_request(&Arc::new(build_message(Role::Server, request, 0)));
    }

    #[test]
    fn elicitation_is_accepted_only_with_permission() {
        let mut core = ClientCore::new(Revision::Nov2025);
        for (configured, may_accept_elicitation, expected) in [
            ("accept", false, "decline"),
            ("accept", true, "accept"),
            ("cancel", false, "cancel"),
        ] {
            core.override_result("elicitation/create", json!({"action": configured}));
            let permissions = Permissions {
                may_accept_elicitation,
                ..Permissions::default()
            };
            let response = request_response(&core, "elicitation/create", permissions);
            assert_eq!(response["result"]["action"], expected);
        }
    }

    #[test]
    fn null_override_produces_internal_error_until_cleared() {
        let mut core = ClientCore::new(Revision::Nov2025);
        core.override_result("roots/list", Value::Null);
        let response = request_response(&core, "roots/list", Permissions::default());
        assert_eq!(response["error"]["code"], code::INTERNAL_ERROR);
        core.clear_overrides();
        let response = request_response(&core, "roots/list", Permissions::default());
        assert_eq!(response["result"], json!({"roots": []}));
    }

    #[test]
    fn client_without_capabilities_handles_only_ping() {
        let core = ClientCore::without_capabilities(Revision::Nov2025);
        assert_eq!(
            request_response(&core, "ping", Permissions::default())["result"],
            json!({})
        );
        let response = request_response(&core, "roots/list", Permissions::default());
        assert_eq!(response["error"]["code"], code::METHOD_NOT_FOUND);
    }

    #[test]
    fn retry_replaces_input_of_previous_round() {
        let core = ClientCore::new(Revision::Jul2026);
        let params = json!({"name": "add", "requestState": "old", "inputResponses": {"a": {}}});
        let result = json!({"resultType": "input_required", "inputRequests": {"b": {"method": "roots/list"}}});
        assert_eq!(
            core.build_retry_params(&params, &result, Permissions::default()),
            Some(json!({"name": "add", "inputResponses": {"b": {"roots": []}}}))
        );
        assert_eq!(
            core.build_retry_params(&params, &json!({}), Permissions::default()),
            None
        );
    }

    #[test]
    fn task_related_request_stays_queued_while_deferred() {
        let mut core = ClientCore::new(Revision::Nov2025);
        enqueue_sampling_request(
            &mut core,
            json!({"_meta": {task::RELATED_TASK_KEY: {"taskId": "a"}}}),
        );
        enqueue_sampling_request(&mut core, json!({}));
        for (should_defer, expected_pending_count) in [(true, 1), (false, 0)] {
            core.defer_task_requests(should_defer);
            let responses = core.take_responses(Permissions::default(), Timestamp::UNIX_EPOCH);
            assert_eq!(responses.len(), 1);
            assert_eq!(core.pending_request_count(), expected_pending_count);
        }
    }

    #[test]
    fn task_is_created_at_given_time() {
        let mut core = ClientCore::new(Revision::Nov2025);
        core.replace_capability_override(Some(json!({"tasks": {}})));
        enqueue_sampling_request(&mut core, json!({"task": {}}));
        let responses = core.take_responses(Permissions::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(
            responses[0]["result"]["task"]["createdAt"],
            "1970-01-01T00:00:00Z"
        );
    }
}
