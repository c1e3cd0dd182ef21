//! Health check and restart for an HTTP server that stops responding. Unlike on stdio, a new
//! connection does not start a new process.

use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use crate::engine::session::{Session, SessionFactory};
use crate::judge::rules::server::ANSWERS_REQUESTS;
use crate::model::{CheckResult, Status};
use crate::protocol::{Revision, Transport};

/// The number of health checks of an external server before the run is aborted.
const MAX_HEALTH_CHECK_ATTEMPTS: usize = 2;

#[derive(Debug, Default)]
pub(super) struct ServerSupervisor {
    /// The revision that was being tested when we gave up on the server.
    lost_in: OnceLock<Revision>,
}

impl ServerSupervisor {
    /// Runs after each vector. Restarts an unresponsive server that the harness launched, and marks
    /// an unresponsive external server as unreachable.
    pub(super) async fn check_health(&self, session: &mut Session) {
        let has_unanswered_request = session
            .findings()
            .iter()
            .any(|finding| finding.check == ANSWERS_REQUESTS.id);
        let may_be_unresponsive =
            (has_unanswered_request || session.is_broken()) && !session.has_exited();
        if session.transport() == Transport::Stdio || !may_be_unresponsive {
            return;
        }
        let factory = session.factory().clone();
        let is_launched = factory.connector.is_launched();
        for _ in 0..if is_launched {
            1
        } else {
            MAX_HEALTH_CHECK_ATTEMPTS
        } {
            if is_responsive(&factory, session).await {
                return;
            }
        }
        session.stop_link().await;
        factory.connector.stop().await;
        // A restart does not bring back a login.
        if !is_launched || factory.received_challenge.load(Ordering::Relaxed) {
            self.lost_in.get_or_init(|| session.revision());
        }
    }

    pub(super) fn is_unreachable(&self) -> bool {
        self.lost_in.get().is_some()
    }

    /// The `error` for a run that ended early, which no baseline or selection can turn into a pass.
    pub(super) fn describe_early_end(&self, factory: &SessionFactory) -> Option<CheckResult> {
        let revision = *self.lost_in.get()?;
        let message = "the server stopped responding, so the remaining checks did not run; \
                       give its command after the URL to have it restarted";
        let transport = factory.connector.transport();
        Some(CheckResult {
            cause: "run-ended-early".to_owned(),
            spec: ANSWERS_REQUESTS.spec_url(revision),
            needs_whole_run: true,
            ..CheckResult::new(
                ANSWERS_REQUESTS.id,
                revision,
                transport,
                Status::Error,
                message,
            )
        })
    }
}

async fn is_responsive(factory: &SessionFactory, reference: &Session) -> bool {
    let Ok(mut session) = factory
        .with_discarded_events()
        .connect(reference.revision())
        .await
    else {
        return false;
    };
    let is_alive = session.is_alive().await;
    session.close().await;
    is_alive
}
