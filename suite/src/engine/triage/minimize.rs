//! Runs the JSON shrinker against a target, within a budget.

use std::marker::PhantomData;

use serde_json::Value;

use super::Reproducer;
use crate::generate::shrink::{ShrinkPredicate, shrink};

/// A [`Reproducer`] whose input has a JSON form that can be shrunk.
pub trait JsonReproducer<Input>: Reproducer<Input> {
    /// Returns `None` if `value` is not a valid input. Such a value is never run.
    fn parse_input(&self, value: &Value) -> Option<Input>;

    /// Returns the default value at `pointer` in `root`. A value that equals it is not shrunk.
    fn get_default_value(&self, _root: &Value, _pointer: &str) -> Option<Value> {
        None
    }
}

/// Returns the smallest input derived from `initial` that reproduces the failure, or `None` if
/// `initial` is not a valid input and could not be shrunk to one.
///
/// Stops at the first error of `reproducer`, or when `has_budget` returns `false` for the number of
/// attempts made so far.
pub async fn minimize<Input, R: JsonReproducer<Input>>(
    reproducer: &mut R,
    initial: Value,
    has_budget: impl Fn(usize) -> bool,
) -> Option<Input> {
    let mut predicate = BudgetedPredicate {
        reproducer,
        has_budget,
        attempt_count: 0,
        input_type: PhantomData,
    };
    let minimized = shrink(initial, &mut predicate).await;
    tracing::debug!(
        attempt_count = predicate.attempt_count,
        "minimization ended"
    );
    predicate.reproducer.parse_input(&minimized)
}

struct BudgetedPredicate<'a, R, Input, B> {
    reproducer: &'a mut R,
    has_budget: B,
    attempt_count: usize,
    input_type: PhantomData<Input>,
}

impl<Input, R: JsonReproducer<Input>, B: Fn(usize) -> bool> ShrinkPredicate
    for BudgetedPredicate<'_, R, Input, B>
{
    async fn reproduces_failure(&mut self, candidate: &Value) -> Option<bool> {
        if !(self.has_budget)(self.attempt_count) {
            tracing::debug!("the minimization budget is exhausted");
            return None;
        }
        let Some(input) = self.reproducer.parse_input(candidate) else {
            return Some(false);
        };
        self.attempt_count += 1;
        let Ok(failure) = self.reproducer.reproduce(&input).await else {
            tracing::debug!("a minimization attempt could not be run");
            return None;
        };
        Some(failure.is_some())
    }

    fn default_value(&self, root: &Value, pointer: &str) -> Option<Value> {
        self.reproducer.get_default_value(root, pointer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Fails on any list that contains 7. Lists of fewer than two numbers are invalid.
    #[derive(Default)]
    struct MockReproducer {
        inputs: Vec<Vec<u64>>,
        is_unreachable: bool,
    }

    impl Reproducer<Vec<u64>> for MockReproducer {
        type Failure = ();
        type Error = ();

        async fn reproduce(&mut self, input: &Vec<u64>) -> Result<Option<()>, ()> {
            self.inputs.push(input.clone());
            match self.is_unreachable {
                true => Err(()),
                false => Ok(input.contains(&7).then_some(())),
            }
        }
    }

    impl JsonReproducer<Vec<u64>> for MockReproducer {
        fn parse_input(&self, value: &Value) -> Option<Vec<u64>> {
            let input: Vec<u64> = serde_json::from_value(value.clone()).ok()?;
            (input.len() >= 2).then_some(input)
        }
    }

    const INITIAL: [u64; 6] = [3, 9, 7, 4, 8, 5];

    #[tokio::test]
    async fn returns_smallest_valid_failing_input() {
        let mut reproducer = MockReproducer::default();
        let minimized = minimize(&mut reproducer, json!(INITIAL), |_| true)
            .await
            .unwrap();
        assert!(
            minimized.len() == 2 && minimized.contains(&7),
            "{minimized:?}"
        );
        assert!(reproducer.inputs.iter().all(|input| input.len() >= 2));
    }

    #[tokio::test]
    async fn stops_when_budget_is_exhausted() {
        let mut reproducer = MockReproducer::default();
        let minimized = minimize(&mut reproducer, json!(INITIAL), |count| count < 2).await;
        assert_eq!(reproducer.inputs.len(), 2);
        assert!(minimized.unwrap().contains(&7));
    }

    #[tokio::test]
    async fn error_stops_minimization_and_keeps_initial_input() {
        let mut reproducer = MockReproducer {
            is_unreachable: true,
            ..MockReproducer::default()
        };
        let minimized = minimize(&mut reproducer, json!(INITIAL), |_| true).await;
        assert_eq!(
            (minimized, reproducer.inputs.len()),
            (Some(INITIAL.to_vec()), 1)
        );
    }
}
