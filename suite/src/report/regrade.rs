//! Findings that a release reports under another check or cause than earlier releases did.
//!
//! A baseline from before that release goes on excusing them. A finding that is dropped, or that
//! only changes its status, needs no entry here.

use super::baseline::Known;
use crate::judge::provenance::parse_release;

struct Regrade {
    /// The first profile whose release uses `new`.
    release: &'static str,
    /// The check id, and the cause unless any cause may have moved.
    old: (&'static str, Option<&'static str>),
    /// The check id and the cause.
    new: (&'static str, &'static str),
}

#[rustfmt::skip]
const REGRADES: &[Regrade] = &[
    Regrade { release: "0.3", old: ("jsonrpc/answers-requests", Some("large progress token")), new: ("jsonrpc/answers-requests", "large id") },
    Regrade { release: "0.3", old: ("jsonrpc/valid-request", Some("large progress token")), new: ("jsonrpc/valid-request", "large id") },
    Regrade { release: "0.3", old: ("progress/token", Some("unknown")), new: ("jsonrpc/reply-id", "changed") },
    Regrade { release: "0.3", old: ("jsonrpc/stays-up", Some("ping")), new: ("jsonrpc/stays-up", "large-integer") },
    Regrade { release: "0.3", old: ("jsonrpc/stays-up", Some("server/discover")), new: ("jsonrpc/stays-up", "large-integer") },
    Regrade { release: "0.3", old: ("lifecycle/ping", Some("refused")), new: ("jsonrpc/valid-request", "large id") },
    Regrade { release: "0.3", old: ("discover/implemented", None), new: ("jsonrpc/valid-request", "large id") },
];

/// The entries that stand for `entry` today, if `release` (a version or a profile name) wrote it.
pub(super) fn translate_entry(entry: &Known, release: Option<&str>) -> Vec<Known> {
    let applies = |regrade: &&Regrade| {
        let (id, cause) = regrade.old;
        entry.id == id
            && (cause.zip(entry.cause.as_deref())).is_none_or(|(old, own)| old == own)
            && parse_release(release) < parse_release(Some(regrade.release))
    };
    let translate = |regrade: &Regrade| Known {
        id: regrade.new.0.to_owned(),
        cause: Some(regrade.new.1.to_owned()),
        ..entry.clone()
    };
    REGRADES.iter().filter(applies).map(translate).collect()
}
