//! Writes a server-sent event stream.

use tokio::sync::mpsc;

use super::Exchange;
use super::reply::PendingMessages;
use crate::protocol::sse::SseEvent;
use crate::transport::listen::Reply;

pub(super) struct EventWriter {
    exchange: Exchange,
    chunks: mpsc::Sender<Vec<u8>>,
}

impl EventWriter {
    pub(super) fn open(exchange: &Exchange) -> (Reply, Self) {
        let (reply, chunks) = Reply::event_stream();
        let reply = reply
            .header("Cache-Control", "no-cache")
            .header("X-Accel-Buffering", "no");
        let exchange = exchange.clone();
        (reply, Self { exchange, chunks })
    }

    /// Opens a stream that cannot be resumed.
    pub(super) fn open_non_resumable(exchange: &Exchange, pending: PendingMessages) -> Reply {
        let (reply, writer) = Self::open(exchange);
        tokio::spawn(async move { writer.forward(pending).await });
        reply
    }

    pub(super) async fn send(&self, event: SseEvent) {
        let Exchange {
            server,
            original_request: original,
            ..
        } = &self.exchange;
        let bytes = server.interceptors.intercept_event(original, event);
        if !bytes.is_empty() {
            // The caller detects a client disconnect through `closed`.
            self.chunks.send(bytes).await.ok();
        }
    }

    pub(super) async fn closed(&self) {
        self.chunks.closed().await;
    }

    /// Sends messages without event ids, until `pending` ends or the client disconnects.
    pub(super) async fn forward(&self, mut pending: PendingMessages) {
        let send_all = async {
            while let Some(output) = pending.next().await {
                if let Some(value) = output.into_value() {
                    self.send(build_message_event(&value, None)).await;
                }
            }
        };
        tokio::select! {
            () = send_all => {}
            () = self.closed() => {}
        }
    }
}

pub(super) fn build_message_event(value: &serde_json::Value, id: Option<String>) -> SseEvent {
    SseEvent {
        name: Some("message".into()),
        id,
        ..SseEvent::with_data(value)
    }
}
