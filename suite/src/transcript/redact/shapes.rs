//! Finds credentials by their shape, in text that has no escapes.

use std::ops::Range;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::bytes::Regex;

use super::names::{Sensitivity, classify_name, is_ordinary_text};

/// Tokens with a vendor's prefix.
const VENDOR_TOKENS: [&str; 16] = [
    r"gh[pousr]_[A-Za-z0-9]{20,}",
    r"(?:github_pat|sb_secret|lin_api|dckr_pat|do[opr]_v1)_[\w-]{20,}",
    r"gl(?:pat|ptt|rt|dt)-[\w-]{16,}",
    r"(?:sk|pplx|xai|tvly|pypi)-[\w-]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",
    r"(?:whsec|npm|hf|gsk|ntn|secret|shpat|shpss|sbp|r8)_[A-Za-z0-9]{24,}",
    r"(?:figd|glsa|glc|sntrys|sntryu)_[\w-]{24,}",
    r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{30,}",
    r"(?:ya29\.|GOCSPX-|hv[sb]\.)[\w-]{20,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}",
    r"dapi[0-9a-f]{32}",
    r"ATATT[\w=-]{30,}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{20,}",
    r"T[A-Z0-9]{8,}/B[A-Z0-9]{8,}/[A-Za-z0-9]{20,}",
];
const MAX_NAME_LENGTH: usize = 64;
const MIN_TOKEN_LENGTH: usize = 6;

/// A pattern whose last matched group is the credential, and a test of that group's text.
type Predicate = fn(&str) -> bool;
type Shape = (Regex, Predicate);

static SHAPES: LazyLock<[Shape; 7]> = LazyLock::new(|| {
    let is_random: Predicate = |text| !is_ordinary_text(text);
    let shapes: [(&str, Predicate); 7] = [
        (&format!(r"\b({})", VENDOR_TOKENS.join("|")), is_random),
        // Checks read a JWT's claims, which grant nothing without the signature.
        (r"eyJ[\w-]{6,}\.[\w-]{2,}\.([\w.-]{7,}[\w-])", |_| true),
        (
            r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s*((?:[\w-]+: [^\n]*\s+)*[A-Za-z0-9+/=][A-Za-z0-9+/=\s]*[A-Za-z0-9+/=])",
            |_| true,
        ),
        (r#"://[^\s:/?#@"'\\]*:([^\s/?#"\\]+)@"#, |_| true),
        (r"\b(?i:bearer) +([\w.~+/-]{8,}=*)", is_random),
        (
            r"(?i:authorization)\W{1,4}(?i:bearer|basic|token|dpop) +([\w.~+/-]{6,}=*)",
            |_| true,
        ),
        (r"\b(?i:basic) +([A-Za-z0-9+/]{6,}=*)", |text| {
            let decoded = BASE64_STANDARD.decode(text).unwrap_or_default();
            String::from_utf8(decoded).is_ok_and(|pair| pair.contains(':'))
        }),
    ];
    shapes.map(|(source, accepts)| (compile_regex(source), accepts))
});

/// The end of a credential's name, a separator, and a quoted or bare value.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"(?i:password|passwd|passphrase|pass|pwd|secret|token|key|credentials?)["']?[ \t]*([:=])[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\s"'\\&;,)}\]]+))"#,
    )
});

/// The byte ranges of the credentials in `text`. They may overlap.
pub(super) fn find_credentials(text: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for (pattern, accepts) in SHAPES.iter() {
        for group in pattern.captures_iter(text).filter_map(|found| found.get(1)) {
            let value = String::from_utf8_lossy(group.as_bytes());
            if accepts(&value) && !is_reference(&value) {
                ranges.push(group.range());
            }
        }
    }
    let mut offset = 0;
    while let Some(found) = ASSIGNMENT.captures_at(text, offset) {
        let value = (2..=4).find_map(|index| found.get(index));
        let (Some(separator), Some(value)) = (found.get(1), value) else {
            break;
        };
        offset = separator.end();
        let before = text[separator.start().saturating_sub(MAX_NAME_LENGTH)..separator.start()]
            .trim_ascii_end();
        let before = before
            .strip_suffix(b"\"")
            .or(before.strip_suffix(b"'"))
            .unwrap_or(before);
        let name = before
            .rsplit(|byte| !byte.is_ascii_alphanumeric() && !b"_- ".contains(byte))
            .next();
        // After a colon, a bare word is more often prose: "password: required".
        let is_prose = separator.as_bytes() == b":" && found.get(4).is_some();
        let sensitivity =
            classify_name(&String::from_utf8_lossy(name.unwrap_or_default())).map(|sensitivity| {
                if is_prose {
                    Sensitivity::Token
                } else {
                    sensitivity
                }
            });
        let value_text = String::from_utf8_lossy(value.as_bytes());
        if sensitivity.is_some_and(|sensitivity| is_credential_value(sensitivity, &value_text)) {
            ranges.push(value.range());
            offset = value.end();
        }
    }
    ranges
}

/// Whether `value` is a credential, given the `sensitivity` of its name.
pub(super) fn is_credential_value(sensitivity: Sensitivity, value: &str) -> bool {
    if is_reference(value) || matches!(value, "" | "true" | "false" | "null" | "string") {
        return false;
    }
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    let is_identifier = !value.contains(char::is_whitespace) && !value.starts_with('/');
    sensitivity == Sensitivity::Password
        || value.len() >= MIN_TOKEN_LENGTH
            && is_identifier
            && (has_digit || value.len() >= 16 || !is_ordinary_text(value))
}

/// Compiles one of our own patterns, with ASCII character classes.
pub(super) fn compile_regex(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("the pattern is valid")
}

/// Whether `value` is a template variable or a mask, such as `${TOKEN_OPTIONS}`, `<key>` or `***`.
fn is_reference(value: &str) -> bool {
    value.starts_with(['{', '<', '[', '='])
        || value.starts_with("${")
        || value.starts_with("redacted")
        || value.bytes().all(|byte| b"*.x".contains(&byte))
}
