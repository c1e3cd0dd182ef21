//! Legal server behaviour in an HTTP session, each case paired with the most similar traffic that
//! produces a finding.

use mcp_proctor::internal::protocol::http::{EVENT_STREAM, HttpHead, HttpRequest, JSON};
use mcp_proctor::internal::protocol::sse::SseEvent;
use mcp_proctor::internal::protocol::{Revision, Role, Transport, header, jsonrpc, meta};
use mcp_proctor::internal::transcript::{EventKind, ExchangeId};
use serde_json::{Value, json};

use crate::support::traffic::{NO_FINDINGS, Traffic};

const SESSION_ID: &str = "0f9c2b7e-55aa-4d1b-9e3c-7a61d0c4b8fe";

/// A request's id equals its exchange id.
impl Traffic {
    fn with_http_session() -> Self {
        let mut traffic = Self::open(Transport::Http, None);
        let (version, implementation) = (Revision::Nov2025, meta::implementation_info());
        let params =
            json!({"protocolVersion": version, "capabilities": {}, "clientInfo": implementation});
        let result = json!({"protocolVersion": version, "capabilities": {"logging": {}}, "serverInfo": implementation});
        traffic
            .post_request(100, "initialize", params)
            .send_json_response(100, 200, &jsonrpc::build_result(&100.into(), result));
        traffic
            .send_http_request(
                101,
                "POST",
                &jsonrpc::build_notification("notifications/initialized", Value::Null),
            )
            .send_head(101, 202, JSON)
            .end_exchange(101);
        traffic
    }

    fn send_http_request(&mut self, exchange: u32, method: &str, body: &Value) -> &mut Self {
        let headers = [
            ("Accept", "application/json, text/event-stream"),
            ("Content-Type", JSON),
            (header::VERSION, Revision::Nov2025.date()),
            (header::SESSION, SESSION_ID),
        ];
        let header_count = if body["method"] == "initialize" { 2 } else { 4 };
        let request = HttpRequest {
            method: method.into(),
            url: "http://localhost/mcp".into(),
            headers: headers.into_iter().take(header_count).collect(),
            body: body.into(),
        };
        self.observe_event(EventKind::HttpRequest {
            exchange: ExchangeId(exchange),
            request,
        })
    }

    fn post_request(&mut self, id: u32, method: &str, params: Value) -> &mut Self {
        self.send_http_request(id, "POST", &jsonrpc::build_request(id, method, params))
    }

    fn send_ping(&mut self, id: u32) -> &mut Self {
        self.post_request(id, "ping", json!({"_meta": {"progressToken": id}}))
    }

    fn send_head(&mut self, exchange: u32, status: u16, media_type: &str) -> &mut Self {
        let headers = [("Content-Type", media_type), (header::SESSION, SESSION_ID)]
            .into_iter()
            .collect();
        self.observe_event(EventKind::HttpHead {
            exchange: ExchangeId(exchange),
            head: HttpHead { status, headers },
        })
    }

    fn end_exchange(&mut self, exchange: u32) -> &mut Self {
        self.observe_event(EventKind::HttpEnd {
            exchange: ExchangeId(exchange),
            by: Role::Server,
            error: None,
        })
    }

    fn send_json_response(&mut self, exchange: u32, status: u16, body: &Value) -> &mut Self {
        self.send_head(exchange, status, JSON)
            .observe_event(EventKind::HttpBody {
                exchange: ExchangeId(exchange),
                data: body.into(),
            })
            .end_exchange(exchange)
    }

    fn send_ping_response(&mut self, id: u32) -> &mut Self {
        self.send_json_response(id, 200, &jsonrpc::build_result(&id.into(), json!({})))
    }

    fn send_session_expired(&mut self, exchange: u32) -> &mut Self {
        self.send_json_response(
            exchange,
            404,
            &jsonrpc::build_error(&Value::Null, -32001, "Session not found"),
        )
    }

    fn open_stream(&mut self, exchange: u32) -> &mut Self {
        self.send_head(exchange, 200, EVENT_STREAM)
    }

    fn send_sse_notification(&mut self, exchange: u32, name: &str, params: Value) -> &mut Self {
        let block = SseEvent::with_data(&jsonrpc::build_notification(name, params));
        self.observe_event(EventKind::Sse {
            exchange: ExchangeId(exchange),
            block,
        })
    }
}

#[test]
fn used_session_may_expire_but_must_stay_ended() {
    let mut traffic = Traffic::with_http_session();
    traffic
        .send_ping(1)
        .send_ping_response(1)
        .send_http_request(2, "GET", &Value::Null)
        .send_session_expired(2)
        .send_ping(3)
        .send_session_expired(3);
    assert_eq!(traffic.take_findings(), NO_FINDINGS);
    assert_eq!(
        traffic.send_ping(4).send_ping_response(4).take_findings(),
        ["http/session-ended"]
    );
    assert_eq!(
        Traffic::with_http_session()
            .send_ping(1)
            .send_head(1, 404, JSON)
            .end_exchange(1)
            .take_findings(),
        ["jsonrpc/answers-requests"]
    );
}

#[test]
fn request_specific_404_does_not_end_session() {
    let mut traffic = Traffic::with_http_session();
    traffic.send_ping(1).send_json_response(
        1,
        404,
        &jsonrpc::build_error(&1.into(), -32601, "Method not found"),
    );
    assert_eq!(
        traffic.send_ping(2).send_ping_response(2).take_findings(),
        ["lifecycle/ping"]
    );
}

#[test]
fn stream_may_end_with_its_session() {
    let mut traffic = Traffic::with_http_session();
    assert_eq!(
        traffic
            .send_ping(1)
            .open_stream(1)
            .end_exchange(1)
            .take_findings(),
        ["jsonrpc/answers-requests"]
    );
    traffic
        .send_ping(2)
        .send_ping_response(2)
        .send_ping(3)
        .open_stream(3)
        .send_http_request(4, "DELETE", &Value::Null);
    assert_eq!(
        traffic
            .end_exchange(3)
            .send_head(4, 200, JSON)
            .end_exchange(4)
            .take_findings(),
        NO_FINDINGS
    );
}

#[test]
fn single_stream_error_may_reject_whole_batch() {
    let ping = |id: u32| jsonrpc::build_request(id, "ping", Value::Null);
    let error_response = jsonrpc::build_error(&Value::Null, -32600, "No batches");
    for (body, event, is_early) in [
        (
            json!([ping(1), ping(2)]),
            SseEvent::with_data(&error_response),
            false,
        ),
        (ping(1), SseEvent::with_data(""), true),
    ] {
        let mut traffic = Traffic::with_http_session();
        traffic
            .send_http_request(1, "POST", &body)
            .open_stream(1)
            .observe_event(EventKind::Sse {
                exchange: ExchangeId(1),
                block: SseEvent {
                    id: Some("e1".into()),
                    ..event
                },
            });
        let findings = traffic.end_exchange(1).take_findings();
        assert_eq!(findings.contains(&"http/early-close"), is_early);
    }
}

#[test]
fn progress_with_completed_request_token_is_reported() {
    let mut traffic = Traffic::with_http_session();
    traffic
        .send_ping(1)
        .send_ping_response(1)
        .send_ping(2)
        .open_stream(2);
    let stale = json!({"progressToken": 1, "progress": 1});
    assert_eq!(
        traffic
            .send_sse_notification(2, "notifications/progress", stale)
            .take_findings(),
        ["progress/stops"]
    );
}

#[test]
fn only_task_may_report_progress_on_another_stream_before_response() {
    for (stream, check) in [(1, "http/get-stream-unrelated"), (2, "http/stream-related")] {
        let has_finding = |mut params: Value| {
            params["_meta"] = json!({"progressToken": "mine"});
            let mut traffic = Traffic::with_http_session();
            traffic
                .send_http_request(1, "GET", &Value::Null)
                .open_stream(1);
            traffic
                .send_ping(2)
                .open_stream(2)
                .post_request(3, "tools/call", params);
            let progress = json!({"progressToken": "mine", "progress": 1});
            traffic.send_sse_notification(stream, "notifications/progress", progress);
            traffic
                .send_ping_response(3)
                .take_findings()
                .contains(&check)
        };
        assert!(has_finding(json!({"name": "slow"})), "{check}");
        assert!(!has_finding(json!({"name": "slow", "task": {}})), "{check}");
    }
}

#[test]
fn identical_logs_are_allowed_on_request_streams_but_not_get_stream() {
    let log = || json!({"level": "info", "data": "working"});
    let mut traffic = Traffic::with_http_session();
    traffic
        .send_http_request(1, "GET", &Value::Null)
        .open_stream(1)
        .send_ping(2)
        .open_stream(2)
        .send_ping(3)
        .open_stream(3);
    traffic
        .send_sse_notification(2, "notifications/message", log())
        .send_sse_notification(3, "notifications/message", log());
    assert_eq!(traffic.take_findings(), NO_FINDINGS);
    assert_eq!(
        traffic
            .send_sse_notification(1, "notifications/message", log())
            .take_findings(),
        ["http/no-broadcast"]
    );
}
