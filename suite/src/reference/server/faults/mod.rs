//! Named faults: small interceptors around the correct server.
//!
//! A fault's name is the id of the check that it triggers, optionally with `:variant`.
//!
//! ```text
//! Fault::new("jsonrpc/unknown-method").replace_error_code(code::METHOD_NOT_FOUND, code::INVALID_PARAMS),
//! Fault::new("caching/hints").on_result("tools/list", |result| result.remove("/ttlMs")),
//! Fault::new("server/alive").on_incoming(|hook| if hook.has_method("no/such") { exit() }),
//! ```

mod auth;
mod core;
mod edit;
mod fuzz;
mod hooks;
mod http;
mod interceptors;
mod patterns;
mod tasks;

use serde_json::Value;

pub use self::edit::Edit;
pub use self::hooks::{
    BytesHook, Context, HookState, HttpReplyHook, HttpRequestHook, IncomingHook, OutgoingHook,
    SseEventHook,
};
pub(super) use self::interceptors::Interceptors;
use super::Options;

/// Every fault.
pub fn all() -> impl Iterator<Item = &'static Fault> + Clone {
    [
        core::FAULTS,
        http::FAULTS,
        patterns::FAULTS,
        tasks::FAULTS,
        auth::FAULTS,
        fuzz::FAULTS,
    ]
    .into_iter()
    .flatten()
}

/// At most one hook of each kind.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub name: &'static str,
    configure: Option<fn(&mut Options)>,
    incoming: Option<fn(&mut IncomingHook<'_>)>,
    outgoing: Option<fn(&mut OutgoingHook<'_>)>,
    result: Option<ResultHook>,
    error_code_replacement: Option<(i64, i64)>,
    start: Option<fn()>,
    stdin: Option<fn(&mut BytesHook<'_>)>,
    stdout: Option<fn(&mut BytesHook<'_>)>,
    end: Option<fn()>,
    http_request: Option<fn(&mut HttpRequestHook<'_>)>,
    http_reply: Option<fn(&mut HttpReplyHook<'_>)>,
    event: Option<fn(&mut SseEventHook<'_>)>,
    event_bytes: Option<fn(&mut BytesHook<'_>)>,
}

type ResultHook = (&'static str, fn(&mut Value));

impl Fault {
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            configure: None,
            incoming: None,
            outgoing: None,
            result: None,
            error_code_replacement: None,
            start: None,
            stdin: None,
            stdout: None,
            end: None,
            http_request: None,
            http_reply: None,
            event: None,
            event_bytes: None,
        }
    }

    /// The id of the check that it triggers.
    pub fn check_id(&self) -> &'static str {
        self.name.split(':').next().unwrap_or(self.name)
    }

    /// Changes the server's options before it starts.
    pub const fn configure(self, hook: fn(&mut Options)) -> Self {
        Self {
            configure: Some(hook),
            ..self
        }
    }

    /// Intercepts each client message, valid or not, before the server receives it.
    pub const fn on_incoming(self, hook: fn(&mut IncomingHook<'_>)) -> Self {
        Self {
            incoming: Some(hook),
            ..self
        }
    }

    /// Intercepts each message to the client, except the error replies of the HTTP layer.
    pub const fn on_outgoing(self, hook: fn(&mut OutgoingHook<'_>)) -> Self {
        Self {
            outgoing: Some(hook),
            ..self
        }
    }

    /// Edits each complete result of a method.
    pub const fn on_result(self, method: &'static str, hook: fn(&mut Value)) -> Self {
        Self {
            result: Some((method, hook)),
            ..self
        }
    }

    /// Replaces the error code `original` with `replacement`.
    pub const fn replace_error_code(self, original: i64, replacement: i64) -> Self {
        Self {
            error_code_replacement: Some((original, replacement)),
            ..self
        }
    }

    /// Runs before the first read of stdin.
    pub const fn on_start(self, hook: fn()) -> Self {
        Self {
            start: Some(hook),
            ..self
        }
    }

    /// Intercepts each line of stdin, without its line feed. An emptied line is ignored.
    pub const fn on_stdin(self, hook: fn(&mut BytesHook<'_>)) -> Self {
        Self {
            stdin: Some(hook),
            ..self
        }
    }

    /// Intercepts each line of stdout, with its line feed.
    pub const fn on_stdout(self, hook: fn(&mut BytesHook<'_>)) -> Self {
        Self {
            stdout: Some(hook),
            ..self
        }
    }

    /// Runs when stdin has closed, before the exit.
    pub const fn on_end(self, hook: fn()) -> Self {
        Self {
            end: Some(hook),
            ..self
        }
    }

    pub const fn on_http_request(self, hook: fn(&mut HttpRequestHook<'_>)) -> Self {
        Self {
            http_request: Some(hook),
            ..self
        }
    }

    pub const fn on_http_reply(self, hook: fn(&mut HttpReplyHook<'_>)) -> Self {
        Self {
            http_reply: Some(hook),
            ..self
        }
    }

    /// Intercepts each server-sent event.
    pub const fn on_event(self, hook: fn(&mut SseEventHook<'_>)) -> Self {
        Self {
            event: Some(hook),
            ..self
        }
    }

    /// Intercepts each server-sent event after encoding.
    pub const fn on_event_bytes(self, hook: fn(&mut BytesHook<'_>)) -> Self {
        Self {
            event_bytes: Some(hook),
            ..self
        }
    }
}

/// Simulates a crash by exiting the process, even if the server runs as a library.
pub fn exit() -> ! {
    anstream::eprintln!("fatal: unhandled exception");
    std::process::exit(1)
}

/// Blocks the whole server without exiting.
pub fn hang() -> ! {
    loop {
        std::thread::park();
    }
}
