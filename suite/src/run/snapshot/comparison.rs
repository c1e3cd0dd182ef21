//! The differences in one section, and their check results.

use super::change::{self, Change, ChangeClass};
use super::surface::{Items, Section};
use crate::model::{CheckResult, Evidence, Source, Status};
use crate::protocol::{Revision, Transport};
use crate::run::json_diff::diff_values;

#[derive(Debug)]
pub(crate) struct Comparison {
    /// The snapshot file, or a description of the two sides.
    pub title: String,
    pub revision: Revision,
    pub section: Section,
    pub changes: Vec<Change>,
    before: Items,
    /// Has the values of `before` wherever the two differ only by masks.
    after: Items,
}

impl Comparison {
    pub(crate) fn new(
        title: String,
        revision: Revision,
        section: Section,
        before: &Items,
        after: &Items,
    ) -> Self {
        let after = change::align_masked_values(before, after);
        Self {
            title,
            revision,
            section,
            changes: change::find_changes(section, before, &after),
            before: before.clone(),
            after,
        }
    }

    /// Returns one result per change, or a single pass. Their id is `command/section`.
    pub(crate) fn to_results(
        &self,
        command: &str,
        transport: Transport,
        compatible: Status,
    ) -> Vec<CheckResult> {
        let result = |status, message| {
            CheckResult::new(
                format!("{command}/{}", self.section.name()),
                self.revision,
                transport,
                status,
                message,
            )
        };
        let results = self.changes.iter().map(
            |Change {
                 class,
                 item,
                 description,
             }| CheckResult {
                cause: format!("{class}: {item}: {description}"),
                evidence: vec![Evidence {
                    from: Source::Harness,
                    text: self.diff_item(item).join("\n"),
                    mark: None,
                }],
                ..result(
                    if *class == ChangeClass::Breaking {
                        Status::Fail
                    } else {
                        compatible
                    },
                    format!("{class}: {item}: {description}"),
                )
            },
        );
        match self.changes.is_empty() {
            true => vec![result(Status::Pass, "Nothing differs.".to_owned())],
            false => results.collect(),
        }
    }

    /// Returns the lines of the unified diff of `item`.
    pub(crate) fn diff_item(&self, item: &str) -> Vec<String> {
        diff_values(self.before.get(item), self.after.get(item))
    }
}
