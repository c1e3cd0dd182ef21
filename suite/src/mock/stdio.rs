//! The mock server on stdio, through the bridges that the client starts.

use std::sync::Arc;

use tokio::io::BufReader;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::bridge::{self, BridgeCommand, BridgeEvent};
use super::encoding::CHUNK_DELAY;
use super::{MessageSink, MockServer};
use crate::judge::rules::client::launch::{Note, ServerEnd};
use crate::protocol::jsonrpc::Frame;
use crate::protocol::{Role, Transport};
use crate::transcript::{EventKind, LineTap};

/// One bridge process, which the client treats as its server.
struct BridgeConnection {
    mock: Arc<MockServer>,
    connection: usize,
    ignores_shutdown: bool,
}

/// Serves every bridge that connects, until dropped. `running_count` is the number of bridges that
/// have not exited.
pub(crate) async fn serve_bridges(
    listener: TcpListener,
    mock: Arc<MockServer>,
    ignores_shutdown: bool,
    running_count: watch::Sender<usize>,
) {
    let mut connection_tasks = JoinSet::new();
    let mut is_first = true;
    while let Ok((socket, _)) = listener.accept().await {
        let connection = if std::mem::take(&mut is_first) {
            0
        } else {
            mock.log.open_connection(Transport::Stdio)
        };
        let bridge_connection = BridgeConnection {
            mock: mock.clone(),
            connection,
            ignores_shutdown,
        };
        let running_count = running_count.clone();
        running_count.send_modify(|count| *count += 1);
        connection_tasks.spawn(async move {
            bridge_connection.run(socket).await;
            running_count.send_modify(|count| *count -= 1);
        });
    }
}

impl BridgeConnection {
    async fn run(&self, socket: TcpStream) {
        socket.set_nodelay(true).ok();
        let (from_bridge, mut to_bridge) = socket.into_split();
        let (commands, queue) = mpsc::channel(64);
        tokio::select! {
            biased;
            () = self.read_events(from_bridge, MessageSink::Stdio(commands)) => {}
            () = self.write_commands(queue, &mut to_bridge) => {}
        }
    }

    /// Returns when the process should exit or has exited.
    async fn read_events(&self, socket: OwnedReadHalf, sink: MessageSink) {
        let from = Role::Client;
        let (mut reader, mut tap) = (BufReader::new(socket), LineTap::new(from));
        while let Some(event) = bridge::receive_json_line(&mut reader).await {
            match event {
                BridgeEvent::Stdin(bytes) => {
                    tap.push_chunk(&bytes, |event| {
                        let messages = match &event {
                            EventKind::Line { data, .. } => Frame::parse(data).into_messages(),
                            _ => return self.log_event(event),
                        };
                        self.log_event(event);
                        self.mock.dispatch_messages(messages, &sink);
                    });
                    if tap.is_skipping() {
                        return;
                    }
                    continue;
                }
                BridgeEvent::Eof => {
                    if let Some(event) = tap.take_unterminated() {
                        self.log_event(event);
                    }
                    self.log_event(EventKind::Eof { from });
                }
                BridgeEvent::Signal => self.log_event(Note::ServerEnd(ServerEnd::Signalled).into()),
            }
            if !self.ignores_shutdown {
                return;
            }
        }
        self.log_event(Note::ServerEnd(ServerEnd::Killed).into());
    }

    /// Returns when the process has been told to exit.
    async fn write_commands(
        &self,
        mut commands: mpsc::Receiver<BridgeCommand>,
        socket: &mut OwnedWriteHalf,
    ) {
        let from = Role::Server;
        while let Some(command) = commands.recv().await {
            let BridgeCommand::Stdout(bytes) = &command else {
                bridge::send_json_line(socket, &command).await;
                if let BridgeCommand::Exit(_) = command {
                    return self.log_event(EventKind::Eof { from });
                }
                continue;
            };
            let lines = bytes.strip_suffix(b"\n").unwrap_or(bytes);
            LineTap::split_lines(from, lines).for_each(|event| self.log_event(event));
            for (index, chunk) in self
                .mock
                .variants
                .split_chunks(bytes)
                .into_iter()
                .enumerate()
            {
                if index > 0 {
                    tokio::time::sleep(CHUNK_DELAY).await;
                }
                bridge::send_json_line(socket, &BridgeCommand::Stdout(chunk.to_vec().into())).await;
            }
        }
    }

    fn log_event(&self, kind: EventKind) {
        self.mock.log.record_traffic(self.connection, kind);
    }
}
