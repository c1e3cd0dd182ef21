use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mcp_proctor::judge::Status;
use mcp_proctor::transport::listen::{Body, Reply};
use serde_json::{Map, Value, json};

use super::run_with_resource_limits;
use crate::support::RunWithReport;
use crate::transport::InterceptedServer;

const ANSWERS_REQUESTS_ID: &str = "jsonrpc/answers-requests";

/// Tests the reference server with its response to `method` replaced by `respond`.
fn run_with_replaced_response(
    method: &'static str,
    respond: impl Fn(&Value) -> Reply + Send + Sync + 'static,
) -> RunWithReport {
    let server = InterceptedServer::start(move |_, message| {
        (message["method"] == method).then(|| respond(message))
    });
    let run_result = run_with_resource_limits(&["--url", server.url.as_str()]);
    let passed = run_result.ids_with_status(Status::Pass);
    assert!(
        passed.contains("jsonrpc/unknown-method"),
        "{:#?}",
        run_result.run
    );
    run_result
}

fn build_result_reply(request: &Value, result: Value) -> Reply {
    Reply::json(
        200,
        &json!({"jsonrpc": "2.0", "id": request["id"], "result": result}),
    )
}

fn build_endless_reply(content_type: &str, chunk: Vec<u8>, interval: Duration) -> Reply {
    let (reply, stream) = Reply::event_stream();
    tokio::spawn(async move {
        while stream.send(chunk.clone()).await.is_ok() {
            tokio::time::sleep(interval).await;
        }
    });
    reply.header("Content-Type", content_type)
}

/// Tests a server with one read-only tool that uses `schema` for both its input and its output.
fn run_with_tool_schema(schema: Value, output: Value) -> RunWithReport {
    let server = InterceptedServer::start(move |_, message| match message["method"].as_str()? {
        "tools/list" if message["params"].get("cursor").is_none() => {
            let annotations = json!({"readOnlyHint": true});
            let tool = json!({"name": "t", "description": "d", "inputSchema": schema, "outputSchema": schema, "annotations": annotations});
            Some(build_result_reply(message, json!({"tools": [tool]})))
        }
        "tools/call" if message["params"]["name"] == "t" => {
            let content = json!([{"type": "text", "text": output.to_string()}]);
            Some(build_result_reply(
                message,
                json!({"content": content, "structuredContent": output}),
            ))
        }
        _ => None,
    });
    let run_result = run_with_resource_limits(&["--url", server.url.as_str()]);
    assert!(
        run_result
            .ids_with_status(Status::Pass)
            .contains(ANSWERS_REQUESTS_ID),
        "{:#?}",
        run_result.run
    );
    run_result
}

#[test]
fn endless_body_or_event_hits_harness_limit_without_violation() {
    for content_type in ["application/json", "text/event-stream"] {
        let run_result = run_with_replaced_response("prompts/get", |_| {
            build_endless_reply(content_type, vec![b' '; 8 << 20], Duration::ZERO)
        });
        assert_eq!(
            run_result.ids_with_status(Status::Fail),
            BTreeSet::new(),
            "{:#?}",
            run_result.run
        );
        assert!(run_result.run.code == 2 && run_result.run.stdout.contains("longer than 64 MiB"));
    }
}

#[test]
fn endless_stream_without_response_times_out() {
    let notification = "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/vendor/tick\"}\n\n";
    let run_result = run_with_replaced_response("prompts/get", |_| {
        build_endless_reply(
            "text/event-stream",
            notification.repeat(1000).into(),
            Duration::ZERO,
        )
    });
    assert_eq!(
        run_result.finding_ids(),
        [ANSWERS_REQUESTS_ID].into(),
        "{:#?}",
        run_result.run
    );
}

#[test]
fn one_byte_per_second_response_times_out() {
    let run_result = run_with_replaced_response("prompts/get", |_| {
        build_endless_reply("application/json", vec![b' '], Duration::from_secs(1))
    });
    assert_eq!(
        run_result.finding_ids(),
        [ANSWERS_REQUESTS_ID].into(),
        "{:#?}",
        run_result.run
    );
}

#[test]
fn repeatedly_interrupted_stream_is_abandoned() {
    let is_first = AtomicBool::new(true);
    let server = InterceptedServer::start(move |request, message| {
        let resumed = request
            .headers
            .get("Last-Event-ID")
            .filter(|id| id.starts_with("again"));
        let id = match resumed {
            Some(id) => format!("{id}+"),
            // The first `prompts/get` requests have invalid headers and must still be rejected.
            None if message["method"] == "prompts/get"
                && message["id"].is_string()
                && is_first.swap(false, Ordering::Relaxed) =>
            {
                "again".to_owned()
            }
            None => return None,
        };
        let body = Body::Whole(format!("id: {id}\nretry: 20\ndata:\n\n").into());
        Some(Reply {
            body,
            ..Reply::event_stream().0
        })
    });
    let run_result =
        run_with_resource_limits(&["--url", server.url.as_str(), "--only", ANSWERS_REQUESTS_ID]);
    assert!(
        run_result.finding_ids().contains(ANSWERS_REQUESTS_ID),
        "{:#?}",
        run_result.run
    );
}

#[test]
fn endless_pagination_hits_harness_limit_without_violation() {
    let run_result = run_with_replaced_response("resources/templates/list", |request| {
        let cursor = request["params"]["cursor"].as_str();
        let page = cursor
            .and_then(|cursor| cursor.parse().ok())
            .unwrap_or(0_u64);
        let template = json!({"name": "t", "uriTemplate": format!("t{page}://{{x}}")});
        build_result_reply(
            request,
            json!({"resourceTemplates": [template], "nextCursor": (page + 1).to_string()}),
        )
    });
    assert_eq!(
        run_result.ids_with_status(Status::Fail),
        BTreeSet::new(),
        "{:#?}",
        run_result.run
    );
    assert!(run_result.run.code == 2 && run_result.run.stdout.contains("pages"));
}

#[test]
fn large_pages_and_excessive_value_count_hit_harness_limit() {
    let large_pages = run_with_replaced_response("resources/templates/list", |request| {
        let page = json!({"resourceTemplates": [], "padding": " ".repeat(8 << 20), "nextCursor": request["id"].to_string()});
        build_result_reply(request, page)
    });
    let many_values = run_with_replaced_response("resources/templates/list", |_| Reply {
        body: Body::Whole(format!("[{}0]", "0,".repeat(8 << 20)).into()),
        ..Reply::json(200, &Value::Null)
    });
    for (run_result, limit) in [(large_pages, "64 MiB"), (many_values, "3000000 values")] {
        assert_eq!(
            run_result.ids_with_status(Status::Fail),
            BTreeSet::new(),
            "{:#?}",
            run_result.run
        );
        assert!(
            run_result.run.stdout.contains(limit),
            "{:#?}",
            run_result.run
        );
    }
}

#[test]
fn permanent_server_failure_is_one_finding() {
    let is_down = AtomicBool::new(false);
    let server = InterceptedServer::start(move |_, message| {
        let is_trigger = message["method"] == "prompts/get";
        (is_down.fetch_or(is_trigger, Ordering::Relaxed) || is_trigger).then(|| Reply::empty(500))
    });
    let run_result = run_with_resource_limits(&["--url", server.url.as_str()]);
    assert_eq!(
        run_result.report.findings().count(),
        1,
        "{:#?}",
        run_result.run
    );
    assert!(run_result.run.code == 1 && run_result.run.stdout.contains("stopped responding"));
}

#[test]
fn reference_cycle_does_not_break_run() {
    let definitions = json!({"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}});
    let schema = json!({"type": "object", "$defs": definitions, "required": ["x", "y"],
        "properties": {"x": {"$ref": "#/$defs/a"}, "y": {"$ref": "#"}}});
    run_with_tool_schema(schema, json!({"x": 1, "y": {}}));
}

#[test]
fn exponential_combinators_do_not_break_run() {
    let level = |n: u32| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (
            n.to_string(),
            json!({"allOf": [next, {"anyOf": [next, next]}]}),
        )
    };
    let mut definitions: Map<_, _> = (0..60).map(level).collect();
    definitions.insert("60".into(), json!({"type": "integer"}));
    let schema =
        json!({"type": "object", "$defs": definitions, "properties": {"x": {"$ref": "#/$defs/0"}}});
    let run_result = run_with_tool_schema(schema, json!({"x": 1}));
    assert_eq!(
        run_result.ids_with_status(Status::Fail),
        BTreeSet::new(),
        "{:#?}",
        run_result.run
    );
}

#[test]
fn catastrophic_patterns_do_not_break_run() {
    let patterns = ["^(a+)+$", r"^(?=a)(a|aa)+\1$", "^((a{1000}){1000}){1000}$"];
    let properties: Map<_, _> = (patterns.iter().zip(["x", "y", "z"]))
        .map(|(pattern, name)| (name.into(), json!({"type": "string", "pattern": pattern})))
        .collect();
    let text = "a".repeat(5000) + "!";
    run_with_tool_schema(
        json!({"type": "object", "properties": properties}),
        json!({"x": text, "y": text, "z": text}),
    );
}
