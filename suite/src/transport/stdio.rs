//! One server process, connected over its pipes.

use std::future::pending;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::filter::{PartialJson, SendError, ToolCallFilter};
use super::process::{DRAIN_GRACE, EXIT_GRACE, Exit, OutputTail, Process, ProcessTask, StopSignal};
use super::{Launch, queue::EventQueue};
use crate::protocol::Role;
use crate::transcript::{EventKind, LineTap};

/// Beyond this much stderr, only its tail is reported, when the process ends.
const MAX_LIVE_STDERR_BYTES: usize = 64 << 10;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Dropping it stops the process.
#[derive(Debug)]
pub(super) struct StdioConnection {
    pub process_id: Option<u32>,
    queue: Arc<EventQueue>,
    input: Option<mpsc::UnboundedSender<Vec<u8>>>,
    partial_json: PartialJson,
    pub task: ProcessTask,
}

/// Turns what the process writes into events.
struct Reader {
    queue: Arc<EventQueue>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    chunk: Vec<u8>,
    tap: LineTap,
    tail: OutputTail,
    reported_stderr_bytes: usize,
}

impl StdioConnection {
    pub(super) fn start(launch: &Launch, queue: Arc<EventQueue>) -> Result<Self> {
        let (process, pipes) = Process::spawn(launch)?;
        let process_id = process.id();
        let (input, lines) = mpsc::unbounded_channel();
        let reader = Reader {
            queue: queue.clone(),
            stdout: Some(pipes.stdout),
            stderr: Some(pipes.stderr),
            chunk: Vec::with_capacity(READ_BUFFER_BYTES),
            tap: LineTap::new(Role::Server),
            tail: OutputTail::default(),
            reported_stderr_bytes: 0,
        };
        let task = ProcessTask::spawn(|stop| async {
            // The writer may be stuck on a pipe that an escaped grandchild holds.
            let writing = write_lines(pipes.stdin, lines, stop.clone()).then(|()| pending());
            tokio::select! {
                () = supervise(process, reader, stop) => {}
                () = writing => {}
            }
        });
        Ok(Self {
            process_id,
            queue,
            input: Some(input),
            partial_json: PartialJson::default(),
            task,
        })
    }

    pub(super) fn send(
        &mut self,
        bytes: Vec<u8>,
        filter: &ToolCallFilter,
    ) -> Result<(), SendError> {
        let input = (self
            .input
            .as_ref()
            .filter(|_| !self.task.is_stop_requested()))
        .ok_or_else(input_closed_error)?;
        filter.check_lines(&bytes, &mut self.partial_json)?;
        LineTap::split_lines(Role::Client, &bytes).for_each(|event| self.queue.push(event));
        enqueue_line(input, bytes);
        Ok(())
    }

    pub(super) fn send_message(
        &mut self,
        message: Value,
        filter: &ToolCallFilter,
    ) -> Result<(), SendError> {
        let input = (self
            .input
            .as_ref()
            .filter(|_| !self.task.is_stop_requested()))
        .ok_or_else(input_closed_error)?;
        let line = filter.check_message(&message, &mut self.partial_json)?;
        self.queue
            .push_with_source(client_line_event(&line), Some(message));
        enqueue_line(input, line);
        Ok(())
    }

    pub(super) fn close_input(&mut self) {
        if self.input.take().is_some() {
            self.queue.push(EventKind::Eof { from: Role::Client });
        }
    }
}

impl Drop for StdioConnection {
    fn drop(&mut self) {
        self.task.request_stop();
    }
}

fn input_closed_error() -> SendError {
    SendError::Unsendable("the server's input is closed".into())
}

fn client_line_event(line: &[u8]) -> EventKind {
    EventKind::Line {
        from: Role::Client,
        data: line.to_vec().into(),
    }
}

/// Ignores send errors: a server that has stopped reading is detected by a timeout or its exit.
fn enqueue_line(input: &mpsc::UnboundedSender<Vec<u8>>, mut line: Vec<u8>) {
    line.push(b'\n');
    input.send(line).ok();
}

/// Writes the queued lines, and closes `stdin` after the last or at `stop`.
async fn write_lines(
    mut stdin: ChildStdin,
    mut lines: mpsc::UnboundedReceiver<Vec<u8>>,
    mut stop: StopSignal,
) {
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            _ = lines.recv_many(&mut batch, 1024) => {}
            () = stop.wait() => {}
        }
        if batch.is_empty() || stdin.write_all(&batch.concat()).await.is_err() {
            return;
        }
        batch.clear();
    }
}

async fn supervise(mut process: Process, mut reader: Reader, mut stop: StopSignal) {
    tokio::select! {
        biased;
        () = stop.wait() => {}
        exit = reader.read_until_exit(&mut process) => return reader.queue.push(exit.into()),
    }
    tokio::select! {
        () = process.stop(EXIT_GRACE) => {}
        () = reader.discard() => {}
    }
}

impl Reader {
    async fn read_until_exit(&mut self, process: &mut Process) -> Exit {
        let mut exit = None;
        while exit.is_none() && self.stdout.is_some() {
            tokio::select! {
                status = process.wait() => exit = Some(status),
                () = self.read(true) => {}
            }
        }
        // A crash closes stdout shortly before the exit is observable, so report the two together.
        let exit_and_drain = async {
            let (status, ()) = tokio::join!(process.wait(), self.drain());
            status
        };
        let exit = timeout(DRAIN_GRACE, exit_and_drain).await.ok().or(exit);
        self.end_stdout();
        if let Some(exit) = exit {
            return exit;
        }
        let (exit, ()) = tokio::join!(process.wait(), self.drain());
        self.report_tail();
        exit
    }

    /// Reads the remaining output of both pipes, ignoring backpressure.
    async fn drain(&mut self) {
        while self.stdout.is_some() || self.stderr.is_some() {
            self.read(false).await;
        }
    }

    /// Keeps a server that is shutting down from blocking on a full pipe. Never returns.
    async fn discard(&mut self) {
        async fn sink(pipe: Option<impl tokio::io::AsyncRead + Unpin>) {
            if let Some(mut pipe) = pipe {
                OutputTail::default().read_to_end(&mut pipe).await;
            }
        }
        tokio::join!(sink(self.stdout.take()), sink(self.stderr.take()));
        pending().await
    }

    /// Reads once from whichever pipe is ready. Cancel-safe.
    async fn read(&mut self, use_backpressure: bool) {
        let stdout = async {
            let pipe = self.stdout.as_mut()?;
            if use_backpressure {
                self.queue.wait_for_capacity().await;
            }
            self.chunk.clear();
            Some(matches!(pipe.read_buf(&mut self.chunk).await, Ok(1..)))
        };
        let stderr = async { Some(self.tail.read(self.stderr.as_mut()?).await) };
        tokio::select! {
            Some(is_open) = stdout => match is_open {
                true => self.report_lines(),
                false => self.stdout = None,
            },
            Some(is_open) = stderr => match is_open {
                true => self.report_stderr(),
                false => self.stderr = None,
            },
            else => {}
        }
    }

    fn report_lines(&mut self) {
        self.tap
            .push_chunk(&self.chunk, |event| self.queue.push(event));
    }

    fn report_stderr(&mut self) {
        if self.reported_stderr_bytes < MAX_LIVE_STDERR_BYTES
            && let Some(text) = self.tail.take_lines()
        {
            self.reported_stderr_bytes += text.len();
            self.queue.push(EventKind::Stderr { text });
        }
    }

    fn report_tail(&mut self) {
        if let Some(text) = self.tail.take() {
            self.queue.push(EventKind::Stderr { text });
        }
    }

    fn end_stdout(&mut self) {
        if let Some(event) = self.tap.take_unterminated() {
            self.queue.push(event);
        }
        self.report_tail();
        self.queue.push(EventKind::Eof { from: Role::Server });
    }
}
