//! Detects an unnecessary response to a cancelled request, for either role.

use serde_json::Value;

use crate::judge::{Check, Finding};
use crate::tracking::Outcome;

/// A response may race with a cancellation, but an error that mentions the cancellation proves that
/// it was received first.
pub fn find_unnecessary_response(check: &'static Check, outcome: &Outcome) -> Option<Finding> {
    let mentions_cancellation = |value: &Value| value.to_string().to_lowercase().contains("cancel");
    let call = &outcome.call;
    let saw_cancellation =
        mentions_cancellation(&outcome.reply()?.message.value["error"]["message"])
            && !mentions_cancellation(&call.message.value)
            && call.is_valid();
    saw_cancellation.then(|| {
        let message = format!(
            "a cancelled request was stopped, but still answered with {}",
            outcome.describe()
        );
        Finding::new(check, "error-response", message)
            .with_expected("no response")
            .at_pointer("/error")
    })
}
