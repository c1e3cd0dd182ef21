//! A seed corpus and a dictionary, for coverage-guided fuzzers in any language.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use serde_json::Value;

use super::damage;
use super::messages::{MessageGenerator, set_protocol_version};
use crate::protocol::{Payload, Revision, Role, code, json, jsonrpc, schema};
use crate::schema_gen::Choices;

/// AFL++ warns of longer entries.
const MAX_TOKEN_BYTES: usize = 64;
const ENVELOPE_WORDS: [&str; 8] = [
    "jsonrpc", "2.0", "id", "method", "params", "result", "error", "code",
];

/// Generates `(file name, message)` pairs: the simplest and fullest message of every method, then
/// `random_count` random messages, some of them damaged.
pub(crate) fn generate_entries(
    sender: Role,
    revisions: &[Revision],
    seed: u64,
    random_count: u64,
) -> impl Iterator<Item = (String, Payload)> {
    let fixed_entries = revisions
        .iter()
        .flat_map(move |&revision| build_fixed_entries(sender, revision));
    let random_entries = (0..random_count).filter_map(move |number| {
        let choices = &mut Choices::seeded(seed, number);
        let revision = *choices.pick(revisions)?;
        let message = MessageGenerator::for_sender(sender, revision).generate_message(choices);
        let bytes = match choices.below(8) {
            0 => (&damage::envelope(message, choices)).into(),
            1 => damage::bytes(&message, choices),
            _ => (&message).into(),
        };
        Some((format!("random-{seed}-{number}"), bytes))
    });
    let mut seen = HashSet::new();
    fixed_entries
        .chain(random_entries)
        .filter(move |(_, bytes)| seen.insert(bytes.clone()))
}

/// Every name, constant and code of the protocol, in the format that libFuzzer and AFL++ share.
pub(crate) fn build_dictionary(revisions: &[Revision]) -> String {
    let mut words = BTreeSet::from(ENVELOPE_WORDS.map(Value::from).map(|word| word.to_string()));
    words.extend(
        code::JSON_RPC
            .iter()
            .chain(&code::STATELESS)
            .map(i64::to_string),
    );
    for (&revision, sender) in revisions
        .iter()
        .flat_map(|revision| [(revision, Role::Client), (revision, Role::Server)])
    {
        words.insert(Value::from(revision.date()).to_string());
        for method in MessageGenerator::for_sender(sender, revision).methods() {
            words.insert(Value::from(method.name).to_string());
            let schemas = [
                schema::params_schema(revision, method.name),
                schema::result_schema(revision, method.name),
            ];
            schemas
                .iter()
                .flatten()
                .for_each(|schema| collect_words(schema, &mut words));
        }
    }
    words.retain(|word| word.len() <= MAX_TOKEN_BYTES);
    words.iter().fold(String::new(), |mut text, word| {
        writeln!(text, "{}", Value::from(word.as_str())).ok();
        text
    })
}

fn build_fixed_entries(sender: Role, revision: Revision) -> Vec<(String, Payload)> {
    let messages = MessageGenerator::for_sender(sender, revision);
    let calls = messages
        .methods()
        .map(|method| (method, "call", messages.params(method.name)));
    let results = messages
        .answered_methods()
        .map(|method| (method, "result", messages.results(method.name)));
    let mut entries = Vec::new();
    for (method, kind, values) in calls.chain(results) {
        let bodies = values.into_iter().flat_map(|values| {
            [
                ("simplest", values.simplest()),
                ("fullest", values.fullest()),
            ]
        });
        for (size, body) in bodies {
            let Some(mut body) = body else { continue };
            set_protocol_version(&mut body, revision);
            let message = match kind {
                "result" => jsonrpc::build_result(&1.into(), body),
                _ if method.is_notification() => jsonrpc::build_notification(method.name, body),
                _ => jsonrpc::build_request(1, method.name, body),
            };
            let name = format!("{revision}-{}-{kind}-{size}", method.name.replace('/', "-"));
            entries.push((name, (&message).into()));
        }
    }
    entries
}

/// Adds the JSON text of each member name and constant in a schema.
fn collect_words(schema: &Value, words: &mut BTreeSet<String>) {
    let names = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(|properties| properties.keys());
    words.extend(names.map(|name| format!("{}:", Value::from(name.as_str()))));
    let constants = json::items(&schema["enum"])
        .iter()
        .chain(schema.get("const"));
    words.extend(
        constants
            .filter(|constant| constant.is_string())
            .map(Value::to_string),
    );
    let members = schema
        .as_object()
        .into_iter()
        .flat_map(|members| members.values());
    members
        .chain(json::items(schema))
        .for_each(|inner| collect_words(inner, words));
}
