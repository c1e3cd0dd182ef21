//! The hooks through which a fault intercepts the client's layers.

use serde_json::Value;

use super::login::OAuthFaultHooks;
use crate::protocol::Payload;
use crate::protocol::http::HttpRequest;
use crate::transcript::EventKind;
use crate::transport::fetch;

#[derive(Debug)]
pub struct Fault {
    /// The id of the check that it triggers, with an optional `:variant` suffix.
    pub name: &'static str,
    pub(super) hook: FaultHook,
}

#[derive(Debug)]
pub(super) enum FaultHook {
    None,
    /// Edits an outgoing message. Setting it to `null` drops it.
    EditOutgoing(fn(&mut Value)),
    /// Sends another message first.
    SendBefore(fn(&Value) -> Option<Value>),
    /// Sends another message immediately afterwards.
    SendAfter(fn(&Value) -> Option<Value>),
    /// Edits the serialized bytes of an outgoing message.
    EditBytes(fn(&Value, &mut Vec<u8>)),
    EditHttpRequest(fn(&mut HttpRequest)),
    /// Edits an incoming message, so that the client misinterprets it.
    EditIncoming(fn(&mut Value)),
    /// Edits a transport event.
    EditEvent(fn(&mut EventKind)),
    /// Fetches the URL at this JSON Pointer in any incoming message.
    FetchUrl(&'static str),
    /// Runs before the client closes the connection, with the server's process id.
    BeforeClose(fn(Option<u32>)),
    Omit(Behavior),
    OAuth(OAuthFaultHooks),
}

/// Client-initiated behavior, which cannot be disabled by editing traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Behavior {
    Cancel,
    DropCancelled,
    Restart,
    Resubscribe,
    Relist,
    KeyByParameters,
    SkipCachingRetries,
}

impl Fault {
    pub const NONE: Self = Self {
        name: "",
        hook: FaultHook::None,
    };

    /// The id of the check that it triggers.
    pub fn check_id(&self) -> &'static str {
        self.name.split(':').next().unwrap_or_default()
    }

    pub(super) fn omits(&self, behavior: Behavior) -> bool {
        matches!(self.hook, FaultHook::Omit(omitted) if omitted == behavior)
    }

    pub(super) fn oauth_hooks(&self) -> OAuthFaultHooks {
        match self.hook {
            FaultHook::OAuth(hooks) => hooks,
            _ => OAuthFaultHooks::NONE,
        }
    }

    pub(super) fn intercept_outgoing(&self, message: &mut Value) -> Vec<Value> {
        if let FaultHook::EditOutgoing(edit) = self.hook {
            edit(message);
        }
        let original = Some(message.clone()).filter(|message| !message.is_null());
        let messages = match self.hook {
            FaultHook::SendBefore(build) => [build(message), original],
            FaultHook::SendAfter(build) => [original, build(message)],
            _ => [original, None],
        };
        messages.into_iter().flatten().collect()
    }

    pub(super) fn encode(&self, message: &Value) -> Vec<u8> {
        let Payload(mut bytes) = message.into();
        if let FaultHook::EditBytes(edit) = self.hook {
            edit(message, &mut bytes);
        }
        bytes
    }

    pub(super) fn intercept_http_request(&self, mut request: HttpRequest) -> HttpRequest {
        if let FaultHook::EditHttpRequest(edit) = self.hook {
            edit(&mut request);
        }
        request
    }

    pub(super) async fn intercept_incoming(&self, mut message: Value) -> Value {
        match self.hook {
            FaultHook::EditIncoming(edit) if message.is_object() => edit(&mut message),
            FaultHook::FetchUrl(pointer) => {
                if let Some(url) = message.pointer(pointer).and_then(Value::as_str) {
                    let request = HttpRequest {
                        method: "GET".to_owned(),
                        url: url.to_owned(),
                        ..HttpRequest::default()
                    };
                    fetch(&request).await.ok();
                }
            }
            _ => {}
        }
        message
    }

    pub(super) fn intercept_event(&self, mut event: EventKind) -> EventKind {
        if let FaultHook::EditEvent(edit) = self.hook {
            edit(&mut event);
        }
        event
    }

    pub(super) fn build_cache_key(&self, params: &Value) -> Value {
        match self.omits(Behavior::KeyByParameters) {
            true => params["cursor"].clone(),
            false => params.clone(),
        }
    }

    pub(super) fn run_close_hook(&self, process_id: Option<u32>) {
        if let FaultHook::BeforeClose(hook) = self.hook {
            hook(process_id);
        }
    }
}
