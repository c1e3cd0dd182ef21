//! The source of decisions for all generators.

use std::fmt::Debug;

use arbitrary::Unstructured;
use proptest::prelude::{Strategy, any};

/// Decisions read from a fuzzer's bytes or generated from a seed.
///
/// Generators put the simplest option first, and exhausted input reads as zero, so fewer and
/// smaller bytes give a simpler result. This is what lets libFuzzer and proptest shrink.
#[derive(Debug)]
pub struct Choices<'a>(Source<'a>);

#[derive(Debug)]
enum Source<'a> {
    Bytes(&'a [u8]),
    /// The state of SplitMix64, implemented here so that no dependency upgrade changes the output
    /// for a seed.
    Seeded(u64),
}

/// Any generator as a proptest strategy. A failure shrinks through the input bytes of `generate`.
///
/// For messages and schema values, [`strategies`](crate::generate::strategies) shrinks further.
pub fn strategy<T: Debug>(generate: impl Fn(&mut Choices) -> T) -> impl Strategy<Value = T> {
    proptest::collection::vec(any::<u8>(), 0..1024)
        .prop_map(move |bytes| generate(&mut Choices::from_bytes(&bytes)))
}

impl<'a> Choices<'a> {
    /// Reads decisions from `bytes`.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(Source::Bytes(bytes))
    }

    /// One of a seed's independent streams.
    pub fn seeded(seed: u64, stream: u64) -> Self {
        Self(Source::Seeded(mix(mix(seed) ^ stream)))
    }

    /// Runs `generate` on an `arbitrary` input and consumes the bytes that it used.
    pub fn within<T>(input: &mut Unstructured<'a>, generate: impl FnOnce(&mut Self) -> T) -> T {
        let mut choices = Self::from_bytes(input.peek_bytes(input.len()).unwrap_or_default());
        let generated = generate(&mut choices);
        if let Source::Bytes(rest) = choices.0 {
            *input = Unstructured::new(rest);
        }
        generated
    }

    /// Any 64-bit number.
    pub fn word(&mut self) -> u64 {
        self.take_bytes(8)
    }

    /// A number in `0..count`, or 0 if `count` is 0.
    pub fn below(&mut self, count: usize) -> usize {
        if count < 2 {
            return 0;
        }
        let bytes = (count - 1).ilog2() as usize / 8 + 1;
        (self.take_bytes(bytes) % count as u64) as usize
    }

    /// Returns `true` with a probability of about 1 in `count`.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) + 1 == count
    }

    /// A number in `0..=max`, strongly biased toward small values.
    pub fn size(&mut self, max: usize) -> usize {
        let mut limit = 4;
        while limit < max && self.one_in(5) {
            limit *= 4;
        }
        self.below(limit.min(max) + 1)
    }

    /// An element of `options`, or `None` if it is empty.
    pub fn pick<'t, T>(&mut self, options: &'t [T]) -> Option<&'t T> {
        options.get(self.below(options.len()))
    }

    /// An element of the non-empty array `options`.
    pub fn one_of<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        const { assert!(N > 0) };
        options[self.below(N)]
    }

    fn take_bytes(&mut self, count: usize) -> u64 {
        match &mut self.0 {
            Source::Bytes(bytes) => {
                let (taken, rest) = bytes.split_at(count.min(bytes.len()));
                *bytes = rest;
                taken.iter().fold(0, |n, &byte| n << 8 | u64::from(byte))
            }
            Source::Seeded(state) => {
                *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
                mix(*state)
            }
        }
    }
}

fn mix(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
