//! The stdio proxy that a host launches instead of its server.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Tap;
use crate::protocol::{Role, Transport};
use crate::transcript::{ConnectionId, ConnectionInfo, EventKind, LineTap};
use crate::transport::Launch;
use crate::transport::process::{Process, into_files, wait_for_interrupt};

const CHUNK_BYTES: usize = 1 << 16;
/// Time allowed for the host to read the remaining output of an exited server.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const STDERR_EVIDENCE_BYTES: usize = 4096;

/// Runs until the server exits or the proxy is interrupted.
pub(crate) async fn proxy_stdio(launch: &Launch, tap: &Tap) -> Result<()> {
    let (mut process, pipes) = Process::spawn(launch)?;
    let [input, output, errors] = into_files(pipes)?;
    let connection = tap.open(ConnectionInfo::observed(Transport::Stdio, None));
    let create_relay = |from| Relay {
        tap: tap.clone(),
        connection,
        from,
    };
    let (requests, replies, logs) = (
        create_relay(Role::Client),
        create_relay(Role::Server),
        create_relay(Role::Server),
    );
    // Blocking threads need one context switch less than the runtime, whose stdin also uses a
    // thread.
    drop(spawn_thread(move || {
        requests.relay_messages(io::stdin(), input)
    }));
    let stdout_done = spawn_thread(move || replies.relay_messages(output, io::stdout()));
    let stderr_done = spawn_thread(move || logs.relay_stderr(errors));
    tokio::select! {
        exit = process.wait() => {
            let drained = timeout(DRAIN_TIMEOUT, async { tokio::join!(stdout_done, stderr_done) }).await;
            if matches!(drained, Ok((Ok(false), _))) && exit.code != Some(0) {
                bail!("{}", tap.recorder.redact(&format!("`{launch}` {exit} before it said anything")));
            }
            tap.observe(connection, exit.into());
        }
        () = wait_for_interrupt() => {
            // Server behavior after the host has interrupted it is not judged.
            tap.close();
            process.stop(Duration::ZERO).await;
        }
    }
    Ok(())
}

struct Relay {
    tap: Tap,
    connection: ConnectionId,
    from: Role,
}

impl Relay {
    /// Records each line before forwarding its end. Returns whether any data was received.
    fn relay_messages(self, source: impl Read, destination: impl Write) -> bool {
        let (from, mut line_tap, mut has_data) = (self.from, LineTap::new(self.from), false);
        let outcome = copy_chunks(source, destination, |chunk| {
            has_data = true;
            line_tap.push_chunk(chunk, |event| self.observe(event));
        });
        let Ok(_destination) = outcome else {
            return has_data;
        };
        if let Some(event) = line_tap.take_unterminated() {
            self.observe(event);
        }
        // Recorded while `destination` is still open, so that it precedes the server's exit.
        if from == Role::Client {
            self.observe(EventKind::Eof { from });
        }
        has_data
    }

    /// Records only the tail, once at the end, because a secret could span two chunks.
    fn relay_stderr(self, mut source: File) {
        let mut tail = Vec::new();
        let retain_tail = |chunk: &[u8]| {
            tail.extend_from_slice(chunk);
            if tail.len() > 2 * CHUNK_BYTES {
                tail.drain(..CHUNK_BYTES);
            }
        };
        if copy_chunks(&mut source, io::stderr(), retain_tail).is_err() {
            io::copy(&mut source, &mut io::sink()).ok();
        }
        let text = self.tap.recorder.redact(&String::from_utf8_lossy(&tail));
        let start = text.ceil_char_boundary(text.len().saturating_sub(STDERR_EVIDENCE_BYTES));
        if !text.is_empty() {
            self.observe(EventKind::Stderr {
                text: text[start..].to_owned(),
            });
        }
    }

    fn observe(&self, kind: EventKind) {
        self.tap.observe(self.connection, kind);
    }
}

/// Copies `source` to `destination` as data arrives, and returns `destination` at end of file.
fn copy_chunks<W: Write>(
    mut source: impl Read,
    mut destination: W,
    mut inspect: impl FnMut(&[u8]),
) -> io::Result<W> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = match source.read(&mut buffer) {
            Ok(0) => return Ok(destination),
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        inspect(chunk);
        destination.write_all(chunk)?;
        destination.flush()?;
    }
}

fn spawn_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> oneshot::Receiver<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || sender.send(work()).ok());
    receiver
}
