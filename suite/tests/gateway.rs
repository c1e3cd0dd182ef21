//! Servers behind gateways and load balancers: what was not tested is no pass and no finding.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use flate2::{Compression, write::GzEncoder};
use mcp_proctor::judge::Status;
use mcp_proctor::protocol::http::HttpRequest;
use mcp_proctor::reference::server::{Endpoints, Options, Server};
use mcp_proctor::transport::listen::{Body, Reply};
use serde_json::{Value, json};

use crate::support::{RunWithReport, TestDirectory, map_in_parallel, run_cli_with_report};
use crate::transport::{InterceptedServer, start_mock_server};

fn build_gateway_error(status: u16) -> Reply {
    Reply::empty(status).header("Retry-After", "0")
}

fn start_blocking(method: &'static str, status: u16) -> InterceptedServer {
    InterceptedServer::start(move |_, message| {
        (message["method"] == method).then(|| build_gateway_error(status))
    })
}

/// Runs `server` through a proxy, which gets each request and the reference server's endpoints.
fn test_through_proxy<F>(
    proxy: impl Fn(HttpRequest, Arc<Endpoints>) -> F + Clone + Send + Sync + 'static,
) -> RunWithReport
where
    F: Future<Output = Reply> + Send + 'static,
{
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let url = runtime.block_on(async {
        let endpoints = Endpoints::new(Server::new(Options::default()).unwrap());
        start_mock_server(move |request| proxy(request, endpoints.clone())).await
    });
    run_cli_with_report(["server", "--url", url.as_str()])
}

#[test]
fn lasting_gateway_error_is_an_error_that_names_the_status() {
    for method in ["initialize", "server/discover", "tools/list", "tools/call"] {
        let server = start_blocking(method, 502);
        let directory = TestDirectory::new();
        let run = directory.run(&format!("server --only 'tools/*' --url {}", server.url));
        run.assert_exit_code(2).assert_output_contains("HTTP 502");
    }
}

#[test]
fn lasting_gateway_error_is_neither_certified_nor_fuzzed_clean() {
    let server = start_blocking("tools/list", 502);
    for command in [
        "certify -o certificate.json server",
        "fuzz server --cases 50",
    ] {
        let run = TestDirectory::new().run(&format!("{command} --url {}", server.url));
        run.assert_exit_code(2).assert_output_contains("HTTP 502");
    }
}

#[test]
fn transient_gateway_error_is_retried_and_hides_no_fault() {
    let has_failed = AtomicBool::new(false);
    let server = InterceptedServer::start(move |_, message| match message["method"].as_str()? {
        "tools/list" => (!has_failed.swap(true, Relaxed)).then(|| Reply::empty(503)),
        "tools/call" => {
            let result = json!({"content": [{"type": "text"}]});
            Some(Reply::json(
                200,
                &json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
            ))
        }
        _ => None,
    });
    let judged = run_cli_with_report([
        "server",
        "--revision",
        "2025-11-25",
        "--url",
        server.url.as_str(),
    ]);
    assert!(
        judged
            .ids_with_status(Status::Fail)
            .contains("schema/result")
    );
    assert_eq!(judged.ids_with_status(Status::Error), BTreeSet::new());
}

#[test]
fn call_that_may_write_is_not_retried() {
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = call_count.clone();
    let server = InterceptedServer::start(move |_, message| {
        (message["params"]["name"] == "unlisted_write").then(|| {
            counter.fetch_add(1, Relaxed);
            build_gateway_error(504)
        })
    });
    let directory = TestDirectory::new();
    directory.write("write.json", build_vector("unlisted_write").to_string());
    let options = "--revision 2025-11-25 --allow-tool unlisted_write";
    directory
        .run(&format!("replay write.json {options} --url {}", server.url))
        .assert_exit_code(2)
        .assert_output_contains("HTTP 504");
    assert_eq!(call_count.load(Relaxed), 1);
}

fn build_vector(tool: &str) -> Value {
    let request = json!({"method": "tools/call", "params": {"name": tool, "arguments": {}}});
    let steps = [
        json!({"request": {"method": "tools/list"}}),
        json!({"request": request, "expect": {"result": {}}}),
    ];
    json!({"format": 1, "vectors": [{"name": "call", "about": "Calls a tool.", "steps": steps}]})
}

#[test]
fn replay_whose_every_call_is_skipped_is_incomplete() {
    let directory = TestDirectory::new();
    let mut vector = build_vector("add-task");
    directory.write("written.json", vector.to_string());
    vector["vectors"][0]["recorded"] = json!({"revision": "2025-11-25"});
    vector["vectors"][0]["steps"][1]
        .as_object_mut()
        .unwrap()
        .remove("expect");
    directory.write("recorded.json", vector.to_string());
    for file in ["written.json", "recorded.json"] {
        let run = directory.run(&format!("replay {file} -- SELF reference server"));
        run.assert_exit_code(2)
            .assert_output_contains("could not be tested")
            .assert_output_contains("--allow-tool");
    }
}

#[test]
fn update_stores_no_gateway_error() {
    let server = start_blocking("tools/call", 502);
    let directory = TestDirectory::new();
    let run = directory.run(&format!(
        "snapshot --dir snapshots --update --url {}",
        server.url
    ));
    run.assert_exit_code(2).assert_output_contains("HTTP 502");
    assert!(!directory.path("snapshots").exists());
}

#[test]
fn snapshot_retries_one_gateway_error_of_each_method() {
    let failed_methods = std::sync::Mutex::new(BTreeSet::new());
    let unsteady = InterceptedServer::start(move |_, message| {
        let is_first = failed_methods
            .lock()
            .unwrap()
            .insert(message["method"].to_string());
        is_first.then(|| build_gateway_error(502))
    });
    let (steady, directory) = (InterceptedServer::start(|_, _| None), TestDirectory::new());
    directory
        .run(&format!(
            "snapshot --dir snapshots --update --url {}",
            steady.url
        ))
        .assert_exit_code(0);
    directory
        .run(&format!("snapshot --dir snapshots --url {}", unsteady.url))
        .assert_exit_code(0);
}

#[test]
fn outage_or_lost_login_at_any_point_gives_no_finding() {
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    test_through_proxy(move |request, endpoints| {
        counter.fetch_add(1, Relaxed);
        async move { endpoints.answer(request).await }
    });
    // The last requests only close sessions.
    let indexes = (12..request_count.load(Relaxed) - 12).step_by(13);
    let cases: Vec<_> = indexes.zip([401, 502].into_iter().cycle()).collect();
    map_in_parallel(&cases, |&(first_index, status)| {
        let counter = Arc::new(AtomicUsize::new(0));
        let judged = test_through_proxy(move |request, endpoints| {
            let is_blocked = counter.fetch_add(1, Relaxed) >= first_index;
            async move {
                match is_blocked {
                    true => build_gateway_error(status),
                    false => endpoints.answer(request).await,
                }
            }
        });
        let context = format!("{status} from request {first_index}: {}", judged.run.stdout);
        assert_eq!(judged.report.findings().count(), 0, "{context}");
        assert!(
            judged.run.code == 2 && context.contains(&format!("HTTP {status}")),
            "{context}"
        );
    });
}

#[test]
fn cookie_of_a_load_balancer_is_returned() {
    let judged = test_through_proxy(|request, endpoints| async move {
        let is_pinned = request.headers.get("Cookie") == Some("route=a");
        match request.headers.get("Mcp-Session-Id").is_some() && !request.body.is_empty() {
            true if !is_pinned && !request.body.text().contains("2026-07-28") => Reply::empty(404),
            _ => endpoints
                .answer(request)
                .await
                .header("Set-Cookie", "route=a; Path=/; HttpOnly"),
        }
    });
    assert_eq!(
        judged.finding_ids(),
        BTreeSet::new(),
        "{}",
        judged.run.stdout
    );
}

#[test]
fn gzip_bodies_and_streams_are_decoded() {
    let judged = test_through_proxy(|request, endpoints| async move {
        let mut reply = endpoints
            .answer(request)
            .await
            .header("Content-Encoding", "gzip");
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        reply.body = match reply.body {
            Body::Whole(bytes) if bytes.is_empty() => Body::Whole(bytes),
            Body::Whole(bytes) => {
                encoder.write_all(&bytes).unwrap();
                Body::Whole(encoder.finish().unwrap())
            }
            Body::Stream(mut chunks) => {
                let (sender, encoded) = tokio::sync::mpsc::channel(8);
                tokio::spawn(async move {
                    loop {
                        let chunk = tokio::select! {
                            chunk = chunks.recv() => chunk?,
                            () = sender.closed() => return Some(()),
                        };
                        encoder
                            .write_all(&chunk)
                            .and_then(|()| encoder.flush())
                            .unwrap();
                        sender.send(std::mem::take(encoder.get_mut())).await.ok()?;
                    }
                });
                Body::Stream(encoded)
            }
        };
        reply
    });
    assert_eq!(
        judged.finding_ids(),
        BTreeSet::new(),
        "{}",
        judged.run.stdout
    );
    assert!(
        judged
            .ids_with_status(Status::Pass)
            .contains("schema/result")
    );
}

#[test]
fn revision_that_discover_does_not_list_is_not_tested() {
    let server = InterceptedServer::start(|_, message| {
        let result = json!({"resultType": "complete", "supportedVersions": ["2025-11-25", "2025-06-18"], "capabilities": {}});
        let is_stateless =
            message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].is_string();
        (message["method"] == "server/discover" && is_stateless).then(|| {
            Reply::json(
                200,
                &json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
            )
        })
    });
    let judged = run_cli_with_report(["server", "--url", server.url.as_str()]);
    let revisions: BTreeSet<_> = judged
        .report
        .results
        .iter()
        .map(|result| result.revision.date())
        .collect();
    assert_eq!(
        (judged.run.code, revisions),
        (0, BTreeSet::from(["2025-11-25"]))
    );
}

#[test]
fn diff_reports_a_lost_revision_as_breaking() {
    let run = TestDirectory::new().run_shell(
        "mcp-proctor diff --allow-compatible --against 'mcp-proctor reference server --revision 2025-11-25' \
         -- mcp-proctor reference server",
    );
    run.assert_exit_code(1)
        .assert_output_contains("server in 2026-07-28")
        .assert_output_contains("1 breaking change");
}
