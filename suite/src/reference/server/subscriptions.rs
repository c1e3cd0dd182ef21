//! Change notifications, sent through `subscriptions/listen` or through a session.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokio::sync::broadcast::{self, error::RecvError};

use super::call::{Call, HandlerResult};
use super::session::Session;
use super::{Server, tasks};
use crate::protocol::{json, jsonrpc, meta, method, task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Tools,
    Prompts,
    Resource(&'static str),
    /// The server is about to exit.
    Shutdown,
}

impl Server {
    pub(super) fn broadcast_change(&self, change: Change) {
        // A send error means that there are no receivers.
        self.changes.send(change).ok();
    }
}

pub(super) async fn listen(call: &Call) -> HandlerResult {
    let mut changes = call.server().changes.subscribe();
    let mut filter = negotiate_filter(call);
    let subscribed_tasks = tasks::find_subscribed_tasks(call)?;
    if let Some(subscribed_tasks) = &subscribed_tasks {
        filter[task::FILTER] = subscribed_tasks
            .iter()
            .map(|task| task.id.as_str())
            .collect();
    }
    let id = &call.request.value["id"];
    let with_subscription_id = |mut params: Value| {
        params["_meta"][meta::SUBSCRIPTION_ID] = id.clone();
        params
    };
    let acknowledgement = with_subscription_id(json!({"notifications": filter}));
    call.notify("notifications/subscriptions/acknowledged", acknowledgement);
    let forward_notifications = async {
        while let Some((name, params)) = next_notification(&mut changes).await {
            let is_enabled = |(flag, filter_method): &(&str, &str)| {
                *filter_method == name && filter[flag] == true
            };
            let is_subscribed =
                json::items(&filter[method::RESOURCE_FILTER]).contains(&params["uri"]);
            if is_subscribed || method::LIST_FILTERS.iter().any(is_enabled) {
                call.notify(name, with_subscription_id(params));
            }
        }
    };
    let report = |snapshot| {
        call.notify(
            task::wire_names(call.revision).notification,
            with_subscription_id(snapshot),
        )
    };
    tokio::select! {
        () = forward_notifications => {}
        () = tasks::report_changes(subscribed_tasks.as_deref().unwrap_or_default(), report) => {}
    }
    let reason = json!({"requestId": id, "reason": "the server is shutting down"});
    call.notify("notifications/cancelled", with_subscription_id(reason));
    Ok(with_subscription_id(json!({})))
}

pub(super) fn subscribe(call: &Call) -> Value {
    let uri = call.string_param("uri").to_owned();
    call.session.state().subscribed_uris.insert(uri);
    json!({})
}

pub(super) fn unsubscribe(call: &Call) -> Value {
    call.session
        .state()
        .subscribed_uris
        .remove(call.string_param("uri"));
    json!({})
}

/// Sends `session` every list change, and the updates of the resources that it subscribed to.
pub(super) fn forward_changes(session: Arc<Session>) -> impl Future<Output = ()> {
    let mut changes = session.server.changes.subscribe();
    async move {
        while let Some((name, params)) = next_notification(&mut changes).await {
            let is_subscribed = |uri| session.state().subscribed_uris.contains(uri);
            if params["uri"].as_str().is_none_or(is_subscribed) {
                session.send_unsolicited(jsonrpc::build_notification(name, params));
            }
        }
    }
}

/// Returns the subset of the requested filter that the server accepts.
fn negotiate_filter(call: &Call) -> Value {
    let requested = &call.params()["notifications"];
    let mut accepted: Map<_, _> = method::LIST_FILTERS
        .iter()
        .filter(|(key, _)| requested[key] == true)
        .map(|(key, _)| ((*key).to_owned(), true.into()))
        .collect();
    if let Some(uris) = requested.get(method::RESOURCE_FILTER) {
        let catalog = &call.server().catalog;
        let exists = |uri: &&Value| {
            uri.as_str()
                .and_then(|uri| catalog.find_resource(uri))
                .is_some()
        };
        let known_uris = json::items(uris).iter().filter(exists).cloned().collect();
        accepted.insert(method::RESOURCE_FILTER.to_owned(), known_uris);
    }
    accepted.into()
}

/// Returns the notification method and params for the next change, or `None` at shutdown.
async fn next_notification(
    changes: &mut broadcast::Receiver<Change>,
) -> Option<(&'static str, Value)> {
    loop {
        return match changes.recv().await {
            Ok(Change::Tools) => Some(("notifications/tools/list_changed", Value::Null)),
            Ok(Change::Prompts) => Some(("notifications/prompts/list_changed", Value::Null)),
            Ok(Change::Resource(uri)) => {
                Some(("notifications/resources/updated", json!({"uri": uri})))
            }
            Ok(Change::Shutdown) | Err(RecvError::Closed) => None,
            Err(RecvError::Lagged(_)) => continue,
        };
    }
}
