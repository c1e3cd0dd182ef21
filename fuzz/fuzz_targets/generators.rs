//! For any schema, generated valid values validate, and invalid values have exactly one violation.
//!
//! The input is a schema followed by the bytes for `Choices`.

#![no_main]

use mcp_proctor::generate::Choices;
use mcp_proctor::generate::values::Values;
use mcp_proctor::protocol::schema::PeerSchema;
use serde_json::{Deserializer, Value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut reader = Deserializer::from_slice(bytes).into_iter::<Value>();
    let Some(Ok(schema)) = reader.next() else {
        return;
    };
    let Some(values) = Values::new(&schema) else {
        return;
    };
    let validator = PeerSchema::compile(&schema).expect("the generator could use it");
    let choices = &mut Choices::from_bytes(&bytes[reader.byte_offset()..]);
    let mut valid = Vec::from_iter(
        [values.simplest(), values.valid(choices)]
            .into_iter()
            .flatten(),
    );
    let mut invalid = Vec::from_iter(values.any_invalid(choices));
    if choices.one_in(16) {
        valid.extend(values.boundaries());
        invalid.extend(values.invalid());
    }
    for value in valid {
        assert!(validator.is_valid(&value), "{value}");
    }
    for invalid_value in invalid {
        assert_eq!(
            validator.violations(&invalid_value.value).len(),
            1,
            "{invalid_value:?}"
        );
    }
});
