//! The stdio transport.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Server;
use super::session::Session;
use super::sink::{Output, Receiver};
use super::subscriptions::Change;
use crate::protocol::Transport;
use crate::protocol::json::ParseError;
use crate::protocol::jsonrpc::Frame;
use crate::protocol::lines::LineSplitter;

/// Time allowed for running requests to finish after stdin closes.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_millis(500);

/// Buffers the output for one input chunk into a single write.
struct Writer {
    server: Arc<Server>,
    outputs: Receiver,
    buffer: Vec<u8>,
}

pub(super) async fn serve(server: Arc<Server>) {
    let (sender, outputs) = mpsc::unbounded_channel();
    let session = Session::new(server.clone(), Transport::Stdio, None);
    session.state().unsolicited_sender = Some(sender.clone());
    let mut writer = Writer {
        server: server.clone(),
        outputs,
        buffer: Vec::new(),
    };
    let (mut chunks, mut splitter) = (read_stdin(), LineSplitter::default());
    let receive = |mut line: Vec<u8>, writer: &mut Writer| {
        server.interceptors.intercept_stdin(&mut line);
        if !line.trim_ascii().is_empty() {
            session.receive(Frame::parse(&line), &sender);
        }
        // A fault may exit the process at the next line, so this response is flushed first.
        if !server.interceptors.is_empty() {
            writer.flush().ok();
        }
    };
    server.interceptors.run_start_hooks();
    // No input is read until the output is written, which bounds memory use.
    while writer.flush().is_ok() {
        tokio::select! {
            Some(output) = writer.outputs.recv() => writer.push(output),
            chunk = chunks.recv() => {
                let Some(chunk) = chunk else { break };
                if let Err(error) = splitter.push(&chunk, |line| receive(line, &mut writer)) {
                    session.receive(Frame::Unparsable(ParseError::NotJson(error.to_string())), &sender);
                }
            }
        }
    }
    if let Some(line) = splitter.take_remainder() {
        receive(line, &mut writer);
    }
    drop(sender);
    session.end_input();
    server.broadcast_change(Change::Shutdown);
    tokio::time::timeout(SHUTDOWN_GRACE_PERIOD, writer.drain())
        .await
        .ok();
    server.interceptors.run_end_hooks();
}

impl Writer {
    fn push(&mut self, output: Output) {
        let Some(value) = output.into_value() else {
            return;
        };
        let mut line = serde_json::to_vec(&value).unwrap_or_default();
        line.push(b'\n');
        self.server.interceptors.intercept_stdout(&value, &mut line);
        self.buffer.append(&mut line);
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Ok(output) = self.outputs.try_recv() {
            self.push(output);
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(&self.buffer)?;
        self.buffer.clear();
        stdout.flush()
    }

    async fn drain(&mut self) -> io::Result<()> {
        while let Some(output) = self.outputs.recv().await {
            self.push(output);
            self.flush()?;
        }
        Ok(())
    }
}

/// A dedicated thread avoids a round trip to tokio's blocking pool for each read.
fn read_stdin() -> mpsc::Receiver<Vec<u8>> {
    let (sender, chunks) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            if sender.blocking_send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    chunks
}
