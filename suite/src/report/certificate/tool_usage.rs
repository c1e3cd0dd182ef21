//! Follows which of a server's tools were seen to work.

use std::collections::HashMap;

use crate::protocol::task;
use crate::tracking::{Catalog, Outcome};

/// Ordered from the least evidence to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ToolUsage {
    Listed,
    /// A call got a result, which may be an error, a request for input or a task.
    Answered,
    /// A call ended in a result without `isError`.
    Succeeded,
}

#[derive(Default)]
pub(super) struct UsageTracker {
    /// By task id, the tool that the task runs.
    task_tools: HashMap<String, String>,
}

impl UsageTracker {
    /// What `outcome` shows, by tool name.
    pub(super) fn observe(
        &mut self,
        outcome: &Outcome,
        catalog: &Catalog,
    ) -> Vec<(String, ToolUsage)> {
        let Some(result) = outcome.result() else {
            return Vec::new();
        };
        let task_id = outcome.call.message.params()["taskId"].as_str();
        let task_tool = task_id.and_then(|id| self.task_tools.get(id)).cloned();
        let (tool, result) = match outcome.method() {
            "tools/list" => {
                let tools = catalog.items("tools/list").iter();
                return tools
                    .map(|tool| (tool.key.clone(), ToolUsage::Listed))
                    .collect();
            }
            "tools/call" => {
                let tool = outcome
                    .call
                    .subject()
                    .and_then(|name| catalog.find_tool(name));
                let tool = tool.map(|tool| tool.key.clone());
                let created = task::find_created_task(outcome.call.revision, result);
                let task_id = created.and_then(|task| task["taskId"].as_str());
                self.task_tools
                    .extend(task_id.map(String::from).zip(tool.clone()));
                (tool, outcome.final_result().filter(|_| created.is_none()))
            }
            "tasks/result" => (task_tool, Some(result)),
            "tasks/get" => (task_tool, result.get("result")),
            _ => return Vec::new(),
        };
        let usage = match result.is_some_and(|result| result["isError"] != true) {
            true => ToolUsage::Succeeded,
            false => ToolUsage::Answered,
        };
        Vec::from_iter(tool.map(|tool| (tool, usage)))
    }
}
