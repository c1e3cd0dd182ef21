//! Binds the variables of a vector to a server's catalog.

mod arguments;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Map, Value, json};

use self::arguments::{
    build_complete_prompt, build_incomplete_prompts, build_invalid_calls, build_valid_call,
};
use super::{Needs, Source, Values, Vector, mirrors};
use crate::judge::pattern;
use crate::judge::rules::server::SKIP_NO_CALLABLE_TOOL;
use crate::protocol::method::{self, Method};
use crate::protocol::{NONEXISTENT_PREFIX, Revision, Role, schema, task, uri_template};
use crate::tracking::{Catalog, Item};

pub struct VectorBinder<'a> {
    catalog: &'a Catalog,
    revision: Revision,
    may_call: &'a dyn Fn(&str) -> bool,
    /// Cached, because generating arguments is expensive and many vectors use the same source.
    sources: RefCell<BTreeMap<Source, Rc<[Value]>>>,
}

const MAX_SCHEMES: usize = 8;

impl<'a> VectorBinder<'a> {
    pub fn new(
        catalog: &'a Catalog,
        revision: Revision,
        may_call: &'a dyn Fn(&str) -> bool,
    ) -> Self {
        Self {
            catalog,
            revision,
            may_call,
            sources: RefCell::default(),
        }
    }

    /// The variables for each run of a vector, or why it cannot run. `base` is an object.
    pub fn bind(&self, vector: &Vector, base: &Value) -> Result<Vec<Value>, String> {
        if let Some(reason) = self.find_unmet_need(&vector.needs) {
            return Err(reason);
        }
        let mut combinations: Box<dyn Iterator<Item = Value>> =
            Box::new(std::iter::once(base.clone()));
        for (name, values) in &vector.each {
            let values = match values {
                Values::Listed(listed) => listed.as_slice().into(),
                Values::From(source) => Some(self.values(*source))
                    .filter(|found| !found.is_empty())
                    .ok_or_else(|| self.explain_empty_source(*source))?,
            };
            combinations = Box::new(combinations.flat_map(move |variables| {
                let values = values.clone();
                (0..values.len())
                    .map(move |index| with_member(variables.clone(), name, values[index].clone()))
            }));
        }
        let matching = combinations.filter(|variables| {
            vector
                .filter
                .as_ref()
                .is_none_or(|filter| pattern::matches(filter, variables))
        });
        Ok(matching.take(vector.limit.unwrap_or(usize::MAX)).collect())
    }

    pub fn values(&self, source: Source) -> Rc<[Value]> {
        if let Some(cached) = self.sources.borrow().get(&source) {
            return cached.clone();
        }
        let listed = |method| self.catalog.items(method).iter();
        let values: Rc<[Value]> = match source {
            Source::Tools => {
let (destructive, others): (Vec<_>, Vec<_>) = self.callable_tools().partition(|tool| is_destructive(tool));
others.into_iter().chain(destructive).filter_map(build_valid_call).collect() }
            Source::BadArguments => self.callable_tools().flat_map(build_invalid_calls).collect(),
            Source::TaskTools => self.build_task_calls().into(),
            Source::Resources => listed("resources/list")
                .map(|resource| json!({"uri": resource.key}))
                .collect(),
            Source::Templates => listed("resources/templates/list")
                .map(|template| json!({"uriTemplate": template.key, "uri": uri_template::expand(&template.key, |_| None)}))
                .collect(),
            Source::MissingResources => self.build_missing_uris().iter().map(|uri| json!({"uri": uri})).collect(),
            Source::Prompts => listed("prompts/list")
                .map(|prompt| build_complete_prompt(prompt))
                .collect(),
            Source::IncompletePrompts => listed("prompts/list")
                .flat_map(|prompt| build_incomplete_prompts(prompt))
                .collect(),
            Source::Completions => listed("prompts/list")
                .flat_map(|prompt| arguments::build_prompt_completions(prompt, |_| true))
                .chain(listed("resources/templates/list").flat_map(|template| arguments::build_template_completions(template)))
                .collect(),
            Source::SoleArguments => listed("prompts/list")
                .filter_map(|prompt| arguments::build_sole_prompt_completion(prompt))
                .chain(listed("resources/templates/list").filter_map(|template| arguments::build_sole_template_completion(template)))
                .collect(),
            Source::Lists => self
                .declared_methods()
                .filter(|method| method.list.is_some())
                .map(|method| json!({"method": method.name}))
                .collect(),
            Source::Calls => self
                .declared_methods()
                .filter_map(|method| {
                    Some(json!({"method": method.name, "params": self.build_sample_params(method)?}))
                })
                .collect(),
            Source::BadCalls => self
                .values(Source::Calls)
                .iter()
                .flat_map(|call| self.build_invalid_variants(call))
                .collect(),
            Source::UndeclaredCalls => self.build_undeclared_calls().into(),
            Source::Mirrors => self.build_mirror_calls().into(),
Source::Versions => self.catalog.versions.iter().map(|version| json!(version)).collect(),
        };
        self.sources.borrow_mut().insert(source, values.clone());
        values
    }

    fn find_unmet_need(&self, needs: &Needs) -> Option<String> {
        let catalog = self.catalog;
        let has_resource = |key: &str| {
            catalog
                .find_item("resources/list", key)
                .or(catalog.find_item("resources/templates/list", key))
                .is_some()
        };
        let find_unmet = |names: &[String], is_met: &dyn Fn(&str) -> bool| {
            names.iter().find(|name| !is_met(name)).cloned()
        };
        (find_unmet(&needs.capabilities, &|pointer| catalog.declares(pointer))
            .map(|pointer| format_undeclared(&pointer)))
        .or_else(|| {
            find_unmet(&needs.tools, &|name| catalog.find_tool(name).is_some())
                .map(|name| format!("the server has no tool {name}"))
        })
        .or_else(|| {
            find_unmet(&needs.tools, self.may_call)
                .map(|name| format!("{name} may not be called: use --allow-tool {name}"))
        })
        .or_else(|| {
            find_unmet(&needs.prompts, &|name| {
                catalog.find_item("prompts/list", name).is_some()
            })
            .map(|name| format!("the server has no prompt {name}"))
        })
        .or_else(|| {
            find_unmet(&needs.resources, &has_resource)
                .map(|uri| format!("the server has no resource {uri}"))
        })
    }

    fn explain_empty_source(&self, source: Source) -> String {
        let (capability, reason) = match source {
            Source::Tools | Source::BadArguments if self.catalog.items("tools/list").is_empty() => {
                ("/tools", "the server lists no tools")
            }
            Source::Tools | Source::BadArguments if self.callable_tools().next().is_none() => {
                ("/tools", SKIP_NO_CALLABLE_TOOL)
            }
            Source::Tools => (
                "/tools",
                "no valid arguments could be made for a tool that may be called",
            ),
            Source::BadArguments => (
                "/tools",
                "no tool that may be called constrains its arguments",
            ),
            Source::TaskTools => (
                task::wire_names(self.revision).capability,
                "no tool that may be called runs as a task: name one with --allow-tool",
            ),
            Source::Resources => ("/resources", "the server lists no resources"),
            Source::Templates => ("/resources", "the server lists no resource templates"),
            Source::MissingResources => (
                "/resources",
                "a template of the server's stands for every URI",
            ),
            Source::Prompts => ("/prompts", "the server lists no prompts"),
            Source::IncompletePrompts => ("/prompts", "no prompt has a required argument"),
            Source::Completions => ("/completions", "no prompt or template has an argument"),
            Source::SoleArguments => (
                "/completions",
                "no prompt or template needs just one argument",
            ),
            Source::Lists | Source::Calls | Source::BadCalls => {
                ("", "the server declares no tools, resources or prompts")
            }
            Source::Mirrors => (
                "",
                "the server has no resource, no prompt, and no tool that may be called",
            ),
            Source::Versions => ("", "the server lists no versions in server/discover"),
            Source::UndeclaredCalls => ("", "the server declares every capability"),
        };
        if self.catalog.declares(capability) {
            reason.to_owned()
        } else {
            format_undeclared(capability)
        }
    }

    /// Excludes tools that run only as tasks, and the fixtures that exist to change a list.
    pub fn callable_tools(&self) -> impl Iterator<Item = &'a Item> {
        let is_regular =
            |tool: &&Item| !task::is_required_by(&tool.definition) && !tool.changes_lists();
        self.catalog
            .items("tools/list")
            .iter()
            .map(AsRef::as_ref)
            .filter(is_regular)
            .filter(|tool| (self.may_call)(&tool.key))
    }

    /// With the extension, any call may become a task.
    fn build_task_calls(&self) -> Vec<Value> {
        let is_declared = |_: &&Value| {
            self.catalog
                .declares(task::wire_names(self.revision).capability)
        };
        let Some(declared) = self.catalog.capabilities.as_ref().filter(is_declared) else {
            return Vec::new();
        };
        let tools = self.catalog.items("tools/list").iter();
        tools
            .filter(|tool| self.revision.is_stateless() || task::is_supported_by(&tool.definition))
            .filter(|tool| (self.may_call)(&tool.key) && !tool.changes_lists())
            .filter_map(|tool| {
                Some(with_member(
                    build_valid_call(tool)?,
                    "tasks",
                    declared["tasks"].clone(),
                ))
            })
            .collect()
    }

    fn request_methods(&self) -> impl Iterator<Item = &'static Method> {
        method::sent_by(Role::Client, self.revision).filter(|method| !method.is_notification())
    }

    fn declared_methods(&self) -> impl Iterator<Item = &'static Method> {
        self.request_methods().filter(|method| {
            method
                .capability
                .is_none_or(|pointer| self.catalog.declares(pointer))
        })
    }

    /// Builds valid params for `method` that do not change the connection's state.
    fn build_sample_params(&self, method: &Method) -> Option<Value> {
        let first_value = |source, members: &[&str]| {
            let values = self.values(source);
            let first_value = values.first()?;
            Some(
                members
                    .iter()
                    .map(|&member| (member, first_value[member].clone()))
                    .collect(),
            )
        };
        match method.name {
            "tools/call" => first_value(Source::Tools, &["name", "arguments"]),
            "resources/read" => first_value(Source::Resources, &["uri"]),
            "prompts/get" => first_value(Source::Prompts, &["name", "arguments"]),
            "completion/complete" => first_value(Source::Completions, &["ref", "argument"]),
            "logging/setLevel" => Some(json!({"level": "debug"})),
            "ping" | "server/discover" => Some(json!({})),
            _ => method.list.map(|_| json!({})),
        }
    }

    fn build_invalid_variants(&self, call: &Value) -> Vec<Value> {
        let (name, valid) = (call["method"].as_str().unwrap_or_default(), &call["params"]);
        let mut variants = Vec::new();
        for member in valid.as_object().into_iter().flat_map(Map::keys) {
            variants.extend([
                without_member(valid.clone(), member),
                with_member(valid.clone(), member, 7.into()),
            ]);
        }
        if method::find_in_any_revision(name).is_some_and(|method| method.list.is_some()) {
            variants.push(json!({"cursor": 7}));
        }
        let baseline = schema::validate_params(self.revision, name, Some(valid)).len();
        variants.retain(|params| {
            schema::validate_params(self.revision, name, Some(params)).len() > baseline
        });
        variants
            .into_iter()
            .map(|params| json!({"method": name, "params": params}))
            .collect()
    }

    fn build_undeclared_calls(&self) -> Vec<Value> {
        let Some(capabilities) = &self.catalog.capabilities else {
            return Vec::new();
        };
        let undeclared = self.request_methods().filter(|method| {
            method
                .missing_capability(capabilities, self.revision)
                .is_some()
        });
        let safe_methods = undeclared.filter(|method| {
            method.list.is_some()
                || method.name == "logging/setLevel"
                || method.name == "completion/complete"
        });
        safe_methods
            .filter_map(|method| {
                Some(json!({"method": method.name, "params": self.build_sample_params(method)?}))
            })
            .collect()
    }

    fn build_mirror_calls(&self) -> Vec<Value> {
        let mut calls: Vec<_> = self
            .values(Source::Calls)
            .iter()
            .filter_map(mirrors::build_name_entry)
            .collect();
        for call in self.values(Source::Tools).iter() {
            let tool = call["name"]
                .as_str()
                .and_then(|name| self.catalog.find_tool(name));
            let arguments = call.get("fullArguments").unwrap_or(&call["arguments"]);
            calls.extend(
                tool.into_iter()
                    .flat_map(|tool| mirrors::build_parameter_entries(tool, arguments)),
            );
        }
        calls
    }

    /// Builds one nonexistent URI per scheme that the server lists, so that "not found" is the only
    /// applicable error.
    fn build_missing_uris(&self) -> Vec<String> {
        let is_missing = |uri: &String| {
            self.catalog.declares("/resources") && !self.catalog.has_template_for(uri)
        };
        let uri_for_scheme = |scheme| match scheme {
            "file" => format!("file:///{NONEXISTENT_PREFIX}"),
            _ => format!("{scheme}://{NONEXISTENT_PREFIX}.invalid/resource"),
        };
        let listed = self.catalog.items("resources/list").iter();
        let schemes = listed.filter_map(|resource| Some(resource.key.split_once("://")?.0));
        let mut uris = Vec::new();
        for uri in schemes.map(uri_for_scheme).filter(is_missing) {
            if uris.len() < MAX_SCHEMES && !uris.contains(&uri) {
                uris.push(uri);
            }
        }
        if uris.is_empty() {
            uris.extend(Some(uri_for_scheme(NONEXISTENT_PREFIX)).filter(is_missing));
        }
        uris
    }
}

fn format_undeclared(pointer: &str) -> String {
    format!(
        "the server does not declare {}",
        pointer
            .trim_start_matches('/')
            .replace('/', ".")
            .replace("~1", "/")
    )
}

/// Such tools are called last, so that read tools see the data that write tools have created.
fn is_destructive(tool: &Item) -> bool {
    let name = tool.key.to_lowercase();
    ["delete", "remove", "clear", "reset", "drop"]
        .iter()
        .any(|verb| name.contains(verb))
}

fn with_member(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

fn without_member(mut object: Value, key: &str) -> Value {
    object
        .as_object_mut()
        .map(|members| members.shift_remove(key));
    object
}
