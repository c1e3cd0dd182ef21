//! The complete findings on six third-party servers, each on a different framework. Every expected
//! finding was confirmed against the specification, so an extra one is a false alarm until it is
//! confirmed, and a missing one is a regression.

use std::collections::BTreeSet;
use std::process::Command;

use mcp_proctor::judge::{Report, Status};

use crate::support::sdk::Sdk;
use crate::support::{PROCTOR, Run, TestDirectory};

/// The `cancellation/` checks apply only if a call is still running when its cancellation arrives,
/// which depends on the machine's load.
const COMMON_ARGUMENTS: &[&str] = &["server", "--json", "-", "--skip", "cancellation/*"];

/// Runs `server` on a target of `targets.json`, in a network namespace that has only loopback, with
/// a temporary directory as `HOME`.
fn run_isolated(name: &str, transport: &str, options: &[&str]) -> (Run, Report) {
    let home = TestDirectory::new();
    let target = Sdk::new(name, transport);
    let run = home.execute(
        Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c"])
            .args([r#"ip link set lo up && exec "$@""#, "sh", PROCTOR])
            .args(target.build_args(&[COMMON_ARGUMENTS, options].concat()))
            .env("HOME", home.path("")),
    );
    let report = serde_json::from_str(&run.stdout)
        .unwrap_or_else(|error| panic!("no JSON report for {name} ({error}): {}", run.stderr));
    (run, report)
}

/// Asserts the exit code and every `fail`, `warn` and `error` result. Each line of `expected` is
/// `STATUS CHECK [CAUSE] REVISION...`.
#[track_caller]
fn assert_findings((run, report): (Run, Report), expected: &str) {
    let actual: BTreeSet<_> = (report.results.iter())
        .filter(|result| !matches!(result.status, Status::Pass | Status::Skip))
        .map(|result| {
            let (status, id, cause) = (result.status, &result.id, &result.cause);
            format!("{status:?} {id} [{cause}] {}", result.revision)
        })
        .collect();
    let expected: BTreeSet<_> = (expected.trim().lines())
        .flat_map(|line| {
            let (finding, revisions) = line.trim().rsplit_once("] ").unwrap();
            (revisions.split(' ')).map(move |revision| format!("{finding}] {revision}"))
        })
        .collect();
    assert!(
        actual == expected,
        "{}\nunexpected: {:#?}\nmissing: {:#?}",
        run.stderr,
        actual.difference(&expected).collect::<Vec<_>>(),
        expected.difference(&actual).collect::<Vec<_>>(),
    );
    let has_failure = expected.iter().any(|finding| finding.starts_with("Fail"));
    run.assert_exit_code(i32::from(has_failure));
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn eslint_on_typescript_sdk_1() {
    assert_findings(
        run_isolated("eslint-mcp", "stdio", &["--allow-tool", "lint-files"]),
        "Warn jsonrpc/answers-requests [large id] 2025-11-25
         Warn jsonrpc/invalid-params [wrong-code] 2025-11-25
         Warn jsonrpc/invalid-request [silence] 2025-11-25
         Warn jsonrpc/parse-error [silence] 2025-11-25
         Warn pagination/invalid-cursor [accepted] 2025-11-25
         Warn tools/unknown-tool [is-error] 2025-11-25",
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn dbhub_on_typescript_sdk_2() {
    assert_findings(
        run_isolated("dbhub", "http", &[]),
        "Warn jsonrpc/no-batch [served] 2025-11-25
         Warn jsonrpc/valid-request [large id] 2025-11-25 2026-07-28
         Warn pagination/invalid-cursor [accepted] 2025-11-25 2026-07-28",
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn git_on_hono() {
    assert_findings(
        run_isolated("git-mcp-server", "http", &[]),
        "Fail http/accepted-status [has-body] 2025-11-25
         Fail http/origin [accepted] 2025-11-25
         Fail http/version-header-invalid [wrong-status] 2025-11-25
         Fail jsonrpc/invalid-request [http-success] 2025-11-25
         Warn http/session-missing [wrong-status] 2025-11-25
         Warn jsonrpc/invalid-params [wrong-code] 2025-11-25
         Warn jsonrpc/invalid-request [wrong-code] 2025-11-25
         Warn jsonrpc/no-batch [served] 2025-11-25
         Warn jsonrpc/parse-error [wrong-code] 2025-11-25
         Warn jsonrpc/valid-request [large id] 2025-11-25
         Warn pagination/invalid-cursor [accepted] 2025-11-25
         Warn resources/not-found [wrong-code] 2025-11-25
         Warn tools/unknown-tool [is-error] 2025-11-25",
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn grafana_on_go_sdk() {
    assert_findings(
        run_isolated("mcp-grafana", "stdio", &[]),
        "Fail jsonrpc/stays-up [batch] 2025-11-25 2026-07-28
         Fail jsonrpc/stays-up [invalid-envelope] 2025-11-25 2026-07-28
         Fail jsonrpc/stays-up [unparsable] 2025-11-25 2026-07-28
         Fail versioning/unsupported-version [wrong-code] 2026-07-28
         Warn jsonrpc/invalid-params [accepted] 2025-11-25 2026-07-28
         Warn jsonrpc/invalid-params [wrong-code] 2025-11-25 2026-07-28
         Warn jsonrpc/invalid-request [silence] 2025-11-25 2026-07-28
         Warn jsonrpc/reply-id [changed] 2025-11-25 2026-07-28
         Warn meta/reverse-dns [grafana.com/requiredPermissions] 2025-11-25 2026-07-28
         Warn resources/not-found [wrong-code] 2025-11-25
         Warn subscriptions/graceful-end [no-notice] 2026-07-28",
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn kglite_on_rmcp() {
    assert_findings(
        run_isolated("kglite", "stdio", &[]),
        "Fail caching/hints [missing] 2026-07-28
         Fail meta/key-names [mcp_methods/preview] 2025-11-25
         Warn jsonrpc/invalid-params [accepted] 2025-11-25 2026-07-28
         Warn jsonrpc/invalid-params [wrong-code] 2025-11-25 2026-07-28
         Warn jsonrpc/invalid-request [silence] 2025-11-25 2026-07-28
         Warn jsonrpc/parse-error [silence] 2025-11-25 2026-07-28
         Warn lifecycle/version-negotiation [not-latest] 2025-11-25
         Warn meta/server-info [missing] 2026-07-28
         Warn pagination/invalid-cursor [accepted] 2025-11-25 2026-07-28
         Warn subscriptions/acknowledged [unknown-method] 2026-07-28
         Warn tools/argument-errors [protocol-error] 2025-11-25
         Warn tools/argument-errors [wrong-code] 2026-07-28
         Warn tools/execution-errors [cypher_query] 2026-07-28
         Warn tools/execution-errors [expand_response] 2025-11-25 2026-07-28
         Warn tools/unknown-tool [wrong-code] 2026-07-28",
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn motherduck_on_fastmcp() {
    assert_findings(
        run_isolated("mcp-server-motherduck", "http", &["--allow-tool", "list_*"]),
        "Warn http/header-error [wrong-code] 2026-07-28
         Warn pagination/invalid-cursor [accepted] 2025-11-25 2026-07-28
         Warn resources/not-found [wrong-code] 2025-11-25
         Warn tools/unknown-tool [is-error] 2025-11-25 2026-07-28",
    );
}
