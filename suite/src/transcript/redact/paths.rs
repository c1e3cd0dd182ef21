//! Finds absolute paths of the local machine.
//!
//! Each segment has its own placeholder, so a path that was below another one still is.

use std::collections::HashMap;

use regex::bytes::Regex;

use super::shapes::compile_regex;
use crate::protocol::json_tokens::Edit;

const ROOT_DIRECTORIES: &str = "home|Users|root|tmp|var|opt|usr|etc|mnt|media|srv|private|Volumes|\
    Library|Applications|nix|snap|app|workspace|workspaces|builds";
/// Marks the names that vectors make up, which checks recognise.
const RESERVED_NAME: &str = "mcp-proctor";

#[derive(Clone, Debug)]
pub(super) struct LocalPaths {
    pattern: Regex,
    numbers: HashMap<Vec<u8>, usize>,
}

impl LocalPaths {
    /// Matches the paths under the usual root directories and under those of `known_paths`.
    pub(super) fn new(known_paths: &[String]) -> Self {
        let segments = known_paths.iter().flat_map(|path| path.split(['/', '\\']));
        let escape = |text: &str| format!("(?u:{})", regex::escape(text));
        let mut segments: Vec<_> = segments.filter(|segment| segment.contains(' ')).collect();
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.len()));
        // A space ends a path, except in a segment that is known.
        let spaced: String = segments
            .into_iter()
            .map(|segment| escape(segment) + "|")
            .collect();
        let segment = format!(r"(?:{spaced}[\w.@+~%\x80-\xff-]*[\w@+~\x80-\xff-])");
        let roots = known_paths
            .iter()
            .filter_map(|path| path.strip_prefix('/')?.split('/').next());
        let roots: String = roots
            .filter(|root| !root.is_empty())
            .map(|root| escape(root) + "|")
            .collect();
        let unix = format!(r"/(?:{roots}{ROOT_DIRECTORIES})(?:/{segment})+");
        let windows = format!(r"[A-Za-z]:((?:[\\/]{segment}){{2,}})");
        let source = format!(r"(?:^|file://|[^\w./#~}}*-])(?:({unix})|/?{windows})");
        Self {
            pattern: compile_regex(&source),
            numbers: HashMap::new(),
        }
    }

    pub(super) fn find_edits(&mut self, text: &[u8]) -> Vec<Edit> {
        let mut edits = Vec::new();
        let matches = self.pattern.captures_iter(text);
        for path in matches.filter_map(|found| found.get(1).or(found.get(2))) {
            let mut start = path.start();
            for segment in path.as_bytes().split(|byte| b"/\\".contains(byte)) {
                if !segment.is_empty() && !segment.starts_with(RESERVED_NAME.as_bytes()) {
                    let next = self.numbers.len() + 1;
                    let name = percent_encoding::percent_decode(segment).collect();
                    let number = self.numbers.entry(name).or_insert(next);
                    edits.push(Edit {
                        range: start..start + segment.len(),
                        replacement: format!("path-{number}"),
                    });
                }
                start += segment.len() + 1;
            }
        }
        edits
    }
}
