//! The authorization rules for servers and clients.

mod annotation;
mod client;
mod server;

pub use self::annotation::parse_reply;
pub use self::server::checks::{
    PUBLIC_CACHE, REFRESH_ROTATION, RESOURCE_METADATA, SERVER_METADATA, SESSION_ISOLATION,
    STATE_ISOLATION, TASK_ISOLATION,
};

use crate::judge::{Check, Rule};

pub static CHECKS: &[&[&Check]] = &[server::checks::CHECKS, client::checks::CHECKS];

pub fn rules() -> Vec<Box<dyn Rule>> {
    vec![
        Box::new(annotation::AnnotationDispatcher::<server::ServerAuthRule>::default()),
        Box::new(annotation::AnnotationDispatcher::<client::ClientAuthRule>::default()),
    ]
}
