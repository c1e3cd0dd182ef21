//! Strings that match a regular expression.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind, Repetition};

use super::Choices;

/// Tried in order, so that the simplest match is readable.
const PREFERRED_CHARS: &str = "a1A-_. bcxyz0239BCXZ!@#$%&*+/:=?";
const MAX_BYTES: usize = 1 << 17;

pub(super) struct Pattern(Hir);

struct MatchBuilder<'c, 'b> {
    choices: &'c mut Choices<'b>,
    text: String,
    /// How many characters repetitions should still add to the shortest match.
    remaining_chars: usize,
    use_edge_cases: bool,
    step_count: usize,
}

impl Pattern {
    /// Lookarounds are dropped; the validator rejects a string that fails one.
    pub(super) fn new(source: &str) -> Option<Self> {
        let parsed = ParserBuilder::new().build().parse(&translate(source));
        parsed.ok().map(Self)
    }

    /// Generates a match, of at least `length` characters if the pattern allows.
    pub(super) fn generate_match(
        &self,
        length: usize,
        use_edge_cases: bool,
        choices: &mut Choices,
    ) -> String {
        let shortest = self.0.properties().minimum_len().unwrap_or(0);
        let mut builder = MatchBuilder {
            choices,
            text: String::new(),
            remaining_chars: length.saturating_sub(shortest),
            use_edge_cases,
            step_count: 0,
        };
        builder.append_match(&self.0);
        builder.text
    }
}

impl MatchBuilder<'_, '_> {
    fn append_match(&mut self, hir: &Hir) {
        self.step_count += 1;
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
            HirKind::Literal(literal) => self.text.push_str(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => {
                let character = self.pick_class_char(class);
                self.text.extend(character);
            }
            HirKind::Capture(capture) => self.append_match(&capture.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.append_match(part)),
            HirKind::Alternation(parts) => {
                if let Some(part) = self.choices.pick(parts) {
                    self.append_match(part);
                }
            }
            HirKind::Repetition(repetition) => self.append_repetition(repetition),
        }
    }

    fn append_repetition(&mut self, repetition: &Repetition) {
        let unit = repetition
            .sub
            .properties()
            .minimum_len()
            .unwrap_or(1)
            .max(1);
        let max_extra = repetition.max.map_or(usize::MAX, |max| {
            max.saturating_sub(repetition.min) as usize
        });
        let mut extra = self.remaining_chars.div_ceil(unit).min(max_extra);
        if self.use_edge_cases && self.choices.one_in(3) {
            extra = self.choices.size(extra);
        }
        self.remaining_chars = self.remaining_chars.saturating_sub(extra * unit);
        for _ in 0..(repetition.min as usize).saturating_add(extra) {
            if self.text.len().max(self.step_count) > MAX_BYTES {
                return;
            }
            self.append_match(&repetition.sub);
        }
    }

    fn pick_class_char(&mut self, class: &ClassUnicode) -> Option<char> {
        let is_in_class = |c: &char| {
            class
                .iter()
                .any(|range| (range.start()..=range.end()).contains(c))
        };
        let (before, after) = PREFERRED_CHARS.split_at(self.choices.below(PREFERRED_CHARS.len()));
        let preferred = after.chars().chain(before.chars()).find(is_in_class);
        if preferred.is_some() && !(self.use_edge_cases && self.choices.one_in(4)) {
            return preferred;
        }
        let range = self.choices.pick(class.ranges())?;
        let code_point = range.start() as usize + self.choices.below(range.len());
        Some(char::from_u32(code_point as u32).unwrap_or(range.end()))
    }
}

/// From ECMA-262, whose `\d` and `\w` are ASCII, to the syntax of `regex`.
fn translate(source: &str) -> String {
    let mut translated = String::new();
    let mut groups = Vec::new();
    let mut in_class = false;
    let mut rest = source.chars();
    while let Some(character) = rest.next() {
        match character {
            '\\' => match rest.next() {
                Some('d') => translated.push_str("[0-9]"),
                Some('w') => translated.push_str("[0-9A-Za-z_]"),
                Some('0') => translated.push_str(r"\x00"),
                escaped => translated.extend(['\\'].into_iter().chain(escaped)),
            },
            '[' if in_class => translated.push_str(r"\["),
            '[' | ']' => {
                in_class = character == '[';
                translated.push(character);
            }
            '(' if !in_class => {
                let is_lookaround = ["?=", "?!", "?<=", "?<!"]
                    .iter()
                    .any(|prefix| rest.as_str().starts_with(prefix));
                groups.push(is_lookaround.then_some(translated.len()));
                translated.push('(');
            }
            ')' if !in_class => match groups.pop().flatten() {
                Some(start) => translated.truncate(start),
                None => translated.push(')'),
            },
            _ => translated.push(character),
        }
    }
    translated
}
