//! The method table: the permitted senders, revisions and required capability of each method.

use serde_json::Value;

use super::{Revision, Revisions, Role, json};

/// The name of a tool that no server has.
pub const UNKNOWN_TOOL: &str = "mcp-proctor-no-such-tool";

/// A tool name or task id with this prefix is assumed not to exist, unless the server lists it.
pub const RESERVED_PREFIX: &str = "mcp-proctor";

#[derive(Debug, PartialEq, Eq)]
pub struct Method {
    pub name: &'static str,
    pub from_client: Revisions,
    /// Stateless servers ask for input inside results, which does not count as sending.
    pub from_server: Revisions,
    /// A JSON Pointer into the capabilities of the side that offers the feature: the receiver of
    /// a request, the sender of a notification.
    pub capability: Option<&'static str>,
    /// The member of `params` that `Mcp-Name` mirrors.
    pub name_parameter: Option<&'static str>,
    pub list: Option<List>,
    pub cacheable: bool,
    pub may_require_input: bool,
}

/// The shape of a paginated list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List {
    /// The member of the result that holds the items.
    pub items: &'static str,
    /// The member of an item that identifies it.
    pub key: &'static str,
}

pub const TASKS_EXTENSION_ID: &str = "io.modelcontextprotocol/tasks";

const ALL: Revisions = Revisions::ALL;
const NONE: Revisions = Revisions::NONE;
const HANDSHAKE: Revisions = Revisions::HANDSHAKE;
const STATELESS: Revisions = Revisions::STATELESS;
const CORE_TASKS: Revisions = Revisions::CORE_TASKS;
/// The JSON Pointer of the tasks extension within a capabilities object.
pub(super) const TASKS_EXTENSION: &str = "/extensions/io.modelcontextprotocol~1tasks";

#[rustfmt::skip]
pub static METHODS: &[Method] = &[
    Method::new("initialize", HANDSHAKE, NONE),
    Method::new("ping", HANDSHAKE, HANDSHAKE),
    Method::new("server/discover", STATELESS, NONE).with_caching(),
    Method::new("tools/list", ALL, NONE).with_capability("/tools").with_list("tools", "name").with_caching(),
    Method::new("tools/call", ALL, NONE).with_capability("/tools").with_name_parameter("name").with_input_requests(),
    Method::new("resources/list", ALL, NONE).with_capability("/resources").with_list("resources", "uri").with_caching(),
    Method::new("resources/templates/list", ALL, NONE).with_capability("/resources").with_list("resourceTemplates", "uriTemplate").with_caching(),
    Method::new("resources/read", ALL, NONE).with_capability("/resources").with_name_parameter("uri").with_input_requests().with_caching(),
    Method::new("resources/subscribe", HANDSHAKE, NONE).with_capability("/resources/subscribe"),
    Method::new("resources/unsubscribe", HANDSHAKE, NONE).with_capability("/resources/subscribe"),
    Method::new("prompts/list", ALL, NONE).with_capability("/prompts").with_list("prompts", "name").with_caching(),
    Method::new("prompts/get", ALL, NONE).with_capability("/prompts").with_name_parameter("name").with_input_requests(),
    Method::new("completion/complete", ALL, NONE).with_capability("/completions"),
    Method::new("logging/setLevel", HANDSHAKE, NONE).with_capability("/logging"),
    Method::new("subscriptions/listen", STATELESS, NONE),
    Method::new("sampling/createMessage", NONE, HANDSHAKE).with_capability("/sampling"),
    Method::new("roots/list", NONE, HANDSHAKE).with_capability("/roots"),
    Method::new("elicitation/create", NONE, HANDSHAKE.and(Revisions::ELICITATION)).with_capability("/elicitation"),
    Method::new("tasks/get", CORE_TASKS, CORE_TASKS).with_capability("/tasks"),
    Method::new("tasks/result", CORE_TASKS, CORE_TASKS).with_capability("/tasks"),
    Method::new("tasks/list", CORE_TASKS, CORE_TASKS).with_capability("/tasks/list"),
    Method::new("tasks/cancel", CORE_TASKS, CORE_TASKS).with_capability("/tasks/cancel"),
    Method::new("tasks/get", STATELESS, NONE).with_capability(TASKS_EXTENSION).with_name_parameter("taskId"),
    Method::new("tasks/update", STATELESS, NONE).with_capability(TASKS_EXTENSION).with_name_parameter("taskId"),
    Method::new("tasks/cancel", STATELESS, NONE).with_capability(TASKS_EXTENSION).with_name_parameter("taskId"),
    Method::new("notifications/initialized", HANDSHAKE, NONE),
    Method::new("notifications/cancelled", ALL, ALL),
    Method::new("notifications/progress", HANDSHAKE, ALL),
    Method::new("notifications/message", NONE, ALL).with_capability("/logging"),
    Method::new("notifications/tools/list_changed", NONE, ALL).with_capability("/tools/listChanged"),
    Method::new("notifications/prompts/list_changed", NONE, ALL).with_capability("/prompts/listChanged"),
    Method::new("notifications/resources/list_changed", NONE, ALL).with_capability("/resources/listChanged"),
    Method::new("notifications/resources/updated", NONE, ALL).with_capability("/resources/subscribe"),
    Method::new("notifications/roots/list_changed", HANDSHAKE, NONE).with_capability("/roots/listChanged"),
    Method::new("notifications/elicitation/complete", NONE, Revisions::only(Revision::Nov2025)),
    Method::new("notifications/subscriptions/acknowledged", NONE, STATELESS),
    Method::new("notifications/tasks/status", CORE_TASKS, CORE_TASKS).with_capability("/tasks"),
    Method::new("notifications/tasks", NONE, STATELESS).with_capability(TASKS_EXTENSION),
];

/// The flags of a `subscriptions/listen` filter, and the notification that each asks for.
pub const LIST_FILTERS: [(&str, &str); 3] = [
    ("toolsListChanged", "notifications/tools/list_changed"),
    ("promptsListChanged", "notifications/prompts/list_changed"),
    (
        "resourcesListChanged",
        "notifications/resources/list_changed",
    ),
];
/// The member of that filter which lists resources.
pub const RESOURCE_FILTER: &str = "resourceSubscriptions";

/// The method, if `sender` may send it in this revision.
pub fn find(name: &str, sender: Role, revision: Revision) -> Option<&'static Method> {
    sent_by(sender, revision).find(|method| method.name == name)
}

/// Finds the method `name` for any sender and revision.
pub fn find_in_any_revision(name: &str) -> Option<&'static Method> {
    METHODS.iter().find(|method| method.name == name)
}

pub fn sent_by(sender: Role, revision: Revision) -> impl Iterator<Item = &'static Method> {
    METHODS.iter().filter(move |method| match sender {
        Role::Client => revision.has(method.from_client),
        Role::Server => revision.has(method.from_server),
    })
}

/// Returns the method without side effects that every server of `revision` must answer.
pub fn probe_method(revision: Revision) -> &'static str {
    if revision.is_stateless() {
        "server/discover"
    } else {
        "ping"
    }
}

/// Whether `capabilities` declares the capability at `pointer`.
pub fn has_capability(capabilities: &Value, pointer: &str) -> bool {
    // `Value::pointer` allocates for each token, and this runs for nearly every message.
    let found = match pointer
        .strip_prefix('/')
        .filter(|key| !key.contains(['/', '~']))
    {
        Some(key) => json::find(capabilities, key),
        None => capabilities.pointer(pointer),
    };
    !matches!(found, None | Some(Value::Null | Value::Bool(false)))
}

/// Whether the client supports elicitation in `mode`. A client that declares no mode supports
/// `form`.
pub fn allows_elicitation(capabilities: &Value, mode: &str) -> bool {
    let declared = &capabilities["elicitation"];
    declared[mode].is_object()
        || (mode == "form" && declared.is_object() && declared["url"].is_null())
}

impl Method {
    pub fn is_notification(&self) -> bool {
        self.name.starts_with("notifications/")
    }

    /// Returns the capability that this method requires in `revision`, if `capabilities` lacks it.
    pub fn missing_capability(
        &self,
        capabilities: &Value,
        revision: Revision,
    ) -> Option<&'static str> {
        self.capability
            .filter(|&required| {
                required != "/completions" || revision.has(Revisions::COMPLETIONS_CAPABILITY)
            })
            .filter(|required| !has_capability(capabilities, required))
    }

    const fn new(name: &'static str, from_client: Revisions, from_server: Revisions) -> Self {
        Self {
            name,
            from_client,
            from_server,
            capability: None,
            name_parameter: None,
            list: None,
            cacheable: false,
            may_require_input: false,
        }
    }

    const fn with_capability(mut self, capability: &'static str) -> Self {
        self.capability = Some(capability);
        self
    }

    const fn with_name_parameter(mut self, member: &'static str) -> Self {
        self.name_parameter = Some(member);
        self
    }

    const fn with_list(mut self, items: &'static str, key: &'static str) -> Self {
        self.list = Some(List { items, key });
        self
    }

    const fn with_caching(mut self) -> Self {
        self.cacheable = true;
        self
    }

    const fn with_input_requests(mut self) -> Self {
        self.may_require_input = true;
        self
    }
}
