//! Finds the name to suggest for a misspelled one.

const MIN_SIMILARITY: f64 = 0.5;

/// Returns the first of `names` that is exactly one edit from `input`. For input in which unknown
/// names are legal, so that only a near miss is an error.
pub fn find_one_edit_away<'a>(
    input: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    names
        .into_iter()
        .find(|name| strsim::osa_distance(input, name) == 1)
}

/// Returns the first of `names` with the smallest edit distance to `input`, however large.
pub fn find_closest<'a>(input: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names
        .into_iter()
        .min_by_key(|name| strsim::levenshtein(name, input))
}

/// Returns the value of the `(name, value)` candidate whose name is most similar to `input`, if its
/// normalized similarity exceeds 0.5.
pub fn find_most_similar<'a, T>(
    input: &str,
    candidates: impl IntoIterator<Item = (&'a str, T)>,
) -> Option<T> {
    candidates
        .into_iter()
        .map(|(name, value)| (strsim::normalized_damerau_levenshtein(input, name), value))
        .filter(|(similarity, _)| *similarity > MIN_SIMILARITY)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 3] = ["command", "args", "headers"];

    #[test]
    fn one_edit_includes_a_transposition_and_excludes_an_exact_match() {
        assert_eq!(find_one_edit_away("agrs", NAMES), Some("args"));
        assert_eq!(find_one_edit_away("args", NAMES), None);
        assert_eq!(find_one_edit_away("cmd", NAMES), None);
    }

    #[test]
    fn closest_name_has_no_distance_limit() {
        assert_eq!(find_closest("hdrs-of-the-request", NAMES), Some("headers"));
    }

    #[test]
    fn most_similar_requires_minimum_similarity() {
        let candidates = [("tools", 1), ("prompts", 2)];
        assert_eq!(find_most_similar("promt", candidates), Some(2));
        assert_eq!(find_most_similar("xyz", candidates), None);
    }
}
