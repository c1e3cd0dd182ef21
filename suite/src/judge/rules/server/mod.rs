//! The rules for servers, about one file for each page of the specification.

mod cancellation;
mod capabilities;
mod changes;
mod completion;
mod content;
mod discover;
mod edge_case;
mod elicitation;
mod error_codes;
mod fixtures;
mod form_answers;
mod http;
mod input;
mod jsonrpc;
mod large_integers;
mod lifecycle;
mod lists;
mod liveness;
mod logging;
mod meta;
mod parts;
mod progress;
mod prompts;
pub mod rejection;
mod resources;
mod sampling;
mod schema;
mod stdio;
mod subscriptions;
mod tasks;
mod tasks_extension;
mod tool_calls;
mod tool_definitions;
mod versioning;

pub use self::content::is_base64;
pub use self::edge_case::{describe_probe, describe_variation};
pub use self::lists::SAME_LISTS;
pub use self::liveness::{ANSWERS_REQUESTS, STAYS_UP};
pub use super::common::tool_results::SKIP_NO_CALLABLE_TOOL;

pub use crate::tracking::{LISTED_VERSIONS_NOTE, SUPPORTS_HANDSHAKE_NOTE};

use self::edge_case::EnvelopeEdgeCase;
use self::http::{annotations, events, headers, origin, resumption, sessions, statuses, streams};
use crate::judge::{Check, Context, FindingKey, Rule};
use crate::model::Status;
use crate::tracking::TrackedMessage;

/// Whether a finding is a crash or a hang.
pub fn is_fatal(key: &FindingKey) -> bool {
    key.check == STAYS_UP.id
        || (key.check == ANSWERS_REQUESTS.id && key.cause != large_integers::CAUSE)
}

/// Returns the key of the finding that `call` would most likely produce if it were never answered.
pub fn predict_unanswered_finding(call: &TrackedMessage) -> FindingKey {
    if call.find_large_integer().is_some() {
        return FindingKey {
            check: ANSWERS_REQUESTS.id,
            cause: large_integers::CAUSE.to_owned(),
            status: Status::Warn,
        };
    }
    let cause = EnvelopeEdgeCase::from_call(call)
        .map_or_else(|| call.cause(), |edge_case| edge_case.cause.to_owned());
    FindingKey {
        check: ANSWERS_REQUESTS.id,
        cause,
        status: Status::Fail,
    }
}

pub fn rules() -> Vec<Box<dyn Rule>> {
    vec![Box::<ServerRules>::default()]
}

/// Lists each module once, with its rule. Rules run in the listed order.
macro_rules! server_rules {
    ($($module:ident :: $rule:ident,)*) => {
        pub static CHECKS: &[&[&Check]] = &[$($module::CHECKS),*];

        /// Combines all rules into one, so that a handler which a rule does not implement has no
        /// cost.
        #[derive(Default)]
        struct ServerRules {
            $($module: $module::$rule,)*
        }

        impl Rule for ServerRules {
            fn apply(&mut self, context: &mut Context<'_>) {
                $(self.$module.apply(context);)*
            }
        }
    };
}

server_rules! {
    stdio::StdioRule,
    origin::OriginRule,
    headers::HeadersRule,
    statuses::StatusesRule,
    sessions::SessionsRule,
    streams::StreamsRule,
    events::EventsRule,
    resumption::ResumptionRule,
    annotations::AnnotationsRule,
    large_integers::LargeIntegers,
    jsonrpc::EnvelopesRule,
    liveness::LivenessRule,
    schema::SchemaRule,
    rejection::RejectionsRule,
    lifecycle::LifecycleRule,
    discover::DiscoveryRule,
    versioning::VersioningRule,
    capabilities::CapabilitiesRule,
    lists::ListsRule,
    tool_definitions::ToolDefinitionsRule,
    input::InputRule,
    tasks::TasksRule,
    tool_calls::ToolCallsRule,
    resources::ResourcesRule,
    prompts::PromptsRule,
    completion::CompletionRule,
    content::ContentRule,
    meta::MetaRule,
    progress::ProgressRule,
    cancellation::CancellationRule,
    subscriptions::SubscriptionsRule,
    changes::ChangesRule,
    logging::LoggingRule,
    sampling::SamplingRule,
    elicitation::ElicitationRule,
    form_answers::FormAnswers,
    fixtures::FixturesRule,
    error_codes::ErrorCodesRule,
}
