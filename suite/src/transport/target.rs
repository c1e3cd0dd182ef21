//! The target under test: a command or a URL.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{inherited_secrets, read_variables};
use crate::protocol::http::Headers;
pub(crate) use crate::protocol::http::is_loopback;
use crate::transcript::{is_configuration, is_credential_name};

/// A server under test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A command that serves on standard input and output.
    Stdio(Launch),
    /// An HTTP endpoint.
    Http {
        /// The URL of the endpoint.
        url: Url,
        /// The command that serves the URL, if the harness launches it.
        launch: Option<Launch>,
        /// Headers to add to every request.
        headers: Headers,
    },
}

/// A command with its environment and working directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// The name or path of the executable.
    pub program: String,
    /// The arguments, without the program.
    pub args: Vec<String>,
    /// Environment variables to set, as names and values.
    pub env: Vec<(String, String)>,
    /// Inherits the whole environment, instead of the minimal one that hosts provide.
    pub inherit_env: bool,
    /// The working directory, or `None` for the current one.
    pub cwd: Option<PathBuf>,
}

impl Target {
    /// The command that starts the server, if there is one.
    pub fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Stdio(launch) => Some(launch),
            Self::Http { launch, .. } => launch.as_ref(),
        }
    }

    /// The user-supplied secrets to redact, for `Redactor::add`.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = self.launch().map(Launch::secrets).unwrap_or_default();
        if let Self::Http { url, headers, .. } = self {
            secrets.extend(select_secrets(&headers.0));
            secrets.extend(url_secrets(url));
        }
        secrets
    }
}

impl Launch {
    /// `None` for an empty command line.
    pub fn from_command(command: &[String]) -> Option<Self> {
        let (program, args) = command.split_first()?;
        Some(Self {
            program: program.clone(),
            args: args.to_vec(),
            ..Self::default()
        })
    }

    /// The variables that the user passes to it. A later one overrides an earlier one.
    pub fn list_variables(&self) -> impl Iterator<Item = (String, String)> {
        let inherited = self.inherit_env.then(read_variables);
        inherited.into_iter().flatten().chain(self.env.clone())
    }

    /// The values of its variables, except ordinary settings, and what its arguments plainly pass as credentials.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = select_secrets(&self.env);
        if self.inherit_env {
            secrets.extend(inherited_secrets(&self.to_string()));
        }
        let mut option = "";
        for argument in &self.args {
            let (name, value) = match argument.split_once('=') {
                Some(pair) if option.is_empty() || option == "-e" || argument.starts_with('-') => {
                    pair
                }
                _ => (option, argument.as_str()),
            };
            if let Some((_, value)) = value.split_once(':').filter(|_| name == "--header") {
                secrets.push(value.to_owned());
            } else if is_credential_name(name) && !value.starts_with('-') {
                secrets.push(value.to_owned());
            }
            let url = Url::parse(argument).or_else(|_| Url::parse(value));
            secrets.extend(url.iter().flat_map(url_secrets));
            let takes_value = argument.starts_with('-') && !argument.contains('=');
            option = if takes_value { argument } else { "" };
        }
        secrets
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdio(launch) => launch.fmt(f),
            Self::Http { url, .. } => url.fmt(f),
        }
    }
}

/// As it would be typed into a shell.
impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = std::iter::once(&self.program).chain(&self.args);
        let quoter = shlex::Quoter::new().allow_nul(true);
        f.write_str(&quoter.join(words.map(String::as_str)).unwrap_or_default())
    }
}

fn url_secrets(url: &Url) -> Vec<String> {
    let user = percent_decode_str(url.password().unwrap_or(url.username())).decode_utf8_lossy();
    let pairs: Vec<_> = url.query_pairs().into_owned().collect();
    [select_secrets(&pairs), vec![user.into_owned()]].concat()
}

/// The values of the name-value `pairs` that are not ordinary settings.
fn select_secrets(pairs: &[(String, String)]) -> Vec<String> {
    let secrets = pairs
        .iter()
        .filter(|(name, value)| !is_configuration(name, value));
    secrets.map(|(_, value)| value.clone()).collect()
}
