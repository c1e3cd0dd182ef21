//! A cache of reusable results.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Keyed by method and parameters.
#[derive(Debug, Default)]
pub(super) struct Cache(HashMap<(String, String), Entry>);

#[derive(Debug)]
struct Entry {
    result: Value,
    received_at: Instant,
    ttl: Duration,
}

impl Cache {
    pub(super) fn get(&self, method: &str, params: &Value) -> Option<&Value> {
        let entry = self.0.get(&build_key(method, params))?;
        (entry.received_at.elapsed() < entry.ttl).then_some(&entry.result)
    }

    pub(super) fn put(&mut self, method: &str, params: &Value, result: &Value) {
        let entry = Entry {
            result: result.clone(),
            received_at: Instant::now(),
            ttl: Duration::from_millis(result["ttlMs"].as_u64().unwrap_or(0)),
        };
        self.0.insert(build_key(method, params), entry);
    }

    /// Removes the results whose method starts with `feature`, such as `tools`.
    pub(super) fn invalidate(&mut self, feature: &str) {
        self.0.retain(|(method, _), _| !method.starts_with(feature));
    }
}

fn build_key(method: &str, params: &Value) -> (String, String) {
    (method.to_owned(), params.to_string())
}
