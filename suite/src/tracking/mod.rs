//! Tracks a connection: classifies each message, finds its defects, and matches responses to calls.

mod catalog;
mod connection;
mod defect;
mod diagnose;
mod http;
mod pending;
mod protocol_event;
mod recovery;
mod tracker;

pub use self::catalog::{Catalog, Item, LISTED_VERSIONS_NOTE, Listing, SUPPORTS_HANDSHAKE_NOTE};
pub use self::connection::{Connection, Session};
pub(crate) use self::defect::is_large_integer;
pub use self::defect::{Defect, HttpDefect};
pub use self::protocol_event::{
    Answer, Exchange, Outcome, ProtocolEvent, Relation, TrackedMessage,
};
pub(crate) use self::tracker::Tracker;
