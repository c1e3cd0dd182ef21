//! The conjunction of the schemas that apply to one value.

use serde_json::Value;

use crate::protocol::json;

/// Each type, with the keywords that suggest it where none is declared.
const TYPES: [(&str, &[&str]); 7] = [
    (
        "object",
        &[
            "properties",
            "required",
            "additionalProperties",
            "patternProperties",
            "minProperties",
        ],
    ),
    ("string", &["pattern", "format", "minLength", "maxLength"]),
    (
        "number",
        &[
            "minimum",
            "maximum",
            "exclusiveMinimum",
            "exclusiveMaximum",
            "multipleOf",
        ],
    ),
    ("integer", &[]),
    ("boolean", &[]),
    (
        "array",
        &["items", "prefixItems", "contains", "minItems", "maxItems"],
    ),
    ("null", &[]),
];

#[derive(Clone, Default)]
pub(crate) struct Conjunction<'a> {
    pub satisfied: Vec<&'a Value>,
    /// From `not`, and from each `if` whose `else` was taken.
    pub negated: Vec<&'a Value>,
}

impl<'a> Conjunction<'a> {
    pub(crate) fn from_schemas(satisfied: Vec<&'a Value>) -> Self {
        Self {
            satisfied,
            negated: Vec::new(),
        }
    }

    /// Returns the conjunction that applies to the member `name` of the value.
    pub(crate) fn for_member(&self, name: &str) -> Self {
        let applicable_schema = |schema: &&'a Value| {
            let other = schema.get("additionalProperties");
            let other = other.filter(|_| schema.get("patternProperties").is_none());
            schema["properties"].get(name).or(other)
        };
        let discriminating_schema = |schema: &&'a Value| {
            let properties = schema["properties"].as_object()?;
            properties.get(name).filter(|_| properties.len() == 1)
        };
        Self {
            satisfied: self
                .satisfied
                .iter()
                .filter_map(applicable_schema)
                .collect(),
            negated: self
                .negated
                .iter()
                .filter_map(discriminating_schema)
                .collect(),
        }
    }

    /// Whether the mere presence of the member `name` would satisfy a negated schema.
    pub(crate) fn forbids(&self, name: &str) -> bool {
        self.negated.iter().any(|schema| {
            schema.get("properties").is_none() && json::items(&schema["required"]) == [name]
        })
    }

    pub(crate) fn keyword_values(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.satisfied
            .iter()
            .filter_map(move |schema| schema.get(keyword))
    }

    pub(crate) fn lower_bound(&self, keyword: &str) -> usize {
        self.counts(keyword).max().unwrap_or(0)
    }

    pub(crate) fn upper_bound(&self, keyword: &str) -> Option<usize> {
        self.counts(keyword).min()
    }

    fn counts(&self, keyword: &str) -> impl Iterator<Item = usize> {
        self.keyword_values(keyword)
            .filter_map(Value::as_f64)
            .map(|count| count as usize)
    }

    pub(crate) fn entries(&self, keyword: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.keyword_values(keyword)
            .filter_map(Value::as_object)
            .flatten()
    }

    fn allows_type(&self, name: &str) -> bool {
        let matches_type =
            |declared: &Value| declared == name || name == "integer" && declared == "number";
        self.keyword_values("type").all(|declared| {
            matches_type(declared) || json::items(declared).iter().any(matches_type)
        })
    }

    /// Empty when nothing hints at a type.
    pub(crate) fn types(&self) -> Vec<&'static str> {
        let is_declared = self.keyword_values("type").next().is_some();
        let is_used = |keyword: &&str| self.keyword_values(keyword).next().is_some();
        let mut types: Vec<_> = TYPES
            .iter()
            .filter(|(name, keywords)| {
                self.allows_type(name) && (is_declared || keywords.iter().any(is_used))
            })
            .map(|(name, _)| *name)
            .collect();
        if types.contains(&"number") {
            types.retain(|name| *name != "integer");
        }
        types
    }

    pub(crate) fn options(&self) -> Option<Vec<Value>> {
        let mut lists = self.option_lists();
        let mut options = lists.next()?.to_vec();
        for list in lists {
            options.retain(|option| list.iter().any(|other| json::json_eq(option, other)));
        }
        let negated = Self::from_schemas(self.negated.clone());
        let excluded: Vec<_> = negated.option_lists().flatten().collect();
        options.retain(|option| !excluded.contains(&option));
        Some(options)
    }

    fn option_lists(&self) -> impl Iterator<Item = &'a [Value]> {
        let constants = self.keyword_values("const").map(std::slice::from_ref);
        constants.chain(self.keyword_values("enum").map(json::items))
    }

    pub(crate) fn hints(&self) -> impl Iterator<Item = &'a Value> {
        // A URL in `examples` may point to a real host.
        let examples = self.keyword_values("examples").flat_map(json::items);
        examples
            .filter(|example| !example.to_string().contains("://"))
            .chain(self.keyword_values("default"))
    }
}
