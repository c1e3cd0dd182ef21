//! Converts a server vector into a mock server that plays back its responses.

use serde_json::{Map, Value, json};

use super::{Action, ClientVector, MockServerConfig, Reply};
use crate::judge::expectation::NO_RESPONSE;
use crate::judge::mask;
use crate::protocol::{Era, Revision, Revisions, code, meta, method};
use crate::vector::response::generate_example;
use crate::vector::{InterleavedMessage, Scope, Step, Vector, template};

/// The members of `params`, besides the name parameter, that distinguish requests.
const DISTINGUISHING_MEMBERS: [&str; 3] = ["cursor", "requestState", "arguments"];
const PROGRESS_TOKEN_TEMPLATE: &str = "${request/params/_meta/progressToken}";

impl ClientVector {
    /// Builds a mock server that answers each request of `vector` with its expected response.
    /// Repeated requests are answered in order; a request with unrecorded arguments matches
    /// regardless of them.
    pub fn from_recording(vector: &Vector) -> Self {
        let mut playback = Self {
            name: vector.name.clone(),
            about: vector.about.clone(),
            revisions: vector.revisions.clone(),
            context: Map::from_iter([("toolCalls".to_owned(), collect_tool_calls(vector))]),
            ..Self::default()
        };
        let Some(recorded) = &vector.recorded else {
            return Self {
                replies: build_replies(vector, None),
                ..playback
            };
        };
        for era in Era::ALL {
            let revision = if recorded.revision.era() == era {
                recorded.revision
            } else {
                era.newest()
            };
            playback
                .replies
                .extend(build_replies(&vector.to_revision(revision), Some(revision)));
        }
        // The default handler would synthesize a response.
        let unrecorded = method::METHODS.iter().filter(|method| method.may_require_input).map(|method| Reply {
            on: method.name.into(),
            send: vec![Action::Error(json!({"code": code::INVALID_PARAMS, "message": "The recording has no such request"}))],
            ..Reply::default()
        });
        playback.replies.extend(unrecorded);
        playback.server = MockServerConfig {
            speaks: vec![Scope(Revisions::HANDSHAKE), Scope(Revisions::STATELESS)],
            capabilities: recorded.server.get("capabilities").map(template::literal),
            tools: Some(Vec::new()),
            resources: Some(Vec::new()),
            prompts: Some(Vec::new()),
            ..MockServerConfig::default()
        };
        playback
    }
}

/// One request and its response.
#[derive(Clone)]
struct RecordedExchange<'a> {
    reply: Reply,
    meanwhile: &'a [InterleavedMessage],
}

/// Collects the tool calls that a conformance client is told to make instead of its scenario's
/// call.
fn collect_tool_calls(vector: &Vector) -> Value {
    /// The context is passed in an environment variable.
    const MAX_CONTEXT_BYTES: usize = 64 << 10;
    let mut byte_count = 0;
    let steps = vector.steps.iter().filter(|step| step.tool().is_some());
    steps
        .filter_map(|step| template::fill(&step.request.as_ref()?["params"], &json!({})).ok())
        .map(|params| json!({"name": params["name"], "arguments": params.get("arguments").unwrap_or(&json!({}))}))
        .take_while(|call| {
            byte_count += call.to_string().len();
            byte_count <= MAX_CONTEXT_BYTES
        })
        .collect()
}

/// Builds the replies of `vector`. With a `revision`, they match only requests of its era.
fn build_replies(vector: &Vector, revision: Option<Revision>) -> Vec<Reply> {
    let (mut exchanges, mut variables) = (Vec::<RecordedExchange<'_>>::new(), json!({}));
    for step in &vector.steps {
        if let Some(reply) = build_reply(step, &mut variables) {
            if let Some(earlier) = exchanges
                .iter_mut()
                .rfind(|earlier| earlier.reply.on == reply.on)
            {
                earlier.reply.once = true;
            }
            exchanges.push(RecordedExchange {
                reply,
                meanwhile: &step.meanwhile,
            });
        } else if let Some((message, last)) = step
            .receive
            .as_ref()
            .and_then(generate_example)
            .zip(exchanges.last_mut())
        {
            let send = &mut last.reply.send;
            send.insert(send.len().saturating_sub(1), Action::Call(message));
        }
    }
    let fallbacks: Vec<_> = exchanges
        .iter()
        .filter_map(RecordedExchange::with_any_arguments)
        .collect();
    let all = exchanges.into_iter().chain(fallbacks);
    match revision {
        Some(revision) => all
            .flat_map(|exchange| exchange.into_replies(revision.era()))
            .collect(),
        None => all.map(|exchange| exchange.reply).collect(),
    }
}

fn build_reply(step: &Step, variables: &mut Value) -> Option<Reply> {
    let request = step.request.as_ref().or(step.message.as_ref())?;
    let name = request.as_str().or(request["method"].as_str())?;
    let name_parameter = method::find_in_any_revision(name).and_then(|known| known.name_parameter);
    let members = DISTINGUISHING_MEMBERS
        .into_iter()
        .chain(name_parameter)
        .filter_map(|member| {
            let member_pattern = match request["params"].get(member) {
                None if member == "arguments" => return None,
                None => json!({"$absent": true}),
                Some(value) => template::fill(value, variables)
                    .map_or(json!({"$any": true}), |value| json!({"$exactly": value})),
            };
            Some((member.to_owned(), member_pattern))
        });
    let on = json!({"method": name, "params": members.collect::<Map<_, _>>()});
    let expected = step.expect.as_ref()?.patterns().first()?;
    let response = build_response_template(step, generate_example(expected)?, variables);
    let send = match (response.get("result"), response.get("error")) {
        _ if expected == NO_RESPONSE => Vec::new(),
        (Some(result), _) => vec![Action::Result(result.clone())],
        (None, Some(error)) => {
            let mut complete_error = json!({"code": code::INTERNAL_ERROR, "message": "Error"});
            complete_error
                .as_object_mut()?
                .extend(error.as_object()?.clone());
            vec![Action::Error(complete_error)]
        }
        (None, None) => return None,
    };
    Some(Reply {
        on,
        send,
        ..Reply::default()
    })
}

/// Returns `response` as a template without variables, and adds the captures of `step` to
/// `variables`.
fn build_response_template(step: &Step, response: Value, variables: &mut Value) -> Value {
    let mut response = template::fill(&response, variables).unwrap_or(response);
    // Each page needs a unique cursor. A cursor that the recording never followed is removed.
    if let Some(page) = response
        .get_mut("result")
        .and_then(Value::as_object_mut)
        .filter(|page| page.contains_key("nextCursor"))
    {
        match step
            .capture
            .iter()
            .find(|(_, pointer)| *pointer == "/result/nextCursor")
        {
            Some((name, _)) => page.insert("nextCursor".to_owned(), name.as_str().into()),
            None => page.shift_remove("nextCursor"),
        };
    }
    for (name, pointer) in &step.capture {
        variables[name] = mask::resolve_pointer(&response, pointer).unwrap_or_default();
    }
    template::literal(&response)
}

impl RecordedExchange<'_> {
    fn with_any_arguments(&self) -> Option<Self> {
        let mut fallback = self.clone();
        fallback.reply.once = false;
        fallback.reply.on["params"]
            .as_object_mut()?
            .remove("arguments")?;
        Some(fallback)
    }

    /// Returns the replies that request input, report progress and respond in the manner of `era`,
    /// most specific first.
    fn into_replies(self, era: Era) -> Vec<Reply> {
        let Self {
            mut reply,
            meanwhile,
        } = self;
        let versioned_meta = json!({meta::PROTOCOL_VERSION: {"$any": true}});
        let call = |message: &InterleavedMessage| {
            template::literal(&if message.params.is_null() {
                json!({"method": message.method})
            } else {
                json!({"method": message.method, "params": message.params})
            })
        };
        let server_requests: Vec<_> = meanwhile
            .iter()
            .filter(|message| !message.is_notification())
            .map(call)
            .collect();
        let mut replies = Vec::new();
        match era {
            Era::Handshake => {
                reply.on["params"]["_meta"] = json!({"$not": versioned_meta});
                let calls =
                    server_requests
                        .into_iter()
                        .enumerate()
                        .map(|(index, mut server_request)| {
                            server_request["id"] = format!("${{request/id}}-{index}").into();
                            Action::Call(server_request)
                        });
                reply.send.splice(..0, calls);
            }
            Era::Stateless => {
                reply.on["params"]["_meta"] = versioned_meta;
                replies.extend(
                    (!server_requests.is_empty())
                        .then(|| build_input_required_reply(&reply, server_requests)),
                );
            }
        }
        let progress: Vec<_> = meanwhile
            .iter()
            .filter(|message| message.method == "notifications/progress")
            .map(call)
            .collect();
        replies.extend((!progress.is_empty()).then(|| build_progress_reply(&reply, era, progress)));
        replies.push(reply);
        replies
    }
}

fn build_input_required_reply(reply: &Reply, server_requests: Vec<Value>) -> Reply {
    let requests: Map<_, _> = (1..)
        .map(|number| format!("input{number}"))
        .zip(server_requests)
        .collect();
    let mut on = reply.on.clone();
    on["params"]["inputResponses"] = json!({"$absent": true});
    let send = vec![Action::Result(
        json!({"resultType": "input_required", "inputRequests": requests}),
    )];
    Reply {
        on,
        send,
        ..reply.clone()
    }
}

fn build_progress_reply(reply: &Reply, era: Era, progress: Vec<Value>) -> Reply {
    let mut reply = reply.clone();
    let version = if era == Era::Stateless {
        "$any"
    } else {
        "$absent"
    };
    reply.on["params"]["_meta"] =
        json!({meta::PROTOCOL_VERSION: {version: true}, meta::PROGRESS_TOKEN: {"$any": true}});
    let reports = progress.into_iter().map(|mut report| {
        report["params"][meta::PROGRESS_TOKEN] = PROGRESS_TOKEN_TEMPLATE.into();
        Action::Call(report)
    });
    reply.send.splice(..0, reports);
    reply
}
