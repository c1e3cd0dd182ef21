//! Numbers within bounds, at them and just past them.

use serde_json::{Number, Value};

use super::Choices;
use super::compile::Conjunction;
use crate::protocol::json;

/// The limits of common integer types, and the values just past them.
const INTEGER_BOUNDARIES: [i128; 19] = [
    0,
    -1,
    1,
    2,
    255,
    256,
    65_535,
    65_536,
    i32::MAX as i128,
    i32::MAX as i128 + 1,
    i32::MIN as i128,
    i32::MIN as i128 - 1,
    1 << 32,
    (1 << 53) - 1,
    (1 << 53) + 1,
    -(1 << 53) - 1,
    i64::MAX as i128,
    i64::MIN as i128,
    u64::MAX as i128,
];
const FLOAT_BOUNDARIES: [f64; 8] = [0.5, -0.0, -0.1, 1e-7, 1e21, 5e-324, f64::MAX, f64::MIN];

#[derive(Default)]
pub(super) struct NumberGenerator {
    pub is_integer: bool,
    low: Option<Bound>,
    high: Option<Bound>,
    step: Option<f64>,
}

/// The last float and the last integer within a limit.
#[derive(Clone, Copy)]
struct Bound {
    keyword: &'static str,
    float: f64,
    integer: i128,
}

impl NumberGenerator {
    pub(super) fn new(conjunction: &Conjunction, is_integer: bool) -> Self {
        let tightest = |keywords: [&'static str; 2], direction: i8| {
            let bounds = keywords.into_iter().flat_map(|keyword| {
                let limits = conjunction
                    .keyword_values(keyword)
                    .filter_map(Value::as_number);
                limits.filter_map(move |limit| Bound::new(keyword, limit, direction))
            });
            let tightness = |bound: &Bound| bound.float * f64::from(direction);
            bounds.max_by(|a, b| tightness(a).total_cmp(&tightness(b)))
        };
        Self {
            is_integer,
            low: tightest(["minimum", "exclusiveMinimum"], 1),
            high: tightest(["maximum", "exclusiveMaximum"], -1),
            step: conjunction
                .keyword_values("multipleOf")
                .filter_map(Value::as_f64)
                .reduce(f64::max),
        }
    }

    /// Returns the valid number nearest to `target`, an integer if possible.
    pub(super) fn nearest_valid(&self, target: i128) -> Value {
        let (first, last) = self.integer_range();
        let nearest = target.min(last).max(first);
        let (low, high) = self.float_range();
        match self.step {
            None if first <= last => integer_to_value(nearest),
            None => float_to_value(low / 2.0 + high / 2.0),
            Some(step) => {
                let above = ((target as f64).min(high).max(low) / step).ceil();
                let count = if above * step > high {
                    above - 1.0
                } else {
                    above
                };
                float_to_value(count * step)
            }
        }
    }

    pub(super) fn generate(&self, choices: &mut Choices) -> Value {
        let has_fractions = !self.is_integer && self.step.is_none();
        match choices.below(8) {
            0 | 1 => self.nearest_valid(1 + choices.below(12) as i128),
            2 => self.nearest_valid(choices.below(2001) as i128 - 1000),
            3 => self.nearest_valid(i128::from(choices.word() as i64 >> choices.below(64))),
            4 if has_fractions => {
                self.clamp_to_range((choices.below(20_001) as f64 - 10_000.0) / 64.0)
            }
            5 if has_fractions => self.clamp_to_range(choices.one_of(FLOAT_BOUNDARIES)),
            6 if self.low.is_some() && self.high.is_some() => {
                let (first, last) = self.integer_range();
                let span = usize::try_from(last.saturating_sub(first)).unwrap_or(0);
                self.nearest_valid(
                    first.saturating_add(choices.below(span.saturating_add(1)) as i128),
                )
            }
            _ => self.nearest_valid(choices.one_of(INTEGER_BOUNDARIES)),
        }
    }

    pub(super) fn list_boundaries(&self) -> Vec<Value> {
        let bounds = || self.low.iter().chain(&self.high);
        let integers = bounds()
            .map(|bound| bound.integer)
            .chain(INTEGER_BOUNDARIES);
        let mut boundaries: Vec<_> = integers
            .map(|boundary| self.nearest_valid(boundary))
            .collect();
        if self.is_integer {
            // An integer to JSON Schema, but not to every parser.
            boundaries.extend(self.nearest_valid(1).as_f64().map(Value::from));
        } else {
            let floats = bounds().map(|bound| bound.float).chain(FLOAT_BOUNDARIES);
            boundaries.extend(floats.map(|boundary| self.clamp_to_range(boundary)));
        }
        boundaries
    }

    /// Returns numbers that each violate one keyword.
    pub(super) fn list_invalid_values(&self) -> Vec<(&'static str, Value)> {
        let stride = self.step.map_or(1, |step| step.ceil() as i128);
        let exceed_bound = |bound: Bound, stride: i128| {
            let inside = self
                .step
                .and_then(|_| json::as_integer(self.nearest_valid(bound.integer).as_number()?));
            (
                bound.keyword,
                integer_to_value(inside.unwrap_or(bound.integer).saturating_add(stride)),
            )
        };
        let default_value = self.nearest_valid(1).as_f64().unwrap_or(1.0);
        let off_step = self.step.map(|step| {
            let offset = if self.is_integer { 1.0 } else { step / 2.0 };
            ("multipleOf", float_to_value(default_value + offset))
        });
        let low = self.low.map(|bound| exceed_bound(bound, -stride));
        let high = self.high.map(|bound| exceed_bound(bound, stride));
        [high, low, off_step].into_iter().flatten().collect()
    }

    fn integer_range(&self) -> (i128, i128) {
        (
            self.low.map_or(i128::MIN, |bound| bound.integer),
            self.high.map_or(i128::MAX, |bound| bound.integer),
        )
    }

    fn float_range(&self) -> (f64, f64) {
        (
            self.low.map_or(f64::MIN, |bound| bound.float),
            self.high.map_or(f64::MAX, |bound| bound.float),
        )
    }

    fn clamp_to_range(&self, target: f64) -> Value {
        let (low, high) = self.float_range();
        target.min(high).max(low).into()
    }
}

impl Bound {
    /// `direction` is 1 for a lower limit and -1 for an upper one.
    fn new(keyword: &'static str, limit: &Number, direction: i8) -> Option<Self> {
        let is_exclusive = keyword.starts_with("exclusive");
        let float = match (limit.as_f64()?, is_exclusive, direction) {
            (float, false, _) => float,
            (float, true, 1) => float.next_up(),
            (float, true, _) => float.next_down(),
        };
        let rounded = if direction == 1 {
            float.ceil()
        } else {
            float.floor()
        };
        let exact = json::as_integer(limit)
            .map(|limit| limit + i128::from(direction) * i128::from(is_exclusive));
        Some(Self {
            keyword,
            float,
            integer: exact.unwrap_or(rounded as i128),
        })
    }
}

fn integer_to_value(number: i128) -> Value {
    Number::from_i128(number).map_or_else(|| (number as f64).into(), Value::Number)
}

/// Converts `number` to an integer value if it has no fractional part.
fn float_to_value(number: f64) -> Value {
    let exact = Number::from_f64(number).as_ref().and_then(json::as_integer);
    exact.map_or_else(|| number.into(), integer_to_value)
}
