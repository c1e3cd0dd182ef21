//! The rules for clients.
//!
//! Most apply to any traffic. Those in `reactions` need a vector's expectations, which the notes in
//! `launch` carry.

mod behavior;
mod headers;
mod id_set;
mod inputs;
pub mod launch;
mod lifecycle;
mod messages;
mod reactions;
mod request_handling;
mod requests;
mod responses;
mod round_trips;
mod sessions;
mod shutdown;
mod tasks;
mod transport_choice;
mod vector_checks;

pub use self::inputs::is_request_allowed;
pub use self::vector_checks::{EVENT_STREAM, LEGAL_MESSAGES, STDERR, SURVIVES, VECTOR};

use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Rule};
use crate::protocol::Transport;

const HTTP: &[Transport] = &[Transport::Http];
const STDIO: &[Transport] = &[Transport::Stdio];

pub static CHECKS: &[&[&Check]] = &[
    messages::CHECKS,
    requests::CHECKS,
    lifecycle::CHECKS,
    responses::CHECKS,
    request_handling::CHECKS,
    inputs::CHECKS,
    round_trips::CHECKS,
    tasks::CHECKS,
    headers::CHECKS,
    sessions::CHECKS,
    shutdown::CHECKS,
    vector_checks::CHECKS,
];

pub fn rules() -> Vec<Box<dyn Rule>> {
    vec![
        box_per_connection::<messages::MessagesRule>(),
        box_per_connection::<requests::RequestsRule>(),
        box_per_connection::<lifecycle::LifecycleRule>(),
        box_per_connection::<responses::ResponsesRule>(),
        box_per_connection::<request_handling::RequestHandlingRule>(),
        box_per_connection::<inputs::InputsRule>(),
        box_per_connection::<round_trips::RoundTripsRule>(),
        box_per_connection::<tasks::TasksRule>(),
        box_per_connection::<headers::HeadersRule>(),
        box_per_connection::<sessions::SessionsRule>(),
        Box::new(shutdown::ShutdownRule),
        Box::new(reactions::ReactionsRule::default()),
    ]
}

fn box_per_connection<R: Rule + Default + 'static>() -> Box<dyn Rule> {
    Box::<PerConnection<R>>::default()
}
