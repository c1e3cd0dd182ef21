//! A server's entry in the `mcp.json` of Claude Desktop, Claude Code, VS Code or Cursor.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{env_file, parse_url};
use crate::files;
use crate::protocol::json;
use crate::transport::{Launch, Target};
use crate::util::suggest::find_one_edit_away;
use crate::util::text::join_display;
use crate::util::variables::expand_variables;

/// JSON Pointers to the server table of each host. The last is for VS Code's `settings.json`.
const SERVER_TABLES: [&str; 3] = ["/mcpServers", "/servers", "/mcp/servers"];
const HOST_DIRECTORIES: [&str; 2] = [".vscode", ".cursor"];
const KNOWN_KEYS: [&str; 7] = ["command", "args", "env", "envFile", "cwd", "url", "headers"];

/// Hosts add their own keys, so unknown keys are ignored.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    command: Option<String>,
    args: Vec<Value>,
    env: BTreeMap<String, Value>,
    env_file: Option<String>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl")]
    url: Option<String>,
    headers: BTreeMap<String, Value>,
}

/// A named entry of the file.
struct Server<'a> {
    name: &'a str,
    /// Its key under `projects`, or `None` at the top level.
    project: Option<&'a str>,
    entry: &'a Value,
}

/// The directory that the file configures.
struct Workspace(PathBuf);

pub(super) fn read_target(path: &Path, name: Option<&str>) -> Result<Target> {
    let text = files::read_text(path)?;
    parse_config(&text, name, &Workspace::from_config_path(path)?)
        .with_context(|| path.display().to_string())
}

fn parse_config(text: &str, name: Option<&str>, workspace: &Workspace) -> Result<Target> {
    let file: Value = jsonc_parser::parse_to_serde_value(text, &Default::default())?;
    let servers = list_servers(&file);
    ensure!(
        !servers.is_empty(),
        "no server is listed under \"mcpServers\" or \"servers\""
    );
    let server = select_server(&servers, name)?;
    let project = server.project.map(|path| Workspace(path.into()));
    build_target(server.entry, project.as_ref().unwrap_or(workspace))
        .with_context(|| format!("server {:?}", server.format_selector()))
}

/// The servers at the top level of `file`, then those of each of Claude Code's `projects`.
fn list_servers(file: &Value) -> Vec<Server<'_>> {
    let global = SERVER_TABLES
        .iter()
        .filter_map(|pointer| Some((None, file.pointer(pointer)?.as_object()?)));
    let projects = file["projects"].as_object().into_iter().flatten();
    let local = projects.filter_map(|(path, project)| {
        Some((Some(path.as_str()), project["mcpServers"].as_object()?))
    });
    let mut seen = HashSet::new();
    global
        .chain(local)
        .flat_map(|(project, table)| {
            table.iter().map(move |(name, entry)| Server {
                name,
                project,
                entry,
            })
        })
        .filter(|server| seen.insert((server.project, server.name)))
        .collect()
}

/// The one server that `name` selects. Of several that share the name, a project's own server
/// applies inside that project's directory, as it does in Claude Code.
fn select_server<'a>(servers: &'a [Server<'a>], name: Option<&str>) -> Result<&'a Server<'a>> {
    let matches = |server: &&Server<'_>| {
        name.is_none_or(|name| server.name == name || server.format_qualified_name() == name)
    };
    let candidates: Vec<_> = servers.iter().filter(matches).collect();
    let all_selectors = || join_display(servers.iter().map(Server::format_selector), ", ");
    match (candidates.as_slice(), name) {
        ([server], _) => Ok(server),
        (_, None) => bail!("choose a server with --name: {}", all_selectors()),
        ([], Some(name)) => bail!(
            "no server is named {name:?}; there are: {}",
            all_selectors()
        ),
        (_, Some(name)) => {
            let current_directory = std::env::current_dir()?;
            let enclosing = candidates.iter().filter(|server| {
                server
                    .project
                    .is_some_and(|path| current_directory.starts_with(path))
            });
            let innermost = enclosing.max_by_key(|server| server.project.map(str::len));
            innermost.copied().with_context(|| {
                let names = candidates
                    .iter()
                    .map(|server| server.format_qualified_name());
                format!(
                    "several servers are named {name:?}; choose one with --name: {}",
                    join_display(names, ", ")
                )
            })
        }
    }
}

impl Server<'_> {
    /// `NAME@PROJECT`, or `NAME@user` at the top level.
    fn format_qualified_name(&self) -> String {
        format!("{}@{}", self.name, self.project.unwrap_or("user"))
    }

    /// The value of `--name` that messages show for this server.
    fn format_selector(&self) -> String {
        match self.project {
            Some(_) => self.format_qualified_name(),
            None => self.name.to_owned(),
        }
    }
}

fn build_target(raw_entry: &Value, workspace: &Workspace) -> Result<Target> {
    reject_misspellings(raw_entry)?;
    reject_wrong_types(raw_entry)?;
    let entry = Entry::deserialize(raw_entry)?;
    match (&entry.url, &entry.command) {
        (Some(url), _) => Ok(Target::Http {
            url: parse_url(&workspace.expand(url)?).context("\"url\"")?,
            launch: None,
            headers: workspace.expand_all(&entry.headers)?.into_iter().collect(),
        }),
        (None, Some(command)) => build_launch(command, &entry, workspace).map(Target::Stdio),
        (None, None) => bail!("it has neither \"command\" nor \"url\""),
    }
}

fn reject_misspellings(entry: &Value) -> Result<()> {
    for (key, _) in entry.as_object().into_iter().flatten() {
        if let Some(suggestion) = find_one_edit_away(key, KNOWN_KEYS)
            && entry.get(suggestion).is_none()
        {
            bail!("unknown key {key:?}; did you mean {suggestion:?}?");
        }
    }
    Ok(())
}

/// The deserializer's error would not name the key, and might quote a secret.
fn reject_wrong_types(entry: &Value) -> Result<()> {
    ensure!(entry.is_object(), "it should be an object");
    for (key, value) in KNOWN_KEYS
        .iter()
        .filter_map(|&key| Some((key, entry.get(key)?)))
    {
        let (is_valid, expected) = match key {
            "args" => (value.is_array(), "a list"),
            "env" | "headers" => (value.is_object(), "an object"),
            _ => (value.is_string() || value.is_null(), "a string"),
        };
        ensure!(is_valid, "{key:?} should be {expected}");
    }
    Ok(())
}

fn build_launch(command: &str, entry: &Entry, workspace: &Workspace) -> Result<Launch> {
    let resolve_path = |text: &Option<String>| {
        let expanded = text.as_deref().map(|text| workspace.expand(text));
        anyhow::Ok(expanded.transpose()?.map(|path| workspace.0.join(path)))
    };
    let mut env = match resolve_path(&entry.env_file)? {
        Some(path) => env_file::read_variables(&path)?,
        None => Vec::new(),
    };
    env.extend(workspace.expand_all(&entry.env)?);
    let args = entry.args.iter().map(|arg| workspace.expand_value(arg));
    Ok(Launch {
        program: workspace.expand(command)?,
        args: args.collect::<Result<_>>()?,
        env,
        inherit_env: false,
        cwd: resolve_path(&entry.cwd)?.or_else(|| Some(workspace.0.clone())),
    })
}

impl Workspace {
    fn from_config_path(config: &Path) -> Result<Self> {
        let mut directory = std::path::absolute(config)?;
        directory.pop();
        if HOST_DIRECTORIES
            .iter()
            .any(|name| directory.ends_with(name))
        {
            directory.pop();
        }
        Ok(Self(directory))
    }

    fn expand_all(&self, values: &BTreeMap<String, Value>) -> Result<Vec<(String, String)>> {
        let non_null = values.iter().filter(|(_, value)| !value.is_null());
        non_null
            .map(|(name, value)| Ok((name.clone(), self.expand_value(value)?)))
            .collect()
    }

    fn expand_value(&self, value: &Value) -> Result<String> {
        match value {
            Value::String(text) => self.expand(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => bail!("expected a string, got {}", json::format_truncated(value)),
        }
    }

    fn expand(&self, text: &str) -> Result<String> {
        expand_variables(text, |variable| self.resolve_variable(variable))
    }

    fn resolve_variable(&self, variable: &str) -> Result<String> {
        let directory_name = self.0.file_name().unwrap_or_default();
        let name = match variable {
            "workspaceFolder" | "workspaceRoot" => return Ok(self.0.display().to_string()),
            "workspaceFolderBasename" => return Ok(directory_name.display().to_string()),
            "pathSeparator" | "/" => return Ok(std::path::MAIN_SEPARATOR.into()),
            "userHome" => "HOME",
            other => other.strip_prefix("env:").unwrap_or(other),
        };
        if let Some(input) = name.strip_prefix("input:") {
            let name = input
                .to_uppercase()
                .replace(|c: char| !c.is_alphanumeric(), "_");
            return std::env::var(&name).ok().with_context(|| {
                format!("the host would ask for ${{{variable}}}: set {name} in the environment")
            });
        }
        let (name, default) = name
            .split_once(":-")
            .map_or((name, None), |(n, d)| (n, Some(d)));
        (std::env::var(name).ok().or(default.map(str::to_owned)))
            .with_context(|| format!("${{{variable}}} is used, but {name} is not set"))
    }
}
