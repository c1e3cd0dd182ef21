//! Judges a client's authorization request.

use url::Url;

use super::checks::{
    CHALLENGE_SCOPE, CLIENT_ID, CREDENTIALS_PER_ISSUER, ISS, METADATA_DOCUMENT,
    METADATA_DOCUMENT_URL, OFFLINE_ACCESS, PKCE, RESOURCE_PARAMETER, RESOURCE_SPECIFIC,
    SCOPE_SELECTION, SCOPE_UNION, STATE, STEP_UP,
};
use super::discovery::judge_redirect_uri;
use super::{Flow, get_origin, judge_condition, parse_endpoint};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Context, Finding};
use crate::protocol::Revisions;
use crate::protocol::http::is_loopback;
use crate::protocol::oauth::{self, Form, Scopes, format_scopes};

impl Flow {
    pub(super) fn judge_authorization_request(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let form = Form::from_request(exchange.request);
        self.judge_client(context, &form, &get_origin(exchange));
        self.judge_resource(context, &form, "authorization");
        judge_pkce(context, &form);
        judge_condition(
            context,
            &STATE,
            form.get("state").is_some(),
            "missing",
            "the authorization request has no `state`",
        );
        if form.get("state").is_none() {
            self.goal_trackers
                .retain(|tracker| tracker.check.id != STATE.id);
        }
        let mut scopes = form.scopes();
        let requests_offline_access = scopes.remove("offline_access");
        self.judge_offline_access(context, &form, requests_offline_access);
        match self.requested_scopes.replace(scopes.clone()) {
            None => self.judge_first_scopes(context, &scopes),
            Some(earlier) => self.judge_step_up(context, &earlier, &scopes),
        }
        self.required_scopes = None;
        let response_params =
            Form::from_url(exchange.head.headers.get("Location").unwrap_or_default());
        let is_forged = response_params
            .get("iss")
            .is_some_and(|iss| self.server_metadata["issuer"] != iss);
        self.forged_error = response_params
            .get("error_description")
            .filter(|_| is_forged)
            .map(str::to_owned);
    }

    /// Judges `text` that the client printed, which counts as displayed to its user.
    pub(super) fn judge_output(&self, context: &mut Context<'_>, text: &str) {
        if self
            .forged_error
            .as_ref()
            .is_some_and(|description| text.contains(description))
        {
            context.report(Finding::new(
                &ISS,
                "error-shown",
                "it shows the `error_description` of a response from another issuer",
            ));
        }
    }

    /// `request` is `authorization` or `token`.
    pub(super) fn judge_resource(&self, context: &mut Context<'_>, form: &Form, request: &str) {
        let Some(server) = parse_endpoint(context) else {
            return;
        };
        let Some(resource) = form.get("resource") else {
            return context.report(
                Finding::new(
                    &RESOURCE_PARAMETER,
                    request,
                    format!("the {request} request has no `resource`"),
                )
                .with_expected(server),
            );
        };
        if !oauth::identifies_server(resource, &server) {
            let message = format!(
                "`resource` is {resource:?}, which is not a canonical URI of the MCP server"
            );
            return context
                .report(Finding::new(&RESOURCE_PARAMETER, "other", message).with_expected(server));
        }
        context.pass(&RESOURCE_PARAMETER);
        let declared_resource = self.resource_metadata["resource"]
            .as_str()
            .unwrap_or(server.as_str());
        let is_exact =
            resource.eq_ignore_ascii_case(declared_resource) || resource == server.as_str();
        judge_condition(
            context,
            &RESOURCE_SPECIFIC,
            is_exact,
            "inexact",
            format!(
                "`resource` is {resource:?}, where the server calls itself {declared_resource:?}"
            ),
        );
    }

    fn judge_client(&self, context: &mut Context<'_>, form: &Form, origin: &str) {
        let (id, redirect) = (
            form.get("client_id").unwrap_or_default(),
            form.get("redirect_uri"),
        );
        redirect
            .into_iter()
            .for_each(|uri| judge_redirect_uri(context, uri));
        match (
            self.registrations.get(id),
            Url::parse(id).ok().filter(Url::has_host),
        ) {
            (Some(registration), _) if registration.origin != origin => {
                context.report(Finding::new(
                    &CREDENTIALS_PER_ISSUER,
                    "reused",
                    "it shows one authorization server the client id that another gave it",
                ));
            }
            (Some(registration), _) => {
                let mut registered = oauth::iter_strings(&registration.answer["redirect_uris"]);
                let is_registered = redirect.is_none_or(|used| {
                    registered.any(|candidate| is_same_redirect(candidate, used))
                });
                judge_condition(
                    context,
                    &CLIENT_ID,
                    is_registered,
                    "redirect-uri",
                    "it asks to be redirected to a URI that it has not registered",
                );
            }
            (None, Some(url)) => {
                let is_valid_url = url.scheme() == "https" && url.path() != "/";
                judge_condition(
                    context,
                    &METADATA_DOCUMENT_URL,
                    is_valid_url,
                    "unfit",
                    format!("the client id {id:?} is not an HTTPS URL with a path"),
                );
                let is_supported =
                    self.server_metadata["client_id_metadata_document_supported"] == true;
                judge_condition(
                    context,
                    &METADATA_DOCUMENT,
                    is_supported,
                    "unsupported",
                    "it uses a metadata document, which this authorization server does not support",
                );
            }
            (None, None) => judge_condition(
                context,
                &CLIENT_ID,
                self.provisioned_client_id.as_deref() == Some(id),
                "unknown",
                "it uses a client id that it was never given",
            ),
        }
    }

    fn judge_offline_access(&self, context: &mut Context<'_>, form: &Form, is_requested: bool) {
        let is_listed =
            oauth::contains_string(&self.server_metadata["scopes_supported"], "offline_access");
        judge_condition(
            context,
            &OFFLINE_ACCESS,
            is_listed || !is_requested,
            "unlisted",
            "it asks for `offline_access`, which the authorization server does not list",
        );
        if is_requested {
            self.judge_refresh_grant(context, form.get("client_id").unwrap_or_default());
        }
    }

    fn judge_first_scopes(&self, context: &mut Context<'_>, requested: &Scopes) {
        let (challenged, supported) = (
            self.challenge.scopes(),
            oauth::supported_scopes(&self.resource_metadata),
        );
        if !supported.is_empty() && !challenged.is_subset(&supported) {
            let ignores_challenge = !challenged.is_subset(requested)
                && requested.is_subset(&supported)
                && !requested.is_empty();
            judge_condition(
                context,
                &CHALLENGE_SCOPE,
                !ignores_challenge,
                "overruled",
                format!(
                    "it asks for scopes from `scopes_supported`, although the challenge names {:?}",
                    format_scopes(&challenged)
                ),
            );
            if ignores_challenge {
                return;
            }
        }
        let (expected_scopes, source) = match (challenged.is_empty(), supported.is_empty()) {
            (false, _) => (challenged, "challenge"),
            (true, false) => (supported, "metadata"),
            (true, true) => (Scopes::new(), "server"),
        };
        let format_scopes = |scopes: &Scopes| {
            if scopes.is_empty() {
                "no scope".to_owned()
            } else {
                format!("{:?}", format_scopes(scopes))
            }
        };
        let cause = if expected_scopes.is_subset(requested) {
            "more"
        } else {
            source
        };
        judge_condition(
            context,
            &SCOPE_SELECTION,
            *requested == expected_scopes,
            cause,
            format!(
                "it asks for {}, where the {source} names {}",
                format_scopes(requested),
                format_scopes(&expected_scopes)
            ),
        );
    }

    fn judge_step_up(&self, context: &mut Context<'_>, earlier: &Scopes, requested: &Scopes) {
        let Some(required) = self
            .required_scopes
            .as_ref()
            .filter(|required| !required.is_subset(earlier))
        else {
            return;
        };
        judge_condition(
            context,
            &STEP_UP,
            required.is_subset(requested),
            "other-scopes",
            format!(
                "it authorizes again without {:?}, which the 403 named",
                format_scopes(required)
            ),
        );
        judge_condition(
            context,
            &SCOPE_UNION,
            earlier.is_subset(requested),
            "dropped",
            format!(
                "it authorizes again without {:?}, which it had before",
                format_scopes(&(earlier - requested))
            ),
        );
    }
}

fn judge_pkce(context: &mut Context<'_>, form: &Form) {
    if form.get("response_type") != Some("code") {
        context.report(Finding::new(
            &PKCE,
            "response-type",
            "the authorization request's `response_type` is not `code`",
        ));
    } else if form.get("code_challenge").is_none() {
        context.report(Finding::new(
            &PKCE,
            "no-challenge",
            "the authorization request has no `code_challenge`",
        ));
    } else if form.get("code_challenge_method") != Some("S256")
        && context.revision.has(Revisions::PKCE_S256)
    {
        context.report(Finding::new(
            &PKCE,
            "plain",
            "`code_challenge_method` is not S256",
        ));
    }
}

/// A loopback redirect URI may use any port (RFC 8252).
fn is_same_redirect(registered: &str, used: &str) -> bool {
    let strip_port = |uri: &str| {
        let mut url = Url::parse(uri).ok().filter(is_loopback)?;
        url.set_port(None).ok().map(|()| url)
    };
    registered == used || strip_port(registered).is_some_and(|url| Some(url) == strip_port(used))
}
