//! Seeded properties of the framing, file formats, merging, masks and safety logic.

mod comparison;
mod framing;
mod masks;
mod merge;
mod round_trips;
mod tool_call_filter;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use mcp_proctor::judge::{CheckResult, Report, Status};
use mcp_proctor::protocol::{Revision, Transport};

fn build_config() -> ProptestConfig {
    ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Nested JSON values. The alphabet is small, so that two values often share parts.
fn generate_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-3..3).prop_map(Value::from),
        "[ab1é ,\n]{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |child| {
        prop_oneof![
            vec(child.clone(), 0..3).prop_map(Value::from),
            btree_map("[ab]", child, 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// Reports whose results often share an id, a revision and a cause.
fn generate_report() -> impl Strategy<Value = Report> {
    let result = (
        "test/[ab]",
        select(vec![Revision::Nov2025, Revision::Jul2026]),
        select(Status::ALL.to_vec()),
        "[xy]",
    );
    let result = result.prop_map(|(id, revision, status, cause)| CheckResult {
        cause: if status < Status::Pass {
            cause
        } else {
            String::new()
        },
        ..CheckResult::new(id, revision, Transport::Stdio, status, "message")
    });
    vec(result, 0..6).prop_map(|results| Report::new("target", results))
}
