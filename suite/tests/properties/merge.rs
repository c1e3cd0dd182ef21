//! Merging of reports.

use std::collections::BTreeSet;

use mcp_proctor::internal::report::merge::merge;
use mcp_proctor::judge::{Report, Shard, Status};
use mcp_proctor::protocol::Revision;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::generate_report;

/// The name and revision of each failure, error and warning in `report`.
fn list_problems(report: &Report) -> BTreeSet<(String, Revision)> {
    let problems = report
        .results
        .iter()
        .filter(|result| result.status < Status::Pass);
    problems
        .map(|result| (result.name(), result.revision))
        .collect()
}

proptest! {
    #![proptest_config(super::build_config())]

    #[test]
    fn merge_is_independent_of_order(parts in vec(generate_report(), 1..4)) {
        let reversed = parts.iter().rev().cloned().collect();
        prop_assert_eq!(merge(parts).unwrap(), merge(reversed).unwrap());
    }

    #[test]
    fn merge_is_associative([first, second, third] in [(); 3].map(|()| generate_report())) {
        let flat = merge(vec![first.clone(), second.clone(), third.clone()]).unwrap();
        prop_assert_eq!(merge(vec![merge(vec![first, second]).unwrap(), third]).unwrap(), flat);
    }

    #[test]
    fn merge_keeps_exactly_the_problems_of_its_parts(parts in vec(generate_report(), 1..4)) {
        let expected: BTreeSet<_> = parts.iter().flat_map(list_problems).collect();
        prop_assert_eq!(list_problems(&merge(parts).unwrap()), expected);
    }

    #[test]
    fn merge_rejects_a_missing_shard(mut parts in vec(generate_report(), 2..5), missing in any::<Index>()) {
        let count = parts.len();
        for (part, index) in parts.iter_mut().zip(1..) {
            part.shard = Some(Shard { index, count });
        }
        prop_assert!(merge(parts.clone()).is_ok());
        parts.remove(missing.index(count));
        prop_assert!(merge(parts).is_err());
    }
}
