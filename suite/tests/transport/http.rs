use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use mcp_proctor::internal::protocol::{Role, Transport};
use mcp_proctor::internal::transcript::EventKind;
use mcp_proctor::internal::transport::{Launch, Link, SendError, Target};
use mcp_proctor::protocol::http::Headers;
use mcp_proctor::transport::listen::Reply;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::Url;

use super::{
    TIMEOUT, build_http_target, build_shell_launch, connect_to, read_events_until, start_connector,
    start_mock_server,
};
use crate::support::{build_reference_args, run_cli_with_report};

/// Sends a POST and returns a summary of its events.
async fn post_and_summarize(link: &mut Link) -> Vec<String> {
    link.send_http(link.base_request("POST")).unwrap();
    summarize_exchange(link).await
}

async fn summarize_exchange(link: &mut Link) -> Vec<String> {
    let events = read_events_until(link, |event| matches!(event, EventKind::HttpEnd { .. })).await;
    let summarize = |event| match event {
        EventKind::HttpHead { head, .. } => Some(head.status.to_string()),
        EventKind::HttpBody { data, .. } => Some(data.text().into_owned()),
        EventKind::HttpEnd { error, .. } => error.map(|_| "broken".into()),
        EventKind::Limit { .. } => Some("limit".into()),
        _ => None,
    };
    events.into_iter().filter_map(summarize).collect()
}

async fn bind_listener() -> (TcpListener, Url) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    (listener, url.parse().unwrap())
}

async fn get_start_error(url: Url, script: Option<&str>) -> String {
    let target = Target::Http {
        url,
        launch: script.map(build_shell_launch),
        headers: Headers::default(),
    };
    format!("{:#}", start_connector(target).await.unwrap_err())
}

#[tokio::test]
async fn custom_headers_and_bearer_token_are_sent() {
    let url = start_mock_server(async |request| {
        let seen = ["Host", "X-Odd", "Authorization"].map(|name| request.headers.get(name));
        Reply::json(200, &json!(seen))
    });
    let connector = start_connector(build_http_target(url.await)).await.unwrap();
    let mut link = connector.connect().await.unwrap();
    connector.set_bearer("t");
    let mut request = link.base_request("POST");
    request.headers.set("Host", "other.invalid");
    request.headers.set("X-Odd", "é");
    link.send_http(request).unwrap();
    let expected = ["200", r#"["other.invalid","é","Bearer t"]"#];
    assert_eq!(summarize_exchange(&mut link).await, expected);
}

#[tokio::test]
async fn cross_origin_request_is_rejected() {
    let mut link = connect_to(build_http_target(
        start_mock_server(async |_| Reply::empty(202)).await,
    ))
    .await;
    let mut request = link.base_request("GET");
    request.url = start_mock_server(async |_| Reply::empty(200)).await.into();
    let refusal = link.send_http(request).unwrap_err();
    assert!(matches!(refusal, SendError::Unsendable(_)));
    assert!(link.try_next().is_none());
}

#[tokio::test]
async fn only_same_origin_redirect_is_followed() {
    let url = start_mock_server(async |request| match request.url.ends_with('/') {
        true => Reply::empty(202),
        false => Reply::empty(307).header("Location", "/mcp/"),
    });
    let url = url.await;
    assert_eq!(
        post_and_summarize(&mut connect_to(build_http_target(url.clone())).await).await,
        ["202"]
    );
    let cross_origin = start_mock_server(move |_| {
        std::future::ready(Reply::empty(307).header("Location", url.clone()))
    });
    assert_eq!(
        post_and_summarize(&mut connect_to(build_http_target(cross_origin.await)).await).await,
        ["307"]
    );
}

#[tokio::test]
async fn rate_limited_request_is_retried_transparently() {
    let request_count = Arc::new(AtomicU32::new(0));
    let url = start_mock_server(move |_| {
        std::future::ready(match request_count.fetch_add(1, Ordering::Relaxed) {
            0 => Reply::empty(429).header("Retry-After", "1"),
            1 => Reply::empty(429).header("Retry-After", "Sun, 06 Nov 1994 08:49:37 GMT"),
            2 => Reply::empty(202),
            _ => Reply::empty(429).header("Retry-After", "3600"),
        })
    });
    let mut link = connect_to(build_http_target(url.await)).await;
    assert_eq!(post_and_summarize(&mut link).await, ["202"]);
    assert!(link.throttled_until().is_some());
    assert_eq!(post_and_summarize(&mut link).await, ["limit"]);
}

#[tokio::test]
async fn dropped_keep_alive_connection_is_retried() {
    let (listener, url) = bind_listener().await;
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let reply = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n";
            socket.read_buf(&mut Vec::with_capacity(999)).await.unwrap();
            socket.write_all(reply).await.unwrap();
            socket.read_buf(&mut Vec::with_capacity(999)).await.ok();
        }
    });
    let mut link = connect_to(build_http_target(url)).await;
    for _ in 0..3 {
        assert_eq!(post_and_summarize(&mut link).await, ["202"]);
    }
}

#[tokio::test]
async fn aborting_stream_closes_its_socket() {
    let (opened, mut streams) = mpsc::unbounded_channel();
    let url = start_mock_server(move |_| {
        let (reply, stream) = Reply::event_stream();
        stream.try_send(b"data: 1\n\n".to_vec()).unwrap();
        opened.send(stream).unwrap();
        std::future::ready(reply)
    });
    let mut link = connect_to(build_http_target(url.await)).await;
    let exchange = link.send_http(link.base_request("GET")).unwrap();
    read_events_until(&mut link, |event| matches!(event, EventKind::Sse { .. })).await;
    link.abort(exchange);
    let end = EventKind::HttpEnd {
        exchange,
        by: Role::Client,
        error: None,
    };
    assert_eq!(link.next().await.1, end);
    let stream = streams.recv().await.unwrap();
    tokio::time::timeout(TIMEOUT, stream.closed())
        .await
        .unwrap();
}

#[tokio::test]
async fn launched_server_exit_notifies_every_link_and_server_restarts() {
    let args = build_reference_args("http", &[]);
    let target = Target::Http {
        url: args[1].parse().unwrap(),
        launch: Launch::from_command(&args[3..]),
        headers: Headers::default(),
    };
    let connector = start_connector(target).await.unwrap();
    let mut links = [
        connector.connect().await.unwrap(),
        connector.connect().await.unwrap(),
    ];
    let server = links[0].process_id().unwrap().cast_signed();
    kill(Pid::from_raw(server), Signal::SIGKILL).unwrap();
    for link in &mut links {
        link.send_http(link.base_request("POST")).unwrap();
        let events = read_events_until(link, |event| {
            matches!(
                event,
                EventKind::Exit {
                    signal: Some(9),
                    ..
                }
            )
        })
        .await;
        assert!(
            !events
                .iter()
                .any(|event| matches!(event, EventKind::HttpEnd { .. }))
        );
    }
    let mut link = connector.connect().await.unwrap();
    assert_eq!(post_and_summarize(&mut link).await[0], "415");
    connector.stop().await;
    assert!(link.has_server_exited() && link.try_next().is_none());
}

#[tokio::test]
async fn each_startup_failure_has_specific_message() {
    let (listener, url) = bind_listener().await;
    let port_in_use_error = get_start_error(url.clone(), Some("sleep 600")).await;
    assert!(port_in_use_error.starts_with("something already listens on 127.0.0.1:"));
    drop(listener);
    let connect_error = get_start_error(url.clone(), None).await;
    assert!(connect_error.starts_with("cannot connect to 127.0.0.1:"));
    let exit_error = get_start_error(url, Some("echo no key >&2; exit 3")).await;
    for expected_text in ["exited with code 3", "  | no key", "--inherit-env"] {
        assert!(exit_error.contains(expected_text), "{exit_error}");
    }
}

#[test]
fn rejected_post_falls_back_to_legacy_sse() {
    let cli_args = ["server", "--revision", "2024-11-05", "--only", "http/*"].map(String::from);
    let run_result = run_cli_with_report(
        cli_args
            .into_iter()
            .chain(build_reference_args("sse", &["--fault", "http/origin"])),
    );
    let mut results = run_result.report.results.iter();
    assert!(results.all(|result| result.transport == Transport::Sse));
    assert_eq!(run_result.finding_ids(), ["http/origin"].into());
}
