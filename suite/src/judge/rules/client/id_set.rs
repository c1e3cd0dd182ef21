//! A set of request ids that stores consecutive integers as ranges.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::protocol::jsonrpc::Id;

/// Further ranges and strings are dropped, so that memory is bounded.
const MAX_ENTRIES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct IdSet {
    /// The last integer of each range, by its first.
    ranges: BTreeMap<i128, i128>,
    strings: HashSet<String>,
}

impl IdSet {
    pub(super) fn contains(&self, id: &Id) -> bool {
        match id {
            Id::Integer(id) => {
                (self.ranges.range(..=id).next_back()).is_some_and(|(_, last)| id <= last)
            }
            Id::Text(id) => self.strings.contains(id),
        }
    }

    pub(super) fn insert(&mut self, id: Id) {
        match id {
            _ if self.contains(&id) => {}
            Id::Integer(id) => {
                let next_range = id.checked_add(1).and_then(|next| self.ranges.remove(&next));
                let last = next_range.unwrap_or(id);
                let has_room = self.ranges.len() < MAX_ENTRIES;
                match self.ranges.range_mut(..id).next_back() {
                    Some((_, previous_last)) if *previous_last + 1 == id => *previous_last = last,
                    _ => self.ranges.extend(has_room.then_some((id, last))),
                }
            }
            Id::Text(id) if self.strings.len() < MAX_ENTRIES => drop(self.strings.insert(id)),
            Id::Text(_) => {}
        }
    }
}
