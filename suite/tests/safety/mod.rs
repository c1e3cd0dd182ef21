//! Safeguards for the user's data and secrets.

mod redaction;
mod redaction_properties;
mod runs;
mod shared_files;
mod tool_call_filter;
