//! Check definitions and the `checks!` macro.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::{Revision, Revisions, Role, Transport};

/// One requirement that the judge gives a verdict on. `id` is also the name of the fault that
/// triggers it.
#[derive(Debug)]
pub struct Check {
    pub id: &'static str,
    pub role: Role,
    pub level: Level,
    /// The requirement, in one sentence.
    pub summary: &'static str,
    pub revisions: Revisions,
    pub transports: &'static [Transport],
    /// The reason that is reported if no traffic exercised the check.
    pub skip_reason: &'static str,
    spec: &'static str,
    handshake_spec: Option<&'static str>,
}

/// The worst verdict that a check gives: `fail` for a MUST, `warn` for a SHOULD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    Must,
    Should,
}

/// Declares a module's checks as statics, and lists them all as its `CHECKS`.
macro_rules! checks {
    ($($name:ident = $check:expr;)*) => {
        $(
            #[allow(unreachable_pub, reason = "only some modules export their checks")]
            pub static $name: $crate::judge::Check = $check;
        )*
        pub(crate) static CHECKS: &[&$crate::judge::Check] = &[$(&$name),*];
    };
}
pub(crate) use checks;

impl Check {
    /// `spec` is `page#anchor` or an absolute URL.
    pub const fn server(
        id: &'static str,
        level: Level,
        spec: &'static str,
        summary: &'static str,
    ) -> Self {
        Self {
            id,
            role: Role::Server,
            level,
            summary,
            revisions: Revisions::ALL,
            transports: &Transport::ALL,
            skip_reason: "the situation did not arise",
            spec,
            handshake_spec: None,
        }
    }

    pub const fn client(
        id: &'static str,
        level: Level,
        spec: &'static str,
        summary: &'static str,
    ) -> Self {
        Self {
            role: Role::Client,
            ..Self::server(id, level, spec, summary)
        }
    }

    pub const fn with_revisions(self, revisions: Revisions) -> Self {
        Self { revisions, ..self }
    }

    pub const fn with_transports(self, transports: &'static [Transport]) -> Self {
        Self { transports, ..self }
    }

    pub const fn with_skip_reason(self, reason: &'static str) -> Self {
        Self {
            skip_reason: reason,
            ..self
        }
    }

    /// Sets the section that states the requirement in the handshake revisions, if it differs from
    /// `spec`.
    pub const fn with_handshake_spec(self, spec: &'static str) -> Self {
        Self {
            handshake_spec: Some(spec),
            ..self
        }
    }

    pub fn applies_to(&self, revision: Revision, transport: Transport) -> bool {
        revision.has(self.revisions) && self.transports.contains(&transport)
    }

    /// The section that states the requirement in `revision`, as `page#anchor` or an absolute URL.
    pub fn spec_section(&self, revision: Revision) -> &'static str {
        let section = self.handshake_spec.filter(|_| !revision.is_stateless());
        revision.place(section.unwrap_or(self.spec))
    }

    pub fn spec_url(&self, revision: Revision) -> String {
        revision.link(self.spec_section(revision))
    }
}
