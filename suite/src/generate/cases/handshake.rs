//! Cases for a new connection: handshakes in and out of order, and both eras mixed.

use serde_json::{Value, json};

use super::operation::Operation;
use super::{CaseGenerator, build_message_step, build_notification_step, escape_step};
use crate::protocol::{Era, Revision, Transport, jsonrpc, meta};
use crate::schema_gen::Choices;
use crate::schema_gen::text;
use crate::vector::{HttpCall, Step};

#[derive(Clone, Copy)]
enum HandshakeAction {
    Initialize,
    /// With a random version, capabilities and name, or with invalid params.
    FuzzedInitialize,
    Initialized,
    /// A request of the handshake era.
    HandshakeRequest,
    /// A request of the stateless era.
    Stateless,
    /// A stateless request with a random, possibly unknown, version.
    FuzzedStateless,
    Discover,
    /// A response that matches no request.
    UnmatchedResponse,
    /// Over HTTP, ends the session.
    Delete,
}

use HandshakeAction::{
    Delete, Discover, FuzzedInitialize, FuzzedStateless, HandshakeRequest, Initialize, Initialized,
    Stateless, UnmatchedResponse,
};

/// Starting a process is expensive, so the first cases use these fixed sequences.
const FIXED_SEQUENCES: [&[HandshakeAction]; 7] = [
    &[
        Initialized,
        HandshakeRequest,
        Initialize,
        HandshakeRequest,
        Initialized,
        Initialized,
        HandshakeRequest,
    ],
    &[
        FuzzedInitialize,
        Initialized,
        HandshakeRequest,
        FuzzedInitialize,
        HandshakeRequest,
    ],
    &[
        Stateless,
        FuzzedStateless,
        Initialize,
        Stateless,
        Initialized,
        HandshakeRequest,
    ],
    &[
        Initialize,
        Initialize,
        Initialized,
        Stateless,
        HandshakeRequest,
        Delete,
        HandshakeRequest,
    ],
    &[Discover, UnmatchedResponse, Stateless],
    &[
        FuzzedStateless,
        FuzzedStateless,
        Stateless,
        HandshakeRequest,
        Stateless,
    ],
    &[
        FuzzedInitialize,
        FuzzedInitialize,
        FuzzedInitialize,
        Initialized,
        HandshakeRequest,
    ],
];

impl CaseGenerator {
    pub(super) fn generate_handshake_steps(&self, number: u64, choices: &mut Choices) -> Vec<Step> {
        // The two eras start at different sequences, so that a short run covers more of them.
        let start = if self.revision.is_stateless() { 2 } else { 0 };
        let actions = match number < FIXED_SEQUENCES.len() as u64 {
            true => FIXED_SEQUENCES[(start + number as usize) % FIXED_SEQUENCES.len()].to_vec(),
            false => (0..3 + choices.below(6))
                .map(|_| {
                    choices.one_of([
                        Initialize,
                        FuzzedInitialize,
                        FuzzedInitialize,
                        Initialized,
                        HandshakeRequest,
                        Stateless,
                        FuzzedStateless,
                        Discover,
                        UnmatchedResponse,
                        Delete,
                    ])
                })
                .collect(),
        };
        let steps = actions
            .into_iter()
            .zip(1..)
            .filter_map(|(action, id)| self.build_handshake_step(action, id, choices));
        steps.map(escape_step).collect()
    }

    fn build_handshake_step(
        &self,
        action: HandshakeAction,
        id: u64,
        choices: &mut Choices,
    ) -> Option<Step> {
        let revision_for_era = |era: Era| {
            if self.revision.era() == era {
                self.revision
            } else {
                era.newest()
            }
        };
        let initialize = || {
            Operation::from_method(
                revision_for_era(Era::Handshake),
                "initialize",
                Some(json!({})),
            )
        };
        let operation = self.operations.pick_request(choices);
        let with_meta = |meta: Option<Value>| {
            let mut params = operation.simplest_params();
            params.as_object_mut()?.shift_remove("_meta");
            params
                .as_object_mut()?
                .extend(meta.map(|meta| ("_meta".to_owned(), meta)));
            Some((operation.method, params))
        };
        let mut stateless = Value::from(meta::build_request_meta(
            revision_for_era(Era::Stateless),
            json!({}),
        ));
        let (method, params) = match action {
            Initialized => {
                return Some(build_notification_step(
                    "notifications/initialized",
                    Value::Null,
                ));
            }
            Delete if self.transport == Transport::Stdio => return None,
            Delete => {
                return Some(Step {
                    http: Some(HttpCall::Delete),
                    ..Step::default()
                });
            }
            Initialize => ("initialize", initialize().simplest_params()),
            FuzzedInitialize if choices.one_in(4) => {
                ("initialize", initialize().generate_invalid_params(choices))
            }
            FuzzedInitialize => {
                let mut params = initialize().generate_valid_params(choices);
                params["protocolVersion"] = generate_version(choices).into();
                ("initialize", params)
            }
            UnmatchedResponse => {
                return Some(build_message_step(jsonrpc::build_result(
                    &id.into(),
                    json!({}),
                )));
            }
            Discover => ("server/discover", json!({"_meta": stateless})),
            HandshakeRequest => with_meta(None)?,
            Stateless => with_meta(Some(stateless))?,
            FuzzedStateless => {
                stateless[meta::PROTOCOL_VERSION] = generate_version(choices).into();
                with_meta(Some(stateless))?
            }
        };
        Some(build_message_step(jsonrpc::build_request(
            id, method, params,
        )))
    }
}

fn generate_version(choices: &mut Choices) -> String {
    match choices.below(4) {
        0 | 1 => choices.one_of(Revision::ALL).date().to_owned(),
        2 => choices
            .one_of([
                "1999-01-01",
                "9999-12-31",
                "2025-11-25 ",
                "2025-13-45",
                "1.0",
            ])
            .to_owned(),
        _ => text::generate_string(choices).chars().take(300).collect(),
    }
}
