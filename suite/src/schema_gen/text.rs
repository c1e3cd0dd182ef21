//! String generation: default values, formats and edge cases.

use super::Choices;
use super::compile::Conjunction;
use super::pattern::Pattern;

/// Strings that expose bugs in parsers, encoders and naive code. None is harmful if interpreted.
pub(crate) const EDGE_CASE_STRINGS: &[&str] = &[
    "",
    " ",
    "\n",
    "\0",
    "\"",
    "\\",
    "é",
    "😀",
    "\u{2028}",
    "a\r\nb",
    " a ",
    "\t",
    "\u{1b}[0m",
    "\u{7f}",
    "\u{85}",
    "\u{feff}",
    "\u{fffd}",
    "\u{10ffff}",
    "e\u{301}",
    "\u{202e}ba",
    "İß",
    "日本語",
    "0",
    "-1",
    "null",
    "{}",
    "[",
    "%",
    "%s%n",
    "%00",
    "{a}",
    "${a}",
    "'",
    "<a>&",
    "a/b",
    "a,b",
    "*",
    "(",
    "__proto__",
    "constructor",
    "\n\ndata: a",
    "=?base64?YQ==?=",
];

/// Just past common buffer sizes.
const LONG_LENGTHS: [usize; 3] = [257, 4097, 65_537];
const MAX_LENGTH: usize = 1 << 17;
const WORDS: [&str; 6] = ["test", "a", "b", "hello world", "Alpha", "42"];

struct Format {
    names: &'static [&'static str],
    /// The first sample is the simplest.
    samples: &'static [&'static str],
    is_address: bool,
}

const fn text_format(names: &'static [&'static str], samples: &'static [&'static str]) -> Format {
    Format {
        names,
        samples,
        is_address: false,
    }
}

/// `samples` must use only reserved names and addresses, which reach no real host.
const fn address_format(
    names: &'static [&'static str],
    samples: &'static [&'static str],
) -> Format {
    Format {
        names,
        samples,
        is_address: true,
    }
}

#[rustfmt::skip]
static FORMATS: &[Format] = &[
    text_format(&["date-time"], &["2025-01-15T12:00:00Z", "1970-01-01T00:00:00Z", "2024-02-29T23:59:59.999999999+14:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00"]),
    text_format(&["date"], &["2025-01-15", "2024-02-29", "1969-12-31", "0001-01-01", "9999-12-31"]),
    text_format(&["time"], &["12:00:00Z", "00:00:00Z", "23:59:59.999-12:00"]),
    text_format(&["duration"], &["PT1S", "PT0S", "P1Y2M3DT4H5M6S"]),
    text_format(&["uuid", "guid", "uuid4"], &["3f2b8c1e-5d4a-4b6f-9a7c-0e1d2c3b4a59", "FFFFFFFF-FFFF-4FFF-BFFF-FFFFFFFFFFFF"]),
    text_format(&["json-pointer"], &["/a", "", "/~0/~1/0"]),
    text_format(&["relative-json-pointer"], &["0", "1/a"]),
    text_format(&["regex"], &["a", "", "^(a|b)*$"]),
    text_format(&["byte", "base64"], &["dGVzdA==", "", "AA==", "/+8="]),
    address_format(&["uri", "url", "iri", "uri-reference", "iri-reference", "endpoint"], &["https://example.invalid/", "http://a.invalid:65535/a%20b?c=%00&c=#d", "https://user@xn--bcher-kva.invalid", "urn:example:a"]),
    address_format(&["uri-template"], &["https://example.invalid/{a}", "https://example.invalid/{+a}{?b,c*}"]),
    address_format(&["email", "idn-email"], &["test@example.invalid", "a.b+c@d.e.invalid"]),
    address_format(&["hostname", "idn-hostname", "host", "domain"], &["example.invalid", "xn--bcher-kva.invalid", "a.b.c.d.invalid"]),
    address_format(&["ipv4", "ip"], &["192.0.2.1", "203.0.113.255"]),
    address_format(&["ipv6"], &["2001:db8::1", "2001:0db8:ffff:ffff:ffff:ffff:ffff:ffff"]),
];

#[derive(Default)]
pub(crate) struct StringGenerator {
    min: usize,
    max: Option<usize>,
    pattern: Option<Pattern>,
    format: Option<&'static Format>,
}

/// Generates an arbitrary string, biased toward short ones.
pub(crate) fn generate_string(choices: &mut Choices) -> String {
    StringGenerator::default().generate(choices)
}

impl StringGenerator {
    /// `member` is the name of the string's member; `pattern` is an additional pattern that it must
    /// match.
    pub(super) fn new(conjunction: &Conjunction, member: &str, pattern: Option<&str>) -> Self {
        let find_format = |name: &str| FORMATS.iter().find(|format| format.names.contains(&name));
        let declared = conjunction
            .keyword_values("format")
            .find_map(|name| find_format(name.as_str()?));
        let encoded = || {
            conjunction
                .keyword_values("contentEncoding")
                .find_map(|name| find_format(name.as_str()?))
        };
        let implied = || find_format(&last_word(member)).filter(|format| format.is_address);
        let own_patterns = conjunction
            .keyword_values("pattern")
            .filter_map(|source| source.as_str());
        Self {
            min: conjunction.lower_bound("minLength"),
            max: conjunction.upper_bound("maxLength"),
            pattern: pattern
                .into_iter()
                .chain(own_patterns)
                .find_map(Pattern::new),
            format: declared.or_else(encoded).or_else(implied),
        }
    }

    pub(super) fn is_address(&self) -> bool {
        self.format.is_some_and(|format| format.is_address)
    }

    /// Returns default string number `index`. `choices` matters only if the first attempt may be
    /// invalid.
    pub(super) fn generate_default(&self, index: usize, choices: &mut Choices) -> String {
        match (self.format, &self.pattern) {
            (Some(format), pattern) if pattern.is_none() || !choices.one_in(2) => {
                let samples = format.samples;
                samples[index % samples.len()].to_owned()
            }
            (_, Some(pattern)) => pattern.generate_match(
                self.clamp_length(4 + index + choices.below(9)),
                false,
                choices,
            ),
            _ if index == 0 => self.resize_to_bounds("test".to_owned()),
            _ => self.resize_to_bounds(format!("{index}test")),
        }
    }

    pub(super) fn generate(&self, choices: &mut Choices) -> String {
        if self.format.is_some() {
            return self.generate_default(choices.below(8), choices);
        }
        if let Some(pattern) = &self.pattern {
            return pattern.generate_match(self.clamp_length(choices.size(300)), true, choices);
        }
        let pick_edge_case =
            |choices: &mut Choices| choices.pick(EDGE_CASE_STRINGS).copied().unwrap_or_default();
        self.resize_to_bounds(match choices.below(8) {
            0..=2 => choices.one_of(WORDS).to_owned(),
            3 | 4 => pick_edge_case(choices).to_owned(),
            5 => [
                choices.one_of(WORDS),
                pick_edge_case(choices),
                pick_edge_case(choices),
            ]
            .concat(),
            6 => (0..choices.size(64))
                .map(|_| generate_char(choices))
                .collect(),
            _ => choices
                .one_of(["a", "é", "😀", "ab "])
                .repeat(choices.size(5000)),
        })
    }

    pub(super) fn list_boundaries(&self) -> Vec<String> {
        if let Some(format) = self.format {
            return format
                .samples
                .iter()
                .map(|&sample| sample.to_owned())
                .collect();
        }
        let lengths = [self.min].into_iter().chain(self.max).chain(LONG_LENGTHS);
        let mut boundaries: Vec<_> = lengths
            .map(|length| self.build_with_length(self.clamp_length(length)))
            .collect();
        boundaries.push("😀".repeat(self.clamp_length(LONG_LENGTHS[0])));
        boundaries.extend(
            EDGE_CASE_STRINGS
                .iter()
                .map(|&text| self.resize_to_bounds(text.to_owned())),
        );
        boundaries
    }

    /// Returns strings that each violate one keyword.
    pub(super) fn list_invalid_values(&self) -> Vec<(&'static str, String)> {
        let longer = self.max.filter(|&max| max < MAX_LENGTH);
        let longer = longer.map(|max| ("maxLength", self.build_with_length(max + 1)));
        let shorter = self.min.checked_sub(1);
        let shorter = shorter.map(|length| ("minLength", self.build_with_length(length)));
        let unmatched = self
            .pattern
            .as_ref()
            .map(|_| ("pattern", self.resize_to_bounds("?! no".to_owned())));
        [longer, shorter, unmatched].into_iter().flatten().collect()
    }

    fn build_with_length(&self, length: usize) -> String {
        let length = length.min(MAX_LENGTH);
        let matching = self
            .pattern
            .as_ref()
            .map(|pattern| pattern.generate_match(length, false, &mut Choices::from_bytes(&[])));
        resize(matching.unwrap_or_default(), length)
    }

    fn clamp_length(&self, length: usize) -> usize {
        length
            .min(self.max.unwrap_or(length))
            .max(self.min)
            .min(MAX_LENGTH)
    }

    fn resize_to_bounds(&self, text: String) -> String {
        if self.min == 0 && self.max.is_none() {
            return text;
        }
        let length = self.clamp_length(text.chars().count());
        resize(text, length)
    }
}

fn resize(text: String, length: usize) -> String {
    text.chars()
        .chain(std::iter::repeat('a'))
        .take(length)
        .collect()
}

fn generate_char(choices: &mut Choices) -> char {
    let limit = choices.one_of([0x80, 0x80, 0x800, 0x1_0000, 0x11_0000]);
    char::from_u32(choices.below(limit) as u32).unwrap_or('a')
}

/// `url` from `imageUrl`, `image_url` and `IMAGE_URL`.
fn last_word(name: &str) -> String {
    let word = name.rsplit(['_', '-']).next().unwrap_or(name);
    let without_uppercase_suffix = word.trim_end_matches(char::is_uppercase);
    let start = match without_uppercase_suffix.len() == word.len() {
        true => word.rfind(char::is_uppercase).unwrap_or(0),
        false => without_uppercase_suffix.len(),
    };
    word[start..].to_lowercase()
}
