//! The options for logging in to a protected server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use url::Url;

use crate::engine::login::{Credentials, Login, MockIssuer};
use crate::files::read_text;
use crate::oauth::SigningKey;
use crate::oauth::client::{ClientCredential, ClientIdentity, Grant, Settings, UserAgent};
use crate::protocol::oauth::parse_scopes;
use crate::transport::process::run_detached;

const TOKEN_OPTIONS: [&str; 2] = ["token_env", "token_file"];

/// Secrets come from variables and files, so that they stay out of the process list.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Logging in")]
#[command(group(clap::ArgGroup::new("flow").args(["login", "client_id", "mock_issuer"]).multiple(true)))]
#[command(group(clap::ArgGroup::new("proof").args(["client_secret_env", "client_secret_file", "client_key_file"]).requires("client_id")))]
pub struct LoginArgs {
    /// Send the access token that is in this environment variable
    #[arg(long, value_name = "NAME", conflicts_with = "token_file")]
    token_env: Option<String>,

    /// Send the access token that is in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Log in as a user, through the server's authorization server
    #[arg(long, conflicts_with_all = TOKEN_OPTIONS)]
    login: bool,

    /// How --login gets the user's consent
    #[arg(
        long,
        value_enum,
        value_name = "HOW",
        default_value = "browser",
        requires = "login"
    )]
    login_via: LoginVia,

    /// The port of the redirect URI, http://127.0.0.1:PORT/callback [default: a free one]
    #[arg(long, value_name = "PORT", requires = "login")]
    callback_port: Option<u16>,

    /// Use this registered client id. Without --login, use the client-credentials grant
    #[arg(long, value_name = "ID", conflicts_with_all = TOKEN_OPTIONS)]
    client_id: Option<String>,

    /// The variable that holds the client's secret
    #[arg(long, value_name = "NAME")]
    client_secret_env: Option<String>,

    /// The file that holds the client's secret
    #[arg(long, value_name = "FILE")]
    client_secret_file: Option<PathBuf>,

    /// The client's private key (P-256 or RSA, in PEM), in place of a secret
    #[arg(long, value_name = "FILE")]
    client_key_file: Option<PathBuf>,

    /// Log in only at this authorization server, whichever others the server names
    #[arg(
        long,
        value_name = "URL",
        requires = "flow",
        conflicts_with = "mock_issuer"
    )]
    issuer: Option<String>,

    /// Ask for these scopes [default: those that the server names]
    #[arg(long, value_name = "SCOPES", requires = "flow")]
    scope: Vec<String>,

    /// Run a mock issuer at http://ADDR, which the server is configured to trust, and also test
    /// invalid tokens
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["token_env", "token_file", "login", "client_id"])]
    mock_issuer: Option<SocketAddr>,

    /// The mock issuer's private key (P-256 or RSA, in PEM) [default: a new P-256 key]
    #[arg(long, value_name = "FILE", requires = "mock_issuer")]
    mock_issuer_key_file: Option<PathBuf>,

    /// The variable that holds a second user's token, to check isolation between users
    #[arg(long, value_name = "NAME", conflicts_with = "second_token_file")]
    second_token_env: Option<String>,

    /// The file that holds a second user's token
    #[arg(long, value_name = "FILE")]
    second_token_file: Option<PathBuf>,

    /// Check that a token in the URL is ignored even for a non-loopback server, whose logs may
    /// retain it
    #[arg(long)]
    allow_token_in_query: bool,
}

/// Who visits the authorization page.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum LoginVia {
    /// Open the page in a browser
    #[default]
    Browser,
    /// Only print the page's address
    Print,
    /// Fetch the page, for a server that approves without asking
    Direct,
}

impl From<LoginVia> for UserAgent {
    fn from(login_via: LoginVia) -> Self {
        match login_via {
            LoginVia::Browser => Self::Interactive(open_login_url),
            LoginVia::Print => Self::Interactive(print_login_url),
            LoginVia::Direct => Self::Direct,
        }
    }
}

impl LoginArgs {
    /// Whether any login option is set.
    pub fn is_used(&self) -> bool {
        self.token_env.is_some()
            || self.token_file.is_some()
            || self.login
            || self.client_id.is_some()
            || self.mock_issuer.is_some()
    }

    pub fn read_token(&self) -> Result<Option<String>> {
        read_token_from(self.token_env.as_deref(), self.token_file.as_deref())
    }

    /// Also starts the mock issuer, which a server may query at startup.
    pub async fn load_credentials(&self) -> Result<Credentials> {
        let second_token = read_token_from(
            self.second_token_env.as_deref(),
            self.second_token_file.as_deref(),
        )?;
        ensure!(
            second_token.is_none() || second_token != self.read_token()?,
            "the second token is the same as the first"
        );
        let scopes = parse_scopes(Some(&self.scope.join(" ")));
        let login = match self.mock_issuer {
            Some(address) => {
                let key = self
                    .mock_issuer_key_file
                    .as_deref()
                    .map_or_else(SigningKey::generate, read_key)?;
                Some(Login::Mock(
                    MockIssuer::start(address, key)
                        .await
                        .context("--mock-issuer")?,
                    scopes,
                ))
            }
            None => self
                .build_oauth_settings()?
                .map(|settings| Login::OAuth(Box::new(Settings { scopes, ..settings }))),
        };
        Ok(Credentials {
            login,
            second_token,
            allows_token_in_query: self.allow_token_in_query,
        })
    }

    fn build_oauth_settings(&self) -> Result<Option<Settings>> {
        let proof = match &self.client_key_file {
            Some(path) => ClientCredential::Key(Box::new(read_key(path)?)),
            None => read_secret(
                self.client_secret_env.as_deref(),
                self.client_secret_file.as_deref(),
            )?
            .map_or(ClientCredential::None, ClientCredential::Secret),
        };
        let grant = match (self.login, &self.client_id) {
            (true, _) => Grant::Code(self.login_via.into()),
            (false, Some(_)) => Grant::ClientCredentials,
            (false, None) => return Ok(None),
        };
        ensure!(
            self.login || !matches!(proof, ClientCredential::None),
            "--client-id needs --login, --client-secret-env, --client-secret-file or --client-key-file"
        );
        Ok(Some(Settings {
            identity: self.client_id.clone().map(|id| ClientIdentity {
                id,
                credential: proof,
            }),
            issuer: self.issuer.clone(),
            callback_port: self.callback_port.unwrap_or_default(),
            trusts_origin: true,
            ..Settings::new(grant)
        }))
    }
}

fn print_login_url(url: &Url) {
    anstream::eprintln!("To log in, open this address in a browser:\n{url}");
}

fn open_login_url(url: &Url) {
    print_login_url(url);
    // If no browser is available, the user can open the printed URL.
    run_detached(|| open::that_detached(url.as_str())).ok();
}

fn read_token_from(variable: Option<&str>, file: Option<&Path>) -> Result<Option<String>> {
    let Some(text) = read_secret(variable, file)? else {
        return Ok(None);
    };
    let token = text.strip_prefix("Bearer ").unwrap_or(&text);
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token must consist of printable ASCII characters without spaces"
    );
    Ok(Some(token.to_owned()))
}

fn read_secret(variable: Option<&str>, file: Option<&Path>) -> Result<Option<String>> {
    let (text, source) = match (variable, file) {
        // The message omits `name`, which may be a secret passed by mistake.
        (Some(name), _) => (
            std::env::var(name).ok().context(
                "an option that ends in -env takes the name of a variable, and that one is not set",
            )?,
            name.to_owned(),
        ),
        (None, Some(path)) => (read_text(path)?, path.display().to_string()),
        (None, None) => return Ok(None),
    };
    ensure!(!text.trim().is_empty(), "{source} is empty");
    Ok(Some(text.trim().to_owned()))
}

fn read_key(path: &Path) -> Result<SigningKey> {
    SigningKey::from_pem(&read_text(path)?)
        .with_context(|| format!("cannot use {}", path.display()))
}
