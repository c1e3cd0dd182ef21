//! Opens the sessions of the search and of triage.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::engine::session::{Session, SessionFactory};
use crate::protocol::Revision;

/// Opens a session and waits for the server to start, so that startup time is not reported as a
/// hang. A stateless revision has no handshake to wait for, so a probe request is sent instead.
///
/// A failed handshake is an error. A failed probe returns a broken session.
pub(super) async fn open_and_probe(
    factory: &SessionFactory,
    revision: Revision,
) -> Result<Session> {
    let mut session = factory.open_session(revision).await?;
    ensure_responsive(&session)?;
    if revision.is_stateless() {
        session.call(session.probe_method(), Value::Null).await;
    }
    Ok(session)
}

/// Returns an error if the newly opened `session` is broken.
pub(super) fn ensure_responsive(session: &Session) -> Result<()> {
    ensure!(
        !session.is_broken(),
        "the server no longer responds on a new connection"
    );
    Ok(())
}
