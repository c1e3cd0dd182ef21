//! The sink for outgoing messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::mpsc;

use super::Server;
use super::faults::Context;

/// A stream ends when all its senders are dropped.
pub(super) type Sender = mpsc::UnboundedSender<Output>;
pub(super) type Receiver = mpsc::UnboundedReceiver<Output>;

#[derive(Debug)]
pub(crate) enum Output {
    Message {
        value: Value,
        /// The error code before any fault changed it, which determines the HTTP status.
        code: Option<i64>,
    },
    /// Closes the HTTP connection but not the stream, which the client then resumes.
    Disconnect,
}

/// Receives the messages that the server sends for one incoming message.
#[derive(Clone)]
pub(crate) struct MessageSink {
    pub server: Arc<Server>,
    pub context: Arc<Context>,
    pub sender: Sender,
}

impl MessageSink {
    pub(crate) fn send(&self, message: Value) {
        let code = message["error"]["code"].as_i64();
        let deliver = |messages, delay| self.deliver(messages, code, delay);
        let interceptors = &self.server.interceptors;
        interceptors.intercept_outgoing(&self.context, message, deliver);
    }

    pub(crate) fn disconnect(&self) {
        self.sender.send(Output::Disconnect).ok();
    }

    fn deliver(&self, messages: Vec<Value>, code: Option<i64>, delay: Duration) {
        let sender = self.sender.clone();
        let send = move || {
            for value in messages {
                // A send error means that the client has disconnected.
                sender.send(Output::Message { value, code }).ok();
            }
        };
        if delay.is_zero() {
            send();
        } else {
            tokio::spawn(tokio::time::sleep(delay).map(|()| send()));
        }
    }
}

impl Output {
    /// Whether this is a response or a batch of responses, even if a fault has corrupted it.
    pub(crate) fn is_response(&self) -> bool {
        let Self::Message { value, .. } = self else {
            return false;
        };
        let has_member = |member| value.get(member).is_some();
        !has_member("method") || has_member("result") || has_member("error")
    }

    pub(crate) fn into_value(self) -> Option<Value> {
        match self {
            Self::Message { value, .. } => Some(value),
            Self::Disconnect => None,
        }
    }
}
