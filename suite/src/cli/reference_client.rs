//! `mcp-proctor reference client`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::Value;

use super::target::parse_url;
use crate::protocol::http::Headers;
use crate::protocol::{Era, Revision};
use crate::reference::client::{self, Fault, Options};
use crate::report::terminal;
use crate::transport::{Launch, Target};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Break the protocol in one way: the id of a check, perhaps with `:variant`
    #[arg(long, value_name = "NAME", value_parser = parse_fault)]
    fault: Option<&'static Fault>,

    /// Print the names of the faults
    #[arg(long, exclusive = true)]
    list_faults: bool,

    /// The conformance scenario to run [default: list everything, and use all that is listed]
    #[arg(long, value_name = "NAME", env = "MCP_CONFORMANCE_SCENARIO")]
    scenario: Option<String>,

    /// The scenario's data
    #[arg(
        long,
        value_name = "JSON",
        env = "MCP_CONFORMANCE_CONTEXT",
        hide_env_values = true
    )]
    context: Option<String>,

    /// The revision to try first
    #[arg(long, value_name = "DATE", env = "MCP_CONFORMANCE_PROTOCOL_VERSION")]
    #[arg(default_value_t = Era::Stateless.newest())]
    revision: Revision,

    /// The server's URL, or its command
    #[arg(value_name = "SERVER", required = true, trailing_var_arg = true)]
    server: Vec<String>,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    if args.list_faults {
        let names: String = client::all_faults()
            .map(|fault| format!("{}\n", fault.name))
            .collect();
        terminal::print(&names)?;
        return Ok(ExitCode::SUCCESS);
    }
    let context = args
        .context
        .as_deref()
        .map_or(Ok(Value::Null), serde_json::from_str);
    let options = Options {
        server: parse_target(&args.server)?,
        scenario: args.scenario,
        context: context.context("the context is not JSON")?,
        revision: args.revision,
        fault: args.fault.unwrap_or(&Fault::NONE),
    };
    Ok(match client::run(&options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            anstream::eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    })
}

fn parse_target(arguments: &[String]) -> Result<Target> {
    let launch = Launch::from_command(arguments).context("name a server")?;
    Ok(match parse_url(&launch.program) {
        Ok(url) => Target::Http {
            url,
            launch: None,
            headers: Headers::default(),
        },
        Err(_) => Target::Stdio(Launch {
            inherit_env: true,
            ..launch
        }),
    })
}

fn parse_fault(name: &str) -> Result<&'static Fault> {
    let found = client::all_faults().find(|fault| fault.name == name);
    found.context("no such fault; --list-faults names them")
}
