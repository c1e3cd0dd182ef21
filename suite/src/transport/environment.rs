//! Identifies the inherited environment variables whose values must be redacted.

use std::env;

use url::Url;

use super::process::BASIC_VARIABLES;
use crate::transcript::{is_configuration, is_secret_variable};

/// Shorter values are mostly common words, whose redaction would corrupt a server's own text.
const MIN_UNNAMED_SECRET_LENGTH: usize = 12;

/// Our environment variables, except those that are not Unicode.
pub(crate) fn read_variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// A secret may have any name, so every value is treated as one unless it is clearly harmless or
/// occurs in `command`.
pub(crate) fn inherited_secrets(command: &str) -> Vec<String> {
    read_variables()
        .filter(|(name, value)| {
            is_secret_variable(name)
                || !(BASIC_VARIABLES.contains(&name.as_str())
                    || is_configuration(name, value)
                    || is_non_secret_value(value)
                    || command.contains(value))
        })
        .map(|(_, value)| value)
        .collect()
}

fn is_non_secret_value(value: &str) -> bool {
    let is_origin = |url: Url| url.origin().ascii_serialization() == value.trim_end_matches('/');
    value.len() < MIN_UNNAMED_SECRET_LENGTH
        || value.starts_with('/') && env::split_paths(value).any(|path| path.exists())
        || Url::parse(value).is_ok_and(is_origin)
}
