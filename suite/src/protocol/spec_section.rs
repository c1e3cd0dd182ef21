//! Specification sections that have a different path in older revisions.

use super::{Revision, Revisions};

const FIRST_REVISION: Revisions = Revisions::only(Revision::Nov2024);
const FIRST_TWO_REVISIONS: Revisions = Revisions::until(Revision::Mar2025);

/// Each entry holds a set of revisions, a section that they lack, and its equivalent in them.
#[rustfmt::skip]
const MOVED_SECTIONS: &[(Revisions, &str, &str)] = &[
    (FIRST_REVISION, "basic/index#messages", "basic/messages"),
    (FIRST_REVISION, "basic/index#requests", "basic/messages#requests"),
    (FIRST_REVISION, "basic/index#responses", "basic/messages#responses"),
    (FIRST_REVISION, "basic/index#notifications", "basic/messages#notifications"),
    (FIRST_REVISION, "basic/transports#backwards-compatibility", "basic/transports#http-with-sse"),
    (FIRST_TWO_REVISIONS, "server/resources#custom-uri-schemes", "server/resources#resource"),
    (Revisions::until(Revision::Jun2025), "schema", "basic/index#schema"),
];

impl Revision {
    /// Returns this revision's equivalent of `section`, a `page#anchor` path of later revisions.
    pub fn place(self, section: &'static str) -> &'static str {
        let moved = MOVED_SECTIONS
            .iter()
            .find(|&&(revisions, missing_section, _)| {
                self.has(revisions) && missing_section == section
            });
        moved.map_or(section, |&(.., replacement)| replacement)
    }
}
