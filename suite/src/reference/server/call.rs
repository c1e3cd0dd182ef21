//! The context of a request being handled, and the operations available to its handler.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value, json};

use super::session::Session;
use super::sink::MessageSink;
use super::tasks::Task;
use super::{Server, lifecycle};
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::{Revision, Revisions, code, json, meta, method};

const LIST_TTL_MS: u64 = 60_000;

pub(super) type HandlerResult = Result<Value, HandlerError>;

pub(crate) struct Call {
    pub session: Arc<Session>,
    pub revision: Revision,
    pub request: Arc<Message>,
    pub sink: MessageSink,
    /// The client's input responses from earlier round trips.
    pub input_responses: Mutex<Map<String, Value>>,
    /// The task that executes this call, if any.
    pub task: Option<Arc<Task>>,
}

/// The reason why a handler has no complete result.
#[derive(Debug)]
pub(crate) enum HandlerError {
    /// The `error` member of the response.
    Rpc(Value),
    /// Execution failed. For a tool, this becomes an `isError` result.
    Failed(String),
    /// The `input_required` result.
    InputRequired(Value),
    Cancelled,
}

impl Call {
    pub(crate) fn new(
        session: Arc<Session>,
        revision: Revision,
        request: Arc<Message>,
        sink: MessageSink,
    ) -> Self {
        Self {
            session,
            revision,
            request,
            sink,
            input_responses: Mutex::default(),
            task: None,
        }
    }

    pub(crate) fn server(&self) -> &Server {
        &self.session.server
    }

    pub(crate) fn params(&self) -> &Value {
        self.request.params()
    }

    /// The member `name` of `params`, or an empty string if it is not a string.
    pub(crate) fn string_param(&self, name: &str) -> &str {
        self.params()[name].as_str().unwrap_or_default()
    }

    pub(crate) fn argument(&self, name: &str) -> &Value {
        &self.params()["arguments"][name]
    }

    /// The argument `name`, or an empty string if it is not a string.
    pub(crate) fn string_argument(&self, name: &str) -> &str {
        self.argument(name).as_str().unwrap_or_default()
    }

    pub(crate) fn client_capabilities(&self) -> Arc<Value> {
        if self.revision.is_stateless() {
            Arc::new(self.params()["_meta"][meta::CLIENT_CAPABILITIES].clone())
        } else {
            self.session.state().capabilities.clone()
        }
    }

    pub(crate) fn notify(&self, method: &str, params: Value) {
        match &self.task {
            Some(task) => task.notify(self, method, params),
            None => self.sink.send(jsonrpc::build_notification(method, params)),
        }
    }

    /// Does nothing unless the request has a progress token.
    pub(crate) fn report_progress(&self, progress: u64, total: u64, message: &str) {
        let Some(token) = self.request.meta(meta::PROGRESS_TOKEN) else {
            return;
        };
        let mut params = json!({"progressToken": token, "progress": progress, "total": total});
        if self.revision.has(Revisions::PROGRESS_MESSAGE) {
            params["message"] = message.into();
        }
        self.notify("notifications/progress", params);
    }

    /// Does nothing unless the client enabled logging at `level` or lower.
    pub(crate) fn log(&self, level: &str, text: &str) {
        let min_severity = if self.revision.is_stateless() {
            let level = self.request.meta(meta::LOG_LEVEL);
            level.and_then(Value::as_str).and_then(meta::severity_index)
        } else {
            self.session.state().log_level
        };
        if min_severity.is_some() && meta::severity_index(level) >= min_severity {
            let params = json!({"level": level, "logger": "helpdesk", "data": text});
            self.notify("notifications/message", params);
        }
    }

    pub(crate) fn send_response(&self, outcome: HandlerResult) {
        let id = &self.request.value["id"];
        self.sink.send(match outcome {
            Ok(result) | Err(HandlerError::InputRequired(result)) => jsonrpc::build_result(
                id,
                add_stateless_fields(result, self.request.method(), self.revision),
            ),
            Err(HandlerError::Rpc(error)) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
            Err(HandlerError::Failed(reason)) => {
                jsonrpc::build_error(id, code::INTERNAL_ERROR, &reason)
            }
            Err(HandlerError::Cancelled) => return,
        });
    }
}

impl HandlerError {
    pub(crate) fn error(code: i64, message: impl Into<String>) -> Self {
        Self::Rpc(json!({"code": code, "message": message.into()}))
    }

    pub(crate) fn error_with_data(code: i64, message: impl Into<String>, data: Value) -> Self {
        Self::Rpc(json!({"code": code, "message": message.into(), "data": data}))
    }

    pub(crate) fn invalid_params(message: impl Into<String>) -> Self {
        Self::error(code::INVALID_PARAMS, message)
    }

    pub(crate) fn unknown_method(name: &str) -> Self {
        let message = format!("unknown method {}", json::truncate_preview(name));
        Self::error(code::METHOD_NOT_FOUND, message)
    }

    pub(crate) fn missing_resource(call: &Call) -> Self {
        let code = code::for_missing_resource(call.revision);
        Self::error_with_data(
            code,
            "resource not found",
            json!({"uri": call.string_param("uri")}),
        )
    }
}

/// Adds `resultType`, caching hints and server info to `result` if `revision` is stateless.
pub(super) fn add_stateless_fields(mut result: Value, method: &str, revision: Revision) -> Value {
    let Some(members) = result.as_object_mut().filter(|_| revision.is_stateless()) else {
        return result;
    };
    let is_complete = *members.entry("resultType").or_insert("complete".into()) == "complete";
    if is_complete && method::find_in_any_revision(method).is_some_and(|method| method.cacheable) {
        // Resource contents may change at any time and differ between users.
        let (ttl, scope) = if method == "resources/read" {
            (0, "private")
        } else {
            (LIST_TTL_MS, "public")
        };
        members.entry("ttlMs").or_insert(ttl.into());
        members.entry("cacheScope").or_insert(scope.into());
    }
    if let Value::Object(result_meta) = members.entry("_meta").or_insert(json!({})) {
        result_meta.insert(meta::SERVER_INFO.to_owned(), lifecycle::build_server_info());
    }
    result
}
