//! The client suite on real SDKs. Each expected failure was confirmed against the specification, so
//! a new one is either a false positive or a new SDK bug.

use std::collections::BTreeSet;

use mcp_proctor::judge::Status;

use crate::support::run_cli_with_report;
use crate::support::sdk::Sdk;

/// Each failure is a check's id and a cause.
#[track_caller]
fn assert_failures(name: &str, transport: &str, expected: &[(&str, &str)]) {
    // Python starts slowly, and the OAuth scenarios need several hundred launches.
    let only = if name.starts_with("python") {
        "client/*"
    } else {
        "*"
    };
    let run_result = run_cli_with_report(Sdk::new(name, transport).build_args(&[
        "client",
        "--transport",
        transport,
        "--only",
        only,
    ]));
    let results = run_result.report.results.iter();
    let failed = results.filter(|result| result.status <= Status::Error);
    let failed: BTreeSet<_> = failed.map(|result| (&*result.id, &*result.cause)).collect();
    assert_eq!(
        failed,
        expected.iter().copied().collect(),
        "{}",
        run_result.run.stdout
    );
    assert!(
        run_result.report.count(Status::Pass) >= 50,
        "{}",
        run_result.run.stdout
    );
}

/// A result of an unknown type is treated as complete.
const RESULT_TYPE: (&str, &str) = ("client/result-type", "unknown");
/// After a 404 for its session, the client sends the expired session id again.
const EXPIRED_SESSION: (&str, &str) = ("client/session-expiry", "went-on");
/// The result of a retry that carried `requestState` is served from the cache.
const CACHED_RETRY: (&str, &str) = ("client/cache-key", "retry");

/// The byte order mark, which the SSE standard strips, is parsed as part of the first field name.
const BOM: (&str, &str) = ("client/event-stream", "bom");
/// A CR at the end of the stream is not treated as a line terminator, so the last event is lost.
const LONE_CR: (&str, &str) = ("client/event-stream", "cr");
/// The client continues although the authorization server's metadata does not advertise PKCE.
const PKCE_SUPPORT: (&str, &str) = ("client-auth/pkce-support", "unverified");

#[test]
fn rmcp_over_stdio_has_no_failures() {
    assert_failures("rmcp-client", "stdio", &[]);
}

#[test]
fn rmcp_over_http_has_no_failures() {
    assert_failures("rmcp-client", "http", &[]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn python_over_stdio_has_only_known_failures() {
    assert_failures("python-2.4.1-client", "stdio", &[RESULT_TYPE]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn python_over_http_has_only_known_failures() {
    assert_failures(
        "python-2.4.1-client",
        "http",
        &[RESULT_TYPE, EXPIRED_SESSION, BOM],
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn typescript_over_stdio_has_only_known_failures() {
    assert_failures("typescript-2.6.0-client", "stdio", &[CACHED_RETRY]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn typescript_over_http_has_only_known_failures() {
    assert_failures(
        "typescript-2.6.0-client",
        "http",
        &[CACHED_RETRY, EXPIRED_SESSION, LONE_CR, PKCE_SUPPORT],
    );
}
