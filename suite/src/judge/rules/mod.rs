//! The checks and their rules, by the role that they judge.

pub mod auth;
pub mod client;
pub mod common;
mod per_connection;
pub mod server;
pub mod tasks;
