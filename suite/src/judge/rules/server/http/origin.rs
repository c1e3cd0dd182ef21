//! Validation of the `OriginRule` header, which protects against requests from web pages.

use std::sync::Arc;

use super::{ANY_HTTP, ExchangeWithHead};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::Revisions;
use crate::tracking::{Defect, HttpDefect, Outcome};
use crate::transcript::Event;

checks! {
    ORIGIN = Check::server("http/origin", Level::Must, "basic/transports/streamable-http#security-endpoint", "Refuses a request from a foreign Origin, since 2025-11-25 with 403.")
        .with_handshake_spec("basic/transports#security-warning")
        .with_transports(ANY_HTTP);
}

#[derive(Default)]
pub(crate) struct OriginRule;

impl Rule for OriginRule {
    /// A proxy may answer a foreign `Host` itself, with any status. Only a JSON-RPC result shows that
    /// the server accepted such a request.
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let has_defect = |expected: HttpDefect| {
            let mut defects = outcome.call.defects.iter();
            defects.any(|defect| matches!(defect, Defect::Http(found) if *found == expected))
        };
        if has_defect(HttpDefect::ForeignOrigin)
            && has_defect(HttpDefect::ForeignHost)
            && outcome.result().is_some()
        {
            let message = "POST from a foreign Origin that matches its Host header, as after DNS rebinding, got a result";
            let finding = Finding::new(&ORIGIN, "accepted", message).with_expected("HTTP 403");
            context.report(
                finding
                    .at_status()
                    .warn_if(context.connection.opening.remote),
            );
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        let Some(response) = ExchangeWithHead::from_head_event(context, event) else {
            return;
        };
        let status = response.head.status;
        let defects = &response.exchange.defects;
        if !defects.contains(&HttpDefect::ForeignOrigin)
            || defects.contains(&HttpDefect::ForeignHost)
        {
            return;
        }
        // A public server may intentionally serve every origin. A local one is vulnerable to DNS
        // rebinding.
        let is_remote = context.connection.opening.remote;
        let request_description = format!("{} from a foreign Origin", response.request.method);
        let finding = if response.head.is_success() {
            Some(
                response
                    .build_status_finding(&ORIGIN, "accepted", &request_description)
                    .with_expected("HTTP 403")
                    .warn_if(is_remote),
            )
        } else if status == 403 {
            None
        } else if !response.has_method("POST")
            || !response.has_only_defects(&[HttpDefect::ForeignOrigin])
        {
            return;
        } else if context.revision.has(Revisions::ORIGIN_STATUS) {
            Some(
                response
                    .build_status_finding(&ORIGIN, "wrong-status", &request_description)
                    .with_expected("HTTP 403"),
            )
        } else {
            None
        };
        context.judge(&ORIGIN, finding);
    }
}
