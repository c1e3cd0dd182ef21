//! Expands `${NAME}` references.

/// Replaces each `${NAME}` in `text` with the result of `resolve(NAME)`. Substituted values are not
/// expanded again, and a `${` without a closing brace is kept.
pub fn expand_variables<E>(
    mut text: &str,
    mut resolve: impl FnMut(&str) -> Result<String, E>,
) -> Result<String, E> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded.extend([before, &resolve(name)?]);
        text = after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve_name(name: &str) -> Result<String, String> {
        match name {
            "A" => Ok("1".to_owned()),
            "B" => Ok("${A}".to_owned()),
            _ => Err(name.to_owned()),
        }
    }

    #[test]
    fn references_are_expanded_once_and_unclosed_reference_is_kept() {
        let expanded = expand_variables("$A ${A}-${B} ${A", resolve_name);
        assert_eq!(expanded.unwrap(), "$A 1-${A} ${A");
    }

    #[test]
    fn first_resolver_error_is_returned() {
        assert_eq!(
            expand_variables("${A}${X}${Y}", resolve_name).unwrap_err(),
            "X"
        );
    }
}
