//! Builds, from the current command line, a command that reproduces a single finding.

use clap::CommandFactory;
use url::Url;

use super::REPORT_OPTIONS;
use crate::judge::find_check;
use crate::model::CheckResult;
use crate::transcript::{Redactor, is_credential_name};

/// The options that a rerun replaces, or that only concern this run's verdict.
const OMITTED_OPTIONS: [&str; 14] = [
    "badge",
    "baseline",
    "only",
    "output",
    "profile",
    "revision",
    "shard",
    "sign",
    "skip",
    "summary",
    "transcript",
    "update",
    "update-baseline",
    "verbose",
];

/// The options of `fuzz` that `replay` does not accept.
const SEARCH_OPTIONS: [&str; 4] = ["--cases", "--duration", "--out", "--seed"];

/// A shell-quoted command line in which each secret is replaced by a variable.
#[derive(Debug)]
pub(super) struct Invocation {
    /// The arguments before `--`.
    cli_args: Vec<String>,
    /// The `--` and the arguments after it.
    target_args: Vec<String>,
    accepts_only: bool,
    accepts_revision: bool,
}

/// A secret, and the shell variable that replaces it.
struct Secret {
    variable: String,
    value: String,
}

impl Invocation {
    pub(super) fn current() -> Self {
        let arguments = std::env::args_os().skip(1);
        let arguments: Vec<_> = arguments
            .map(|argument| argument.to_string_lossy().into_owned())
            .collect();
        let separator_index = arguments.iter().position(|argument| argument == "--");
        let (cli_args, target_args) =
            arguments.split_at(separator_index.unwrap_or(arguments.len()));
        let mut root = crate::cli::Command::command();
        root.build();
        let (cli_args, command) = strip_omitted_options(cli_args, &root);
        let secrets = find_secrets(&arguments);
        let quote_all = |arguments: &[String]| {
            arguments
                .iter()
                .map(|argument| quote_argument(argument, &secrets))
                .collect()
        };
        Self {
            cli_args: quote_all(&cli_args),
            target_args: quote_all(target_args),
            accepts_only: find_option(command, "--only").is_some(),
            accepts_revision: find_option(command, "--revision").is_some(),
        }
    }

    /// Returns `None` for `record`, whose traffic only the host can reproduce, and for `merge`,
    /// which runs nothing.
    pub(super) fn build_rerun_command(&self, result: &CheckResult) -> Option<String> {
        if matches!(self.cli_args.first()?.as_str(), "record" | "merge") {
            return None;
        }
        if let (Some(vector), [command, _role, rest @ ..]) =
            (&result.vector, self.cli_args.as_slice())
            && command == "fuzz"
        {
            return Some(self.build_replay_command(vector, rest, result));
        }
        let mut arguments = vec!["mcp-proctor"];
        arguments.extend(self.cli_args.iter().map(String::as_str));
        if let Some(check) =
            find_check(&result.id).filter(|_| self.accepts_only && !result.needs_whole_run)
        {
            arguments.extend(["--only", check.id]);
        }
        if self.accepts_revision {
            arguments.extend(["--revision", result.revision.date()]);
        }
        arguments.extend(self.target_args.iter().map(String::as_str));
        Some(arguments.join(" "))
    }

    /// A fuzzing finding is reproduced by replaying its vector.
    fn build_replay_command(
        &self,
        vector: &str,
        options: &[String],
        result: &CheckResult,
    ) -> String {
        let mut arguments = vec!["mcp-proctor replay".to_owned(), quote_argument(vector, &[])];
        let mut options = options.iter();
        while let Some(argument) = options.next() {
            match SEARCH_OPTIONS
                .iter()
                .find(|name| argument.trim_start_matches('\'').starts_with(**name))
            {
                Some(name) if argument == name => drop(options.next()),
                Some(_) => {}
                None => arguments.push(argument.clone()),
            }
        }
        arguments.push(format!("--revision {}", result.revision));
        arguments.extend(self.target_args.iter().cloned());
        arguments.join(" ")
    }
}

/// Returns the arguments that a rerun retains, and the subcommand that they select.
fn strip_omitted_options<'a>(
    arguments: &[String],
    mut command: &'a clap::Command,
) -> (Vec<String>, &'a clap::Command) {
    let mut kept = Vec::new();
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let Some(definition) = find_option(command, argument) else {
            command = command.find_subcommand(argument).unwrap_or(command);
            // A finding of `certify server` is reproduced with `server`.
            kept.extend((command.get_name() != "certify").then(|| argument.clone()));
            continue;
        };
        let has_next = definition.get_action().takes_values() && !argument.contains('=');
        let value = has_next.then(|| arguments.next()).flatten();
        if !definition
            .get_long()
            .is_some_and(|name| OMITTED_OPTIONS.contains(&name) || REPORT_OPTIONS.contains(&name))
        {
            kept.push(argument.clone());
            kept.extend(value.cloned());
        }
    }
    (kept, command)
}

fn find_option<'a>(command: &'a clap::Command, argument: &str) -> Option<&'a clap::Arg> {
    let name = argument.split('=').next()?.strip_prefix('-')?;
    command
        .get_arguments()
        .find(|option| match name.strip_prefix('-') {
            Some(long) => option.get_long() == Some(long),
            None => option
                .get_short()
                .is_some_and(|short| name.chars().eq([short])),
        })
}

/// Sorted longest first, so that a secret contained in another does not split it.
fn find_secrets(arguments: &[String]) -> Vec<Secret> {
    let mut secrets = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let next = arguments.get(index + 1).map_or("", String::as_str);
        let (name, value) = match argument.split_once('=') {
            Some(pair) => pair,
            None if argument.starts_with('-') && !next.starts_with('-') => {
                (argument.as_str(), next)
            }
            None => ("", ""),
        };
        let named = match name {
            "--header" | "-H" => value.split_once(':'),
            "--env" | "-e" => value.split_once('='),
            _ if is_credential_name(name) && !name.contains('/') => Some((name, value)),
            _ => None,
        };
        secrets.extend(named.map(|(name, value)| Secret::new(name, value.trim())));
        secrets.extend(
            [argument.as_str(), value]
                .into_iter()
                .flat_map(find_url_secrets),
        );
    }
    secrets.retain(Secret::should_redact);
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    secrets
}

fn find_url_secrets(argument: &str) -> Vec<Secret> {
    if !Url::parse(argument).is_ok_and(|url| url.has_host()) {
        return Vec::new();
    }
    // Splits the raw argument, because URL parsing changes the escaping of its parts.
    let (address, query) = argument.split_once('?').unwrap_or((argument, ""));
    let authority = address.split('/').nth(2).unwrap_or_default();
    let user = authority
        .rsplit_once('@')
        .map(|(user, _)| ("url_user", user));
    let pairs = query
        .split('&')
        .map(|pair| pair.split_once('=').unwrap_or(("url_query", pair)));
    pairs
        .chain(user)
        .map(|(name, value)| Secret::new(name, value))
        .collect()
}

impl Secret {
    fn new(name: &str, value: &str) -> Self {
        let name = name.trim_start_matches(|first: char| !first.is_ascii_alphabetic());
        let variable = name.replace(|other: char| !other.is_ascii_alphanumeric(), "_");
        Self {
            variable: variable.to_uppercase(),
            value: value.to_owned(),
        }
    }

    fn should_redact(&self) -> bool {
        let mut redactor = Redactor::default();
        redactor.add_secret(&self.value);
        redactor.redact_text(&self.value) != self.value
    }
}

fn quote_argument(argument: &str, secrets: &[Secret]) -> String {
    let secret_match = secrets
        .iter()
        .find_map(|secret| Some((secret, argument.split_once(&secret.value)?)));
    let Some((secret, (before, after))) = secret_match else {
        // Only NUL cannot be quoted, and no argument contains one.
        return shlex::try_quote(argument).unwrap_or_default().into_owned();
    };
    let [before, after] = [before, after].map(|part| match part {
        "" => String::new(),
        _ => quote_argument(part, secrets),
    });
    // `:?` stops the shell if the variable is not set.
    format!("{before}\"${{{}:?}}\"{after}", secret.variable)
}
