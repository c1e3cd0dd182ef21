//! Matching of responses to calls.

use mcp_proctor::internal::protocol::{Revision, Role, Transport, jsonrpc, meta};
use mcp_proctor::internal::transcript::EventKind;
use serde_json::json;

use crate::support::traffic::{NO_FINDINGS, Traffic};

#[test]
fn id_recovered_by_lenient_parser_is_accepted() {
    for (id, is_unknown_id) in [(71, false), (72, true)] {
        let mut traffic = Traffic::new();
        traffic.observe_event(EventKind::Line {
            from: Role::Client,
            data: b"{\"jsonrpc\":\"2.0\",\"id\":71,\"method\":\"tools/list\",\"\xff\":1}"
                .to_vec()
                .into(),
        });
        traffic.send_line(
            Role::Server,
            &jsonrpc::build_error(&id.into(), -32700, "Parse error"),
        );
        assert_eq!(
            traffic.take_findings().contains(&"jsonrpc/reply-id"),
            is_unknown_id
        );
    }
}

#[test]
fn server_may_choose_either_era_after_initial_notification() {
    let initialized = jsonrpc::build_notification("notifications/initialized", json!({}));
    for (mut traffic, expects_finding) in [
        (
            Traffic::open(Transport::Stdio, Some(Revision::Jul2026)),
            false,
        ),
        (Traffic::new(), true),
    ] {
        traffic.send_line(Role::Client, &initialized);
        traffic.send_request(1, "server/discover", json!({}));
        traffic.send_line(
            Role::Server,
            &jsonrpc::build_error(&1.into(), -32601, "Not found"),
        );
        assert_eq!(
            traffic.take_findings().contains(&"discover/implemented"),
            expects_finding
        );
    }
}

#[test]
fn late_responses_are_matched_after_many_timeouts() {
    let mut traffic = Traffic::new();
    let ids = 1000..2000;
    for id in ids.clone() {
        traffic.call_tool(id, json!({}));
    }
    traffic.observe_event(EventKind::Timeout { waited_ms: 10_000 });
    assert_eq!(traffic.take_findings(), ["jsonrpc/answers-requests"]);
    for id in ids {
        traffic.complete_call(id);
    }
    assert_eq!(traffic.take_findings(), NO_FINDINGS);
}

#[test]
fn result_is_not_matched_to_malformed_call_with_different_id() {
    let mut traffic = Traffic::new();
    let mut malformed = jsonrpc::build_request(1, "tools/call", json!({"name": "slow"}));
    malformed["jsonrpc"] = "1.0".into();
    traffic
        .send_line(Role::Client, &malformed)
        .call_tool(2, json!({}))
        .complete_call(3);
    assert_eq!(traffic.finding_ids(), ["jsonrpc/single-reply"]);
}

#[test]
fn late_response_to_invalid_json_is_matched_by_id() {
    for (response_id, expected) in [(7, &NO_FINDINGS[..]), (8, &["jsonrpc/single-reply"])] {
        let mut traffic = Traffic::new();
        let line = b"{\"jsonrpc\":\"2.0\",\"id\":7,\"method\":\"tools/call\",\"params\":{\"name\":\"slow\",\"odd\":\"\xff\"}}";
        traffic.observe_event(EventKind::Line {
            from: Role::Client,
            data: line.to_vec().into(),
        });
        traffic.take_findings();
        assert_eq!(traffic.complete_call(response_id).finding_ids(), expected);
    }
}

#[test]
fn server_initialized_twice_may_send_any_response() {
    for (initialize_count, expected) in [(1, &["lifecycle/ping"][..]), (2, &[])] {
        let mut traffic = Traffic::open(Transport::Stdio, Some(Revision::Nov2025));
        let (version, implementation) = (Revision::Nov2025, meta::implementation_info());
        for id in 0..initialize_count {
            let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": implementation});
            let result = json!({"protocolVersion": version, "capabilities": {}, "serverInfo": implementation});
            traffic.send_line(
                Role::Client,
                &jsonrpc::build_request(id, "initialize", params),
            );
            traffic.send_line(Role::Server, &jsonrpc::build_result(&id.into(), result));
        }
        traffic.send_line(Role::Client, &jsonrpc::build_request(9, "ping", json!({})));
        traffic.send_line(Role::Server, &jsonrpc::build_error(&9.into(), -32601, "No"));
        assert_eq!(traffic.take_findings(), expected);
    }
}

#[test]
fn error_without_id_is_matched_to_call_with_invalid_meta() {
    let mut traffic = Traffic::new();
    traffic.send_request(1, "resources/read", json!({"uri": "note://unlisted"}));
    traffic.call_tool(2, json!({"progressToken": {}}));
    let error_response = jsonrpc::build_error(&json!(null), -32600, "Invalid request");
    traffic.send_line(Role::Server, &error_response);
    traffic.send_line(Role::Server, &jsonrpc::build_error(&1.into(), -32601, "No"));
    traffic.observe_event(EventKind::Timeout { waited_ms: 10_000 });
    let findings = traffic.take_findings();
    let unexpected_ids = ["jsonrpc/answers-requests", "jsonrpc/reply-id"];
    assert!(
        !unexpected_ids.iter().any(|id| findings.contains(id)),
        "{findings:?}"
    );
}

#[test]
fn finding_names_revision_if_from_other_era() {
    for (tested, is_named) in [(Revision::Nov2025, true), (Revision::Jul2026, false)] {
        let mut traffic = Traffic::open(Transport::Stdio, Some(tested));
        let without_server_info =
            json!({"resultType": "complete", "tools": [], "ttlMs": 0, "cacheScope": "public"});
        traffic.send_request(1, "tools/list", json!({}));
        traffic.send_line(
            Role::Server,
            &jsonrpc::build_result(&1.into(), without_server_info),
        );
        let message = traffic.collect_messages("meta/server-info").concat();
        assert!(message.contains("does not name the server"), "{message}");
        assert_eq!(message.ends_with("(by the rules of 2026-07-28)"), is_named);
    }
}
