//! The regular expressions in a target's schemas, and their matching cost.

use std::sync::{Mutex, PoisonError};

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternCache, PatternOptions, ValidationError, ValidationOptions, Validator};
use regex_syntax::ast::{ErrorKind, parse::Parser};
use serde_json::{Value, json};

use super::cost::BYTES_PER_STEP;

const MAX_PATTERN_BYTES: usize = 16 * 1024;
const MAX_COMPILED_BYTES: usize = 2 * 1024 * 1024;
const MAX_BACKTRACKS: usize = 20_000;
/// The steps charged for any match that may backtrack.
const BACKTRACKING_STEPS: usize = 100;

pub(super) struct Pattern {
    /// An estimate of the states that the matcher may be in at once.
    width: usize,
    /// A validator for the pattern alone, if it needs the backtracking matcher.
    backtracking: Option<Validator>,
    has_word_boundary: bool,
    /// Whether it has neither lookarounds nor backreferences.
    is_regular: bool,
}

impl Pattern {
    /// Returns `None` if `source` is too long or unsupported.
    pub(super) fn compile(source: &str, options: &ValidationOptions<'_>) -> Option<Self> {
        if source.len() > MAX_PATTERN_BYTES {
            return None;
        }
        let validator = options.build(&json!({ "pattern": source })).ok()?;
        let repeats = source
            .split(['{', ',', '}'])
            .filter_map(|count| count.parse::<u16>().ok());
        // Word boundaries also go to the backtracking matcher.
        let has_word_boundary = source.contains(r"\b") || source.contains(r"\B");
        let is_regular = Parser::new().parse(source).is_ok();
        Some(Self {
            width: source.len() + repeats.map(usize::from).sum::<usize>(),
            backtracking: (has_word_boundary || !is_regular).then_some(validator),
            has_word_boundary,
            is_regular,
        })
    }

    pub(super) fn has_word_boundary(&self) -> bool {
        self.has_word_boundary
    }

    pub(super) fn is_regular(&self) -> bool {
        self.is_regular
    }

    /// Returns the maximum step count of matching `byte_count` bytes of text.
    pub(super) fn estimate_steps(&self, byte_count: usize) -> usize {
        let scan_steps = byte_count.saturating_mul(self.width) / (16 * BYTES_PER_STEP);
        match self.backtracking {
            None => scan_steps,
            // A lookaround may scan the rest of the text from each position.
            Some(_) => (byte_count.saturating_mul(byte_count) / (16 * BYTES_PER_STEP))
                .saturating_add(scan_steps)
                .saturating_add(BACKTRACKING_STEPS),
        }
    }

    /// Whether the backtracking matcher reaches the answer of ECMA-262 within its limit.
    pub(super) fn is_decidable(&self, text: &str) -> bool {
        // Its `\b` counts Unicode letters as word characters, and that of ECMA-262 does not.
        if self.has_word_boundary && !text.is_ascii() {
            return false;
        }
        self.backtracking.as_ref().is_none_or(|validator| {
            let text = Value::from(text);
            !validator
                .validate(&text)
                .is_err_and(|error| is_backtrack_limit_error(&error))
        })
    }
}

/// Whether `error` reports only that the backtrack limit was exceeded.
pub(super) fn is_backtrack_limit_error(error: &ValidationError<'_>) -> bool {
    matches!(
        error.kind(),
        ValidationErrorKind::BacktrackLimitExceeded { .. }
    )
}

/// Whether `source` has an unmatched bracket, which is invalid in every regex dialect.
pub(super) fn is_unbalanced(source: &str) -> bool {
    // Dialects disagree on the end of a character class that starts with one of these.
    if ["[]", "[^]", "[["].iter().any(|s| source.contains(s)) {
        return false;
    }
    Parser::new()
        .parse(source)
        .is_err_and(|error| match error.kind() {
            ErrorKind::GroupUnclosed | ErrorKind::GroupUnopened => true,
            ErrorKind::ClassUnclosed => !source.contains(']'),
            _ => false,
        })
}

/// Selects the `regex` engine, with a cache of its own because it translates patterns differently.
pub(super) fn select_linear_engine(options: ValidationOptions<'_>) -> ValidationOptions<'_> {
    options
        .with_pattern_options(PatternOptions::regex().size_limit(MAX_COMPILED_BYTES))
        .with_pattern_cache(PatternCache::default())
}

/// Returns options that limit every pattern and share compiled patterns, which tools often repeat.
pub(super) fn bounded_options() -> ValidationOptions<'static> {
    const SCHEMAS_PER_CACHE: usize = 1_000;
    static SHARED: Mutex<Option<(PatternCache, usize)>> = Mutex::new(None);

    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    // The cache never evicts, so it is replaced after `SCHEMAS_PER_CACHE` uses.
    shared.take_if(|(_, use_count)| *use_count == SCHEMAS_PER_CACHE);
    let (cache, use_count) = shared.get_or_insert_default();
    *use_count += 1;
    let limits = PatternOptions::fancy_regex()
        .backtrack_limit(MAX_BACKTRACKS)
        .size_limit(MAX_COMPILED_BYTES);
    jsonschema::options()
        .with_pattern_options(limits)
        .with_pattern_cache(cache.clone())
}
