//! Checks that the authorization server invalidates a refresh token that it has replaced.

use anyhow::Result;

use super::discovery::MetadataDiscovery;
use crate::engine::event_buffer::BufferedEvents;
use crate::engine::login::AuthState;
use crate::engine::login::access::install_token;
use crate::engine::login::prober::Prober;
use crate::engine::selection::Selection;
use crate::engine::session::SessionFactory;
use crate::judge::expectation::VECTOR_NOTE;
use crate::judge::rules::auth::REFRESH_ROTATION;
use crate::protocol::Revision;
use crate::protocol::oauth::Form;
use crate::transcript::EventKind;
use crate::transcript::auth::Probe;

/// The name of this probe in `profiles/vectors.json`.
pub const REFRESH_TOKEN_REUSE: &str = "auth/refresh-token-reuse";

/// Sends a superseded refresh token, and records the exchange once for each of `revisions`.
///
/// This must be the last request of a run: an issuer that detects the reuse may revoke the grant.
pub(super) async fn probe_reuse(
    factory: &SessionFactory,
    auth_state: &AuthState,
    selection: &Selection,
    discovery: &MetadataDiscovery,
    revisions: &[Revision],
) -> Result<()> {
    if !selection.includes(REFRESH_ROTATION.id) {
        return Ok(());
    }
    let Some(events) = send_superseded_token(factory, auth_state, discovery).await else {
        return Ok(());
    };
    for &revision in revisions {
        let prober = Prober::open(factory, revision).await?;
        prober.record_events([EventKind::Note {
            name: VECTOR_NOTE.to_owned(),
            value: REFRESH_TOKEN_REUSE.into(),
        }]);
        prober.commit_events(&events);
        prober.close().await;
    }
    Ok(())
}

/// The events of the exchange. `None` if no refresh token has been replaced.
async fn send_superseded_token(
    factory: &SessionFactory,
    auth_state: &AuthState,
    discovery: &MetadataDiscovery,
) -> Option<BufferedEvents> {
    let superseded = discovery.initial_refresh_token.as_deref()?;
    let mut client = auth_state.client.as_ref()?.lock().await;
    if client.get_public_refresh_token()? == superseded {
        return None;
    }
    // To allow for a lost response, an issuer may accept a token until its successor is used.
    client.renew().await.ok()?;
    install_token(&client, &factory.connector);
    let form = Form::default()
        .with("grant_type", "refresh_token")
        .with("refresh_token", superseded)
        .with("resource", &client.discovery().ok()?.resource);
    let first_index = auth_state.login_events.buffer.get_event_count();
    let request = client.request_token(form);
    let response = auth_state
        .login_events
        .run_as_probe(Probe::SupersededRefreshToken, request)
        .await;
    let tokens = response.ok()?.json();
    for name in ["access_token", "refresh_token"] {
        if let Some(token) = tokens[name].as_str() {
            factory.connector.add_secret(token);
        }
    }
    Some(auth_state.login_events.buffer.copy_events(first_index))
}
