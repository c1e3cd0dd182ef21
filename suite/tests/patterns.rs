//! Races that the progress, cancellation, subscription and logging rules must accept, each paired
//! with the most similar traffic that produces a finding.

mod replies;
mod sessions;

use mcp_proctor::internal::protocol::{Revision, Role, Transport, jsonrpc, meta};
use mcp_proctor::internal::transcript::EventKind;
use serde_json::{Value, json};

use crate::support::traffic::{NO_FINDINGS, Traffic};

impl Traffic {
    /// A stateless server over stdio that has one tool.
    fn new() -> Self {
        let mut traffic = Self::open(Transport::Stdio, Some(Revision::Jul2026));
        let tools = json!([{"name": "slow", "inputSchema": {"type": "object"}}]);
        traffic.send_request(99, "tools/list", json!({}));
        traffic.send_result(
            99,
            json!({"tools": tools, "ttlMs": 0, "cacheScope": "public"}),
        );
        traffic
    }

    fn send_request(&mut self, id: i64, method: &str, mut params: Value) -> &mut Self {
        for (key, value) in meta::build_request_meta(Revision::Jul2026, json!({})) {
            params["_meta"][key] = value;
        }
        self.send_line(Role::Client, &jsonrpc::build_request(id, method, params))
    }

    fn call_tool(&mut self, id: i64, meta: Value) -> &mut Self {
        self.send_request(id, "tools/call", json!({"name": "slow", "_meta": meta}))
    }

    fn cancel_request(&mut self, id: i64) -> &mut Self {
        self.send_line(
            Role::Client,
            &jsonrpc::build_notification("notifications/cancelled", json!({"requestId": id})),
        )
    }

    fn send_result(&mut self, id: i64, mut result: Value) -> &mut Self {
        result["resultType"] = "complete".into();
        result["_meta"][meta::SERVER_INFO] = meta::implementation_info();
        self.send_line(Role::Server, &jsonrpc::build_result(&id.into(), result))
    }

    fn complete_call(&mut self, id: i64) -> &mut Self {
        self.send_result(id, json!({"content": []}))
    }

    fn send_notification(&mut self, name: &str, params: Value) -> &mut Self {
        self.send_line(
            Role::Server,
            &jsonrpc::build_notification(&format!("notifications/{name}"), params),
        )
    }

    fn send_progress(&mut self, progress: u64) -> &mut Self {
        self.send_notification(
            "progress",
            json!({"progressToken": "t", "progress": progress}),
        )
    }

    /// Opens subscription 1, which the server acknowledges in full.
    fn open_subscription(&mut self, filter: &Value) -> &mut Self {
        self.send_request(1, "subscriptions/listen", json!({"notifications": filter}));
        self.send_notification(
            "subscriptions/acknowledged",
            json!({"notifications": filter, "_meta": {meta::SUBSCRIPTION_ID: 1}}),
        )
    }

    fn end_subscription(&mut self) -> &mut Self {
        self.send_result(1, json!({"_meta": {meta::SUBSCRIPTION_ID: 1}}))
    }
}

#[test]
fn progress_token_state_resets_per_request() {
    let token = || json!({"progressToken": "t"});
    let mut traffic = Traffic::new();
    traffic
        .call_tool(1, token())
        .send_progress(5)
        .complete_call(1)
        .call_tool(2, token())
        .send_progress(1)
        .complete_call(2);
    assert_eq!(traffic.take_findings(), NO_FINDINGS);
    assert_eq!(traffic.send_progress(2).take_findings(), ["progress/stops"]);
}

#[test]
fn server_may_ignore_all_cancellations_but_not_only_one_id() {
    for (answered_ids, expected) in [
        (&[1, 0, 2][..], &NO_FINDINGS[..]),
        (&[0], &["cancellation/no-response"]),
    ] {
        let mut traffic = Traffic::new();
        for id in [1, 0, 2] {
            traffic.call_tool(id, json!({})).cancel_request(id);
        }
        traffic.call_tool(3, json!({})).complete_call(3);
        for &id in answered_ids {
            traffic.complete_call(id);
        }
        assert_eq!(
            traffic
                .call_tool(4, json!({}))
                .complete_call(4)
                .take_findings(),
            expected
        );
    }
}

#[test]
fn response_after_duplicate_cancellation_is_accepted() {
    let mut traffic = Traffic::new();
    for id in [1, 0, 2] {
        traffic
            .call_tool(id, json!({}))
            .cancel_request(id)
            .cancel_request(id);
    }
    traffic.call_tool(3, json!({})).complete_call(3);
    traffic.call_tool(4, json!({})).complete_call(4);
    assert_eq!(
        traffic
            .complete_call(1)
            .complete_call(0)
            .complete_call(2)
            .take_findings(),
        NO_FINDINGS
    );
}

#[test]
fn response_may_race_with_cancellation() {
    let mut traffic = Traffic::new();
    traffic
        .call_tool(1, json!({}))
        .cancel_request(1)
        .call_tool(2, json!({}))
        .cancel_request(2)
        .call_tool(0, json!({}))
        .cancel_request(0)
        .complete_call(0);
    traffic
        .call_tool(3, json!({}))
        .complete_call(3)
        .call_tool(4, json!({}))
        .complete_call(4);
    assert_eq!(traffic.take_findings(), NO_FINDINGS);
}

#[test]
fn change_notification_may_race_with_subscription_end() {
    let filter = json!({"toolsListChanged": true});
    let tagged = json!({"notifications": filter, "_meta": {meta::SUBSCRIPTION_ID: 1}});
    let mut traffic = Traffic::new();
    traffic.send_request(1, "subscriptions/listen", json!({"notifications": filter}));
    traffic
        .send_notification("subscriptions/acknowledged", tagged.clone())
        .cancel_request(1);
    assert_eq!(
        traffic
            .send_notification("tools/list_changed", tagged.clone())
            .take_findings(),
        NO_FINDINGS
    );
    assert_eq!(
        traffic
            .send_notification("tools/list_changed", tagged)
            .take_findings(),
        ["subscriptions/cancelled"]
    );
}

#[test]
fn stdio_log_message_may_belong_to_any_pending_request() {
    let log = || json!({"level": "info", "data": "working"});
    let mut traffic = Traffic::new();
    traffic
        .call_tool(1, json!({meta::LOG_LEVEL: "error"}))
        .call_tool(2, json!({}));
    assert_eq!(
        traffic.send_notification("message", log()).take_findings(),
        ["logging/level"]
    );
    traffic.call_tool(3, json!({meta::LOG_LEVEL: "info"}));
    assert_eq!(
        traffic.send_notification("message", log()).take_findings(),
        NO_FINDINGS
    );
}

#[test]
fn stdio_subscription_teardown_requires_cancellation_and_response() {
    let abrupt_end_findings = &["subscriptions/graceful-end"][..];
    for (cancels, responds, expected) in [
        (true, true, &NO_FINDINGS[..]),
        (true, false, abrupt_end_findings),
        (false, true, abrupt_end_findings),
    ] {
        let mut traffic = Traffic::new();
        traffic.open_subscription(&json!({}));
        if responds {
            traffic.end_subscription();
        }
        if cancels {
            traffic.send_notification("cancelled", json!({"requestId": 1}));
        }
        assert_eq!(traffic.take_findings(), expected);
    }
    let mut traffic = Traffic::new();
    assert_eq!(
        traffic
            .open_subscription(&json!({}))
            .cancel_request(1)
            .end_subscription()
            .take_findings(),
        NO_FINDINGS
    );
}

#[test]
fn exiting_server_should_end_subscriptions_unless_client_closed_first() {
    for (client_closed_first, expected) in [
        (true, &NO_FINDINGS[..]),
        (false, &["subscriptions/graceful-end"]),
    ] {
        let mut traffic = Traffic::open(Transport::Stdio, None);
        traffic
            .send_request(9, "tools/list", json!({}))
            .send_result(9, json!({"tools": [], "ttlMs": 0, "cacheScope": "public"}))
            .open_subscription(&json!({}));
        if client_closed_first {
            traffic.observe_event(EventKind::Eof { from: Role::Client });
        }
        traffic.observe_event(EventKind::Exit {
            code: Some(0),
            signal: None,
        });
        assert_eq!(traffic.take_findings(), expected);
    }
}

#[test]
fn acknowledgment_must_omit_unsupported_features() {
    for (flag, expected) in [
        ("toolsListChanged", &NO_FINDINGS[..]),
        ("promptsListChanged", &["subscriptions/acknowledged-subset"]),
    ] {
        let mut traffic = Traffic::new();
        let discovery = json!({"supportedVersions": [Revision::Jul2026], "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "public"});
        traffic
            .send_request(9, "server/discover", json!({}))
            .send_result(9, discovery);
        assert_eq!(
            traffic
                .open_subscription(&json!({flag: true}))
                .take_findings(),
            expected
        );
    }
}

#[test]
fn missing_capability_error_must_name_capability() {
    let missing_capability_error = |name: &str| json!({"error": {"code": -32021, "message": "", "data": {"requiredCapabilities": {name: {}}}}});
    let result = |mut result: Value| {
        result["_meta"][meta::SERVER_INFO] = meta::implementation_info();
        json!({"result": result})
    };
    let expected_findings = &["input/missing-capability"][..];
    for (mut reply, expected) in [
        (missing_capability_error("roots"), &NO_FINDINGS[..]),
        (
            result(json!({"resultType": "complete", "content": []})),
            &NO_FINDINGS,
        ),
        (missing_capability_error("sampling"), expected_findings),
        (
            result(json!({"resultType": "complete", "content": [], "isError": true})),
            expected_findings,
        ),
    ] {
        let mut traffic = Traffic::new();
        let input_required = json!({"resultType": "input_required", "inputRequests": {"where": {"method": "roots/list"}}});
        let params = json!({"name": "slow", "_meta": meta::build_request_meta(Revision::Jul2026, json!({"roots": {}}))});
        traffic.send_line(
            Role::Client,
            &jsonrpc::build_request(1, "tools/call", params),
        );
        traffic.send_line(
            Role::Server,
            &jsonrpc::build_result(&1.into(), result(input_required)["result"].take()),
        );
        (reply["jsonrpc"], reply["id"]) = ("2.0".into(), 2.into());
        assert_eq!(
            traffic
                .call_tool(2, json!({}))
                .send_line(Role::Server, &reply)
                .take_findings(),
            expected
        );
    }
}
