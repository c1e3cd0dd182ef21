//! Reads traffic that was saved as a transcript, a log or a HAR file, as a stream of events.

mod array;
mod clients;
mod envelope;
mod har;
mod log;
mod output;

use std::io::{BufRead, Cursor, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

pub use self::clients::{ClientRouter, Route};
use self::output::Output;
use super::file::{ReadError, Reader};
use super::{Event, EventKind};

/// The metadata and errors of an imported file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ImportSummary {
    /// The target named in a transcript's header.
    pub target: Option<String>,
    /// The first `MAX_PROBLEMS` read errors.
    pub problems: Vec<ReadError>,
    /// What the file lacks by design, for the report.
    pub notes: Vec<String>,
}

/// The name of the note on a connection whose start was not observed. Its value has the `session`
/// and the `version` of the first request, if any.
pub const JOINED_LATE: &str = "joined-late";
/// The name of the note that stands for a message whose content the file lacks. Its value has the
/// sender in `from`. If the message may be a reply, `replyId` has its id, or `null` if unknown.
pub const NOT_CAPTURED: &str = "not-captured";
/// The name of the note whose value is the file's name for the server of a connection.
pub const SERVER_NAME: &str = "server-name";

const FORMAT_DETECTION_BYTES: u64 = 64 << 10;
const MAX_PROBLEMS: usize = 10;

static HAR_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r#"^\s*\{\s*"log"\s*:\s*\{\s*"(version|creator|browser|pages|entries|comment|_\w+)""#,
    )
});

/// Detects the format from the first bytes and passes every event to `sink`. `input` is UTF-8.
pub fn read(mut input: impl BufRead, sink: &mut dyn FnMut(Event)) -> ImportSummary {
    let mut prefix = Vec::new();
    if let Err(error) = input
        .by_ref()
        .take(FORMAT_DETECTION_BYTES)
        .read_to_end(&mut prefix)
    {
        return ImportSummary {
            problems: vec![ReadError {
                line: 1,
                problem: error.to_string(),
            }],
            ..ImportSummary::default()
        };
    }
    let (is_transcript, is_har) = (is_transcript(&prefix), HAR_PREFIX.is_match(&prefix));
    let is_array = log::is_array(&prefix);
    let input = Cursor::new(prefix).chain(input);
    if is_transcript {
        return read_transcript(input, sink);
    }
    let mut output = Output::new(sink);
    let problems = if is_har {
        Vec::from_iter(har::read(input, &mut output).err())
    } else if is_array {
        log::read_array(input, &mut output)
    } else {
        log::read_lines(input, &mut output)
    };
    ImportSummary {
        target: None,
        problems,
        notes: output.format_notes(),
    }
}

fn is_transcript(prefix: &[u8]) -> bool {
    let first = serde_json::Deserializer::from_slice(prefix)
        .into_iter::<Value>()
        .next();
    matches!(first, Some(Ok(header)) if header["format"].is_u64() && header.get("transcript").is_some())
}

fn read_transcript(input: impl BufRead, sink: &mut dyn FnMut(Event)) -> ImportSummary {
    let mut imported = ImportSummary::default();
    let mut reader = match Reader::new(input) {
        Ok(reader) => reader,
        Err(problem) => {
            imported.problems.push(problem);
            return imported;
        }
    };
    let mut at = 0;
    for event in &mut reader {
        match event {
            Ok(event) => {
                at = event.at;
                sink(event);
            }
            Err(problem) => imported.problems.push(problem),
        }
    }
    // A recorder that was killed wrote no `close`, at which some checks are decided.
    if imported.problems.is_empty() {
        for connection in reader.list_unclosed_recordings() {
            sink(Event {
                at,
                connection,
                kind: EventKind::Close,
            });
        }
    }
    imported.target = Some(reader.header.transcript);
    imported
}

fn compile_pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
