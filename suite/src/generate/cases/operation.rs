//! The operations that a server offers, each with a generator for its request params.

use std::cell::OnceCell;
use std::collections::HashSet;

use fluent_uri::pct_enc::EString;
use fluent_uri::pct_enc::encoder::Data;
use serde_json::{Map, Value, json};

use crate::generate::messages::set_protocol_version;
use crate::protocol::method::{self, Method};
use crate::protocol::uri_template;
use crate::protocol::{NONEXISTENT_PREFIX, Revision, Role, json, schema};
use crate::schema_gen::Choices;
use crate::schema_gen::Values;
use crate::tracking::Catalog;
use crate::vector::Source;
use crate::vector::bind::VectorBinder;

/// Methods that only order-aware cases send.
const SEQUENCED_METHODS: [&str; 3] = [
    "initialize",
    "notifications/initialized",
    "subscriptions/listen",
];

const READ_VERBS: [&str; 8] = [
    "find", "get", "list", "open", "query", "read", "search", "show",
];

pub(super) struct Operations {
    /// Tools, then the other requests, then notifications.
    all: Vec<Operation>,
    tool_count: usize,
    request_count: usize,
    pub skipped: Vec<String>,
}

pub(super) struct Operation {
    pub method: &'static str,
    /// The definition from `tools/list`, if the operation is a tool.
    pub definition: Value,
    revision: Revision,
    /// The params that identify the target of the request.
    fixed_params: Value,
    value_target: ValueTarget,
    schema: Value,
    values: OnceCell<Option<Values>>,
    boundary_values: OnceCell<Vec<Value>>,
}

/// Where a generated value is placed in the params.
enum ValueTarget {
    Arguments,
    /// Into the variables of this URI template.
    Uri(String),
    /// The value is the whole params object, except for `fixed_params`.
    Params,
}

impl Operations {
    pub(super) fn new(
        catalog: &Catalog,
        revision: Revision,
        may_call: &dyn Fn(&str) -> bool,
    ) -> Self {
        let bindings = VectorBinder::new(catalog, revision, may_call);
        let source_values = |source| bindings.values(source).to_vec();
        let mut all: Vec<_> = source_values(Source::Tools)
            .iter()
            .map(|tool| Operation::from_tool(revision, tool))
            .collect();
        let tool_count = all.len();
        let bound_names: HashSet<_> = all.iter().map(Operation::name).collect();
        let skipped = bindings
            .callable_tools()
            .filter(|tool| !bound_names.contains(tool.key.as_str()));
        let skipped = skipped.map(|tool| tool.key.clone()).collect();
        let samples = source_values(Source::Calls);
        let from_method = |method: &'static Method| {
            let sample = samples.iter().find(|call| call["method"] == method.name);
            let resource = source_values(Source::Resources).first().cloned();
            let fixed_params = sample
                .map(|call| call["params"].clone())
                .filter(|_| method.name != "logging/setLevel");
            Operation::from_method(
                revision,
                method.name,
                fixed_params.or(resource.filter(|_| method.name.ends_with("subscribe"))),
            )
        };
        let is_offered = |method: &Method| {
            method
                .capability
                .is_none_or(|pointer| catalog.declares(pointer))
        };
        let (notifications, requests): (Vec<_>, Vec<_>) = method::sent_by(Role::Client, revision)
            .filter(|method| {
                !SEQUENCED_METHODS.contains(&method.name)
                    && (method.is_notification() || is_offered(method))
            })
            .partition(|method| method.is_notification());
        all.extend(
            catalog
                .items("prompts/list")
                .iter()
                .map(|prompt| Operation::from_prompt(revision, &prompt.definition)),
        );
        all.extend(
            catalog
                .items("resources/templates/list")
                .iter()
                .map(|template| Operation::from_template(revision, &template.key)),
        );
        all.extend(requests.into_iter().map(from_method));
        for (source, method) in [
            (Source::Resources, "resources/read"),
            (Source::Completions, "completion/complete"),
        ] {
            if all.iter().any(|operation| operation.method == method) {
                all.extend(
                    source_values(source)
                        .into_iter()
                        .skip(1)
                        .map(|fixed_params| {
                            Operation::from_method(revision, method, Some(fixed_params))
                        }),
                );
            }
        }
        let request_count = all.len();
        all.extend(notifications.into_iter().map(from_method));
        Self {
            all,
            tool_count,
            request_count,
            skipped,
        }
    }

    pub(super) fn all(&self) -> &[Operation] {
        &self.all
    }

    pub(super) fn tools(&self) -> &[Operation] {
        &self.all[..self.tool_count]
    }

    pub(super) fn requests(&self) -> &[Operation] {
        &self.all[..self.request_count]
    }

    pub(super) fn notifications(&self) -> &[Operation] {
        &self.all[self.request_count..]
    }

    /// Picks a tool with probability 1/2, since tools contain the server's own code.
    pub(super) fn pick_request(&self, choices: &mut Choices) -> &Operation {
        let (tools, others) = self.requests().split_at(self.tool_count);
        let pool = if tools.is_empty() || choices.one_in(2) {
            others
        } else {
            tools
        };
        // Every revision has a request that needs no capability.
        &pool[choices.below(pool.len())]
    }

    /// Finds the operation that `call` invokes.
    pub(super) fn find_for_call(&self, call: &Value) -> Option<&Operation> {
        let candidates = || {
            self.all
                .iter()
                .filter(|operation| call["method"] == operation.method)
        };
        let is_named = |operation: &&Operation| operation.matches_params(&call["params"]);
        let generic_operation =
            || candidates().find(|operation| matches!(operation.value_target, ValueTarget::Params));
        candidates().find(is_named).or_else(generic_operation)
    }

    /// Returns the default value at `pointer` in `call`.
    pub(super) fn default_value_at(&self, call: &Value, pointer: &str) -> Option<Value> {
        let is_known = call["method"]
            .as_str()
            .and_then(method::find_in_any_revision)
            .is_some();
        match pointer {
            "/jsonrpc" => return Some("2.0".into()),
            "/id" => return Some(1.into()),
            "/method" if is_known => return Some(call["method"].clone()),
            "/method" => return Some("no/such".into()),
            _ => {}
        }
        let operation = self.find_for_call(call)?;
        // Every array index is mapped to 0.
        let is_index = |token: &str| token.parse::<usize>().is_ok();
        let tokens: Vec<_> = (pointer.strip_prefix("/params")?.split('/'))
            .map(|token| if is_index(token) { "0" } else { token })
            .collect();
        let lookup = |params: Value| params.pointer(&tokens.join("/")).cloned();
        lookup(operation.simplest_params()).or_else(|| lookup(operation.fullest_params()))
    }
}

impl Operation {
    /// An operation that generates all params of `method`. It targets the item in `fixed_params`,
    /// or else a nonexistent one.
    pub(super) fn from_method(
        revision: Revision,
        method: &'static str,
        fixed_params: Option<Value>,
    ) -> Self {
        let mut schema = schema::params_schema(revision, method).unwrap_or_default();
        // `_meta` is the same for every method, and `inputResponses` could give consent that the
        // user has not given.
        let omitted: &[_] = if method == method::probe_method(revision) {
            &[]
        } else {
            &["_meta", "inputResponses"]
        };
        remove_properties(&mut schema, omitted);
        let nonexistent_target = || json!({"name": NONEXISTENT_PREFIX, "taskId": NONEXISTENT_PREFIX, "requestId": NONEXISTENT_PREFIX});
        Self::new(
            revision,
            method,
            fixed_params.unwrap_or_else(nonexistent_target),
            ValueTarget::Params,
            schema,
        )
    }

    /// The tool's or prompt's name.
    fn name(&self) -> &str {
        self.fixed_params["name"].as_str().unwrap_or_default()
    }

    /// Uses `readOnlyHint`, or else a heuristic on the name. It affects only the order of cases,
    /// not which tools may be called.
    pub(super) fn is_likely_read_only(&self) -> bool {
        let name = self.name().to_lowercase();
        let hint = self.definition["annotations"]["readOnlyHint"].as_bool();
        hint.unwrap_or_else(|| READ_VERBS.iter().any(|verb| name.starts_with(verb)))
    }

    pub(super) fn simplest_params(&self) -> Value {
        self.build_params(self.values().and_then(Values::simplest))
    }

    pub(super) fn fullest_params(&self) -> Value {
        self.build_params(self.values().and_then(Values::fullest))
    }

    pub(super) fn generate_valid_params(&self, choices: &mut Choices) -> Value {
        self.build_params(self.values().and_then(|values| values.valid(choices)))
    }

    /// Whether the arguments in `params` are valid for this tool or prompt.
    pub(super) fn accepts(&self, params: &Value) -> bool {
        let no_arguments = json!({});
        let arguments = params.get("arguments").unwrap_or(&no_arguments);
        let values = self
            .values()
            .filter(|_| matches!(self.value_target, ValueTarget::Arguments));
        values.is_none_or(|values| values.accepts(arguments))
    }

    /// Generates invalid params, or valid ones if the schema accepts everything.
    pub(super) fn generate_invalid_params(&self, choices: &mut Choices) -> Value {
        match self.values().and_then(|values| values.any_invalid(choices)) {
            Some(invalid) => self.build_params(Some(invalid.value)),
            None => self.generate_valid_params(choices),
        }
    }

    /// Returns the params for boundary value `index`. These values are at or just past the schema's
    /// limits.
    pub(super) fn boundary_params(&self, index: usize) -> Option<Value> {
        let values = self.values()?;
        let boundary_values = self.boundary_values.get_or_init(|| {
            let mut boundary_values = values.boundaries();
            let insert_index = boundary_values.len().min(2);
            boundary_values.splice(
                insert_index..insert_index,
                values.invalid().into_iter().map(|invalid| invalid.value),
            );
            boundary_values
        });
        Some(self.build_params(Some(boundary_values.get(index)?.clone())))
    }

    fn new(
        revision: Revision,
        method: &'static str,
        fixed_params: Value,
        value_target: ValueTarget,
        schema: Value,
    ) -> Self {
        Self {
            method,
            definition: Value::Null,
            revision,
            fixed_params,
            value_target,
            schema,
            values: OnceCell::new(),
            boundary_values: OnceCell::new(),
        }
    }

    fn from_tool(revision: Revision, bound: &Value) -> Self {
        let (fixed_params, definition) =
            (json!({"name": bound["name"]}), bound["definition"].clone());
        let schema = definition["inputSchema"].clone();
        Self {
            definition,
            ..Self::new(
                revision,
                "tools/call",
                fixed_params,
                ValueTarget::Arguments,
                schema,
            )
        }
    }

    fn from_prompt(revision: Revision, prompt: &Value) -> Self {
        let arguments = json::items(&prompt["arguments"]).iter();
        let named = arguments.filter_map(|argument| {
            Some((argument["name"].as_str()?, argument["required"] == true))
        });
        Self::new(
            revision,
            "prompts/get",
            json!({"name": prompt["name"]}),
            ValueTarget::Arguments,
            build_string_object_schema(named),
        )
    }

    fn from_template(revision: Revision, template: &str) -> Self {
        let schema =
            build_string_object_schema(uri_template::variables(template).map(|name| (name, true)));
        Self::new(
            revision,
            "resources/read",
            json!({}),
            ValueTarget::Uri(template.to_owned()),
            schema,
        )
    }

    fn values(&self) -> Option<&Values> {
        self.values
            .get_or_init(|| Values::new(&self.schema))
            .as_ref()
    }

    fn matches_params(&self, params: &Value) -> bool {
        match &self.value_target {
            ValueTarget::Arguments => params["name"] == self.fixed_params["name"],
            ValueTarget::Uri(template) => {
                let start = uri_template::prefix(template);
                params["uri"]
                    .as_str()
                    .is_some_and(|uri| uri.starts_with(start))
            }
            ValueTarget::Params => ["uri", "ref"]
                .iter()
                .all(|key| params.get(key) == self.fixed_params.get(key)),
        }
    }

    fn build_params(&self, generated: Option<Value>) -> Value {
        let mut generated = generated
            .filter(Value::is_object)
            .unwrap_or_else(|| json!({}));
        match &self.value_target {
            ValueTarget::Arguments => Value::from_iter([
                ("name", self.fixed_params["name"].clone()),
                ("arguments", generated),
            ]),
            ValueTarget::Uri(template) => {
                json!({"uri": uri_template::expand(template, |name| generated[name].as_str().map(percent_encode))})
            }
            ValueTarget::Params => {
                apply_fixed_params(&mut generated, &self.fixed_params);
                set_protocol_version(&mut generated, self.revision);
                generated
            }
        }
    }
}

/// Copies `fixed_params` into `generated`, except where the generated member is missing or has
/// another type, which is what the case tests.
fn apply_fixed_params(generated: &mut Value, fixed_params: &Value) {
    let kind = std::mem::discriminant::<Value>;
    for (key, value) in fixed_params.as_object().into_iter().flatten() {
        match (key.as_str(), generated.get_mut(key)) {
            ("value", _) => {}
            ("argument", Some(inner)) => apply_fixed_params(inner, value),
            ("arguments", None) => generated[key] = value.clone(),
            (_, Some(existing)) if kind(existing) == kind(value) => *existing = value.clone(),
            _ => {}
        }
    }
}

fn remove_properties(schema: &mut Value, members: &[&str]) {
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.retain(|name, _| !members.contains(&name.as_str()));
    }
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| !members.iter().any(|member| name == member));
    }
    for part in schema
        .get_mut("allOf")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        remove_properties(part, members);
    }
}

/// Builds the schema of an object of strings from `(name, is_required)` pairs.
fn build_string_object_schema<'a>(members: impl Iterator<Item = (&'a str, bool)>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, is_required) in members {
        if properties
            .insert(name.to_owned(), json!({"type": "string"}))
            .is_none()
            && is_required
        {
            required.push(name);
        }
    }
    json!({"type": "object", "properties": properties, "required": required})
}

fn percent_encode(text: &str) -> String {
    let mut encoded = EString::<Data>::new();
    encoded.encode_str::<Data>(text);
    encoded.into_string()
}
