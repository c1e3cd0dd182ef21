//! Supplies the input that a server asks for, in a request or in an `input_required` result.

use jiff::Timestamp;
use serde_json::Value;

use super::{OutgoingMessage, Session};
use crate::client_core::Permissions;
use crate::tracking::Outcome;
use crate::transcript::Expectation;
use crate::transport::SendError;

/// Limits the `input_required` round trips of one request.
pub const MAX_INPUT_ROUNDS: usize = 8;

/// What [`Session::call_with_input`] applies to every round.
#[derive(Debug, Default)]
pub struct RoundOptions {
    /// As for [`OutgoingMessage::headers`].
    pub headers: Vec<(String, Option<String>)>,
    /// The patterns that the judge compares each response with.
    pub expectation: Option<Expectation>,
}

/// How [`Session::call_with_input`] ended.
#[derive(Debug)]
pub struct InputCallResult {
    /// The outcome of the last request that was sent.
    pub outcome: Option<Outcome>,
    /// Whether `outcome` still requires input after the last allowed retry.
    pub is_exhausted: bool,
}

impl Session {
    /// Sends `request`, and retries it up to `max_retry_count` times with the input that an
    /// `input_required` result asks for.
    pub async fn call_with_input(
        &mut self,
        mut request: Value,
        max_retry_count: usize,
        options: RoundOptions,
    ) -> Result<InputCallResult, SendError> {
        let mut retry_count = 0;
        loop {
            let mut outgoing = OutgoingMessage::from(self.complete_request(request.clone()));
            outgoing.headers.clone_from(&options.headers);
            let handle = self.send(outgoing, options.expectation.clone())?;
            let outcome = self.wait_for_outcome(&handle).await;
            let retry_params = outcome.as_ref().and_then(Outcome::reply).and_then(|reply| {
                self.build_retry_params(&request["params"], &reply.message.value["result"])
            });
            match (retry_params, request.as_object_mut()) {
                (Some(params), Some(members)) if retry_count < max_retry_count => {
                    members.shift_remove("id");
                    members.insert("params".to_owned(), params);
                    retry_count += 1;
                }
                (params, _) => {
                    return Ok(InputCallResult {
                        outcome,
                        is_exhausted: params.is_some(),
                    });
                }
            }
        }
    }

    /// Returns the `inputResponses` for an `input_required` result.
    pub fn build_input_responses(&self, result: &Value) -> Value {
        self.client
            .build_input_responses(result, self.get_permissions())
    }

    /// Returns the params for retrying a request, or `None` if `result` is not `input_required`.
    pub fn build_retry_params(&self, params: &Value, result: &Value) -> Option<Value> {
        self.client
            .build_retry_params(params, result, self.get_permissions())
    }

    /// Sends the responses to the server requests that are not deferred.
    pub fn respond_to_pending_requests(&mut self) {
        if self.client.pending_request_count() == 0 {
            return;
        }
        let permissions = self.get_permissions();
        for response in self.client.take_responses(permissions, Timestamp::now()) {
            // The tool-call filter rejects only messages that could call a tool, which a response
            // cannot.
            self.send_untracked(response.into()).ok();
        }
    }

    /// Accepting an elicitation requires `--allow-tool` for the tool that was called last.
    fn get_permissions(&self) -> Permissions {
        let filter = self.factory.connector.filter();
        Permissions {
            may_accept_elicitation: (self.last_called_tool.as_ref())
                .is_some_and(|tool| filter.allows_by_name(tool)),
            may_list_test_root: filter.fixtures_allowed(),
        }
    }
}
