//! Prepares a run for publication: without secrets, local paths, stderr or contents.

use std::path::Path;

use anyhow::Result;

use super::reduction::Reducer;
use crate::engine::Recorder;
use crate::model::Report;
use crate::transcript::Event;

/// What a certificate holds of a run.
#[derive(Debug)]
pub struct Evidence {
    pub target: String,
    pub notes: Vec<String>,
    pub events: Vec<Event>,
}

impl Evidence {
    /// `directory` is the target's working directory, if it is not ours.
    pub fn collect(report: &Report, recorder: &Recorder, directory: Option<&Path>) -> Result<Self> {
        let working_directory = std::env::current_dir()?.join(directory.unwrap_or(Path::new("")));
        let words = shlex::split(&report.target).unwrap_or_default();
        let directories = [Some(working_directory.clone()), std::env::home_dir()];
        let directories = directories
            .iter()
            .flatten()
            .map(|path| path.display().to_string());
        let arguments = words
            .iter()
            .filter(|word| Path::new(word).exists())
            .cloned();
        let mut redactor = recorder.clone_redactor();
        redactor.hide_local_paths(&directories.chain(arguments).collect::<Vec<_>>());

        recorder.for_each_event(|event| redactor.discover(event))?;
        let (mut reducer, mut events) = (Reducer::default(), Vec::new());
        recorder
            .for_each_event(|event| events.extend(reducer.reduce(redactor.redact_event(event))))?;

        let target = match url::Url::parse(&report.target) {
            Ok(url) if url.has_host() => redactor.redact_text(&report.target).into_owned(),
            _ => {
                let words = words
                    .iter()
                    .map(|word| redactor.redact_text(strip_directory(word, &working_directory)));
                shlex::try_join(words.collect::<Vec<_>>().iter().map(AsRef::as_ref))?
            }
        };
        let notes = report
            .notes
            .iter()
            .map(|note| redactor.redact_text(note).into_owned());
        Ok(Self {
            target,
            notes: notes.collect(),
            events,
        })
    }
}

/// The file name, if the command-line `word` is the path of a file.
fn strip_directory<'a>(word: &'a str, working_directory: &Path) -> &'a str {
    let name = Path::new(word).file_name().and_then(|name| name.to_str());
    name.filter(|_| working_directory.join(word).is_file())
        .unwrap_or(word)
}
