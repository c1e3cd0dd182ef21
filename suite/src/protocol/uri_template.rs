//! Lenient parsing and expansion of URI templates (RFC 6570).

use std::sync::LazyLock;

use regex::Regex;

/// The default value of a template variable or prompt argument. It is numeric because many accept
/// only numbers.
pub const DEFAULT_VALUE: &str = "1";

const OPERATORS: [char; 7] = ['+', '#', '.', '/', ';', '?', '&'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Completes "the template …".
    pub reason: &'static str,
    /// Whether common parsers accept the template despite the problem.
    pub is_usable: bool,
}

/// The text that every URI of a template starts with.
pub fn prefix(template: &str) -> &str {
    template.split('{').next().unwrap_or_default()
}

pub fn variables(template: &str) -> impl Iterator<Item = &str> {
    split_expressions(template).flat_map(|(expression, _)| variable_names(expression))
}

/// Expands `template`. `value` returns the encoded text of each variable. If it returns `None`, a
/// parameter or fragment is omitted, and any other part is [`DEFAULT_VALUE`].
pub fn expand(template: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut uri = prefix(template).to_owned();
    for (expression, literal) in split_expressions(template) {
        let operator = expression.chars().next();
        let (first, separator) = match operator {
            Some('#') => ("#", ","),
            Some('.') => (".", "."),
            Some('/') => ("/", "/"),
            Some(';') => (";", ";"),
            Some('?') => ("?", "&"),
            Some('&') => ("&", "&"),
            _ => ("", ","),
        };
        let texts = variable_names(expression).filter_map(|name| match operator {
            Some(';' | '?' | '&') => Some(format!("{name}={}", value(name)?)),
            Some('#') => value(name),
            _ => value(name).or(Some(DEFAULT_VALUE.to_owned())),
        });
        for (index, text) in texts.enumerate() {
            uri.extend([if index == 0 { first } else { separator }, &text]);
        }
        uri.push_str(literal);
    }
    uri
}

/// Returns the most severe grammar violation in `template`.
pub fn find_problem(template: &str) -> Option<Problem> {
    static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
        let character = "(?:[A-Za-z0-9_]|%[0-9A-Fa-f]{2})";
        let variable = format!(r"{character}(?:\.?{character})*(?:\*|:[1-9][0-9]{{0,3}})?");
        Regex::new(&format!("^[+#./;?&]?{variable}(?:,{variable})*$"))
            .expect("the pattern is valid")
    });
    let (expressions, mut literals): (Vec<_>, Vec<_>) = split_expressions(template).unzip();
    literals.push(prefix(template));
    let is_illegal = |c: char| c.is_ascii_control() || " \"<>\\^`|".contains(c);
    let is_unclosed = expressions.len() < template.matches('{').count();
    let (reason, is_usable) = if is_unclosed || expressions.contains(&"") {
        ("has an empty or unclosed expression", false)
    } else if literals.iter().any(|literal| literal.contains('}')) {
        ("has a } that closes nothing", false)
    } else if !expressions
        .iter()
        .all(|expression| EXPRESSION.is_match(expression))
    {
        ("has a variable that RFC 6570 does not allow", true)
    } else if literals.iter().any(|literal| literal.contains(is_illegal)) {
        ("has a character that must be percent-encoded", true)
    } else {
        return None;
    };
    Some(Problem { reason, is_usable })
}

/// Each closed expression, without its braces, and the literal text after it.
fn split_expressions(template: &str) -> impl Iterator<Item = (&str, &str)> {
    let opened = template.split('{').skip(1);
    opened.filter_map(|rest| rest.split_once('}'))
}

fn variable_names(expression: &str) -> impl Iterator<Item = &str> {
    let variables = expression.trim_start_matches(OPERATORS).split(',');
    variables.filter_map(|variable| variable.split([':', '*']).next())
}
