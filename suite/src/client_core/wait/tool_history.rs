//! The observed latency class of each tool, which decides whether a timeout is a failure.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::tracking::{Defect, Outcome, TrackedMessage};
use crate::util::sync::lock;

/// A tool that has answered within this time is expected to answer within `--timeout`.
const PROMPT_LATENCY: Duration = Duration::from_secs(2);

/// The [`Responsiveness`] of each tool, by name. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct ToolHistory(Arc<Mutex<HashMap<String, Responsiveness>>>);

/// A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Responsiveness {
    /// It has answered within `PROMPT_LATENCY`, so no reply within `--timeout` is a failure.
    Prompt,
    /// It has answered after more than `--timeout`.
    Slow,
    /// It sent no reply within the extended timeout while the server answered other requests.
    TimedOut,
}

impl ToolHistory {
    /// `None` if the tool has been seen to answer neither promptly nor after `--timeout`.
    pub fn get(&self, tool: &str) -> Option<Responsiveness> {
        lock(&self.0).get(tool).copied()
    }

    /// Records `observed` for `tool`, unless a later variant is already recorded.
    pub fn record(&self, tool: &str, observed: Responsiveness) {
        let mut tools = lock(&self.0);
        match tools.get_mut(tool) {
            Some(known) => *known = observed.max(*known),
            None => drop(tools.insert(tool.to_owned(), observed)),
        }
    }

    /// Records the latency of a call that ran its tool. A rejected call is ignored.
    pub fn record_outcome(&self, outcome: &Outcome, timeout: Duration) {
        let call = &outcome.call;
        let (Some(tool), Some(reply)) = (get_tool_name(call), outcome.reply()) else {
            return;
        };
        let is_valid = (call.defects.iter()).all(|defect| matches!(defect, Defect::Unverified));
        let is_final = reply.final_result().is_some() || reply.message.is_error();
        if !is_valid || !is_final || outcome.requires_input() || !outcome.is_conclusive() {
            return;
        }
        let latency = Duration::from_micros(reply.event.at.saturating_sub(call.event.at));
        if latency > timeout {
            self.record(tool, Responsiveness::Slow);
        } else if latency < PROMPT_LATENCY {
            self.record(tool, Responsiveness::Prompt);
        }
    }
}

pub(super) fn get_tool_name(call: &TrackedMessage) -> Option<&str> {
    call.subject()
        .filter(|_| call.message.method() == "tools/call")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client_core::test_support::{TIMEOUT, build_outcome, build_tool_call};

    #[test]
    fn slow_reply_overrides_prompt_replies() {
        let (history, call) = (
            ToolHistory::default(),
            build_tool_call("export", Vec::new()),
        );
        let replies = [
            (2000, None),
            (1999, Some(Responsiveness::Prompt)),
            (10_001, Some(Responsiveness::Slow)),
            (1, Some(Responsiveness::Slow)),
        ];
        for (latency_ms, expected) in replies {
            history.record_outcome(&build_outcome(&call, Some(latency_ms)), TIMEOUT);
            assert_eq!(history.get("export"), expected);
        }
    }

    #[test]
    fn invalid_call_is_ignored() {
        let history = ToolHistory::default();
        let call = build_tool_call("export", vec![Defect::UnsupportedVersion]);
        history.record_outcome(&build_outcome(&call, Some(1)), TIMEOUT);
        assert_eq!(history.get("export"), None);
    }
}
