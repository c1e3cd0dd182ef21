//! `client`, `fuzz client` and the reference client.

mod fuzz;
mod registry;
mod runs;
mod sdks;
mod traffic;

use crate::support::reference::run_reference_client;
