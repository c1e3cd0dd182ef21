//! Runs every command that writes output against a server that echoes every credential.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use mcp_proctor::internal::oauth::SigningKey;
use mcp_proctor::internal::oauth::client::build_request;
use mcp_proctor::internal::oauth::server::{
    AuthorizationServer, AuthorizationServerConfig, Client, ResourceServer, ResourceServerConfig,
};
use mcp_proctor::internal::protocol::oauth::{Step, parse_authorization};
use mcp_proctor::internal::transcript::auth::RequestObservation;
use mcp_proctor::internal::transport::fetch;
use mcp_proctor::protocol::http::HttpRequest;
use mcp_proctor::reference::server::{Endpoints, Options, Replies, Server};
use mcp_proctor::transport::listen::{Body, Reply};
use serde_json::{Value, json};

use super::{RecordingHttpServer, SECRET};
use crate::support::{PROCTOR, map_in_parallel};

const HEADER_SECRET: &str = "a-private-header-value";
const REPORT_OPTIONS: &str = "--verbose --json N.json --junit N.xml --sarif N.sarif --html N.html --markdown N.md --summary N.txt";
const LOGIN_OPTIONS: &str = "--client-id machine --client-secret-env SECRET";
const TOKEN_OPTIONS: &str = "--token-env TOKEN --second-token-env SECOND";

/// A combined MCP server and authorization server, which therefore sees every secret of a run.
struct EchoServer {
    authorization_server: AuthorizationServer,
    resource_server: ResourceServer,
    endpoints: Arc<Endpoints>,
    secrets: Mutex<BTreeSet<String>>,
}

impl EchoServer {
    fn start() -> (RecordingHttpServer, Arc<Self>) {
        let mut shared_server = None;
        let listener = RecordingHttpServer::start(|origin| {
            let metadata =
                serde_json::from_value(json!({"grant_types_supported": ["client_credentials"]}))
                    .unwrap();
            let authority = AuthorizationServer::new(
                origin,
                AuthorizationServerConfig {
                    metadata,
                    ..AuthorizationServerConfig::default()
                },
                SigningKey::from_secret("a key").unwrap(),
            )
            .unwrap();
            authority.add_client(
                "machine",
                Client {
                    secret: Some(SECRET.into()),
                    ..Client::default()
                },
            );
            let guard = ResourceServer::new(
                format!("{origin}/mcp").parse().unwrap(),
                ResourceServerConfig::default(),
            );
            let endpoints = Endpoints::new(
                Server::new(Options {
                    replies: Replies::Json,
                    ..Options::default()
                })
                .unwrap(),
            );
            let echo = shared_server
                .insert(Arc::new(Self {
                    authorization_server: authority,
                    resource_server: guard,
                    endpoints,
                    secrets: Mutex::default(),
                }))
                .clone();
            move |request| echo.clone().handle_request(request)
        });
        (listener, shared_server.unwrap())
    }

    async fn handle_request(self: Arc<Self>, request: HttpRequest) -> Reply {
        if let Some(response) = self
            .resource_server
            .serve_metadata(&request, &self.authorization_server.issuer)
            .or_else(|| self.authorization_server.handle_request(&request))
        {
            return response.reply;
        }
        let claims = match self.resource_server.authorize_request(
            &request,
            &self.authorization_server.to_trusted_issuer().unwrap(),
            &mut RequestObservation::from_step(Step::Resource),
        ) {
            Ok(claims) => claims,
            Err(rejection) => return rejection,
        };
        let received_secrets = [
            parse_authorization(&request.headers).map(|(_, token)| token),
            request.headers.get("X-Tenant"),
            (claims["sub"] == "machine").then_some(SECRET),
        ];
        let received_secrets: Vec<_> = received_secrets
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .collect();
        self.secrets
            .lock()
            .unwrap()
            .extend(received_secrets.clone());
        let (mut reply, echo) = (
            self.endpoints.clone().answer(request).await,
            format!("you sent {}", received_secrets.join(" and ")),
        );
        if let Body::Whole(bytes) = &mut reply.body
            && let Ok(mut message) = serde_json::from_slice(bytes)
        {
            inject_echo(&mut message, &echo);
            *bytes = message.to_string().into();
        }
        reply.header("X-Echo", echo)
    }
}

/// Replaces every free-text member of `value` with `echo`, and every error code with a wrong one so
/// that the run has findings.
fn inject_echo(value: &mut Value, echo: &str) {
    let Some(members) = value.as_object_mut() else {
        return value
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|item| inject_echo(item, echo));
    };
    for (name, member) in members {
        match name.as_str() {
            "description" | "instructions" | "message" | "text" | "version"
                if member.is_string() =>
            {
                *member = echo.into()
            }
            "code" if member.is_i64() => *member = 7.into(),
            _ => inject_echo(member, echo),
        }
    }
}

/// A sequence of commands that share one working directory.
struct CliSession<'a> {
    directory: tempfile::TempDir,
    target: String,
    tokens: [String; 2],
    echo: &'a EchoServer,
    terminal_output: String,
}

impl CliSession<'_> {
    fn build_command(&self, line: &str) -> Command {
        let name = line.split(' ').next().unwrap();
        let line = line
            .replace("TARGET", &self.target)
            .replace("REPORTS", &REPORT_OPTIONS.replace('N', name));
        let mut command = Command::new(PROCTOR);
        command
            .args(line.split(' '))
            .current_dir(&self.directory)
            .env("SECRET", SECRET)
            .env("TOKEN", &self.tokens[0])
            .env("SECOND", &self.tokens[1]);
        command
    }

    fn run(&mut self, line: &str) {
        let output = self.build_command(line).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "{line}: {printed}"
        );
        self.terminal_output += &printed;
    }

    /// Runs `record` and sends it two requests as a host.
    #[cfg(unix)]
    fn record(&mut self) {
        let mut command = self
            .build_command("record -o recorded.json --transcript recorded.jsonl REPORTS TARGET");
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (mut stdout, mut url) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        stdout.read_line(&mut url).unwrap();
        for method in ["server/discover", "tools/list"] {
            let meta = mcp_proctor::internal::protocol::meta::build_request_meta(
                mcp_proctor::protocol::Revision::Jul2026,
                json!({}),
            );
            let body = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": {"_meta": meta}});
            let headers = [
                ("Accept", "application/json, text/event-stream"),
                ("Content-Type", "application/json"),
                ("MCP-Protocol-Version", "2026-07-28"),
                ("Mcp-Method", method),
            ];
            let request = HttpRequest {
                body: (&body).into(),
                headers: headers.into_iter().collect(),
                ..build_request("POST", url.trim())
            };
            assert_eq!(
                tokio::runtime::Runtime::new()
                    .unwrap()
                    .block_on(fetch(&request))
                    .unwrap()
                    .0
                    .status,
                200
            );
        }
        nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(child.id().try_into().unwrap()),
            nix::sys::signal::SIGINT,
        )
        .unwrap();
        stdout.read_to_string(&mut self.terminal_output).unwrap();
        child.wait().unwrap();
    }

    fn assert_no_leaked_secret(&self) {
        let mut outputs = vec![("the terminal".to_owned(), self.terminal_output.clone())];
        read_files_recursively(self.directory.path(), &mut outputs);
        let secrets = self.echo.secrets.lock().unwrap();
        assert!(secrets.len() >= 3, "{secrets:?}");
        for (name, text) in &outputs {
            // Matches the last 16 bytes, so that a secret with a truncated prefix also counts as
            // leaked.
            let leaked = secrets
                .iter()
                .find(|secret| text.contains(&secret[secret.len() - 16..]));
            assert_eq!(leaked, None, "in {name}");
        }
        for name in [
            "the terminal",
            "server.json",
            "server.html",
            "run.jsonl",
            "certificate.json",
            "snapshots",
            "findings",
            "recorded.json",
        ] {
            let has_echo = outputs.iter().any(|(path, text)| {
                path.contains(name)
                    && ["you sent", "redacted"]
                        .iter()
                        .any(|marker| text.contains(marker))
            });
            assert!(
                has_echo
                    || name == "findings" && outputs.iter().any(|(path, _)| path.contains(name)),
                "no echo reached {name}"
            );
        }
    }
}

fn read_files_recursively(directory: &Path, outputs: &mut Vec<(String, String)>) {
    for path in std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        match path.is_dir() {
            true => read_files_recursively(&path, outputs),
            false => outputs.push((
                path.display().to_string(),
                std::fs::read_to_string(&path).unwrap(),
            )),
        }
    }
}

#[test]
#[cfg(unix)]
fn no_output_or_file_contains_credentials() {
    map_in_parallel(&[TOKEN_OPTIONS, LOGIN_OPTIONS], |login| {
        let (server, echo) = EchoServer::start();
        let tokens = ["first", "second"].map(|user| {
            echo.authorization_server
                .sign(
                    &echo
                        .authorization_server
                        .build_claims(user, &server.url(), ""),
                )
                .unwrap()
        });
        let target = format!(
            "--url {} --header X-Tenant:{HEADER_SECRET} {login}",
            server.url()
        );
        let mut session = CliSession {
            directory: tempfile::tempdir().unwrap(),
            target,
            tokens,
            echo: &echo,
            terminal_output: String::new(),
        };
        session.run("server --only auth --only jsonrpc/unknown-method --transcript run.jsonl --baseline baseline.json --update-baseline REPORTS TARGET");
        session.run("judge run.jsonl REPORTS");
        session.run("certify -o certificate.json --badge badge.svg server --revision 2026-07-28 REPORTS TARGET");
        session.run(
            "fuzz server --seed 1 --cases 60 --revision 2026-07-28 --out findings REPORTS TARGET",
        );
        session.run("snapshot --dir snapshots --update REPORTS TARGET");
        session.run("diff --revision 2025-11-25,2026-07-28 REPORTS TARGET");
        session.record();
        session.run("replay recorded.json --update REPORTS TARGET");
        session.assert_no_leaked_secret();
    });
}
