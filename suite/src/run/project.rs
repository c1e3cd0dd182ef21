//! The project file, `mcp-proctor.toml`: named targets, with the options of the command line.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::files;
use crate::util::format_version::{FormatHeader, check_format};
use crate::util::variables::expand_variables;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Project {
    pub format: u32,
    /// Options for every target whose command has them, by their long names.
    #[serde(default)]
    pub options: BTreeMap<String, Setting>,
    #[serde(default)]
    pub targets: BTreeMap<String, Target>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Target {
    /// The command of mcp-proctor, such as `client` or `fuzz server`.
    #[serde(default = "default_subcommand")]
    pub run: String,
    /// The program to test, and its arguments.
    #[serde(default)]
    pub command: Vec<String>,
    /// Options by their long names. They replace those of `options`.
    #[serde(flatten)]
    pub options: BTreeMap<String, Setting>,
}

/// In text, `{name}` is the target's name and `${NAME}` an environment variable.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected true, false, a number, a date, text in quotes, or a list of these"
)]
pub enum Setting {
    Flag(bool),
    Number(serde_json::Number),
    Text(String),
    #[schemars(skip)]
    Date(toml::value::Datetime),
    Repeated(Vec<Self>),
}

impl Project {
    pub const FORMAT: u32 = 1;

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text(path)?)
            .with_context(|| format!("cannot use {} as a project file", path.display()))
    }

    /// Builds the command line of `target`. `accepts_option` returns whether its command has a
    /// given shared option.
    pub fn build_arguments(
        &self,
        name: &str,
        target: &Target,
        overrides: &[String],
        accepts_option: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let shared = self
            .options
            .iter()
            .filter(|(option, _)| accepts_option(option));
        let options: BTreeMap<_, _> = shared.chain(&target.options).collect();
        let mut arguments: Vec<_> = target.run.split_whitespace().map(str::to_owned).collect();
        for (option, setting) in options {
            let flag = format!("--{option}");
            if !overrides
                .iter()
                .any(|argument| argument.split('=').next() == Some(&flag))
            {
                arguments.extend(setting.to_arguments(&flag));
            }
        }
        arguments.extend_from_slice(overrides);
        if !target.command.is_empty() {
            arguments.push("--".to_owned());
            arguments.extend_from_slice(&target.command);
        }
        arguments
            .iter()
            .map(|argument| expand_environment_variables(&argument.replace("{name}", name)))
            .collect()
    }

    fn parse(text: &str) -> Result<Self> {
        check_format(toml::from_str::<FormatHeader>(text)?.format, Self::FORMAT)?;
        Ok(toml::from_str(text)?)
    }
}

impl Setting {
    fn to_arguments(&self, flag: &str) -> Vec<String> {
        match self {
            Self::Flag(true) => vec![flag.to_owned()],
            Self::Flag(false) => Vec::new(),
            Self::Number(number) => vec![format!("{flag}={number}")],
            Self::Text(text) => vec![format!("{flag}={text}")],
            Self::Date(date) => vec![format!("{flag}={date}")],
            Self::Repeated(settings) => settings
                .iter()
                .flat_map(|setting| setting.to_arguments(flag))
                .collect(),
        }
    }
}

fn default_subcommand() -> String {
    "server".to_owned()
}

fn expand_environment_variables(argument: &str) -> Result<String> {
    expand_variables(argument, |name| {
        std::env::var(name).with_context(|| format!("cannot expand ${{{name}}}"))
    })
}
