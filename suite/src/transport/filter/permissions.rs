//! Which tools may be called, and which tasks changed.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use wildmatch::WildMatch;

use super::ToolPolicy;
use crate::protocol::method::RESERVED_PREFIX;
use crate::protocol::{Revision, Revisions};

/// The tools of the conformance servers in the SDKs' repositories.
const FIXTURES: &[&str] = &[
    "confirm_delete",
    "failing_job",
    "greet",
    "json_schema_2020_12_tool",
    "multi_input",
    "protocol_error_job",
    "slow_compute",
    "test_audio_content",
    "test_elicitation",
    "test_elicitation_sep1034_defaults",
    "test_elicitation_sep1330_enums",
    "test_embedded_resource",
    "test_error_handling",
    "test_image_content",
    "test_input_required_result_capabilities",
    "test_input_required_result_elicitation",
    "test_input_required_result_list_roots",
    "test_input_required_result_multi_round",
    "test_input_required_result_multiple_inputs",
    "test_input_required_result_request_state",
    "test_input_required_result_sampling",
    "test_input_required_result_tampered_state",
    "test_logging_tool",
    "test_missing_capability",
    "test_multiple_content_types",
    "test_reconnection",
    "test_sampling",
    "test_simple_text",
    "test_streaming_elicitation",
    "test_tool_with_logging",
    "test_tool_with_progress",
    "test_tool_with_task",
    "test_trigger_prompt_change",
    "test_trigger_tool_change",
    "test_x_mcp_header",
];

/// A server that lists this many `test_` fixtures is treated as a fixture server.
const MIN_FIXTURE_COUNT: usize = 3;

#[derive(Debug)]
pub(super) struct Permissions {
    policy: ToolPolicy,
    globs: Vec<WildMatch>,
    /// Every listed tool, and whether its annotations make it safe (`None` if its revision has no
    /// annotations).
    listed: BTreeMap<String, Option<bool>>,
    test_fixture_count: usize,
    own_tasks: HashSet<String>,
}

impl Permissions {
    pub(super) fn new(policy: ToolPolicy) -> Self {
        Self {
            globs: policy.allow.iter().map(|g| WildMatch::new(g)).collect(),
            policy,
            listed: BTreeMap::new(),
            test_fixture_count: 0,
            own_tasks: HashSet::new(),
        }
    }

    pub(super) fn register_tool(&mut self, revision: Revision, tool: &Value) {
        let Some(name) = tool["name"].as_str() else {
            return;
        };
        let hints = &tool["annotations"];
        let is_closed_world = match &hints["openWorldHint"] {
            Value::Null => !self.policy.is_fuzzing,
            hint => hint == false,
        };
        let is_safe = hints["readOnlyHint"] == true && is_closed_world;
        // A listing in a revision without annotations does not override those of another revision.
        let is_safe =
            (revision.has(Revisions::TOOL_ANNOTATIONS) || !hints.is_null()).then_some(is_safe);
        if let Some(was_safe) = self.listed.get_mut(name) {
            *was_safe = was_safe.iter().copied().chain(is_safe).min();
            return;
        }
        self.listed.insert(name.to_owned(), is_safe);
        if name.starts_with("test_") && FIXTURES.contains(&name) {
            self.test_fixture_count += 1;
        }
    }

    pub(super) fn allows(&self, name: &str) -> bool {
        self.is_read_only(name) || self.allows_by_name(name)
    }

    /// Whether its annotations make the tool safe, or `name` is a reserved one that is not listed.
    pub(super) fn is_read_only(&self, name: &str) -> bool {
        let by_listing = self.listed.get(name).map(|is_safe| *is_safe == Some(true));
        by_listing.unwrap_or(name.starts_with(RESERVED_PREFIX))
    }

    pub(super) fn is_fuzzing(&self) -> bool {
        self.policy.is_fuzzing
    }

    pub(super) fn allows_by_name(&self, name: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(name)) || self.is_fixture(name)
    }

    pub(super) fn allows_writes(&self) -> bool {
        self.listed.iter().any(|(name, is_safe)| {
            *is_safe != Some(true) && self.allows_by_name(name) && !self.is_fixture(name)
        })
    }

    /// Whether this is a listed tool that may not be called.
    pub(super) fn is_blocked(&self, name: &str) -> bool {
        self.listed.contains_key(name) && !self.allows(name)
    }

    pub(super) fn fixtures_allowed(&self) -> bool {
        self.policy.fixtures || self.test_fixture_count >= MIN_FIXTURE_COUNT
    }

    pub(super) fn blocked_tool_names(&self) -> Vec<String> {
        let names = self.listed.keys();
        names.filter(|name| !self.allows(name)).cloned().collect()
    }

    pub(super) fn unmatched_globs(&self) -> Vec<String> {
        let is_used = |glob: &WildMatch| self.listed.keys().any(|name| glob.matches(name));
        let globs = self.policy.allow.iter().zip(&self.globs);
        globs
            .filter(|(text, glob)| *text != "*" && !is_used(glob))
            .map(|(text, _)| text.clone())
            .collect()
    }

    pub(super) fn register_own_task(&mut self, id: &str) {
        self.own_tasks.insert(id.to_owned());
    }

    pub(super) fn may_change_task(&self, id: &str) -> bool {
        self.own_tasks.contains(id) || id.starts_with(RESERVED_PREFIX)
    }

    fn is_fixture(&self, name: &str) -> bool {
        self.fixtures_allowed() && FIXTURES.contains(&name)
    }
}
