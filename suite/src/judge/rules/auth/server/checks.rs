//! The checks for a protected server and its authorization server.

use crate::judge::check::checks;
use crate::judge::{
    Check, Level,
    Level::{Must, Should},
};
use crate::protocol::{Revisions, Transport};

const NEEDS_PROTECTED_SERVER: &str = "the server asked for no token";
const NEEDS_CREDENTIALS: &str =
    "it needs a protected server, and a way to log in such as --token-env";
const NEEDS_MOCK_ISSUER: &str = "it needs a protected server that trusts --mock-issuer";
const NEEDS_SCOPES: &str = "it needs a server that demands a scope, and --mock-issuer";
const NEEDS_REAL_ISSUER: &str =
    "it needs a protected server that names an authorization server other than --mock-issuer";
const NEEDS_LOGIN: &str = "it needs a protected server, and --login";
const NEEDS_SECOND_USER: &str =
    "it needs a protected server, and --second-token-env or --mock-issuer";

const TOKEN_HANDLING: &str = "basic/authorization/index#token-handling";
const SCOPE_ERRORS: &str = "basic/authorization/index#runtime-insufficient-scope-errors";
const OVERVIEW: &str = "basic/authorization/index#overview";
const LOCATION: &str =
    "basic/authorization/authorization-server-discovery#authorization-server-location";
const HANDSHAKE_LOCATION: &str = "basic/authorization#authorization-server-location";

const fn define_check(
    id: &'static str,
    level: Level,
    spec: &'static str,
    skip_reason: &'static str,
    summary: &'static str,
) -> Check {
    Check::server(id, level, spec, summary)
        .with_revisions(Revisions::AUTHORIZATION)
        .with_transports(&[Transport::Http])
        .with_skip_reason(skip_reason)
}

checks! {
    MISSING_TOKEN = define_check("auth/missing-token", Must, "basic/authorization/index#error-handling", NEEDS_PROTECTED_SERVER,
        "A request that needs a token and has none gets 401.");
    CHALLENGE = define_check("auth/challenge", Must, LOCATION, NEEDS_PROTECTED_SERVER,
        "A 401 carries a Bearer challenge, which in 2025-06-18 says where the resource metadata is.")
        .with_handshake_spec(HANDSHAKE_LOCATION).with_revisions(Revisions::RESOURCE_METADATA);
    CHALLENGE_SCOPE = define_check("auth/challenge-scope", Should, "basic/authorization/index#scope-selection-strategy", "it needs a protected server that has scopes",
        "The challenge of a server with scopes names those that are needed.")
        .with_handshake_spec("basic/authorization#protected-resource-metadata-discovery-requirements").with_revisions(Revisions::SCOPE_CHALLENGES);
    OFFLINE_ACCESS = define_check("auth/offline-access", Should, "basic/authorization/index#refresh-tokens", "it needs a protected server that has scopes",
        "`offline_access` is not among the scopes that a server names.").with_revisions(Revisions::REFRESH_TOKEN_RULES);
    RESOURCE_METADATA = define_check("auth/resource-metadata", Must, LOCATION, NEEDS_PROTECTED_SERVER,
        "A protected server publishes metadata that identifies it and names an authorization server.")
        .with_handshake_spec(HANDSHAKE_LOCATION).with_revisions(Revisions::RESOURCE_METADATA);
    ORIGIN_ENDPOINTS = define_check("auth/origin-endpoints", Should, "basic/authorization#server-metadata-discovery", NEEDS_PROTECTED_SERVER,
        "The server's origin has authorization server metadata, or the default endpoints.").with_revisions(Revisions::OWN_AUTHORIZATION_SERVER);

    VALID_TOKEN = define_check("auth/valid-token", Must, TOKEN_HANDLING, NEEDS_PROTECTED_SERVER,
        "A token that was issued for the server is accepted.");
    INVALID_TOKEN = define_check("auth/invalid-token", Must, TOKEN_HANDLING, NEEDS_PROTECTED_SERVER,
        "A token that is not valid gets 401, and a malformed header 400 or 401.");
    EVERY_REQUEST = define_check("auth/every-request", Must, "basic/authorization/index#token-requirements", NEEDS_CREDENTIALS,
        "A server that wants a token for the first request wants one for every request.");
    QUERY_TOKEN = define_check("auth/query-token", Must, "basic/authorization/index#token-requirements", "it needs a protected server, a token, and off loopback --allow-token-in-query",
        "A token in the query string is ignored.");
    EXPIRED_TOKEN = define_check("auth/expired-token", Must, TOKEN_HANDLING, NEEDS_MOCK_ISSUER,
        "An expired token is refused.");
    TOKEN_AUDIENCE = define_check("auth/token-audience", Must, TOKEN_HANDLING, NEEDS_MOCK_ISSUER,
        "A token that was not issued for this very server is refused.").with_revisions(Revisions::RESOURCE_METADATA);
    TOKEN_ISSUER = define_check("auth/token-issuer", Must, TOKEN_HANDLING, NEEDS_MOCK_ISSUER,
        "A token that names another issuer is refused.");
    TOKEN_SIGNATURE = define_check("auth/token-signature", Must, TOKEN_HANDLING, NEEDS_MOCK_ISSUER,
        "A token that its issuer has not signed is refused.");
    INSUFFICIENT_SCOPE = define_check("auth/insufficient-scope", Should, SCOPE_ERRORS, NEEDS_SCOPES,
        "A token with too little scope gets 403, with a challenge that names the error, the scopes and the metadata.")
        .with_revisions(Revisions::SCOPE_CHALLENGES);
    SCOPE_SUFFICES = define_check("auth/scope-suffices", Should, SCOPE_ERRORS, NEEDS_SCOPES,
        "A scope challenge is the same each time, and names all that the request needs.").with_revisions(Revisions::SCOPE_CHALLENGES);

    SERVER_METADATA = define_check("auth/server-metadata", Must, OVERVIEW, NEEDS_REAL_ISSUER,
        "The authorization server publishes metadata under its own name, with its endpoints.").with_revisions(Revisions::RESOURCE_METADATA);
    HTTPS = define_check("auth/https", Must, "basic/authorization/security-considerations#communication-security", NEEDS_REAL_ISSUER,
        "The authorization server's endpoints use HTTPS, unless they are on loopback.")
        .with_handshake_spec("basic/authorization#security-considerations");
    PKCE_ADVERTISED = define_check("auth/pkce-advertised", Must, "basic/authorization/security-considerations#authorization-code-protection", NEEDS_REAL_ISSUER,
        "The authorization server's metadata lists S256, without which clients have to stop.")
        .with_handshake_spec("basic/authorization#authorization-code-protection").with_revisions(Revisions::PKCE_S256);
    METADATA_DOCUMENTS = define_check("auth/metadata-documents", Should, OVERVIEW, NEEDS_REAL_ISSUER,
        "The authorization server supports Client ID Metadata Documents.").with_revisions(Revisions::CLIENT_METADATA_DOCUMENTS);
    DYNAMIC_REGISTRATION = define_check("auth/dynamic-registration", Should, OVERVIEW, NEEDS_REAL_ISSUER,
        "The authorization server lets clients register.").with_revisions(Revisions::DYNAMIC_REGISTRATION);
    REDIRECT_URI = define_check("auth/redirect-uri", Must, "basic/authorization/security-considerations#open-redirection", "it needs --login, and an authorization server that decides before it asks who the user is",
        "The authorization server redirects only to a URI that the client has registered.")
        .with_handshake_spec("basic/authorization#security-considerations");
    MADE_UP_CODE = define_check("auth/made-up-code", Must, OVERVIEW, NEEDS_LOGIN,
        "The authorization server gives no token for a code that it never issued.");
    ISS = define_check("auth/iss", Must, "basic/authorization/index#authorization-response-validation", NEEDS_LOGIN,
        "An authorization response names its issuer, as the metadata says it will.").with_revisions(Revisions::ISSUER_VALIDATION);
    REFRESH_ROTATION = define_check("auth/refresh-rotation", Must, "basic/authorization/security-considerations#token-theft", "it needs --login as a public client that is given a refresh token",
        "A public client's refresh token is replaced when it is used, and then no longer works.")
        .with_handshake_spec("basic/authorization#token-theft").with_revisions(Revisions::RESOURCE_METADATA);
    UPPERCASE_RESOURCE = define_check("auth/uppercase-resource", Should, "basic/authorization/index#canonical-server-uri", "it needs client credentials, or --login with a refresh token",
        "A `resource` with its scheme and host in upper case is accepted.").with_revisions(Revisions::RESOURCE_METADATA);

    SESSION_ISOLATION = define_check("auth/session-isolation", Should, "https://modelcontextprotocol.io/specification/2025-11-25/basic/security_best_practices#session-hijacking", NEEDS_SECOND_USER,
        "One user's session is refused to another.").with_revisions(Revisions::RESOURCE_METADATA.and(Revisions::HANDSHAKE));
    TASK_ISOLATION = define_check("auth/task-isolation", Must, "https://github.com/modelcontextprotocol/ext-tasks/blob/HEAD/specification/2026-07-28/tasks.md#security-considerations", NEEDS_SECOND_USER,
        "One user's task is hidden from another.")
        .with_handshake_spec("basic/utilities/tasks#task-isolation-and-access-control").with_revisions(Revisions::ANY_TASKS);
    STATE_ISOLATION = define_check("auth/state-isolation", Should, "basic/patterns/mrtr#server-requirements-basic-workflow", NEEDS_SECOND_USER,
        "One user's `requestState` is refused to another.").with_revisions(Revisions::STATELESS);
    PUBLIC_CACHE = define_check("auth/public-cache", Must, "server/utilities/caching#security-considerations", NEEDS_SECOND_USER,
        "A result that differs between users is not marked public.").with_revisions(Revisions::STATELESS);
}
