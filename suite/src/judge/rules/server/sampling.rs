//! The server's sampling requests.

use std::sync::Arc;

use super::input::{InputRequest, find_input_requests};
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Rule};
use crate::protocol::{Revisions, json, method, sampling};
use crate::tracking::TrackedMessage;

const SKIP_REASON: &str = "no tool that may be called asked for sampling";

checks! {
    TOOLS = Check::server("sampling/tools-declared", Must, "client/sampling#tools-in-sampling", "Offers tools in sampling only to a client that declares sampling.tools.")
        .with_revisions(Revisions::SAMPLING_TOOLS).with_skip_reason(SKIP_REASON);
    CONTEXT = Check::server("sampling/context-declared", Should, "client/sampling#capabilities", "Asks for context to be included only of a client that declares sampling.context.")
        .with_revisions(Revisions::SAMPLING_TOOLS).with_skip_reason(SKIP_REASON);
    TOOL_RESULTS = Check::server("sampling/tool-results", Must, "client/sampling#tool-use-and-result-balance", "Follows each message that uses tools with one of all their results and nothing else.")
        .with_revisions(Revisions::SAMPLING_TOOLS).with_skip_reason("no sampling request held a use of a tool");
}

#[derive(Default)]
pub(super) struct SamplingRule;

impl Rule for SamplingRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        for input_request in find_input_requests(context, tracked)
            .iter()
            .filter(|input_request| {
                input_request.capability == "sampling" && input_request.is_declared()
            })
        {
            if !method::has_capability(input_request.declared, "/sampling/tools") {
                let offer = ["tools", "toolChoice"]
                    .into_iter()
                    .find(|member| !input_request.params[member].is_null());
                let message = "a sampling request offers tools, although the client does not declare sampling.tools";
                context.judge(
                    &TOOLS,
                    offer.map(|member| {
                        input_request.build_finding(
                            &TOOLS,
                            "undeclared",
                            message,
                            &format!("/{member}"),
                        )
                    }),
                );
            }
            if !method::has_capability(input_request.declared, "/sampling/context") {
                let includes_context = matches!(
                    input_request.params["includeContext"].as_str(),
                    Some("thisServer" | "allServers")
                );
                let message = "a sampling request includes context, although the client does not declare sampling.context";
                context.judge(
                    &CONTEXT,
                    includes_context.then(|| {
                        input_request.build_finding(
                            &CONTEXT,
                            "undeclared",
                            message,
                            "/includeContext",
                        )
                    }),
                );
            }
            judge_tool_results(context, input_request);
        }
    }
}

fn judge_tool_results(context: &mut Context<'_>, input_request: &InputRequest<'_>) {
    let mut blocks = json::items(&input_request.params["messages"])
        .iter()
        .flat_map(sampling::content_blocks);
    if blocks.any(|block| block["type"] == "tool_use" || block["type"] == "tool_result") {
        let build_finding = |problem| {
            input_request.build_finding(
                &TOOL_RESULTS,
                problem,
                format!("in a sampling request, {problem}"),
                "/messages",
            )
        };
        context.judge(
            &TOOL_RESULTS,
            sampling::find_tool_result_problem(input_request.params).map(build_finding),
        );
    }
}
