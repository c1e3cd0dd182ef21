//! Judges a call that must be rejected with a given error code.

use crate::judge::{Check, Context, Finding};
use crate::tracking::Outcome;

/// Requires `outcome` to be an error with one of `codes`; the first is reported as expected.
/// `description` is the subject of "… got error N". An unanswered call is left to
/// `jsonrpc/answers-requests`.
pub fn require_error(
    context: &mut Context<'_>,
    check: &'static Check,
    outcome: &Outcome,
    codes: &[i64],
    description: &str,
) {
    if outcome.reply().is_some() || outcome.status().is_some_and(|status| status >= 400) {
        context.judge(
            check,
            find_error_mismatch(check, outcome, codes, description),
        );
    }
}

/// Returns a finding unless `outcome` is an error with one of `codes`.
pub fn find_error_mismatch(
    check: &'static Check,
    outcome: &Outcome,
    codes: &[i64],
    description: &str,
) -> Option<Finding> {
    let reply = outcome.reply().map(|reply| &reply.message);
    let (cause, pointer) = match (reply, outcome.error_code()) {
        (_, Some(code)) if codes.contains(&code) => return None,
        // An error without a code is reported by `jsonrpc/envelope`.
        (Some(reply), None) if reply.is_error() => return None,
        (_, Some(_)) => ("wrong-code", "/error/code"),
        (Some(reply), None) if reply.value["result"]["isError"] == true => {
            ("accepted", "/result/isError")
        }
        (Some(_), None) => ("accepted", "/result"),
        (None, None) => ("no-error", ""),
    };
    let finding = Finding::new(
        check,
        cause,
        format!("{description} got {}", outcome.describe()),
    );
    let finding = finding.with_expected(format!(
        "error {}",
        codes.first().copied().unwrap_or_default()
    ));
    Some(if reply.is_some() {
        finding.at_pointer(pointer)
    } else {
        finding.at_status()
    })
}
