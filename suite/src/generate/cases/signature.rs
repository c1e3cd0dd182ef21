//! Recognizes cases that would only reproduce a known crash or hang.

use std::collections::HashSet;

use serde_json::Value;

use super::CaseGenerator;
use crate::protocol::jsonrpc::{Frame, Kind, Message};
use crate::protocol::{Revision, Role, json, method, schema};
use crate::vector::{Start, Step, Vector};

/// The features that a minimized failing vector shares with other inputs that cause the same
/// failure.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CrashSignature {
    revision: Revision,
    rule: Rule,
}

#[derive(Clone, Debug, PartialEq)]
enum Rule {
    Cancellation,
    Header(String),
    /// Any step with this defect.
    Defect(&'static str),
    /// A call that satisfies all of these predicates.
    Predicates(Vec<FieldPredicate>),
}

#[derive(Clone, Debug, PartialEq)]
struct FieldPredicate {
    /// Member names. An array on the path matches if any of its items does.
    path: Vec<String>,
    condition: Condition,
    /// Whether a call with default values fails this predicate.
    is_unusual: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Present,
    Missing,
    Equal(Value),
    /// A string or array of at least this length.
    MinLength(usize),
    /// A string with a character of at least this many bytes.
    MinCharWidth(usize),
    Contains(char),
    /// A number with the same sign and at least this magnitude.
    MinMagnitude(f64),
    Fraction,
    TypeOf(Value),
}

/// A failure in a longer vector cannot be attributed to one step.
const MAX_STEPS: usize = 8;
const MAX_SHORT_STRING_CHARS: usize = 24;

impl CaseGenerator {
    /// Derives the signature of `minimized`. With `broad`, it matches every input of the same kind,
    /// for use after narrow signatures have failed to prevent the failure.
    pub(crate) fn derive_signature(
        &self,
        minimized: &Vector,
        broad: bool,
    ) -> Option<CrashSignature> {
        let steps = &minimized.steps;
        if minimized.connection == Start::Bare || steps.len() > MAX_STEPS {
            return None;
        }
        let calls = || {
            steps
                .iter()
                .filter(|step| extract_call(step).is_some() || step.raw.is_some())
        };
        let is_not_probe = |step: &&Step| {
            step.request != self.build_probe_step().request || !step.headers.is_empty()
        };
        let rule = if steps.iter().any(is_cancellation) {
            Rule::Cancellation
        } else {
            self.derive_rule(calls().rfind(is_not_probe).or(calls().next())?, broad)?
        };
        Some(CrashSignature {
            revision: self.revision,
            rule,
        })
    }

    /// Scores how invalid the steps of `vector` are. Invalid arguments score lower than an invalid
    /// message.
    pub(crate) fn score_invalidity(&self, vector: &Vector) -> usize {
        let steps = || vector.steps.iter();
        let mut ids = HashSet::new();
        let request_ids = steps().filter_map(|step| extract_call(step)?.get("id"));
        let duplicate_count = request_ids.filter(|id| !ids.insert(id.to_string())).count();
        3 * duplicate_count
            + steps()
                .map(|step| self.score_step_invalidity(step))
                .sum::<usize>()
    }

    fn score_step_invalidity(&self, step: &Step) -> usize {
        let has_bad_arguments = |call: &Value| {
            self.operations
                .find_for_call(call)
                .is_some_and(|operation| !operation.accepts(&call["params"]))
        };
        match classify_defect(step, self.revision) {
            Some("invalid-params") => 2,
            Some(_) => 3,
            None => extract_call(step).is_some_and(has_bad_arguments).into(),
        }
    }

    fn derive_rule(&self, step: &Step, broad: bool) -> Option<Rule> {
        if let Some(name) = step.headers.keys().next() {
            return Some(Rule::Header(name.clone()));
        }
        let defect = classify_defect(step, self.revision);
        if let Some(defect) = defect.filter(|&defect| broad || defect != "invalid-params") {
            return Some(Rule::Defect(defect));
        }
        let call = extract_call(step)?;
        let mut predicates = Vec::new();
        self.collect_predicates(call, call, "", &mut predicates);
        if self.score_step_invalidity(step) == 0 {
            predicates.retain(|predicate| predicate.condition != Condition::Missing);
        }
        let is_identity = |predicate: &FieldPredicate| {
            matches!(predicate.condition, Condition::Equal(_)) && !predicate.is_unusual
        };
        if broad {
            predicates.retain(is_identity);
        } else if call["method"] == self.probe_method()
            && predicates.iter().any(|predicate| predicate.is_unusual)
        {
            // If even the probe method triggers the failure, the method is irrelevant.
            predicates.retain(|predicate| !is_identity(predicate));
        }
        Some(Rule::Predicates(predicates))
    }

    fn collect_predicates(
        &self,
        call: &Value,
        value: &Value,
        pointer: &str,
        predicates: &mut Vec<FieldPredicate>,
    ) {
        let default_value = self.operations.default_value_at(call, pointer);
        let is_default = default_value.as_ref() == Some(value);
        let mut add = |pointer: &str, condition, is_unusual| {
            predicates.push(FieldPredicate::new(pointer, condition, is_unusual))
        };
        match (value, &default_value) {
            _ if is_default && matches!(pointer, "/id" | "/jsonrpc") => {}
            _ if is_default && matches!(pointer, "/method" | "/params/name" | "/params/uri") => {
                add(pointer, Condition::Equal(value.clone()), false);
            }
            (_, Some(default_value)) if !is_same_type(value, default_value) && pointer != "/id" => {
                add(pointer, Condition::TypeOf(value.clone()), true);
            }
            (Value::Object(members), _) => {
                add(pointer, Condition::Present, false);
                let child = |key: &str| format!("{pointer}/{}", json::escape_pointer_token(key));
                let default_members = default_value.iter().filter_map(Value::as_object).flatten();
                for (key, _) in default_members
                    .filter(|(key, _)| !members.contains_key(*key) && *key != "_meta")
                {
                    add(&child(key), Condition::Missing, false);
                }
                for (key, member) in members {
                    self.collect_predicates(call, member, &child(key), predicates);
                }
            }
            (Value::Array(items), _) if !items.is_empty() => {
                add(pointer, Condition::MinLength(items.len()), items.len() > 1);
                self.collect_predicates(call, &items[0], &format!("{pointer}/0"), predicates);
            }
            _ if is_default => add(pointer, Condition::Present, false),
            _ => add(pointer, Condition::from_value(value), true),
        }
    }
}

impl CrashSignature {
    pub(crate) fn matches(&self, steps: &[Step]) -> bool {
        steps.iter().any(|step| match &self.rule {
            Rule::Cancellation => is_cancellation(step),
            Rule::Header(name) => step.headers.contains_key(name),
            Rule::Defect(kind) => classify_defect(step, self.revision) == Some(kind),
            Rule::Predicates(predicates) => extract_call(step).is_some_and(|call| {
                predicates
                    .iter()
                    .all(|predicate| predicate.condition.matches_at_path(call, &predicate.path))
            }),
        })
    }

    /// Describes what distinguishes this signature from other failures of the same method or tool.
    pub(crate) fn describe_distinction(&self, cause: &str) -> Option<String> {
        // A `cause` that does not start with a method name already describes the invalid input.
        method::find_in_any_revision(cause.split(' ').next()?)?;
        match &self.rule {
            Rule::Cancellation => (!cause.ends_with("cancelled")).then(|| "cancelled".to_owned()),
            Rule::Header(_) | Rule::Defect(_) => None,
            Rule::Predicates(predicates) => {
                let unusual = predicates.iter().filter(|predicate| predicate.is_unusual);
                let mut members: Vec<_> = unusual
                    .filter_map(|predicate| predicate.path.last().cloned())
                    .collect();
                members.sort();
                members.dedup();
                Some(members.join(", ")).filter(|members| !members.is_empty())
            }
        }
    }
}

impl FieldPredicate {
    fn new(pointer: &str, condition: Condition, is_unusual: bool) -> Self {
        let keys = pointer.split('/').skip(1).filter(|token| *token != "0");
        let path = keys.map(json::unescape_pointer_token).collect();
        Self {
            path,
            condition,
            is_unusual,
        }
    }
}

impl Condition {
    fn from_value(value: &Value) -> Self {
        let find_special_char = |text: &str| {
            text.chars()
                .find(|c| !c.is_ascii_alphanumeric() && *c != '_')
        };
        match (value.as_str(), value.as_f64()) {
            (Some(text), _)
                if text.chars().count() > MAX_SHORT_STRING_CHARS && !text.contains("://") =>
            {
                Self::MinLength(text.chars().count())
            }
            (Some(text), _) => match find_special_char(text).filter(|_| text.chars().count() < 4) {
                Some(character) if character.is_ascii() => Self::Contains(character),
                Some(character) => Self::MinCharWidth(character.len_utf8()),
                None => Self::Equal(value.clone()),
            },
            (_, Some(number)) if number.fract() != 0.0 => Self::Fraction,
            (_, Some(number)) if !(0.0..=1.0).contains(&number) => Self::MinMagnitude(number),
            _ => Self::Equal(value.clone()),
        }
    }

    fn matches_at_path(&self, value: &Value, path: &[String]) -> bool {
        let is_match = match path.split_first() {
            None => self.matches_value(value),
            Some((key, rest)) => match value.get(key) {
                Some(member) => self.matches_at_path(member, rest),
                None => *self == Self::Missing && value.is_object(),
            },
        };
        is_match
            || json::items(value)
                .iter()
                .any(|item| self.matches_at_path(item, path))
    }

    fn matches_value(&self, value: &Value) -> bool {
        let text = value.as_str().unwrap_or_default();
        match self {
            Self::Present => true,
            Self::Missing => false,
            Self::Equal(other) => json::json_eq(value, other),
            Self::MinLength(length) => text.len().max(json::items(value).len()) >= *length,
            Self::MinCharWidth(bytes) => text.chars().any(|c| c.len_utf8() >= *bytes),
            Self::Contains(character) => text.contains(*character),
            Self::MinMagnitude(limit) => value.as_f64().is_some_and(|number| number / limit >= 1.0),
            Self::Fraction => value.as_f64().is_some_and(|number| number.fract() != 0.0),
            Self::TypeOf(other) => is_same_type(value, other),
        }
    }
}

fn is_same_type(a: &Value, b: &Value) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}

fn extract_call(step: &Step) -> Option<&Value> {
    step.request
        .as_ref()
        .or(step.notify.as_ref())
        .or(step.message.as_ref())
}

fn is_cancellation(step: &Step) -> bool {
    let references_call =
        |notification: &Value| notification["params"]["requestId"] == "${call/id}";
    step.cancel.is_some()
        || step.disconnect.is_some()
        || step.notify.as_ref().is_some_and(references_call)
}

/// Returns the kind of defect in `step`, as far as it can be determined before sending.
fn classify_defect(step: &Step, revision: Revision) -> Option<&'static str> {
    let classify_call = |call: &Value| {
        let name = call["method"].as_str().unwrap_or_default();
        if method::find(name, Role::Client, revision).is_none() {
            return Some("unknown-method");
        }
        // The session has yet to add `_meta`.
        let violations = schema::validate_params(revision, name, call.get("params"));
        let is_relevant = |violation: &schema::Violation| {
            violation.keyword != "required" || !violation.pointer.starts_with("/_meta")
        };
        violations
            .iter()
            .any(is_relevant)
            .then_some("invalid-params")
    };
    let frame = match (&step.raw, &step.message) {
        (Some(bytes), _) => Frame::parse(bytes),
        (_, Some(Value::Array(_))) => return Some("batch"),
        (_, Some(message)) => Frame::Single(Message::new(message.clone())),
        _ => return classify_call(extract_call(step)?),
    };
    match frame {
        Frame::Unparsable(json::ParseError::NotUtf8) => Some("not-utf-8"),
        Frame::Unparsable(_) => Some("not-json"),
        Frame::Batch(_) => Some("batch"),
        Frame::Single(message) if message.ambiguity.is_some() => Some("extreme"),
        Frame::Single(message) if message.kind == Kind::Response => Some("response"),
        Frame::Single(message) => (message.defect.map(|defect| defect.describe().0))
            .or(message.unknown_member().map(|_| "unknown-member"))
            .or_else(|| classify_call(&message.value))
            .or(step.raw.as_ref().map(|_| "odd-text")),
    }
}
