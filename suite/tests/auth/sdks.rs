//! Authorization on real SDKs. The tests in `client::sdks` run the TypeScript client in every
//! scenario.

use mcp_proctor::judge::Status;

use crate::support::sdk::Sdk;
use crate::support::{find_free_port, run_cli_with_report};

/// Runs the whole suite on a protected server, with a token from the mock issuer.
#[track_caller]
fn assert_failures(name: &str, expected: &[&str]) {
    let address = format!("127.0.0.1:{}", find_free_port());
    let sdk = Sdk::new(name, "http");
    let args = sdk.build_args(&["server", "--mock-issuer", &address]);
    let issuer = format!("http://{address}");
    let run_result = run_cli_with_report(args.iter().map(|arg| arg.replace("{issuer}", &issuer)));
    let failed =
        &run_result.ids_with_status(Status::Fail) | &run_result.ids_with_status(Status::Error);
    assert_eq!(
        Vec::from_iter(failed),
        expected,
        "{}",
        run_result.run.stdout
    );
    let passed = run_result.ids_with_status(Status::Pass);
    for id in [
        "auth/valid-token",
        "auth/expired-token",
        "auth/token-audience",
        "auth/every-request",
        "jsonrpc/unknown-method",
    ] {
        assert!(passed.contains(id), "{id}: {}", run_result.run.stdout);
    }
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn protected_python_server_has_no_failures() {
    assert_failures("python-2.4.1-protected", &[]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn protected_typescript_server_has_only_known_failures() {
    assert_failures("typescript-2.6.0-protected", &[]);
}

/// Runs one scenario, because Python starts too slowly to run them all.
#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn python_client_passes_scope_step_up() {
    let cli_args = [
        "client",
        "--revision",
        "2026-07-28",
        "--vector",
        "auth/scope-step-up",
    ];
    let run_result =
        run_cli_with_report(Sdk::new("python-2.4.1-client", "http").build_args(&cli_args));
    assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
    let expected_passes = [
        "client-auth/pkce",
        "client-auth/uses-token",
        "client-auth/step-up",
    ];
    assert!(
        run_result
            .ids_with_status(Status::Pass)
            .is_superset(&expected_passes.into()),
        "{}",
        run_result.run.stdout
    );
}
