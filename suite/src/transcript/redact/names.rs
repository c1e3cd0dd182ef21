//! Classifies names and values as credentials, configuration or ordinary text.

use super::shapes;

const CREDENTIAL_SUFFIXES: [&str; 4] = ["key", "password", "secret", "token"];
/// Words that mark a variable as a secret at any position in its name.
const SECRET_WORDS: &str = "auth authorization bearer cookie credential credentials dsn key pass \
    passphrase passwd password pat pin pw secret token";
/// Last words of the names of ordinary settings.
const SETTING_WORDS: &str = "branch bucket count database db dir directory domain encoding \
    endpoint env environment file format home host hostname lang language level limit locale \
    mode model ms name namespace org path port profile project pythonpath region root schema \
    seconds size stage table timeout timezone transport tz uri url user username version zone";
/// A `token` with one of these qualifiers is a cursor or a lexical token.
const NON_CREDENTIAL_QUALIFIERS: &str = "cancellation change continuation cursor delta eos \
    idempotency invalid next page pagination paging prev previous progress resume resumption \
    stop sync unexpected";
/// A `key` is a credential only with one of these qualifiers.
const KEY_QUALIFIERS: &str = "access account api app auth client encryption license master \
    private secret service signing subscription";
const MAX_WORD_LENGTH: usize = 15;
const MAX_NUMBER_LENGTH: usize = 6;

/// What the name of a member or of a `NAME=value` pair says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sensitivity {
    /// Any value is a secret.
    Password,
    /// The value is a secret unless it is ordinary text.
    Token,
}

/// Whether a header, field or option of this name holds a credential.
pub fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIAL_SUFFIXES.iter().any(|end| name.ends_with(end))
}

/// Whether `name` marks an environment variable as a secret.
pub fn is_secret_variable(name: &str) -> bool {
    is_credential_name(name) || (split_words(name).iter()).any(|word| contains(SECRET_WORDS, word))
}

/// Whether both `name` and `value` are those of an ordinary setting, such as `REGION=eu-west-1`.
pub fn is_configuration(name: &str, value: &str) -> bool {
    (split_words(name).last()).is_some_and(|word| contains(SETTING_WORDS, word))
        && !is_secret_variable(name)
        && is_ordinary_text(value)
        && shapes::find_credentials(value.as_bytes()).is_empty()
}

/// `None` if `name` is not that of a credential.
pub(super) fn classify_name(name: &str) -> Option<Sensitivity> {
    let words = split_words(name);
    let (last, qualifiers) = words.split_last()?;
    let qualifier = qualifiers.last().map_or("", String::as_str);
    let ends_with = |suffixes: &str| suffixes.split(' ').any(|suffix| last.ends_with(suffix));
    if ends_with("password passwd passphrase") {
        return Some(Sensitivity::Password);
    }
    let is_token = match (last.strip_suffix("token"), last.strip_suffix("key")) {
        (Some(prefix), _) => ![prefix, qualifier]
            .iter()
            .any(|word| contains(NON_CREDENTIAL_QUALIFIERS, word)),
        (_, Some("")) => contains(KEY_QUALIFIERS, qualifier),
        (_, Some(prefix)) => contains(KEY_QUALIFIERS, prefix),
        _ => contains("pass pwd", last) || ends_with("secret credential credentials authorization"),
    };
    is_token.then_some(Sensitivity::Token)
}

/// Whether `text` consists of words and short numbers, as prose, paths and slugs do.
pub(super) fn is_ordinary_text(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_alphanumeric())
        .all(|segment| {
            let word = segment.trim_end_matches(|character: char| character.is_ascii_digit());
            let digit_count = segment.len() - word.len();
            let is_word = word.bytes().all(|byte| byte.is_ascii_uppercase())
                || word.bytes().all(|byte| byte.is_ascii_alphabetic())
                    && word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
            match word.len() {
                0 => digit_count <= MAX_NUMBER_LENGTH,
                length => is_word && length <= MAX_WORD_LENGTH && digit_count <= 2,
            }
        })
}

fn contains(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// The lowercase words of a name in snake, kebab or camel case.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len());
    let mut follows_lowercase = false;
    for character in name.chars() {
        if follows_lowercase && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lowercase = character.is_ascii_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }
    let words = spaced.split(|character: char| !character.is_ascii_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}
