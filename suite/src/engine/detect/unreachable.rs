//! Builds the error for a server that gave no usable response to the first probe.

use anyhow::anyhow;

use crate::engine::login::LOGIN_HINT;
use crate::engine::session::Session;
use crate::judge::evidence;
use crate::model::Source;
use crate::protocol::json;
use crate::tracking::Outcome;
use crate::transcript::EventKind;
use crate::transport::process::build_startup_error;
use crate::util::text::escape_control_characters;

pub(super) fn build_probe_error(session: &Session, outcome: Option<&Outcome>) -> anyhow::Error {
    let recorder = &session.factory().recorder;
    let events = recorder.clone_events();
    let entries = evidence::render_unmarked(&events, &recorder.clone_redactor());
    let texts_from = |source| {
        entries
            .iter()
            .filter(move |step| step.from == source)
            .map(|step| step.text.as_str())
    };
    let last_message = texts_from(Source::Server)
        .next_back()
        .map(|text| {
            format!(
                "; it sent {}",
                escape_control_characters(&json::truncate_preview(text))
            )
        })
        .unwrap_or_default();
    let termination = texts_from(Source::Harness)
        .next_back()
        .unwrap_or("no reply");
    let target = session.factory().connector.target();
    let description = match (
        outcome.and_then(Outcome::reply),
        outcome.and_then(Outcome::status),
    ) {
        (_, Some(status @ (401 | 403))) => {
            return anyhow!(
                "{target} answered HTTP {status}: credentials are missing or were rejected; {LOGIN_HINT}"
            );
        }
        (_, Some(status @ 502..=504)) => {
            return anyhow!(
                "{target} keeps answering HTTP {status}: a gateway cannot reach the server, or the server is unavailable"
            );
        }
        (Some(reply), _) => {
            return anyhow!(
                "{target} accepts neither initialize nor server/discover; it sent {}",
                escape_control_characters(&json::format_truncated(&reply.message.value))
            );
        }
        (None, Some(status)) => {
            return anyhow!(
                "{target} is not an MCP endpoint: it answered initialize with HTTP {status} and no JSON-RPC reply"
            );
        }
        (None, None) => format!("never answered initialize ({termination}){last_message}"),
    };
    let stderr: String = events
        .iter()
        .filter_map(|event| match &event.kind {
            EventKind::Stderr { text } => Some(format!("{}\n", text.trim_end())),
            _ => None,
        })
        .collect();
    match target.launch() {
        Some(launch) => build_startup_error(launch, &description, &stderr),
        None => anyhow!("{target} {description}"),
    }
}
