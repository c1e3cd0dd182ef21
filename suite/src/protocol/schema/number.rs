//! Detects comparisons whose result depends on digits that parsing has rounded off.
//!
//! An integer beyond 64 bits is parsed as an `f64`. Rounding preserves order, so numbers that
//! differ as `f64` compare correctly. If they are equal as `f64`, the comparison is undecided.

use foldhash::{HashMap, HashSet};
use serde_json::{Number, Value};

/// 2^53. From this magnitude on, an `f64` stands for more than one integer.
const MIN_INEXACT_MAGNITUDE: f64 = 9_007_199_254_740_992.0;

/// The numeric comparisons that the keywords of one subschema make.
#[derive(Default)]
pub(super) struct Comparisons {
    /// The large operands of bounds, `const` and `enum` by their `f64` bits, and whether one of
    /// those with the same bits is inexact.
    operands: HashMap<u64, bool>,
    /// The operand of `multipleOf`.
    divisor: Option<Number>,
    requires_unique_items: bool,
}

impl Comparisons {
    pub(super) fn add_keyword(&mut self, keyword: &str, value: &Value) {
        match keyword {
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "const" | "enum" => {
                for (bits, is_rounded) in collect_large_numbers(value) {
                    *self.operands.entry(bits).or_default() |= is_rounded;
                }
            }
            "multipleOf" => self.divisor = value.as_number().cloned(),
            "uniqueItems" => self.requires_unique_items = value == true,
            _ => {}
        }
    }

    /// Whether [`Self::can_decide`] reads nested values for `const` or `enum`.
    pub(super) fn scans_value(&self) -> bool {
        !self.operands.is_empty()
    }

    /// Whether every comparison with `value` has the result that it would have without rounding.
    pub(super) fn can_decide(&self, value: &Value) -> bool {
        let is_ambiguous = |(bits, is_rounded): (u64, bool)| {
            (self.operands.get(&bits))
                .is_some_and(|&is_operand_rounded| is_rounded || is_operand_rounded)
        };
        let has_ambiguous_operand =
            self.scans_value() && collect_large_numbers(value).into_iter().any(is_ambiguous);
        let has_ambiguous_remainder =
            (self.divisor.as_ref().zip(value.as_number())).is_some_and(|(divisor, number)| {
                let is_below_divisor = number.as_f64().map(f64::abs) < divisor.as_f64();
                !is_below_divisor && (is_inexact(divisor) || is_inexact(number))
            });
        !(has_ambiguous_operand
            || has_ambiguous_remainder
            || self.requires_unique_items && has_ambiguous_items(value))
    }
}

/// Whether two items of the array `value` hold numbers that may be equal only through rounding.
pub(super) fn has_ambiguous_items(value: &Value) -> bool {
    let mut earlier: HashSet<(u64, bool)> = HashSet::default();
    value.as_array().into_iter().flatten().any(|item| {
        let numbers = collect_large_numbers(item);
        let is_ambiguous = numbers.iter().any(|&(bits, is_rounded)| {
            earlier.contains(&(bits, true)) || is_rounded && earlier.contains(&(bits, false))
        });
        earlier.extend(numbers);
        is_ambiguous
    })
}

fn is_large(number: &Number) -> bool {
    (number.as_f64()).is_some_and(|float| float.abs() >= MIN_INEXACT_MAGNITUDE)
}

fn is_inexact(number: &Number) -> bool {
    number.is_f64() && is_large(number)
}

/// The `f64` bits of each number in `value` from 2^53 on, and whether that number is inexact.
fn collect_large_numbers(value: &Value) -> Vec<(u64, bool)> {
    match value {
        Value::Number(number) if is_large(number) => Vec::from_iter(
            number
                .as_f64()
                .map(|float| (float.to_bits(), number.is_f64())),
        ),
        Value::Array(items) => items.iter().flat_map(collect_large_numbers).collect(),
        Value::Object(members) => members.values().flat_map(collect_large_numbers).collect(),
        _ => Vec::new(),
    }
}
