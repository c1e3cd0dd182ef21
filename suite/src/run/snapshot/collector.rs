//! Collects the public interface of a server in one revision.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::surface::{Section, Surface, UNANSWERED};
use crate::engine::session::{
    InputCallResult, MAX_INPUT_ROUNDS, RoundOptions, Session, SessionFactory,
};
use crate::protocol::method::{self, UNKNOWN_TOOL};
use crate::protocol::{NONEXISTENT_PREFIX, Revision, json};
use crate::tracking::{Answer, Outcome};
use crate::transcript::EventKind;
use crate::vector::bind::VectorBinder;
use crate::vector::{Source, response};

/// The requests to send in addition to the list requests, by section and name.
pub(super) type RequestPlan = BTreeMap<(Section, String), Value>;

/// User-defined changes to the default requests.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallOptions {
    /// Additional requests, each with `method` and `params`.
    pub extra: Vec<Value>,
    /// Globs for the tool names, prompt names and resource URIs to skip.
    pub skip: Vec<WildMatch>,
}

/// The maximum number of resources to read, in URI order.
const MAX_RESOURCE_READS: usize = 100;

/// Collects one sample on a dedicated connection.
pub(super) struct SnapshotCollector {
    session: Session,
    pub surface: Surface,
}

impl SnapshotCollector {
    /// Connects, and reads the server's metadata and lists.
    pub(super) async fn start(factory: &SessionFactory, revision: Revision) -> Result<Self> {
        let mut session = factory.with_discarded_events().connect(revision).await?;
        let initial_outcome = match revision.is_stateless() {
            true => session.call("server/discover", Value::Null).await,
            false => session.perform_handshake().await,
        };
        ensure_observed(initial_outcome.as_ref())?;
        let matches_revision = |initial_outcome: &&Outcome| {
            initial_outcome
                .reply()
                .is_some_and(|reply| reply.revision == revision)
        };
        let server_info = initial_outcome
            .as_ref()
            .filter(matches_revision)
            .and_then(Outcome::result)
            .map(response::extract_server_info);
        let mut collector = Self {
            session,
            surface: Surface::new(revision),
        };
        let server_info =
            server_info.with_context(|| format!("the server does not support {revision}"))?;
        let capabilities = server_info.get("capabilities").cloned().unwrap_or_default();
        server_info
            .into_iter()
            .for_each(|(name, value)| collector.surface.insert(Section::Server, name, value));
        for (section, list) in Section::ALL.into_iter().filter_map(|section| {
            Some((
                section,
                method::find_in_any_revision(section.list_method()?)?,
            ))
        }) {
            if list.missing_capability(&capabilities, revision).is_none() {
                collector.read_list(section, list).await?;
            }
        }
        Ok(collector)
    }

    /// Plans a request for each listed item that is allowed, and for each kind of error.
    pub(super) fn build_plan(&self, calls: &CallOptions) -> RequestPlan {
        let filter = self.session.factory().connector.filter();
        let mut plan: RequestPlan = self.session.inspect(|_, catalog| {
            let may_call = |name: &str| filter.allows(name);
            let binder = VectorBinder::new(catalog, self.session.revision(), &may_call);
            let mut plan = plan_valid_requests(&binder);
            plan.extend(plan_error_requests(&binder, |pointer| {
                catalog.declares(pointer)
            }));
            plan
        });
        for request in &calls.extra {
            let arguments = request["params"]
                .get("arguments")
                .map(|arguments| format!(" {arguments}"))
                .unwrap_or_default();
            plan.insert(
                (Section::Calls, format_request_name(request) + &arguments),
                request.clone(),
            );
        }
        plan.retain(|_, request| {
            !calls
                .skip
                .iter()
                .any(|glob| get_subject(request).is_some_and(|name| glob.matches(name)))
        });
        plan
    }

    /// Sends the requests that the tool-call filter allows. Returns the surface and the message
    /// count.
    pub(super) async fn finish(mut self, plan: &RequestPlan) -> Result<(Surface, u64)> {
        for ((section, name), request) in plan {
            if self.session.is_broken() {
                let new_session = self
                    .session
                    .factory()
                    .open_session(self.session.revision())
                    .await?;
                std::mem::replace(&mut self.session, new_session)
                    .close()
                    .await;
            }
            let call = self.session.call_with_input(
                request.clone(),
                MAX_INPUT_ROUNDS,
                RoundOptions::default(),
            );
            let Ok(InputCallResult { outcome, .. }) = call.await else {
                continue;
            };
            ensure_observed(outcome.as_ref())?;
            let mut entry = json!({"request": request});
            entry["answer"] = normalize_outcome(outcome.as_ref());
            self.surface.insert(*section, name.clone(), entry);
        }
        let recorder = self.session.factory().recorder.clone();
        self.session.close().await;
        self.surface.redact_secrets(&recorder.clone_redactor());
        Ok((self.surface, recorder.build_report("").messages))
    }

    async fn read_list(&mut self, section: Section, method: &method::Method) -> Result<()> {
        let Some(list) = method.list else {
            return Ok(());
        };
        let pages = self.session.read_list(method.name).await;
        ensure_observed(pages.last())?;
        // An incomplete list would be reported as removed items.
        let last_page = pages
            .last()
            .filter(|last_page| last_page.reply().is_some() && last_page.is_conclusive());
        let last_page =
            last_page.with_context(|| format!("the server did not respond to {}", method.name))?;
        if last_page.result().is_none() {
            let entry = json!({"request": {"method": method.name}, "answer": normalize_outcome(Some(last_page))});
            self.surface
                .insert(Section::Errors, method.name.to_owned(), entry);
        }
        for item in pages
            .iter()
            .filter_map(Outcome::result)
            .flat_map(|page| json::items(&page[list.items]))
        {
            let name = item[list.key]
                .as_str()
                .map_or_else(|| item[list.key].to_string(), str::to_owned);
            self.surface.insert(section, name, item.clone());
        }
        Ok(())
    }
}

/// Fails if `outcome` was abandoned because of a gateway error, an expired login or a harness limit.
fn ensure_observed(outcome: Option<&Outcome>) -> Result<()> {
    let Some(outcome) = outcome.filter(|outcome| matches!(outcome.answer, Answer::Abandoned))
    else {
        return Ok(());
    };
    let reason = match outcome.end_event.as_ref().map(|ending| &ending.kind) {
        Some(EventKind::Limit { what }) => what.clone(),
        _ => format!("it got {}", outcome.describe()),
    };
    bail!(
        "the answer to {} could not be observed: {reason}",
        outcome.call.describe()
    )
}

fn normalize_outcome(outcome: Option<&Outcome>) -> Value {
    match (
        outcome.and_then(Outcome::reply),
        outcome.and_then(Outcome::status),
    ) {
        (Some(reply), _) => response::normalize_response(&reply.message.value),
        (None, Some(status)) if status >= 400 => json!({"status": status}),
        _ => UNANSWERED.into(),
    }
}

fn plan_valid_requests(binder: &VectorBinder<'_>) -> RequestPlan {
    let sources = [
        (Source::Tools, "tools/call"),
        (Source::Prompts, "prompts/get"),
        (Source::Resources, "resources/read"),
        (Source::Templates, "resources/read"),
    ];
    let mut plan = RequestPlan::new();
    for (source, method) in sources {
        let requests: BTreeMap<_, _> = binder
            .values(source)
            .iter()
            .map(|values| build_request(method, values))
            .map(|request| (format_request_name(&request), request))
            .collect();
        let limit = if source == Source::Resources {
            MAX_RESOURCE_READS
        } else {
            usize::MAX
        };
        plan.extend(
            requests
                .into_iter()
                .take(limit)
                .map(|(name, request)| ((Section::Calls, name), request)),
        );
    }
    plan
}

fn plan_error_requests(binder: &VectorBinder<'_>, declares: impl Fn(&str) -> bool) -> RequestPlan {
    let mut plan = RequestPlan::new();
    let mut add = |name: String, request| {
        plan.entry((Section::Errors, name)).or_insert(request);
    };
    add(
        "unknown method".to_owned(),
        json!({"method": format!("{NONEXISTENT_PREFIX}/method")}),
    );
    let unknown = [
        ("/tools", "tool", "tools/call", UNKNOWN_TOOL),
        ("/prompts", "prompt", "prompts/get", NONEXISTENT_PREFIX),
    ];
    for (_, kind, method, name) in unknown
        .into_iter()
        .filter(|(capability, ..)| declares(capability))
    {
        add(
            format!("unknown {kind}"),
            build_request(method, &json!({"name": name, "arguments": {}})),
        );
    }
    for missing in binder.values(Source::MissingResources).iter() {
        add(
            "unknown resource".to_owned(),
            build_request("resources/read", missing),
        );
    }
    for (source, method) in [
        (Source::BadArguments, "tools/call"),
        (Source::IncompletePrompts, "prompts/get"),
    ] {
        for request in binder
            .values(source)
            .iter()
            .map(|values| build_request(method, values))
        {
            add(
                format!("{} with bad arguments", format_request_name(&request)),
                request,
            );
        }
    }
    plan
}

fn build_request(method: &str, values: &Value) -> Value {
    let params = ["name", "uri", "arguments"]
        .into_iter()
        .filter_map(|member| Some((member, values.get(member)?.clone())));
    json!({"method": method, "params": params.collect::<Value>()})
}

fn format_request_name(request: &Value) -> String {
    let words = [request["method"].as_str(), get_subject(request)];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn get_subject(request: &Value) -> Option<&str> {
    request["params"][method::find_in_any_revision(request["method"].as_str()?)?.name_parameter?]
        .as_str()
}
