//! The OAuth scenarios for clients, loaded from `vectors/auth/scenarios.json`.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::json;

use crate::oauth::server::{AuthorizationServerConfig, ResourceServerConfig};
use crate::protocol::{Revision, Transport};
use crate::transcript::auth::Goal;
use crate::vector::client::{ClientVector, MockServerConfig};

static SCENARIOS: LazyLock<Vec<Scenario>> = LazyLock::new(|| {
    let file: ScenarioFile =
        serde_json::from_str(include_str!("../../../../../vectors/auth/scenarios.json"))
            .expect("the scenarios are valid");
    file.scenarios
});

#[derive(Deserialize)]
struct ScenarioFile {
    scenarios: Vec<Scenario>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scenario {
    pub name: String,
    pub about: String,
    pub revisions: Vec<Revision>,
    /// The scenario name passed to the client, if it differs from `name`.
    pub driver: Option<String>,
    /// Whether this scenario determines if the client supports OAuth, and therefore runs first.
    #[serde(default)]
    pub baseline: bool,
    /// Whether it runs even if the client does not start a user login.
    #[serde(default)]
    pub standalone: bool,
    /// The MCP server is its own authorization server.
    #[serde(default)]
    pub one_origin: bool,
    #[serde(default)]
    pub resource: ResourceServerConfig,
    #[serde(default)]
    pub authority: AuthorizationServerConfig,
    pub given: Option<CredentialKind>,
    pub turn: Option<MidFlowChange>,
    /// The checks that it triggers in addition to those of its goals.
    #[serde(default)]
    pub checks: Vec<String>,
    #[serde(default)]
    pub goals: Vec<Goal>,
}

/// The credential passed to the client in `MCP_CONFORMANCE_CONTEXT`, in addition to a client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CredentialKind {
    Secret,
    Key,
    /// An ID token, with a client secret and an identity provider for the token exchange.
    IdToken,
    WorkloadJwts,
}

/// The change that occurs at the first tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MidFlowChange {
    /// The client's token is revoked.
    Revoke,
    /// The server switches to another authorization server.
    Move,
}

pub fn built_in_scenarios() -> &'static [Scenario] {
    &SCENARIOS
}

impl Scenario {
    /// The ids of the checks that this scenario tests.
    pub fn named_checks(&self) -> impl Iterator<Item = &str> {
        self.checks
            .iter()
            .chain(self.goals.iter().map(|goal| &goal.check))
            .map(String::as_str)
    }

    /// Builds the vector for the mock server behind the OAuth middleware.
    pub fn to_vector(&self) -> ClientVector {
        let tool = json!({"name": "test-tool", "description": "Does nothing.", "inputSchema": {"type": "object", "properties": {}}});
        ClientVector {
            name: self.name.clone(),
            about: self.about.clone(),
            transports: vec![Transport::Http],
            scenario: Some(self.driver.as_ref().unwrap_or(&self.name).clone()),
            server: MockServerConfig {
                tools: Some(vec![tool]),
                ..MockServerConfig::default()
            },
            ..ClientVector::default()
        }
    }
}
