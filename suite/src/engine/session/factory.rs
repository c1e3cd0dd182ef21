//! Creates sessions.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;

use super::Session;
use crate::client_core::wait::{LatencyTracker, ToolHistory};
use crate::engine::Recorder;
use crate::protocol::{Revision, Transport};
use crate::transcript::{ConnectionInfo, TestedRoles};
use crate::transport::Connector;

/// Creates sessions and holds the state that all sessions of a run share.
#[derive(Clone)]
pub struct SessionFactory {
    pub connector: Connector,
    pub recorder: Recorder,
    /// The response timeout.
    pub timeout: Duration,
    /// Whether the server has responded with HTTP 401.
    pub received_challenge: Arc<AtomicBool>,
    pub tool_history: ToolHistory,
    pub(super) latency: LatencyTracker,
}

impl SessionFactory {
    pub fn new(connector: Connector, timeout: Duration) -> Self {
        let recorder = Recorder::new(connector.secrets());
        Self {
            connector,
            recorder,
            timeout,
            received_challenge: Arc::default(),
            tool_history: ToolHistory::default(),
            latency: LatencyTracker::default(),
        }
    }

    /// Returns a factory with a new judge and `timeout`, which shares only `tool_history`.
    pub fn renew(&self, timeout: Duration) -> Self {
        Self {
            tool_history: self.tool_history.clone(),
            ..Self::new(self.connector.clone(), timeout)
        }
    }

    /// Returns a factory whose events are excluded from the report.
    pub fn with_discarded_events(&self) -> Self {
        Self {
            recorder: self.recorder.create_isolated(),
            ..self.clone()
        }
    }

    /// Like [`Self::with_discarded_events`], but retains a transcript so that a session can be
    /// [committed](Session::commit) later.
    pub fn with_buffered_events(&self) -> Self {
        let mut isolated = self.with_discarded_events();
        isolated.recorder = isolated.recorder.with_transcript();
        isolated
    }

    /// Whether `tool` is slow enough to need a dedicated connection.
    pub fn is_slow_tool(&self, tool: &str) -> bool {
        self.latency.is_slow_tool(tool)
    }

    /// Makes the sent traffic independent of timing: a slow response gets the full timeout and
    /// triggers no sentinel request.
    pub fn disable_adaptive_timeouts(&self) {
        self.latency.disable_adaptive_timeouts();
    }

    /// Opens a connection without sending any MCP message.
    pub async fn connect(&self, revision: Revision) -> Result<Session> {
        let link = self.connector.connect().await?;
        let mut session = Session::new(self.clone(), link, revision);
        if session.transport() == Transport::Sse {
            session.wait_for_endpoint().await;
        }
        Ok(session)
    }

    /// Connects and performs the handshake. The session is ready for requests unless it is broken.
    pub async fn open_session(&self, revision: Revision) -> Result<Session> {
        let mut session = self.connect(revision).await?;
        session.perform_handshake().await;
        Ok(session)
    }

    pub fn build_opening(&self, revision: Revision) -> ConnectionInfo {
        ConnectionInfo {
            transport: self.connector.transport(),
            tested: TestedRoles::Server,
            revision: Some(revision),
            endpoint: None,
            remote: self.connector.is_remote(),
        }
    }
}
