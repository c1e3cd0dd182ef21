//! HTTP-level tracking: request defects and the session lifecycle.

use url::Url;

use super::{Catalog, Connection, Exchange, HttpDefect, Outcome, Session, TrackedMessage};
use crate::protocol::http::{EVENT_STREAM, HttpHead, HttpRequest, JSON};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, Revisions, Role, Transport, header};

pub(super) fn is_mcp_request(connection: &Connection, request: &HttpRequest) -> bool {
    fn strip_query(url: &str) -> &str {
        url.split(['?', '#'])
            .next()
            .unwrap_or(url)
            .trim_end_matches('/')
    }
    let endpoint = connection.opening.endpoint.as_deref();
    connection.transport() == Transport::Sse
        || endpoint.is_none_or(|endpoint| strip_query(endpoint) == strip_query(&request.url))
}

/// `call` is the message in the body, if there is exactly one.
pub(super) fn find_defects(
    connection: &Connection,
    catalog: &Catalog,
    request: &HttpRequest,
    call: Option<&TrackedMessage>,
) -> Vec<HttpDefect> {
    let headers = &request.headers;
    let mut defects = Vec::new();
    let mut add_if = |condition: bool, defect| defects.extend(condition.then_some(defect));
    add_if(
        headers.get("Origin").is_some_and(is_foreign),
        HttpDefect::ForeignOrigin,
    );
    add_if(
        headers
            .get("Host")
            .is_some_and(|host| is_foreign(&format!("http://{host}"))),
        HttpDefect::ForeignHost,
    );
    let is_post = request.method == "POST";
    add_if(is_post && !headers.is_type(JSON), HttpDefect::ContentType);
    if connection.transport() == Transport::Sse {
        return defects;
    }
    let must_accept_stream = is_post || request.method == "GET";
    add_if(
        (must_accept_stream && !headers.accepts(EVENT_STREAM))
            || (is_post && !headers.accepts(JSON)),
        HttpDefect::Accept,
    );
    match call {
        Some(call) if call.revision.is_stateless() => {
            defects.extend(find_header_mismatches(catalog, request, call))
        }
        Some(call) if call.message.method() == "initialize" => {}
        _ => {
            defects.extend(find_version_defect(connection, request));
            defects.extend(find_session_defect(connection, request));
        }
    }
    defects
}

/// Starts a session if the response to `initialize` has a session id, and marks it ended on a 404
/// or a successful DELETE.
pub(super) fn update_session_from_head(
    session: &mut Option<Session>,
    exchange: &Exchange,
    head: &HttpHead,
) {
    let Some(request) = exchange.request().filter(|_| exchange.is_mcp) else {
        return;
    };
    if head.is_success()
        && exchange
            .calls
            .iter()
            .any(|call| call.message.method() == "initialize")
    {
        if let Some(id) = head.headers.get(header::SESSION) {
            *session = Some(Session {
                id: id.to_owned(),
                ended: false,
                was_used: false,
            });
        }
    } else if let Some(session) = session
        && request.headers.get(header::SESSION) == Some(&session.id)
    {
        // Some servers also return 404 for an unknown method or resource.
        let is_session_gone = head.status == 404
            && exchange.calls.iter().all(|call| call.is_valid())
            && request.method == "POST";
        session.ended |= is_session_gone || (request.method == "DELETE" && head.is_success());
    }
}

/// A server may end a session at any time, so the outcomes of its calls become uncertain. This
/// requires `was_used`; otherwise a server could reject every request and still pass.
pub(super) fn update_session_from_outcome(connection: &mut Connection, outcome: &mut Outcome) {
    let call = &outcome.call;
    let is_judged = call.from == Role::Client && connection.opening.tested.includes(Role::Server);
    let Some(session) = connection.session.as_mut().filter(|_| is_judged) else {
        return;
    };
    let reply = outcome.reply().map(|reply| &reply.message);
    if outcome.status() == Some(404) {
        let mentions_session = reply.is_some_and(|reply| {
            reply.value["error"]
                .to_string()
                .to_lowercase()
                .contains("session")
        });
        let is_about_call = !mentions_session
            && reply.is_some_and(|reply| reply.id().is_some() && reply.id() == call.message.id());
        session.ended &= !(is_about_call && call.is_valid());
        outcome.is_uncertain |=
            session.was_used && (mentions_session || (call.is_valid() && !is_about_call));
    } else if reply.is_some() {
        session.was_used |= outcome.result().is_some() && outcome.method() != "initialize";
    } else if call.kind() == Kind::Request && outcome.status() == Some(200) {
        let mut open_requests = connection.exchanges.values().filter_map(Exchange::request);
        outcome.is_uncertain |=
            session.ended || open_requests.any(|request| request.method == "DELETE");
    }
}

fn is_foreign(origin: &str) -> bool {
    Url::parse(origin).is_ok_and(|url| url.domain().is_some_and(|host| host.ends_with(".invalid")))
}

fn find_header_mismatches(
    catalog: &Catalog,
    request: &HttpRequest,
    call: &TrackedMessage,
) -> Vec<HttpDefect> {
    if call.kind() != Kind::Request
        || call.message.defect.is_some()
        || !call.message.is_fully_parsed()
    {
        return Vec::new();
    }
    let tool = call
        .subject()
        .filter(|_| call.message.method() == "tools/call")
        .and_then(|name| catalog.find_tool(name));
    let mirrors = header::derive_mirrors(
        &call.message.value,
        tool.map(|tool| &tool.definition["inputSchema"]),
    );
    mirrors
        .iter()
        .filter_map(|mirror| mirror.compare(&request.headers))
        .map(HttpDefect::HeaderMismatch)
        .collect()
}

fn find_version_defect(connection: &Connection, request: &HttpRequest) -> Option<HttpDefect> {
    let negotiated = connection
        .negotiated
        .filter(|revision| revision.has(Revisions::VERSION_HEADER))?;
    match request
        .headers
        .get(header::VERSION)
        .map(Revision::from_date)
    {
        None => Some(HttpDefect::MissingVersion),
        Some(None) => Some(HttpDefect::BadVersion),
        Some(Some(header_value)) => {
            (header_value != negotiated).then_some(HttpDefect::OtherVersion)
        }
    }
}

fn find_session_defect(connection: &Connection, request: &HttpRequest) -> Option<HttpDefect> {
    match (&connection.session, request.headers.get(header::SESSION)) {
        (None, None) => None,
        (Some(_), None) => Some(HttpDefect::MissingSession),
        (Some(session), Some(header_value)) if session.id == header_value => {
            session.ended.then_some(HttpDefect::EndedSession)
        }
        (_, Some(_)) => Some(HttpDefect::UnknownSession),
    }
}
