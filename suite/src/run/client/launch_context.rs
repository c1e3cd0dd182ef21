//! One launch: the listeners of the mock server, the client process and the result.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Map, Value};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::process::ChildStdout;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::launch_result::{LaunchResult, Termination};
use crate::engine::event_buffer::EventBuffer;
use crate::judge::rules::client::launch::{self, Note, Operation, ServerEnd};
use crate::mock::bridge;
use crate::mock::http::{CANARY_PATH, ENDPOINT_PATH, Middleware, MockHttpHandler};
use crate::mock::{self, MockServer};
use crate::protocol::lines::LineSplitter;
use crate::protocol::{Revision, Transport};
use crate::transcript::EventKind;
use crate::transport::process::{DRAIN_GRACE, OutputTail, Process};
use crate::transport::{Launch, listen};
use crate::vector::client::ClientVector;

pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A client that keeps sending is stopped after this multiple of the idle timeout.
const MAX_TIMEOUT_MULTIPLIER: u32 = 6;
const TIMEOUT_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long to wait for the exit of a server that the client has terminated.
const SERVER_EXIT_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// How long to wait for a request that the client sent just before exiting.
const LAST_REQUEST_GRACE_PERIOD: Duration = Duration::from_millis(10);

/// A bound mock server that awaits one client launch.
pub struct LaunchContext {
    /// The URL or command that the client is given.
    pub address: String,
    /// For `MCP_CONFORMANCE_CONTEXT`.
    pub context: Map<String, Value>,
    /// May respond to HTTP requests instead of the mock server. Also receives the requests to
    /// origins from [`Self::add_origin`].
    pub middleware: Option<Middleware>,
    scenario: String,
    launch: launch::Launch,
    endpoint: String,
    mock: Arc<MockServer>,
    is_legacy_sse: bool,
    ignores_shutdown: bool,
    listeners: Vec<TcpListener>,
    /// The number of running stdio servers.
    running_count: watch::Receiver<usize>,
    tasks: JoinSet<()>,
    _directory: Option<TempDir>,
}

/// Inactivity timeouts for a client.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// Until its first message.
    pub startup: Duration,
    /// Between later messages.
    pub idle: Duration,
}

impl LaunchContext {
    pub async fn new(
        vector: &ClientVector,
        revision: Revision,
        transport: Transport,
        bind_address: SocketAddr,
    ) -> Result<Self> {
        let is_stdio = transport == Transport::Stdio;
        let listener = listen::bind(if is_stdio { ANY_PORT } else { bind_address }).await?;
        let local_address = listener.local_addr()?;
        let endpoint = format!("http://{local_address}{ENDPOINT_PATH}");
        // Uses the host name, so that the origin differs from that of the endpoint.
        let canary = format!("http://localhost:{}{CANARY_PATH}", local_address.port());
        let mock = MockServer::new(
            vector,
            revision,
            &canary,
            EventBuffer::new(if is_stdio { transport } else { Transport::Http }),
        );
        let (counter, running_count) = watch::channel(0);
        let (mut tasks, mut address, mut directory) = (JoinSet::new(), endpoint.clone(), None);
        if is_stdio {
            let bridges = listen::bind(bind_address).await?;
            let path = bridge::write_launcher_script(
                directory.insert(tempfile::tempdir()?).path(),
                bridges.local_addr()?,
            )?;
            address = path.to_string_lossy().into_owned();
            tasks.spawn(mock::stdio::serve_bridges(
                bridges,
                mock.clone(),
                vector.server.lingers,
                counter,
            ));
        }
        let comparable = vector.scenario.is_none() && vector.context.is_empty();
        Ok(Self {
            address,
            context: vector.context.clone(),
            middleware: None,
            scenario: vector
                .scenario
                .as_deref()
                .unwrap_or(ClientVector::DEFAULT_SCENARIO)
                .to_owned(),
            launch: launch::Launch {
                vector: vector.name.clone(),
                revision,
                comparable,
            },
            endpoint,
            mock,
            is_legacy_sse: vector.server.old_transport || transport == Transport::Sse,
            ignores_shutdown: vector.server.lingers,
            listeners: vec![listener],
            running_count,
            tasks,
            _directory: directory,
        })
    }

    /// Listens on another origin, whose requests are logged with the rest, and returns its URL.
    pub async fn add_origin(&mut self) -> Result<String> {
        let listener = listen::bind(ANY_PORT).await?;
        let url = format!("http://{}", listener.local_addr()?);
        self.listeners.push(listener);
        Ok(url)
    }

    /// The event buffer, for recording notes that a rule needs.
    pub fn log(&self) -> &EventBuffer {
        &self.mock.log
    }

    /// Serves an externally started client until `done` completes.
    pub async fn serve_until(mut self, done: impl Future) -> LaunchResult {
        self.start_listeners();
        done.await;
        self.into_result(Termination::Unobserved, String::new())
    }

    /// Starts the client, and serves it until it ends or has to be stopped.
    pub async fn run(mut self, client: &Launch, timeouts: Timeouts) -> Result<LaunchResult> {
        self.start_listeners();
        let log = self.log().clone();
        let (mut process, mut pipes) = Process::spawn(&self.build_command(client))?;
        drop(pipes.stdin);
        let (mut stdout, mut stderr) = (OutputTail::default(), OutputTail::default());
        let mut output = Box::pin(async {
            tokio::join!(
                read_report(pipes.stdout, &log, &mut stdout),
                stderr.read_to_end(&mut pipes.stderr)
            )
        });
        let mut termination_future = Box::pin(async {
            tokio::select! {
                exit = process.wait() => Termination::Exited(exit),
                reason = wait_for_timeout(&log, timeouts) => reason,
            }
        });
        let (termination, is_drained) = tokio::select! {
            reason = &mut termination_future => (reason, false),
            _ = &mut output => (termination_future.as_mut().await, true),
        };
        drop(termination_future);
        if let Termination::Exited(_) = termination {
            if !is_drained {
                timeout(DRAIN_GRACE, &mut output).await.ok();
            }
            self.wait_for_pending_work().await;
        }
        drop(output);
        if self.ignores_shutdown && *self.running_count.borrow() > 0 {
            log.record_event(Note::ServerEnd(ServerEnd::LeftRunning));
        }
        let stderr = stderr.take();
        if let Some(text) = stderr.clone() {
            log.record_event(EventKind::Stderr { text });
        }
        termination
            .to_event()
            .into_iter()
            .for_each(|event| log.record_event(event));
        let result = self.into_result(
            termination,
            stdout.take().into_iter().chain(stderr).collect(),
        );
        process.stop(Duration::ZERO).await;
        Ok(result)
    }

    fn start_listeners(&mut self) {
        let handler = MockHttpHandler::new(
            self.mock.clone(),
            self.is_legacy_sse,
            self.middleware.take(),
        );
        for listener in self.listeners.drain(..) {
            let handler = handler.clone();
            self.tasks.spawn(listen::serve(listener, move |request| {
                handler.clone().handle_request(request)
            }));
        }
    }

    fn build_command(&self, client: &Launch) -> Launch {
        let mut command = client.clone();
        command.args.push(self.address.clone());
        let mut set_env = |name: &str, value: String| {
            command.env.push((format!("MCP_CONFORMANCE_{name}"), value))
        };
        set_env("SCENARIO", self.scenario.clone());
        set_env("PROTOCOL_VERSION", self.launch.revision.to_string());
        if !self.context.is_empty() {
            let mut context = self.context.clone();
            context.insert("name".to_owned(), self.scenario.as_str().into());
            set_env("CONTEXT", Value::from(context).to_string());
        }
        command
    }

    /// Waits for in-flight requests and server processes after the client has exited.
    async fn wait_for_pending_work(&mut self) {
        sleep(LAST_REQUEST_GRACE_PERIOD).await;
        timeout(
            SERVER_EXIT_GRACE_PERIOD,
            self.running_count.wait_for(|&count| count == 0),
        )
        .await
        .ok();
    }

    fn into_result(self, termination: Termination, output: String) -> LaunchResult {
        LaunchResult {
            entries: self.mock.log.take_events(),
            client_state: self.mock.get_client_state(),
            launch: self.launch,
            endpoint: self.endpoint,
            termination,
            output,
        }
    }
}

/// Returns when the client has to be stopped.
async fn wait_for_timeout(log: &EventBuffer, Timeouts { startup, idle }: Timeouts) -> Termination {
    let started_at = Instant::now();
    loop {
        sleep(TIMEOUT_POLL_INTERVAL).await;
        let (idle_time, limit) = log
            .last_traffic()
            .map_or((started_at.elapsed(), startup), |last| {
                (last.elapsed(), idle)
            });
        if idle_time > limit {
            return Termination::Hung(limit);
        }
        if log.is_full() || started_at.elapsed() > startup + idle * MAX_TIMEOUT_MULTIPLIER {
            return Termination::Hung(started_at.elapsed());
        }
    }
}

/// Logs the operation lines of the client's report, and retains the tail of its output in `tail`.
async fn read_report(mut stdout: ChildStdout, log: &EventBuffer, tail: &mut OutputTail) {
    let (mut lines, mut chunk) = (LineSplitter::default(), vec![0; 8 << 10]);
    while let Ok(length @ 1..) = stdout.read(&mut chunk).await {
        let mut bytes = &chunk[..length];
        lines
            .push(bytes, |line| {
                Operation::from_line(&line)
                    .into_iter()
                    .for_each(|operation| log.record_event(Note::Operation(operation)))
            })
            .ok();
        tail.read_to_end(&mut bytes).await;
    }
}
