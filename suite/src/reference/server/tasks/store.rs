//! The task store and the state of each task.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use uuid::Uuid;

use crate::protocol::{Revision, task};
use crate::reference::server::call::{Call, HandlerError};
use crate::reference::server::lock;
use crate::reference::server::session::Session;

/// Tasks are not evicted before they expire, so new tasks are rejected above this limit.
const MAX_TASKS: usize = 1024;
const TTL_MS: u64 = 90_000;
const POLL_INTERVAL_MS: u64 = 20;

#[derive(Default)]
pub(crate) struct Store(Mutex<BTreeMap<String, Arc<Task>>>);

pub(crate) struct Task {
    pub id: String,
    pub revision: Revision,
    pub expiry: Instant,
    pub state: watch::Sender<State>,
    /// The only session that may access the task. If `None`, knowledge of the id grants access.
    owner: Option<Weak<Session>>,
    created_at: Timestamp,
}

#[derive(Default)]
pub(crate) struct State {
    /// The input requests that have no response yet, by key.
    pub input_requests: Map<String, Value>,
    pub input_responses: Map<String, Value>,
    pub outcome: Option<TaskOutcome>,
    updated_at: Timestamp,
}

#[derive(Clone)]
pub(crate) enum TaskOutcome {
    Result(Value),
    Error(Value),
    Cancelled,
}

impl Store {
    /// Returns `None` if the store already holds `MAX_TASKS` tasks.
    pub(crate) fn add(&self, call: &Call) -> Option<Arc<Task>> {
        let mut tasks = lock(&self.0);
        if tasks.len() >= MAX_TASKS {
            let now = Instant::now();
            tasks.retain(|_, task| task.should_retain(now));
        }
        let created_at = Timestamp::now();
        let task = (tasks.len() < MAX_TASKS).then(|| Task {
            id: Uuid::new_v4().to_string(),
            revision: call.revision,
            expiry: Instant::now() + Duration::from_millis(TTL_MS),
            state: watch::Sender::new(State {
                updated_at: created_at,
                ..State::default()
            }),
            owner: super::is_client_identifiable(call).then(|| Arc::downgrade(&call.session)),
            created_at,
        })?;
        let entry = tasks.entry(task.id.clone());
        Some(entry.or_insert(Arc::new(task)).clone())
    }

    pub(crate) fn find(&self, call: &Call, id: &str) -> Result<Arc<Task>, HandlerError> {
        let task = lock(&self.0).get(id).cloned();
        task.filter(|task| task.is_visible_to(call))
            .ok_or_else(|| HandlerError::invalid_params("no such task, or it has expired"))
    }

    /// Returns up to `limit` of the caller's tasks with an id greater than `id`, in id order.
    pub(crate) fn list_after(&self, call: &Call, id: &str, limit: usize) -> Vec<Arc<Task>> {
        let tasks = lock(&self.0);
        let later = tasks.values().filter(|task| task.id.as_str() > id);
        let visible = later.filter(|task| task.is_visible_to(call));
        visible.take(limit).cloned().collect()
    }
}

impl Task {
    /// Applies `change` unless the task has ended, and returns whether it was applied.
    pub(crate) fn update(&self, change: impl FnOnce(&mut State)) -> bool {
        self.state.send_if_modified(|state| {
            let is_running = state.outcome.is_none();
            if is_running {
                change(state);
                state.updated_at = Timestamp::now();
            }
            is_running
        })
    }

    pub(crate) fn finish(&self, outcome: TaskOutcome) -> bool {
        self.update(|state| {
            state.input_requests.clear();
            state.input_responses.clear();
            state.outcome = Some(outcome);
        })
    }

    /// Ignores a response whose `key` has no pending input request.
    pub(crate) fn record_input_response(&self, key: &str, response: &Value) {
        self.update(|state| {
            if state.input_requests.shift_remove(key).is_some() {
                state
                    .input_responses
                    .insert(key.to_owned(), response.clone());
            }
        });
    }

    /// Waits until `find` returns `Some`.
    pub(crate) async fn wait_until<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        let mut states = self.state.subscribe();
        loop {
            if let Some(found) = find(&states.borrow_and_update()) {
                return found;
            }
            // The task holds the sender, so the channel stays open.
            states.changed().await.ok();
        }
    }

    pub(crate) async fn wait_for_outcome(&self) -> TaskOutcome {
        self.wait_until(|state| state.outcome.clone()).await
    }

    /// The task object in the format of its revision.
    pub(crate) fn snapshot(&self) -> Value {
        let (state, names) = (self.state.borrow(), task::wire_names(self.revision));
        let is_detailed = self.revision.is_stateless();
        let (status, detail) = match &state.outcome {
            None if state.input_requests.is_empty() => ("working", None),
            None => {
                let requests = state.input_requests.clone().into();
                ("input_required", Some(("inputRequests", requests)))
            }
            Some(TaskOutcome::Result(result)) if result["isError"] == true && !is_detailed => {
                ("failed", None)
            }
            Some(TaskOutcome::Result(result)) => ("completed", Some(("result", result.clone()))),
            Some(TaskOutcome::Error(error)) => ("failed", Some(("error", error.clone()))),
            Some(TaskOutcome::Cancelled) => ("cancelled", None),
        };
        let mut snapshot = json!({
            "taskId": self.id,
            "status": status,
            "createdAt": format!("{:.3}", self.created_at),
            "lastUpdatedAt": format!("{:.3}", state.updated_at),
            names.ttl: TTL_MS,
            names.poll_interval: POLL_INTERVAL_MS,
        });
        if status == "failed" {
            snapshot["statusMessage"] = "The tool did not finish its work.".into();
        }
        if let Some((member, value)) = detail.filter(|_| is_detailed) {
            snapshot[member] = value;
        }
        snapshot
    }

    fn is_visible_to(&self, call: &Call) -> bool {
        let is_caller = |owner: &Weak<Session>| owner.as_ptr() == Arc::as_ptr(&call.session);
        self.revision == call.revision && self.owner.as_ref().is_none_or(is_caller)
    }

    fn should_retain(&self, now: Instant) -> bool {
        let is_orphan = (self.owner.as_ref()).is_some_and(|owner| owner.strong_count() == 0);
        now < self.expiry && !is_orphan
    }
}
