//! Sends a server request that the client runs as a core task.

use std::time::Duration;

use serde_json::{Value, json};

use crate::protocol::jsonrpc::Message;
use crate::protocol::{Revisions, method, task};
use crate::reference::server::call::Call;

const MAX_POLLS: usize = 20;
const MAX_POLL_INTERVAL_MS: u64 = 5000;

/// Returns the client's response, through a task if the client supports that. Returns `None` if the
/// session ends first.
pub(crate) async fn send_request(call: &Call, name: &str, mut params: Value) -> Option<Message> {
    let send = |name, params| call.session.send_request(&call.sink, name, params);
    let is_supported = method::has_capability(
        &call.client_capabilities(),
        &task::augmentation_capability(name),
    );
    if !is_supported || !call.revision.has(Revisions::CORE_TASKS) {
        return send(name, params).await;
    }
    params["task"] = json!({});
    let response = send(name, params).await?;
    let Some(mut snapshot) =
        task::find_created_task(call.revision, &response.value["result"]).cloned()
    else {
        return Some(response);
    };
    let id = json!({"taskId": snapshot["taskId"]});
    for _ in 0..MAX_POLLS {
        if snapshot["status"] != "working" {
            break;
        }
        let interval = snapshot["pollInterval"]
            .as_u64()
            .unwrap_or(MAX_POLL_INTERVAL_MS);
        tokio::time::sleep(Duration::from_millis(interval.min(MAX_POLL_INTERVAL_MS))).await;
        snapshot = send("tasks/get", id.clone()).await?.value["result"].clone();
    }
    send("tasks/result", id).await
}
