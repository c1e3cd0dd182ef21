//! Adapts the JSON shrinker to proptest's [`Strategy`] and [`ValueTree`].
//!
//! The shrinker calls its predicate, whereas proptest requests one candidate at a time. The tree
//! therefore polls the shrinker as a coroutine, which suspends at each valid candidate.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use proptest::prelude::any;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use serde_json::Value;

use crate::generate::shrink::{ShrinkPredicate, shrink};
use crate::schema_gen::Choices;

const MAX_GENERATION_ATTEMPTS: u64 = 64;

type Generator = Rc<dyn Fn(&mut Choices) -> Option<Value>>;
type Validator = Rc<dyn Fn(&Value) -> bool>;

/// A strategy whose generated and shrunk values all satisfy `is_valid`.
#[derive(Clone)]
pub(super) struct JsonStrategy {
    generate: Generator,
    is_valid: Validator,
}

pub(super) struct JsonTree {
    current: Value,
    /// Whether `current` is a candidate whose test outcome the shrinker is waiting for.
    is_candidate: bool,
    /// `None` once the shrinker has finished.
    shrinker: Option<Pin<Box<dyn Future<Output = Value>>>>,
    channel: Rc<Channel>,
}

/// Passes a candidate from the shrinker to the tree, and its test outcome back.
#[derive(Default)]
struct Channel {
    candidate: Cell<Option<Value>>,
    has_failed: Cell<Option<bool>>,
}

struct SuspendingPredicate {
    is_valid: Validator,
    channel: Rc<Channel>,
}

impl JsonStrategy {
    pub(super) fn new(
        generate: impl Fn(&mut Choices) -> Option<Value> + 'static,
        is_valid: impl Fn(&Value) -> bool + 'static,
    ) -> Self {
        Self {
            generate: Rc::new(generate),
            is_valid: Rc::new(is_valid),
        }
    }
}

impl fmt::Debug for JsonStrategy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("JsonStrategy")
            .finish_non_exhaustive()
    }
}

impl Strategy for JsonStrategy {
    type Tree = JsonTree;
    type Value = Value;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let seed = any::<u64>().new_tree(runner)?.current();
        let value = (0..MAX_GENERATION_ATTEMPTS)
            .filter_map(|attempt| (self.generate)(&mut Choices::seeded(seed, attempt)))
            .find(|value| (self.is_valid)(value))
            .ok_or_else(|| {
                format!("no value was generated in {MAX_GENERATION_ATTEMPTS} attempts")
            })?;
        let channel = Rc::new(Channel::default());
        let mut predicate = SuspendingPredicate {
            is_valid: self.is_valid.clone(),
            channel: channel.clone(),
        };
        Ok(JsonTree {
            current: value.clone(),
            is_candidate: false,
            shrinker: Some(Box::pin(async move { shrink(value, &mut predicate).await })),
            channel,
        })
    }
}

impl JsonTree {
    /// Reports the outcome of the current candidate, and moves to the next one or, if there is
    /// none, to the smallest failing value.
    fn resume_shrinker(&mut self, has_failed: bool) {
        let Some(shrinker) = &mut self.shrinker else {
            return;
        };
        self.channel
            .has_failed
            .set(self.is_candidate.then_some(has_failed));
        let poll = shrinker
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        self.is_candidate = poll.is_pending();
        if let Poll::Ready(smallest) = poll {
            self.current = smallest;
            self.shrinker = None;
        } else if let Some(candidate) = self.channel.candidate.take() {
            self.current = candidate;
        }
    }
}

impl ValueTree for JsonTree {
    type Value = Value;

    fn current(&self) -> Value {
        self.current.clone()
    }

    fn simplify(&mut self) -> bool {
        self.resume_shrinker(true);
        self.is_candidate
    }

    fn complicate(&mut self) -> bool {
        // Returning to the smallest failing value counts as a change. On `false`, proptest would
        // not go on to shrink the other inputs of the test.
        let was_candidate = self.is_candidate;
        if was_candidate {
            self.resume_shrinker(false);
        }
        was_candidate
    }
}

impl ShrinkPredicate for SuspendingPredicate {
    async fn reproduces_failure(&mut self, candidate: &Value) -> Option<bool> {
        if !(self.is_valid)(candidate) {
            return Some(false);
        }
        self.channel.candidate.set(Some(candidate.clone()));
        let has_failed = &self.channel.has_failed;
        Some(poll_fn(|_| has_failed.take().map_or(Poll::Pending, Poll::Ready)).await)
    }
}
