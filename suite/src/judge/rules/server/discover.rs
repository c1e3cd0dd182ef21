//! `server/discover`, and the accuracy of its result.

use serde_json::Value;

use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revision, Revisions, code, json, meta};
use crate::tracking::Outcome;

checks! {
    IMPLEMENTED = Check::server("discover/implemented", Must, "server/discover", "Answers server/discover, with or without clientInfo.")
        .with_revisions(Revisions::STATELESS);
    VERSIONS = Check::server("discover/versions", Must, "server/discover#discoverresult", "Lists the version that it serves among its supportedVersions, and serves those that it lists.")
        .with_revisions(Revisions::STATELESS);
}

#[derive(Default)]
pub(super) struct DiscoveryRule;

impl Rule for DiscoveryRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if outcome.method() != "server/discover" || outcome.reply().is_none() {
            return;
        }
        match outcome.result() {
            Some(result) if outcome.was_valid() => judge_result(context, result),
            None if outcome.was_valid() && !context.has_finding() => {
                context.report(build_rejection_finding(outcome))
            }
            None if outcome.error_code() == Some(code::UNSUPPORTED_VERSION)
                && outcome.sole_defect().is_some() =>
            {
                judge_listed_version(context, outcome)
            }
            _ => {}
        }
    }
}

fn judge_result(context: &mut Context<'_>, result: &Value) {
    context.pass(&IMPLEMENTED);
    let Some(listed) = result["supportedVersions"].as_array() else {
        return;
    };
    let served = context.revision;
    let finding = (!listed.iter().any(|version| version == served.date())).then(|| {
        let message =
            format!("a {served} request was served, but supportedVersions lacks that version");
        Finding::new(&VERSIONS, "unlisted", message)
            .with_expected("the version listed, or error -32022")
            .at_pointer("/result/supportedVersions")
    });
    context.judge(&VERSIONS, finding);
}

fn build_rejection_finding(outcome: &Outcome) -> Finding {
    let (cause, description) = match outcome.call.message.meta(meta::CLIENT_INFO) {
        Some(_) => ("refused", "server/discover"),
        None => (
            "needs-client-info",
            "server/discover without the optional clientInfo",
        ),
    };
    Finding::new(
        &IMPLEMENTED,
        cause,
        format!("{description} got {}", outcome.describe()),
    )
    .with_expected("a result")
    .at_pointer("/error")
}

/// A handshake-era version may be listed only for `initialize`, if the server supports that.
fn judge_listed_version(context: &mut Context<'_>, outcome: &Outcome) {
    let version = &outcome.call.message.params()["_meta"][meta::PROTOCOL_VERSION];
    let is_known = version.as_str().and_then(Revision::from_date).is_some();
    let catalog = context.catalog;
    if catalog.lists_version(version)
        && version != context.revision.date()
        && (!is_known || catalog.lacks_handshake)
    {
        let message = format!(
            "supportedVersions lists {}, which the server refuses as unsupported",
            json::format_truncated(version)
        );
        context.report(
            Finding::new(&VERSIONS, "refused", message)
                .with_expected("a result")
                .at_pointer("/error/code")
                .into_warning(),
        );
    }
}
