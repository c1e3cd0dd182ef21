//! Judges the server's response to a token with insufficient scope.

use super::checks::{INSUFFICIENT_SCOPE, SCOPE_SUFFICES};
use super::{RecordedResponse, is_served};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Context, Finding};
use crate::protocol::oauth::{CHALLENGE, Scopes};

#[derive(Default)]
pub(super) struct ScopeState {
    /// The first challenge to a token without scope.
    first: Option<(Scopes, RecordedResponse)>,
}

impl ScopeState {
    pub(super) fn judge_missing_scope(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let scopes = exchange.parse_challenge().scopes();
        match &self.first {
            _ if is_served(exchange) => {}
            None => {
                judge_insufficient_scope(context, exchange);
                self.first = Some((scopes, RecordedResponse::from_exchange(exchange)));
            }
            Some((first, _)) if *first == scopes => {}
            Some((_, response)) => {
                let finding = Finding::new(
                    &SCOPE_SUFFICES,
                    "inconsistent",
                    "the same request was told twice to get different scopes",
                );
                context.report(finding.with_evidence(&response.events).at_header(CHALLENGE));
            }
        }
    }

    pub(super) fn judge_challenged_scope(
        &self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        if is_served(exchange) {
            context.pass(&SCOPE_SUFFICES);
        } else if let Some((_, response)) =
            self.first.as_ref().filter(|_| exchange.head.status == 403)
        {
            let finding = Finding::new(
                &SCOPE_SUFFICES,
                "incomplete",
                "a token with all the scopes that the challenge named is still refused",
            );
            context.report(finding.with_evidence(&response.events).at_status());
        }
    }
}

pub(super) fn judge_insufficient_scope(
    context: &mut Context<'_>,
    exchange: &AnnotatedExchange<'_>,
) {
    let (status, challenge) = (exchange.head.status, exchange.parse_challenge());
    if status != 403 {
        let message = format!("a good token with too little scope got HTTP {status}");
        return context.report(
            Finding::new(&INSUFFICIENT_SCOPE, "wrong-status", message)
                .with_expected("HTTP 403")
                .at_status(),
        );
    }
    let parts = [
        (
            "`error=\"insufficient_scope\"`",
            challenge.is_error("insufficient_scope"),
        ),
        ("`scope`", !challenge.scopes().is_empty()),
        (
            "`resource_metadata`",
            challenge.get("resource_metadata").is_some(),
        ),
    ];
    let missing: Vec<_> = parts
        .iter()
        .filter(|(_, is_present)| !is_present)
        .map(|(name, _)| *name)
        .collect();
    let finding = Finding::new(
        &INSUFFICIENT_SCOPE,
        "challenge",
        format!("the challenge of the 403 lacks {}", missing.join(" and ")),
    );
    context.judge(
        &INSUFFICIENT_SCOPE,
        (!missing.is_empty()).then(|| finding.at_header(CHALLENGE)),
    );
}
