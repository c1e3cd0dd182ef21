//! Logs of JSON-RPC messages: bare, inside an object, after a prefix, or in a host's format.

mod connection_state;
mod excerpt;
mod host;
mod line;
mod orphan;
mod records;
mod router;

use std::io::BufRead;

use serde_json::value::RawValue;

use self::host::{HostLine, parse_host_line};
use self::line::{Label, Line};
pub(super) use self::records::is_array;
use self::router::Router;
use super::envelope::Envelope;
use super::{MAX_PROBLEMS, Output, array};
use crate::transcript::file::ReadError;

/// Goes on after a record that it cannot read, and returns the first few of those.
pub(super) fn read_lines(input: impl BufRead, output: &mut Output<'_>) -> Vec<ReadError> {
    let mut importer = LogImporter::new(output);
    let read = records::read_records(input, |record, line_number| {
        importer.line_number = line_number;
        importer.add_record(record);
    });
    importer.finish(read.err())
}

/// The same for a file that is one JSON array.
pub(super) fn read_array(input: impl BufRead, output: &mut Output<'_>) -> Vec<ReadError> {
    let mut importer = LogImporter::new(output);
    let read = array::read_items(input, &[], &mut |item: Box<RawValue>| {
        importer.item_number += 1;
        importer.add_record(records::join_lines(item.get()).as_bytes());
    });
    importer.finish(read.err().map(ReadError::from))
}

struct LogImporter<'a, 'b> {
    router: Router<'a, 'b>,
    /// The first line of the current record, or of the array that it is in.
    line_number: usize,
    /// The record's position in that array, from 1, or 0 outside one.
    item_number: usize,
    problems: Vec<ReadError>,
    /// Records without a message, which are problems only in a log of bare messages.
    foreign_records: Vec<ReadError>,
    has_wrappers: bool,
    /// A host's log also holds the server's stderr, which may repeat messages.
    is_host_log: bool,
    has_summaries: bool,
}

impl<'a, 'b> LogImporter<'a, 'b> {
    fn new(output: &'a mut Output<'b>) -> Self {
        Self {
            router: Router::new(output),
            line_number: 1,
            item_number: 0,
            problems: Vec::new(),
            foreign_records: Vec::new(),
            has_wrappers: false,
            is_host_log: false,
            has_summaries: false,
        }
    }

    fn add_record(&mut self, record: &[u8]) {
        match parse_host_line(record) {
            Some((line, label)) => self.add_host_line(record, line, &label),
            None if self.is_host_log => {}
            None => self.add_line(record, Line::parse(record)),
        }
    }

    fn add_host_line(&mut self, record: &[u8], line: HostLine<'_>, label: &Label) {
        self.has_wrappers = true;
        self.is_host_log |= matches!(line, HostLine::Message(_) | HostLine::Summary);
        match line {
            HostLine::Message(line) => self.add_line(record, line),
            HostLine::Summary => {
                self.router.close(label);
                if !std::mem::replace(&mut self.has_summaries, true) {
                    self.add_problem(
                        "this version of Claude Desktop logs only the method and id of a message: capture the traffic with `mcp-proctor record --transcript`",
                    );
                }
            }
            HostLine::Start | HostLine::Stop => self.router.close(label),
            HostLine::Stderr(text) => self.router.add_stderr(text, label),
            HostLine::InvalidStdout(text) => self.router.add_invalid_stdout(text, label),
            HostLine::Rejected => {
                self.router.add_lost_reply(label);
                self.add_problem("the host rejected JSON from the server, and did not log it");
            }
            HostLine::Exit { code, is_crash } => self.router.add_exit(code, is_crash, label),
        }
    }

    fn add_line(&mut self, record: &[u8], line: Line<'_>) {
        match line {
            Line::Bare(messages) => self.router.add(record, &messages, &Label::default()),
            Line::Wrapped(bytes, label) => {
                self.has_wrappers = true;
                let messages = Envelope::parse(&bytes).unwrap_or_default();
                self.router.add(&bytes, &messages, &label);
            }
            Line::Multiple(lines) => {
                for line in lines {
                    self.add_line(record, line);
                }
            }
            Line::Truncated(excerpt, label) => self.router.add_excerpt(&excerpt, &label),
            Line::Malformed(error) => {
                self.router.add_lost_message();
                self.add_problem(&ReadError::from_json_error(&error, 1).problem);
            }
            Line::Other if self.foreign_records.len() < MAX_PROBLEMS => {
                let problem = self.locate_problem("it holds no JSON-RPC message");
                self.foreign_records.push(problem);
            }
            Line::Other => {}
        }
    }

    fn add_problem(&mut self, problem: &str) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(self.locate_problem(problem));
        }
    }

    fn locate_problem(&self, problem: &str) -> ReadError {
        ReadError {
            line: self.line_number,
            problem: match self.item_number {
                0 => problem.to_owned(),
                number => format!("item {number} of the array: {problem}"),
            },
        }
    }

    fn finish(mut self, read_error: Option<ReadError>) -> Vec<ReadError> {
        self.router.close_all();
        if !self.has_wrappers {
            self.problems.append(&mut self.foreign_records);
        }
        self.problems.extend(read_error);
        self.problems.sort_by_key(|problem| problem.line);
        self.problems.truncate(MAX_PROBLEMS);
        self.problems
    }
}
