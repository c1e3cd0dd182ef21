//! Judges a protected server by its responses to the harness's probes.

pub(super) mod checks;
mod issuer;
mod resource;
mod scopes;
mod tenants;
mod tokens;

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use self::checks::VALID_TOKEN;
use super::annotation::{AnnotatedExchange, AnnotatedRule};
use crate::judge::{Check, Context, Finding};
use crate::protocol::oauth::Step;
use crate::transcript::auth::{Note, Probe};
use crate::transcript::{ConnectionId, Event, EventKind};

#[derive(Default)]
pub(super) struct ServerAuthRule(HashMap<ConnectionId, ProbeState>);

/// The state collected from the probes of one connection.
#[derive(Default)]
struct ProbeState {
    resource: resource::ResourceState,
    issuer: issuer::IssuerState,
    tokens: tokens::TokenState,
    scopes: scopes::ScopeState,
    tenants: tenants::TenantState,
}

/// A response that is retained for comparison with a later one.
struct RecordedResponse {
    reply: Value,
    events: Vec<Arc<Event>>,
}

impl AnnotatedRule for ServerAuthRule {
    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &AnnotatedExchange<'_>) {
        match exchange.note {
            Some(Note::Login(step)) => self
                .get_state(context)
                .handle_login_step(context, step, exchange),
            Some(Note::Probe(probe)) => self
                .get_state(context)
                .handle_probe(context, probe, exchange),
            None if exchange.head.status == 403
                && exchange.parse_challenge().is_error("insufficient_scope") =>
            {
                scopes::judge_insufficient_scope(context, exchange)
            }
            _ => {}
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>, note: Option<&Note>) {
        match (note, &event.kind) {
            (Some(Note::Callback { iss }), _) => self
                .get_state(context)
                .issuer
                .judge_callback(context, iss.as_deref()),
            (Some(Note::Locked(reason)), _) => {
                context.report(Finding::new(&VALID_TOKEN, "no-token", reason).into_inconclusive())
            }
            (_, EventKind::Close) => {
                if let Some(server) = self.0.remove(&event.connection) {
                    server.resource.finish(context, server.issuer.is_found());
                    server.issuer.finish(context);
                }
            }
            _ => {}
        }
    }
}

impl ServerAuthRule {
    fn get_state(&mut self, context: &Context<'_>) -> &mut ProbeState {
        self.0.entry(context.connection.id).or_default()
    }
}

impl ProbeState {
    fn handle_login_step(
        &mut self,
        context: &mut Context<'_>,
        step: Step,
        exchange: &AnnotatedExchange<'_>,
    ) {
        match step {
            Step::ResourceMetadata => {
                let issuers = self.resource.judge_metadata(context, exchange);
                self.issuer.set_expected_issuers(context, issuers);
            }
            Step::ServerMetadata => self.issuer.judge_metadata(context, exchange),
            Step::Token => self.issuer.judge_token_response(context, exchange),
            Step::Resource | Step::Keys | Step::Registration | Step::Authorization => {}
        }
    }

    fn handle_probe(
        &mut self,
        context: &mut Context<'_>,
        probe: Probe,
        exchange: &AnnotatedExchange<'_>,
    ) {
        // A rate limit or gateway error is not attributable to the server.
        let status = exchange.head.status;
        if matches!(status, 429 | 502..=504) {
            let message = format!("a probe of this check got HTTP {status}, so it was not tested");
            // A server may throttle bad credentials. The reuse probe is different, because its
            // check has already passed on the renewal alone.
            if status == 429 && probe != Probe::SupersededRefreshToken {
                return context.skip(get_probed_check(probe), message);
            }
            let finding = Finding::new(
                get_probed_check(probe),
                format!("untested-{status}"),
                message,
            );
            return context.report(finding.into_inconclusive().at_status());
        }
        match probe {
            Probe::NoToken => self.resource.judge_missing_token(context, exchange),
            Probe::OwnToken => self.resource.judge_valid_token(
                context,
                exchange,
                self.issuer.has_code_flow_token(),
            ),
            Probe::OriginEndpoint => self.resource.record_origin_endpoint(exchange),
            Probe::MadeUpToken
            | Probe::EmptyToken
            | Probe::TokenInQuery
            | Probe::Expired
            | Probe::OtherAudience
            | Probe::NoAudience
            | Probe::OtherIssuer
            | Probe::OtherKey
            | Probe::Unsigned => {
                self.tokens.judge_probe(context, probe, exchange);
            }
            Probe::NoScope => self.scopes.judge_missing_scope(context, exchange),
            Probe::ChallengedScope => self.scopes.judge_challenged_scope(context, exchange),
            Probe::UnregisteredRedirect => issuer::judge_redirect(context, exchange),
            Probe::MadeUpCode => issuer::judge_unissued_code(context, exchange),
            Probe::UppercaseResource => issuer::judge_uppercase_resource(context, exchange),
            Probe::SupersededRefreshToken => issuer::judge_refresh_token_reuse(context, exchange),
            Probe::Owner => self.tenants.record_owner_response(context, exchange),
            Probe::NoTokenLater => self.tenants.judge_anonymous_request(context, exchange),
            Probe::OthersSession => self.tenants.judge_session_isolation(context, exchange),
            Probe::OthersTask => self.tenants.judge_task_isolation(context, exchange),
            Probe::OthersState => self.tenants.judge_state_isolation(context, exchange),
            Probe::OthersView => self.tenants.record_other_response(exchange),
        }
    }
}

impl RecordedResponse {
    fn from_exchange(exchange: &AnnotatedExchange<'_>) -> Self {
        Self {
            reply: exchange.parse_reply(),
            events: exchange.events.to_vec(),
        }
    }
}

/// The check that `probe` is sent for.
fn get_probed_check(probe: Probe) -> &'static Check {
    match probe {
        Probe::OwnToken | Probe::Owner => &VALID_TOKEN,
        Probe::NoToken => &checks::MISSING_TOKEN,
        Probe::NoTokenLater => &checks::EVERY_REQUEST,
        Probe::MadeUpToken | Probe::EmptyToken => &checks::INVALID_TOKEN,
        Probe::TokenInQuery => &checks::QUERY_TOKEN,
        Probe::Expired => &checks::EXPIRED_TOKEN,
        Probe::OtherAudience | Probe::NoAudience => &checks::TOKEN_AUDIENCE,
        Probe::OtherIssuer => &checks::TOKEN_ISSUER,
        Probe::OtherKey | Probe::Unsigned => &checks::TOKEN_SIGNATURE,
        Probe::NoScope => &checks::INSUFFICIENT_SCOPE,
        Probe::ChallengedScope => &checks::SCOPE_SUFFICES,
        Probe::OriginEndpoint => &checks::ORIGIN_ENDPOINTS,
        Probe::UnregisteredRedirect => &checks::REDIRECT_URI,
        Probe::MadeUpCode => &checks::MADE_UP_CODE,
        Probe::UppercaseResource => &checks::UPPERCASE_RESOURCE,
        Probe::SupersededRefreshToken => &checks::REFRESH_ROTATION,
        Probe::OthersSession => &checks::SESSION_ISOLATION,
        Probe::OthersTask => &checks::TASK_ISOLATION,
        Probe::OthersState => &checks::STATE_ISOLATION,
        Probe::OthersView => &checks::PUBLIC_CACHE,
    }
}

fn is_served(exchange: &AnnotatedExchange<'_>) -> bool {
    exchange.head.is_success() && exchange.parse_reply().get("error").is_none()
}
