//! JSON-RPC messages, parsed leniently so that a malformed one can still be tracked and described.

use std::fmt;

use serde_json::{Value, json};

use super::json::{self, Ambiguity, ParseError, find, member};

/// One line, body or event.
#[derive(Debug)]
pub enum Frame {
    Single(Message),
    Batch(Vec<Message>),
    Unparsable(ParseError),
}

#[derive(Clone, Debug)]
pub struct Message {
    pub value: Value,
    pub kind: Kind,
    /// The first defect in the envelope.
    pub defect: Option<EnvelopeDefect>,
    pub ambiguity: Option<Ambiguity>,
    /// Cached, like `id` and `is_error`, because every rule reads it.
    method: String,
    id: Option<Id>,
    is_error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Notification,
    /// Has a `result` or an `error`.
    Response,
    /// Any other JSON value.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnvelopeDefect {
    NotAnObject,
    NoContent,
    Version,
    NullId,
    BadId,
    MissingId,
    BadMethod,
    /// `params` is neither an object nor an array.
    BadParams,
    /// Legal in JSON-RPC, but not in MCP.
    PositionalParams,
    CallAndResponse,
    ResultAndError,
    BadResult,
    BadError,
    BadErrorCode,
    BadErrorMessage,
}

/// A legal request id or progress token. `1.0` is `1`, and `"1"` is not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id {
    Integer(i128),
    Text(String),
}

/// JSON shorter than this cannot reach the parser's limit of 128 nesting levels.
const MIN_DEEPLY_NESTED_BYTES: usize = 256;

pub fn build_request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    with_params(
        json!({"jsonrpc": "2.0", "id": id.into(), "method": method}),
        params,
    )
}

pub fn build_notification(method: &str, params: Value) -> Value {
    with_params(json!({"jsonrpc": "2.0", "method": method}), params)
}

pub fn build_result(id: &Value, result: Value) -> Value {
    let mut response = json!({"jsonrpc": "2.0", "id": id});
    response["result"] = result;
    response
}

pub fn build_error(id: &Value, code: i64, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

impl Frame {
    pub fn into_messages(self) -> Vec<Message> {
        match self {
            Self::Single(message) => vec![message],
            Self::Batch(messages) => messages,
            Self::Unparsable(_) => Vec::new(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Self {
        json::parse(bytes).map_or_else(Self::Unparsable, |document| {
            Self::from_value(document.value, document.ambiguity)
        })
    }

    /// Equivalent to [`Self::parse`] on `bytes`, which must be the serialization of `source`.
    pub fn from_serialized(bytes: &[u8], source: Value) -> Self {
        match bytes.len() < MIN_DEEPLY_NESTED_BYTES {
            true => Self::from_value(source, None),
            false => Self::parse(bytes),
        }
    }

    fn from_value(value: Value, ambiguity: Option<Ambiguity>) -> Self {
        match value {
            Value::Array(items) => {
                let messages = items
                    .into_iter()
                    .map(|item| Message::from_value(item, ambiguity.clone()));
                Self::Batch(messages.collect())
            }
            value => Self::Single(Message::from_value(value, ambiguity)),
        }
    }
}

/// Members that are missing read as `null`, so that lookups can be chained.
impl Message {
    pub fn new(value: Value) -> Self {
        Self::from_value(value, None)
    }

    pub fn id(&self) -> Option<Id> {
        self.id.clone()
    }

    /// The id as sent, whether or not it is valid.
    pub fn raw_id(&self) -> &Value {
        member(&self.value, "id")
    }

    /// Empty when there is none.
    pub fn method(&self) -> &str {
        &self.method
    }

    pub fn params(&self) -> &Value {
        member(&self.value, "params")
    }

    /// A member of `params._meta`.
    pub fn meta(&self, key: &str) -> Option<&Value> {
        find(member(self.params(), "_meta"), key)
    }

    /// The result, if it is an object and the message has no `error`.
    pub fn result(&self) -> Option<&Value> {
        find(&self.value, "result").filter(|result| result.is_object() && !self.is_error())
    }

    pub fn is_error(&self) -> bool {
        self.is_error
    }

    pub fn error_code(&self) -> Option<i64> {
        let error = self.is_error.then(|| member(&self.value, "error"))?;
        let code = member(error, "code").as_number()?;
        json::as_integer(code)?.try_into().ok()
    }

    /// A member of a call that JSON-RPC does not define.
    pub fn unknown_member(&self) -> Option<&str> {
        let mut names = self.value.as_object()?.keys().map(String::as_str);
        names.find(|name| !["jsonrpc", "id", "method", "params"].contains(name))
    }

    /// Whether `value` is the complete message rather than a partial parse.
    pub fn is_fully_parsed(&self) -> bool {
        self.ambiguity != Some(Ambiguity::Unreadable)
    }

    pub fn from_value(value: Value, ambiguity: Option<Ambiguity>) -> Self {
        let has = |key: &str| find(&value, key).is_some();
        let kind = match (has("method"), has("id")) {
            (true, true) => Kind::Request,
            (true, false) => Kind::Notification,
            _ if has("result") || has("error") => Kind::Response,
            _ => Kind::Other,
        };
        let defect = find_defect(&value, kind);
        Self {
            method: member(&value, "method")
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            id: Id::from_value(member(&value, "id")),
            is_error: !member(&value, "error").is_null(),
            value,
            kind,
            defect,
            ambiguity,
        }
    }
}

impl EnvelopeDefect {
    /// Returns a stable name, the JSON Pointer of the invalid part, and a description.
    pub fn describe(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::NotAnObject => ("not-an-object", "", "a message is not a JSON object"),
            Self::NoContent => ("no-content", "", "a message has no method, result or error"),
            Self::Version => ("version", "/jsonrpc", "jsonrpc is not \"2.0\""),
            Self::NullId => ("null-id", "/id", "id is null"),
            Self::BadId => ("id-type", "/id", "id is neither a string nor an integer"),
            Self::MissingId => ("no-id", "", "a result has no id"),
            Self::BadMethod => ("method-type", "/method", "method is not a string"),
            Self::BadParams => ("params-type", "/params", "params is not an object"),
            Self::PositionalParams => (
                "params-array",
                "/params",
                "params is an array, not an object",
            ),
            Self::CallAndResponse => (
                "method-and-result",
                "/method",
                "a message has both a method and a result or error",
            ),
            Self::ResultAndError => (
                "result-and-error",
                "/error",
                "a response has both result and error",
            ),
            Self::BadResult => ("result-type", "/result", "result is not an object"),
            Self::BadError => ("error-type", "/error", "error is not an object"),
            Self::BadErrorCode => ("error-code", "/error/code", "error.code is not an integer"),
            Self::BadErrorMessage => (
                "error-message",
                "/error/message",
                "error.message is not a string",
            ),
        }
    }
}

impl Id {
    pub fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self::Text(text.clone())),
            Value::Number(number) => json::as_integer(number).map(Self::Integer),
            _ => None,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Text(text) => f.write_str(&json::format_truncated(&text.as_str().into())),
        }
    }
}

/// Adds `params` to `message` unless it is `null`.
fn with_params(mut message: Value, params: Value) -> Value {
    if !params.is_null() {
        message["params"] = params;
    }
    message
}

fn find_defect(value: &Value, kind: Kind) -> Option<EnvelopeDefect> {
    match kind {
        Kind::Other if value.is_object() => Some(EnvelopeDefect::NoContent),
        Kind::Other => Some(EnvelopeDefect::NotAnObject),
        _ if member(value, "jsonrpc") != "2.0" => Some(EnvelopeDefect::Version),
        Kind::Request => find_id_defect(member(value, "id")).or_else(|| find_call_defect(value)),
        Kind::Notification => find_call_defect(value),
        Kind::Response => find_response_defect(value),
    }
}

fn find_id_defect(id: &Value) -> Option<EnvelopeDefect> {
    match id {
        Value::Null => Some(EnvelopeDefect::NullId),
        Value::String(_) => None,
        Value::Number(number) if json::as_integer(number).is_some() => None,
        _ => Some(EnvelopeDefect::BadId),
    }
}

fn find_call_defect(call: &Value) -> Option<EnvelopeDefect> {
    match find(call, "params") {
        _ if !member(call, "method").is_string() => Some(EnvelopeDefect::BadMethod),
        _ if find(call, "result").or(find(call, "error")).is_some() => {
            Some(EnvelopeDefect::CallAndResponse)
        }
        None | Some(Value::Object(_)) => None,
        Some(Value::Array(_)) => Some(EnvelopeDefect::PositionalParams),
        Some(_) => Some(EnvelopeDefect::BadParams),
    }
}

fn find_response_defect(response: &Value) -> Option<EnvelopeDefect> {
    match (
        find(response, "result"),
        find(response, "error"),
        find(response, "id"),
    ) {
        (Some(_), Some(_), _) => Some(EnvelopeDefect::ResultAndError),
        (Some(result), None, _) if !result.is_object() => Some(EnvelopeDefect::BadResult),
        (Some(_), None, None) => Some(EnvelopeDefect::MissingId),
        (Some(_), None, Some(id)) => find_id_defect(id),
        (None, Some(error), _) if !error.is_object() => Some(EnvelopeDefect::BadError),
        (None, Some(error), _)
            if error["code"]
                .as_number()
                .and_then(json::as_integer)
                .is_none() =>
        {
            Some(EnvelopeDefect::BadErrorCode)
        }
        (None, Some(error), _) if !error["message"].is_string() => {
            Some(EnvelopeDefect::BadErrorMessage)
        }
        (None, _, id) => id.filter(|id| !id.is_null()).and_then(find_id_defect),
    }
}
