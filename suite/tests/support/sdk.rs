//! The targets of `suite/targets/targets.json`.

use std::path::Path;

use serde_json::Value;

use super::{PROCTOR, find_free_port};

/// One launch of a target, with its own port and temporary directory.
pub struct Sdk {
    pub command: Vec<String>,
    pub url: Option<String>,
    _scratch: tempfile::TempDir,
}

const TARGETS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/suite/targets");

/// Where `suite/targets/install` put the SDKs.
pub fn get_sdk_directory() -> String {
    std::env::var("MCP_PROCTOR_SDKS").expect("MCP_PROCTOR_SDKS is not set")
}

impl Sdk {
    /// `transport` is `stdio` or `http`.
    pub fn new(name: &str, transport: &str) -> Self {
        let target = load_targets()
            .into_iter()
            .find(|target| target["name"] == name)
            .unwrap();
        let (scratch, port) = (tempfile::tempdir().unwrap(), find_free_port().to_string());
        let examples = Path::new(PROCTOR).with_file_name("examples");
        let expand_placeholders = |arg: &Value| {
            let arg = arg.as_str().unwrap();
            let arg = if arg.contains("{sdks}") {
                arg.replace("{sdks}", &get_sdk_directory())
            } else {
                arg.into()
            };
            arg.replace("{targets}", TARGETS_DIRECTORY)
                .replace("{examples}", examples.to_str().unwrap())
                .replace("{scratch}", scratch.path().to_str().unwrap())
                .replace("{port}", &port)
        };
        Self {
            command: target[transport]
                .as_array()
                .unwrap()
                .iter()
                .map(expand_placeholders)
                .collect(),
            url: target
                .get("url")
                .filter(|_| transport == "http")
                .map(expand_placeholders),
            _scratch: scratch,
        }
    }

    /// Returns `cli_args` followed by the arguments that select this target.
    pub fn build_args(&self, cli_args: &[&str]) -> Vec<String> {
        let url = self.url.iter().flat_map(|url| ["--url", url]);
        let args = cli_args
            .iter()
            .copied()
            .chain(url)
            .chain(["--"])
            .chain(self.command.iter().map(String::as_str));
        args.map(str::to_owned).collect()
    }
}

fn load_targets() -> Vec<Value> {
    let manifest: Value = serde_json::from_str(include_str!("../../targets/targets.json")).unwrap();
    manifest["targets"].as_array().unwrap().clone()
}
