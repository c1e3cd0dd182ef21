//! The server's elicitations: their mode, their forms and their URLs.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use regex::Regex;
use serde_json::Value;
use url::{Host, Url};

use super::input::{InputRequest, find_input_requests};
use super::parts;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revision, Revisions, code, json, method};
use crate::tracking::TrackedMessage;

const URL_HANDLING_SPEC: &str = "client/elicitation#safe-url-handling";
const WITH_MODES: Revisions = Revisions::URL_ELICITATION;
const SKIP_NO_FORM: &str = "no tool that may be called showed a form";
const SKIP_NO_URL: &str = "no tool that may be called sent the user to a URL";

checks! {
    MODE = Check::server("elicitation/declared-mode", Must, "client/elicitation#capabilities", "Elicits only in a mode that the client declares.")
        .with_revisions(WITH_MODES).with_skip_reason(SKIP_NO_FORM);
    NO_SECRETS = Check::server("elicitation/no-secrets", Must, "client/elicitation#user-interaction-model", "Asks for no password, key or card number in a form.")
        .with_revisions(Revisions::ELICITATION).with_skip_reason(SKIP_NO_FORM);
    NO_LINKS = Check::server("elicitation/no-links", Should, URL_HANDLING_SPEC, "Puts no link to click in a form.")
        .with_revisions(WITH_MODES).with_skip_reason(SKIP_NO_FORM);
    SAFE_URL = Check::server("elicitation/safe-url", Must, URL_HANDLING_SPEC, "Sends the user to a valid URL that holds no credentials and, unless local, uses HTTPS.")
        .with_revisions(WITH_MODES).with_skip_reason(SKIP_NO_URL);
    COMPLETION = Check::server("elicitation/completion", Must, "client/elicitation#completion-notifications-for-url-mode-elicitation", "Announces the completion only of an elicitation that it put to this client.")
        .with_revisions(Revisions::only(Revision::Nov2025)).with_skip_reason("the server announced no completion");
    // `form_answers` decides this one.
    VALIDATES = Check::server("elicitation/validates-answer", Should, "client/elicitation#form-mode-security", "Does not go on with an answer that breaks the form's schema.")
        .with_handshake_spec("client/elicitation#security-considerations").with_revisions(Revisions::ELICITATION)
        .with_skip_reason("no fixture was given an invalid answer to a form");
}

/// Names of fields and query parameters, in lower case and without separators.
const SECRET_NAMES: [&str; 17] = [
    "password",
    "newpassword",
    "currentpassword",
    "passphrase",
    "apitoken",
    "authtoken",
    "secretaccesskey",
    "apikey",
    "secretkey",
    "privatekey",
    "clientsecret",
    "accesstoken",
    "refreshtoken",
    "cardnumber",
    "creditcardnumber",
    "cvv",
    "cvc",
];
const MAX_TRACKED_IDS: usize = 1 << 16;

/// Matches clickable links, but not a URL that is only mentioned, such as an example.
static LINK_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(\]\(|href=["']?|\b(click|visit|go to)\b[^.\n]{0,40})https?://"#)
        .expect("the pattern is valid")
});

pub(super) type ElicitationRule = PerConnection<ElicitationState>;

#[derive(Default)]
pub(super) struct ElicitationState {
    /// The ids of the URL elicitations.
    issued_ids: HashSet<String>,
}

impl Rule for ElicitationState {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        for input_request in find_input_requests(context, tracked)
            .iter()
            .filter(|input_request| {
                input_request.capability == "elicitation" && input_request.is_declared()
            })
        {
            let mode = input_request.params["mode"].as_str().unwrap_or("form");
            match mode {
                "form" => judge_form(context, input_request),
                "url" => self.judge_url(
                    context,
                    tracked,
                    input_request.params,
                    &format!("{}/params", input_request.pointer),
                ),
                _ => continue,
            }
            let undeclared = || {
                input_request.build_finding(
                    &MODE,
                    mode,
                    format!(
                        "the server elicited in {mode} mode, which the client does not declare"
                    ),
                    "/mode",
                )
            };
            context.judge(
                &MODE,
                (!method::allows_elicitation(input_request.declared, mode)).then(undeclared),
            );
        }
        if tracked.message.error_code() == Some(code::URL_ELICITATION_REQUIRED) {
            for (index, params) in
                json::items(&tracked.message.value["error"]["data"]["elicitations"])
                    .iter()
                    .enumerate()
            {
                self.judge_url(
                    context,
                    tracked,
                    params,
                    &format!("/error/data/elicitations/{index}"),
                );
            }
        } else if tracked.message.method() == "notifications/elicitation/complete" {
            self.judge_completion(context, tracked);
        }
    }
}

impl ElicitationState {
    fn judge_url(
        &mut self,
        context: &mut Context<'_>,
        tracked: &TrackedMessage,
        params: &Value,
        pointer: &str,
    ) {
        let issued_ids = &mut self.issued_ids;
        issued_ids.extend(
            params["elicitationId"]
                .as_str()
                .filter(|_| issued_ids.len() < MAX_TRACKED_IDS)
                .map(str::to_owned),
        );
        let Some(text) = params["url"].as_str() else {
            return;
        };
        let build_finding = |cause, problem| {
            Some(
                Finding::new(&SAFE_URL, cause, format!("an elicitation's URL {problem}"))
                    .at_pointer(format!("{pointer}/url")),
            )
        };
        let finding = match Url::parse(text) {
            // The schema check may have reported this already.
            Err(_) if context.has_finding() => return,
            Err(_) => build_finding("invalid", "is not valid"),
            Ok(url) if has_credentials(&url) => build_finding("credentials", "holds credentials"),
            Ok(url) if url.scheme() != "https" && !is_for_development(&url) => {
                build_finding("http", "does not use HTTPS").map(Finding::into_warning)
            }
            Ok(_) => None,
        };
        let is_echoed = parts::is_echo(context, tracked, text);
        context.judge(&SAFE_URL, finding.map(|finding| finding.warn_if(is_echoed)));
    }

    fn judge_completion(&mut self, context: &mut Context<'_>, tracked: &TrackedMessage) {
        let issued_ids = &self.issued_ids;
        let Some(id) = tracked.message.params()["elicitationId"]
            .as_str()
            .filter(|_| issued_ids.len() < MAX_TRACKED_IDS && !context.connection.joined_late)
        else {
            return;
        };
        let unknown = || {
            Finding::new(
                &COMPLETION,
                "unknown-id",
                "a completion names an elicitation that this client was never sent",
            )
            .at_pointer("/params/elicitationId")
        };
        context.judge(&COMPLETION, (!issued_ids.contains(id)).then(unknown));
    }
}

fn judge_form(context: &mut Context<'_>, input_request: &InputRequest<'_>) {
    let fields = || {
        input_request.params["requestedSchema"]["properties"]
            .as_object()
            .into_iter()
            .flatten()
    };
    let field_pointer = |name: &str| {
        format!(
            "/requestedSchema/properties/{}",
            json::escape_pointer_token(name)
        )
    };
    let is_free_text = |field: &Value| {
        matches!(
            field["type"].as_str(),
            Some("string" | "number" | "integer")
        ) && field.get("enum").or(field.get("oneOf")).is_none()
    };
    // A longer name, such as `db_password`, is only a warning.
    let secrets = fields().filter(|(name, field)| {
        let name = normalize_name(name);
        is_free_text(field) && SECRET_NAMES.iter().any(|secret| name.ends_with(secret))
    });
    let finding = secrets
        .min_by_key(|(name, _)| !is_secret(name))
        .map(|(name, _)| {
            input_request
                .build_finding(
                    &NO_SECRETS,
                    name,
                    format!("a form asks for {}", json::truncate_preview(name)),
                    &field_pointer(name),
                )
                .with_expected("no form: secrets must not pass through the client")
                .warn_if(!is_secret(name))
        });
    context.judge(&NO_SECRETS, finding);

    let texts = fields().flat_map(|(name, field)| {
        ["title", "description"]
            .map(|member| (format!("{}/{member}", field_pointer(name)), &field[member]))
    });
    let mut texts = texts.chain([("/message".to_owned(), &input_request.params["message"])]);
    let link = texts.find(|(_, text)| {
        text.as_str()
            .is_some_and(|text| LINK_REGEX.is_match(text) && !is_echoed_link(context, text))
    });
    context.judge(
        &NO_LINKS,
        link.map(|(pointer, _)| {
            input_request
                .build_finding(&NO_LINKS, "link", "a form holds a link to click", &pointer)
                .with_expected("an elicitation in URL mode")
        }),
    );
}

/// Whether a link may have come from the client's own arguments.
fn is_echoed_link(context: &Context<'_>, text: &str) -> bool {
    let mut arguments = context
        .connection
        .recent_inputs
        .iter()
        .map(|input| input.message.params()["arguments"].to_string());
    let address = text
        .split("://")
        .nth(1)
        .and_then(|rest| rest.split(['/', ' ', ')', '"']).next())
        .unwrap_or_default();
    arguments.any(|argument_text| argument_text.contains(address))
}

fn normalize_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "")
        .to_ascii_lowercase()
}

fn is_secret(name: &str) -> bool {
    SECRET_NAMES.contains(&normalize_name(name).as_str())
}

fn has_credentials(url: &Url) -> bool {
    let fragment = url::form_urlencoded::parse(url.fragment().unwrap_or_default().as_bytes());
    let mut parameters = url.query_pairs().chain(fragment);
    url.password().is_some()
        || parameters.any(|(name, value)| is_secret(&name) && !value.is_empty())
}

fn is_for_development(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            !name.contains('.')
                || [".localhost", ".local", ".internal", ".test"]
                    .iter()
                    .any(|suffix| name.ends_with(suffix))
        }
        Some(Host::Ipv4(address)) => {
            address.is_loopback() || address.is_private() || address.is_unspecified()
        }
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        None => false,
    }
}
