//! Runs server requests as core tasks in our clients. The result is computed immediately, but the
//! task reports `working` for one poll, so that the requestor's polling is observable.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::protocol::{code, task};

const MAX_TASKS: usize = 256;
const POLL_INTERVAL_MS: u64 = 70;

/// A result, or an error's code and message.
pub(crate) type HandlerResult = Result<Value, (i64, &'static str)>;

/// Newest first.
#[derive(Debug, Default)]
pub(crate) struct ImmediateTasks(VecDeque<Task>);

#[derive(Debug)]
struct Task {
    snapshot: Value,
    outcome: HandlerResult,
    is_polled: bool,
}

impl ImmediateTasks {
    /// Handles a task-augmented request or a `tasks/` method. `direct_result` is the result of
    /// `request` without task augmentation. `now` is the timestamp of any change to a task.
    pub(crate) fn handle_request(
        &mut self,
        request: &Value,
        direct_result: HandlerResult,
        now: Timestamp,
    ) -> HandlerResult {
        let (method, params) = (
            request["method"].as_str().unwrap_or_default(),
            &request["params"],
        );
        match method {
            "elicitation/create" | "sampling/createMessage" if params["task"].is_object() => {
                self.create_task(direct_result, now)
            }
            "tasks/list" if params.get("cursor").is_some() => {
                Err((code::INVALID_PARAMS, "Unknown cursor"))
            }
            "tasks/list" => {
                Ok(json!({"tasks": self.0.iter().map(|task| &task.snapshot).collect::<Vec<_>>()}))
            }
            "tasks/get" | "tasks/result" | "tasks/cancel" => {
                let task = self
                    .0
                    .iter_mut()
                    .find(|task| task.snapshot["taskId"] == params["taskId"]);
                task.ok_or((code::INVALID_PARAMS, "Unknown task"))?
                    .handle_method(method, now)
            }
            _ => direct_result,
        }
    }

    fn create_task(&mut self, outcome: HandlerResult, now: Timestamp) -> HandlerResult {
        if self.0.len() == MAX_TASKS {
            return Err((code::INTERNAL_ERROR, "Too many tasks"));
        }
        let now = now.to_string();
        let snapshot = json!({
            "taskId": Uuid::new_v4().to_string(),
            "status": "working",
            "createdAt": now,
            "lastUpdatedAt": now,
            "ttl": null,
            "pollInterval": POLL_INTERVAL_MS,
        });
        let task = self.0.push_front_mut(Task {
            snapshot,
            outcome,
            is_polled: false,
        });
        Ok(json!({"task": task.snapshot}))
    }
}

impl Task {
    fn handle_method(&mut self, method: &str, now: Timestamp) -> HandlerResult {
        let is_working = self.snapshot["status"] == "working";
        if method == "tasks/cancel" {
            if !is_working {
                return Err((code::INVALID_PARAMS, "The task has ended"));
            }
            self.outcome = Err((code::INVALID_PARAMS, "The task was cancelled"));
            self.set_terminal_status("cancelled", now);
        } else if is_working && (self.is_polled || method == "tasks/result") {
            self.set_terminal_status(
                if self.outcome.is_ok() {
                    "completed"
                } else {
                    "failed"
                },
                now,
            );
        }
        self.is_polled = true;
        if method != "tasks/result" {
            return Ok(self.snapshot.clone());
        }
        let mut result = self.outcome.clone()?;
        if let Some(members) = result.as_object_mut() {
            let related_meta = json!({task::RELATED_TASK_KEY: {"taskId": self.snapshot["taskId"]}});
            members.insert("_meta".to_owned(), related_meta);
        }
        Ok(result)
    }

    fn set_terminal_status(&mut self, status: &str, now: Timestamp) {
        self.snapshot["status"] = status.into();
        self.snapshot["lastUpdatedAt"] = now.to_string().into();
        if let Err((_, reason)) = self.outcome {
            self.snapshot["statusMessage"] = reason.into();
        }
    }
}
