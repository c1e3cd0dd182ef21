//! Strategies and settings for the property tests of the taps.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

pub(super) fn build_seeded_config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Splits each value of `stream` at arbitrary offsets. A chunk may be empty.
pub(super) fn generate_chunks(
    stream: impl Strategy<Value = Vec<u8>>,
) -> impl Strategy<Value = Vec<Vec<u8>>> {
    (stream, vec(any::<Index>(), 0..16)).prop_map(|(mut bytes, indices)| {
        let mut offsets: Vec<_> = indices
            .iter()
            .map(|index| index.index(bytes.len() + 1))
            .collect();
        offsets.push(0);
        offsets.sort_unstable();
        let mut chunks: Vec<_> = offsets
            .iter()
            .rev()
            .map(|&offset| bytes.split_off(offset))
            .collect();
        chunks.reverse();
        chunks
    })
}
