//! A vector file either round-trips, or fails with an error whose line number is in range.

#![no_main]

use mcp_proctor::internal::judge::pattern;
use mcp_proctor::internal::vector::{self, template};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = match vector::parse(text) {
        Ok(file) => file,
        Err(error) => return assert!((1..=text.split('\n').count()).contains(&error.line)),
    };
    let serialized = serde_json::to_string(&file).expect("what was read can be written");
    vector::parse(&serialized).expect("what was written can be read");
    for step in file.vectors.iter().flat_map(|vector| &vector.steps) {
        let Some(request) = &step.request else {
            continue;
        };
        assert_eq!(
            template::fill(&template::literal(request), &json!({})).as_ref(),
            Ok(request)
        );
        for expected_pattern in step.expect.iter().flat_map(|expected| expected.patterns()) {
            let difference = pattern::find_difference(expected_pattern, Some(request));
            assert_eq!(
                pattern::matches(expected_pattern, request),
                difference.is_none()
            );
        }
    }
});
