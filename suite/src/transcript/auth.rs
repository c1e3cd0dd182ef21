//! The notes of authorization tests: facts that are not on the wire or that redaction removes.

use serde::{Deserialize, Serialize};

use super::EventKind;
use crate::protocol::Revision;
use crate::protocol::oauth::Step;

const NOTE_NAME: &str = "auth";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Note {
    /// The harness sends the next HTTP request to log in.
    Login(Step),
    /// The next HTTP request of the harness is a probe of the server.
    Probe(Probe),
    /// The authorization server has redirected to the callback URL.
    Callback { iss: Option<String> },
    /// Why the harness has no token.
    Locked(String),
    /// The scenario in which a client is tested.
    Scenario(ScenarioInfo),
    /// A mock server's analysis of the client's latest HTTP request.
    Sighting(RequestObservation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// The first request of a connection, with the user's credentials.
    OwnToken,
    /// That request without a token, or a later one if that is served.
    NoToken,
    /// A later request without a token, where the first needed one.
    NoTokenLater,
    MadeUpToken,
    EmptyToken,
    /// A valid token, in the query string only.
    TokenInQuery,
    Expired,
    OtherAudience,
    NoAudience,
    OtherIssuer,
    OtherKey,
    Unsigned,
    NoScope,
    /// A token with just the scopes that the latest challenge named.
    ChallengedScope,
    /// The metadata, or else the default endpoint, of a server that is its own authorization server.
    OriginEndpoint,
    UnregisteredRedirect,
    MadeUpCode,
    UppercaseResource,
    /// A public client's refresh token that has been replaced, and whose successor has been used.
    SupersededRefreshToken,
    /// The user's own request, as the baseline for the next probe.
    Owner,
    /// The second identity uses the first one's session.
    OthersSession,
    OthersTask,
    OthersState,
    /// The second identity makes the same cacheable request, between two of the first.
    OthersView,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScenarioInfo {
    /// The server's revision, which messages do not reveal until the client has logged in.
    pub revision: Revision,
    /// The client id that the client was given.
    pub client_id: Option<String>,
    pub goals: Vec<Goal>,
}

/// A constraint on a client's behavior after it reaches the milestone `once`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Goal {
    pub check: String,
    pub cause: String,
    pub once: Milestone,
    pub then: GoalConstraint,
    /// The finding's message.
    pub otherwise: String,
    /// An early stop may have other causes, so it is a finding only if the client succeeds in
    /// another scenario.
    #[serde(default)]
    pub contrast: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GoalConstraint {
    Reach(Milestone),
    Avoid(Milestone),
    /// Reach the milestone only a limited number of times.
    Limit(Milestone),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Milestone {
    /// 401 to a request without a token.
    Challenged,
    /// 401 to a request with one.
    Refused,
    Forbidden,
    NonceDemanded,
    /// The document was found.
    ResourceMetadata,
    ServerMetadata,
    /// The request was sent, regardless of its outcome.
    Registration,
    Authorization,
    TokenRequest,
    /// An authorization request went to another server than the first did.
    AuthorizationElsewhere,
    TokenIssued,
    /// A request with a token was accepted.
    Served,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestObservation {
    pub step: Step,
    /// The client id and authentication method of a token request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<(String, String)>,
    /// The secrets and signatures that did not verify.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flaws: Vec<VerificationFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerificationFailure {
    pub part: CredentialPart,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CredentialPart {
    ClientAuthentication,
    Verifier,
    /// The JWT of a `jwt-bearer` grant, or the ID token of an exchange.
    Assertion,
    Dpop,
}

impl Note {
    pub fn from_event(event: &EventKind) -> Option<Self> {
        match event {
            EventKind::Note { name, value } if name == NOTE_NAME => Self::deserialize(value).ok(),
            _ => None,
        }
    }
}

impl From<Note> for EventKind {
    fn from(note: Note) -> Self {
        Self::Note {
            name: NOTE_NAME.to_owned(),
            value: serde_json::to_value(note).unwrap_or_default(),
        }
    }
}

impl RequestObservation {
    pub fn from_step(step: Step) -> Self {
        Self {
            step,
            client: None,
            flaws: Vec::new(),
        }
    }

    pub fn record_failure(&mut self, part: CredentialPart, why: impl Into<String>) {
        self.flaws.push(VerificationFailure {
            part,
            why: why.into(),
        });
    }

    pub fn find_failure(&self, part: CredentialPart) -> Option<&str> {
        self.flaws
            .iter()
            .find(|failure| failure.part == part)
            .map(|failure| failure.why.as_str())
    }
}
