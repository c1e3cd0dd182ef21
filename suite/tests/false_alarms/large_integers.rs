//! Ids and progress tokens beyond 2^53-1.

use mcp_proctor::internal::protocol::{Revision, Role, Transport, code, jsonrpc, meta};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use super::{list_findings, run_reference};
use crate::support::map_in_parallel;
use crate::support::traffic::{NO_FINDINGS, Traffic};

const LARGE: i64 = (1 << 53) + 1;

/// A handshake-era stdio session with a server that declares `capabilities`.
pub(super) fn open_session(capabilities: &Value) -> Traffic {
    let mut traffic = Traffic::open(Transport::Stdio, Some(Revision::Nov2025));
    let (version, software) = (Revision::Nov2025, meta::implementation_info());
    let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": software});
    let result =
        json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": software});
    let initialized = jsonrpc::build_notification("notifications/initialized", json!({}));
    traffic
        .send_line(
            Role::Client,
            &jsonrpc::build_request(1, "initialize", params),
        )
        .send_line(Role::Server, &jsonrpc::build_result(&1.into(), result))
        .send_line(Role::Client, &initialized);
    assert_eq!(traffic.take_findings(), NO_FINDINGS);
    traffic
}

#[test]
fn rounding_refusing_or_dropping_a_large_id_is_one_warning() {
    let faults = [
        ("jsonrpc/reply-id", "rounded", "changed"),
        ("jsonrpc/valid-request", "large-id", "large id"),
        ("jsonrpc/answers-requests", "large-id", "large id"),
    ];
    let cases: Vec<_> = faults
        .iter()
        .flat_map(|fault| ["stdio", "http"].map(|transport| (fault, transport)))
        .collect();
    map_in_parallel(&cases, |&(&(check, variant, cause), transport)| {
        let fault = format!("{check}:{variant}");
        let judged = run_reference(transport, &[], &["--fault", &fault]);
        let output = &judged.run.stdout;
        assert_eq!(
            list_findings(&judged),
            [(check, cause, Status::Warn)],
            "{output}"
        );
        assert_eq!(judged.run.code, 0, "{output}");
        assert!(
            judged
                .report
                .findings()
                .all(|finding| finding.message.contains("exceeds 2^53-1"))
        );
    });
}

#[test]
fn a_late_reply_with_a_rounded_id_is_not_unrequested() {
    // How JavaScript prints each id once it is a double.
    for (sent, echoed) in [
        (LARGE, json!(LARGE - 1)),
        (i64::MAX, json!(9_223_372_036_854_776_000_u64)),
        (i64::MIN, json!(-9_223_372_036_854_776_000.0)),
    ] {
        let mut traffic = open_session(&json!({"tools": {}}));
        traffic.send_line(
            Role::Client,
            &jsonrpc::build_request(sent, "tools/list", json!({})),
        );
        assert_eq!(traffic.take_findings(), NO_FINDINGS);
        traffic.send_line(
            Role::Server,
            &jsonrpc::build_result(&echoed, json!({"tools": []})),
        );
        assert_eq!(traffic.take_findings(), NO_FINDINGS, "{sent}");
    }
}

#[test]
fn a_large_id_in_a_reply_to_no_such_request_is_unrequested() {
    let mut traffic = open_session(&json!({}));
    traffic.send_line(
        Role::Server,
        &jsonrpc::build_result(&LARGE.into(), json!({})),
    );
    assert_eq!(traffic.take_findings(), ["jsonrpc/single-reply"]);
}

#[test]
fn a_rounded_progress_token_is_not_unknown() {
    for (token, expected) in [(LARGE, "jsonrpc/reply-id"), (7, "progress/token")] {
        let mut traffic = open_session(&json!({}));
        let params = json!({"_meta": {"progressToken": token}});
        let progress = json!({"progressToken": token - 1, "progress": 1});
        traffic
            .send_line(Role::Client, &jsonrpc::build_request(2, "ping", params))
            .send_line(
                Role::Server,
                &jsonrpc::build_notification("notifications/progress", progress),
            )
            .send_line(Role::Server, &jsonrpc::build_result(&2.into(), json!({})));
        assert_eq!(traffic.take_findings(), [expected]);
    }
}

#[test]
fn a_refused_progress_token_is_one_finding() {
    let mut traffic = open_session(&json!({}));
    let params = json!({"_meta": {"progressToken": LARGE}});
    traffic
        .send_line(Role::Client, &jsonrpc::build_request(2, "ping", params))
        .send_line(
            Role::Server,
            &jsonrpc::build_error(&Value::Null, code::PARSE_ERROR, "Parse error"),
        );
    assert_eq!(traffic.take_findings(), ["jsonrpc/valid-request"]);
    let message = traffic.collect_messages("jsonrpc/valid-request").concat();
    assert!(
        message.contains("progress token 9007199254740993"),
        "{message}"
    );
}
