//! Progress and cancellation while a client handles a request from the server.

use std::sync::Arc;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::cancellation::find_unnecessary_response;
use crate::judge::rules::common::progress::{ProgressChecks, ProgressTracker};
use crate::judge::{Check, Context, Rule};
use crate::protocol::Revisions;
use crate::tracking::{Outcome, TrackedMessage};

const fn define_progress_check(
    id: &'static str,
    spec: &'static str,
    summary: &'static str,
) -> Check {
    Check::client(id, Must, spec, summary)
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason("the client reported no progress")
}

checks! {
    REQUESTED = define_progress_check("client/progress-requested", "basic/utilities/progress#behavior-requirements", "Reports progress only under a token that a request gave, spelt as it was given.");
    INCREASES = define_progress_check("client/progress-increases", "basic/utilities/progress#progress-flow", "Raises progress with each notification.")
        .with_skip_reason("the client did not report progress twice in a known order");
    STOPS = define_progress_check("client/progress-stops", "basic/utilities/progress#implementation-notes", "Reports no progress once it has responded.");
    DROPS_CANCELLED = Check::client("client/drops-cancelled", Should, "basic/utilities/cancellation#behavior-requirements", "Leaves a request unanswered once it has acted on its cancellation.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason("no request was seen to be stopped: the client may finish one that is cancelled");
}

static PROGRESS_CHECKS: ProgressChecks = ProgressChecks {
    token: &REQUESTED,
    increases: &INCREASES,
    stops: &STOPS,
};

#[derive(Default)]
pub(super) struct RequestHandlingRule {
    progress_tracker: ProgressTracker,
    /// The serial of the latest request that the client has answered.
    max_answered_serial: u64,
}

impl Rule for RequestHandlingRule {
    fn on_server_message(&mut self, _context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.progress_tracker.on_requester_message(tracked);
    }

    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.progress_tracker
            .on_reporter_message(context, &PROGRESS_CHECKS, tracked);
    }

    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.progress_tracker
            .on_outcome(context, &PROGRESS_CHECKS, outcome);
        match (&outcome.cancellation, outcome.reply()) {
            (None, Some(_)) => {
                self.max_answered_serial = self.max_answered_serial.max(outcome.call.serial)
            }
            (Some(cancellation), None) if cancellation.serial < self.max_answered_serial => {
                context.pass(&DROPS_CANCELLED)
            }
            (Some(_), Some(_)) => {
                if let Some(finding) = find_unnecessary_response(&DROPS_CANCELLED, outcome) {
                    context.report(finding);
                }
            }
            (_, None) => {}
        }
    }
}
