//! The built-in protocol schemas, and validation with a target's schemas.

mod differences;
mod exactness;
mod hostile;
mod messages;
mod peer;
mod published;
mod samples;

use mcp_proctor::protocol::schema::Violation;

fn format_violations(violations: &[Violation]) -> Vec<String> {
    violations.iter().map(ToString::to_string).collect()
}
