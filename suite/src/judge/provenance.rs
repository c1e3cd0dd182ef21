//! Attributes each finding to the release that added the built-in vector which provoked it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;

use foldhash::HashMap;

use super::expectation::VECTOR_NOTE;
use super::rules::client::launch::Note as ClientNote;
use crate::protocol::Role;
use crate::transcript::{ConnectionId, Event, EventKind};

/// The names of the built-in vectors, by tested role and by the profile that added them.
pub type VectorIndex = BTreeMap<Role, BTreeMap<String, Vec<String>>>;

/// Findings of this profile's vectors count under every profile, so they need no attribution.
const OLDEST_PROFILE: &str = "0.1";
/// The number of changes of profile that are kept per connection.
const MAX_INTERVALS: usize = 256;

/// For each open connection, the start times at which the running vector's profile changed.
#[derive(Debug, Default)]
pub(super) struct Provenance(HashMap<ConnectionId, VecDeque<(u64, Option<&'static str>)>>);

pub fn get_vector_index() -> &'static VectorIndex {
    static INDEX: LazyLock<VectorIndex> = LazyLock::new(|| {
        serde_json::from_str(include_str!("../../../profiles/vectors.json"))
            .expect("profiles/vectors.json is generated and tested")
    });
    &INDEX
}

/// The profile that added the built-in vector `name`. `None` if the oldest profile has the vector
/// or if no built-in vector has that name.
pub fn find_first_profile(role: Role, name: &str) -> Option<&'static str> {
    let profiles = get_vector_index().get(&role)?.iter();
    profiles
        .filter(|(profile, _)| *profile != OLDEST_PROFILE)
        .find(|(_, names)| names.iter().any(|known| known == name))
        .map(|(profile, _)| profile.as_str())
}

/// A sort key for a profile name or a version, such as `0.10` or `0.3.1`: its major and minor
/// numbers. `None` sorts first.
pub fn parse_release(name: Option<&str>) -> Vec<u64> {
    let numbers = name.into_iter().flat_map(|name| name.split('.').take(2));
    numbers.map_while(|number| number.parse().ok()).collect()
}

/// A sort key that plays the server vector `name` after those of older profiles, so that the state
/// which it leaves on a shared connection cannot fail them. Profiles 0.1 and 0.2 share one key,
/// which keeps the order that their vectors were released in.
pub fn get_play_order(name: &str) -> Vec<u64> {
    parse_release(find_first_profile(Role::Server, name)).max(parse_release(Some("0.2")))
}

/// The older of two profile names, where `None` is older than any.
pub fn select_older<T: AsRef<str>>(first: Option<T>, second: Option<T>) -> Option<T> {
    std::cmp::min_by_key(first, second, |name| {
        parse_release(name.as_ref().map(T::as_ref))
    })
}

impl Provenance {
    pub(super) fn observe_event(&mut self, event: &Event) {
        let profile = match &event.kind {
            EventKind::Close => return drop(self.0.remove(&event.connection)),
            EventKind::Note { name, value } if name == VECTOR_NOTE => {
                find_first_profile(Role::Server, value.as_str().unwrap_or_default())
            }
            EventKind::Note { .. } => match ClientNote::from_event(event) {
                Some(ClientNote::Launch(launch)) => {
                    find_first_profile(Role::Client, &launch.vector)
                }
                _ => return,
            },
            _ => return,
        };
        let intervals = self.0.entry(event.connection).or_default();
        if intervals.back().and_then(|(_, current)| *current) != profile {
            intervals.push_back((event.at, profile));
        }
        if intervals.len() > MAX_INTERVALS {
            intervals.pop_front();
        }
    }

    /// The first profile of the vector that was running on `connection` at time `at`.
    pub(super) fn find_profile(&self, connection: ConnectionId, at: u64) -> Option<&'static str> {
        let intervals = self.0.get(&connection)?;
        intervals.iter().rfind(|(start, _)| *start <= at)?.1
    }
}
