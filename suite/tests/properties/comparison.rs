//! Classification of the changes between two schemas of a tool.

use mcp_proctor::internal::run::snapshot::change::{ChangeClass, find_changes};
use mcp_proctor::run::snapshot::{Items, Section};
use proptest::collection::btree_set;
use proptest::prelude::*;
use serde_json::{Value, json};

/// Whether a change of one field's schema, in the tool's `member`, is classified as breaking.
fn is_breaking(member: &str, before: &Value, after: &Value) -> bool {
    let [before, after] = [before, after].map(|field| {
        let tool = json!({member: {"type": "object", "properties": {"field": field}}});
        Items::from([("tool".to_owned(), tool)])
    });
    let changes = find_changes(Section::Tools, &before, &after);
    changes
        .iter()
        .any(|change| change.class == ChangeClass::Breaking)
}

proptest! {
    #![proptest_config(super::build_config())]

    #[test]
    fn range_change_is_breaking_if_arguments_narrow_or_results_widen(
        ranges in [(0..4, 4..8), (0..4, 4..8)],
    ) {
        let [before, after] =
            ranges.map(|(min, max)| json!({"type": "integer", "minimum": min, "maximum": max}));
        let [(old_min, old_max), (new_min, new_max)] = ranges;
        prop_assert_eq!(is_breaking("inputSchema", &before, &after), new_min > old_min || new_max < old_max);
        prop_assert_eq!(is_breaking("outputSchema", &before, &after), new_min < old_min || new_max > old_max);
    }

    #[test]
    fn enum_change_is_breaking_if_arguments_narrow_or_results_widen(
        old_values in btree_set("[a-d]", 1..4),
        new_values in btree_set("[a-d]", 1..4),
    ) {
        let [before, after] =
            [&old_values, &new_values].map(|values| json!({"type": "string", "enum": values}));
        prop_assert_eq!(is_breaking("inputSchema", &before, &after), !old_values.is_subset(&new_values));
        prop_assert_eq!(is_breaking("outputSchema", &before, &after), !new_values.is_subset(&old_values));
    }
}
