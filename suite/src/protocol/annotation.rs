//! Validation of `x-mcp-header` annotations. An invalid annotation invalidates the tool definition.

use std::collections::HashSet;

use serde_json::Value;

use super::header::{ANNOTATION, is_token};
use super::json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    /// A stable name for this kind of problem.
    pub kind: &'static str,
    /// The JSON Pointer of the annotation in the schema.
    pub pointer: String,
    /// Completes "the annotation …".
    pub reason: &'static str,
}

/// Keywords whose values are instance data and are not searched for annotations.
const DATA_KEYWORDS: [&str; 4] = ["const", "default", "enum", "examples"];
/// Keywords whose values map user-defined names to subschemas.
const MAP_KEYWORDS: [&str; 5] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
];

/// Every invalid annotation in a tool's input schema.
pub(crate) fn find_problems(input_schema: &Value) -> Vec<Problem> {
    let mut visitor = AnnotationVisitor::default();
    visitor.visit(input_schema, "", true);
    visitor.problems
}

#[derive(Default)]
struct AnnotationVisitor {
    names: HashSet<String>,
    problems: Vec<Problem>,
}

impl AnnotationVisitor {
    /// `is_direct` is true if the path from the root to `schema` uses only `properties`.
    fn visit(&mut self, schema: &Value, pointer: &str, is_direct: bool) {
        for (index, item) in json::items(schema).iter().enumerate() {
            self.visit(item, &format!("{pointer}/{index}"), false);
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let keyword_pointer = format!("{pointer}/{}", json::escape_pointer_token(keyword));
            if keyword == ANNOTATION {
                if let Some((kind, reason)) =
                    self.check_annotation(schema, is_direct && !pointer.is_empty())
                {
                    self.problems.push(Problem {
                        kind,
                        pointer: keyword_pointer,
                        reason,
                    });
                }
            } else if MAP_KEYWORDS.contains(&keyword.as_str()) {
                for (name, member) in value.as_object().into_iter().flatten() {
                    let member_pointer =
                        format!("{keyword_pointer}/{}", json::escape_pointer_token(name));
                    self.visit(
                        member,
                        &member_pointer,
                        is_direct && keyword == "properties",
                    );
                }
            } else if !DATA_KEYWORDS.contains(&keyword.as_str()) {
                self.visit(value, &keyword_pointer, false);
            }
        }
    }

    fn check_annotation(
        &mut self,
        property: &Value,
        is_direct: bool,
    ) -> Option<(&'static str, &'static str)> {
        let Some(name) = property[ANNOTATION].as_str().filter(|name| is_token(name)) else {
            return Some(("name", "is not a legal header name"));
        };
        if !is_direct {
            return Some((
                "placement",
                "is not on a property reached through properties alone",
            ));
        }
        if !self.names.insert(name.to_ascii_lowercase()) {
            return Some(("duplicate", "repeats another one's name"));
        }
        let declared = &property["type"];
        let mut types = json::items(declared).iter().chain([declared]);
        let is_unsupported_type = declared == "null"
            || types
                .any(|type_name| matches!(type_name.as_str(), Some("number" | "object" | "array")));
        is_unsupported_type.then_some(("type", "is not on a string, integer or boolean"))
    }
}
