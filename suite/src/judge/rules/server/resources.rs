//! Reading resources.

use serde_json::Value;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::find_error_mismatch;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{code, json, uri_template};
use crate::tracking::{Defect, Outcome};

use super::changes::is_related_uri;

checks! {
    NOT_FOUND = Check::server("resources/not-found", Must, "server/resources#error-handling", "Meets a resource that does not exist with its revision's error code, never with empty contents.");
    READABLE = Check::server("resources/readable", Should, "server/resources#reading-resources", "Serves each resource that it lists, as text or as a blob, under the URI that was asked for.")
        .with_skip_reason("the server lists no resources");
    TEMPLATES = Check::server("resources/template-syntax", Must, "server/resources#resource-templates", "Writes each uriTemplate as RFC 6570 does.")
        .with_skip_reason("the server lists no resource templates");
}

#[derive(Default)]
pub(super) struct ResourcesRule;

impl Rule for ResourcesRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        match (outcome.method(), outcome.sole_defect()) {
            _ if outcome.requires_input() => {}
            ("resources/read", Some(Defect::UnknownResource)) if outcome.reply().is_some() => {
                judge_missing_resource(context, outcome)
            }
            ("resources/read", _) if outcome.was_valid() && !context.has_finding() => {
                judge_listed_resource(context, outcome)
            }
            ("resources/templates/list", _) => judge_templates(context, outcome),
            _ => {}
        }
    }
}

fn judge_missing_resource(context: &mut Context<'_>, outcome: &Outcome) {
    if outcome.error_code() == Some(code::METHOD_NOT_FOUND)
        && context.catalog.items("resources/list").is_empty()
    {
        return;
    }
    let revision = outcome.call.revision;
    let is_malformed = fluent_uri::Uri::parse(outcome.call.subject().unwrap_or_default()).is_err();
    // A malformed URI may be rejected before any look-up, and no code is prescribed for that.
    // The retired -32002 stays forbidden.
    if is_malformed
        && outcome
            .error_code()
            .is_some_and(|code| code != code::RESOURCE_NOT_FOUND)
    {
        return;
    }
    let request = match is_malformed {
        true => "reading a malformed URI",
        false => "reading a resource that does not exist",
    };
    let codes = [code::for_missing_resource(revision)];
    let finding = find_error_mismatch(&NOT_FOUND, outcome, &codes, request);
    context.judge(
        &NOT_FOUND,
        finding.map(|finding| finding.warn_if(!revision.is_stateless())),
    );
}

fn judge_listed_resource(context: &mut Context<'_>, outcome: &Outcome) {
    let uri = outcome.call.subject().unwrap_or_default();
    let build_finding = |problem: String| {
        let message = format!(
            "{} is listed, but reading it {problem}",
            json::truncate_preview(uri)
        );
        Finding::new(&READABLE, uri, message)
    };
    let finding = match (outcome.final_result(), outcome.error_code()) {
        // The backing store may be down, and a client fetches an https resource by itself.
        (_, Some(code)) if code == code::INTERNAL_ERROR || uri.starts_with("https://") => return,
        (_, Some(code)) => Some(
            build_finding(format!("got error {code}"))
                .with_expected("its contents, or -32603 for an internal failure")
                .at_pointer("/error"),
        ),
        (Some(result), None) => find_contents_violation(json::items(&result["contents"]), uri).map(
            |(problem, pointer)| {
                build_finding(problem).at_pointer(format!("/result/contents/{pointer}"))
            },
        ),
        (None, None) => return,
    };
    context.judge(&READABLE, finding);
}

/// Returns the problem and its pointer relative to `contents`.
fn find_contents_violation(contents: &[Value], uri: &str) -> Option<(String, String)> {
    // Several contents, or one below the URI, are the parts of a directory.
    if let [only] = contents
        && only["uri"]
            .as_str()
            .is_some_and(|returned_uri| !is_related_uri(uri, returned_uri))
    {
        return Some((
            format!("gave {}", json::format_truncated(&only["uri"])),
            "0/uri".to_owned(),
        ));
    }
    // Some languages write an empty string for a member that is not set.
    let is_set = |member: &Value| member.as_str().is_some_and(|text| !text.is_empty());
    let index = contents
        .iter()
        .position(|content| is_set(&content["text"]) && is_set(&content["blob"]))?;
    Some(("gave both text and a blob".to_owned(), index.to_string()))
}

fn judge_templates(context: &mut Context<'_>, outcome: &Outcome) {
    let Some(result) = outcome.final_result() else {
        return;
    };
    for (index, listed) in json::items(&result["resourceTemplates"]).iter().enumerate() {
        let Some(template) = listed["uriTemplate"].as_str() else {
            continue;
        };
        let finding = uri_template::find_problem(template).map(
            |uri_template::Problem {
                 reason: what,
                 is_usable,
             }| {
                let message = format!(
                    "the template {} {what}",
                    json::format_truncated(&listed["uriTemplate"])
                );
                Finding::new(&TEMPLATES, template, message)
                    .at_pointer(format!("/result/resourceTemplates/{index}/uriTemplate"))
                    .warn_if(is_usable)
            },
        );
        context.judge(&TEMPLATES, finding);
    }
}
