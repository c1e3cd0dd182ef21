//! Masks for values that vary between runs.

use mcp_proctor::internal::judge::mask::{eq_masked, mask_text, merge_samples};
use proptest::prelude::*;

use super::generate_json;

const UUID: &str = "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}";
const TIMESTAMP: &str =
    "20[23][0-9]-0[1-9]-1[0-9]T[01][0-9]:[0-5][0-9]:[0-5][0-9](\\.[0-9]{3})?(Z|\\+01:00)";

proptest! {
    #![proptest_config(super::build_config())]

    #[test]
    fn mask_replaces_only_varying_text_and_is_idempotent(
        word in "[a-z]{1,8}",
        uuid in UUID,
        timestamp in TIMESTAMP,
    ) {
        let masked = mask_text(&format!("{word} {uuid} at {timestamp}.")).into_owned();
        prop_assert_eq!(&masked, &format!("{word} [uuid] at [timestamp]."));
        prop_assert_eq!(mask_text(&masked), masked.as_str());
    }

    #[test]
    fn merged_samples_match_both_samples(left in generate_json(), right in generate_json()) {
        let merged = merge_samples(&left, &right);
        prop_assert!(eq_masked(&merged, &left) && eq_masked(&merged, &right), "{}", merged);
    }

    #[test]
    fn equal_samples_are_not_masked(value in generate_json()) {
        prop_assert_eq!(merge_samples(&value, &value), value);
    }

    #[test]
    fn masked_equality_without_masks_is_equality(left in generate_json(), right in generate_json()) {
        prop_assert!(eq_masked(&left, &left));
        prop_assert_eq!(eq_masked(&left, &right), left == right);
    }
}
