//! Snapshots, differences between servers, and the library API.

mod cargo_insta;
mod changes;
mod commands;
mod sdks;
