//! Compares the built-in schemas with the published ones in `MCP_SPEC_DIR`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use mcp_proctor::internal::protocol::{Revision, schema};
use serde_json::{Value, json};

use super::differences::{Difference, Differences, Verdict};
use super::samples::{Sample, Sampler, get_reference_name};

#[test]
#[ignore = "needs MCP_SPEC_DIR"]
fn published_spec_examples_are_accepted() {
    let published = PublishedSchema::load_core(Revision::Jul2026);
    let listed = Differences::load();
    let mut seen = BTreeSet::new();
    for subject in published.list_subjects() {
        for sample in published.build_samples(&subject) {
            if let Some(example) = sample.example {
                let violations =
                    subject.validate_with_built_in_schema(published.revision, &sample.value);
                let pointers: Vec<_> = violations
                    .iter()
                    .map(|violation| violation.pointer.as_str())
                    .collect();
                let expected = listed.examples.get(&example);
                let expected = expected.map_or(&[][..], |faulty| &faulty.breaks);
                assert_eq!(pointers, expected, "{example} in {}", subject.label());
                seen.insert(example);
            }
        }
    }
    // The remaining examples are plain errors, whose `data` has no schema in any revision.
    for sample in published.examples.values().flatten() {
        let error = sample.value.get("error").unwrap_or(&sample.value);
        if let Some(code) = error["code"].as_i64() {
            let violations =
                schema::validate_error_data(published.revision, code, error.get("data"));
            assert_eq!(violations, []);
            seen.extend(sample.example.clone());
        }
    }
    let all_examples = published.examples.values().flatten();
    let all_examples: BTreeSet<_> = all_examples
        .filter_map(|sample| sample.example.clone())
        .collect();
    assert_eq!(all_examples.difference(&seen).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(seen.len(), 131);
    for (example, faulty) in &listed.examples {
        assert!(seen.contains(example) && !faulty.reason.is_empty());
    }
}

#[test]
#[ignore = "needs MCP_SPEC_DIR"]
fn published_spec_schemas_match_built_in_schemas() {
    let mut unused = Differences::load().expand_entries();
    let expected_differences = unused.clone();
    let mut unlisted = BTreeMap::new();
    let core = Revision::ALL.map(PublishedSchema::load_core);
    for published in core
        .into_iter()
        .chain([PublishedSchema::load_tasks_extension()])
    {
        for (actual, value) in published.find_differences() {
            if !expected_differences
                .iter()
                .any(|difference| difference.covers(&actual))
            {
                unlisted.insert(format!("{actual:?}"), value.to_string());
            }
            unused.retain(|difference| !difference.covers(&actual));
        }
    }
    assert!(unlisted.is_empty(), "not listed: {unlisted:#?}");
    assert!(unused.is_empty(), "listed, but not found: {unused:#?}");
}

/// A message part that has both a built-in and a published schema.
struct Subject {
    part: Part,
    schema: Value,
    /// The definition name of the enclosing message, and the JSON Pointer of the subject in it.
    message: (String, &'static str),
}

enum Part {
    Params(String),
    Result(String),
    ErrorData(i64),
}

impl Subject {
    fn validate_with_built_in_schema(
        &self,
        revision: Revision,
        value: &Value,
    ) -> Vec<schema::Violation> {
        match &self.part {
            Part::Params(method) => schema::validate_params(revision, method, Some(value)),
            Part::Result(method) => schema::validate_result(revision, method, value),
            Part::ErrorData(code) => schema::validate_error_data(revision, *code, Some(value)),
        }
    }

    fn label(&self) -> String {
        match &self.part {
            Part::Params(method) => format!("{method} params"),
            Part::Result(method) => format!("{method} result"),
            Part::ErrorData(code) => format!("{code} data"),
        }
    }
}

struct PublishedSchema {
    revision: Revision,
    /// The member that holds the definitions: its name follows the document's dialect.
    section: &'static str,
    document: Value,
    examples: HashMap<String, Vec<Sample>>,
}

impl PublishedSchema {
    fn load_core(revision: Revision) -> Self {
        Self::load(revision, &format!("schema/{revision}/schema.json"))
    }

    fn load_tasks_extension() -> Self {
        let core = Self::load_core(Revision::Jul2026).document;
        let mut extension = Self::load(Revision::Jul2026, "extensions/tasks/schema.json");
        // The extension omits the members that the core schema defines for every request.
        let definitions = &mut extension.document["$defs"];
        for name in [
            "RequestMetaObject",
            "ClientCapabilities",
            "LoggingLevel",
            "ProgressToken",
        ] {
            definitions[name] = core["$defs"][name].clone();
        }
        for name in ["GetTaskRequest", "UpdateTaskRequest", "CancelTaskRequest"] {
            let params = &mut definitions[name]["allOf"][1]["properties"]["params"];
            *params = json!({ "allOf": [params, core["$defs"]["RequestParams"]] });
        }
        extension
    }

    fn load(revision: Revision, path: &str) -> Self {
        let document = read_json(&get_spec_directory().join(path));
        let uses_defs = document.get("$defs").is_some();
        Self {
            revision,
            section: if uses_defs { "$defs" } else { "definitions" },
            document,
            examples: load_examples(),
        }
    }

    fn find_differences(&self) -> Vec<(Difference, Value)> {
        let mut differences = Vec::new();
        for subject in self.list_subjects() {
            let mut document = self.document.clone();
            document["allOf"] = json!([subject.schema]);
            let options = jsonschema::options().should_validate_formats(false);
            let published_validator = options.offline().build(&document).unwrap();
            for sample in self.build_samples(&subject) {
                let is_valid_built_in = subject
                    .validate_with_built_in_schema(self.revision, &sample.value)
                    .is_empty();
                let ours = match (
                    is_valid_built_in,
                    published_validator.is_valid(&sample.value),
                ) {
                    (true, false) => Verdict::Accepts,
                    (false, true) => Verdict::Rejects,
                    _ => continue,
                };
                let (revision, at) = (self.revision, subject.label() + &sample.focus);
                differences.push((Difference { revision, ours, at }, sample.value));
            }
        }
        differences
    }

    fn build_samples(&self, subject: &Subject) -> Vec<Sample> {
        let sampler = Sampler {
            definitions: &self.document[self.section],
            examples: &self.examples,
        };
        let mut samples = sampler.build_samples(&subject.schema);
        let (message, pointer) = &subject.message;
        for message_example in self.examples.get(message).into_iter().flatten() {
            let value = message_example
                .value
                .pointer(pointer)
                .cloned()
                .unwrap_or(json!({}));
            let part = Sample {
                value,
                ..message_example.clone()
            };
            samples.extend(part.with_mutations());
        }
        samples
    }

    fn list_subjects(&self) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for (name, definition) in self.document[self.section].as_object().unwrap() {
            let members = get_own_properties(definition);
            if let Some(method) = members["method"]["const"].as_str() {
                subjects.push(self.build_params_subject(name, method, &members["params"]));
                let request = name.strip_suffix("Request");
                subjects.extend(request.map(|stem| self.build_result_subject(method, stem)));
            }
            let error = get_own_properties(&members["error"]);
            if let (Some(code), Some(data)) = (error["code"]["const"].as_i64(), error.get("data")) {
                subjects.push(Subject {
                    part: Part::ErrorData(code),
                    schema: data.clone(),
                    message: (name.clone(), "/error/data"),
                });
            }
        }
        subjects.extend(self.build_alternative_result_subjects());
        assert!(!subjects.is_empty());
        subjects
    }

    fn build_params_subject(&self, name: &str, method: &str, own_schema: &Value) -> Subject {
        // The early revisions give `_meta` only in the definition of every request or notification.
        let mut kinds = ["Request", "Notification"].into_iter();
        let kind = kinds.find(|kind| name.ends_with(kind)).unwrap();
        let shared = &self.document[self.section][kind]["properties"]["params"];
        let schema = match shared.get("properties") {
            Some(_) if get_reference_name(own_schema).is_none() => {
                json!({ "allOf": [own_schema, shared] })
            }
            _ => own_schema.clone(),
        };
        Subject {
            part: Part::Params(method.to_owned()),
            schema,
            message: (name.to_owned(), "/params"),
        }
    }

    fn build_result_subject(&self, method: &str, stem: &str) -> Subject {
        let own_schema = self.build_reference(&format!("{stem}Result"));
        Subject {
            part: Part::Result(method.to_owned()),
            schema: own_schema
                .or_else(|| self.build_reference("Result"))
                .unwrap(),
            message: (format!("{stem}ResultResponse"), "/result"),
        }
    }

    /// The results that may replace the normal result of a tool call.
    fn build_alternative_result_subjects(&self) -> Vec<Subject> {
        let mut subjects = Vec::new();
        if self.build_reference("CreateTaskResult").is_some() {
            subjects.push(self.build_result_subject("tools/call", "CreateTask"));
        }
        if self.build_reference("InputRequiredResult").is_some() {
            let mut subject = self.build_result_subject("tools/call", "InputRequired");
            subject.schema = self.document[self.section]["InputRequiredResult"].clone();
            // The published definition specifies its tag only in prose.
            subject.schema["properties"]["resultType"] = json!({ "const": "input_required" });
            subject.message = ("InputRequiredResult".to_owned(), "");
            subjects.push(subject);
        }
        subjects
    }

    fn build_reference(&self, name: &str) -> Option<Value> {
        self.document[self.section].get(name)?;
        Some(json!({ "$ref": format!("#/{}/{name}", self.section) }))
    }
}

/// The `properties` that a definition adds to whatever it extends.
fn get_own_properties(definition: &Value) -> &Value {
    let last = definition["allOf"].as_array().and_then(|all| all.last());
    &last.unwrap_or(definition)["properties"]
}

fn load_examples() -> HashMap<String, Vec<Sample>> {
    let entries = |directory: &Path| {
        fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let root = get_spec_directory().join("schema/2026-07-28/examples");
    let sample = |file: PathBuf| Sample {
        value: read_json(&file),
        focus: String::new(),
        example: Some(file.strip_prefix(&root).unwrap().display().to_string()),
    };
    entries(&root)
        .map(|directory| {
            let name = directory
                .file_name()
                .unwrap()
                .to_string_lossy()
                .into_owned();
            (name, entries(&directory).map(sample).collect())
        })
        .collect()
}

fn get_spec_directory() -> PathBuf {
    std::env::var_os("MCP_SPEC_DIR").unwrap().into()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
