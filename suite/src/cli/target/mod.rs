//! The options that name a target, the same for every command.

mod env_file;
mod host_config;

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::login::LoginArgs;
use crate::engine::login::AuthState;
use crate::protocol::http::Headers;
use crate::transcript::Redactor;
use crate::transport::{Connector, Launch, Target, ToolCallFilter, ToolPolicy};

const MIN_STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// The server's command. It is connected over stdio, or with --url started and waited for
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,

    /// The server's HTTP endpoint
    #[arg(long, value_parser = parse_url)]
    pub url: Option<Url>,

    /// Take the server from the mcp.json of Claude Desktop, VS Code or Cursor
    #[arg(long, value_name = "FILE", conflicts_with_all = ["url", "command"])]
    pub config: Option<PathBuf>,

    /// The entry of --config, if it has several
    #[arg(long, requires = "config")]
    pub name: Option<String>,

    /// Use the built-in reference server
    #[arg(long, conflicts_with_all = ["url", "command", "config"])]
    pub demo: bool,

    /// How to reach --demo [default: stdio]
    #[arg(long, value_enum)]
    pub transport: Option<DemoTransport>,

    /// Call these tools even though they are not marked read-only (repeatable)
    #[arg(long, value_name = "GLOB")]
    pub allow_tool: Vec<String>,

    /// Call the conformance fixtures even if the server does not look like a fixture server
    #[arg(long)]
    pub fixtures: bool,

    /// Give the command a variable; without a value, the one that it has here (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,

    /// Give the command the whole environment, not only PATH, HOME and the like
    #[arg(long)]
    pub inherit_env: bool,

    /// Send a header with every request (repeatable)
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,

    /// How long to wait for an answer, such as 10s or 500ms. A start may take three times as long, and a tool that has not yet answered six times
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,

    /// How many connections to use at once. Over stdio each is a process of the server [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub jobs: Option<usize>,

    #[command(flatten)]
    pub login: LoginArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DemoTransport {
    Stdio,
    Http,
}

/// Parses `500ms`, `10s`, `5m`, `1h`, or a plain number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<jiff::SignedDuration>().ok()).and_then(|d| d.try_into().ok()),
    };
    duration
        .filter(|duration| !duration.is_zero() && duration.as_secs() < u32::MAX.into())
        .context("expected a time above zero, such as 10s or 500ms")
}

/// Parses the values of `--env`.
pub fn parse_env_options(options: &[String]) -> Result<Vec<(String, String)>> {
    let parse_option = |option: &String| match option.split_once('=') {
        Some(("", _)) => bail!("--env needs a name before the `=`"),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => match std::env::var(option) {
            Ok(value) => Ok((option.clone(), value)),
            Err(_) => bail!("--env {option}: that variable is not set here"),
        },
    };
    options.iter().map(parse_option).collect()
}

pub fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("expected a URL such as http://localhost:3000/mcp")
}

impl TargetArgs {
    pub fn resolve(&self) -> Result<Target> {
        ensure!(
            self.demo || self.transport.is_none(),
            "--transport goes with --demo; a command is reached over stdio, and --url over HTTP"
        );
        let mut target = self.select_target()?;
        match &mut target {
            Target::Stdio(launch) => {
                ensure!(self.header.is_empty(), "--header needs an HTTP target");
                ensure!(
                    !self.login.is_used(),
                    "logging in needs an HTTP target; give a stdio server its credentials with --env"
                );
                self.apply_environment(launch)?;
            }
            Target::Http {
                url,
                launch,
                headers,
            } => {
                move_credentials_to_header(url, headers);
                self.apply_headers(headers)?;
                if let Some(token) = self.login.read_token()? {
                    headers.set("Authorization", format!("Bearer {token}"));
                }
                if let Some(launch) = launch {
                    self.apply_environment(launch)?;
                }
            }
        }
        Ok(target)
    }

    pub fn build_policy(&self) -> ToolPolicy {
        let allow_all = self.demo.then(|| "*".to_owned());
        ToolPolicy {
            allow: self.allow_tool.iter().cloned().chain(allow_all).collect(),
            fixtures: self.fixtures || self.demo,
            is_fuzzing: false,
        }
    }

    pub async fn start(&self, fuzzing: bool) -> Result<Connector> {
        let (connector, auth_state) = self.connect(fuzzing).await?;
        auth_state.check_login().map(|()| connector)
    }

    /// Like `start`, but continues if the login fails.
    pub async fn connect(&self, fuzzing: bool) -> Result<(Connector, AuthState)> {
        self.connect_with_filter(ToolCallFilter::new(ToolPolicy {
            is_fuzzing: fuzzing,
            ..self.build_policy()
        }))
        .await
    }

    pub async fn connect_with_filter(
        &self,
        filter: ToolCallFilter,
    ) -> Result<(Connector, AuthState)> {
        let target = self.resolve()?;
        let credentials = self.login.load_credentials().await?;
        let mut redactor = Redactor::default();
        target
            .secrets()
            .iter()
            .for_each(|text| redactor.add_secret(text));
        let connector = Connector::start(target, filter, self.startup_timeout())
            .await
            .map_err(|error| anyhow!("{}", redactor.redact_text(&format!("{error:#}"))))?;
        // The demo server keeps no files, so its processes may run side by side.
        connector.set_exclusive(self.jobs.map_or(!self.demo, |jobs| jobs == 1));
        let auth_state = AuthState::acquire_token(&connector, credentials, self.timeout).await;
        Ok((connector, auth_state))
    }

    /// The startup timeout, which may have to cover downloading or compiling the server.
    pub fn startup_timeout(&self) -> Duration {
        (3 * self.timeout).max(MIN_STARTUP_TIMEOUT)
    }

    fn select_target(&self) -> Result<Target> {
        if self.demo {
            return build_demo_target(self.transport.unwrap_or(DemoTransport::Stdio));
        }
        if let Some(path) = &self.config {
            return host_config::read_target(path, self.name.as_deref());
        }
        match (self.url.clone(), Launch::from_command(&self.command)) {
            (Some(url), launch) => Ok(Target::Http {
                url,
                launch,
                headers: Headers::default(),
            }),
            (None, Some(launch)) => Ok(Target::Stdio(launch)),
            (None, None) => {
                bail!("name a server: `-- COMMAND`, `--url URL`, `--config FILE` or `--demo`")
            }
        }
    }

    fn apply_environment(&self, launch: &mut Launch) -> Result<()> {
        launch.env.extend(parse_env_options(&self.env)?);
        launch.inherit_env = self.inherit_env;
        Ok(())
    }

    fn apply_headers(&self, headers: &mut Headers) -> Result<()> {
        for option in &self.header {
            // The option may hold a secret, so the message does not quote it.
            let (name, value) = (option.split_once(':')).context("--header takes `Name: value`")?;
            headers.set(name.trim(), value.trim());
        }
        Ok(())
    }
}

fn build_demo_target(transport: DemoTransport) -> Result<Target> {
    let mut launch = Launch {
        program: std::env::current_exe()?.to_string_lossy().into_owned(),
        args: ["reference", "server", "--fixtures"]
            .map(String::from)
            .into(),
        ..Launch::default()
    };
    if transport == DemoTransport::Stdio {
        return Ok(Target::Stdio(launch));
    }
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    launch.args.extend(["--listen".into(), address.to_string()]);
    Ok(Target::Http {
        url: format!("http://{address}/mcp").parse()?,
        launch: Some(launch),
        headers: Headers::default(),
    })
}

/// Converts `user:password@` to an `Authorization` header, so that the URL can be displayed.
fn move_credentials_to_header(url: &mut Url, headers: &mut Headers) {
    if url.username().is_empty() && url.password().is_none() {
        return;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    let credentials = format!("Basic {}", BASE64_STANDARD.encode(pair));
    headers.set("Authorization", credentials);
    url.set_username("").and(url.set_password(None)).ok();
}
