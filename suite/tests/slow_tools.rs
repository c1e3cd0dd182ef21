//! A slow tool is not a broken one.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use mcp_proctor::judge::Status;
use mcp_proctor::transport::listen::Reply;
use serde_json::json;

use crate::support::{RunWithReport, run_cli_with_report};
use crate::transport::InterceptedServer;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Tests a server with one tool. `get_latency` maps the index of a call to its latency, or to
/// `None` for a call that is never answered.
fn test_tool(get_latency: fn(usize) -> Option<Duration>) -> RunWithReport {
    let call_count = AtomicUsize::new(0);
    let server = InterceptedServer::start(move |request, message| {
        // The server rejects the other requests before they reach a tool.
        let headers = &request.headers;
        let is_admitted = headers.get("Origin").is_none()
            && headers.get("MCP-Protocol-Version") == Some("2025-11-25")
            && headers
                .get("Mcp-Session-Id")
                .is_some_and(|id| !id.contains("no-such"));
        let respond = |result| json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
        match message["method"].as_str()? {
            "tools/list" if message["params"].get("cursor").is_none() => {
                let tool = json!({"name": "report", "description": "d", "inputSchema": {"type": "object"},
                    "annotations": {"readOnlyHint": true}});
                Some(Reply::json(200, &respond(json!({"tools": [tool]}))))
            }
            "tools/call" if message["params"]["name"] == "report" && is_admitted => {
                let latency = get_latency(call_count.fetch_add(1, Relaxed));
                let event = format!("data: {}\n\n", respond(json!({"content": []})));
                let (reply, stream) = Reply::event_stream();
                tokio::spawn(async move {
                    tokio::time::sleep(latency.unwrap_or(Duration::from_secs(3600))).await;
                    stream.send(event.into()).await.ok();
                });
                Some(reply)
            }
            _ => None,
        }
    });
    let timeout = format!("{TIMEOUT:?}");
    run_cli_with_report([
        "server",
        "--revision",
        "2025-11-25",
        "--timeout",
        &timeout,
        "--url",
        server.url.as_str(),
    ])
}

#[test]
fn tool_that_answers_after_the_timeout_passes() {
    let judged = test_tool(|index| {
        Some(if index < 2 {
            TIMEOUT * 3 / 2
        } else {
            Duration::ZERO
        })
    });
    assert_eq!(judged.run.code, 0, "{}", judged.run.stdout);
}

#[test]
fn tool_that_never_answers_is_an_error_that_names_the_option() {
    let judged = test_tool(|_| None);
    assert_eq!(judged.ids_with_status(Status::Fail), BTreeSet::new());
    judged
        .run
        .assert_exit_code(2)
        .assert_output_contains("the tool report")
        .assert_output_contains("--timeout");
}

#[test]
fn silence_of_a_tool_that_has_answered_promptly_fails() {
    let judged = test_tool(|index| (index == 0).then_some(Duration::ZERO));
    assert_eq!(
        judged.ids_with_status(Status::Fail),
        BTreeSet::from(["jsonrpc/answers-requests"])
    );
}
