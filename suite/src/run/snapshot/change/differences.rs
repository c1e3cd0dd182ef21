//! Finds the paths at which two JSON values differ.

use serde_json::Value;

use crate::protocol::json;

const MAX_LISTED_PATHS: usize = 3;

pub(super) struct Difference<'a> {
    /// Such as `result.content[0].text`.
    pub path: String,
    pub before: Option<&'a Value>,
    pub after: Option<&'a Value>,
}

pub(super) fn find_differences<'a>(before: &'a Value, after: &'a Value) -> Vec<Difference<'a>> {
    find_differences_at(String::new(), Some(before), Some(after))
}

/// Summarizes the differences in one line.
pub(super) fn describe_differences(before: &Value, after: &Value) -> String {
    let differences = find_differences(before, after);
    if let [difference] = differences.as_slice() {
        let change = format!(
            "{} was {}, is {}",
            difference.path,
            format_value(difference.before),
            format_value(difference.after)
        );
        return change.trim_start().to_owned();
    }
    let paths: Vec<_> = differences
        .iter()
        .take(MAX_LISTED_PATHS)
        .map(|difference| difference.path.as_str())
        .collect();
    let suffix = if differences.len() > paths.len() {
        " and more"
    } else {
        ""
    };
    format!("differs in {}{suffix}", paths.join(", "))
}

pub(super) fn format_value(value: Option<&Value>) -> String {
    value.map_or_else(|| "absent".to_owned(), json::format_truncated)
}

pub(super) fn join_path(path: &str, member: &str) -> String {
    if path.is_empty() {
        member.to_owned()
    } else {
        format!("{path}.{member}")
    }
}

fn find_differences_at<'a>(
    path: String,
    before: Option<&'a Value>,
    after: Option<&'a Value>,
) -> Vec<Difference<'a>> {
    match (before, after) {
        _ if before == after => Vec::new(),
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            let added = after.keys().filter(|key| !before.contains_key(*key));
            let compare_child = |key: &String| {
                find_differences_at(join_path(&path, key), before.get(key), after.get(key))
            };
            before.keys().chain(added).flat_map(compare_child).collect()
        }
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            let compare_child = |index: usize| {
                find_differences_at(
                    format!("{path}[{index}]"),
                    before.get(index),
                    after.get(index),
                )
            };
            (0..before.len().max(after.len()))
                .flat_map(compare_child)
                .collect()
        }
        _ => vec![Difference {
            path,
            before,
            after,
        }],
    }
}
