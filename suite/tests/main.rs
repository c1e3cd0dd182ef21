//! The integration tests, in one binary.

mod auth;
mod certify;
mod client;
mod false_alarms;
mod features;
mod fuzz;
mod generate;
mod hostile;
mod ledger;
mod patterns;
mod protocol;
mod record;
mod reference;
mod registry;
mod report;
mod safety;
mod schema;
mod sdks;
mod server;
mod snapshot;
mod stored;
mod support;
mod transport;
mod vector;
