//! An HTTP server that the harness launched, shared by all links.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Launch;
use super::http::Client;
use super::process::{
    DRAIN_GRACE, Exit, OutputTail, Pipes, Process, ProcessTask, StopSignal, build_startup_error,
};
use super::queue::EventQueue;
use crate::transcript::EventKind;
use crate::util::sync::lock;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long the port of a server that has just exited may stay open.
const RELEASE_GRACE: Duration = Duration::from_millis(500);

/// Dropping it stops the server.
#[derive(Debug)]
pub(crate) struct LaunchedServer {
    pub process_id: Option<u32>,
    shared: Arc<Shared>,
    task: ProcessTask,
}

#[derive(Debug, Default)]
struct Shared {
    links: Mutex<Vec<Weak<EventQueue>>>,
    termination: watch::Sender<Option<Termination>>,
}

#[derive(Clone, Debug)]
struct Termination {
    /// `None` if the harness stopped the server.
    exit: Option<Exit>,
    output: String,
}

impl LaunchedServer {
    /// Starts the server and waits until its port is open.
    pub(crate) async fn start(
        launch: &Launch,
        client: &Client,
        startup_timeout: Duration,
    ) -> Result<Self> {
        let address = client.address();
        ensure!(
            timeout(RELEASE_GRACE, wait_for_port_state(false, client))
                .await
                .is_ok(),
            "something already listens on {address}: stop it, choose another port, \
             or leave out the command to test what is there"
        );
        let (process, pipes) = Process::spawn(launch)?;
        let process_id = process.id();
        let shared = Arc::new(Shared::default());
        let task = ProcessTask::spawn(|stop| supervise(process, pipes, shared.clone(), stop));
        let server = Self {
            process_id,
            shared,
            task,
        };
        tokio::select! {
            () = wait_for_port_state(true, client) => return Ok(server),
            () = server.wait_for_exit() => {}
            () = sleep(startup_timeout) => server.stop().await,
        }
        let termination = server.shared.termination.borrow().clone();
        let reason = match termination
            .as_ref()
            .and_then(|termination| termination.exit)
        {
            Some(exit) => format!("{exit} before it listened on {address}"),
            None => format!("did not listen on {address} within {startup_timeout:?}"),
        };
        let output = termination
            .map(|termination| termination.output)
            .unwrap_or_default();
        Err(build_startup_error(launch, &reason, &output))
    }

    /// Subscribes a link's `queue` to the server's exit.
    pub(crate) fn subscribe_to_exit(&self, queue: &Arc<EventQueue>) {
        let mut links = lock(&self.shared.links);
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(queue));
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.shared.termination.borrow().is_some()
    }

    /// Resolves after the exit has been reported to the links.
    pub(crate) async fn wait_for_exit(&self) {
        let mut termination = self.shared.termination.subscribe();
        termination.wait_for(Option::is_some).await.ok();
    }

    pub(crate) async fn stop(&self) {
        self.task.stop().await;
    }
}

async fn wait_for_port_state(is_open: bool, client: &Client) {
    while client.connect_tcp().await.is_ok() != is_open {
        sleep(POLL_INTERVAL).await;
    }
}

async fn supervise(
    mut process: Process,
    mut pipes: Pipes,
    shared: Arc<Shared>,
    mut stop: StopSignal,
) {
    let (mut stdout, mut stderr) = (OutputTail::default(), OutputTail::default());
    let exit = {
        let mut read_output = std::pin::pin!(futures_util::future::maybe_done(async {
            tokio::join!(
                stdout.read_to_end(&mut pipes.stdout),
                stderr.read_to_end(&mut pipes.stderr)
            )
        }));
        let mut termination = std::pin::pin!(async {
            tokio::select! {
                exit = process.wait() => return Some(exit),
                () = stop.wait() => {}
            }
            process.stop(Duration::ZERO).await;
            None
        });
        let exit = tokio::select! {
            exit = &mut termination => exit,
            () = &mut read_output => termination.await,
        };
        timeout(DRAIN_GRACE, read_output).await.ok();
        exit
    };
    let output: String = [stdout.take(), stderr.take()]
        .into_iter()
        .flatten()
        .collect();
    if let Some(exit) = exit {
        for link in lock(&shared.links).iter().filter_map(Weak::upgrade) {
            if !output.is_empty() {
                let text = output.clone();
                link.push(EventKind::Stderr { text });
            }
            link.push(exit.into());
        }
    }
    shared
        .termination
        .send_replace(Some(Termination { exit, output }));
}
