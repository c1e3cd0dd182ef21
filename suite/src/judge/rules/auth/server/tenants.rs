//! Compares the response to one user with the response to a second or anonymous user for the same
//! request.

use serde_json::Value;

use super::checks::{
    EVERY_REQUEST, PUBLIC_CACHE, SESSION_ISOLATION, STATE_ISOLATION, TASK_ISOLATION,
};
use super::{RecordedResponse, is_served};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Check, Context, Finding};
use crate::protocol::json;

/// Members of a result that may differ between callers without containing user data.
const IGNORED_MEMBERS: [&str; 4] = ["_meta", "ttlMs", "cacheScope", "nextCursor"];

#[derive(Default)]
pub(super) struct TenantState {
    owner: Option<RecordedResponse>,
    /// The second user's response, retained until the owner repeats the request.
    other_response: Option<RecordedResponse>,
}

impl TenantState {
    pub(super) fn record_owner_response(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let repeated = RecordedResponse::from_exchange(exchange);
        if let Some((first, other)) = self.owner.as_ref().zip(self.other_response.take()) {
            judge_cache_scope(
                context,
                &exchange.parse_request_body(),
                [first, &other, &repeated],
            );
        }
        self.owner = Some(repeated);
    }

    pub(super) fn record_other_response(&mut self, exchange: &AnnotatedExchange<'_>) {
        self.other_response = Some(RecordedResponse::from_exchange(exchange));
    }

    pub(super) fn judge_anonymous_request(
        &self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let (message, code) = (
            exchange.parse_request_body(),
            exchange.parse_reply()["error"]["code"].clone(),
        );
        // The same error code as the owner's shows that the request passed authorization.
        let has_same_error = self
            .owner
            .as_ref()
            .is_some_and(|owner| code.is_i64() && owner.reply["error"]["code"] == code);
        if is_served(exchange) || (exchange.head.is_success() && has_same_error) {
            let description = message["method"]
                .as_str()
                .unwrap_or(&exchange.request.method);
            let cause = exchange.request.method.to_ascii_lowercase();
            let finding = Finding::new(
                &EVERY_REQUEST,
                cause,
                format!("it wants a token to begin with, but served {description} without one"),
            );
            context.report(finding.with_expected("HTTP 401").at_status());
        } else if exchange.head.status == 401 {
            context.pass(&EVERY_REQUEST);
        }
    }

    pub(super) fn judge_session_isolation(
        &self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        self.judge_isolation(
            context,
            &SESSION_ISOLATION,
            is_served(exchange).then_some((
                "shared",
                "it served a second user in the first user's session",
            )),
        );
    }

    pub(super) fn judge_task_isolation(
        &self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let Some(id) = self
            .owner
            .as_ref()
            .and_then(|owner| owner.reply["result"].get("taskId"))
        else {
            return;
        };
        let result = exchange.parse_reply()["result"].clone();
        let is_listed = json::items(&result["tasks"])
            .iter()
            .any(|task| task["taskId"] == *id);
        let leak = match result["taskId"] == *id {
            true => Some(("get", "it showed a second user the first user's task")),
            false => {
                is_listed.then_some(("list", "it listed the first user's task for a second user"))
            }
        };
        self.judge_isolation(context, &TASK_ISOLATION, leak);
    }

    pub(super) fn judge_state_isolation(
        &self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let result = exchange.parse_reply()["result"].clone();
        let is_complete = result["resultType"] == "complete";
        let has_same_content = self
            .owner
            .as_ref()
            .is_some_and(|owner| owner.reply["result"]["content"] == result["content"]);
        if is_complete && (result["isError"] != true || has_same_content) {
            self.judge_isolation(
                context,
                &STATE_ISOLATION,
                Some((
                    "accepted",
                    "it let a second user go on with the first user's `requestState`",
                )),
            );
        } else if !is_served(exchange) {
            self.judge_isolation(context, &STATE_ISOLATION, None);
        }
    }

    /// A rejection is conclusive only if the owner's request succeeded.
    fn judge_isolation(
        &self,
        context: &mut Context<'_>,
        check: &'static Check,
        leak: Option<(&str, &str)>,
    ) {
        if let Some(owner) = self
            .owner
            .as_ref()
            .filter(|owner| owner.reply.get("result").is_some())
        {
            context.judge(
                check,
                leak.map(|(cause, message)| {
                    Finding::new(check, cause, message).with_evidence(&owner.events)
                }),
            );
        }
    }
}

/// The owner's two responses are equal unless the result varies between calls.
fn judge_cache_scope(
    context: &mut Context<'_>,
    request: &Value,
    responses: [&RecordedResponse; 3],
) {
    let [Some(first), Some(other), Some(repeated)] = responses.map(normalize_result) else {
        return;
    };
    if first != repeated {
        return;
    }
    let is_public = responses
        .iter()
        .any(|response| response.reply["result"]["cacheScope"] == "public");
    let method = request["method"].as_str().unwrap_or_default();
    let description = request["params"]["uri"]
        .as_str()
        .map_or(method.to_owned(), |uri| format!("{method} {uri}"));
    let finding = Finding::new(
        &PUBLIC_CACHE,
        &description,
        format!("{description} differs between two users, yet lets caches share it"),
    );
    let finding = finding
        .with_expected("cacheScope: \"private\"")
        .with_evidence(&responses[1].events)
        .at_pointer("/result/cacheScope");
    context.judge(
        &PUBLIC_CACHE,
        (is_public && first != other).then_some(finding),
    );
}

fn normalize_result(response: &RecordedResponse) -> Option<Value> {
    let mut result = response.reply["result"]
        .as_object()
        .filter(|result| result.contains_key("cacheScope"))?
        .clone();
    result.retain(|name, _| !IGNORED_MEMBERS.contains(&name.as_str()));
    Some(result.into())
}
