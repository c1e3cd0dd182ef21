//! Binary search for the shortest prefix that reproduces a failure.

use super::Reproducer;

/// Returns the length of the shortest non-empty prefix of `items` that reproduces the failure, with
/// the result of that attempt. Returns `None` if even all of `items` do not reproduce it.
///
/// Assumes that every extension of a failing prefix fails too. The empty prefix is never run.
pub async fn bisect_prefix<T, R: Reproducer<[T]>>(
    reproducer: &mut R,
    items: &[T],
) -> Result<Option<(usize, R::Failure)>, R::Error> {
    let (mut passing_length, mut failing_length) = (0, items.len() + 1);
    let mut shortest = None;
    while failing_length - passing_length > 1 {
        let length = usize::midpoint(passing_length, failing_length);
        let failure = reproducer.reproduce(&items[..length]).await?;
        tracing::debug!(length, is_reproduced = failure.is_some(), "ran a prefix");
        match failure {
            Some(failure) => (failing_length, shortest) = (length, Some((length, failure))),
            None => passing_length = length,
        }
    }
    Ok(shortest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails on any prefix that contains `failing_item`, and returns the prefix's last item.
    struct MockReproducer {
        failing_item: usize,
        remaining_attempts: u32,
    }

    impl Reproducer<[usize]> for MockReproducer {
        type Failure = usize;
        type Error = &'static str;

        async fn reproduce(&mut self, prefix: &[usize]) -> Result<Option<usize>, &'static str> {
            self.remaining_attempts = self
                .remaining_attempts
                .checked_sub(1)
                .ok_or("too many attempts")?;
            let last_item = *prefix.last().ok_or("empty prefix")?;
            Ok(prefix.contains(&self.failing_item).then_some(last_item))
        }
    }

    async fn bisect_range(
        item_count: usize,
        failing_item: usize,
        remaining_attempts: u32,
    ) -> Result<Option<(usize, usize)>, &'static str> {
        let mut reproducer = MockReproducer {
            failing_item,
            remaining_attempts,
        };
        bisect_prefix(&mut reproducer, &Vec::from_iter(0..item_count)).await
    }

    #[tokio::test]
    async fn finds_shortest_failing_prefix_in_logarithmic_attempts() {
        for item_count in 1..=33_usize {
            for failing_item in 0..item_count {
                assert_eq!(
                    bisect_range(item_count, failing_item, item_count.ilog2() + 1).await,
                    Ok(Some((failing_item + 1, failing_item)))
                );
            }
        }
    }

    #[tokio::test]
    async fn returns_none_if_no_prefix_fails() {
        assert_eq!(bisect_range(7, 7, 3).await, Ok(None));
        assert_eq!(bisect_range(0, 0, 0).await, Ok(None));
    }

    #[tokio::test]
    async fn propagates_reproducer_error() {
        assert_eq!(bisect_range(7, 2, 1).await, Err("too many attempts"));
    }
}
