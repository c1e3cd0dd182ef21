//! The server's tools, resources and prompts, and their paginated lists.

use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::call::{Call, HandlerError, HandlerResult};
use super::content;
use super::input::InputRequest;
use crate::protocol::json;
use crate::protocol::method::List;
use crate::protocol::schema::PeerSchema;

/// Small, so that clients must paginate.
const PAGE_SIZE: usize = 2;

pub(super) struct Catalog {
    pub capabilities: Value,
    pub tools: PaginatedList,
    pub resources: PaginatedList,
    pub templates: PaginatedList,
    pub prompts: PaginatedList,
}

#[derive(Default)]
pub(super) struct PaginatedList {
    items: Vec<Item>,
    /// The number of items on the first page in addition to `PAGE_SIZE`.
    first_page_extra_count: usize,
}

pub(super) struct Item {
    /// The list entry, in the format of the newest revision.
    pub definition: Value,
    /// Completion values, by argument name.
    pub suggestions: Vec<(&'static str, Vec<&'static str>)>,
    /// The input that a stateless call requests before it becomes a task, with its key.
    pub initial_input_request: Option<KeyedInputRequest>,
    handler: Handler,
    input_schema: OnceLock<Option<PeerSchema>>,
}

type KeyedInputRequest = (&'static str, fn() -> InputRequest);

enum Handler {
    Sync(fn(&Call) -> HandlerResult),
    Async(fn(&Call) -> BoxFuture<'_, HandlerResult>),
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            capabilities: json!({
                "tools": {"listChanged": true},
                "resources": {"listChanged": true, "subscribe": true},
                "prompts": {"listChanged": true},
                "completions": {},
                "logging": {},
            }),
            tools: PaginatedList::default(),
            resources: PaginatedList::default(),
            templates: PaginatedList::default(),
            prompts: PaginatedList::default(),
        }
    }
}

impl Catalog {
    /// Keeps all items added so far on the first page, for runners that do not paginate.
    pub(super) fn keep_on_first_page(&mut self) {
        let Self {
            tools,
            resources,
            templates,
            prompts,
            ..
        } = self;
        for list in [tools, resources, templates, prompts] {
            list.first_page_extra_count = list.items.len();
        }
    }

    /// Returns the resource or template that matches `uri`.
    pub(super) fn find_resource(&self, uri: &str) -> Option<&Item> {
        let matches_uri = |item: &&Item| {
            let template = item.definition["uriTemplate"].as_str();
            template.is_some_and(|template| match_template_variable(template, uri).is_some())
        };
        let listed = self.resources.find("uri", uri);
        listed.or_else(|| self.templates.items.iter().find(matches_uri))
    }
}

impl PaginatedList {
    pub(super) fn add(
        &mut self,
        definition: Value,
        handler: fn(&Call) -> HandlerResult,
    ) -> &mut Item {
        self.push(definition, Handler::Sync(handler))
    }

    /// Adds an item whose handler awaits a timer or the client.
    pub(super) fn add_async(
        &mut self,
        definition: Value,
        handler: fn(&Call) -> BoxFuture<'_, HandlerResult>,
    ) -> &mut Item {
        self.push(definition, Handler::Async(handler))
    }

    pub(super) fn find(&self, key: &str, value: &str) -> Option<&Item> {
        self.items.iter().find(|item| item.definition[key] == value)
    }

    pub(super) fn get_page(&self, call: &Call, list: List) -> HandlerResult {
        let page_offset = |page_index| {
            if page_index == 0 {
                0
            } else {
                self.first_page_extra_count + page_index * PAGE_SIZE
            }
        };
        let page_exists = |page_index: &usize| page_offset(*page_index) < self.items.len();
        let page_index = match call.params()["cursor"].as_str() {
            None => 0,
            Some(requested_cursor) => (1..)
                .take_while(page_exists)
                .find(|&page_index| format_cursor(list, page_index) == requested_cursor)
                .ok_or_else(|| HandlerError::invalid_params("unknown cursor"))?,
        };
        let items = self
            .items
            .iter()
            .take(page_offset(page_index + 1))
            .skip(page_offset(page_index));
        let mut page = json!({});
        page[list.items] = items
            .map(|item| content::adapt_to_revision(item.definition.clone(), call.revision))
            .collect();
        if page_exists(&(page_index + 1)) {
            page["nextCursor"] = format_cursor(list, page_index + 1).into();
        }
        Ok(page)
    }

    fn push(&mut self, definition: Value, handler: Handler) -> &mut Item {
        self.items.push_mut(Item {
            definition,
            suggestions: Vec::new(),
            initial_input_request: None,
            handler,
            input_schema: OnceLock::new(),
        })
    }
}

impl Item {
    pub(super) fn add_suggestions(
        &mut self,
        argument: &'static str,
        values: impl IntoIterator<Item = &'static str>,
    ) {
        self.suggestions
            .push((argument, values.into_iter().collect()));
    }

    pub(super) async fn run(&self, call: &Call) -> HandlerResult {
        match self.handler {
            Handler::Sync(handler) => handler(call),
            Handler::Async(handler) => handler(call).await,
        }
    }

    /// Returns the first schema violation in `arguments`. Schemas are compiled on first use, to
    /// keep startup fast.
    pub(super) fn find_argument_violation(&self, arguments: &Value) -> Option<String> {
        let compile = || PeerSchema::compile(&self.definition["inputSchema"]).ok();
        let schema = self.input_schema.get_or_init(compile).as_ref()?;
        match schema.check(arguments) {
            Some(violations) => violations.first().map(ToString::to_string),
            None => Some("they are too large to validate".into()),
        }
    }

    /// Returns a required prompt argument that `call` lacks.
    pub(super) fn find_missing_argument(&self, call: &Call) -> Option<&str> {
        json::items(&self.definition["arguments"])
            .iter()
            .filter(|argument| argument["required"] == true)
            .filter_map(|argument| argument["name"].as_str())
            .find(|name| call.argument(name).is_null())
    }
}

/// The cursor encodes `list` and `page`, so it is deterministic and valid in any process.
pub(super) fn format_cursor(list: List, page: usize) -> String {
    format!("{}-page-{page}", list.items)
}

/// Returns the value in `uri` of the single variable of `template`.
pub(super) fn match_template_variable<'a>(template: &str, uri: &'a str) -> Option<&'a str> {
    let (prefix, rest) = template.split_once('{')?;
    let (_, suffix) = rest.split_once('}')?;
    let value = uri.strip_prefix(prefix)?.strip_suffix(suffix)?;
    let is_one_segment = !value.is_empty() && !value.contains(['/', '?', '#']);
    (is_one_segment && fluent_uri::Uri::parse(uri).is_ok()).then_some(value)
}
