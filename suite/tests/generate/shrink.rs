//! Shrinking.

use futures_util::FutureExt;
use mcp_proctor::internal::generate::shrink::{ShrinkPredicate, shrink};
use mcp_proctor::internal::protocol::json::items;
use serde_json::{Value, json};

struct Predicate {
    is_failing: fn(&Value) -> bool,
    remaining_trials: usize,
}

impl ShrinkPredicate for Predicate {
    async fn reproduces_failure(&mut self, candidate: &Value) -> Option<bool> {
        self.remaining_trials = self.remaining_trials.checked_sub(1)?;
        Some((self.is_failing)(candidate))
    }
}

fn shrink_value(initial: Value, remaining_trials: usize, is_failing: fn(&Value) -> bool) -> Value {
    shrink(
        initial,
        &mut Predicate {
            is_failing,
            remaining_trials,
        },
    )
    .now_or_never()
    .unwrap()
}

#[test]
fn shrink_keeps_only_required_steps() {
    let is_failing = |steps: &Value| {
        [17, 600]
            .iter()
            .all(|&required| items(steps).contains(&required.into()))
    };
    assert_eq!(
        shrink_value((0..1000).collect(), 500, is_failing),
        json!([17, 600])
    );
}

#[test]
fn shrink_stops_at_boundary_values() {
    let initial =
        json!({"noise": [1, {"a": 2}], "n": 3000, "long": "xy".repeat(500), "odd": "ab\0cd"});
    let is_failing = |value: &Value| {
        value["n"].as_u64() > Some(99)
            && value["long"].as_str().is_some_and(|text| text.len() > 20)
            && value["odd"]
                .as_str()
                .is_some_and(|text| text.contains('\0'))
    };
    assert_eq!(
        shrink_value(initial, 1000, is_failing),
        json!({"n": 100, "long": "a".repeat(21), "odd": "\0"})
    );
}

#[test]
fn shrink_result_still_fails_when_trials_are_exhausted() {
    let is_failing = |steps: &Value| items(steps).contains(&5.into());
    let shrunk = shrink_value((0..1000).collect(), 3, is_failing);
    assert!(is_failing(&shrunk) && (2..1000).contains(&items(&shrunk).len()));
}
