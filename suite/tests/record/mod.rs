//! Recording, replaying, and judging saved traffic.

mod dumps;
mod har;
mod host;
mod host_logs;
mod journal;
mod logs;
pub mod mock_server;
mod playback;
mod proxy;
mod replay;
mod sdks;
mod transcripts;
