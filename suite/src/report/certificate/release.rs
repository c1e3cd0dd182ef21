//! What a certificate of another release may state that this release would not.

use anyhow::{Context, Result, ensure};

/// The earlier releases, which may have issued a certificate.
const EARLIER_RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

/// Checks that an earlier release may have passed on evidence for which this one gives no verdict.
pub(super) const NARROWED_CHECKS: [&str; 9] = [
    "client/old-transport",
    "client/resume",
    "elicitation/validates-answer",
    "http/origin",
    "http/stateless-only",
    "input/asks-again",
    "jsonrpc/invalid-params",
    "resources/not-found",
    "tools/argument-errors",
];

/// Fails unless `tool` is the version of a release that has the profile named `profile`.
pub(super) fn check_issuer(tool: &str, profile: &str) -> Result<()> {
    let version = parse_version(tool).filter(|version| {
        version.len() == 3
            && (EARLIER_RELEASES.contains(&tool)
                || Some(version) >= parse_version(env!("CARGO_PKG_VERSION")).as_ref())
    });
    let version = version
        .with_context(|| format!("its `tool` is {tool:?}, which is no release of mcp-proctor"))?;
    ensure!(
        parse_version(profile).is_some_and(|profile| profile < version),
        "mcp-proctor {tool} has no profile {profile}"
    );
    Ok(())
}

fn parse_version(text: &str) -> Option<Vec<u32>> {
    text.split('.').map(|number| number.parse().ok()).collect()
}
