//! Judges a client's OAuth flow from the observations of a scenario's mock servers.

mod authorization;
pub(super) mod checks;
mod discovery;
mod goals;
mod token;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use url::Url;

use self::goals::{GoalOutcome, GoalTracker};
use super::annotation::{AnnotatedExchange, AnnotatedRule};
use crate::judge::{Check, Context, Finding};
use crate::protocol::Revision;
use crate::protocol::oauth::{self, Challenge, Form, Scopes, Step};
use crate::transcript::auth::{Milestone, Note, RequestObservation, ScenarioInfo};
use crate::transcript::{Event, EventKind};

#[derive(Default)]
pub(super) struct ClientAuthRule {
    /// A launch may have several connections, but its events are not interleaved with those of
    /// another launch.
    current: Option<(Revision, Flow)>,
    revision_states: HashMap<Revision, RevisionState>,
}

/// Authorization is optional, so an incomplete flow is a finding only if the client attempts a
/// login in some scenario, and a correctly aborted flow is a pass only if the client completes one
/// in some scenario.
#[derive(Default)]
struct RevisionState {
    has_attempted_login: bool,
    has_succeeded: bool,
    /// The client has used credentials from its context. Until then, it may not support them.
    reads_context: bool,
    unused_credentials: Vec<Finding>,
    deferred_findings: Vec<Finding>,
    deferred_verdicts: Vec<(&'static Check, Option<Finding>)>,
}

/// The state of one launch of the client.
#[derive(Default)]
struct Flow {
    goal_trackers: Vec<GoalTracker>,
    /// The client has violated a goal, so its later requests are not judged.
    has_violated_goal: bool,
    /// The client id that the scenario provisioned.
    provisioned_client_id: Option<String>,
    challenge: Challenge,
    /// The scopes that a 403 has named since the last authorization.
    required_scopes: Option<Scopes>,
    /// The paths from which it has requested metadata.
    requested_paths: Vec<String>,
    resource_metadata: Value,
    server_metadata: Value,
    registrations: HashMap<String, Registration>,
    first_issuer: Option<String>,
    /// The scopes of its last authorization request.
    requested_scopes: Option<Scopes>,
    /// The `error_description` of an error response whose `iss` is not the issuer.
    forged_error: Option<String>,
    issued_tokens: HashSet<String>,
    /// When its token was first accepted, if no token has been rejected since.
    token_accepted_at: Option<u64>,
}

struct Registration {
    origin: String,
    answer: Value,
}

impl AnnotatedRule for ClientAuthRule {
    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &AnnotatedExchange<'_>) {
        let Some(Note::Sighting(observation)) = &exchange.note else {
            return;
        };
        self.with_current_flow(context, |context, flow, state| {
            let reached = flow.detect_milestones(observation.step, exchange);
            state.has_attempted_login |= observation.step != Step::Resource;
            state.has_succeeded |= reached.contains(&Milestone::Served);
            state.reads_context |= flow.uses_provisioned_client_id(observation, exchange);
            flow.advance_goals(context, state, &reached, exchange);
            if !flow.has_violated_goal {
                flow.judge_step(context, observation, exchange);
            }
        });
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>, note: Option<&Note>) {
        match (note, &event.kind) {
            (Some(Note::Scenario(scenario)), _) => {
                self.current = Some((scenario.revision, Flow::new(scenario)))
            }
            (_, EventKind::Stderr { text }) => {
                self.with_current_flow(context, |context, flow, _| flow.judge_output(context, text))
            }
            (_, EventKind::Close) => {
                self.with_current_flow(context, |context, flow, state| {
                    state.finish_goals(context, &flow.goal_trackers)
                });
                self.current = None;
            }
            _ => {}
        }
    }
}

impl ClientAuthRule {
    /// Runs `action` on the current launch, with `context.revision` set to its scenario's revision.
    fn with_current_flow(
        &mut self,
        context: &mut Context<'_>,
        action: impl FnOnce(&mut Context<'_>, &mut Flow, &mut RevisionState),
    ) {
        if let Some((revision, flow)) = &mut self.current {
            let saved_revision = std::mem::replace(&mut context.revision, *revision);
            action(
                context,
                flow,
                self.revision_states.entry(*revision).or_default(),
            );
            context.revision = saved_revision;
        }
    }
}

impl RevisionState {
    fn finish_goals(&mut self, context: &mut Context<'_>, unfinished: &[GoalTracker]) {
        for tracker in unfinished {
            match tracker.finish() {
                Some(GoalOutcome::Missed(finding)) if needs_context(&finding) => {
                    self.unused_credentials.push(finding)
                }
                Some(GoalOutcome::Missed(finding)) if !tracker.goal.contrast => {
                    self.deferred_findings.push(finding)
                }
                Some(GoalOutcome::Missed(finding)) => {
                    self.deferred_verdicts.push((tracker.check, Some(finding)))
                }
                Some(GoalOutcome::Met) => self.deferred_verdicts.push((tracker.check, None)),
                None => {}
            }
        }
        if self.reads_context {
            self.deferred_findings.append(&mut self.unused_credentials);
        }
        if self.has_attempted_login {
            self.deferred_findings
                .drain(..)
                .for_each(|finding| context.report(finding));
        }
        if self.has_succeeded {
            self.deferred_verdicts
                .drain(..)
                .for_each(|(check, finding)| context.judge(check, finding));
        }
    }
}

impl Flow {
    fn new(scenario: &ScenarioInfo) -> Self {
        Self {
            goal_trackers: scenario
                .goals
                .iter()
                .filter_map(GoalTracker::from_goal)
                .collect(),
            provisioned_client_id: scenario.client_id.clone(),
            ..Self::default()
        }
    }

    fn detect_milestones(
        &mut self,
        step: Step,
        exchange: &AnnotatedExchange<'_>,
    ) -> Vec<Milestone> {
        let has_token = oauth::parse_authorization(&exchange.request.headers).is_some();
        let requires_nonce = exchange.head.headers.get(oauth::DPOP_NONCE).is_some();
        match (step, exchange.head.status) {
            _ if requires_nonce => vec![Milestone::NonceDemanded],
            (Step::Resource, 401) if has_token => vec![Milestone::Refused],
            (Step::Resource, 401) => vec![Milestone::Challenged],
            (Step::Resource, 403) => vec![Milestone::Forbidden],
            (Step::Resource, 200..300) if has_token => vec![Milestone::Served],
            (Step::ResourceMetadata, 200) => vec![Milestone::ResourceMetadata],
            (Step::ServerMetadata, 200) => vec![Milestone::ServerMetadata],
            (Step::Registration, _) => vec![Milestone::Registration],
            (Step::Authorization, _) => {
                let origin = get_origin(exchange);
                let has_issuer_changed =
                    *self.first_issuer.get_or_insert_with(|| origin.clone()) != origin;
                [Milestone::Authorization]
                    .into_iter()
                    .chain(has_issuer_changed.then_some(Milestone::AuthorizationElsewhere))
                    .collect()
            }
            (Step::Token, 200) if exchange.parse_reply().get("issued_token_type").is_none() => {
                vec![Milestone::TokenRequest, Milestone::TokenIssued]
            }
            (Step::Token, _) => vec![Milestone::TokenRequest],
            _ => Vec::new(),
        }
    }

    fn uses_provisioned_client_id(
        &self,
        observation: &RequestObservation,
        exchange: &AnnotatedExchange<'_>,
    ) -> bool {
        self.provisioned_client_id
            .as_deref()
            .is_some_and(|provisioned| {
                observation
                    .client
                    .as_ref()
                    .is_some_and(|(id, _)| id == provisioned)
                    || Form::from_request(exchange.request).get("client_id") == Some(provisioned)
            })
    }

    fn advance_goals(
        &mut self,
        context: &mut Context<'_>,
        state: &mut RevisionState,
        reached: &[Milestone],
        exchange: &AnnotatedExchange<'_>,
    ) {
        self.goal_trackers.retain_mut(|tracker| {
            match tracker.advance(reached, exchange.events) {
                None => return true,
                Some(GoalOutcome::Met) => context.pass(tracker.check),
                Some(GoalOutcome::Missed(finding)) => {
                    self.has_violated_goal = true;
                    match needs_context(&finding) {
                        true => state.unused_credentials.push(finding),
                        false => context.report(finding),
                    }
                }
            }
            false
        });
        if self.has_violated_goal {
            self.goal_trackers.clear();
        }
    }

    fn judge_step(
        &mut self,
        context: &mut Context<'_>,
        observation: &RequestObservation,
        exchange: &AnnotatedExchange<'_>,
    ) {
        match observation.step {
            Step::Resource => self.judge_resource_request(context, observation, exchange),
            Step::ResourceMetadata => self.judge_resource_metadata_lookup(context, exchange),
            Step::ServerMetadata => self.judge_server_metadata_lookup(context, exchange),
            Step::Registration => self.judge_registration(context, exchange),
            Step::Authorization => self.judge_authorization_request(context, exchange),
            Step::Token => self.judge_token_request(context, observation, exchange),
            Step::Keys => {}
        }
    }
}

fn needs_context(finding: &Finding) -> bool {
    finding.check.id == checks::PRE_REGISTRATION.id
}

fn get_origin(exchange: &AnnotatedExchange<'_>) -> String {
    Url::parse(&exchange.request.url)
        .map(|url| url.origin().ascii_serialization())
        .unwrap_or_default()
}

fn parse_endpoint(context: &Context<'_>) -> Option<Url> {
    context.connection.opening.endpoint.as_ref()?.parse().ok()
}

/// Passes `check` if `is_met`, and otherwise reports `cause` and `message`.
fn judge_condition(
    context: &mut Context<'_>,
    check: &'static Check,
    is_met: bool,
    cause: &str,
    message: impl Into<String>,
) {
    context.judge(
        check,
        (!is_met).then(|| Finding::new(check, cause, message)),
    );
}
