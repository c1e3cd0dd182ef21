//! Renders a statement for the terminal.

use std::fmt::{self, Display, Formatter};

use super::{CheckEntry, ScopeResult, Statement};
use crate::report::terminal::{BOLD, DIM, verdict_style};
use crate::util::text::escape_control_characters;

/// Limit on the failed entries, and on the untested entries, shown per scope.
const MAX_ENTRIES: usize = 10;

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let assessment = &self.assessment;
        let (verdict, role) = (assessment.verdict, assessment.role);
        let style = verdict_style(verdict.into());
        let name = escape_control_characters(
            assessment
                .implementation
                .as_deref()
                .unwrap_or("with no name"),
        );
        writeln!(
            f,
            "Certificate of the {role} {BOLD}{name}{BOLD:#}: {style}{verdict}{style:#}"
        )?;
        let Self {
            issued,
            tool,
            profile,
            ..
        } = self;
        let origin = format!("{issued} by mcp-proctor {tool}, profile {profile}");
        writeln!(
            f,
            "  {DIM}target{DIM:#}  {}",
            escape_control_characters(&self.target)
        )?;
        writeln!(
            f,
            "  {DIM}issued{DIM:#}  {}",
            escape_control_characters(&origin)
        )?;
        assessment
            .cells
            .iter()
            .try_for_each(|scope_result| scope_result.fmt(f))
    }
}

impl Display for ScopeResult {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            revision,
            transport,
            verdict,
            ..
        } = self;
        let style = verdict_style((*verdict).into());
        write!(f, "  {revision} {transport:5}  {style}{verdict}{style:#}: ")?;
        let (passed, warned, skipped) = (self.passed.len(), self.warned.len(), self.skipped.len());
        write!(f, "{passed} passed, {warned} warned, {skipped} skipped")?;
        if !self.tools.is_empty() {
            let succeeded = self
                .tools
                .values()
                .filter(|has_succeeded| **has_succeeded)
                .count();
            write!(
                f,
                "; tools that succeeded: {succeeded} of {}",
                self.tools.len()
            )?;
        }
        writeln!(f)?;
        write_entries(f, "failed", &self.failed)?;
        write_entries(f, "untested", &self.untested)
    }
}

fn write_entries(f: &mut Formatter<'_>, label: &str, entries: &[CheckEntry]) -> fmt::Result {
    for CheckEntry { check, message } in entries.iter().take(MAX_ENTRIES) {
        writeln!(
            f,
            "    {DIM}{label:8}{DIM:#}  {}: {}",
            escape_control_characters(check),
            escape_control_characters(message)
        )?;
    }
    match entries.len().saturating_sub(MAX_ENTRIES) {
        0 => Ok(()),
        omitted_count => writeln!(f, "    {DIM}{label:8}{DIM:#}  and {omitted_count} more"),
    }
}
