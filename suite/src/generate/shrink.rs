//! Minimizes a JSON value while it still reproduces a finding.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;

use serde_json::Value;

use crate::protocol::json;

/// Decides whether a candidate still reproduces the finding.
pub trait ShrinkPredicate {
    /// `None` stops the search and keeps the smallest value so far.
    fn reproduces_failure(&mut self, candidate: &Value) -> impl Future<Output = Option<bool>>;

    /// Returns the default value at a JSON Pointer. A value that equals its default is not shrunk.
    fn default_value(&self, _root: &Value, _pointer: &str) -> Option<Value> {
        None
    }
}

struct Shrinker<'a, P> {
    smallest: Value,
    predicate: &'a mut P,
    tried: HashSet<u64>,
    success_count: usize,
}

enum Edit {
    Replace(Value),
    RemoveMember(String),
    RemoveRange(Range<usize>),
}

pub async fn shrink(start: Value, predicate: &mut impl ShrinkPredicate) -> Value {
    let mut shrinker = Shrinker {
        tried: HashSet::from([fingerprint(&start)]),
        smallest: start,
        predicate,
        success_count: 0,
    };
    loop {
        let previous_count = shrinker.success_count;
        if shrinker.run_pass().await.is_none() || shrinker.success_count == previous_count {
            return shrinker.smallest;
        }
    }
}

impl<P: ShrinkPredicate> Shrinker<'_, P> {
    /// Visits outer values first, since removing one avoids visiting its descendants.
    async fn run_pass(&mut self) -> Option<()> {
        let mut unvisited = vec![String::new()];
        while let Some(pointer) = unvisited.pop() {
            while self.try_shrink_at(&pointer).await? {}
            let tokens: Vec<_> = match self.smallest.pointer(&pointer) {
                Some(Value::Object(members)) => members
                    .keys()
                    .map(|key| json::escape_pointer_token(key))
                    .collect(),
                Some(Value::Array(items)) => {
                    (0..items.len()).map(|index| index.to_string()).collect()
                }
                _ => Vec::new(),
            };
            unvisited.extend(
                tokens
                    .iter()
                    .rev()
                    .map(|token| format!("{pointer}/{token}")),
            );
        }
        Some(())
    }

    async fn try_shrink_at(&mut self, pointer: &str) -> Option<bool> {
        let default_value = self.predicate.default_value(&self.smallest, pointer);
        for edit in list_edits(self.smallest.pointer(pointer)?, default_value) {
            let mut candidate = self.smallest.clone();
            edit.apply(candidate.pointer_mut(pointer)?);
            if self.tried.insert(fingerprint(&candidate))
                && self.predicate.reproduces_failure(&candidate).await?
            {
                self.smallest = candidate;
                self.success_count += 1;
                return Some(true);
            }
        }
        Some(false)
    }
}

impl Edit {
    fn apply(self, target: &mut Value) {
        match (self, target) {
            (Self::Replace(value), target) => *target = value,
            (Self::RemoveMember(key), Value::Object(members)) => drop(members.shift_remove(&key)),
            (Self::RemoveRange(range), Value::Array(items)) => drop(items.drain(range)),
            (Self::RemoveRange(range), Value::String(text)) => {
                let kept = text
                    .chars()
                    .enumerate()
                    .filter(|(index, _)| !range.contains(index));
                *text = kept.map(|(_, character)| character).collect();
            }
            _ => {}
        }
    }
}

/// Returns the candidate edits of `value`, largest reduction first.
fn list_edits(value: &Value, default_value: Option<Value>) -> Vec<Edit> {
    let is_leaf = !value.is_object() && !value.is_array();
    if is_leaf && default_value.as_ref() == Some(value) {
        return Vec::new();
    }
    let size = |value: &Value| value.to_string().len();
    let default_value = default_value.filter(|default_value| {
        is_leaf
            || value.is_object() != default_value.is_object()
            || size(default_value) < size(value)
    });
    let mut edits = Vec::from_iter(default_value.map(Edit::Replace));
    let is_container = |child: &&Value| child.is_object() || child.is_array();
    match value {
        Value::Object(members) => {
            edits.extend(members.keys().rev().cloned().map(Edit::RemoveMember));
            let only_child = members.values().next().filter(|_| members.len() == 1);
            edits.extend(only_child.filter(is_container).cloned().map(Edit::Replace));
        }
        Value::Array(items) => {
            edits.extend(removal_ranges(items.len(), 64).map(Edit::RemoveRange));
            let only_child = items.first().filter(|_| items.len() == 1);
            edits.extend(only_child.filter(is_container).cloned().map(Edit::Replace));
        }
        Value::String(text) if text != "a" => {
            let length = text.chars().count();
            edits.extend((length > 0).then(|| Edit::Replace("a".into())));
            let max_range_count = if length <= 16 { 16 } else { 4 };
            edits.extend(
                removal_ranges(length, max_range_count)
                    .filter(|range| range.len() < length)
                    .map(Edit::RemoveRange),
            );
            edits.push(Edit::Replace("a".repeat(length).into()));
            // Replace a single character by a readable one of the same UTF-8 width.
            let readable = ["é", "日", "😀"].into_iter();
            let same_width = readable.filter(|wide| length == 1 && wide.len() == text.len());
            edits.extend(same_width.map(|wide| Edit::Replace(wide.into())));
        }
        Value::Number(number) if *value != 1 => {
            edits.extend(smaller_numbers(number).map(Edit::Replace))
        }
        _ => {}
    }
    edits
}

/// Yields ranges that halve in size. For a size with more than `max_range_count` ranges, yields
/// only the last.
fn removal_ranges(length: usize, max_range_count: usize) -> impl Iterator<Item = Range<usize>> {
    let sizes = std::iter::successors(Some(length), |&size| (size > 1).then(|| size.div_ceil(2)));
    sizes.filter(|&size| size > 0).flat_map(move |size| {
        let count = length.div_ceil(size);
        let ends = (0..if count > max_range_count { 1 } else { count })
            .map(move |index| length - index * size);
        ends.map(move |end| end.saturating_sub(size)..end)
    })
}

fn smaller_numbers(number: &serde_json::Number) -> impl Iterator<Item = Value> {
    let mut smaller = vec![Value::from(1)];
    match (number.as_i128(), number.as_f64()) {
        (Some(integer), _) => {
            let magnitude = integer.abs();
            let powers = [0, 8, 16, 31, 32, 53]
                .into_iter()
                .flat_map(|bits| [1 << bits, (1 << bits) + 1]);
            let near = [magnitude / 2, magnitude - magnitude / 8, magnitude - 1];
            let near = near.into_iter().filter(|_| magnitude < 4096);
            let candidate = powers
                .chain(near)
                .filter(|candidate| (1..magnitude).contains(candidate));
            smaller.extend(
                candidate.map(|candidate| Value::from((candidate * integer.signum()) as i64)),
            );
        }
        (None, Some(float)) if float.abs() != 0.5 => {
            smaller.extend([(float as i64).into(), 0.5_f64.copysign(float).into()]);
        }
        _ => {}
    }
    smaller.into_iter()
}

fn fingerprint(value: &Value) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value.to_string())
}
