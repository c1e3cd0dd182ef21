//! The pending calls of one side, and the matching of responses to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};

use foldhash::{HashMap, HashSet};
use regex::bytes::Regex;
use serde_json::Value;

use super::{Answer, Defect, Outcome, Relation, TrackedMessage, is_large_integer};
use crate::protocol::jsonrpc::{Id, Kind, Message};
use crate::protocol::{code, schema};
use crate::transcript::{EventKind, Expectation};

/// The number of settled calls that are retained, to distinguish a late or duplicate response from
/// an unmatched one.
const MAX_SETTLED_CALLS: usize = 256;
/// The same limit for abandoned calls, any number of which a slow server may still answer.
const MAX_UNANSWERED_CALLS: usize = 1 << 13;
/// Bounds `without_id`, because a transcript without `Quiet` events never settles its
/// notifications.
const MAX_CALLS_WITHOUT_ID: usize = 256;
const MAX_PENDING_CALLS: usize = 1 << 16;

static ID_MEMBER_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)"id"\s*:\s*(-?\d+|"[^"]*")"#).expect("a valid pattern"));

#[derive(Debug, Default)]
pub(super) struct PendingCalls {
    /// Keyed by serial. The `answer` of each is a placeholder until it is settled.
    open: BTreeMap<u64, Outcome>,
    by_id: HashMap<Id, u64>,
    without_id: VecDeque<u64>,
    /// Pending calls whose id the receiver may not have parsed.
    obscured_ids: BTreeSet<u64>,
    /// Pending calls that are uncertain only because a response without an id could have been
    /// theirs.
    ambiguous_serials: HashSet<u64>,
    /// Settled calls, each with whether it had its own reply.
    settled: HashMap<Id, (Arc<TrackedMessage>, bool)>,
    /// Their ids, oldest first: of those without a reply, and of those with one.
    settled_order: [VecDeque<Id>; 2],
    /// The last malformed call that was settled without a response. Its error may still arrive,
    /// without an id.
    last_unanswered_malformed: Option<Arc<TrackedMessage>>,
    /// The latest lines that are not JSON, each with the id that a lenient parser finds in it.
    unparsable_with_id: VecDeque<(Id, Arc<TrackedMessage>)>,
    /// The highest serial that has been answered. Earlier calls are assumed to have been processed.
    max_answered_serial: u64,
}

impl PendingCalls {
    pub(super) fn calls(&self) -> impl DoubleEndedIterator<Item = &Outcome> {
        self.open.values()
    }

    pub(super) fn get_mut(&mut self, serial: u64) -> Option<&mut Outcome> {
        self.open.get_mut(&serial)
    }

    pub(super) fn find_by_id_mut(&mut self, id: &Id) -> Option<&mut Outcome> {
        self.open.get_mut(self.by_id.get(id)?)
    }

    pub(super) fn is_pending(&self, id: &Id) -> bool {
        self.by_id.contains_key(id)
    }

    pub(super) fn was_used(&self, id: &Id) -> bool {
        self.settled.contains_key(id)
    }

    pub(super) fn forget_settled(&mut self) {
        self.settled.clear();
        self.settled_order = Default::default();
        self.unparsable_with_id.clear();
    }

    pub(super) fn add(&mut self, call: Arc<TrackedMessage>, expectation: Option<Arc<Expectation>>) {
        let serial = call.serial;
        let mut has_duplicate_id = false;
        match call.message.id() {
            Some(id) => match self.find_by_id_mut(&id) {
                // Responses to two pending calls with the same id are indistinguishable.
                Some(duplicate) => {
                    (duplicate.is_uncertain, has_duplicate_id) = (true, true);
                    let duplicate = duplicate.call.serial;
                    self.ambiguous_serials.remove(&duplicate);
                }
                None => drop(self.by_id.insert(id, serial)),
            },
            None => self.without_id.push_back(serial),
        }
        if may_hide_id(&call, true) {
            self.obscured_ids.insert(serial);
        }
        if let Some(id) = extract_id_from_unparsable(&call) {
            self.unparsable_with_id.push_front((id, call.clone()));
            self.unparsable_with_id.truncate(MAX_SETTLED_CALLS);
        }
        let answer = Answer::Abandoned;
        self.open.insert(
            serial,
            Outcome {
                call,
                answer,
                head: None,
                cancellation: None,
                is_uncertain: has_duplicate_id,
                expectation,
                end_event: None,
            },
        );
        let evicted = match self.without_id.front() {
            Some(&oldest) if self.without_id.len() > MAX_CALLS_WITHOUT_ID => Some(oldest),
            _ => self
                .open
                .keys()
                .next()
                .copied()
                .filter(|_| self.open.len() > MAX_PENDING_CALLS),
        };
        if let Some(serial) = evicted {
            self.settle(serial, Answer::Abandoned);
        }
    }

    /// Finds the call that `response` answers. `exchange_calls` are the calls of the HTTP exchange
    /// that carried it.
    pub(super) fn match_response(
        &mut self,
        response: &Message,
        exchange_calls: &[Arc<TrackedMessage>],
    ) -> Relation {
        let id = response.id();
        if let [call] = exchange_calls {
            return match self.open.contains_key(&call.serial) {
                true => Relation::Answers(call.clone()),
                false => id
                    .and_then(|id| self.match_settled(&id))
                    .unwrap_or(Relation::None),
            };
        }
        if let Some(id) = &id {
            if let Some(open) = self.find_by_id_mut(id) {
                let first = open.call.clone();
                let has_duplicate =
                    open.is_uncertain && !self.ambiguous_serials.contains(&first.serial);
                // Each later call with this id is in `obscured_ids`, because it has the `ReusedId`
                // defect.
                let duplicates = (self.calls_with_obscured_id().chain([&first])).filter(|call| {
                    call.message.id().as_ref() == Some(id) && matches_result_schema(response, call)
                });
                let best_match = has_duplicate.then(|| duplicates.min_by_key(|call| call.serial));
                return Relation::Answers(best_match.flatten().unwrap_or(&first).clone());
            }
            if let Some(relation) = self.match_unparsable(id) {
                return relation;
            }
            // Tried before the settled calls: a response with the id "1" belongs to a pending call
            // with the id 1.
            if let Some(open) = self.calls().take(MAX_SETTLED_CALLS).find(|open| {
                is_lossy_copy(open.call.message.raw_id(), response.raw_id())
                    && matches_result_schema(response, &open.call)
            }) {
                return Relation::Answers(open.call.clone());
            }
            if let Some(relation) = self.match_settled(id) {
                return relation;
            }
            if let Some(relation) = self.relate_rounded(response.raw_id()) {
                return relation;
            }
        }
        // An illegal id, such as 1.5, may be echoed unchanged.
        let echoed = Some(response.raw_id()).filter(|echoed| id.is_none() && !echoed.is_null());
        let has_echoed_id = |call: &&Arc<TrackedMessage>| Some(call.message.raw_id()) == echoed;
        if let Some(call) = echoed.and_then(|_| self.calls_with_obscured_id().find(has_echoed_id)) {
            return Relation::Answers(call.clone());
        }
        self.match_heuristically(response)
    }

    pub(super) fn settle(&mut self, serial: u64, answer: Answer) -> Option<Outcome> {
        let mut outcome = self.open.remove(&serial)?;
        self.obscured_ids.remove(&serial);
        let call = &outcome.call;
        let reply = match &answer {
            Answer::Reply(reply) => Some(reply),
            _ => None,
        };
        let has_call_id = |reply: &Arc<TrackedMessage>| {
            let id = reply.message.raw_id();
            !id.is_null() && id == call.message.raw_id()
        };
        outcome.is_uncertain &=
            !(self.ambiguous_serials.remove(&serial) && reply.is_some_and(has_call_id));
        match reply {
            Some(_) => self.max_answered_serial = self.max_answered_serial.max(serial),
            None if call.defects.iter().any(Defect::obscures_id) => {
                self.last_unanswered_malformed = Some(call.clone())
            }
            None => {}
        }
        match call.message.id() {
            Some(id) => {
                let had_own_reply =
                    reply.is_some_and(|reply| reply.message.raw_id() == call.message.raw_id());
                if self.by_id.get(&id) == Some(&serial) {
                    self.by_id.remove(&id);
                }
                self.retain_settled(id, call.clone(), had_own_reply && !outcome.is_uncertain);
            }
            None => self
                .without_id
                .retain(|&pending_serial| pending_serial != serial),
        }
        outcome.answer = answer;
        Some(outcome)
    }

    fn retain_settled(&mut self, id: Id, call: Arc<TrackedMessage>, had_reply: bool) {
        let order = &mut self.settled_order[usize::from(had_reply)];
        if self.settled.insert(id.clone(), (call, had_reply)).is_none() {
            order.push_back(id);
        }
        let max_length = if had_reply {
            MAX_SETTLED_CALLS
        } else {
            MAX_UNANSWERED_CALLS
        };
        if order.len() > max_length
            && let Some(oldest) = order.pop_front()
        {
            self.settled.remove(&oldest);
        }
    }

    fn match_settled(&mut self, id: &Id) -> Option<Relation> {
        let (call, had_reply) = self.settled.get_mut(id)?;
        let was_reused = call
            .defects
            .iter()
            .any(|defect| matches!(defect, Defect::ReusedId));
        Some(match std::mem::replace(had_reply, true) && !was_reused {
            true => Relation::Duplicate(call.clone()),
            false => Relation::Late(call.clone()),
        })
    }

    /// For an id beyond 2^53-1 that no call has: the receiver has rounded or overflowed such an id.
    fn relate_rounded(&self, echoed: &Value) -> Option<Relation> {
        if !is_large_integer(echoed) {
            return None;
        }
        let has_large_id = |call: &&Arc<TrackedMessage>| is_large_integer(call.message.raw_id());
        let is_same_double =
            |call: &&Arc<TrackedMessage>| call.message.raw_id().as_f64() == echoed.as_f64();
        let open = || self.calls_with_obscured_id().filter(has_large_id);
        let settled = self.settled.values().map(|(call, _)| call);
        let late = settled
            .filter(is_same_double)
            .max_by_key(|call| call.serial);
        match (open().find(is_same_double), late) {
            (None, Some(call)) => Some(Relation::Late(call.clone())),
            (exact, _) => exact
                .or_else(|| open().next())
                .cloned()
                .map(Relation::Answers),
        }
    }

    /// Matches by the id in an unparsable line. A server that processes such a line may respond as
    /// late as to any request.
    fn match_unparsable(&mut self, id: &Id) -> Option<Relation> {
        let index = self
            .unparsable_with_id
            .iter()
            .position(|(parsed_id, _)| parsed_id == id)?;
        let (_, call) = self.unparsable_with_id.remove(index)?;
        Some(match self.open.contains_key(&call.serial) {
            true => Relation::Answers(call),
            false => Relation::Late(call),
        })
    }

    /// Finds the most likely call, if any, for a response whose id matches none.
    fn match_heuristically(&mut self, response: &Message) -> Relation {
        let is_error_without_id = response.is_error() && response.id().is_none();
        let is_malformed = |call: &TrackedMessage| may_hide_id(call, is_error_without_id);
        // A server that returns a result for a malformed call has parsed its id.
        let has_different_id = |call: &TrackedMessage| {
            !response.is_error()
                && response.id().is_some()
                && call.message.id().is_some()
                && call.message.ambiguity.is_none()
        };
        let malformed_serials: Vec<_> = (self.calls_with_obscured_id().take(4 * MAX_SETTLED_CALLS))
            .filter(|call| {
                is_malformed(call)
                    && !has_different_id(call)
                    && matches_result_schema(response, call)
            })
            .map(|call| call.serial)
            .take(2)
            .collect();
        if let Some(&serial) = malformed_serials.first() {
            // The response could be for any of these calls, so all of their outcomes become
            // uncertain.
            for ambiguous_serial in self
                .obscured_ids
                .iter()
                .filter(|_| malformed_serials.len() > 1)
            {
                if self.ambiguous_serials.contains(ambiguous_serial) {
                    continue;
                }
                let open = self.open.get_mut(ambiguous_serial);
                if let Some(open) =
                    open.filter(|open| !open.is_uncertain && is_malformed(&open.call))
                {
                    open.is_uncertain = true;
                    self.ambiguous_serials.insert(*ambiguous_serial);
                }
            }
            return self.build_answers_relation(serial);
        }
        let is_parse_failure = matches!(
            response.error_code(),
            Some(code::PARSE_ERROR | code::INVALID_REQUEST)
        );
        if let Some(malformed_call) = self
            .last_unanswered_malformed
            .as_ref()
            .filter(|_| is_parse_failure)
        {
            return Relation::Late(malformed_call.clone());
        }
        if let Some(&serial) = self
            .find_first_two(|call| {
                is_parse_failure && call.batch_index.is_some() && call.kind() == Kind::Request
            })
            .first()
        {
            return self.build_answers_relation(serial);
        }
        let is_notification =
            |call: &TrackedMessage| call.kind() == Kind::Notification && response.id().is_none();
        let requests = self.find_first_two(|call| {
            call.kind() == Kind::Request && call.message.method() != "subscriptions/listen"
        });
        let sole_request = requests.first().filter(|serial| {
            requests.len() == 1
                && self
                    .open
                    .get(serial)
                    .is_some_and(|open| matches_result_schema(response, &open.call))
        });
        let invalid_requests = self.find_first_two(|call| {
            response.is_error() && call.kind() == Kind::Request && !call.is_valid()
        });
        let best_candidate = (self
            .find_first_two(|call| is_notification(call) && call.serial > self.max_answered_serial)
            .first())
        .or(sole_request)
        .or(invalid_requests
            .first()
            .filter(|_| invalid_requests.len() == 1))
        .or(self.find_first_two(is_notification).first())
        .copied();
        best_candidate.map_or(Relation::None, |serial| self.build_answers_relation(serial))
    }

    fn calls_with_obscured_id(&self) -> impl Iterator<Item = &Arc<TrackedMessage>> {
        let open = self
            .obscured_ids
            .iter()
            .filter_map(|serial| self.open.get(serial));
        open.map(|open| &open.call)
    }

    fn find_first_two(&self, predicate: impl Fn(&TrackedMessage) -> bool) -> Vec<u64> {
        let oldest_calls = self.calls().take(4 * MAX_SETTLED_CALLS);
        oldest_calls
            .filter(|open| predicate(&open.call))
            .map(|open| open.call.serial)
            .take(2)
            .collect()
    }

    fn build_answers_relation(&self, serial: u64) -> Relation {
        self.open
            .get(&serial)
            .map_or(Relation::None, |open| Relation::Answers(open.call.clone()))
    }
}

fn may_hide_id(call: &TrackedMessage, includes_meta: bool) -> bool {
    call.defects.iter().any(Defect::obscures_id)
        || (includes_meta && call.kind() == Kind::Request && call.has_invalid_meta())
}

fn extract_id_from_unparsable(call: &TrackedMessage) -> Option<Id> {
    let (EventKind::Line { data, .. }, [Defect::Unparsable(_), ..]) =
        (&call.event.kind, &call.defects[..])
    else {
        return None;
    };
    Id::from_value(&serde_json::from_slice(&ID_MEMBER_REGEX.captures(&data.0)?[1]).ok()?)
}

/// Whether `response_id` is a lossy copy of `request_id`: converted to or from a string, rounded to
/// a double, or truncated to 32 bits.
fn is_lossy_copy(request_id: &Value, response_id: &Value) -> bool {
    let number = |id: &Value| id.as_f64().or_else(|| id.as_str()?.parse().ok());
    let is_truncated = request_id
        .as_i64()
        .zip(response_id.as_i64())
        .is_some_and(|(request_id, response_id)| request_id as u32 == response_id as u32);
    request_id == response_id
        || is_truncated
        || number(request_id).is_some_and(|request_id| Some(request_id) == number(response_id))
}

fn matches_result_schema(response: &Message, call: &TrackedMessage) -> bool {
    response.result().is_none_or(|result| {
        schema::validate_result(call.revision, call.message.method(), result).is_empty()
    })
}
