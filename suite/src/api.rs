//! The suite and a snapshot as library calls, for a Rust server's own `cargo test`.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::engine::session::SessionFactory;
use crate::protocol::Revision;
use crate::protocol::http::Headers;
use crate::report::terminal::{LOG_WIDTH, TerminalReport};
use crate::report::{Scored, Scoring, Verdict};
use crate::run::server;
use crate::run::snapshot::{Options, RequestSource, Sampler, Surface};
use crate::transport::{Connector, Launch, Target, ToolCallFilter, ToolPolicy};

const TIMEOUT: Duration = Duration::from_secs(10);
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);

/// A server to test. The calls need a Tokio runtime, which may also be the one that serves the URL.
///
/// ```no_run
/// # async fn test() -> anyhow::Result<()> {
/// let server = mcp_proctor::Server::command(["target/debug/helpdesk"])?.allow_tool("get_ticket");
/// server.assert_conforms().await;
/// insta::assert_json_snapshot!(server.surface("2026-07-28".parse()?).await?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Server {
    target: Target,
    policy: ToolPolicy,
}

impl Server {
    /// A program and its arguments, connected over stdio.
    pub fn command(arguments: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let arguments: Vec<_> = arguments.into_iter().map(Into::into).collect();
        let launch = Launch::from_command(&arguments).context("the command is empty")?;
        Ok(Target::Stdio(launch).into())
    }

    /// An HTTP endpoint that is already being served.
    pub fn url(url: &str) -> Result<Self> {
        Ok(Target::Http {
            url: url.parse()?,
            launch: None,
            headers: Headers::default(),
        }
        .into())
    }

    /// Allows calls to the tools that match `glob`, even if they are not marked read-only.
    #[must_use]
    pub fn allow_tool(mut self, glob: &str) -> Self {
        self.policy.allow.push(glob.to_owned());
        self
    }

    /// Runs the suite, as `mcp-proctor server` does.
    pub async fn test(&self) -> Result<Scored> {
        let factory = self.start().await?;
        let report = server::test_server(&factory, &server::Options::default()).await;
        factory.connector.stop().await;
        Ok(Scoring::default().score(report?))
    }

    /// Runs the suite.
    ///
    /// # Panics
    /// With the report, unless the server passes.
    pub async fn assert_conforms(&self) {
        let scored = self
            .test()
            .await
            .unwrap_or_else(|error| panic!("the suite could not run: {error:#}"));
        let report = TerminalReport {
            scored: &scored,
            width: LOG_WIDTH,
            verbose: false,
        }
        .to_string();
        assert!(
            scored.verdict == Verdict::Passed,
            "{}",
            anstream::adapter::strip_str(&report)
        );
    }

    /// What `mcp-proctor snapshot` would store, for `insta::assert_json_snapshot!`.
    pub async fn surface(&self, revision: Revision) -> Result<Surface> {
        let (factory, options) = (self.start().await?, Options::default());
        let mut sampler = Sampler::take_first_sample(
            &factory,
            revision,
            RequestSource::Catalog(&options.calls),
            &options.masks,
        )
        .await?;
        sampler.detect_varying_values().await?;
        factory.connector.stop().await;
        Ok(sampler.surface)
    }

    async fn start(&self) -> Result<SessionFactory> {
        let connector = Connector::start(
            self.target.clone(),
            ToolCallFilter::new(self.policy.clone()),
            STARTUP_TIMEOUT,
        )
        .await?;
        Ok(SessionFactory::new(connector, TIMEOUT))
    }
}

/// For a target with variables, headers, or a command that serves its URL.
impl From<Target> for Server {
    fn from(target: Target) -> Self {
        Self {
            target,
            policy: ToolPolicy::default(),
        }
    }
}
