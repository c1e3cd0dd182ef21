//! The lines that VS Code, Claude Desktop and Cursor write to their MCP logs.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::excerpt::Excerpt;
use super::line::{Label, Line};
use crate::protocol::Role;
use crate::transcript::import::compile_pattern;

pub(super) enum HostLine<'a> {
    /// A message, with its sender in the label.
    Message(Line<'a>),
    /// Only the method and the id of a message.
    Summary,
    /// The host is starting the server.
    Start,
    Stderr(&'a [u8]),
    /// A line on the server's stdout that is not JSON, or else the host's description of it.
    InvalidStdout(Vec<u8>),
    /// JSON from the server that the host's schema rejected, and that it did not log.
    Rejected,
    /// The host has ended the connection.
    Stop,
    /// The server's process has exited. Claude Desktop also logs this after stopping it.
    Exit {
        code: Option<i32>,
        is_crash: bool,
    },
}

/// An optional timestamp and a level. Claude Desktop writes the server's name before the level, or
/// after it in its shared log.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"^(?:\d[\d:.TZ+ -]* )?(?:\[([^\[\]]+)\] )?\[(?:trace|debug|info|warn|warning|error)\] (?:\[([^\[\]]+)\] )?",
    )
});
/// The errors of V8's `JSON.parse`, after Cursor's words for an error of the transport.
static PARSE_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"^((?:\S+: )?Client error(?: for command|:) )?((?:SyntaxError: )?(?:Unexpected end of JSON input|(?:Unexpected|Expected|Unterminated|Bad|No number|Exponent) .*?(?: is not valid JSON| JSON at position \d+)))",
    )
});
static SCHEMA_ERROR: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r#"^\[\s*\{\s*"code":\s*"invalid_union""#));
static CLAUDE_TRUNCATION: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"\[\d+ chars truncated\]"));

/// The line's meaning and its connection, or `None` if it is not in a host's format.
pub(super) fn parse_host_line(line: &[u8]) -> Option<(HostLine<'_>, Label)> {
    if line.starts_with(b"{") {
        return None;
    }
    let prefix = PREFIX.captures(line)?;
    let text = &line[prefix.get(0)?.end()..];
    let tag = prefix.get(1).or(prefix.get(2)).map(|tag| tag.as_bytes());
    let mut label = Label::default();
    let parsed = match tag {
        Some(b"editor -> server") => parse_message(text, Role::Client, &mut label),
        Some(b"server -> editor") => parse_message(text, Role::Server, &mut label),
        Some(b"server stderr") => HostLine::Stderr(text),
        Some(name) => {
            label.connection = String::from_utf8_lossy(name).to_lowercase();
            parse_claude_text(text, &mut label)?
        }
        None => parse_editor_text(text)?,
    };
    Some((parsed, label))
}

fn parse_message<'a>(text: &'a [u8], sender: Role, label: &mut Label) -> HostLine<'a> {
    label.sender = Some(sender);
    HostLine::Message(Line::read_message(text, label.clone()))
}

fn parse_claude_text<'a>(text: &'a [u8], label: &mut Label) -> Option<HostLine<'a>> {
    let senders = [
        (b"Message from client: ", Role::Client),
        (b"Message from server: ", Role::Server),
    ];
    for (words, sender) in senders {
        let Some(message) = text.strip_prefix(words) else {
            continue;
        };
        return Some(
            if !message.starts_with(b"{") && !message.starts_with(b"[") {
                HostLine::Summary
            } else if CLAUDE_TRUNCATION.is_match(message) {
                // Without its middle, a message may still be valid JSON.
                label.sender = Some(sender);
                HostLine::Message(Line::Truncated(Excerpt::parse(message), label.clone()))
            } else {
                parse_message(message, sender, label)
            },
        );
    }
    if text.starts_with(b"Initializing server...") {
        Some(HostLine::Start)
    } else if text.starts_with(b"Client transport closed") {
        Some(HostLine::Stop)
    } else if text.starts_with(b"Server transport closed unexpectedly") {
        Some(HostLine::Exit {
            code: None,
            is_crash: false,
        })
    } else if SCHEMA_ERROR.is_match(text) {
        Some(HostLine::Rejected)
    } else {
        Some(describe_parse_error(&PARSE_ERROR.captures(text)?[2]))
    }
}

/// VS Code and Cursor keep a log for each server, so their lines name none.
fn parse_editor_text(text: &[u8]) -> Option<HostLine<'_>> {
    if let Some(quoted) = text.strip_prefix(b"Failed to parse message: ") {
        // Without a line feed it is the data of a server-sent event, which may be empty.
        let line: String = serde_json::from_slice(quoted).ok()?;
        return Some(HostLine::InvalidStdout(line.strip_suffix('\n')?.into()));
    }
    if let Some(code) = text.strip_prefix(b"Connection state: Error Process exited with code ") {
        let code = serde_json::from_slice(code).ok();
        return Some(HostLine::Exit {
            code,
            is_crash: code.is_some(),
        });
    }
    if text.starts_with(b"Stopping server ") || text == b"Connection state: Stopped" {
        return Some(HostLine::Stop);
    }
    // Cursor logs the server's stderr at the same level, and an HTTP server's error page as `<`.
    let error = PARSE_ERROR.captures(text)?;
    let is_stdout = error.get(1).is_some() && !error[2].starts_with(b"Unexpected token '<'");
    is_stdout.then(|| describe_parse_error(&error[2]))
}

fn describe_parse_error(error: &[u8]) -> HostLine<'static> {
    HostLine::InvalidStdout([b"(a line for which the host logged: ", error, b")"].concat())
}
