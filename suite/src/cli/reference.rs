//! `mcp-proctor reference`.

use std::net::SocketAddr;
use std::process::ExitCode;

use super::{reference_client, reference_server};
use crate::mock::bridge;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    peer: Peer,
}

#[derive(Debug, clap::Subcommand)]
enum Peer {
    /// A small help desk that conforms, until given a fault
    Server(reference_server::Args),
    /// A client that conforms, until given a fault
    Client(reference_client::Args),
    /// The stdio server that a client under test starts; forwards to the run at ADDRESS
    #[command(hide = true)]
    Bridge { address: SocketAddr },
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.peer {
        Peer::Server(args) => reference_server::run(args).await,
        Peer::Client(args) => reference_client::run(args).await,
        Peer::Bridge { address } => Ok(bridge::run_bridge(address).await?.into()),
    }
}
