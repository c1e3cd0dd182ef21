//! The checks that are decided by a vector's expectation, because they depend on what the mock
//! server sent.

use super::tasks::{EXTENSION_SPEC, SKIP_NO_TASKS};
use super::{HTTP, STDIO};
use crate::judge::Check;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::protocol::{Revision, Revisions, Transport};

const STATELESS: Revisions = Revisions::STATELESS;
const SINCE_NOV_2025: Revisions = Revisions::since(Revision::Nov2025);
const PROBE_SPEC: &str = "basic/transports/stdio#backward-compatibility";
const PAGINATION_SPEC: &str = "server/utilities/pagination#implementation-guidelines";
const SKIP_NO_CALL: &str = "the client called no tool";
const SKIP_NO_SECOND_PAGE: &str = "the client asked for no second page";
const SKIP_NO_STEPS: &str = "the client does not follow the steps in MCP_CONFORMANCE_CONTEXT";
const SKIP_NO_FALLBACK: &str = "the client never falls back to initialize";

checks! {
    VECTOR = Check::client("vector/reaction", Must, "basic/index#messages", "Reacts as one of your own vectors expects.");
    SURVIVES = Check::client("client/survives", Must, "basic/index#messages", "Neither crashes nor hangs, whatever the server answers.");
    EVENT_STREAM = Check::client("client/event-stream", Must, "basic/transports/streamable-http#sending-messages", "Reads a response as an event stream, in every form that the SSE standard allows.")
        .with_handshake_spec("basic/transports#sending-messages-to-the-server")
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(HTTP);
    LEGAL_MESSAGES = Check::client("client/legal-messages", Must, "basic/index#messages", "Reads any legal message, however it is spelt, split or ordered, and passes over what it does not know.");
    STDERR = Check::client("client/server-stderr", Should, "basic/transports/stdio", "Is not put off by what the server writes to stderr.")
        .with_handshake_spec("basic/transports#stdio")
        .with_transports(STDIO);
    OLD_TRANSPORT = Check::client("client/old-transport", Must, "basic/transports#backwards-compatibility", "Having opened an HTTP+SSE stream, posts to the endpoint that it announces.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_transports(&[Transport::Sse])
        .with_skip_reason("the client does not use the HTTP+SSE transport");

    UNKNOWN_VERSION = Check::client("client/unknown-version", Should, "basic/lifecycle#version-negotiation", "Leaves when initialize is answered with a version that it does not speak.")
        .with_revisions(Revisions::HANDSHAKE);
    PROBE_FIRST = Check::client("client/probe-first", Should, PROBE_SPEC, "Opens with server/discover.")
        .with_revisions(STATELESS)
        .with_transports(STDIO);
    VERSION_RETRY = Check::client("client/version-retry", Should, "basic/versioning#protocol-version-negotiation", "After -32022, retries with a version that the server lists.")
        .with_revisions(STATELESS);
    STAYS_STATELESS = Check::client("client/stays-stateless", Should, "basic/versioning#backward-compatibility-with-initialization-based-versions", "Does not fall back to initialize on an error that only a stateless server gives.")
        .with_revisions(STATELESS);
    FALLBACK = Check::client("client/fallback", Must, PROBE_SPEC, "If it falls back to initialize at all, does so on any other error, and on silence.")
        .with_revisions(STATELESS)
        .with_transports(STDIO)
        .with_skip_reason(SKIP_NO_FALLBACK);
    HTTP_FALLBACK = Check::client("client/http-fallback", Should, "basic/transports/streamable-http#backward-compatibility", "If it falls back to initialize at all, does so on any 4xx without a stateless error in it.")
        .with_revisions(STATELESS)
        .with_transports(HTTP)
        .with_skip_reason(SKIP_NO_FALLBACK);

    RESULT_TYPE = Check::client("client/result-type", Must, "basic/index#resulttype", "Rejects a resultType that it does not know, and does not retry when there is none.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_CALL);
    OUTPUT_SCHEMA = Check::client("client/output-schema", Should, "server/tools#output-schema", "Rejects structured content that the tool's output schema does not vouch for.")
        .with_revisions(Revisions::STRUCTURED_CONTENT)
        .with_skip_reason(SKIP_NO_CALL);
    NAME_CASE = Check::client("client/tool-name-case", Should, "server/tools#tool-names", "Keeps apart tools whose names differ only in case.")
        .with_revisions(Revisions::TOOL_NAME_RULES)
        .with_skip_reason(SKIP_NO_CALL);
    SAMPLING_CONTENT = Check::client("client/sampling-content", Should, "client/sampling#security-considerations", "Does not sample from a message whose content is malformed.")
        .with_revisions(STATELESS)
        .with_skip_reason("the client does not declare sampling");
    REF_FETCH = Check::client("client/ref-fetch", Must, "basic/index#ref-resolution", "Does not fetch a $ref from the network.")
        .with_revisions(STATELESS)
        .with_skip_reason("the client listed no tools");
    ICON_FETCH = Check::client("client/icon-fetch", Must, "basic/index#icons", "Does not fetch an icon over plain HTTP from another origin.")
        .with_revisions(Revisions::ICONS)
        .with_skip_reason("the client listed no tools");
    URL_PREFETCH = Check::client("client/url-prefetch", Must, "client/elicitation#safe-url-handling", "Does not fetch an elicitation's URL before it is accepted.")
        .with_revisions(SINCE_NOV_2025)
        .with_skip_reason("the client does not declare elicitation by URL");
    DEFAULTS = Check::client("client/elicitation-defaults", Should, "client/elicitation#requested-schema", "Fills a form's fields with their defaults.")
        .with_revisions(SINCE_NOV_2025)
        .with_skip_reason("the client accepted no form");
    INVALID_TOOLS = Check::client("client/invalid-tools", Must, "basic/transports/streamable-http#schema-extension", "Leaves out each tool with an invalid x-mcp-header, and keeps the others.")
        .with_revisions(STATELESS)
        .with_transports(HTTP)
        .with_skip_reason(SKIP_NO_CALL);
    HEADER_REFRESH = Check::client("client/header-refresh", Should, "basic/transports/streamable-http#client-behavior", "Lists the tools again when a call gets -32020.")
        .with_revisions(STATELESS)
        .with_transports(HTTP)
        .with_skip_reason("the client does not make the toolCalls in MCP_CONFORMANCE_CONTEXT");

    PAGINATION = Check::client("client/pagination", Should, PAGINATION_SPEC, "Follows a list to its end, whatever the size of its pages.")
        .with_skip_reason(SKIP_NO_SECOND_PAGE);
    EMPTY_CURSOR = Check::client("client/empty-cursor", Must, PAGINATION_SPEC, "Takes an empty string for a cursor, not for the end.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_SECOND_PAGE);
    CACHE_KEY = Check::client("client/cache-key", Must, "server/utilities/caching#cache-key", "Reuses no result for other parameters, and none that came from a retry.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_STEPS);
    CACHE_FRESHNESS = Check::client("client/cache-freshness", Should, "server/utilities/caching#freshness-calculation", "Fetches a result again once it has expired, been announced as changed, or lost its cursor.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_STEPS);
    CACHE_POLLING = Check::client("client/cache-polling", Should, "server/utilities/caching#freshness-calculation", "Does not fetch an expired result again until it is needed.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_STEPS);
    CANCELS = Check::client("client/cancels", Should, "basic/patterns/cancellation#timeouts", "Cancels a request that it gives up on, and ignores the late response.")
        .with_handshake_spec("basic/lifecycle#timeouts")
        .with_revisions(Revisions::since(Revision::Mar2025))
        .with_skip_reason(SKIP_NO_STEPS);
    RESTART = Check::client("client/restart", Should, "basic/transports/stdio#unexpected-termination", "Starts a server again that has died.")
        .with_revisions(STATELESS)
        .with_transports(STDIO)
        .with_skip_reason(SKIP_NO_STEPS);
    RESUBSCRIBE = Check::client("client/resubscribe", Must, "basic/patterns/subscriptions#graceful-closure", "Opens its subscriptions again on a server that it has restarted.")
        .with_revisions(STATELESS)
        .with_transports(STDIO)
        .with_skip_reason("the client did not both subscribe and restart a server");
    TASK_RESULT = Check::client("client/tasks-result", Must, EXTENSION_SPEC, "Having declared tasks, takes one in place of a tool's result.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_TASKS);
    TASK_FOLLOW = Check::client("client/tasks-follow", Should, EXTENSION_SPEC, "Gives a task the input that it asks for, and follows it to its end.")
        .with_revisions(STATELESS)
        .with_skip_reason(SKIP_NO_TASKS);
}
