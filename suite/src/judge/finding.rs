//! A violation reported by a rule.

use std::sync::Arc;

use super::{Check, Level};
use crate::model::Status;
use crate::tracking::TrackedMessage;
use crate::transcript::Event;

#[derive(Clone, Debug)]
pub struct Finding {
    pub check: &'static Check,
    pub status: Status,
    pub cause: String,
    pub message: String,
    pub expected: Option<String>,
    pub(super) events: Vec<Arc<Event>>,
    pub(super) mark: Option<Mark>,
}

#[derive(Clone, Debug)]
pub(super) enum Mark {
    /// A JSON Pointer into the message of an event. `None` means the current event.
    Json(String, Option<Arc<Event>>),
    Status,
    Header(String),
}

impl Finding {
    /// `cause` must be stable across runs and across occurrences of one fault: use the tool name or
    /// the kind of violation, never an id, an index or a value.
    pub fn new(
        check: &'static Check,
        cause: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        let status = match check.level {
            Level::Must => Status::Fail,
            Level::Should => Status::Warn,
        };
        Self {
            check,
            status,
            cause: cause.into(),
            message: message.into(),
            expected: None,
            events: Vec::new(),
            mark: None,
        }
    }

    /// Downgrades the status to `Warn`, even for a MUST check.
    pub fn into_warning(self) -> Self {
        self.warn_if(true)
    }

    pub fn warn_if(mut self, is_warning: bool) -> Self {
        if is_warning {
            self.status = Status::Warn;
        }
        self
    }

    /// Sets the status to `Error`: the harness could not reach a verdict.
    pub fn into_inconclusive(mut self) -> Self {
        self.status = Status::Error;
        self
    }

    pub fn with_expected(mut self, expected: impl Into<String>) -> Self {
        self.expected = Some(expected.into());
        self
    }

    /// Marks the offending part of the current message, or of the response, by JSON Pointer.
    pub fn at_pointer(mut self, pointer: impl Into<String>) -> Self {
        self.mark = Some(Mark::Json(pointer.into(), None));
        self
    }

    /// Marks the status of the HTTP response.
    pub fn at_status(mut self) -> Self {
        self.mark = Some(Mark::Status);
        self
    }

    /// Marks a header, in the last request or response of the evidence that has it.
    pub fn at_header(mut self, name: impl Into<String>) -> Self {
        self.mark = Some(Mark::Header(name.into()));
        self
    }

    /// Adds earlier events to the evidence.
    pub fn with_evidence<'a>(mut self, events: impl IntoIterator<Item = &'a Arc<Event>>) -> Self {
        self.events.extend(events.into_iter().cloned());
        self
    }

    pub(super) fn bind_mark(&mut self, subject: Option<&Arc<TrackedMessage>>) {
        if let (Some(Mark::Json(pointer, event)), Some(subject)) = (&mut self.mark, subject) {
            *event = Some(subject.event.clone());
            if let Some(index) = subject.batch_index {
                pointer.insert_str(0, &format!("/{index}"));
            }
        }
    }
}
