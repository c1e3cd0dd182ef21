//! Session lifecycle: handshake, catalog retrieval and shutdown.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::{OutgoingMessage, Session};
use crate::client_core::{ClientCore, Paginator};
use crate::protocol::{Role, Transport, method};
use crate::tracking::Outcome;
use crate::transcript::EventKind;

/// Pagination stops after this many pages.
const MAX_PAGE_COUNT: usize = 10_000;
/// Kept short, because some servers send the response head of a stream only with its first event.
const STREAM_HEAD_TIMEOUT: Duration = Duration::from_millis(250);
const MIN_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

impl Session {
    /// Performs the handshake, if the revision has one. A rejection marks the session as broken.
    pub async fn perform_handshake(&mut self) -> Option<Outcome> {
        if self.revision.is_stateless() {
            return None;
        }
        let outcome = self.initialize().await;
        match outcome.as_ref().and_then(Outcome::result) {
            Some(_) => self.send_initialized().await,
            None => self.is_broken = true,
        }
        outcome
    }

    /// Like [`Self::perform_handshake`], but declares `capabilities`, if given, in the handshake only.
    pub async fn perform_handshake_with(
        &mut self,
        capabilities: Option<&Value>,
    ) -> Option<Outcome> {
        let Some(capabilities) = capabilities else {
            return self.perform_handshake().await;
        };
        let previous = self
            .client
            .replace_capability_override(Some(capabilities.clone()));
        let outcome = self.perform_handshake().await;
        self.client.replace_capability_override(previous);
        outcome
    }

    /// Replaces the connection with a new one, without a handshake. The capabilities and the
    /// unconsumed findings are retained.
    pub async fn reconnect(&mut self) -> Result<()> {
        // Closes first, because some servers cannot run as two concurrent instances.
        self.close_in_place().await;
        let mut new_session = self.factory.connect(self.revision).await?;
        new_session.client.inherit_capabilities(&self.client);
        new_session.findings = self.drain_findings();
        *self = new_session;
        Ok(())
    }

    /// Sends `initialize` and waits for its outcome.
    pub async fn initialize(&mut self) -> Option<Outcome> {
        self.call(
            "initialize",
            self.client.build_initialize_params(self.revision),
        )
        .await
    }

    /// Sends `notifications/initialized`. Over HTTP it also opens the standalone stream.
    pub async fn send_initialized(&mut self) {
        let send_result = self.send(ClientCore::build_initialized_notification().into(), None);
        if let Some(handle) = send_result.ok().filter(|handle| handle.exchange.is_some()) {
            self.wait_for_outcome(&handle).await;
        }
        if self.transport() == Transport::Http
            && let Ok(handle) = self.send(OutgoingMessage::without_body("GET"), None)
        {
            self.standalone_stream = handle.exchange;
            self.wait_for_head(&handle, STREAM_HEAD_TIMEOUT).await;
        }
    }

    /// Reads every list that the server declares, which populates the judge's catalog and the
    /// tool-call filter.
    pub async fn fetch_catalog(&mut self) {
        if self.revision.is_stateless() && self.inspect(|_, catalog| catalog.capabilities.is_none())
        {
            self.call("server/discover", Value::Null).await;
        }
        for list in
            method::sent_by(Role::Client, self.revision).filter(|method| method.list.is_some())
        {
            // If the capabilities are unknown, every list is requested.
            if !self.inspect(|_, catalog| {
                catalog.capabilities.as_ref().is_some_and(|declared| {
                    list.missing_capability(declared, self.revision).is_some()
                })
            }) {
                self.read_list(list.name).await;
            }
        }
    }

    /// Reads all pages of a list. Stops if a cursor repeats.
    pub async fn read_list(&mut self, method: &str) -> Vec<Outcome> {
        let (mut pages, mut paginator) = (Vec::new(), Paginator::new(Value::Null, MAX_PAGE_COUNT));
        while !self.is_broken && !self.factory.latency.is_unbounded_list(method) {
            let params = match paginator.take_next_params() {
                Ok(Some(params)) => params,
                Ok(None) => break,
                Err(error) => {
                    self.factory.latency.record_unbounded_list(method);
                    self.record_event(EventKind::Limit {
                        what: format!("{method} {error}"),
                    });
                    break;
                }
            };
            let Some(page) = self.call(method, params).await else {
                break;
            };
            let byte_count = page
                .reply()
                .map_or(0, |reply| reply.event.kind.estimate_size());
            paginator.record_page(page.result(), byte_count);
            pages.push(page);
        }
        pages
    }

    /// Closes the server's stdin, and waits for it to exit.
    pub async fn shut_down(&mut self) {
        if self.transport() != Transport::Stdio
            || (!self.wait_policy.has_responded()
                && self.measure_sentinel_latency().await.is_none())
        {
            return;
        }
        self.link.close_input();
        let started_at = Instant::now();
        let deadline = started_at + MIN_SHUTDOWN_TIMEOUT.max(self.factory.timeout / 2);
        while !self.has_exited {
            if self.next_event(deadline).await.is_none() {
                return self.record_timeout(started_at);
            }
        }
    }

    /// Closes the session as a conforming client does.
    pub async fn close(mut self) {
        self.close_in_place().await;
    }

    /// Like [`Self::close`], but borrows the session so that the caller can replace it.
    pub async fn close_in_place(&mut self) {
        self.reset_exchanges().await;
        if let Some(stream) = self.standalone_stream.take() {
            self.abort_exchange(stream);
        }
        let has_session = self.inspect(|connection, _| {
            connection
                .session
                .as_ref()
                .is_some_and(|session| !session.ended)
        });
        if has_session
            && !self.is_broken
            && let Ok(handle) = self.send(OutgoingMessage::without_body("DELETE"), None)
        {
            self.wait_for_head(&handle, self.factory.timeout).await;
            self.reset_exchanges().await;
        }
        self.record_event(EventKind::Close);
        self.stop_link().await;
    }

    /// If the server has terminated the session, sends one more request, which it must reject, and
    /// marks the session as broken.
    pub async fn confirm_expiry(&mut self) {
        let has_ended = self.inspect(|connection, _| {
            connection
                .session
                .as_ref()
                .is_some_and(|session| session.ended)
        });
        if has_ended && !self.is_broken {
            self.call(self.probe_method(), Value::Null).await;
            self.is_broken = true;
        }
    }

    /// Whether the server still responds to the probe request or the handshake.
    pub async fn is_alive(&mut self) -> bool {
        let outcome = match self.revision.is_stateless() {
            true => self.call(self.probe_method(), Value::Null).await,
            false => self.perform_handshake().await,
        };
        outcome.is_some_and(|outcome| {
            let is_refused = outcome.status().is_some_and(|status| status < 500);
            outcome.reply().is_some() || (is_refused && !outcome.is_blocked())
        })
    }

    /// Whether the HTTP server process of this session has since exited or been stopped.
    pub fn has_lost_server(&self) -> bool {
        self.link.has_server_exited()
    }

    /// Stops the link so that another server process can start. Marks the session as broken.
    pub async fn stop_link(&mut self) {
        self.is_broken = true;
        self.link.stop().await;
    }
}
