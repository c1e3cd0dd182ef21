use std::sync::Arc;

use mcp_proctor::internal::protocol::http::{HttpRequest, JSON};
use mcp_proctor::internal::protocol::sse::{SseDecoder, SseEvent};
use mcp_proctor::internal::protocol::{Revision, code, header, jsonrpc};
use mcp_proctor::reference::server::{Endpoints, Options, Server};
use mcp_proctor::transport::listen::{Body, Reply};
use serde_json::{Value, json};

use super::{build_initialize, build_initialized, build_tool_call, to_stateless};

fn create_endpoints(quirks: &[&str]) -> Arc<Endpoints> {
    let quirks = quirks.iter().map(|&name| name.to_owned()).collect();
    Endpoints::new(
        Server::new(Options {
            fixtures: true,
            quirks,
            ..Options::default()
        })
        .unwrap(),
    )
}

/// `request_line` is an HTTP method and a path.
async fn send_request(
    server: &Arc<Endpoints>,
    request_line: &str,
    headers: &[(&str, &str)],
    body: &Value,
) -> Reply {
    let (method, path) = request_line.split_once(' ').unwrap();
    let request = HttpRequest {
        method: method.into(),
        url: format!("http://localhost{path}"),
        headers: headers
            .iter()
            .copied()
            .chain([("Content-Type", JSON)])
            .collect(),
        body: body.into(),
    };
    server.clone().answer(request).await
}

async fn open_session(server: &Arc<Endpoints>, revision: Revision) -> String {
    let reply = send_request(server, "POST /mcp", &[], &build_initialize(revision)).await;
    let id = reply.head.headers.get(header::SESSION).unwrap();
    let accepted = send_request(
        server,
        "POST /mcp",
        &[(header::SESSION, id)],
        &build_initialized(),
    )
    .await;
    assert_eq!(accepted.head.status, 202);
    id.to_owned()
}

async fn read_next_event(reply: &mut Reply) -> Option<SseEvent> {
    let Body::Stream(chunks) = &mut reply.body else {
        panic!("not a stream: {reply:?}");
    };
    let mut last_event = None;
    SseDecoder::default()
        .push(&chunks.recv().await?, |event| last_event = Some(event))
        .unwrap();
    last_event
}

async fn read_next_message(reply: &mut Reply) -> Value {
    if let Body::Whole(bytes) = &reply.body {
        return serde_json::from_slice(bytes).unwrap();
    }
    serde_json::from_slice(read_next_event(reply).await.unwrap().message().unwrap()).unwrap()
}

#[tokio::test]
async fn session_is_required_and_can_be_deleted() {
    let server = create_endpoints(&[]);
    let id = open_session(&server, Revision::Nov2025).await;
    let ping = jsonrpc::build_request(1, "ping", Value::Null);
    let session = (header::SESSION, id.as_str());
    for (request_line, headers, status) in [
        ("POST /mcp", &[][..], 400),
        (
            "POST /mcp",
            &[session, ("Origin", "http://other.invalid")],
            403,
        ),
        (
            "POST /mcp",
            &[session, (header::VERSION, "1999-01-01")],
            400,
        ),
        ("POST /mcp", &[session, ("Accept", "text/html")], 406),
        ("POST /mcp", &[session], 200),
        ("DELETE /mcp", &[session], 200),
        ("POST /mcp", &[session], 404),
    ] {
        assert_eq!(
            send_request(&server, request_line, headers, &ping)
                .await
                .head
                .status,
            status,
            "{request_line} {headers:?}"
        );
    }
}

#[tokio::test]
async fn closed_stream_resumes_from_last_event_id() {
    let server = create_endpoints(&[]);
    let id = open_session(&server, Revision::Nov2025).await;
    let session = (header::SESSION, id.as_str());
    let mut first = send_request(
        &server,
        "POST /mcp",
        &[session],
        &build_tool_call(1, "test_reconnection", json!({})),
    )
    .await;
    let priming_event = read_next_event(&mut first).await.unwrap();
    assert_eq!(
        (priming_event.message(), read_next_event(&mut first).await),
        (None, None)
    );
    let headers = [
        session,
        (header::LAST_EVENT_ID, priming_event.id.as_deref().unwrap()),
    ];
    let mut second = send_request(&server, "GET /mcp", &headers, &Value::Null).await;
    assert_eq!(read_next_message(&mut second).await["id"], 1);
    assert_eq!(read_next_event(&mut second).await, None);
}

#[tokio::test]
async fn get_stream_delivers_changes_in_every_sse_encoding() {
    for quirks in [
        &[][..],
        &[
            "sse-multiline-data",
            "sse-comments",
            "sse-unnamed-events",
            "sse-crlf",
        ],
    ] {
        let server = create_endpoints(quirks);
        let id = open_session(&server, Revision::Jun2025).await;
        let session = [(header::SESSION, id.as_str())];
        let mut stream = send_request(&server, "GET /mcp", &session, &Value::Null).await;
        send_request(
            &server,
            "POST /mcp",
            &session,
            &build_tool_call(1, "test_trigger_tool_change", json!({})),
        )
        .await;
        assert_eq!(
            read_next_message(&mut stream).await["method"],
            "notifications/tools/list_changed"
        );
    }
}

#[tokio::test]
async fn stateless_headers_must_match_the_body() {
    let server = create_endpoints(&[]);
    let request = to_stateless(build_tool_call(
        1,
        "lookup_order",
        json!({"order_id": "A-1", "region": "é"}),
    ));
    let headers = [
        (header::VERSION, "2026-07-28"),
        (header::METHOD, "tools/call"),
        (header::NAME, "lookup_order"),
        ("Mcp-Param-Region", "=?base64?w6k=?="),
    ];
    assert_eq!(
        send_request(&server, "POST /mcp", &headers, &request)
            .await
            .head
            .status,
        200
    );
    for missing in headers {
        let remaining_headers: Vec<_> = headers
            .into_iter()
            .filter(|entry| *entry != missing)
            .collect();
        let mut reply = send_request(&server, "POST /mcp", &remaining_headers, &request).await;
        assert_eq!(reply.head.status, 400);
        assert_eq!(
            read_next_message(&mut reply).await["error"]["code"],
            code::HEADER_MISMATCH
        );
    }
}

#[tokio::test]
async fn legacy_sse_responds_on_its_stream() {
    let server = create_endpoints(&[]);
    let mut stream = send_request(&server, "GET /sse", &[], &Value::Null).await;
    let endpoint = read_next_event(&mut stream).await.unwrap().data.unwrap();
    let request_line = format!("POST {}", endpoint.text());
    assert_eq!(
        send_request(
            &server,
            &request_line,
            &[],
            &build_initialize(Revision::Nov2024)
        )
        .await
        .head
        .status,
        202
    );
    assert_eq!(
        read_next_message(&mut stream).await["result"]["protocolVersion"],
        "2024-11-05"
    );
}
