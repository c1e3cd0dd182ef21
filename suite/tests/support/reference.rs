//! Runs against the reference server and the reference client.

use mcp_proctor::protocol::Transport;
use tempfile::NamedTempFile;

use super::{PROCTOR, RunWithReport, build_reference_args, find_free_port, run_cli_with_report};

/// Tests the reference server. `cli_args` go to `mcp-proctor server`, and `target_args` to the server.
pub fn run_reference_server(
    transport: Transport,
    cli_args: &[&str],
    target_args: &[&str],
) -> RunWithReport {
    let args = ["server", "--allow-tool", "*"]
        .iter()
        .chain(cli_args)
        .map(|&arg| arg.to_owned());
    run_cli_with_report(args.chain(build_reference_args(&transport.to_string(), target_args)))
}

/// Tests the reference client. `cli_args` go to `mcp-proctor client`, and `target_args` to the
/// client.
pub fn run_reference_client(cli_args: &[&str], target_args: &[&str]) -> RunWithReport {
    run_cli_with_report(
        [
            &["client"],
            cli_args,
            &["--", PROCTOR, "reference", "client"],
            target_args,
        ]
        .concat(),
    )
}

#[derive(Clone, Copy, Debug)]
pub enum LoginMethod {
    MockIssuer,
    AuthorizationCode,
    ClientCredentials,
    /// With no credentials.
    Anonymous,
}

/// Tests the protected reference server.
pub fn run_protected_server(
    login_method: LoginMethod,
    cli_args: &[&str],
    target_args: &[&str],
) -> RunWithReport {
    let (address, secret) = (
        format!("127.0.0.1:{}", find_free_port()),
        create_temp_file(SECRET),
    );
    let issuer = format!("http://{address}");
    let (login, protection): (&[&str], &[&str]) = match login_method {
        LoginMethod::MockIssuer => (&["--mock-issuer", &address], &["--issuer", &issuer]),
        LoginMethod::AuthorizationCode => (&["--login", "--login-via", "direct"], &["--protected"]),
        LoginMethod::ClientCredentials => (
            &[
                "--client-id",
                "reference",
                "--client-secret-file",
                get_path_str(&secret),
            ],
            &["--protected"],
        ),
        LoginMethod::Anonymous => (&[], &["--protected"]),
    };
    let cli_args = [&["server", "--allow-tool", "*"], login, cli_args].concat();
    run_cli_with_report(
        cli_args
            .into_iter()
            .map(str::to_owned)
            .chain(build_reference_args(
                "http",
                &[protection, target_args].concat(),
            )),
    )
}

/// The secret of the reference server's pre-registered client.
pub const SECRET: &str = "reference-secret";

pub fn create_temp_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

pub fn get_path_str(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}
