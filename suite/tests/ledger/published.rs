//! Compares the ledger with the specification checkout in `MCP_SPEC_DIR`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use mcp_proctor::internal::judge;
use mcp_proctor::internal::ledger::{self, Requirement, Source};
use mcp_proctor::protocol::Revision;

use super::sentences::{Sentence, extract_sentences, slugify_heading, split_words};

#[test]
#[ignore = "needs MCP_SPEC_DIR"]
fn published_spec_has_no_normative_sentence_outside_the_ledger() {
    let listed: HashSet<_> = list_citations()
        .flat_map(|(_, source, revision)| {
            let location = (revision, source.page.as_str(), source.anchor.as_str());
            source
                .fingerprints
                .iter()
                .map(move |fingerprint| (location, fingerprint.clone()))
        })
        .collect();
    let mut missing = Vec::new();
    for page in PAGES.iter() {
        for sentence in page
            .sentences
            .iter()
            .filter(|sentence| sentence.is_normative())
        {
            let Sentence { anchor, text } = sentence;
            let (revision, name, fingerprint) = (page.revision, &page.name, sentence.fingerprint());
            let location = (revision, name.as_str(), anchor.as_str());
            if !listed.contains(&(location, fingerprint.clone())) {
                missing.push(format!("{revision} {name}#{anchor} {fingerprint}: {text}"));
            }
        }
    }
    assert_no_problems("sentences are missing from the ledger", &missing);
}

#[test]
#[ignore = "needs MCP_SPEC_DIR"]
fn published_spec_has_every_anchor_and_fingerprint_of_the_ledger() {
    let mut stale = Vec::new();
    for (requirement, source, revision) in list_citations() {
        let Source { page, anchor, .. } = source;
        let location = format!("{}: {revision} {page}#{anchor}", requirement.id);
        let present: Vec<_> = find_section_sentences(revision, source)
            .map(Sentence::fingerprint)
            .collect();
        if present.is_empty() {
            stale.push(format!("{location} does not exist"));
            continue;
        }
        for missing_fingerprint in source
            .fingerprints
            .iter()
            .filter(|fingerprint| !present.contains(fingerprint))
        {
            stale.push(format!("{location} has no sentence {missing_fingerprint}"));
        }
    }
    assert_no_problems("sources are stale", &stale);
}

#[test]
#[ignore = "needs MCP_SPEC_DIR"]
fn published_spec_is_not_quoted_by_the_ledger() {
    const NGRAM_LENGTH: usize = 8;
    let pages: Vec<_> = PAGES.iter().map(|page| split_words(&page.text)).collect();
    let ngrams: HashSet<_> = pages
        .iter()
        .flat_map(|page| page.windows(NGRAM_LENGTH))
        .collect();
    let mut quotations = Vec::new();
    for requirement in ledger::requirements() {
        for text in requirement.reason.iter().chain([&requirement.summary]) {
            if let Some(ngram) = split_words(text)
                .windows(NGRAM_LENGTH)
                .find(|ngram| ngrams.contains(ngram))
            {
                quotations.push(format!("{}: {}", requirement.id, ngram.join(" ")));
            }
        }
    }
    assert_no_problems("entries quote the specification", &quotations);
}

#[test]
#[ignore = "needs MCP_SPEC_DIR"]
fn published_spec_has_section_that_each_check_links_to() {
    let mut dead_links = Vec::new();
    for check in judge::registry() {
        for revision in check.revisions.iter() {
            let location = check.spec_section(revision);
            let name = location.split('#').next().unwrap();
            let is_not_loaded = name.starts_with("https://") || DERIVED_PAGES.contains(&name);
            if !is_not_loaded && !has_section(revision, location) {
                dead_links.push(format!("{}: {revision} {location}", check.id));
            }
        }
    }
    assert_no_problems("links are dead", &dead_links);
}

fn has_section(revision: Revision, location: &str) -> bool {
    let (name, anchor) = location.split_once('#').unwrap_or((location, ""));
    let matches_name = |page: &&Page| {
        page.revision == revision && revision.link(&page.name) == revision.link(name)
    };
    PAGES.iter().find(matches_name).is_some_and(|page| {
        let mut headings = page.text.lines().filter(|line| line.starts_with("##"));
        anchor.is_empty() || headings.any(|heading| slugify_heading(heading) == anchor)
    })
}

struct Page {
    revision: Revision,
    name: String,
    text: String,
    sentences: Vec<Sentence>,
}

/// The changelog only summarises other pages, and the schema page is generated from the schema.
const DERIVED_PAGES: [&str; 2] = ["changelog", "schema"];

static PAGES: LazyLock<Vec<Page>> = LazyLock::new(|| {
    let root = PathBuf::from(std::env::var_os("MCP_SPEC_DIR").expect("MCP_SPEC_DIR is not set"));
    let tasks = root.join("extensions/tasks/tasks.md");
    let mut pages = vec![read_page(
        Revision::Jul2026,
        Source::TASKS_EXTENSION,
        &tasks,
    )];
    for revision in Revision::ALL {
        let directory = root.join("docs/specification").join(revision.date());
        for path in find_mdx_files(&directory) {
            let name = path.strip_prefix(&directory).unwrap().with_extension("");
            let name = name.to_string_lossy().replace('\\', "/");
            if !DERIVED_PAGES.contains(&name.as_str()) {
                pages.push(read_page(revision, &name, &path));
            }
        }
    }
    pages
});

fn read_page(revision: Revision, name: &str, path: &Path) -> Page {
    let text = mcp_proctor::internal::files::read_text(path).unwrap();
    Page {
        revision,
        name: name.to_owned(),
        sentences: extract_sentences(&text),
        text,
    }
}

fn find_mdx_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(find_mdx_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "mdx") {
            files.push(path);
        }
    }
    files
}

/// Every source that the ledger cites, except JSON-RPC, which is not in the checkout.
fn list_citations() -> impl Iterator<Item = (&'static Requirement, &'static Source, Revision)> {
    ledger::requirements()
        .iter()
        .flat_map(|entry| entry.sources.iter().map(move |source| (entry, source)))
        .filter(|(_, source)| source.page != Source::JSON_RPC)
        .flat_map(|(entry, source)| {
            source
                .revisions
                .iter()
                .map(move |&revision| (entry, source, revision))
        })
}

fn find_section_sentences(
    revision: Revision,
    source: &Source,
) -> impl Iterator<Item = &'static Sentence> {
    PAGES
        .iter()
        .filter(move |page| page.revision == revision && page.name == source.page)
        .flat_map(|page| &page.sentences)
        .filter(|sentence| sentence.anchor == source.anchor)
}

fn assert_no_problems(description: &str, problems: &[String]) {
    assert!(
        problems.is_empty(),
        "{} {description}:\n{}",
        problems.len(),
        problems.join("\n")
    );
}
