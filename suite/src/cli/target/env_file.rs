//! The `envFile` of an `mcp.json` entry. As in VS Code, values are literal: `$` expands nothing.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;

use crate::files;

/// One blank line, comment or assignment. A value that is enclosed in quotes may span lines, and
/// in any other value `#` starts a comment unless it is inside quotes.
static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x) \A [^\S\n]*
        (?: (?: export [^\S\n]+ )? (?<name> [^\s=:\#]+ ) [^\S\n]* [=:] [^\S\n]*
            (?: " (?<double> (?: \\" | [^"] )* ) "
              | ' (?<single> (?: \\' | [^'] )* ) '
              | ` (?<backtick> (?: \\` | [^`] )* ) `
              | (?<bare> (?: "[^"\n]*"? | '[^'\n]*'? | `[^`\n]*`? | [^\#\n"'`] )* )
            )
        )?
        [^\S\n]* (?: \# .* )? (?: \n | \z )"#;
    Regex::new(pattern).expect("the pattern is a tested constant")
});

/// The names and values in the file at `path`, in order.
pub(super) fn read_variables(path: &Path) -> Result<Vec<(String, String)>> {
    let text = files::read_text(path)?
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let (mut variables, mut offset) = (Vec::new(), 0);
    while let Some(statement) = STATEMENT
        .captures(&text[offset..])
        .filter(|found| !found[0].is_empty())
    {
        offset += statement[0].len();
        let get_group = |name| statement.name(name).map(|group| group.as_str());
        let value = (get_group("double")
            .map(|value| value.replace(r"\n", "\n").replace(r"\r", "\r")))
        .or_else(|| {
            get_group("single")
                .or(get_group("backtick"))
                .map(str::to_owned)
        })
        .or_else(|| get_group("bare").map(|value| value.trim_end().to_owned()));
        variables.extend(get_group("name").map(str::to_owned).zip(value));
    }
    // The line itself may hold a secret, so the message gives only its number.
    ensure!(
        offset == text.len(),
        "line {} of {} is not NAME=VALUE",
        text[..offset].matches('\n').count() + 1,
        path.display()
    );
    Ok(variables)
}
