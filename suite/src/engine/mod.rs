//! What every command shares: sessions, event recording, vector execution and failure triage.

pub mod detect;
pub mod event_buffer;
pub mod events;
pub mod executor;
pub mod login;
mod recorder;
pub mod selection;
pub mod session;
mod spool;
pub mod triage;

pub use self::recorder::Recorder;
