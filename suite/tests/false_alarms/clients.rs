//! The optional GET of a Streamable HTTP client.

use mcp_proctor::internal::judge::Judge;
use mcp_proctor::internal::judge::rules::client::launch::{Expect, Launch, Note, Reaction};
use mcp_proctor::internal::protocol::{Revision, Transport, header, jsonrpc, meta};
use mcp_proctor::internal::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, ExchangeId, TestedRoles,
};
use mcp_proctor::protocol::http::{HttpHead, HttpRequest};
use serde_json::{Value, json};

const CHECK: &str = "client/old-transport";
const ORIGIN: &str = "http://127.0.0.1:1";

/// Judges a launch in which the client sends `requests`, as HTTP method and path, to a server that
/// has only HTTP+SSE, and then exits without a handshake. Returns whether `CHECK` has a finding.
fn has_finding(requests: &[(&str, &str)]) -> bool {
    let launch = Launch {
        vector: "old-transport".to_owned(),
        revision: Revision::Nov2025,
        comparable: true,
    };
    let mut events = Vec::new();
    for (connection, transport) in [(0, Transport::Http), (1, Transport::Sse)] {
        let opening = ConnectionInfo {
            transport,
            tested: TestedRoles::Client,
            revision: None,
            endpoint: Some(format!("{ORIGIN}/mcp")),
            remote: false,
        };
        events.push((connection, EventKind::Open(opening)));
        events.push((connection, Note::Launch(launch.clone()).into()));
    }
    let handshake = Reaction::Sends(json!({"method": "notifications/initialized"}));
    events.push((
        0,
        Note::Expect(Box::new(Expect::new(handshake, CHECK))).into(),
    ));
    let mut connection = 0;
    for (exchange, &(method, path)) in (0..).map(ExchangeId).zip(requests) {
        let mut request = HttpRequest {
            method: method.to_owned(),
            url: format!("{ORIGIN}{path}"),
            ..HttpRequest::default()
        };
        match method {
            "GET" => connection = 1,
            _ => {
                request.body = (&jsonrpc::build_request(exchange.0, "initialize", json!({}))).into()
            }
        }
        let status = if (method, path) == ("POST", "/mcp") {
            405
        } else {
            200
        };
        let head = HttpHead {
            status,
            headers: Default::default(),
        };
        events.push((connection, EventKind::HttpRequest { exchange, request }));
        events.push((connection, EventKind::HttpHead { exchange, head }));
    }
    events.push((
        1,
        EventKind::Exit {
            code: Some(1),
            signal: None,
        },
    ));
    events.push((1, Note::LaunchEnd(()).into()));
    let mut judge = Judge::default();
    (0..).zip(events).any(|(at, (connection, kind))| {
        let connection = ConnectionId(connection);
        let observed = judge.observe(Event {
            at,
            connection,
            kind,
        });
        observed
            .finding_keys
            .iter()
            .any(|raised| raised.check == CHECK)
    })
}

#[test]
fn the_optional_get_of_streamable_http_is_no_fallback() {
    let (get, post) = (("GET", "/mcp"), ("POST", "/mcp"));
    assert!(!has_finding(&[get, post]));
    assert!(!has_finding(&[post, get]));
    assert!(!has_finding(&[get, post, get, post]));
}

#[test]
fn a_client_that_has_chosen_http_sse_must_complete_the_handshake() {
    let (get, post) = (("GET", "/mcp"), ("POST", "/mcp"));
    assert!(has_finding(&[post, get, post]));
    assert!(has_finding(&[get, ("POST", "/messages")]));
}

/// The checks that a GET without session and version headers trips, after `initialize` was answered.
fn judge_bare_get(is_after_initialized: bool) -> Vec<&'static str> {
    let url = format!("{ORIGIN}/mcp");
    let create_request = |exchange, method: &str, body: Option<Value>| {
        let mut request = HttpRequest {
            method: method.to_owned(),
            url: url.clone(),
            body: body.as_ref().map(Into::into).unwrap_or_default(),
            ..HttpRequest::default()
        };
        request
            .headers
            .set("Accept", "application/json, text/event-stream");
        EventKind::HttpRequest {
            exchange: ExchangeId(exchange),
            request,
        }
    };
    let (version, software) = (Revision::Nov2025, meta::implementation_info());
    let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": software});
    let result = json!({"protocolVersion": version, "capabilities": {}, "serverInfo": software});
    let mut head = HttpHead {
        status: 200,
        headers: Default::default(),
    };
    head.headers.set(header::SESSION, "session");
    let exchange = ExchangeId(0);
    let mut events = vec![
        EventKind::Open(ConnectionInfo {
            transport: Transport::Http,
            tested: TestedRoles::Client,
            revision: None,
            endpoint: Some(url.clone()),
            remote: false,
        }),
        create_request(
            0,
            "POST",
            Some(jsonrpc::build_request(0, "initialize", params)),
        ),
        EventKind::HttpHead { exchange, head },
        EventKind::HttpBody {
            exchange,
            data: (&jsonrpc::build_result(&0.into(), result)).into(),
        },
    ];
    if is_after_initialized {
        let initialized = jsonrpc::build_notification("notifications/initialized", json!({}));
        events.push(create_request(1, "POST", Some(initialized)));
    }
    events.push(create_request(2, "GET", None));
    let mut judge = Judge::default();
    let mut raised = Vec::new();
    for (at, kind) in (0..).zip(events) {
        raised = judge
            .observe(Event {
                at,
                connection: ConnectionId(0),
                kind,
            })
            .finding_keys;
    }
    raised.iter().map(|raised| raised.check).collect()
}

#[test]
fn a_get_that_races_initialize_needs_no_session_or_version_header() {
    assert_eq!(judge_bare_get(false), [""; 0]);
    assert_eq!(
        judge_bare_get(true),
        ["client/version-header", "client/session-id"]
    );
}
