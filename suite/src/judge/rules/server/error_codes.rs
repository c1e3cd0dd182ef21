//! The error codes that a server may use.

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, Transport, code};
use crate::tracking::{Defect, Outcome};

const CODES: &str = "basic/index#error-codes";

checks! {
    RESERVED = Check::server("errors/reserved-codes", Must, CODES, "Uses no retired code, and from -32020 to -32099 only the defined ones, in their defined sense.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("the server sent no error");
    OWN_CODES = Check::server("errors/own-codes", Should, CODES, "Keeps codes of its own outside the range that JSON-RPC reserves.")
        .with_handshake_spec("https://www.jsonrpc.org/specification#error_object").with_skip_reason("the server sent no error");
}

#[derive(Default)]
pub(super) struct ErrorCodesRule;

impl Rule for ErrorCodesRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        // Skips a code for which another rule has already reported a failure.
        let Some(code) = outcome
            .error_code()
            .filter(|_| !context.has_failed() && !outcome.call.is_era_ambiguous())
        else {
            return;
        };
        let build_finding = |check, problem: &str| {
            Some(
                Finding::new(
                    check,
                    code.to_string(),
                    format!("the error code {code} {problem}"),
                )
                .at_pointer("/error/code"),
            )
        };
        let reserved = match code {
            code::RESOURCE_NOT_FOUND | code::URL_ELICITATION_REQUIRED => {
                build_finding(&RESERVED, "belongs to earlier revisions")
            }
            code::HEADER_MISMATCH if context.connection.transport() == Transport::Stdio => {
                build_finding(
                    &RESERVED,
                    "means a header mismatch, and stdio has no headers",
                )
            }
            code::HEADER_MISMATCH if outcome.sole_defect().is_some_and(is_unknown_reference) => {
                build_finding(
                    &RESERVED,
                    "means a header mismatch, and the headers were right",
                )
            }
            code::UNSUPPORTED_VERSION
                if outcome
                    .sole_defect()
                    .is_some_and(|defect| !may_affect_version(defect)) =>
            {
                build_finding(
                    &RESERVED,
                    "means an unsupported version, and the version was right",
                )
            }
            -32099..=-32023 => {
                build_finding(&RESERVED, "is reserved for MCP, which does not define it")
            }
            _ => None,
        };
        context.judge(&RESERVED, reserved);
        // -32000 to -32019 are discouraged too, but SDKs' existing uses are expressly tolerated.
        let is_reserved = (-32768..=-32100).contains(&code)
            && !code::JSON_RPC.contains(&code)
            && !context.has_finding();
        context.judge(
            &OWN_CODES,
            build_finding(&OWN_CODES, "is in the range that JSON-RPC reserves")
                .filter(|_| is_reserved),
        );
    }
}

fn may_affect_version(defect: &Defect) -> bool {
    matches!(
        defect,
        Defect::UnsupportedVersion
            | Defect::Unverified
            | Defect::Http(_)
            | Defect::MissingMeta(_)
            | Defect::Schema(_)
    ) || defect.obscures_id()
}

fn is_unknown_reference(defect: &Defect) -> bool {
    matches!(
        defect,
        Defect::UnknownTool
            | Defect::UnknownPrompt
            | Defect::UnknownResource
            | Defect::UnknownCursor
    )
}
