//! Faults that released SDKs and servers are known to have, each with the verdict that it must get.

use mcp_proctor::judge::Status::{self, Fail, Warn};
use mcp_proctor::protocol::Revision::{self, Jul2026, Jun2025, Mar2025, Nov2025};

use super::run_sdk_server;

/// A check, a part of its finding's cause, a revision, and the verdict.
type KnownFinding = (&'static str, &'static str, Revision, Status);

#[track_caller]
fn assert_known_findings(name: &str, transport: &str, options: &[&str], known: &[KnownFinding]) {
    let only = known
        .iter()
        .flat_map(|&(check, _, revision, _)| ["--only", check, "--revision", revision.date()]);
    let run_result = run_sdk_server(
        name,
        transport,
        &only.chain(options.iter().copied()).collect::<Vec<_>>(),
    );
    for &(check, cause, revision, status) in known {
        let mut findings = run_result.report.findings();
        let finding = findings.find(|finding| {
            finding.id == check && finding.cause.contains(cause) && finding.revision == revision
        });
        assert_eq!(
            finding.map(|finding| finding.status),
            Some(status),
            "{check} {cause}:\n{}",
            run_result.run.stdout
        );
    }
}

const ALLOW_ALL_TOOLS: &[&str] = &["--allow-tool", "*"];

macro_rules! known {
    ($($test:ident: $name:literal over $transport:literal, $options:expr => $known:expr;)*) => {$(
        #[test]
        #[ignore = "needs MCP_PROCTOR_SDKS"]
        fn $test() {
            assert_known_findings($name, $transport, $options, &$known);
        }
    )*};
}

known! {
    python_1_9_exits_on_unknown_method: "python-1.9.3" over "stdio", &["--skip", "jsonrpc/invalid-*", "--skip", "jsonrpc/parse-error"] => [
        ("jsonrpc/stays-up", "unknown-method", Mar2025, Fail),
    ];
    python_1_12_exits_on_cancellation_and_omits_a_root_type: "python-1.12.0-pitfalls" over "stdio", ALLOW_ALL_TOOLS => [
        ("jsonrpc/stays-up", "notifications/cancelled", Jun2025, Fail),
        ("tools/output-schema", "get_outline", Jun2025, Fail),
    ];
    python_1_30_pollutes_stdout_and_has_wrong_error_codes: "python-1.30.0-pitfalls" over "stdio", ALLOW_ALL_TOOLS => [
        ("jsonrpc/unknown-method", "wrong-code", Nov2025, Fail),
        ("stdio/clean-stdout", "text", Nov2025, Fail),
        ("resources/not-found", "wrong-code", Nov2025, Warn),
    ];
    python_1_30_accepts_a_null_id: "python-1.30.0" over "http", &[] => [
        ("jsonrpc/invalid-request", "http-success", Nov2025, Fail),
    ];
    python_2_3_has_wrong_codes_for_prompts: "python-2.3.0" over "stdio", &[] => [
        ("prompts/unknown-prompt", "wrong-code", Nov2025, Warn),
        ("prompts/missing-argument", "wrong-code", Nov2025, Warn),
    ];
    python_2_4_misreports_unknown_tool_and_elicits_without_capability: "python-2.4.1-pitfalls" over "stdio", &["--allow-tool", "greet_by_hand"] => [
        ("tools/unknown-tool", "is-error", Nov2025, Warn),
        ("input/declared-only", "", Jul2026, Fail),
    ];
    typescript_1_32_has_wrong_codes_and_cannot_cancel_id_0: "typescript-1.32.3" over "stdio", ALLOW_ALL_TOOLS => [
        ("jsonrpc/invalid-params", "wrong-code", Nov2025, Warn),
        ("cancellation/no-response", "", Nov2025, Warn),
    ];
    typescript_2_0_accepts_missing_version_header: "typescript-2.0.0" over "http", &[] => [
        ("http/header-version", "", Jul2026, Fail),
    ];
    typescript_2_6_drops_large_id_and_accepts_invalid_cursor: "typescript-2.6.0" over "stdio", &[] => [
        ("jsonrpc/answers-requests", "large id", Nov2025, Warn),
        ("pagination/invalid-cursor", "accepted", Nov2025, Warn),
    ];
    server_memory_violates_its_output_schema: "server-memory" over "stdio", ALLOW_ALL_TOOLS => [
        ("tools/structured-content", "read_graph", Nov2025, Fail),
    ];
    server_everything_accepts_any_origin_and_ended_sessions: "server-everything" over "http", &[] => [
        ("http/origin", "", Nov2025, Fail),
        ("http/session-ended", "", Nov2025, Fail),
    ];
}
