//! Cases that wait for responses, or for their absence, on a shared connection.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value, json};

use super::operation::Operation;
use super::pipelined::build_step;
use super::{
    CaseGenerator, CaseId, CaseKind, build_notification_step, build_request_step, escape_step,
};
use crate::generate::messages::MessageGenerator;
use crate::protocol::{Role, Transport, json, method};
use crate::schema_gen::Choices;
use crate::schema_gen::{Values, text};
use crate::vector::Step;

/// The number of tools that are covered in order before selection becomes random.
const MAX_SWEPT_TOOLS: usize = 12;

impl CaseGenerator {
    /// Returns the write step that case `id` sends before its reads, if it has one.
    ///
    /// The written state may persist across processes, which makes the write appear irrelevant to a
    /// failure.
    pub(crate) fn find_write_step(&self, id: CaseId) -> Option<Step> {
        let index = usize::try_from(id.number)
            .ok()?
            .checked_sub(1)
            .filter(|_| id.kind == CaseKind::Stateful)?;
        let write_tool = self.write_tools().nth(index)?;
        Some(build_literal_step(write_tool, write_tool.fullest_params()))
    }

    /// Generates a stateful case. Case 0 calls every read tool; each of the next does so after one
    /// write.
    pub(super) fn generate_stateful_steps(
        &self,
        id: CaseId,
        choices: &mut Choices,
        answers: &mut Map<String, Value>,
    ) -> Vec<Step> {
        let write_count = self.write_tools().count() as u64;
        let Some(number) = id.number.checked_sub(write_count + write_count.min(1)) else {
            let read_tools = self
                .operations
                .tools()
                .iter()
                .filter(|tool| tool.is_likely_read_only());
            let reads = read_tools
                .take(MAX_SWEPT_TOOLS)
                .map(|tool| build_literal_step(tool, tool.simplest_params()));
            return self.find_write_step(id).into_iter().chain(reads).collect();
        };
        let steps = match number % 5 {
            0 => self.generate_pagination_steps(number / 5, choices),
            1 if self.revision.is_stateless() => self.generate_retry_steps(number / 5, choices),
            1 => self.generate_declined_input_steps(choices, answers),
            2 => self.generate_chained_steps(choices),
            3 if number < 5 => Some(self.build_repeated_method_steps()),
            _ => None,
        };
        steps.unwrap_or_else(|| self.generate_repeated_steps(choices))
    }

    /// Generates a cancellation case. The first cases cancel each tool in order, shortly after the
    /// call.
    pub(super) fn generate_cancellation_steps(
        &self,
        number: u64,
        choices: &mut Choices,
    ) -> Vec<Step> {
        let tools = self.operations.tools();
        let swept = tools
            .get(number as usize)
            .filter(|_| number < MAX_SWEPT_TOOLS as u64);
        let operation = self.operations.pick_request(choices);
        let mut steps = match (swept, choices.below(4)) {
            (Some(tool), _) => self.generate_cancelled_call(
                build_literal_step(tool, tool.simplest_params()),
                &mut Choices::from_bytes(&[]),
            ),
            (None, 0) if self.revision.is_stateless() => self.generate_subscription_steps(choices),
            (None, 0 | 1) => self.generate_cancelled_call(
                build_literal_step(operation, operation.generate_valid_params(choices)),
                choices,
            ),
            (None, _) => vec![escape_step(self.generate_damaged_step(
                operation,
                choices.word() >> 32,
                choices,
            ))],
        };
        steps.retain(|step| self.preserves_era(step));
        steps.push(self.build_probe_step());
        steps
    }

    fn write_tools(&self) -> impl Iterator<Item = &Operation> {
        self.operations
            .tools()
            .iter()
            .filter(|tool| !tool.is_likely_read_only())
    }

    /// Generates requests that reuse a cursor, pass it to another list, or modify it.
    fn generate_pagination_steps(&self, index: u64, choices: &mut Choices) -> Option<Vec<Step>> {
        let is_list = |name: &&str| {
            method::find_in_any_revision(name).is_some_and(|method| method.list.is_some())
        };
        let lists: Vec<_> = self
            .operations
            .requests()
            .iter()
            .map(|operation| operation.method)
            .filter(is_list)
            .collect();
        let list = lists[(index as usize).checked_rem(lists.len())?];
        let first = with_capture(
            build_request_step(list, Value::Null),
            "cursor",
            "/result/nextCursor",
        );
        let page = |list, cursor: &str| build_request_step(list, json!({"cursor": cursor}));
        let next = |choices: &mut Choices| match choices.below(3) {
            0 => page(list, "${cursor}"),
            1 => with_capture(page(list, "${cursor}"), "cursor", "/result/nextCursor"),
            _ => page(
                list,
                choices.one_of(["${cursor}=", "${cursor}0", " ${cursor}"]),
            ),
        };
        let mut steps = vec![first];
        steps.extend(
            lists
                .iter()
                .map(|&other_list| page(other_list, "${cursor}")),
        );
        steps.extend((0..1 + choices.below(3)).map(|_| next(choices)));
        Some(steps)
    }

    /// Generates `input_required` retries. `index` 0 covers every tool with the simplest retries,
    /// because few stateful cases run against a server with a slow tool.
    fn generate_retry_steps(&self, index: u64, choices: &mut Choices) -> Option<Vec<Step>> {
        let tools = self.operations.tools();
        let Some(index) = index.checked_sub(1) else {
            let simplest_retries =
                |tool| generate_tool_retries(tool, &mut Choices::from_bytes(&[]));
            let swept = tools
                .iter()
                .take(MAX_SWEPT_TOOLS)
                .filter_map(simplest_retries);
            return swept.reduce(|earlier, later| [earlier, later].concat());
        };
        generate_tool_retries(
            tools.get((index as usize).checked_rem(tools.len())?)?,
            choices,
        )
    }

    /// Generates a tool call whose sampling and elicitation requests get non-default `answers`.
    fn generate_declined_input_steps(
        &self,
        choices: &mut Choices,
        answers: &mut Map<String, Value>,
    ) -> Option<Vec<Step>> {
        let tool = choices.pick(self.operations.tools())?;
        let sampled = MessageGenerator::for_sender(Role::Client, self.revision)
            .results("sampling/createMessage")?
            .valid(choices)?;
        answers.insert("sampling/createMessage".to_owned(), sampled);
        answers.insert(
            "elicitation/create".to_owned(),
            json!({"action": choices.one_of(["cancel", "decline"])}),
        );
        Some(vec![build_literal_step(tool, tool.simplest_params())])
    }

    /// Generates a tool call, then a request that takes part of its result or arguments as an
    /// argument.
    fn generate_chained_steps(&self, choices: &mut Choices) -> Option<Vec<Step>> {
        let (source, sink) = (
            choices.pick(self.operations.tools())?,
            self.operations.pick_request(choices),
        );
        let source_params = if choices.one_in(2) {
            source.fullest_params()
        } else {
            source.generate_valid_params(choices)
        };
        let mut first = build_literal_step(source, source_params);
        let mut second = build_literal_step(sink, sink.fullest_params());
        let params = second.request.as_mut()?.get_mut("params")?;
        let mut targets = collect_leaves(params, "");
        targets.retain(|(pointer, _)| pointer == "/uri" || pointer.starts_with("/argument"));
        let (target_pointer, default_value) = choices.pick(&targets)?.clone();
        let sample_output =
            Values::new(&source.definition["outputSchema"]).and_then(|output| output.fullest());
        let mut candidates = collect_leaves(
            &sample_output.unwrap_or_default(),
            "/result/structuredContent",
        );
        candidates.extend(
            ["text", "uri"].map(|member| (format!("/result/content/0/{member}"), json!(""))),
        );
        candidates.extend(collect_leaves(
            &first.request.as_ref()?["params"]["arguments"],
            "",
        ));
        candidates.retain(|(_, value)| {
            value.is_string() == default_value.is_string() && !value.is_null()
        });
        let same_name_candidate = candidates
            .iter()
            .find(|(pointer, _)| pointer.rsplit('/').next() == target_pointer.rsplit('/').next());
        let (origin, value) = same_name_candidate
            .filter(|_| !choices.one_in(3))
            .or_else(|| choices.pick(&candidates))?;
        *params.pointer_mut(&target_pointer)? = if origin.starts_with("/result/") {
            first = with_capture(first, "earlier", origin);
            "${earlier}".into()
        } else {
            value.clone()
        };
        Some(vec![first, second])
    }

    /// Calls each non-tool method three times, because redundant operations expose state-tracking
    /// bugs.
    fn build_repeated_method_steps(&self) -> Vec<Step> {
        let mut seen = HashSet::new();
        let others = &self.operations.requests()[self.operations.tools().len()..];
        let first_per_method = others
            .iter()
            .filter(|operation| seen.insert(operation.method));
        let steps = first_per_method
            .map(|operation| build_literal_step(operation, operation.simplest_params()));
        steps
            .filter(|step| self.preserves_era(step))
            .flat_map(|step| vec![step; 3])
            .collect()
    }

    /// Generates a random sequence over up to three related requests, such as subscribe,
    /// unsubscribe, unsubscribe.
    fn generate_repeated_steps(&self, choices: &mut Choices) -> Vec<Step> {
        let requests = self.operations.requests();
        let method_prefix = |operation: &Operation| operation.method.split('/').next();
        let first = self.operations.pick_request(choices);
        let related: Vec<_> = requests
            .iter()
            .filter(|operation| method_prefix(operation) == method_prefix(first))
            .collect();
        let mut pool = vec![build_literal_step(first, first.fullest_params())];
        for _ in 0..2 {
            pool.extend(
                choices
                    .pick(&related)
                    .map(|operation| build_literal_step(operation, operation.simplest_params())),
            );
        }
        pool.retain(|step| self.preserves_era(step));
        (0..3 + choices.below(4))
            .filter_map(|_| choices.pick(&pool).cloned())
            .collect()
    }

    /// Generates steps that cancel or disconnect `call` while it runs, twice, or after it
    /// completes.
    fn generate_cancelled_call(&self, call: Step, choices: &mut Choices) -> Vec<Step> {
        let name = || Some("call".to_owned());
        let call = Step {
            name: name(),
            ..call
        };
        let cancel = Step {
            cancel: name(),
            ..Step::default()
        };
        let pause = Step {
            pause: Some(choices.one_of([20, 5, 60])),
            ..Step::default()
        };
        match choices.below(6) {
            0 | 1 => vec![call, pause, cancel],
            2 => vec![call, pause.clone(), cancel.clone(), pause, cancel],
            3 if self.transport != Transport::Stdio => vec![
                call,
                pause,
                Step {
                    disconnect: name(),
                    ..Step::default()
                },
            ],
            3 => vec![
                call,
                pause,
                build_notification_step(
                    "notifications/cancelled",
                    json!({"requestId": "${call/id}", "reason": text::EDGE_CASE_STRINGS[..8].concat()}),
                ),
            ],
            _ => vec![
                call,
                Step {
                    await_step: name(),
                    ..Step::default()
                },
                build_notification_step(
                    "notifications/cancelled",
                    json!({"requestId": "${call/id}"}),
                ),
            ],
        }
    }

    /// Generates a subscription and a request that is sent while it is open.
    fn generate_subscription_steps(&self, choices: &mut Choices) -> Vec<Step> {
        let listen = Operation::from_method(self.revision, "subscriptions/listen", None);
        let params = if choices.one_in(4) {
            listen.generate_invalid_params(choices)
        } else {
            listen.generate_valid_params(choices)
        };
        let concurrent_operation = self.operations.pick_request(choices);
        let name = Some("stream".to_owned());
        vec![
            Step {
                name,
                ..build_literal_step(&listen, params)
            },
            build_literal_step(
                concurrent_operation,
                concurrent_operation.generate_valid_params(choices),
            ),
        ]
    }
}

/// Generates a call that may require input, then retries that are valid, duplicated, incomplete or
/// forged.
fn generate_tool_retries(tool: &Operation, choices: &mut Choices) -> Option<Vec<Step>> {
    let call = Step {
        follow: Some(false),
        ..build_literal_step(tool, tool.simplest_params())
    };
    let mut steps = vec![with_capture(call.clone(), "state", "/result/requestState")];
    for _ in 0..2 + choices.below(2) {
        let mut retry = call.clone();
        let params = retry.request.as_mut()?.get_mut("params")?;
        params["inputResponses"] = match choices.below(5) {
            3 => json!({}),
            4 => json!({"unasked": {"action": "decline"}}),
            _ => "${inputResponses}".into(),
        };
        let state = choices.one_of([Some("${state}"), Some("${state}"), Some("${state}a"), None]);
        params
            .as_object_mut()?
            .extend(state.map(|state| ("requestState".to_owned(), state.into())));
        steps.push(retry);
    }
    Some(steps)
}

pub(super) fn build_literal_step(operation: &Operation, params: Value) -> Step {
    escape_step(build_step(operation, params))
}

fn with_capture(step: Step, name: &str, pointer: &str) -> Step {
    Step {
        capture: BTreeMap::from([(name.to_owned(), pointer.to_owned())]),
        ..step
    }
}

/// Each scalar with its JSON Pointer, which starts with `prefix`.
pub(super) fn collect_leaves(value: &Value, prefix: &str) -> Vec<(String, Value)> {
    match value {
        Value::Object(members) => (members.iter())
            .flat_map(|(key, member)| {
                collect_leaves(
                    member,
                    &format!("{prefix}/{}", json::escape_pointer_token(key)),
                )
            })
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| collect_leaves(item, &format!("{prefix}/{index}")))
            .collect(),
        scalar => vec![(prefix.to_owned(), scalar.clone())],
    }
}
