//! Renders snapshot comparisons and replay mismatches for a terminal.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

use super::terminal::{BOLD, DIM};
use crate::run::replay::Mismatch;
use crate::run::snapshot::Comparison;
use crate::run::snapshot::change::{Change, ChangeClass};
use crate::util::text::escape_control_characters;

const REMOVED: Style = AnsiColor::Red.on_default();
const ADDED: Style = AnsiColor::Green.on_default();
const BREAKING: Style = AnsiColor::Red.on_default().bold();
const COMPATIBLE: Style = AnsiColor::Yellow.on_default().bold();

/// Displays the changes and the diff of each item, or nothing if there are no changes.
pub(crate) struct TerminalComparison<'a>(pub &'a Comparison);

/// Displays the diff between the expected and the actual response of a step.
pub(crate) struct TerminalMismatch<'a>(pub &'a Mismatch);

impl Display for TerminalComparison<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Comparison { title, changes, .. } = self.0;
        if !changes.is_empty() {
            writeln!(f, "{BOLD}{}{BOLD:#}", escape_control_characters(title))?;
        }
        for item_changes in changes.chunk_by(|one, next| one.item == next.item) {
            for Change {
                class,
                item,
                description,
            } in item_changes
            {
                let style = if *class == ChangeClass::Breaking {
                    BREAKING
                } else {
                    COMPATIBLE
                };
                writeln!(
                    f,
                    "  {style}{class:10}{style:#}  {BOLD}{}{BOLD:#}: {}",
                    escape_control_characters(item),
                    escape_control_characters(description)
                )?;
            }
            write_diff(f, &self.0.diff_item(&item_changes[0].item))?;
        }
        Ok(())
    }
}

impl Display for TerminalMismatch<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{BOLD}{}{BOLD:#} in {}: - expected, + answered",
            escape_control_characters(&self.0.name),
            self.0.revision
        )?;
        write_diff(f, &self.0.diff_responses())
    }
}

/// Writes `lines` indented and in colour, followed by an empty line.
fn write_diff(f: &mut Formatter<'_>, lines: &[String]) -> fmt::Result {
    for line in lines {
        let style = match line.chars().next() {
            Some('-') => REMOVED,
            Some('+') => ADDED,
            _ => DIM,
        };
        writeln!(f, "    {style}{}{style:#}", escape_control_characters(line))?;
    }
    writeln!(f)
}
