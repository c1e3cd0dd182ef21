//! Login methods for a protected server, and where a token must never be sent.

use std::collections::BTreeSet;
use std::future::ready;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use mcp_proctor::internal::oauth::SigningKey;
use mcp_proctor::internal::oauth::client::build_request;
use mcp_proctor::internal::oauth::server::{
    AuthorizationServer, AuthorizationServerConfig, Client, ResourceServer, ResourceServerConfig,
    TrustedIssuer,
};
use mcp_proctor::internal::protocol::oauth::{
    CHALLENGE, RESOURCE_METADATA, Step, parse_authorization,
};
use mcp_proctor::internal::transcript::auth::RequestObservation;
use mcp_proctor::internal::transport::{fetch, listen::Reply};
use mcp_proctor::judge::Status;
use mcp_proctor::protocol::http::HttpRequest;
use mcp_proctor::reference::server::{Endpoints, Options, Server};
use serde_json::json;

use super::{RecordingHttpServer, SECRET, create_temp_file, get_path_str};
use crate::support::reference::{LoginMethod, run_protected_server};
use crate::support::{PROCTOR, build_reference_args, run_cli, run_cli_with_report};

const TOKEN: &str = "a-token-for-the-mcp-server";

fn start_client_credentials_issuer(
    lifetime: u64,
    client: Client,
) -> (RecordingHttpServer, Arc<AuthorizationServer>) {
    let mut shared_server = None;
    let listener = RecordingHttpServer::start(|origin| {
        let metadata =
            serde_json::from_value(json!({"grant_types_supported": ["client_credentials"]}))
                .unwrap();
        let setup = AuthorizationServerConfig {
            metadata,
            lifetime: Some(lifetime),
            ..AuthorizationServerConfig::default()
        };
        let authority = Arc::new(
            AuthorizationServer::new(origin, setup, SigningKey::from_secret("a key").unwrap())
                .unwrap(),
        );
        authority.add_client("machine", client);
        shared_server = Some(authority.clone());
        move |request| {
            ready(
                authority
                    .handle_request(&request)
                    .map_or(Reply::empty(404), |answer| answer.reply),
            )
        }
    });
    (listener, shared_server.unwrap())
}

/// Starts the reference server behind resource-server middleware. Each authorized request is
/// delayed by `delay_ms()` milliseconds.
fn start_protected_server(
    trust: TrustedIssuer,
    protection: ResourceServerConfig,
    delay_ms: impl Fn() -> u64 + Clone + Send + Sync + 'static,
) -> RecordingHttpServer {
    RecordingHttpServer::start(|origin| {
        let guard = Arc::new(ResourceServer::new(
            format!("{origin}/mcp").parse().unwrap(),
            protection,
        ));
        let endpoints = Endpoints::new(Server::new(Options::default()).unwrap());
        move |request: HttpRequest| {
            let metadata = guard
                .serve_metadata(&request, &trust.issuer)
                .map(|answer| answer.reply);
            let early_reply = metadata.or_else(|| {
                guard
                    .authorize_request(
                        &request,
                        &trust,
                        &mut RequestObservation::from_step(Step::Resource),
                    )
                    .err()
            });
            let (endpoints, delay_ms) = (endpoints.clone(), delay_ms.clone());
            async move {
                if let Some(reply) = early_reply {
                    return reply;
                }
                tokio::time::sleep(std::time::Duration::from_millis(delay_ms())).await;
                endpoints.answer(request).await
            }
        }
    })
}

#[test]
fn missing_credentials_produce_one_login_hint() {
    let run_result = run_protected_server(LoginMethod::Anonymous, &[], &[]);
    assert_eq!(run_result.run.code, 2);
    assert_eq!(
        run_result.finding_ids(),
        BTreeSet::from(["auth/valid-token"])
    );
    assert_eq!(
        run_result.run.stdout.matches("log in with --login").count(),
        1,
        "{}",
        run_result.run.stdout
    );
    assert!(
        run_result.ids_with_status(Status::Pass).is_superset(
            &[
                "auth/missing-token",
                "auth/invalid-token",
                "auth/resource-metadata",
                "auth/server-metadata"
            ]
            .into()
        )
    );
    assert!(
        run_result
            .ids_with_status(Status::Skip)
            .contains("jsonrpc/unknown-method")
    );
    assert_eq!(
        run_protected_server(LoginMethod::Anonymous, &["--skip", "auth/valid-token"], &[])
            .run
            .code,
        0
    );
}

#[test]
fn server_with_open_handshake_still_reports_missing_credentials() {
    let (_issuer, authority) = start_client_credentials_issuer(60, Client::default());
    let server = start_protected_server(
        authority.to_trusted_issuer().unwrap(),
        ResourceServerConfig {
            open_handshake: true,
            ..ResourceServerConfig::default()
        },
        || 0,
    );
    let run_result = run_cli_with_report(["server", "--url", &server.url(), "--only", "auth"]);
    assert_eq!(
        run_result.finding_ids(),
        BTreeSet::from(["auth/valid-token"]),
        "{}",
        run_result.run.stdout
    );
    assert!(
        run_result
            .ids_with_status(Status::Pass)
            .contains("auth/missing-token")
    );
}

#[test]
fn tokens_are_read_from_variable_or_file_with_bom_and_crlf() {
    let (_issuer, authority) = start_client_credentials_issuer(600, Client::default());
    let server = start_protected_server(
        authority.to_trusted_issuer().unwrap(),
        ResourceServerConfig::default(),
        || 0,
    );
    let sign_token = |user| {
        authority
            .sign(&authority.build_claims(user, &server.url(), ""))
            .unwrap()
    };
    let second = create_temp_file(&format!("\u{feff}{}\r\n\r\n", sign_token("second")));
    let options = [
        "--token-env",
        "TOKEN",
        "--second-token-file",
        get_path_str(&second),
        "--only",
        "auth",
    ];
    let output = Command::new(PROCTOR)
        .args(["server", "--url", &server.url(), "--strict"])
        .args(options)
        .env("TOKEN", sign_token("first"))
        .output()
        .unwrap();
    // This server shares its sessions between all users.
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(
        stdout.contains("auth/session-isolation") && !stdout.contains("auth/valid-token"),
        "{stdout}"
    );
}

#[test]
fn token_is_renewed_during_long_run() {
    let key = SigningKey::generate_pem().unwrap();
    let client = Client {
        key: Some(TrustedIssuer::new("machine", &SigningKey::from_pem(&key).unwrap()).unwrap()),
        ..Client::default()
    };
    let (_issuer, authority) = start_client_credentials_issuer(6, client);
    let request_count = Arc::new(AtomicU32::new(0));
    let delay_ms = move || {
        if request_count.fetch_add(1, Ordering::Relaxed) == 0 {
            6500
        } else {
            0
        }
    };
    let server = start_protected_server(
        authority.to_trusted_issuer().unwrap(),
        ResourceServerConfig::default(),
        delay_ms,
    );
    let key = create_temp_file(&key);
    let run_result = run_cli_with_report([
        "server",
        "--url",
        &server.url(),
        "--timeout",
        "30s",
        "--client-id",
        "machine",
        "--client-key-file",
        get_path_str(&key),
        "--only",
        "jsonrpc/unknown-method",
    ]);
    assert_eq!(
        run_result.ids_with_status(Status::Pass),
        BTreeSet::from(["jsonrpc/unknown-method"]),
        "{}",
        run_result.run.stdout
    );
    assert_eq!(run_result.ids_with_status(Status::Skip), BTreeSet::new());
}

#[test]
fn browser_login_succeeds() {
    let mut child = Command::new(PROCTOR)
        .args([
            "server",
            "--login",
            "--login-via",
            "print",
            "--only",
            "auth/valid-token",
        ])
        .args(build_reference_args("http", &["--protected"]))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let authorization_url = lines
        .find_map(|line| line.ok().filter(|line| line.starts_with("http")))
        .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let http_get = |url: &str| {
        runtime
            .block_on(fetch(&build_request("GET", url)))
            .unwrap()
            .0
    };
    let callback = http_get(&authorization_url)
        .headers
        .get("Location")
        .unwrap()
        .to_owned();
    assert_eq!(
        http_get(&callback.replace("state=", "state=x")).status,
        404,
        "a callback with the wrong state must not complete the login"
    );
    assert_eq!(http_get(&callback).status, 200);
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn unauthorized_response_may_have_any_body() {
    let token = create_temp_file(TOKEN);
    for body in [json!({"error": "invalid_token"}), json!("no"), json!([])] {
        let server = RecordingHttpServer::start(|_| {
            let endpoints = Endpoints::new(Server::new(Options::default()).unwrap());
            move |request: HttpRequest| {
                let (endpoints, rejection) = (endpoints.clone(), Reply::json(401, &body));
                async move {
                    match parse_authorization(&request.headers) {
                        Some((_, TOKEN)) => endpoints.answer(request).await,
                        _ => rejection,
                    }
                }
            }
        });
        let run_result = run_cli_with_report([
            "server",
            "--url",
            &server.url(),
            "--token-file",
            get_path_str(&token),
            "--only",
            "auth",
        ]);
        // The server advertises no OAuth support, which causes one warning.
        assert_eq!(
            (run_result.run.code, run_result.finding_ids()),
            (0, ["auth/resource-metadata"].into())
        );
        assert!(
            run_result
                .ids_with_status(Status::Pass)
                .contains("auth/every-request")
        );
    }
}

#[test]
fn rejected_login_reports_oauth_error() {
    let wrong_secret = create_temp_file("not-the-secret");
    let run_result = run_protected_server(
        LoginMethod::Anonymous,
        &[
            "--client-id",
            "reference",
            "--client-secret-file",
            get_path_str(&wrong_secret),
        ],
        &[],
    );
    assert_eq!(run_result.run.code, 2);
    assert!(
        run_result.run.stdout.contains("invalid_client"),
        "{}",
        run_result.run.stdout
    );
}

#[test]
fn invalid_auth_options_are_rejected_before_startup() {
    let (empty, two_words) = (create_temp_file("\n"), create_temp_file("two words"));
    let cases: [(&[&str], &str); 5] = [
        (&["--token-env", "a-token-given-by-mistake"], "not set"),
        (&["--token-file", get_path_str(&empty)], "is empty"),
        (
            &["--token-file", get_path_str(&two_words)],
            "without spaces",
        ),
        (&["--client-id", "x"], "needs --login"),
        (
            &[
                "--mock-issuer",
                "127.0.0.1:0",
                "--mock-issuer-key-file",
                get_path_str(&two_words),
            ],
            "private key",
        ),
    ];
    for (options, expected_error) in cases {
        let run = run_cli([&["server", "--demo", "--transport", "http"], options].concat());
        assert!(
            run.code == 2 && run.stderr.contains(expected_error) && !run.stderr.contains("mistake"),
            "{options:?}: {run:?}"
        );
    }
    assert!(
        run_cli(["server", "--demo", "--login"])
            .stderr
            .contains("needs an HTTP target")
    );
}

#[test]
fn cross_origin_redirect_never_receives_token() {
    let (other_origin, token) = (
        RecordingHttpServer::with_responder(|_| Reply::empty(404)),
        create_temp_file(TOKEN),
    );
    for status in [301, 302, 303, 307, 308] {
        let location = other_origin.url();
        let server = RecordingHttpServer::with_responder(move |_| {
            Reply::empty(status).header("Location", &location)
        });
        assert_eq!(
            run_cli([
                "server",
                "--url",
                &server.url(),
                "--token-file",
                get_path_str(&token)
            ])
            .code,
            2
        );
        assert!(server.format_requests().contains(TOKEN));
    }
    assert_eq!(other_origin.format_requests(), "");
}

#[test]
fn cross_origin_metadata_request_omits_token_and_custom_headers() {
    let other_origin = RecordingHttpServer::with_responder(|request| {
        match request.url.split_once(RESOURCE_METADATA) {
            Some((origin, _)) => Reply::json(200, &json!({"authorization_servers": [origin]})),
            None => Reply::empty(404),
        }
    });
    let (metadata, token) = (
        format!("{}{RESOURCE_METADATA}", other_origin.origin),
        create_temp_file(TOKEN),
    );
    let challenge = format!("Bearer resource_metadata=\"{metadata}\"");
    let servers = [
        RecordingHttpServer::with_responder(move |_| {
            Reply::empty(401).header(CHALLENGE, &challenge)
        }),
        RecordingHttpServer::with_responder(move |request| {
            Reply::empty(if request.method == "GET" { 307 } else { 401 })
                .header("Location", &metadata)
        }),
    ];
    for server in &servers {
        run_cli([
            "server",
            "--url",
            &server.url(),
            "--token-file",
            get_path_str(&token),
            "--header",
            "X-Tenant: a-private-header",
        ]);
        assert!(server.format_requests().contains(TOKEN));
    }
    let request_log = other_origin.format_requests();
    assert_eq!(
        request_log
            .matches("/.well-known/oauth-authorization-server")
            .count(),
        2,
        "{request_log}"
    );
    assert!(
        !request_log.contains(TOKEN) && !request_log.contains("a-private-header"),
        "{request_log}"
    );
}

#[test]
fn client_secret_is_sent_only_to_its_issuer() {
    let (issuer, authority) = start_client_credentials_issuer(
        60,
        Client {
            secret: Some(SECRET.into()),
            ..Client::default()
        },
    );
    let (server, secret) = (
        start_protected_server(
            authority.to_trusted_issuer().unwrap(),
            ResourceServerConfig::default(),
            || 0,
        ),
        create_temp_file(SECRET),
    );
    let run = |issuer: &str| {
        run_cli([
            "server",
            "--url",
            &server.url(),
            "--only",
            "auth/valid-token",
            "--client-id",
            "machine",
            "--client-secret-file",
            get_path_str(&secret),
            "--issuer",
            issuer,
        ])
        .code
    };
    let received_basic_auth = |listener: &RecordingHttpServer| {
        listener.requests.lock().unwrap().iter().any(|request| {
            parse_authorization(&request.headers).is_some_and(|(scheme, _)| scheme == "Basic")
        })
    };
    assert_eq!(
        (run("https://meant.invalid"), received_basic_auth(&issuer)),
        (2, false)
    );
    assert_eq!(
        (run(&issuer.origin), received_basic_auth(&issuer)),
        (0, true)
    );
    assert!(!received_basic_auth(&server) && !server.format_requests().contains(SECRET));
}
