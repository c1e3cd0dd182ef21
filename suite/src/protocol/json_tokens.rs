//! Locates the keys and values of a JSON text, so that some can be replaced and every other byte kept.

use std::ops::Range;

use serde::de::IgnoredAny;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    Key,
    String,
    /// A number, `true`, `false` or `null`.
    Literal,
    /// A whole object or array. It is visited after its contents.
    Container,
}

#[derive(Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    /// For a key or a string, this excludes the quotes.
    pub range: Range<usize>,
    /// The keys that lead to the token, with their escapes. Arrays add none.
    pub path: &'a [&'a str],
}

/// Calls `visit` for each token. Returns `false`, with no calls, unless `bytes` is an object or array.
pub(crate) fn visit_tokens(bytes: &[u8], mut visit: impl FnMut(Token<'_>)) -> bool {
    if !matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return false;
    }
    let is_json = |text: &&str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let Some(text) = std::str::from_utf8(bytes).ok().filter(is_json) else {
        return false;
    };
    let mut path = Vec::new();
    // The start offset and the path length of each open container.
    let mut containers: Vec<(usize, usize)> = Vec::new();
    let mut offset = 0;
    while let Some(&byte) = bytes.get(offset) {
        let start = offset;
        offset += 1;
        let (kind, range) = match byte {
            b'{' | b'[' => {
                containers.push((start, path.len()));
                continue;
            }
            b'}' | b']' => {
                let (start, path_length) = containers.pop().unwrap_or_default();
                path.truncate(path_length);
                (TokenKind::Container, start..offset)
            }
            b'"' => {
                let end = find_closing_quote(bytes, offset);
                offset = end + 1;
                if bytes[offset..].trim_ascii_start().starts_with(b":") {
                    path.truncate(containers.last().map_or(0, |(_, length)| *length));
                    (TokenKind::Key, start + 1..end)
                } else {
                    (TokenKind::String, start + 1..end)
                }
            }
            b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => continue,
            _ => {
                let is_inside = |byte: &&u8| !b",]} \t\r\n".contains(byte);
                offset += bytes[offset..].iter().take_while(is_inside).count();
                (TokenKind::Literal, start..offset)
            }
        };
        visit(Token {
            kind,
            range: range.clone(),
            path: &path,
        });
        if kind == TokenKind::Key {
            path.push(&text[range]);
        }
    }
    true
}

impl Token<'_> {
    /// The range of the token with its quotes.
    pub(crate) fn get_outer_range(&self) -> Range<usize> {
        match self.kind {
            TokenKind::Key | TokenKind::String => self.range.start - 1..self.range.end + 1,
            TokenKind::Literal | TokenKind::Container => self.range.clone(),
        }
    }

    /// `None` unless the token is a string value in `bytes` with no unpaired surrogate.
    pub(crate) fn parse_string(&self, bytes: &[u8]) -> Option<String> {
        let literal = (self.kind == TokenKind::String).then(|| &bytes[self.get_outer_range()])?;
        serde_json::from_slice(literal).ok()
    }
}

/// A replacement for a range of bytes.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub range: Range<usize>,
    pub replacement: String,
}

/// Applies `edits` to `bytes`. Edits that overlap are merged, and the first replacement is used.
pub(crate) fn apply_edits(bytes: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
    edits.sort_by_key(|edit| (edit.range.start, std::cmp::Reverse(edit.range.end)));
    let (mut output, mut copied) = (Vec::new(), 0);
    for edit in edits {
        if edit.range.start >= copied {
            output.extend_from_slice(&bytes[copied..edit.range.start]);
            output.extend_from_slice(edit.replacement.as_bytes());
        }
        copied = copied.max(edit.range.end);
    }
    output.extend_from_slice(&bytes[copied..]);
    output
}

fn find_closing_quote(bytes: &[u8], mut offset: usize) -> usize {
    while let Some(distance) = memchr::memchr2(b'"', b'\\', &bytes[offset..]) {
        offset += distance;
        if bytes[offset] == b'"' {
            break;
        }
        offset += 2;
    }
    offset
}
