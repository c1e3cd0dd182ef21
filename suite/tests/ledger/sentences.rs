//! Splits a page of the specification into sentences, and fingerprints them.

use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

#[derive(Debug)]
pub struct Sentence {
    pub anchor: String,
    pub text: String,
}

impl Sentence {
    pub fn is_normative(&self) -> bool {
        KEYWORD.is_match(&self.text)
    }

    /// Depends on the words alone, so that new markup, wrapping or link targets change nothing.
    pub fn fingerprint(&self) -> String {
        let digest = Sha256::digest(split_words(&self.text).join(" "));
        digest[..4]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}

/// A list item without a keyword is joined to the keyword sentence that introduces its list.
pub fn extract_sentences(page: &str) -> Vec<Sentence> {
    let blocks = parse_blocks(page);
    let mut sentences = Vec::new();
    let mut lead_ins: Vec<(&Block, String)> = Vec::new();
    for (index, block) in blocks.iter().enumerate() {
        lead_ins.retain(|(outer, _)| block.is_under(outer));
        let mut texts = split_sentences(&block.text);
        if let (Some((_, lead_in)), Some(first)) = (lead_ins.last(), texts.first_mut())
            && !KEYWORD.is_match(first)
        {
            *first = format!("{lead_in} {first}");
        }
        if let Some(item) = blocks.get(index + 1).filter(|next| next.is_under(block))
            && let Some(last) = texts.last().filter(|last| introduces_requirements(last))
        {
            lead_ins.push((block, last.clone()));
            // If the items have their own keywords, the lead-in is a separate requirement.
            if !split_sentences(&item.text)
                .first()
                .is_some_and(|s| KEYWORD.is_match(s))
            {
                texts.pop();
            }
        }
        sentences.extend(texts.into_iter().map(|text| Sentence {
            anchor: block.anchor.clone(),
            text,
        }));
    }
    sentences
}

pub fn split_words(text: &str) -> Vec<String> {
    text.split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
        .collect()
}

static KEYWORD: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\b(MUST|REQUIRED|SHALL|SHOULD|RECOMMENDED)\b"));
static HEADING: LazyLock<Regex> = LazyLock::new(|| compile_regex("^#+ "));
static ITEM: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^([-*]|[0-9]+\.) +"));
static LINK_TARGET: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\]\([^)]*\)|\]\[[^\]]*\]"));
static FULL_STOP: LazyLock<Regex> = LazyLock::new(|| compile_regex(r#"[.!?][*_)"]* +"#));

/// A paragraph, a list item or a table row.
struct Block {
    anchor: String,
    /// A list item's indentation.
    depth: Option<usize>,
    text: String,
}

impl Block {
    fn is_under(&self, outer: &Self) -> bool {
        self.anchor == outer.anchor && self.depth > outer.depth
    }
}

fn compile_regex(source: &str) -> Regex {
    Regex::new(source).unwrap()
}

fn introduces_requirements(sentence: &str) -> bool {
    KEYWORD.is_match(sentence) && sentence.trim_end_matches('*').ends_with(':')
}

fn parse_blocks(page: &str) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut anchor = String::new();
    let (mut in_code, mut in_block) = (false, false);
    for line in skip_front_matter(page) {
        let text = line.trim_start_matches([' ', '>']).trim_end();
        let is_fence = text.starts_with("```");
        let is_tag = text.starts_with('<') && text.ends_with('>') && !KEYWORD.is_match(text);
        in_code ^= is_fence;
        if in_code || is_fence || is_tag || text.is_empty() {
            in_block = false;
        } else if HEADING.is_match(text) {
            anchor = slugify_heading(text);
            in_block = false;
        } else {
            let (is_item, is_row) = (ITEM.is_match(text), text.starts_with('|'));
            match blocks.last_mut() {
                Some(last) if in_block && !is_item && !is_row => last.text += &format!(" {text}"),
                _ => blocks.push(Block {
                    anchor: anchor.clone(),
                    depth: is_item.then(|| line.len() - line.trim_start().len()),
                    text: ITEM.replace(text, "").into_owned(),
                }),
            }
            in_block = !is_row;
        }
    }
    blocks
}

fn skip_front_matter(page: &str) -> impl Iterator<Item = &str> {
    let mut lines = page.lines().peekable();
    if lines.next_if_eq(&"---").is_some() {
        lines.find(|line| *line == "---");
    }
    lines
}

pub fn slugify_heading(heading: &str) -> String {
    let mut heading = LINK_TARGET.replace_all(heading, "").to_lowercase();
    heading.retain(|character| character.is_alphanumeric() || matches!(character, ' ' | '-'));
    heading.split_whitespace().collect::<Vec<_>>().join("-")
}

fn split_sentences(block: &str) -> Vec<String> {
    let text = LINK_TARGET.replace_all(block, "]");
    let mut sentences = Vec::new();
    let mut start = 0;
    for stop in FULL_STOP.find_iter(&text) {
        let (before, after) = (&text[..stop.start()], &text[stop.end()..]);
        let abbreviated = before.ends_with("e.g") || before.ends_with("i.e");
        if !abbreviated && !after.starts_with(char::is_lowercase) {
            sentences.push(text[start..stop.end()].trim().to_owned());
            start = stop.end();
        }
    }
    sentences.push(text[start..].trim().to_owned());
    sentences.retain(|sentence| !sentence.is_empty());
    sentences
}

#[test]
fn each_list_item_under_keyword_is_requirement() {
    let page = "---\ntitle: MUST\n---\n## Tea & `Cake`\n\nBoil it, e.g. Twice. Hosts **MUST**:\n\n\
                - pour\n  slowly\n- Guests SHOULD sip\n\n```\nMUST\n```\n\nLater:\n\n- wash up\n";
    let requirements: Vec<_> = extract_sentences(page)
        .into_iter()
        .filter(Sentence::is_normative)
        .map(|sentence| format!("{}: {}", sentence.anchor, sentence.text))
        .collect();
    assert_eq!(
        requirements,
        [
            "tea-cake: Hosts **MUST**: pour slowly",
            "tea-cake: Guests SHOULD sip"
        ]
    );
}

#[test]
fn fingerprint_depends_on_words_and_ignores_markup() {
    let fingerprint = |page| extract_sentences(page)[0].fingerprint();
    let plain = fingerprint("Hosts MUST pour tea.");
    assert_eq!(plain, fingerprint("Hosts **MUST**\npour [`tea`](/pot)."));
    assert_ne!(plain, fingerprint("Hosts MUST NOT pour tea."));
}
