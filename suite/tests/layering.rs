//! Enforces the direction of dependencies between modules, by reading the sources.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// The top-level modules. Each may import only those listed before it.
#[rustfmt::skip]
const LAYERS: &[&str] = &[
    // No I/O and no clock.
    "util", "protocol", "schema_gen", "transcript", "model", "tracking", "judge", "ledger",
    "vector", "client_core", "generate",
    // The `harness` feature.
    "files", "transport", "oauth", "engine", "mock", "reference", "run", "report", "api", "cli",
];

/// A source file without its comment lines.
struct SourceFile {
    /// The module path from the crate root, such as `["run", "client"]`.
    module: Vec<String>,
    code: String,
}

/// All files except the crate roots and `internal`, which only re-exports.
static SOURCE_FILES: LazyLock<Vec<SourceFile>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("suite/src");
    let mut files = read_source_files(&root, &[]);
    files.retain(|file| !["lib", "main", "internal"].contains(&file.module[0].as_str()));
    files
});

fn read_source_files(directory: &Path, parent_module: &[String]) -> Vec<SourceFile> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut module = parent_module.to_vec();
        module.extend((name != "mod").then(|| name.to_owned()));
        if path.is_dir() {
            files.extend(read_source_files(&path, &module));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(SourceFile::new(module, &fs::read_to_string(&path).unwrap()));
        }
    }
    files
}

impl SourceFile {
    fn new(module: Vec<String>, text: &str) -> Self {
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        Self {
            module,
            code: Vec::from_iter(lines).join("\n"),
        }
    }

    /// Returns every `crate::` and `super::` path, resolved from the crate root.
    fn find_imports(&self) -> Vec<Vec<&str>> {
        static PATH_START: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u:\b)(crate::|(super::)+)").unwrap());
        let tests_offset = self.code.find("mod tests {").unwrap_or(usize::MAX);
        let mut imports = Vec::new();
        for start in PATH_START.find_iter(&self.code) {
            let mut base: Vec<_> = self.module.iter().map(String::as_str).collect();
            base.extend((start.start() > tests_offset).then_some("tests"));
            match start.as_str().matches("super").count() {
                0 => base.clear(),
                super_count => base.truncate(base.len().saturating_sub(super_count)),
            }
            imports.extend(expand_use_tree(base, &self.code[start.end()..]));
        }
        imports
    }
}

/// Appends to `path` each branch of the use tree at the start of `code`.
fn expand_use_tree<'a>(mut path: Vec<&'a str>, code: &'a str) -> Vec<Vec<&'a str>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[[:word:]]+|::|\S").unwrap());
    let (mut paths, mut group_depths, mut previous) = (Vec::new(), Vec::new(), "::");
    for token in TOKEN.find_iter(code).map(|token| token.as_str()) {
        match (token, group_depths.last().copied()) {
            ("::", _) => {}
            ("{", _) if previous == "::" => group_depths.push(path.len()),
            ("," | "}", Some(depth)) => {
                paths.extend((path.len() > depth).then(|| path.clone()));
                path.truncate(depth);
                if token == "}" {
                    group_depths.pop();
                    match group_depths.last() {
                        Some(&outer_depth) => path.truncate(outer_depth),
                        None => return paths,
                    }
                }
            }
            _ if ["::", "{", ","].contains(&previous) => path.push(token),
            (_, None) => break,
            (_, Some(_)) => {}
        }
        previous = token;
    }
    vec![path]
}

/// Asserts that `is_forbidden(module, import)` is false for every import of every file.
#[track_caller]
fn assert_no_import(is_forbidden: impl Fn(&[String], &[&str]) -> bool) {
    let mut violations = Vec::new();
    for file in SOURCE_FILES.iter() {
        for import in file.find_imports() {
            if is_forbidden(&file.module, &import) {
                violations.push(format!(
                    "{} imports {}",
                    file.module.join("::"),
                    import.join("::")
                ));
            }
        }
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn layers_list_every_top_level_module() {
    let mut modules: Vec<_> = SOURCE_FILES
        .iter()
        .map(|file| file.module[0].as_str())
        .collect();
    modules.sort_unstable();
    modules.dedup();
    let mut expected = LAYERS.to_vec();
    expected.sort_unstable();
    assert_eq!(modules, expected, "LAYERS must list each top-level module");
}

#[test]
fn modules_import_only_earlier_layers() {
    // A name outside `LAYERS` is a re-export of the crate root, which depends on every layer.
    let find_layer_index = |name: &str| {
        LAYERS
            .iter()
            .position(|layer| *layer == name)
            .unwrap_or(LAYERS.len())
    };
    assert_no_import(|module, import| find_layer_index(import[0]) > find_layer_index(&module[0]));
}

#[test]
fn client_and_server_commands_do_not_import_each_other() {
    for (importer, imported) in [("client", "server"), ("server", "client")] {
        assert_no_import(|module, import| {
            module.iter().take(2).eq(["run", importer]) && import.starts_with(&["run", imported])
        });
    }
}

#[test]
fn shared_rules_do_not_import_server_rules() {
    for shared in ["common", "tasks"] {
        assert_no_import(|module, import| {
            module.iter().take(3).eq(["judge", "rules", shared])
                && import.starts_with(&["judge", "rules", "server"])
        });
    }
}

#[test]
fn oauth_engine_and_commands_use_no_terminal_library() {
    let files = SOURCE_FILES
        .iter()
        .filter(|file| ["oauth", "engine", "run"].contains(&file.module[0].as_str()));
    for file in files {
        for library in ["indicatif", "anstyle", "anstream"] {
            assert!(
                !file.code.contains(library),
                "{} uses {library}",
                file.module.join("::")
            );
        }
    }
}

#[test]
fn find_imports_resolves_groups_and_relative_paths() {
    let text = "
        //! [`crate::cli`]
        use crate::{model::{Report, Status as S}, util};
        use super::super::server::Job;
        fn run() { crate::vector::built_in(); }
        mod tests { use super::run; }
    ";
    let file = SourceFile::new(["run", "client", "plan"].map(String::from).into(), text);
    let imports: Vec<_> = file
        .find_imports()
        .iter()
        .map(|path| path.join("::"))
        .collect();
    let expected = [
        "model::Report",
        "model::Status",
        "util",
        "run::server::Job",
        "vector::built_in",
        "run::client::plan::run",
    ];
    assert_eq!(imports, expected);
}
