//! Embeds the data directories, so that an installed binary needs no external files.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Each directory becomes `OUT_DIR/NAME.rs`: a slice of (relative path, text) for its JSON files.
const DIRECTORIES: [(&str, &str); 4] = [
    ("server_vectors", "vectors/server"),
    ("client_vectors", "vectors/client"),
    ("protocol_schemas", "schemas/protocol"),
    ("ledger_pages", "suite/src/ledger/pages"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    for (name, directory) in DIRECTORIES {
        println!("cargo::rerun-if-changed={directory}");
        let directory = root.join(directory);
        let mut table = String::from("&[\n");
        for path in find_json_files(&directory)? {
            let relative = path.strip_prefix(&directory)?.to_string_lossy();
            let relative = relative.replace('\\', "/");
            writeln!(table, "({relative:?}, include_str!({path:?})),")?;
        }
        fs::write(output_directory.join(format!("{name}.rs")), table + "]")?;
    }
    Ok(())
}

fn find_json_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(find_json_files(&path)?);
        } else if path
            .extension()
            .is_some_and(|extension| extension == "json")
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
