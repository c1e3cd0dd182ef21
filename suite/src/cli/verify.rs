//! `mcp-proctor verify`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::report::Verdict;
use crate::report::certificate::{Certificate, signature};
use crate::report::profile::Profile;
use crate::report::terminal::{print, verdict_style};
use crate::util::text::{escape_control_characters, format_count, join_display};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 0 only if the certificate holds and says \"certified\".")]
pub(super) struct Args {
    /// The certificate
    file: PathBuf,
    /// Require a signature by this minisign public key, given as a file or as its text
    #[arg(long, value_name = "KEY")]
    key: Option<String>,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let key = args
        .key
        .as_deref()
        .map(signature::load_public_key)
        .transpose()?;
    let certificate = Certificate::read(&args.file)?;
    let mut statement = certificate.statement()?;
    let profile = Profile::from_name(&statement.profile)?;
    let (judged, drift) = match certificate.verify(profile, key.as_ref()) {
        Ok(verified) => verified,
        Err(reason) => {
            let (style, reason) = (
                verdict_style(Verdict::Failed),
                escape_control_characters(&format!("{reason:#}")),
            );
            print(format_args!("{style}Rejected{style:#}: {reason}\n"))?;
            return Ok(Verdict::Failed.exit_code().into());
        }
    };
    // The headline shows the results of the evidence, not those that are stated.
    let issued_verdict = std::mem::replace(&mut statement.assessment, judged).verdict;
    let evidence = match drift.len() {
        0 => "The digests match, and the evidence gives these verdicts. ".to_owned(),
        count => format!(
            "The digests match. These are the results that the evidence gives today. It was issued as {issued_verdict}, by a release that differs on {}:\n{}",
            format_count(count, "result"),
            join_display(
                drift
                    .iter()
                    .map(|entry| format!("  {}\n", escape_control_characters(&entry.to_string()))),
                ""
            )
        ),
    };
    let origin = match (key, certificate.is_signed()) {
        (Some(_), _) => "It was signed with this key.",
        (None, true) => "Its signature was not checked: give the issuer's --key.",
        (None, false) => "It is not signed, so nothing shows who made it.",
    };
    print(format_args!("{statement}\n{evidence}{origin}\n"))?;
    Ok(Verdict::from(issued_verdict).exit_code().into())
}
