//! The expected behavior of the fixtures in the SDKs' conformance servers. It is a convention and
//! not part of the specification, so these checks only warn. Vectors decide them.

use crate::judge::Level::Should;
use crate::judge::check::checks;
use crate::judge::{Check, Rule};
use crate::protocol::{Revision, Revisions};

checks! {
    TOOLS = Check::server("fixtures/tools", Should, "server/tools#tool-result", "The fixture tools have their schemas and return their kinds of content.");
    RESOURCES = Check::server("fixtures/resources", Should, "server/resources#reading-resources", "The fixture resources can be read and subscribed to.");
    PROMPTS = Check::server("fixtures/prompts", Should, "server/prompts#getting-a-prompt", "The fixture prompts return their kinds of message, and can be completed.");
    NOTIFICATIONS = Check::server("fixtures/notifications", Should, "basic/index#notifications", "The fixture tools for progress and logging send their notifications.");
    INPUT = Check::server("fixtures/input", Should, "basic/patterns/mrtr#basic-workflow", "The fixtures that need input ask for it, and finish once they have it.")
        .with_handshake_spec("client/sampling#creating-messages");
}

#[derive(Default)]
pub(super) struct FixturesRule;

impl Rule for FixturesRule {}

/// Whether the fixture contract allows a protocol error for a valid request to the tool or prompt
/// `name`: the fixture is not defined for `revision`, or its purpose is to fail.
pub(super) fn allows_protocol_error(name: &str, revision: Revision) -> bool {
    let supported = match name {
        "protocol_error_job" => Revisions::NONE,
        "test_sampling" | "test_tool_with_logging" => Revisions::HANDSHAKE,
        "test_elicitation" => Revisions::HANDSHAKE.and(Revisions::ELICITATION),
        "test_elicitation_sep1034_defaults" | "test_elicitation_sep1330_enums" => {
            Revisions::HANDSHAKE.and(Revisions::RICH_FORMS)
        }
        "test_reconnection" => Revisions::SSE_POLLING,
        "test_audio_content" => Revisions::AUDIO,
        "test_missing_capability"
        | "test_streaming_elicitation"
        | "test_logging_tool"
        | "test_tool_with_task"
        | "failing_job"
        | "confirm_delete"
        | "multi_input" => Revisions::STATELESS,
        _ if name.starts_with("test_input_required_result_") => Revisions::STATELESS,
        _ => Revisions::ALL,
    };
    !revision.has(supported)
}
