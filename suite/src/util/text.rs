//! Escapes a target's text for display, and formats counts and lists.

use std::fmt::Display;

use sha2::{Digest, Sha256};

/// Prefixes that CI systems interpret as commands anywhere in a log line.
const LOG_COMMANDS: [&str; 3] = ["##[", "##vso[", "##teamcity["];

/// Escapes `text` into one line that no terminal or CI system interprets as a command.
pub fn escape_control_characters(text: &str) -> String {
    let indent = text.len() - text.trim_start().len();
    let mut line = String::with_capacity(text.len());
    for (offset, _) in text.char_indices() {
        let rest = &text[offset..];
        if offset == indent && rest.starts_with("::") {
            line.push_str("\\u003a");
        } else {
            push_escaped_char(&mut line, rest);
        }
    }
    line
}

/// Appends the first character of `rest`, escaped if it is invisible or begins a command.
pub fn push_escaped_char(line: &mut String, rest: &str) {
    let Some(first) = rest.chars().next() else {
        return;
    };
    if matches!(first, '\n' | '\r' | '\t') {
        line.extend(first.escape_default());
    } else if is_invisible(first) || LOG_COMMANDS.iter().any(|start| rest.starts_with(start)) {
        line.push_str(&format!("\\u{:04x}", u32::from(first)));
    } else {
        line.push(first);
    }
}

/// `1 check`, `2 checks`.
pub fn format_count(count: usize, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// `1 failure, 2 warnings`, without the counts that are zero. `None` if all are.
pub fn format_nonzero_counts<'a>(
    counts: impl IntoIterator<Item = (usize, &'a str)>,
) -> Option<String> {
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let text = join_display(counts.map(|(count, noun)| format_count(count, noun)), ", ");
    (!text.is_empty()).then_some(text)
}

pub fn join_display(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// In lowercase hexadecimal.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    let digest = Sha256::digest(bytes);
    join_display(digest.iter().map(|byte| format!("{byte:02x}")), "")
}

/// Whether `character` is a control, reorders or hides text, or is illegal in XML.
fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}'
                | '\u{feff}'
                | '\u{fffe}'
                | '\u{ffff}'
        )
}
