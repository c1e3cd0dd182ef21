//! Properties of a message that make it invalid or leave the receiver's behavior unspecified.

use serde_json::Value;

use super::TrackedMessage;
use crate::protocol::header::Mismatch;
use crate::protocol::json::{self, ParseError};
use crate::protocol::jsonrpc::{EnvelopeDefect, Kind};
use crate::protocol::meta;
use crate::protocol::schema::Violation;

/// The largest magnitude up to which an IEEE 754 double distinguishes all integers.
const MAX_SAFE_INTEGER: u128 = (1 << 53) - 1;

/// A call with exactly one defect requires the response specified for that defect. With several,
/// the receiver may detect any of them first, so no particular response is required.
#[derive(Clone, Debug)]
pub enum Defect {
    Unparsable(ParseError),
    Envelope(EnvelopeDefect),
    /// Legal, but parser-dependent: very deep or long, or with a duplicate key.
    ParserDependent,
    /// Legal, but its id or progress token is an integer outside the range that RFC 8259, section 6,
    /// calls interoperable.
    LargeInteger,
    /// In a batch, in a revision that has none.
    Batched,
    EmptyBatch,
    /// Its id is that of a pending request or, in a session, of a recent one.
    ReusedId,
    /// The sender may not use this method in this revision.
    UnknownMethod,
    /// It needs a capability, at this JSON Pointer, that was not declared.
    Undeclared(&'static str),
    /// Violates the revision's schema. Pointers are relative to the message.
    Schema(Vec<Violation>),
    /// A stateless request lacks this `_meta` key.
    MissingMeta(&'static str),
    UnsupportedVersion,
    /// Belongs to an era that the receiver may not support, or may have switched away from.
    OtherEra,
    BeforeInitialize,
    SecondInitialize,
    UnknownTool,
    /// Violates the tool's `inputSchema`. The pointer is relative to the arguments.
    BadArguments {
        violation: Violation,
        /// Type coercion, such as `"42"` to 42, would make the arguments valid.
        coercible: bool,
    },
    UnknownPrompt,
    MissingPromptArgument(String),
    UnknownResource,
    UnknownCursor,
    /// A `requestState` that the server never issued.
    ForgedState,
    /// Refers to an item that was not listed but may exist, or could not be validated.
    Unverified,
    Http(HttpDefect),
}

/// A defect of an HTTP request that is independent of the validity of its body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HttpDefect {
    /// `OriginRule` or `Host` names a host under `.invalid`, which no server should trust.
    ForeignOrigin,
    ForeignHost,
    /// `Accept` does not list what the transport asks for.
    Accept,
    ContentType,
    /// A stateless request's header does not mirror its body.
    HeaderMismatch(Mismatch),
    /// After a handshake, the version header is absent.
    MissingVersion,
    /// After a handshake, the version header names another known revision.
    OtherVersion,
    /// After a handshake, the version header names no known revision.
    BadVersion,
    MissingSession,
    UnknownSession,
    EndedSession,
}

impl Defect {
    /// A stable name, for causes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unparsable(_) => "unparsable",
            Self::Envelope(_) => "invalid-envelope",
            Self::ParserDependent => "extreme-json",
            Self::LargeInteger => "large-integer",
            Self::Batched | Self::EmptyBatch => "batch",
            Self::ReusedId => "reused-id",
            Self::UnknownMethod => "unknown-method",
            Self::Undeclared(_) => "undeclared-capability",
            Self::Schema(_) => "invalid-params",
            Self::MissingMeta(_) => "missing-meta",
            Self::UnsupportedVersion => "unsupported-version",
            Self::OtherEra => "other-era",
            Self::BeforeInitialize => "before-initialize",
            Self::SecondInitialize => "second-initialize",
            Self::UnknownTool => "unknown-tool",
            Self::BadArguments { .. } => "invalid-arguments",
            Self::UnknownPrompt => "unknown-prompt",
            Self::MissingPromptArgument(_) => "missing-prompt-argument",
            Self::UnknownResource => "unknown-resource",
            Self::UnknownCursor => "unknown-cursor",
            Self::ForgedState => "forged-state",
            Self::Unverified => "unlisted",
            Self::Http(_) => "invalid-headers",
        }
    }

    /// Whether the receiver may have been unable to parse the message as a request with an id.
    pub fn obscures_id(&self) -> bool {
        matches!(
            self,
            Self::Unparsable(_)
                | Self::Envelope(_)
                | Self::ParserDependent
                | Self::LargeInteger
                | Self::Batched
                | Self::EmptyBatch
                | Self::ReusedId
        )
    }

    /// Whether the receiver may leave the message unanswered without violating a MUST.
    pub fn permits_no_response(&self) -> bool {
        self.obscures_id()
            || matches!(
                self,
                Self::OtherEra
                    | Self::BeforeInitialize
                    | Self::SecondInitialize
                    // A proxy that routes by `Host` does not forward the request to the server.
                    | Self::Http(HttpDefect::ForeignHost)
            )
    }
}

impl TrackedMessage {
    /// The name and value of the member that gives a request [`Defect::LargeInteger`].
    pub fn find_large_integer(&self) -> Option<(&'static str, &Value)> {
        if self.kind() != Kind::Request {
            return None;
        }
        let token = self.message.meta(meta::PROGRESS_TOKEN);
        std::iter::once(("id", self.message.raw_id()))
            .chain(token.map(|token| ("progress token", token)))
            .find(|(_, value)| is_large_integer(value))
    }
}

/// Whether `value` is an integer whose magnitude exceeds 2^53-1.
pub(crate) fn is_large_integer(value: &Value) -> bool {
    let integer = value.as_number().and_then(json::as_integer);
    integer.is_some_and(|integer| integer.unsigned_abs() > MAX_SAFE_INTEGER)
}
