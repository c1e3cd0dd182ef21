//! The transcript file: JSON Lines with a header, then one event per line.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Seek, SeekFrom, Write};

use serde::{Deserialize, Serialize};

use super::{ConnectionId, Event, EventKind, TestedRoles};
use crate::util::format_version::{FormatHeader, check_format};

pub const FORMAT_VERSION: u32 = 1;

/// The first line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    /// The target's command or URL.
    pub transcript: String,
    /// The number of events that follow, if known, to detect truncation at a line boundary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub events: Option<usize>,
}

/// Writes events incrementally, each with one write call. It does not redact.
#[derive(Debug)]
pub struct Writer<W> {
    output: W,
}

/// Also keeps `events` in the header current, so that the file of a killed process is complete and
/// a truncated copy of it is not.
#[derive(Debug)]
pub struct CountingWriter<W> {
    writer: Writer<W>,
    event_count: usize,
    /// The file offset of the header's `events` value.
    count_offset: u64,
}

/// Yields the events of a file, and ends after the first that cannot be read.
#[derive(Debug)]
pub struct Reader<R> {
    pub header: Header,
    lines: Lines<R>,
    event_count: usize,
    has_failed: bool,
    /// The connections with no `close` so far.
    open_connections: BTreeMap<ConnectionId, TestedRoles>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ReadError {
    pub line: usize,
    pub problem: String,
}

/// The lines of a text that are not blank.
#[derive(Debug)]
pub(super) struct Lines<R> {
    input: R,
    /// The current line, including its line feed, if any.
    bytes: Vec<u8>,
    line_number: usize,
}

/// Serializes a complete transcript file.
pub fn to_bytes(target: &str, events: &[Event]) -> io::Result<Vec<u8>> {
    let mut writer = Writer::new(Vec::new(), target, Some(events.len()))?;
    events.iter().try_for_each(|event| writer.write(event))?;
    Ok(writer.output)
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, target: &str, events: Option<usize>) -> io::Result<Self> {
        let mut writer = Self { output };
        writer.write_line(&Header {
            format: FORMAT_VERSION,
            transcript: target.to_owned(),
            events,
        })?;
        Ok(writer)
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.write_line(event)
    }

    fn write_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.output.write_all(&line)
    }
}

impl<W: Write + Seek> CountingWriter<W> {
    pub fn new(mut output: W, target: &str) -> io::Result<Self> {
        let header = to_bytes(target, &[])?;
        let prefix = &header[..header.len() - "0}\n".len()];
        output.write_all(&[prefix, Self::format_count(0).as_bytes()].concat())?;
        Ok(Self {
            writer: Writer { output },
            event_count: 0,
            count_offset: prefix.len() as u64,
        })
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.writer.write(event)?;
        self.event_count += 1;
        let output = &mut self.writer.output;
        output.seek(SeekFrom::Start(self.count_offset))?;
        output.write_all(Self::format_count(self.event_count).as_bytes())?;
        output.seek(SeekFrom::End(0)).map(drop)
    }

    /// The end of the header line, padded to the same length for every `event_count`.
    fn format_count(event_count: usize) -> String {
        format!("{:21}\n", format!("{event_count}}}"))
    }
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Result<Self, ReadError> {
        let mut lines = Lines::new(input);
        lines.advance()?;
        let FormatHeader { format } = lines.parse()?;
        check_format(format, FORMAT_VERSION)
            .map_err(|error| lines.build_error(error.to_string()))?;
        Ok(Self {
            header: lines.parse()?,
            lines,
            event_count: 0,
            has_failed: false,
            open_connections: BTreeMap::new(),
        })
    }

    /// The connections between two other programs that have had no `close`.
    pub fn list_unclosed_recordings(&self) -> impl Iterator<Item = ConnectionId> {
        let connections = self.open_connections.iter();
        connections.filter_map(|(id, tested)| (*tested == TestedRoles::Both).then_some(*id))
    }

    fn read_event(&mut self) -> Result<Option<Event>, ReadError> {
        if self.lines.advance()? {
            self.event_count += 1;
            let event: Event = self.lines.parse()?;
            match &event.kind {
                EventKind::Open(opening) => self
                    .open_connections
                    .insert(event.connection, opening.tested),
                EventKind::Close => self.open_connections.remove(&event.connection),
                _ => None,
            };
            return Ok(Some(event));
        }
        match self.header.events {
            Some(declared_count) if declared_count > self.event_count => {
                Err(self.lines.build_error(format!(
                    "the file is cut off after {} of {declared_count} events",
                    self.event_count
                )))
            }
            None if let Some((id, _)) = self.open_connections.first_key_value() => {
                Err(self.lines.build_error(format!(
                    "the file is cut off: connection {} has no `close` event",
                    id.0
                )))
            }
            _ => Ok(None),
        }
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Event, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let result = self.read_event();
        self.has_failed = result.is_err();
        result.transpose()
    }
}

impl ReadError {
    /// `line` is the line number at which the invalid JSON text begins.
    pub(super) fn from_json_error(error: &serde_json::Error, line: usize) -> Self {
        let location_suffix = format!(" at line {} column {}", error.line(), error.column());
        let problem = match error.is_eof() {
            true => "the JSON is cut off".to_owned(),
            false => error.to_string().replace(&location_suffix, ""),
        };
        Self {
            line: line + error.line().saturating_sub(1),
            problem,
        }
    }
}

impl From<serde_json::Error> for ReadError {
    fn from(error: serde_json::Error) -> Self {
        Self::from_json_error(&error, 1)
    }
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            bytes: Vec::new(),
            line_number: 0,
        }
    }

    /// Moves to the next line, if there is one.
    pub(super) fn advance(&mut self) -> Result<bool, ReadError> {
        loop {
            self.bytes.clear();
            match self.input.read_until(b'\n', &mut self.bytes) {
                Ok(0) => return Ok(false),
                Ok(_) => self.line_number += 1,
                Err(error) => return Err(self.build_error(error.to_string())),
            }
            if !self.current().is_empty() {
                return Ok(true);
            }
        }
    }

    pub(super) fn current(&self) -> &[u8] {
        self.bytes.trim_ascii()
    }

    /// The count of whitespace bytes before the current line's text.
    pub(super) fn indentation(&self) -> usize {
        self.bytes.len() - self.bytes.trim_ascii_start().len()
    }

    pub(super) fn line_number(&self) -> usize {
        self.line_number.max(1)
    }

    pub(super) fn build_error(&self, problem: impl Into<String>) -> ReadError {
        ReadError {
            line: self.line_number(),
            problem: problem.into(),
        }
    }

    fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, ReadError> {
        serde_json::from_slice(self.current())
            .map_err(|error| ReadError::from_json_error(&error, self.line_number()))
    }
}
