//! Follows the cursors of a paginated list.

use std::collections::HashSet;

use serde_json::{Value, json};

const MAX_LIST_BYTES: usize = 64 << 20;

/// The position in one list. The list ends at a page whose cursor is missing or repeated.
#[derive(Debug)]
pub(crate) struct Paginator {
    next_params: Option<Value>,
    seen_cursors: HashSet<String>,
    page_count: usize,
    max_page_count: usize,
    byte_count: usize,
}

/// A list that has not ended within the limit on pages or on bytes.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("has not ended after {page_count} pages and {} MiB", byte_count >> 20)]
pub(crate) struct ListLimitError {
    page_count: usize,
    byte_count: usize,
}

impl Paginator {
    /// `first_params` are the params of the request for the first page.
    pub(crate) fn new(first_params: Value, max_page_count: usize) -> Self {
        Self {
            next_params: Some(first_params),
            seen_cursors: HashSet::new(),
            page_count: 0,
            max_page_count,
            byte_count: 0,
        }
    }

    /// Returns the params of the next request, or `None` at the end of the list.
    pub(crate) fn take_next_params(&mut self) -> Result<Option<Value>, ListLimitError> {
        let Self {
            page_count,
            byte_count,
            ..
        } = *self;
        match self.next_params.take() {
            Some(_) if page_count == self.max_page_count || byte_count > MAX_LIST_BYTES => {
                Err(ListLimitError {
                    page_count,
                    byte_count,
                })
            }
            params => Ok(params),
        }
    }

    /// Records a page that occupies `byte_count` bytes. `result` is `None` if the request failed.
    pub(crate) fn record_page(&mut self, result: Option<&Value>, byte_count: usize) {
        self.page_count += 1;
        self.byte_count += byte_count;
        self.next_params = result
            .and_then(|result| result["nextCursor"].as_str())
            .filter(|cursor| self.seen_cursors.insert((*cursor).to_owned()))
            .map(|cursor| json!({"cursor": cursor}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_ends_at_missing_or_repeated_cursor_even_on_last_allowed_page() {
        for last_page in [None, Some(json!({})), Some(json!({"nextCursor": ""}))] {
            let mut paginator = Paginator::new(Value::Null, 2);
            assert_eq!(paginator.take_next_params(), Ok(Some(Value::Null)));
            paginator.record_page(Some(&json!({"nextCursor": ""})), 0);
            assert_eq!(
                paginator.take_next_params(),
                Ok(Some(json!({"cursor": ""})))
            );
            paginator.record_page(last_page.as_ref(), 0);
            assert_eq!(paginator.take_next_params(), Ok(None));
        }
    }

    #[test]
    fn page_limit_and_byte_limit_are_errors() {
        for (max_page_count, byte_count, mebibytes) in [(1, 0, 0), (9, MAX_LIST_BYTES + 1, 64)] {
            let mut paginator = Paginator::new(Value::Null, max_page_count);
            paginator.record_page(Some(&json!({"nextCursor": "a"})), byte_count);
            assert_eq!(
                paginator.take_next_params().unwrap_err().to_string(),
                format!("has not ended after 1 pages and {mebibytes} MiB")
            );
        }
    }
}
