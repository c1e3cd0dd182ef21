//! `mcp-proctor reference server`.

use std::net::SocketAddr;
use std::process::ExitCode;

use crate::protocol::{Revision, Revisions};
use crate::reference::server::faults::{self, Fault};
use crate::reference::server::{Issuer, MCP_PATH, Options, ProtectedServer, QUIRKS, Server};
use crate::report::terminal::print;
use crate::transport::listen;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Serve HTTP instead of stdio on a loopback address, and print the URL. Port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Add the tools, resources and prompts of the SDKs' conformance servers
    #[arg(long)]
    fixtures: bool,
    /// Require tokens, and act as their authorization server, which approves every request
    #[arg(long, requires = "listen")]
    protected: bool,
    /// How many seconds the tokens of --protected last
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 3600,
        requires = "protected"
    )]
    token_lifetime: u64,
    /// Require JWTs from this issuer
    #[arg(
        long,
        value_name = "URL",
        requires = "listen",
        conflicts_with = "protected"
    )]
    issuer: Option<String>,
    /// Support only this revision (repeatable) [default: all]
    #[arg(long, value_name = "DATE")]
    revision: Vec<Revision>,
    /// Break the rule of the check with this id (repeatable)
    #[arg(long, value_name = "NAME")]
    fault: Vec<String>,
    /// Enable an unusual but valid behaviour (repeatable)
    #[arg(long, value_name = "NAME")]
    quirk: Vec<String>,
    /// Print the name of each fault
    #[arg(long)]
    list_faults: bool,
    /// Print the name of each quirk
    #[arg(long, conflicts_with = "list_faults")]
    list_quirks: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.list_faults {
        return print_names(faults::all());
    }
    if args.list_quirks {
        return print_names(QUIRKS.iter());
    }
    let is_protected = args.protected
        || args
            .fault
            .iter()
            .any(|name| ProtectedServer::is_auth_fault(name));
    let local_issuer = is_protected.then_some(Issuer::BuiltIn {
        lifetime: args.token_lifetime,
    });
    let options = Options {
        fixtures: args.fixtures,
        revisions: if args.revision.is_empty() {
            Revisions::ALL
        } else {
            args.revision.into_iter().collect()
        },
        faults: args.fault,
        quirks: args.quirk,
        ..Options::default()
    };
    let server = Server::new(options.clone())?;
    match args.listen {
        None => server.serve_stdio().await,
        Some(address) => {
            let listener = listen::bind(address).await?;
            anstream::println!("http://{}{MCP_PATH}", listener.local_addr()?);
            match args.issuer.map(Issuer::External).or(local_issuer) {
                Some(issuer) => {
                    ProtectedServer::new(options, issuer, &listener)?
                        .serve(listener)
                        .await
                }
                None => server.serve_http(listener).await,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_names(faults: impl Iterator<Item = &'static Fault>) -> anyhow::Result<ExitCode> {
    print(String::from_iter(
        faults.flat_map(|fault| [fault.name, "\n"]),
    ))?;
    Ok(ExitCode::SUCCESS)
}
