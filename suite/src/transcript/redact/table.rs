//! Finds many known strings at once, whole or truncated, and takes new ones without being rebuilt.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::names::is_ordinary_text;
use crate::protocol::json_tokens::Edit;

/// No shorter text is matched.
pub(super) const MIN_SECRET_BYTES: usize = 6;
/// The length from which any part of a credential is matched.
const FRAGMENT_LENGTH: usize = 12;
/// Fragments are indexed for this many leading bytes of a credential.
const MAX_INDEXED_LENGTH: usize = 512;
const TRUNCATION_MARKS: [&str; 3] = ["…", "...", "***"];

#[derive(Clone, Debug, Default)]
pub(super) struct ReplacementTable {
    replacements: BTreeMap<Arc<[u8]>, String>,
    /// The first bytes of each entry and of each fragment.
    prefixes: HashSet<[u8; MIN_SECRET_BYTES]>,
    lengths: BTreeSet<usize>,
    /// The entry that each fragment is in, and its offset there.
    fragments: HashMap<[u8; FRAGMENT_LENGTH], (Arc<[u8]>, usize)>,
}

impl ReplacementTable {
    pub(super) fn insert(&mut self, text: &str, replacement: String) {
        if let Some(prefix) = text.as_bytes().first_chunk() {
            self.prefixes.insert(*prefix);
            self.lengths.insert(text.len());
            let entry = self.replacements.entry(text.as_bytes().into());
            entry.or_insert(replacement);
        }
    }

    /// Also matches the parts of the entry `text` that lie in `range`, unless they are ordinary text.
    pub(super) fn index_fragments(&mut self, text: &str, range: Range<usize>) {
        let entry: Arc<[u8]> = text.as_bytes().into();
        for offset in range.take(MAX_INDEXED_LENGTH) {
            let rest = &entry[offset..];
            if let (Some(prefix), Some(fragment)) = (rest.first_chunk(), rest.first_chunk())
                && !is_ordinary_text(&String::from_utf8_lossy(&rest[..FRAGMENT_LENGTH]))
            {
                self.prefixes.insert(*prefix);
                self.fragments
                    .entry(*fragment)
                    .or_insert((entry.clone(), offset));
            }
        }
    }

    pub(super) fn find_edits(&self, text: &[u8]) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut offset = 0;
        while !self.prefixes.is_empty()
            && let Some(prefix) = text[offset..].first_chunk()
        {
            let found = self.prefixes.contains(prefix).then(|| {
                self.match_whole(text, offset)
                    .or_else(|| self.match_truncated(text, offset))
                    .or_else(|| self.match_fragment(text, offset))
            });
            offset += 1;
            if let Some((range, replacement)) = found.flatten() {
                offset = offset.max(range.end);
                let replacement = replacement.clone();
                edits.push(Edit { range, replacement });
            }
        }
        edits
    }

    /// The longest entry at `start`.
    fn match_whole(&self, text: &[u8], start: usize) -> Option<(Range<usize>, &String)> {
        self.lengths.iter().rev().find_map(|&length| {
            let end = start + length;
            let found = text.get(start..end)?;
            let replacement = self.replacements.get(found)?;
            (!is_inside_word(&text[..start], found, &text[end..]))
                .then_some((start..end, replacement))
        })
    }

    /// The beginning of an entry at `start`, followed by a truncation mark.
    fn match_truncated(&self, text: &[u8], start: usize) -> Option<(Range<usize>, &String)> {
        let rest = &text[start..];
        let prefix = &rest[..MIN_SECRET_BYTES];
        let entries = self.replacements.range(Arc::from(prefix)..);
        let mut candidates = entries.take_while(|(entry, _)| entry.starts_with(prefix));
        candidates.find_map(|(entry, replacement)| {
            let common = count_common(entry.iter(), rest.iter());
            // The mark may begin with the entry's next byte.
            let length = [common, common - 1].into_iter().find(|&length| {
                (TRUNCATION_MARKS.iter()).any(|mark| rest[length..].starts_with(mark.as_bytes()))
            })?;
            (common < entry.len()).then_some((start..start + length, replacement))
        })
    }

    /// An indexed fragment at `start`, extended in both directions.
    fn match_fragment(&self, text: &[u8], start: usize) -> Option<(Range<usize>, &String)> {
        let (entry, offset) = self
            .fragments
            .get(text[start..].first_chunk::<FRAGMENT_LENGTH>()?)?;
        let before = count_common(entry[..*offset].iter().rev(), text[..start].iter().rev());
        let after = count_common(entry[*offset..].iter(), text[start..].iter());
        // The range must hold whole characters, and no part of an escape.
        let is_boundary = |index: &usize| text[*index].is_ascii_alphanumeric();
        let mut range = start - before..start + after;
        let first = range.clone().find(is_boundary)?;
        Some((
            first..range.rfind(is_boundary)? + 1,
            self.replacements.get(entry)?,
        ))
    }
}

fn count_common<'a>(
    left: impl Iterator<Item = &'a u8>,
    right: impl Iterator<Item = &'a u8>,
) -> usize {
    left.zip(right)
        .take_while(|(left, right)| left == right)
        .count()
}

/// Whether a short word or number is only part of a longer one, as `ticket` is of `tickets`.
fn is_inside_word(before: &[u8], found: &[u8], after: &[u8]) -> bool {
    let is_within = |class: fn(&u8) -> bool| {
        let follows_same_class =
            before.last().is_some_and(class) || after.first().is_some_and(class);
        follows_same_class && found.iter().all(class)
    };
    found.len() < 12 && (is_within(u8::is_ascii_alphabetic) || is_within(u8::is_ascii_digit))
}
