//! Generates the cases for a client in one revision, and converts them to vectors.

use anyhow::Result;
use serde_json::{Value, json};

use crate::generate::replies::{MethodReply, Replies, ReplyGenerator};
use crate::judge::rules::client::launch::{Expect, REFUSAL, Reaction};
use crate::judge::rules::client::{LEGAL_MESSAGES, SURVIVES};
use crate::protocol::{Transport, code};
use crate::run::client::{ClientRunner, SupportedRevision, Termination, find_built_in_vector};
use crate::schema_gen::Choices;
use crate::util::text::join_display;
use crate::vector::client::{Action, ClientVector, Reply};

/// The methods that a step-driven client can be instructed to call.
const STEP_METHODS: [&str; 5] = [
    "tools/call",
    "tools/list",
    "resources/read",
    "prompts/get",
    "prompts/list",
];
const STEPS_PER_LAUNCH: usize = 12;

pub(super) struct ClientCaseGenerator {
    /// Its launch results are the controls.
    pub supported: SupportedRevision,
    transport: Transport,
    /// The methods requested in the baseline launch after the initial request.
    methods: Vec<&'static str>,
    supports_steps: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub mode: GenerationMode,
    pub replies: Replies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GenerationMode {
    /// Valid responses. The client must complete everything that it completes in the baseline
    /// launch.
    Valid,
    /// Arbitrary responses. The client may fail, but must not crash or hang.
    Arbitrary,
    /// Like `Arbitrary`, with many requests per launch, for a client that continues after errors.
    Steps,
}

impl ClientCaseGenerator {
    /// Determines how the client exits after an error, and whether it supports steps.
    pub(super) async fn new(
        runner: &ClientRunner,
        mut supported: SupportedRevision,
    ) -> Result<Self> {
        let revision = supported.revision;
        let baseline = supported.launch_results.first();
        let methods = STEP_METHODS
            .into_iter()
            .filter(|method| {
                baseline.is_some_and(|baseline| baseline.client_state.methods.contains(*method))
            })
            .collect();
        let has_report = baseline.is_some_and(|baseline| baseline.has_report());
        supported.launch_results.push(
            runner
                .launch(find_built_in_vector(REFUSAL)?, revision)
                .await?,
        );
        let mut case_generator = Self {
            supported,
            transport: runner.transport,
            methods,
            supports_steps: false,
        };
        if has_report {
            let build_error_turn = |on: &str| MethodReply {
                on: on.to_owned(),
                send: vec![Action::Error(
                    json!({"code": code::INTERNAL_ERROR, "message": "Internal error"}),
                )],
            };
            let replies = Replies {
                forms: Vec::new(),
                turns: STEP_METHODS.map(build_error_turn).into(),
            };
            let result = runner
                .launch(
                    &case_generator.build_vector(&Case {
                        mode: GenerationMode::Steps,
                        replies,
                    }),
                    revision,
                )
                .await?;
            let has_finished =
                matches!(result.termination, Termination::Exited(exit) if exit.code == Some(0));
            case_generator.supports_steps = has_finished
                && STEP_METHODS
                    .iter()
                    .all(|method| result.client_state.methods.contains(*method));
        }
        Ok(case_generator)
    }

    pub(super) fn generate_case(&self, choices: &mut Choices) -> Case {
        let generator = self.reply_generator();
        let initial_method = if self.supported.revision.is_stateless() {
            "server/discover"
        } else {
            "initialize"
        };
        let (mode, requests) = match choices.below(8) {
            0 | 1 => {
                return Case {
                    mode: GenerationMode::Valid,
                    replies: generator.generate_valid(choices),
                };
            }
            2 => (GenerationMode::Arbitrary, vec![initial_method]),
            _ if self.supports_steps => (
                GenerationMode::Steps,
                (0..STEPS_PER_LAUNCH)
                    .map(|_| choices.one_of(STEP_METHODS))
                    .collect(),
            ),
            // One request per launch, since the first response that the client rejects ends the
            // launch.
            _ => (
                GenerationMode::Arbitrary,
                vec![
                    choices
                        .pick(&self.methods)
                        .copied()
                        .unwrap_or(initial_method),
                ],
            ),
        };
        Case {
            mode,
            replies: generator.generate_arbitrary(requests.into_iter(), choices),
        }
    }

    /// Parses the shrunk case. Returns `None` if it is not a valid case for `mode`.
    pub(super) fn parse_shrunk_case(&self, mode: GenerationMode, shrunk: &Value) -> Option<Case> {
        let replies: Replies = serde_json::from_value(shrunk.clone()).ok()?;
        let is_valid = match mode {
            GenerationMode::Valid => self.reply_generator().is_valid(&replies),
            GenerationMode::Arbitrary => replies.answers_all(),
            GenerationMode::Steps => {
                replies.answers_all()
                    && replies
                        .turns
                        .iter()
                        .all(|turn| STEP_METHODS.contains(&turn.on.as_str()))
            }
        };
        is_valid.then_some(Case { mode, replies })
    }

    pub(super) fn build_vector(&self, Case { mode, replies }: &Case) -> ClientVector {
        let expect = match mode {
            GenerationMode::Valid => Expect {
                otherwise: Some("did not get through legal replies".to_owned()),
                ..Expect::new(Reaction::Accepts, LEGAL_MESSAGES.id)
            },
            GenerationMode::Arbitrary => Expect::new(Reaction::Survives, SURVIVES.id),
            GenerationMode::Steps => Expect::new(Reaction::Finishes, SURVIVES.id),
        };
        let reply = |turn: &MethodReply| Reply {
            on: turn.on.as_str().into(),
            once: true,
            send: turn.send.clone(),
            expect: Vec::new(),
        };
        let steps = replies
            .turns
            .iter()
            .enumerate()
            .map(|(index, turn)| build_step(&turn.on, index));
        ClientVector {
            name: "generated".to_owned(),
            revisions: vec![self.supported.revision.into()],
            transports: vec![self.transport],
            context: (*mode == GenerationMode::Steps)
                .then(|| ("steps".to_owned(), steps.collect()))
                .into_iter()
                .collect(),
            forms: replies.forms.clone(),
            replies: replies.turns.iter().map(reply).collect(),
            expect: vec![expect],
            ..ClientVector::default()
        }
    }

    /// Builds the vector of a finding. For valid responses, the cause lists the features that they
    /// use.
    pub(super) fn build_finding_vector(&self, case: &Case) -> ClientVector {
        let mut vector = self.build_vector(case);
        for expect in vector
            .expect
            .iter_mut()
            .filter(|_| case.mode == GenerationMode::Valid)
        {
            expect.cause = Some(join_display(case.replies.feature_names(), " + "));
        }
        vector
    }

    fn reply_generator(&self) -> ReplyGenerator<'_> {
        ReplyGenerator {
            revision: self.supported.revision,
            transport: self.transport,
            methods: &self.methods,
        }
    }
}

fn build_step(method: &str, index: usize) -> Value {
    let params = match method {
        "tools/call" => json!({"name": "add_numbers", "arguments": {"a": 5, "b": 3}}),
        // A distinct URI per step, so that no response comes from a cache.
        "resources/read" => json!({"uri": format!("test://note/{index}")}),
        "prompts/get" => json!({"name": "test_prompt"}),
        _ => json!({}),
    };
    json!({"method": method, "params": params})
}
