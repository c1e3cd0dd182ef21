//! The checks for a client's OAuth flow.

use crate::judge::check::checks;
use crate::judge::{
    Check, Level,
    Level::{Must, Should},
};
use crate::protocol::{Revisions, Transport};

const DISCOVERY: &str = "basic/authorization/authorization-server-discovery#protected-resource-metadata-discovery-requirements";
const SERVER_DISCOVERY: &str =
    "basic/authorization/authorization-server-discovery#authorization-server-metadata-discovery";
const BINDING: &str = "basic/authorization/client-registration#authorization-server-binding";
const APPLICATION: &str =
    "basic/authorization/client-registration#application-type-and-redirect-uri-constraints";
const CODE_PROTECTION: &str =
    "basic/authorization/security-considerations#authorization-code-protection";
const HANDSHAKE_CODE_PROTECTION: &str = "basic/authorization#authorization-code-protection";
const REDIRECTION: &str = "basic/authorization/security-considerations#open-redirection";
const HANDSHAKE_REDIRECTION: &str = "basic/authorization#open-redirection";
const HANDSHAKE_SECURITY: &str = "basic/authorization#security-considerations";
const HANDSHAKE_DOCUMENTS: &str = "basic/authorization#client-id-metadata-documents";
const RESOURCE: &str = "basic/authorization/index#resource-parameter-implementation";
const CANONICAL: &str = "basic/authorization/index#canonical-server-uri";
const SCOPES: &str = "basic/authorization/index#scope-selection-strategy";
const STEP_UP_FLOW: &str = "basic/authorization/index#step-up-authorization-flow";
const TOKEN_USE: &str = "basic/authorization/index#token-requirements";
const REFRESH: &str = "basic/authorization/index#refresh-tokens";

const fn define_check(
    id: &'static str,
    level: Level,
    spec: &'static str,
    revisions: Revisions,
    summary: &'static str,
) -> Check {
    Check::client(id, level, spec, summary)
        .with_revisions(revisions)
        .with_transports(&[Transport::Http])
        .with_skip_reason("the client did not come to that point of an OAuth flow")
}

/// An extension applies only to clients that use it.
const fn define_extension_check(
    id: &'static str,
    spec: &'static str,
    summary: &'static str,
) -> Check {
    define_check(id, Must, spec, Revisions::AUTHORIZATION_EXTENSIONS, summary)
        .with_skip_reason("the client did not use this extension")
}

checks! {
    CHALLENGE = define_check("client-auth/challenge", Must, DISCOVERY, Revisions::RESOURCE_METADATA,
        "The resource metadata that a challenge names is fetched.").with_handshake_spec("basic/authorization#authorization-server-discovery");
    RESOURCE_METADATA = define_check("client-auth/resource-metadata", Must, DISCOVERY, Revisions::WELL_KNOWN_DISCOVERY,
        "Resource metadata that no challenge names is looked for at the endpoint's well-known address, then at the root's.")
        .with_handshake_spec("basic/authorization#protected-resource-metadata-discovery-requirements");
    RESOURCE_MISMATCH = define_check("client-auth/resource-mismatch", Must, "https://www.rfc-editor.org/rfc/rfc9728#section-3.3", Revisions::RESOURCE_METADATA,
        "The metadata of another resource is not used.");
    UPPERCASE_RESOURCE = define_check("client-auth/uppercase-resource", Should, CANONICAL, Revisions::RESOURCE_METADATA,
        "A `resource` with its scheme and host in upper case is accepted.");
    SERVER_METADATA = define_check("client-auth/server-metadata", Must, SERVER_DISCOVERY, Revisions::AUTHORIZATION,
        "The authorization server's metadata is looked for at each well-known address in turn.").with_handshake_spec("basic/authorization#overview");
    DEFAULT_ENDPOINTS = define_check("client-auth/default-endpoints", Must, "basic/authorization#fallbacks-for-servers-without-metadata-discovery", Revisions::OWN_AUTHORIZATION_SERVER,
        "Without metadata, the default endpoints at the server's origin are used.");
    METADATA_ISSUER = define_check("client-auth/metadata-issuer", Must, SERVER_DISCOVERY, Revisions::ISSUER_VALIDATION,
        "Metadata that names another issuer is not used.");

    CLIENT_ID = define_check("client-auth/client-id", Must, REDIRECTION, Revisions::RESOURCE_METADATA,
        "An authorization request has a client id and a redirect URI that are registered.").with_handshake_spec(HANDSHAKE_REDIRECTION);
    DYNAMIC_REGISTRATION = define_check("client-auth/dynamic-registration", Should, "basic/authorization#dynamic-client-registration", Revisions::DYNAMIC_REGISTRATION,
        "A client that has no id registers.");
    PRE_REGISTRATION = define_check("client-auth/pre-registration", Should, "basic/authorization/client-registration#pre-registration", Revisions::CLIENT_METADATA_DOCUMENTS,
        "Credentials that were registered beforehand are used, in preference to new ones.").with_handshake_spec("basic/authorization#preregistration")
        .with_skip_reason("the client does not take credentials from MCP_CONFORMANCE_CONTEXT");
    METADATA_DOCUMENT = define_check("client-auth/metadata-document", Should, "basic/authorization/client-registration#client-id-metadata-documents", Revisions::CLIENT_METADATA_DOCUMENTS,
        "A Client ID Metadata Document is used where the server supports it, and only there.").with_handshake_spec(HANDSHAKE_DOCUMENTS);
    METADATA_DOCUMENT_URL = define_check("client-auth/metadata-document-url", Must, "basic/authorization/client-registration#implementation-requirements", Revisions::CLIENT_METADATA_DOCUMENTS,
        "A client id that is a URL uses HTTPS and has a path.").with_handshake_spec(HANDSHAKE_DOCUMENTS);
    APPLICATION_TYPE = define_check("client-auth/application-type", Must, APPLICATION, Revisions::APPLICATION_TYPE,
        "A registration has an `application_type`, which is `native` for a client on localhost.");
    REGISTRATION_FAILURE = define_check("client-auth/registration-failure", Must, APPLICATION, Revisions::APPLICATION_TYPE,
        "A refused registration ends the flow.");
    CREDENTIALS_PER_ISSUER = define_check("client-auth/credentials-per-issuer", Must, BINDING, Revisions::ISSUER_VALIDATION,
        "When the authorization server changes, the client registers with the new one.");
    ISSUER_CHANGE = define_check("client-auth/issuer-change", Should, BINDING, Revisions::ISSUER_VALIDATION,
        "Credentials that were registered beforehand are not tried on another authorization server.");
    REDIRECT_URI = define_check("client-auth/redirect-uri", Must, "basic/authorization/security-considerations#communication-security", Revisions::AUTHORIZATION,
        "A redirect URI uses HTTPS or is on localhost.").with_handshake_spec(HANDSHAKE_SECURITY);

    PKCE = define_check("client-auth/pkce", Must, CODE_PROTECTION, Revisions::AUTHORIZATION,
        "A code is asked for with a PKCE challenge, since 2025-11-25 of the kind S256, and redeemed with its verifier.").with_handshake_spec(HANDSHAKE_SECURITY);
    PKCE_SUPPORT = define_check("client-auth/pkce-support", Must, CODE_PROTECTION, Revisions::PKCE_S256,
        "The flow ends if the metadata does not say that PKCE is supported.").with_handshake_spec(HANDSHAKE_CODE_PROTECTION);
    STATE = define_check("client-auth/state", Should, REDIRECTION, Revisions::RESOURCE_METADATA,
        "`state` is sent, and a response with another value is dropped.").with_handshake_spec(HANDSHAKE_REDIRECTION);
    ISS = define_check("client-auth/iss", Must, "basic/authorization/index#authorization-response-validation", Revisions::ISSUER_VALIDATION,
        "An authorization response counts only if its `iss` is exactly the issuer, or is absent and was not promised.");
    RESOURCE_PARAMETER = define_check("client-auth/resource-parameter", Must, RESOURCE, Revisions::RESOURCE_METADATA,
        "Authorization and token requests have a `resource` that identifies the MCP server.");
    RESOURCE_SPECIFIC = define_check("client-auth/resource-specific", Should, CANONICAL, Revisions::RESOURCE_METADATA,
        "`resource` is the server's own identifier or its URL, with no slash added.");
    TOKEN_AUTHENTICATION = define_check("client-auth/token-authentication", Must, "https://datatracker.ietf.org/doc/html/draft-ietf-oauth-v2-1-13#section-2.4", Revisions::AUTHORIZATION,
        "At the token endpoint a client authenticates in the way that the server supports.");

    SCOPE_SELECTION = define_check("client-auth/scope-selection", Should, SCOPES, Revisions::SCOPE_CHALLENGES,
        "The scopes first asked for are the challenge's, else all that the server has, else none.");
    CHALLENGE_SCOPE = define_check("client-auth/challenge-scope", Must, SCOPES, Revisions::SCOPE_CHALLENGES,
        "The challenge's scopes are asked for even if `scopes_supported` lacks them.").with_handshake_spec("basic/authorization#protected-resource-metadata-discovery-requirements");
    STEP_UP = define_check("client-auth/step-up", Should, STEP_UP_FLOW, Revisions::SCOPE_CHALLENGES,
        "After `insufficient_scope` the client asks for the scopes that the challenge names.");
    SCOPE_UNION = define_check("client-auth/scope-union", Should, SCOPES, Revisions::SCOPE_UNION,
        "A client that asks for more scopes asks for its earlier ones too.");
    RETRY_LIMIT = define_check("client-auth/retry-limit", Should, STEP_UP_FLOW, Revisions::SCOPE_CHALLENGES,
        "A client gives up on a scope after a few attempts.");
    OFFLINE_ACCESS = define_check("client-auth/offline-access", Should, REFRESH, Revisions::REFRESH_TOKEN_RULES,
        "`offline_access` is asked for only where the authorization server lists it.");
    REFRESH_GRANT = define_check("client-auth/refresh-grant", Should, REFRESH, Revisions::REFRESH_TOKEN_RULES,
        "A client that wants refresh tokens registers that grant type.").with_skip_reason("the client showed no wish for refresh tokens");

    USES_TOKEN = define_check("client-auth/uses-token", Must, TOKEN_USE, Revisions::AUTHORIZATION,
        "The token is in the `Authorization` header of every request, with or without a refresh token to go with it.");
    QUERY_TOKEN = define_check("client-auth/query-token", Must, TOKEN_USE, Revisions::AUTHORIZATION,
        "A token is never in a query string.");
    OWN_TOKENS = define_check("client-auth/own-tokens", Must, "basic/authorization/index#token-handling", Revisions::RESOURCE_METADATA,
        "A server is sent only access tokens from its own authorization server.");

    CLIENT_CREDENTIALS = define_extension_check("client-auth/client-credentials", "https://modelcontextprotocol.io/extensions/auth/oauth-client-credentials",
        "The client-credentials grant is made with the client's secret, or with a JWT that it has signed for this server.");
    TOKEN_EXCHANGE = define_extension_check("client-auth/token-exchange", "https://modelcontextprotocol.io/extensions/auth/enterprise-managed-authorization",
        "An ID token is exchanged for an ID-JAG that names the authorization server and the MCP server.");
    JWT_BEARER = define_extension_check("client-auth/jwt-bearer", "https://www.rfc-editor.org/rfc/rfc7523#section-3",
        "A JWT that serves as a grant is live, and meant for this authorization server.");
    DPOP = define_extension_check("client-auth/dpop", "https://www.rfc-editor.org/rfc/rfc9449",
        "A bound token is sent under the DPoP scheme with a fresh proof, which has the server's nonce if it wants one.");
}
