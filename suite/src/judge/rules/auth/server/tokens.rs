//! Judges the response to tokens that a server must reject.

use super::checks::{
    EXPIRED_TOKEN, INVALID_TOKEN, QUERY_TOKEN, TOKEN_AUDIENCE, TOKEN_ISSUER, TOKEN_SIGNATURE,
};
use super::is_served;
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Check, Context, Finding};
use crate::transcript::auth::Probe;

#[derive(Default)]
pub(super) struct TokenState {
    accepts_any_token: bool,
}

struct InvalidTokenCase {
    probe: Probe,
    check: &'static Check,
    cause: &'static str,
    description: &'static str,
    /// The HTTP statuses that count as a correct rejection.
    statuses: &'static [u16],
}

const fn define_case(
    probe: Probe,
    check: &'static Check,
    cause: &'static str,
    description: &'static str,
    statuses: &'static [u16],
) -> InvalidTokenCase {
    InvalidTokenCase {
        probe,
        check,
        cause,
        description,
        statuses,
    }
}

#[rustfmt::skip]
static INVALID_TOKEN_CASES: [InvalidTokenCase; 9] = [
    define_case(Probe::MadeUpToken, &INVALID_TOKEN, "made-up", "a made-up token", &[401]),
    define_case(Probe::EmptyToken, &INVALID_TOKEN, "empty", "`Bearer` and no token", &[400, 401]),
    define_case(Probe::TokenInQuery, &QUERY_TOKEN, "accepted", "a token in the query string alone", &[400, 401]),
    define_case(Probe::Expired, &EXPIRED_TOKEN, "accepted", "a token that expired an hour ago", &[401]),
    // A server may treat such a token as invalid (401) or as valid but unauthorized (403).
    define_case(Probe::OtherAudience, &TOKEN_AUDIENCE, "other", "a token for another resource", &[401, 403]),
    define_case(Probe::NoAudience, &TOKEN_AUDIENCE, "none", "a token with no audience", &[401, 403]),
    define_case(Probe::OtherIssuer, &TOKEN_ISSUER, "accepted", "a token that names another issuer", &[401]),
    define_case(Probe::OtherKey, &TOKEN_SIGNATURE, "forged", "a token with a false signature", &[401]),
    define_case(Probe::Unsigned, &TOKEN_SIGNATURE, "unsigned", "a token with `alg: none`", &[401]),
];

impl TokenState {
    pub(super) fn judge_probe(
        &mut self,
        context: &mut Context<'_>,
        probe: Probe,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let Some(token) = INVALID_TOKEN_CASES
            .iter()
            .find(|token| token.probe == probe)
        else {
            return;
        };
        let status = exchange.head.status;
        if self.accepts_any_token {
            context.skip(token.check, "the server accepts any token");
        } else if is_served(exchange) {
            self.accepts_any_token = probe == Probe::MadeUpToken;
            let message = format!("it served a request with {}", token.description);
            context.report(
                Finding::new(token.check, token.cause, message)
                    .with_expected("HTTP 401")
                    .at_status(),
            );
        } else if token.statuses.contains(&status) {
            context.pass(token.check);
        } else if !matches!(probe, Probe::TokenInQuery | Probe::EmptyToken) || status >= 500 {
            // A server may treat `TokenInQuery` and `EmptyToken` as a missing token, which is
            // judged separately.
            let message = format!("a request with {} got HTTP {status}", token.description);
            context.report(
                Finding::new(&INVALID_TOKEN, format!("status-{status}"), message)
                    .with_expected("HTTP 401")
                    .at_status(),
            );
        }
    }
}
