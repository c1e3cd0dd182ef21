//! One entry of the ledger.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::protocol::{Revision, Revisions};

/// One requirement, regardless of how many pages and revisions state it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    /// `topic/name`.
    pub id: String,
    pub level: Level,
    pub role: Party,
    pub summary: String,
    /// The ids of the checks that give a verdict on it.
    #[serde(default)]
    pub checks: Vec<String>,
    /// Why it is not observable on the wire.
    pub reason: Option<String>,
    /// The sections that state it, the primary one first.
    pub sources: Vec<Source>,
}

/// A section that states a requirement, in the same words in each of its revisions.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub page: String,
    /// Empty for the text above a page's first heading.
    pub anchor: String,
    pub revisions: Vec<Revision>,
    /// Hashes of the sentences that the requirement accounts for.
    pub fingerprints: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    Must,
    #[serde(rename = "MUST NOT")]
    MustNot,
    Should,
    #[serde(rename = "SHOULD NOT")]
    ShouldNot,
    /// Behaviour that the text defines without a keyword.
    Defined,
}

/// The party that a requirement applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Party {
    Server,
    Client,
    Both,
    AuthorizationServer,
    /// Proxies, custom transports and the authors of extensions.
    Other,
}

impl Requirement {
    pub fn topic(&self) -> &str {
        self.id.split_once('/').map_or("", |(topic, _)| topic)
    }

    pub fn revisions(&self) -> Revisions {
        self.sources
            .iter()
            .flat_map(|source| source.revisions.iter().copied())
            .collect()
    }

    /// The URL of the section that states the requirement in `revision`, if any.
    pub fn link(&self, revision: Revision) -> Option<String> {
        self.sources
            .iter()
            .find(|source| source.revisions.contains(&revision))
            .map(|source| source.link(revision))
    }

    /// The URL of the section in the newest revision that has the requirement.
    pub fn newest_link(&self) -> Option<String> {
        self.link(self.revisions().iter().next_back()?)
    }
}

impl Source {
    /// The page name that denotes the JSON-RPC 2.0 specification.
    pub const JSON_RPC: &str = "jsonrpc";
    /// The page name that denotes the tasks extension, which is published separately.
    pub const TASKS_EXTENSION: &str = "extensions/tasks";

    fn link(&self, revision: Revision) -> String {
        let page = match self.page.as_str() {
            Self::JSON_RPC => "https://www.jsonrpc.org/specification",
            Self::TASKS_EXTENSION => {
                "https://github.com/modelcontextprotocol/ext-tasks/blob/HEAD/specification/2026-07-28/tasks.md"
            }
            page => page,
        };
        revision.link(format!("{page}#{}", self.anchor).trim_end_matches('#'))
    }
}

impl Level {
    /// The levels for which coverage is reported.
    pub const STRENGTHS: [Self; 3] = [Self::Must, Self::Should, Self::Defined];

    /// The level without its negation.
    pub fn strength(self) -> Self {
        match self {
            Self::MustNot => Self::Must,
            Self::ShouldNot => Self::Should,
            positive => positive,
        }
    }
}

impl Party {
    /// The parties for which coverage is reported. `Both` counts once for each side.
    pub const SINGLE: [Self; 4] = [
        Self::Server,
        Self::Client,
        Self::AuthorizationServer,
        Self::Other,
    ];

    pub fn includes(self, party: Self) -> bool {
        self == party || (self == Self::Both && matches!(party, Self::Server | Self::Client))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Must => "MUST",
            Self::MustNot => "MUST NOT",
            Self::Should => "SHOULD",
            Self::ShouldNot => "SHOULD NOT",
            Self::Defined => "DEFINED",
        })
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Server => "server",
            Self::Client => "client",
            Self::Both => "both",
            Self::AuthorizationServer => "authorization-server",
            Self::Other => "other",
        })
    }
}
