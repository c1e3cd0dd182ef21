//! The metadata of a recorded vector, besides its requests and responses.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Expected, Vector, response};
use crate::protocol::{Revision, Revisions};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recorded {
    /// The revision of the recorded session.
    pub revision: Revision,
    /// The server's `serverInfo`, `capabilities` and `instructions`, for playback.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub server: Map<String, Value>,
    /// It is a further connection to the same process as the vector before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
}

/// A request or notification that the server sent while it handled a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Aside")]
pub struct InterleavedMessage {
    pub method: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub params: Value,
    /// The result that the client gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

impl Recorded {
    /// The member that replaces a response and gives the reason why a step was skipped.
    pub const SKIPPED: &str = "skipped";
}

impl InterleavedMessage {
    pub fn from_call(call: &Value, result: Option<&Value>) -> Self {
        Self {
            method: call["method"].as_str().unwrap_or_default().to_owned(),
            params: call["params"].clone(),
            result: result.cloned(),
        }
    }

    pub fn is_notification(&self) -> bool {
        self.method.starts_with("notifications/")
    }

    /// Finds the recorded result for the same `request` or, failing that, for the same method.
    pub fn find_result<'a>(messages: &'a [Self], request: &Value) -> Option<&'a Value> {
        let prompt_key = |params: &Value| [params["message"].clone(), params["messages"].clone()];
        let mut same_method = messages
            .iter()
            .filter(|message| request["method"] == message.method);
        let exact_match = same_method
            .clone()
            .find(|message| prompt_key(&message.params) == prompt_key(&request["params"]));
        exact_match.or_else(|| same_method.next())?.result.as_ref()
    }
}

impl Vector {
    /// The name of step `index` in results.
    pub fn step_name(&self, index: usize) -> String {
        format!("{}, step {}", self.name, index + 1)
    }

    /// Returns this recording converted to revision `to`, which need not be its own.
    pub fn to_revision(&self, to: Revision) -> Self {
        let mut vector = self.clone();
        let Some(recorded) = &mut vector.recorded else {
            return vector;
        };
        let from = std::mem::replace(&mut recorded.revision, to);
        for step in &mut vector.steps {
            if !to.has(Revisions::ELICITATION)
                && step
                    .meanwhile
                    .iter()
                    .any(|message| message.method == "elicitation/create")
            {
                step.condition = Some(
                    json!({"revision": {"$oneOf": Vec::from_iter(Revisions::ELICITATION.iter())}}),
                );
            }
            let method = step
                .request
                .as_ref()
                .and_then(|request| request["method"].as_str());
            if let (Some(method), Some(Expected::One(expected))) = (method, &mut step.expect) {
                response::convert_revision(expected, method, from, to);
            }
        }
        vector
    }
}
