//! Re-exports for the binary, the tests and the fuzz targets. This is not part of the public API,
//! and may change in any release.
//!
//! `internal::a::b` mirrors `crate::a::b`.

/// Declares a public module with the `pub` items of each listed module.
macro_rules! reexport_modules {
    ($parent:ident: $($module:ident),+) => {
        $(pub mod $module { pub use crate::$parent::$module::*; })+
    };
    ($($module:ident),+) => {
        $(pub mod $module { pub use crate::$module::*; })+
    };
}

reexport_modules!(ledger, tracking, transcript, util, vector);
#[cfg(feature = "harness")]
reexport_modules!(cli, engine, files, oauth);

pub mod generate {
    pub use crate::generate::*;
    reexport_modules!(generate: shrink);

    pub mod messages {
        pub use crate::generate::messages::generator::MessageGenerator;
        pub use crate::generate::messages::{ClientMessage, ServerMessage};
    }
}

pub mod judge {
    pub use crate::judge::check::{Check, Level};
    pub use crate::judge::dispatch::Judge;
    pub use crate::judge::registry::*;
    pub use crate::model::*;
    reexport_modules!(judge: mask, pattern, provenance, rules);
}

pub mod protocol {
    pub use crate::protocol::peer::Role;
    pub use crate::protocol::*;
    reexport_modules!(protocol: code, header, json, jsonrpc, lines, meta, method, oauth, sse, task, uri_template);

    pub mod http {
        pub use crate::protocol::http::*;
        pub use crate::protocol::media_type::{EVENT_STREAM, JSON};
    }

    pub mod schema {
        pub use crate::protocol::schema::messages::*;
        pub use crate::protocol::schema::violation::MAX_VIOLATIONS;
        pub use crate::protocol::schema::{PeerSchema, SchemaProblem, Violation};
    }
}

#[cfg(feature = "harness")]
pub mod reference {
    reexport_modules!(reference: client);

    pub mod server {
        pub use crate::reference::server::quirks::QUIRKS;
        pub use crate::reference::server::{Endpoints, Options, Replies, Server};

        pub mod faults {
            pub use crate::reference::server::faults::*;
        }
    }
}

#[cfg(feature = "harness")]
pub mod report {
    pub use crate::report::score::*;
    reexport_modules!(report: catalogue, certificate, coverage, html, junit, markdown, merge, profile, sarif, terminal);

    pub mod baseline {
        pub use crate::report::baseline::file::*;
    }
}

#[cfg(feature = "harness")]
pub mod run {
    reexport_modules!(run: client, project, server);

    pub mod snapshot {
        pub use crate::run::snapshot::{Items, Section, Surface};

        pub mod change {
            pub use crate::run::snapshot::change::*;
        }
    }
}

#[cfg(feature = "harness")]
pub mod transport {
    pub use crate::transport::connector::Connector;
    pub use crate::transport::filter::*;
    pub use crate::transport::http::fetch;
    pub use crate::transport::link::Link;
    pub use crate::transport::{Launch, Target};

    pub mod listen {
        pub use crate::transport::listen::server::*;
    }
}
