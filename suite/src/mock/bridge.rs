//! The process that a client starts as its server. It forwards its standard streams to the run.
//!
//! Both sides exchange one JSON value per line over a loopback socket. The bridge exits when the
//! socket closes.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::protocol::Payload;
use crate::transport::process::{handle_interrupts, wait_for_interrupt};

/// stdin is read on another thread, so an EOF that preceded a signal may be detected after it.
const STDIN_GRACE_PERIOD: Duration = Duration::from_millis(100);

/// From the bridge to the run.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum BridgeEvent {
    Stdin(Payload),
    Eof,
    Signal,
}

/// From the run to the bridge.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum BridgeCommand {
    Stdout(Payload),
    Stderr(Payload),
    Exit(u8),
}

/// Returns the exit code.
pub(crate) async fn run_bridge(address: SocketAddr) -> Result<u8> {
    handle_interrupts();
    leave_process_group();
    let socket = TcpStream::connect(address)
        .await
        .context("the run that this server belongs to has ended")?;
    socket.set_nodelay(true)?;
    let (from_run, to_run) = socket.into_split();
    tokio::select! {
        code = forward_output(BufReader::new(from_run)) => Ok(code),
        never = forward_input(to_run) => match never {},
    }
}

/// Writes an executable that starts a bridge, so that the server command needs no arguments.
pub(crate) fn write_launcher_script(directory: &Path, address: SocketAddr) -> Result<PathBuf> {
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let (name, text) = match cfg!(windows) {
        true => (
            "server.cmd",
            format!("@\"{program}\" reference bridge {address}\r\n"),
        ),
        false => (
            "server",
            format!(
                "#!/bin/sh\nexec {} reference bridge '{address}'\n",
                shlex::try_quote(&program)?
            ),
        ),
    };
    let path = directory.join(name);
    std::fs::write(&path, text)?;
    #[cfg(unix)]
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(path)
}

/// Ignores write errors: a closed peer is detected on the next read.
pub(crate) async fn send_json_line(socket: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) {
    let line = serde_json::to_string(value).unwrap_or_default() + "\n";
    socket.write_all(line.as_bytes()).await.ok();
}

pub(crate) async fn receive_json_line<T: DeserializeOwned>(
    socket: &mut (impl AsyncBufRead + Unpin),
) -> Option<T> {
    let mut line = String::new();
    socket.read_line(&mut line).await.ok()?;
    serde_json::from_str(&line).ok()
}

async fn forward_output(mut socket: impl AsyncBufRead + Unpin) -> u8 {
    async fn write_and_flush(mut pipe: impl AsyncWrite + Unpin, bytes: &[u8]) {
        // A client may close these pipes at any time.
        pipe.write_all(bytes).await.and(pipe.flush().await).ok();
    }
    loop {
        match receive_json_line(&mut socket).await {
            Some(BridgeCommand::Stdout(bytes)) => {
                write_and_flush(tokio::io::stdout(), &bytes).await
            }
            Some(BridgeCommand::Stderr(bytes)) => {
                write_and_flush(tokio::io::stderr(), &bytes).await
            }
            Some(BridgeCommand::Exit(code)) => return code,
            None => return 0,
        }
    }
}

async fn forward_input(mut socket: impl AsyncWrite + Unpin) -> std::convert::Infallible {
    let mut input = Box::pin(async {
        let (mut stdin, mut chunk) = (tokio::io::stdin(), vec![0; 64 << 10]);
        while let Ok(length @ 1..) = stdin.read(&mut chunk).await {
            send_json_line(
                &mut socket,
                &BridgeEvent::Stdin(chunk[..length].to_vec().into()),
            )
            .await;
        }
        send_json_line(&mut socket, &BridgeEvent::Eof).await;
    });
    tokio::select! {
        () = &mut input => wait_for_interrupt().await,
        () = wait_for_interrupt() => drop(timeout(STDIN_GRACE_PERIOD, &mut input).await),
    }
    drop(input);
    send_json_line(&mut socket, &BridgeEvent::Signal).await;
    std::future::pending().await
}

/// The run kills the client's process group when the client exits, and must be able to detect
/// whether the bridge was left running.
fn leave_process_group() {
    #[cfg(unix)]
    {
        use nix::unistd::{Pid, setpgid};
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).ok();
    }
}
