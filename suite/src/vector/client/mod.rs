//! Client vectors, which script the responses of the mock server. `docs/clients.md` describes the
//! format.

mod format;
mod playback;

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

pub use format::{Action, ClientFile, ClientVector, Form, MockServerConfig, Need, Reply};

use super::load::{ValidationError, check_format, find_duplicate_name, with_line_number};
use super::template;
use crate::judge::find_check;
use crate::protocol::Role;
use crate::transcript::file::ReadError;

/// The variables of templates. `request` is the one being answered.
const VARIABLES: [&str; 3] = ["request", "revision", "canary"];

static BUILT_IN: LazyLock<Vec<ClientVector>> = LazyLock::new(|| {
    let files: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/client_vectors.rs"));
    let parse_file = |(name, text): &(&str, &str)| match parse(text) {
        Ok(vectors) => vectors,
        Err(error) => panic!("the built-in {name} is malformed: {error}"),
    };
    files.iter().flat_map(parse_file).collect()
});

/// The vectors of `vectors/client/`.
pub fn built_in() -> &'static [ClientVector] {
    &BUILT_IN
}

/// Whether `text` is a client vector file, which [`parse`] reads, rather than a server vector file.
pub fn is_for_clients(text: &str) -> Result<bool, ReadError> {
    #[derive(Deserialize)]
    struct RoleHeader {
        role: Option<Role>,
    }
    check_format(text)?;
    Ok(serde_json::from_str::<RoleHeader>(text)?.role == Some(Role::Client))
}

pub fn parse(text: &str) -> Result<Vec<ClientVector>, ReadError> {
    check_format(text)?;
    let ClientFile { vectors, .. } = serde_json::from_str(text)?;
    let vector_error = vectors.iter().enumerate().find_map(|(index, vector)| {
        Some((format!("/vectors/{index}"), find_vector_error(vector)?))
    });
    let first_error: Option<ValidationError> =
        find_duplicate_name(vectors.iter().map(|vector| &vector.name)).or(vector_error);
    first_error.map_or(Ok(vectors), |error| Err(with_line_number(text, error)))
}

fn find_vector_error(vector: &ClientVector) -> Option<String> {
    let is_unknown = |id: &&str| find_check(id).is_none_or(|check| check.role != Role::Client);
    if let Some(unknown) = vector.named_checks().find(is_unknown) {
        return Some(format!("there is no client check {unknown:?}"));
    }
    let templates: Value = serde_json::json!([vector.server, vector.replies, vector.expect]);
    let unknown = template::variable_names(&templates)
        .into_iter()
        .find(|name| !VARIABLES.contains(name))?;
    Some(format!(
        "there is no variable {unknown:?}; write $${{ for a literal ${{"
    ))
}
