//! Valid messages of any revision, for fuzzers that use [`Arbitrary`].
//!
//! ```
//! use arbitrary::{Arbitrary, Unstructured};
//! use mcp_proctor::generate::messages::ClientMessage;
//!
//! let ClientMessage(message) = ClientMessage::arbitrary(&mut Unstructured::new(b"input"))?;
//! assert_eq!(message["jsonrpc"], "2.0");
//! # Ok::<(), arbitrary::Error>(())
//! ```

pub(crate) mod generator;

use arbitrary::{Arbitrary, Unstructured};
use serde_json::Value;

pub(crate) use self::generator::*;
use crate::protocol::{Revision, Role};
use crate::schema_gen::Choices;

/// A valid message that a client sends, of any revision.
#[derive(Clone, Debug)]
pub struct ClientMessage(pub Value);

/// A valid message that a server sends, of any revision.
#[derive(Clone, Debug)]
pub struct ServerMessage(pub Value);

impl<'a> Arbitrary<'a> for ClientMessage {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        Ok(Self(generate_for_any_revision(Role::Client, input)))
    }
}

impl<'a> Arbitrary<'a> for ServerMessage {
    fn arbitrary(input: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        Ok(Self(generate_for_any_revision(Role::Server, input)))
    }
}

fn generate_for_any_revision(sender: Role, input: &mut Unstructured) -> Value {
    Choices::within(input, |choices| {
        MessageGenerator::for_sender(sender, choices.one_of(Revision::ALL))
            .generate_message(choices)
    })
}
