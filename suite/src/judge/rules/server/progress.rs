//! A server's progress notifications and tokens. Most of the logic is in
//! [`crate::judge::rules::common::progress`].

use std::sync::Arc;

use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::rules::common::progress::{ProgressChecks, ProgressTracker, get_progress_token};
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revisions, Role};
use crate::tracking::{Outcome, TrackedMessage};

const SKIP_REASON: &str = "no tool that may be called reported progress";

checks! {
    TOKEN = Check::server("progress/token", Must, "basic/patterns/progress#behavior-requirements", "Reports progress only under a token that a request gave, spelt as it was given.")
        .with_handshake_spec("basic/utilities/progress#behavior-requirements").with_skip_reason(SKIP_REASON);
    INCREASES = Check::server("progress/increases", Must, "basic/patterns/progress#progress-flow", "Raises progress with each notification.")
        .with_handshake_spec("basic/utilities/progress#progress-flow").with_skip_reason("no tool that may be called reported progress twice");
    UNIQUE = Check::server("progress/unique-token", Must, "basic/utilities/progress#progress-flow", "Gives each of its own open requests a different progress token.")
        .with_revisions(Revisions::HANDSHAKE).with_skip_reason("the server asked for no progress");
    STOPS = Check::server("progress/stops", Must, "basic/patterns/progress#implementation-notes", "Reports no progress once it has responded.")
        .with_handshake_spec("basic/utilities/progress#implementation-notes").with_skip_reason(SKIP_REASON);
}

static PROGRESS_CHECKS: ProgressChecks = ProgressChecks {
    token: &TOKEN,
    increases: &INCREASES,
    stops: &STOPS,
};

pub(super) type ProgressRule = PerConnection<ProgressState>;

#[derive(Default)]
pub(super) struct ProgressState(ProgressTracker);

impl Rule for ProgressState {
    fn on_client_message(&mut self, _: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.0.on_requester_message(tracked);
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.kind() == Kind::Request {
            return judge_unique_token(context, tracked);
        }
        self.0
            .on_reporter_message(context, &PROGRESS_CHECKS, tracked);
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.0.on_outcome(context, &PROGRESS_CHECKS, outcome);
    }
}

fn judge_unique_token(context: &mut Context<'_>, request: &TrackedMessage) {
    let Some(token) = get_progress_token(request) else {
        return;
    };
    let is_duplicate = |open: &&Outcome| {
        open.call.serial != request.serial
            && open.cancellation.is_none()
            && get_progress_token(&open.call).as_ref() == Some(&token)
    };
    let finding = context
        .pending_calls(Role::Server)
        .find(is_duplicate)
        .map(|duplicate| {
            let finding = Finding::new(
                &UNIQUE,
                "shared",
                "two open requests of the server's have one progress token",
            );
            finding
                .with_evidence([&duplicate.call.event])
                .at_pointer("/params/_meta/progressToken")
        });
    context.judge(&UNIQUE, finding);
}
