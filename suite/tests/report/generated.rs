//! The files that are derived from the code. `MCP_PROCTOR_UPDATE=1` rewrites them.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use mcp_proctor::internal::files::versioned::to_json;
use mcp_proctor::internal::judge::provenance::get_vector_index;
use mcp_proctor::internal::judge::{find_check, registry};
use mcp_proctor::internal::protocol::{Revision, Role, Transport};
use mcp_proctor::internal::report::baseline::Baseline;
use mcp_proctor::internal::report::catalogue::{CheckList, Entry};
use mcp_proctor::internal::report::certificate::Certificate;
use mcp_proctor::internal::report::coverage::Coverage;
use mcp_proctor::internal::report::markdown::escape;
use mcp_proctor::internal::report::profile::Profile;
use mcp_proctor::internal::run::client::auth;
use mcp_proctor::internal::run::project::Project;
use mcp_proctor::internal::util::text::join_display;
use mcp_proctor::internal::vector::client::ClientFile;
use mcp_proctor::internal::vector::{self, VectorFile};
use mcp_proctor::report::Scored;
use schemars::schema_for;

use super::{ROOT, sample};

const RELEASE: &str = Profile::NEWEST;

#[track_caller]
fn assert_file_is_current(name: &str, text: &str) {
    let path = Path::new(ROOT).join(name);
    if fs::read_to_string(&path).is_ok_and(|stored| stored == text) {
        return;
    }
    assert!(
        env::var_os("MCP_PROCTOR_UPDATE").is_some(),
        "{name} is stale: run MCP_PROCTOR_UPDATE=1 cargo test --test suite generated"
    );
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn schemas_are_current() {
    let schemas = [
        ("report", schema_for!(Scored)),
        ("baseline", schema_for!(Baseline)),
        ("project", schema_for!(Project)),
        ("vector", schema_for!(VectorFile)),
        ("client-vector", schema_for!(ClientFile)),
        ("certificate", schema_for!(Certificate)),
    ];
    for (name, schema) in schemas {
        assert_file_is_current(&format!("schemas/{name}.json"), &to_json(&schema).unwrap());
    }
}

#[test]
fn report_matches_its_schema() {
    let validator = jsonschema::validator_for(schema_for!(Scored).as_value()).unwrap();
    let mut report = serde_json::to_value(sample::build_typical_report()).unwrap();
    validator.validate(&report).unwrap();
    report["results"][0]["status"] = "fine".into();
    assert!(!validator.is_valid(&report));
}

/// Only the current release's profile is written, so after that release a new check needs a new
/// minor version.
#[test]
fn current_profile_contains_every_check() {
    let name = format!("profiles/{RELEASE}.toml");
    let stored = fs::read_to_string(Path::new(ROOT).join(&name)).unwrap();
    let (preamble, _) = stored.split_once("[checks]\n").unwrap();
    let mut text = format!("{preamble}[checks]\n");
    for entry in CheckList::from_iter(registry()).checks {
        let revisions = join_display(
            entry.revisions.iter().map(|date| format!("\"{date}\"")),
            ", ",
        );
        let (id, level) = (entry.id, entry.keyword());
        writeln!(
            text,
            "{id:?} = {{ level = {level:?}, revisions = [{revisions}] }}"
        )
        .unwrap();
    }
    assert_file_is_current(&name, &text);
    assert_eq!(Profile::newest().name, RELEASE);
}

/// Every built-in vector that no released profile lists belongs to this release's profile.
#[test]
fn vector_index_lists_every_built_in_vector() {
    let server_names = vector::built_in().iter().map(|vector| vector.name.as_str());
    let client_names = vector::client::built_in()
        .iter()
        .map(|vector| &*vector.name);
    let scenario_names = auth::built_in_scenarios()
        .iter()
        .map(|scenario| &*scenario.name);
    let built_in: [(_, BTreeSet<_>); 2] = [
        (
            Role::Server,
            server_names
                .chain([mcp_proctor::internal::run::server::auth::REFRESH_TOKEN_REUSE])
                .collect(),
        ),
        (Role::Client, client_names.chain(scenario_names).collect()),
    ];
    let mut index = get_vector_index().clone();
    for (role, mut names) in built_in {
        let profiles = index.get_mut(&role).unwrap();
        profiles.remove(RELEASE);
        for released in profiles.values().flatten() {
            names.remove(released.as_str());
        }
        profiles.insert(RELEASE.into(), names.into_iter().map(Into::into).collect());
        assert!(profiles.keys().all(|name| Profile::from_name(name).is_ok()));
    }
    assert_file_is_current("profiles/vectors.json", &to_json(&index).unwrap());
}

#[test]
fn frozen_checks_still_exist_with_same_level() {
    for profile in Profile::all() {
        for id in &profile.required {
            assert!(
                find_check(id).is_some(),
                "profile {} requires {id}",
                profile.name
            );
        }
    }
    for profile in Profile::all()
        .iter()
        .filter(|profile| profile.name != RELEASE)
    {
        for (id, frozen) in &profile.checks {
            assert_eq!(
                find_check(id).map(|check| check.level),
                Some(frozen.level),
                "{id}"
            );
        }
    }
}

#[test]
fn check_catalog_is_current() {
    let mut page = String::from(
        "# Checks\n\n\
        A check is one requirement. A violation of a MUST check can fail a run; that of a SHOULD check warns. \
        `mcp-proctor list` prints this catalogue, and `mcp-proctor explain ID` adds the requirements \
        behind a check. A check applies to every revision and transport unless its last column narrows it.\n\n\
        `MCP_PROCTOR_UPDATE=1 cargo test --test suite generated` writes this page.\n",
    );
    let checks = CheckList::from_iter(registry()).checks;
    for checks in checks.chunk_by(|previous, next| previous.role == next.role) {
        writeln!(page, "\n## On {}s: {} checks", checks[0].role, checks.len()).unwrap();
        for checks in
            checks.chunk_by(|previous, next| get_section_name(previous) == get_section_name(next))
        {
            writeln!(page, "\n### {}\n", get_section_name(&checks[0])).unwrap();
            page.push_str("| Check | Level | Requirement | Only |\n|---|---|---|---|\n");
            for entry in checks {
                let Entry {
                    id, spec, summary, ..
                } = entry;
                let (level, requirement) = (entry.keyword(), escape_summary(summary));
                writeln!(
                    page,
                    "| [`{id}`]({spec}) | {level} | {requirement} | {} |",
                    format_scope(entry)
                )
                .unwrap();
            }
        }
    }
    assert_file_is_current("docs/checks.md", &page);
}

#[test]
fn coverage_page_is_current() {
    assert_file_is_current(
        "reports/coverage.md",
        &Coverage::current().render_markdown(),
    );
}

fn get_section_name(entry: &Entry) -> &str {
    entry.id.rsplit_once('/').unwrap().0
}

/// Escapes `summary` for Markdown, except inside its code spans.
fn escape_summary(summary: &str) -> String {
    let parts = summary.split('`').enumerate();
    join_display(
        parts.map(|(index, part)| {
            if index % 2 == 0 {
                escape(part)
            } else {
                part.to_owned()
            }
        }),
        "`",
    )
}

fn format_scope(entry: &Entry) -> String {
    let (first, last) = (entry.revisions[0], *entry.revisions.last().unwrap());
    let revisions = match (
        first == Revision::ALL[0],
        Some(&last) == Revision::ALL.last(),
    ) {
        (true, true) => None,
        (false, true) => Some(format!("since {first}")),
        (true, false) => Some(format!("until {last}")),
        (false, false) => Some(join_display(&entry.revisions, ", ")),
    };
    let transports =
        (entry.transports != Transport::ALL).then(|| join_display(entry.transports, ", "));
    join_display(revisions.into_iter().chain(transports), "; ")
}

/// The page also pins every subcommand and flag, on which users' scripts depend.
#[test]
fn command_reference_is_current() {
    let mut page = "# Commands\n\nThis page is generated from `--help`.\n".to_owned();
    append_help(&mut page, &[]);
    assert_file_is_current("docs/commands.md", &page);
}

/// Appends the help of the command at `path`, and then that of its subcommands.
fn append_help(page: &mut String, path: &[&str]) {
    let mut command = std::process::Command::new(crate::support::PROCTOR);
    let output = command
        .args(path)
        .arg("-h")
        .env_clear()
        .env("COLUMNS", "100")
        .output();
    let help = String::from_utf8(output.unwrap().stdout).unwrap();
    let title = [&["mcp-proctor"], path].concat().join(" ");
    write!(page, "\n## {title}\n\n```text\n").unwrap();
    help.lines()
        .for_each(|line| writeln!(page, "{}", line.trim_end()).unwrap());
    page.push_str("```\n");
    let listing = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let entries = listing.take_while(|line| !line.is_empty());
    let names = entries.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|name| !name.is_empty() && *name != "help") {
        append_help(page, &[path, &[name]].concat());
    }
}
