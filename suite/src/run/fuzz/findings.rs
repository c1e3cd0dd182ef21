//! The findings of a run, one per cause, each with a vector file that reproduces it.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::engine::Recorder;
use crate::files;
use crate::files::versioned;
use crate::model::{CheckResult, Report, Status};
use crate::protocol::Revision;

pub(crate) struct FindingStore {
    output_directory: PathBuf,
    results: Vec<CheckResult>,
    names: HashSet<String>,
}

const MAX_FILE_STEM_LENGTH: usize = 80;

impl FindingStore {
    pub(crate) fn new(output_directory: PathBuf) -> Self {
        Self {
            output_directory,
            results: Vec::new(),
            names: HashSet::new(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.results.len()
    }

    pub(crate) fn contains(&self, check: &str, cause: &str, revision: Revision) -> bool {
        self.results
            .iter()
            .any(|known| known.id == check && known.cause == cause && known.revision == revision)
    }

    /// Adds `result` if it is new, and immediately writes the file that `build_file` returns for
    /// its name.
    pub(crate) fn add<T: Serialize>(
        &mut self,
        mut result: CheckResult,
        recorder: &Recorder,
        build_file: impl Fn(&str) -> T,
    ) -> Result<()> {
        if self.contains(&result.id, &result.cause, result.revision) {
            return Ok(());
        }
        let stem = build_file_stem(&result);
        for name in [stem.clone()]
            .into_iter()
            .chain((2..).map(|index| format!("{stem}-{index}")))
        {
            let path = self.output_directory.join(format!("{name}.json"));
            let text = versioned::to_json(&build_file(&name))?;
            let text =
                recorder.inspect_redactor(|redactor| redactor.replace_known(&text).into_owned());
            // A file of an earlier run may have been edited, so only an equal one is reused.
            let is_free = !path.exists() || files::read_text(&path).is_ok_and(|old| old == text);
            if is_free && self.names.insert(name) {
                files::write(&path, text)?;
                result.vector = Some(path.display().to_string());
                break;
            }
        }
        self.results.push(result);
        Ok(())
    }

    /// Adds the confirmed findings to `report`. Of the search's results, only passes and HTTP errors
    /// are retained: its findings are unconfirmed, and its skips do not indicate missing coverage.
    pub(crate) fn merge_into_report(self, report: &mut Report) {
        let found: HashSet<_> = self
            .results
            .iter()
            .map(|result| (&result.id, result.revision))
            .collect();
        report.results.retain(|result| {
            let is_blocked = result.status == Status::Error && result.cause.starts_with("http-");
            is_blocked
                || result.status == Status::Pass && !found.contains(&(&result.id, result.revision))
        });
        report.results.extend(self.results);
        report.results.sort_by_key(|result| result.revision);
    }
}

/// Safe on any file system, whatever the target calls its tools.
fn build_file_stem(result: &CheckResult) -> String {
    let description = format!("{} {}", result.id, result.cause).to_lowercase();
    let words = description
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-");
    stem.truncate(MAX_FILE_STEM_LENGTH);
    format!("{stem}-{}-{}", result.revision, result.transport)
}
