//! Keeps a run's events in a temporary file, so that memory does not grow with the run.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};

use crate::transcript::Event;

/// The file has no name, so the unredacted events are gone when the process ends.
pub(super) struct Spool {
    writer: BufWriter<File>,
    /// The first failed write, which the next read reports.
    error: Option<io::Error>,
}

impl Spool {
    pub(super) fn new() -> io::Result<Self> {
        let writer = BufWriter::new(tempfile::tempfile()?);
        Ok(Self {
            writer,
            error: None,
        })
    }

    pub(super) fn push(&mut self, event: &Event) {
        if self.error.is_none() {
            let written = serde_json::to_writer(&mut self.writer, event).map_err(io::Error::from);
            self.error = written.and_then(|()| self.writer.write_all(b"\n")).err();
        }
    }

    pub(super) fn for_each_event(&mut self, mut visit: impl FnMut(&Event)) -> io::Result<()> {
        if let Some(error) = &self.error {
            return Err(io::Error::new(
                error.kind(),
                format!("cannot spool the run's events: {error}"),
            ));
        }
        self.writer.flush()?;
        let mut file = self.writer.get_ref();
        file.rewind()?;
        for line in BufReader::new(file).lines() {
            let event = serde_json::from_str(&line?)?;
            visit(&event);
        }
        file.seek(SeekFrom::End(0)).map(drop)
    }
}
