//! Conformance suite and fuzzing harness for the Model Context Protocol.
//!
//! | Task | Start at | Feature |
//! |---|---|---|
//! | Test or snapshot a server from `cargo test` | `Server` | `harness` |
//! | Test a client against a conforming or faulty server | `reference::server` | `harness` |
//! | Write property tests over messages and schema values | [`generate::strategies`] | |
//! | Fuzz a parser with valid or damaged messages | [`generate::messages`], [`generate::damage`] | |
//! | Fuzz a server in the same process | [`generate::Exam`] | |
//!
//! The default feature `harness` adds processes, sockets, reports and the command line. Without it
//! the crate does no I/O and reads no clock.
//!
//! ```
//! use mcp_proctor::generate::Exam;
//! use mcp_proctor::protocol::Revision;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! // This server writes a log line to standard output, instead of a response.
//! let server = async |_line: &[u8]| b"listening\n".to_vec();
//! let failures = Exam::new([Revision::Jul2026]).run(b"fuzzer input", server).await;
//! assert!(!failures.is_empty());
//! # }
//! ```

// `internal` makes most items reachable, so both it and this lint depend on `cfg(doc)`: rustdoc
// sees exactly the public API, and `cargo doc` fails on an undocumented item.
#![cfg_attr(doc, deny(missing_docs))]
#![cfg_attr(feature = "harness", warn(unreachable_pub))]
// Much of the core is used only by the harness.
#![cfg_attr(not(feature = "harness"), allow(dead_code, unused_imports))]

mod client_core;
pub mod generate;
pub mod judge;
mod ledger;
mod model;
pub mod protocol;
mod schema_gen;
mod tracking;
mod transcript;
mod util;
mod vector;

#[cfg(feature = "harness")]
mod api;
#[cfg(feature = "harness")]
mod cli;
#[cfg(feature = "harness")]
mod engine;
#[cfg(feature = "harness")]
mod files;
#[cfg(feature = "harness")]
mod mock;
#[cfg(feature = "harness")]
mod oauth;
#[cfg(feature = "harness")]
pub mod reference;
#[cfg(feature = "harness")]
pub mod report;
#[cfg(feature = "harness")]
pub mod run;
#[cfg(feature = "harness")]
pub mod transport;

#[cfg(not(doc))]
#[doc(hidden)]
pub mod internal;

#[cfg(feature = "harness")]
pub use self::api::Server;
