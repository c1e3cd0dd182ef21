//! The protocol events that the tracker derives from transcript events and passes to the rules.

use std::sync::Arc;

use serde_json::Value;

use super::{Defect, HttpDefect};
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::jsonrpc::{Kind, Message};
use crate::protocol::method::Method;
use crate::protocol::schema::Violation;
use crate::protocol::{Revision, Role, code, header, json, meta};
use crate::transcript::{Event, EventKind, ExchangeId, Expectation};

#[derive(Clone, Debug)]
pub enum ProtocolEvent {
    /// Either side sent a message.
    Message(Arc<TrackedMessage>),
    /// A call was answered, or never will be.
    Outcome(Outcome),
    /// An HTTP exchange ended.
    Exchange(Arc<Exchange>),
}

/// A parsed and classified message, or a frame that contained no message.
#[derive(Debug)]
pub struct TrackedMessage {
    /// Increases monotonically within a connection.
    pub serial: u64,
    pub from: Role,
    pub revision: Revision,
    /// `null` when the frame could not be parsed.
    pub message: Message,
    /// The method, if its sender may use it in this revision.
    pub method: Option<&'static Method>,
    pub defects: Vec<Defect>,
    pub relation: Relation,
    /// The event that holds its bytes.
    pub event: Arc<Event>,
    pub exchange: Option<ExchangeId>,
    pub batch_index: Option<usize>,
}

/// How a message relates to an earlier call from the other side.
#[derive(Clone, Debug)]
pub enum Relation {
    None,
    /// It settles that call, although its id may be wrong.
    Answers(Arc<TrackedMessage>),
    /// It answers a call that was cancelled or abandoned.
    Late(Arc<TrackedMessage>),
    /// It answers a call that already had its reply.
    Duplicate(Arc<TrackedMessage>),
    /// It is a request or notification on that call's HTTP stream.
    OnStream(Arc<TrackedMessage>),
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// A request, a notification or a frame that was neither. An HTTP request without a message is
    /// also a call, but only if a vector has an expectation for it.
    pub call: Arc<TrackedMessage>,
    pub answer: Answer,
    /// The `HttpHead` event of the call's exchange.
    pub head: Option<Arc<Event>>,
    /// The notification that cancelled it.
    pub cancellation: Option<Arc<TrackedMessage>>,
    /// A response without an id could have been for another call.
    pub is_uncertain: bool,
    pub expectation: Option<Arc<Expectation>>,
    /// The body, timeout, exit or stream end that settled a call which got no reply.
    pub end_event: Option<Arc<Event>>,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Reply(Arc<TrackedMessage>),
    /// The HTTP exchange ended with no JSON-RPC reply.
    Ended,
    /// No response arrived before the wait ended.
    NoResponse,
    /// The receiver's process exited.
    ProcessExited,
    /// The harness stopped waiting or reached one of its limits. No verdict follows.
    Abandoned,
}

/// An HTTP request and the part of its response received so far.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub id: ExchangeId,
    pub revision: Revision,
    /// Whether it went to the MCP endpoint.
    pub is_mcp: bool,
    pub defects: Vec<HttpDefect>,
    /// The messages in the request body.
    pub calls: Vec<Arc<TrackedMessage>>,
    /// The number of JSON-RPC responses received on it.
    pub reply_count: usize,
    /// The request, the head, the first few events of the body, and the end.
    pub events: Vec<Arc<Event>>,
    pub last_event_id: Option<String>,
}

impl TrackedMessage {
    pub fn kind(&self) -> Kind {
        self.message.kind
    }

    pub fn is_valid(&self) -> bool {
        self.defects.is_empty()
    }

    pub fn sole_defect(&self) -> Option<&Defect> {
        self.defects.first().filter(|_| self.defects.len() == 1)
    }

    /// The violations of the revision's schema.
    pub fn violations(&self) -> &[Violation] {
        let violations = self.defects.iter().find_map(|defect| match defect {
            Defect::Schema(violations) => Some(violations.as_slice()),
            _ => None,
        });
        violations.unwrap_or_default()
    }

    /// Some parsers count `_meta` as part of the envelope, and then do not read the id.
    pub fn has_invalid_meta(&self) -> bool {
        self.violations()
            .iter()
            .any(|violation| violation.pointer.starts_with("/params/_meta"))
    }

    /// Whether it is a request that requires a response, which may be an error.
    pub fn requires_response(&self) -> bool {
        self.kind() == Kind::Request && !self.defects.iter().any(Defect::permits_no_response)
    }

    /// Whether it is a response that matches no request and has no HTTP exchange to report a
    /// status.
    pub fn is_unmatched_response(&self) -> bool {
        self.kind() == Kind::Response && self.call().is_none() && self.exchange.is_none()
    }

    /// Whether it may be interpreted as a message of either era.
    pub fn is_era_ambiguous(&self) -> bool {
        self.defects.iter().any(|defect| match defect {
            Defect::Http(HttpDefect::HeaderMismatch(mismatch)) => mismatch.name == header::VERSION,
            _ => matches!(
                defect,
                Defect::OtherEra | Defect::MissingMeta(meta::PROTOCOL_VERSION)
            ),
        })
    }

    /// Whether it has no JSON-RPC structure, such as a banner or a log line.
    pub fn is_non_jsonrpc(&self) -> bool {
        let has_member = |key| json::find(&self.message.value, key).is_some();
        let is_recognisable =
            || self.method.is_some() || (self.kind() != Kind::Other && has_member("id"));
        !has_member("jsonrpc") && !is_recognisable()
    }

    /// The call that it answers or accompanies.
    pub fn call(&self) -> Option<&Arc<Self>> {
        match &self.relation {
            Relation::None => None,
            Relation::Answers(call)
            | Relation::Late(call)
            | Relation::Duplicate(call)
            | Relation::OnStream(call) => Some(call),
        }
    }

    /// The tool, prompt, resource or task that a call names.
    pub fn subject(&self) -> Option<&str> {
        json::member(self.message.params(), self.method?.name_parameter?).as_str()
    }

    /// A stable name for the kind of call, for use as a finding's `cause`.
    pub fn cause(&self) -> String {
        let tool = self
            .subject()
            .filter(|_| self.message.method() == "tools/call");
        match (self.defects.first(), self.method) {
            (None | Some(Defect::Unverified | Defect::BadArguments { .. }), Some(method)) => tool
                .map_or_else(
                    || method.name.to_owned(),
                    |tool| format!("{} {tool}", method.name),
                ),
            (defect, _) => defect.map_or("response", Defect::name).to_owned(),
        }
    }

    /// Describes the message for use in a finding's message.
    pub fn describe(&self) -> String {
        let words = [Some(self.message.method()), self.subject()]
            .into_iter()
            .flatten()
            .filter(|word| !word.is_empty());
        let name = json::truncate_preview(&words.collect::<Vec<_>>().join(" "));
        let name = match name.as_str() {
            "" if self.is_unmatched_response() => "a response to nothing",
            "" => "a message",
            name => name,
        };
        match self
            .defects
            .iter()
            .find(|defect| !matches!(defect, Defect::Unverified))
        {
            Some(defect) => format!("{name} ({})", defect.name().replace('-', " ")),
            None => name.to_owned(),
        }
    }

    /// Its result, if that can be judged under the rules of its revision.
    pub fn result(&self) -> Option<&Value> {
        self.message
            .result()
            .filter(|_| self.message.is_fully_parsed() && !self.is_era_ambiguous())
    }

    /// Whether a request has the `task` member of 2025-11-25.
    pub fn requests_task(&self) -> bool {
        json::find(self.message.params(), "task").is_some()
    }

    /// Its result, unless that only requests input or returns a task.
    pub fn final_result(&self) -> Option<&Value> {
        let is_task_request = || self.call().is_some_and(|call| call.requests_task());
        self.result().filter(|result| {
            let is_interim = self.revision.is_stateless()
                && result["resultType"]
                    .as_str()
                    .is_some_and(|kind| kind != "complete");
            !(is_interim || (json::find(result, "task").is_some() && is_task_request()))
        })
    }
}

impl Outcome {
    pub fn method(&self) -> &str {
        self.call.message.method()
    }

    pub fn reply(&self) -> Option<&Arc<TrackedMessage>> {
        match &self.answer {
            Answer::Reply(reply) => Some(reply),
            _ => None,
        }
    }

    pub fn result(&self) -> Option<&Value> {
        self.reply()?.result()
    }

    pub fn final_result(&self) -> Option<&Value> {
        self.reply()?.final_result()
    }

    pub fn error_code(&self) -> Option<i64> {
        self.reply()?.message.error_code()
    }

    pub fn http_head(&self) -> Option<&HttpHead> {
        self.head.as_deref().and_then(extract_http_head)
    }

    pub fn status(&self) -> Option<u16> {
        self.http_head().map(|head| head.status)
    }

    /// Whether the answer is attributable to the call's content, and not to credentials, load or a
    /// race.
    pub fn is_conclusive(&self) -> bool {
        let is_rejected = self
            .http_head()
            .is_some_and(|head| is_rejected_before_dispatch(head, &self.call));
        !is_rejected
            && !self.is_uncertain
            && self.cancellation.is_none()
            && !matches!(self.answer, Answer::Abandoned | Answer::ProcessExited)
    }

    /// Whether a gateway error or a lost login kept a call of the harness from being tested.
    pub fn is_blocked(&self) -> bool {
        matches!(self.answer, Answer::Abandoned) && self.has_blocking_status()
    }

    /// Whether the status says that the call was not served, and no vector expects that status.
    /// A 403 may be about one tool or resource, about its `Origin`, or about a defect of the call.
    pub(super) fn has_blocking_status(&self) -> bool {
        // A proxy's default virtual host may answer a foreign `Host` with any status.
        let is_foreign_host =
            |defect: &Defect| matches!(defect, Defect::Http(HttpDefect::ForeignHost));
        let Some(head) = self
            .http_head()
            .filter(|_| !self.call.defects.iter().any(is_foreign_host))
        else {
            return false;
        };
        let names_origin = matches!(&self.call.event.kind, EventKind::HttpRequest { request, .. }
            if ["Origin", "Host"].iter().any(|name| request.headers.get(name).is_some()));
        let is_plain = || self.call.is_valid() && self.call.subject().is_none() && !names_origin;
        let is_blocking =
            head.is_gateway_error() || head.status == 401 || (head.status == 403 && is_plain());
        let mut patterns = self
            .expectation
            .iter()
            .flat_map(|expected| &expected.any_of);
        is_blocking && !patterns.any(|pattern| pattern["status"] == head.status)
    }

    /// Whether the server requires client input or a capability before it processes the call.
    pub fn requires_input(&self) -> bool {
        matches!(
            self.error_code(),
            Some(code::MISSING_CAPABILITY | code::URL_ELICITATION_REQUIRED)
        ) || self
            .result()
            .is_some_and(|result| result["resultType"] == "input_required")
    }

    /// Whether its HTTP exchange ended with an error.
    pub fn was_aborted(&self) -> bool {
        matches!(
            self.end_event.as_deref().map(|event| &event.kind),
            Some(EventKind::HttpEnd { error: Some(_), .. })
        )
    }

    /// The call's only defect, if the outcome is conclusive.
    pub fn sole_defect(&self) -> Option<&Defect> {
        self.call.sole_defect().filter(|_| self.is_conclusive())
    }

    /// Whether the call has no defects and the outcome is conclusive.
    pub fn was_valid(&self) -> bool {
        self.call.is_valid() && self.is_conclusive()
    }

    /// The value that vector patterns match: the reply's members, plus `status` and `headers` over
    /// HTTP.
    pub fn to_value(&self) -> Value {
        let reply = self
            .reply()
            .and_then(|reply| reply.message.value.as_object());
        let mut answer = reply.cloned().unwrap_or_default();
        answer.extend(self.http_head().into_iter().flat_map(HttpHead::to_members));
        answer.into()
    }

    /// Describes the answer for a finding's message: `error -32602`, `a result`, `HTTP 500`, `no
    /// reply`.
    pub fn describe(&self) -> String {
        match (self.reply(), self.error_code(), self.status()) {
            (_, Some(code), _) => format!("error {code}"),
            (Some(reply), ..) if reply.message.is_error() => "an error".to_owned(),
            (Some(reply), ..) if reply.message.value["result"]["isError"] == true => {
                "an isError result".to_owned()
            }
            (Some(_), ..) => "a result".to_owned(),
            (None, _, Some(status)) => format!("HTTP {status} with no JSON-RPC reply"),
            (None, _, None) => "no reply".to_owned(),
        }
    }
}

impl Exchange {
    pub fn request(&self) -> Option<&HttpRequest> {
        match &self.events.first()?.kind {
            EventKind::HttpRequest { request, .. } => Some(request),
            _ => None,
        }
    }

    pub fn head_event(&self) -> Option<&Arc<Event>> {
        self.events
            .iter()
            .find(|event| extract_http_head(event).is_some())
    }

    pub fn head(&self) -> Option<&HttpHead> {
        extract_http_head(self.head_event()?)
    }

    /// `None` while it is open.
    pub fn ended_by(&self) -> Option<Role> {
        match self.events.last()?.kind {
            EventKind::HttpEnd { by, .. } => Some(by),
            _ => None,
        }
    }

    /// Whether it is the stream of an HTTP+SSE connection.
    pub fn announces_endpoint(&self) -> bool {
        let mut events = self.events.iter();
        events.any(|event| matches!(&event.kind, EventKind::Sse { block, .. } if block.endpoint().is_some()))
    }

    /// Whether it is a GET that resumes an earlier stream.
    pub fn is_resumption(&self) -> bool {
        self.request().is_some_and(|request| {
            request.method == "GET" && request.headers.get(header::LAST_EVENT_ID).is_some()
        })
    }

    /// The body of a response that is not an event stream.
    pub fn body(&self) -> Option<&[u8]> {
        self.events.iter().find_map(|event| match &event.kind {
            EventKind::HttpBody { data, .. } => Some(data.as_ref()),
            _ => None,
        })
    }
}

fn extract_http_head(event: &Event) -> Option<&HttpHead> {
    match &event.kind {
        EventKind::HttpHead { head, .. } => Some(head),
        _ => None,
    }
}

fn is_rejected_before_dispatch(head: &HttpHead, call: &TrackedMessage) -> bool {
    let is_foreign = |defect: &Defect| {
        matches!(
            defect,
            Defect::Http(HttpDefect::ForeignOrigin | HttpDefect::ForeignHost)
        )
    };
    match head.status {
        403 => !call.defects.iter().any(is_foreign),
        _ => head.is_transport_rejection(),
    }
}
