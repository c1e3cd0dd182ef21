//! Protocol revisions and their features.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A revision of the MCP specification. It parses from and displays as its date.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Revision {
    /// 2024-11-05
    #[serde(rename = "2024-11-05")]
    Nov2024,
    /// 2025-03-26
    #[serde(rename = "2025-03-26")]
    Mar2025,
    /// 2025-06-18
    #[serde(rename = "2025-06-18")]
    Jun2025,
    /// 2025-11-25
    #[serde(rename = "2025-11-25")]
    Nov2025,
    /// 2026-07-28
    #[serde(rename = "2026-07-28")]
    Jul2026,
}

/// A group of revisions with the same connection lifecycle.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// A session opens with `initialize`.
    Handshake,
    /// Every request carries its version and capabilities in `_meta`.
    Stateless,
}

/// A set of revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revisions(u16);

/// The error for a string that is not the date of a [`Revision`].
#[derive(Debug, thiserror::Error)]
#[error("unknown revision {0:?}; the known ones are {known}", known = Revisions::ALL)]
pub struct UnknownRevision(String);

impl Revision {
    /// Oldest first.
    pub const ALL: [Self; 5] = [
        Self::Nov2024,
        Self::Mar2025,
        Self::Jun2025,
        Self::Nov2025,
        Self::Jul2026,
    ];

    /// The protocol version string, such as `2025-11-25`.
    pub const fn date(self) -> &'static str {
        match self {
            Self::Nov2024 => "2024-11-05",
            Self::Mar2025 => "2025-03-26",
            Self::Jun2025 => "2025-06-18",
            Self::Nov2025 => "2025-11-25",
            Self::Jul2026 => "2026-07-28",
        }
    }

    /// Returns the revision whose version string is `date`.
    pub fn from_date(date: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.date() == date)
    }

    /// The era that this revision belongs to.
    pub const fn era(self) -> Era {
        if self.has(Revisions::STATELESS) {
            Era::Stateless
        } else {
            Era::Handshake
        }
    }

    /// Whether this revision belongs to [`Era::Stateless`].
    pub const fn is_stateless(self) -> bool {
        self.has(Revisions::STATELESS)
    }

    /// Whether this revision is in a set, such as those with a feature.
    pub const fn has(self, feature: Revisions) -> bool {
        feature.0 & Revisions::only(self).0 != 0
    }

    /// Returns the URL of `section` (`page#anchor`) in this revision's specification.
    pub fn link(self, section: &str) -> String {
        if section.starts_with("https://") {
            return section.to_owned();
        }
        let section = section.replacen("/index", "", 1);
        format!("https://modelcontextprotocol.io/specification/{self}/{section}")
    }
}

impl Era {
    /// Both eras, oldest first.
    pub const ALL: [Self; 2] = [Self::Handshake, Self::Stateless];

    /// The revisions of this era.
    pub const fn revisions(self) -> Revisions {
        match self {
            Self::Handshake => Revisions::HANDSHAKE,
            Self::Stateless => Revisions::STATELESS,
        }
    }

    /// The newest revision of this era.
    pub const fn newest(self) -> Revision {
        match self {
            Self::Handshake => Revision::Nov2025,
            Self::Stateless => Revision::Jul2026,
        }
    }
}

/// Feature sets: each constant holds the revisions that have the feature.
impl Revisions {
    /// A session opens with `initialize`.
    pub const HANDSHAKE: Self = Self::until(Revision::Nov2025);
    /// Every request carries its version and capabilities in `_meta`.
    pub const STATELESS: Self = Self::since(Revision::Jul2026);

    /// JSON-RPC batches.
    pub const BATCHES: Self = Self::only(Revision::Mar2025);
    /// The Streamable HTTP transport.
    pub const STREAMABLE_HTTP: Self = Self::since(Revision::Mar2025);
    /// The `completions` capability.
    pub const COMPLETIONS_CAPABILITY: Self = Self::since(Revision::Mar2025);
    /// The `MCP-Protocol-Version` header.
    pub const VERSION_HEADER: Self = Self::since(Revision::Jun2025);
    /// `structuredContent` in tool results.
    pub const STRUCTURED_CONTENT: Self = Self::since(Revision::Jun2025);
    /// Form elicitation.
    pub const ELICITATION: Self = Self::since(Revision::Jun2025);
    /// Syntax rules for the keys of `_meta`.
    pub const META_KEY_SYNTAX: Self = Self::since(Revision::Jun2025);
    /// Using a capability that was not negotiated breaks a MUST; before, a SHOULD.
    pub const BINDING_CAPABILITIES: Self = Self::since(Revision::Jun2025);
    /// The `icons` member.
    pub const ICONS: Self = Self::since(Revision::Nov2025);
    /// Tool use in sampling.
    pub const SAMPLING_TOOLS: Self = Self::since(Revision::Nov2025);
    /// Rules for the length and characters of tool names.
    pub const TOOL_NAME_RULES: Self = Self::since(Revision::Nov2025);
    /// A schema without `$schema` is 2020-12; before, no dialect was named.
    pub const DEFAULT_DIALECT: Self = Self::since(Revision::Nov2025);
    /// Invalid tool arguments belong in an `isError` result; earlier revisions equally allow a
    /// protocol error.
    pub const ARGUMENT_ERRORS_IN_RESULT: Self = Self::since(Revision::Nov2025);
    /// A foreign `Origin` must get status 403; earlier revisions allow any rejection.
    pub const ORIGIN_STATUS: Self = Self::since(Revision::Nov2025);
    /// Tool annotations, such as `readOnlyHint`.
    pub const TOOL_ANNOTATIONS: Self = Self::since(Revision::Mar2025);
    /// Audio content.
    pub const AUDIO: Self = Self::since(Revision::Mar2025);
    /// The `message` member of progress notifications.
    pub const PROGRESS_MESSAGE: Self = Self::since(Revision::Mar2025);
    /// The `title` member.
    pub const TITLES: Self = Self::since(Revision::Jun2025);
    /// Forms with defaults, titled choices and multiple choice.
    pub const RICH_FORMS: Self = Self::since(Revision::Nov2025);
    /// A stream opens with an empty event, and the server may close it for the client to resume.
    pub const SSE_POLLING: Self = Self::only(Revision::Nov2025);
    /// Elicitation in URL mode.
    pub const URL_ELICITATION: Self = Self::since(Revision::Nov2025);
    /// Tasks in the core protocol.
    pub const CORE_TASKS: Self = Self::only(Revision::Nov2025);
    /// In the core, or as an extension.
    pub const ANY_TASKS: Self = Self::since(Revision::Nov2025);

    /// OAuth authorization.
    pub const AUTHORIZATION: Self = Self::since(Revision::Mar2025);
    /// A server's origin is its authorization server; later, resource metadata names that.
    pub const OWN_AUTHORIZATION_SERVER: Self = Self::only(Revision::Mar2025);
    /// Protected resource metadata (RFC 9728).
    pub const RESOURCE_METADATA: Self = Self::since(Revision::Jun2025);
    /// Dynamic client registration is recommended; later it is optional.
    pub const DYNAMIC_REGISTRATION: Self = Self::AUTHORIZATION.and(Self::until(Revision::Jun2025));
    /// Client ID metadata documents.
    pub const CLIENT_METADATA_DOCUMENTS: Self = Self::since(Revision::Nov2025);
    /// Metadata is looked up at several URLs in order, and a challenge need not name it.
    pub const WELL_KNOWN_DISCOVERY: Self = Self::since(Revision::Nov2025);
    /// Clients must use the `S256` code challenge method.
    pub const PKCE_S256: Self = Self::since(Revision::Nov2025);
    /// Challenges that name the required scopes.
    pub const SCOPE_CHALLENGES: Self = Self::since(Revision::Nov2025);
    /// The authorization extensions.
    pub const AUTHORIZATION_EXTENSIONS: Self = Self::since(Revision::Nov2025);
    /// Metadata, responses and credentials are tied to their issuer.
    pub const ISSUER_VALIDATION: Self = Self::since(Revision::Jul2026);
    /// `application_type` in client registration.
    pub const APPLICATION_TYPE: Self = Self::since(Revision::Jul2026);
    /// Requirements for refresh tokens.
    pub const REFRESH_TOKEN_RULES: Self = Self::since(Revision::Jul2026);
    /// Step-up authorization requests both the previous and the challenged scopes.
    pub const SCOPE_UNION: Self = Self::since(Revision::Jul2026);
}

impl Revisions {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// Every revision.
    pub const ALL: Self = Self::since(Revision::Nov2024);

    /// The set that contains only `revision`.
    pub const fn only(revision: Revision) -> Self {
        Self(1 << revision as u16)
    }

    /// `first` and all later revisions.
    pub const fn since(first: Revision) -> Self {
        Self((1 << Revision::ALL.len()) - Self::only(first).0)
    }

    /// `last` and all earlier revisions.
    pub const fn until(last: Revision) -> Self {
        Self((Self::only(last).0 << 1) - 1)
    }

    /// The revisions in both sets.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Iterates over the set, oldest first.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Revision> {
        Revision::ALL
            .into_iter()
            .filter(move |revision| revision.has(self))
    }
}

impl FromIterator<Revision> for Revisions {
    fn from_iter<T: IntoIterator<Item = Revision>>(revisions: T) -> Self {
        Self(
            revisions
                .into_iter()
                .fold(0, |set, revision| set | Self::only(revision).0),
        )
    }
}

impl FromStr for Revision {
    type Err = UnknownRevision;

    fn from_str(date: &str) -> Result<Self, Self::Err> {
        Self::from_date(date).ok_or_else(|| UnknownRevision(date.to_owned()))
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.date())
    }
}

impl fmt::Display for Revisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dates: Vec<_> = self.iter().map(Revision::date).collect();
        f.pad(&dates.join(", "))
    }
}
