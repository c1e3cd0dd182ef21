//! `judge` on HAR files as mitmproxy and browsers write them.

use mcp_proctor::internal::protocol::jsonrpc::{build_error, build_request, build_result};
use mcp_proctor::internal::transcript::{EventKind, import};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use super::logs::{build_handshake, collect_findings, judge_text};
use super::transcripts::build_har_entry;
use crate::support::RunWithReport;

const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";

fn build_post(message: &Value, media_type: &str, body: &str) -> Value {
    let status = if media_type.is_empty() { 202 } else { 200 };
    let mut post = build_har_entry("POST", Some(message), status, media_type, body);
    post["response"]["content"]["size"] = body.len().into();
    add_response_header(&mut post, "content-type", media_type);
    post
}

fn add_response_header(entry: &mut Value, name: &str, value: &str) {
    let headers = entry["response"]["headers"].as_array_mut().unwrap();
    headers.push(json!({"name": name, "value": value}));
}

fn format_har(entries: impl IntoIterator<Item = Value>) -> String {
    json!({"log": {"version": "1.2", "entries": Value::from_iter(entries)}}).to_string()
}

/// `entries` between a handshake and three pings, which would expose an unanswered request.
fn build_session(entries: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let [initialize, reply, initialized] = build_handshake();
    let opening = [
        build_post(&initialize, JSON, &reply.to_string()),
        build_post(&initialized, "", ""),
    ];
    let pings = (10..13).map(|id| {
        let reply = build_result(&id.into(), json!({}));
        build_post(
            &build_request(id, "ping", Value::Null),
            JSON,
            &reply.to_string(),
        )
    });
    opening.into_iter().chain(entries).chain(pings).collect()
}

fn judge_session(entries: impl IntoIterator<Item = Value>) -> RunWithReport {
    judge_text(format_har(build_session(entries)))
}

#[track_caller]
fn assert_passes(judged: &RunWithReport) {
    assert_eq!(
        (judged.run.code, collect_findings(judged)),
        (0, vec![]),
        "{:#?}",
        judged.run
    );
}

#[test]
fn a_stream_that_was_decoded_as_latin_1_is_restored() {
    let schema = json!({"type": "object", "properties": {"to": {"enum": ["Łódź"]}}});
    let tools = build_result(
        &2.into(),
        json!({"tools": [{"name": "walk", "inputSchema": schema}]}),
    );
    let stream = format!("data: {tools}\n\n");
    let mut list = build_post(&build_request(2, "tools/list", json!({})), SSE, &stream);
    list["response"]["content"]["text"] = stream.bytes().map(char::from).collect::<String>().into();
    let call = build_request(
        3,
        "tools/call",
        json!({"name": "walk", "arguments": {"to": "Łódź"}}),
    );
    let reply = build_result(
        &3.into(),
        json!({"content": [{"type": "text", "text": "é"}]}),
    )
    .to_string();
    let mut call = build_post(&call, JSON, &reply);
    // An exporter that counts characters has not changed the text.
    call["response"]["content"]["size"] = reply.chars().count().into();
    assert_passes(&judge_session([list, call]));
}

#[test]
fn a_body_that_the_exporter_omitted_or_truncated_counts_against_nobody() {
    let list = build_request(2, "tools/list", json!({}));
    let reply = build_result(
        &2.into(),
        json!({"tools": [], "padding": "x".repeat(2 << 20)}),
    )
    .to_string();
    let mut streamed = build_post(&list, JSON, "");
    add_response_header(&mut streamed, "content-length", "321");
    let truncate = |media_type, body: &str, length| {
        let mut post = build_post(&list, media_type, body);
        post["response"]["content"]["text"] = body[..length].into();
        post
    };
    let mut truncated_request = build_post(&list, JSON, "{}");
    truncated_request["request"]["postData"]["text"] = reply[..1 << 20].into();
    for post in [
        streamed,
        build_post(&list, JSON, ""),
        build_post(&list, SSE, ""),
        build_post(&list, JSON, &reply[..1 << 20]),
        truncate(JSON, &reply, 1 << 20),
        truncate(JSON, &reply, 100),
        truncate(SSE, &format!("id: 1\ndata:\n\ndata: {reply}\n\n"), 1 << 20),
        truncated_request,
    ] {
        let judged = judge_session([post]);
        assert_passes(&judged);
        judged.run.assert_output_contains("not judged");
    }
    let undecodable = format_har(build_session([build_post(&list, JSON, "BYTE")]));
    assert_passes(&judge_text(undecodable.replace("BYTE", r"\udcff")));
}

#[test]
fn a_body_that_the_server_sent_empty_or_malformed_fails() {
    let list = build_request(2, "tools/list", json!({}));
    let mut empty = build_post(&list, JSON, "");
    add_response_header(&mut empty, "content-length", "0");
    for post in [
        empty,
        build_post(&list, JSON, r#"{"jsonrpc":"2.0","id":2,"res"#),
    ] {
        judge_session([post]).run.assert_exit_code(1);
    }
}

#[test]
fn entries_are_judged_in_the_order_of_their_start() {
    let stream = format!("data: {}\n\n", build_request(5, "roots/list", Value::Null));
    for (roots, expected_code) in [(json!([]), 0), (json!("none"), 1)] {
        let answer = build_post(&build_result(&5.into(), json!({"roots": roots})), "", "");
        let mut entries = build_session([build_har_entry("GET", None, 200, SSE, &stream), answer]);
        for (index, entry) in entries.iter_mut().enumerate() {
            entry["startedDateTime"] = format!("2026-03-04T08:15:0{index}.500000+00:00").into();
        }
        // The stream ends last.
        entries[2..].rotate_left(1);
        judge_text(format_har(entries))
            .run
            .assert_exit_code(expected_code);
    }
}

#[test]
fn a_reply_to_a_request_on_an_uncaptured_stream_counts_against_nobody() {
    let answer = build_post(&build_result(&5.into(), json!({"roots": []})), "", "");
    assert_passes(&judge_session([answer]));
}

#[test]
fn an_archive_without_an_established_session_is_no_pass() {
    let [initialize, ..] = build_handshake();
    let refusal = build_error(&1.into(), -32601, "Method not found").to_string();
    for post in [
        build_post(&initialize, JSON, &refusal),
        build_post(&initialize, JSON, ""),
        build_har_entry("POST", Some(&initialize), 401, "text/plain", "Unauthorized"),
    ] {
        let judged = judge_text(format_har([post]));
        assert!(judged.ids_with_status(Status::Fail).is_empty());
        judged.run.assert_exit_code(2);
    }
}

#[test]
fn the_count_of_open_http_sessions_is_bounded() {
    let har = format_har(std::iter::repeat_n(build_session([]).remove(0), 5000));
    let (mut open_count, mut max_open) = (0, 0);
    import::read(har.as_bytes(), &mut |event| {
        open_count += i32::from(matches!(event.kind, EventKind::Open(_)));
        open_count -= i32::from(event.kind == EventKind::Close);
        max_open = max_open.max(open_count);
    });
    assert_eq!((open_count, max_open), (0, 4097));
}
