//! Each probe of a server is held only to the requirement that governs it.

use mcp_proctor::internal::protocol::sse::SseEvent;
use mcp_proctor::internal::protocol::{Revision, Role, Transport, header, jsonrpc, meta};
use mcp_proctor::internal::reference::server::QUIRKS;
use mcp_proctor::internal::transcript::{EventKind, ExchangeId};
use mcp_proctor::judge::Status;
use mcp_proctor::protocol::http::{HttpHead, HttpRequest};
use serde_json::json;

use super::large_integers::open_session;
use super::{list_findings, run_reference};
use crate::support::map_in_parallel;
use crate::support::traffic::{NO_FINDINGS, Traffic};

#[test]
fn variants_of_the_fixtures_give_no_finding() {
    let names = QUIRKS.iter().map(|quirk| quirk.name);
    let quirks: Vec<_> = names.filter(|name| name.starts_with("fixtures-")).collect();
    assert!(!quirks.is_empty());
    map_in_parallel(&quirks, |quirk| {
        let judged = run_reference("http", &[], &["--fixtures", "--quirk", quirk]);
        assert_eq!(list_findings(&judged), [], "{quirk}: {}", judged.run.stdout);
    });
}

#[test]
fn an_accepted_invalid_answer_is_found_in_both_eras() {
    let check = "elicitation/validates-answer";
    let judged = run_reference(
        "stdio",
        &["--only", check],
        &["--fixtures", "--fault", check],
    );
    let expected = [
        "elicitation/wrong-answer",
        "elicitation/wrong-answer-in-session",
    ];
    assert_eq!(
        list_findings(&judged),
        expected.map(|cause| (check, cause, Status::Warn))
    );
}

#[test]
fn a_stateless_only_server_that_refuses_a_session_id_gets_one_warning() {
    let judged = run_reference("http", &[], &["--fault", "http/stateless-only:session-id"]);
    let expected = [("http/stateless-only", "id-not-ignored", Status::Warn)];
    assert_eq!(list_findings(&judged), expected, "{}", judged.run.stdout);
}

#[test]
fn a_malformed_task_member_is_invalid_only_where_tasks_are_declared() {
    let with_tasks = json!({"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}});
    for (capabilities, expected) in [
        (json!({"tools": {}}), &NO_FINDINGS[..]),
        (with_tasks, &["jsonrpc/invalid-params"]),
    ] {
        let mut traffic = open_session(&capabilities);
        let params = json!({"name": "echo", "arguments": {}, "task": "a"});
        traffic
            .send_line(
                Role::Client,
                &jsonrpc::build_request(2, "tools/call", params),
            )
            .send_line(
                Role::Server,
                &jsonrpc::build_result(&2.into(), json!({"content": []})),
            );
        assert_eq!(traffic.take_findings(), expected);
    }
}

#[test]
fn a_finding_names_what_the_probe_varied() {
    let check = "input/asks-again";
    let judged = run_reference(
        "stdio",
        &["--only", check],
        &["--fixtures", "--fault", check],
    );
    let mut findings = judged.report.findings().peekable();
    assert!(findings.peek().is_some());
    for finding in findings {
        let expected = "with none of the requested inputResponses got error -32602";
        assert!(finding.message.ends_with(expected), "{}", finding.message);
    }
}

#[test]
fn a_finding_about_a_refused_request_names_its_unusual_member() {
    for (params, suffix) in [
        (json!({}), "got error -32602"),
        (
            json!({"_meta": {"com.example/note": 1}}),
            "(the request had the _meta key com.example/note)",
        ),
    ] {
        let mut traffic = open_session(&json!({}));
        traffic
            .send_line(Role::Client, &jsonrpc::build_request(2, "ping", params))
            .send_line(
                Role::Server,
                &jsonrpc::build_error(&2.into(), -32602, "Invalid params"),
            );
        let message = traffic.collect_messages("lifecycle/ping").concat();
        assert!(message.ends_with(suffix), "{message}");
    }
}

#[test]
fn error_32021_may_name_any_capability_that_the_call_was_seen_to_use() {
    let form = json!({"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}});
    let requests = json!({
        "name": {"method": "elicitation/create", "params": form},
        "where": {"method": "roots/list"},
    });
    for (required, expected) in [
        (json!({"elicitation": {"form": {}}}), &NO_FINDINGS[..]),
        (json!({"sampling": {}}), &["input/missing-capability"]),
    ] {
        let create_call = |id: i64, capabilities| {
            let meta = meta::build_request_meta(Revision::Jul2026, capabilities);
            jsonrpc::build_request(id, "tools/call", json!({"name": "ask", "_meta": meta}))
        };
        let server = json!({meta::SERVER_INFO: meta::implementation_info()});
        let list = json!({"_meta": meta::build_request_meta(Revision::Jul2026, json!({}))});
        let tools = json!({
            "resultType": "complete", "ttlMs": 0, "cacheScope": "public", "_meta": server,
            "tools": [{"name": "ask", "inputSchema": {"type": "object"}}],
        });
        let interim =
            json!({"resultType": "input_required", "inputRequests": requests, "_meta": server});
        let mut error = jsonrpc::build_error(&3.into(), -32021, "Missing capability");
        error["error"]["data"] = json!({"requiredCapabilities": required});
        let mut traffic = Traffic::open(Transport::Stdio, Some(Revision::Jul2026));
        traffic
            .send_line(Role::Client, &jsonrpc::build_request(1, "tools/list", list))
            .send_line(Role::Server, &jsonrpc::build_result(&1.into(), tools))
            .send_line(
                Role::Client,
                &create_call(2, json!({"roots": {}, "elicitation": {}})),
            )
            .send_line(Role::Server, &jsonrpc::build_result(&2.into(), interim))
            .send_line(
                Role::Client,
                &create_call(3, json!({"elicitation": {"url": {}}})),
            )
            .send_line(Role::Server, &error);
        assert_eq!(traffic.take_findings(), expected);
    }
}

#[test]
fn a_transport_error_on_a_subscription_is_not_an_ungraceful_end() {
    for (error, is_finding) in [(None, true), (Some("connection reset".to_owned()), false)] {
        let params = json!({
            "notifications": {},
            "_meta": meta::build_request_meta(Revision::Jul2026, json!({})),
        });
        let mut request = HttpRequest {
            method: "POST".to_owned(),
            body: (&jsonrpc::build_request(1, "subscriptions/listen", params)).into(),
            ..HttpRequest::default()
        };
        request.headers.set("Content-Type", "application/json");
        request
            .headers
            .set("Accept", "application/json, text/event-stream");
        request
            .headers
            .set(header::VERSION, Revision::Jul2026.date());
        request.headers.set(header::METHOD, "subscriptions/listen");
        let mut head = HttpHead {
            status: 200,
            headers: Default::default(),
        };
        head.headers.set("Content-Type", "text/event-stream");
        let acknowledgment = jsonrpc::build_notification(
            "notifications/subscriptions/acknowledged",
            json!({"notifications": {}, "_meta": {meta::SUBSCRIPTION_ID: 1}}),
        );
        let block = SseEvent::with_data(acknowledgment.to_string());
        let (exchange, by) = (ExchangeId(0), Role::Server);
        let mut traffic = Traffic::open(Transport::Http, Some(Revision::Jul2026));
        traffic
            .observe_event(EventKind::HttpRequest { exchange, request })
            .observe_event(EventKind::HttpHead { exchange, head })
            .observe_event(EventKind::Sse { exchange, block })
            .observe_event(EventKind::HttpEnd {
                exchange,
                by,
                error,
            });
        assert_eq!(
            traffic
                .take_findings()
                .contains(&"subscriptions/graceful-end"),
            is_finding
        );
    }
}
