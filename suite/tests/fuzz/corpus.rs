//! The corpus and dictionary for other fuzzers.

use std::fs;

use mcp_proctor::internal::protocol::jsonrpc::Frame;
use mcp_proctor::internal::protocol::{Revision, Role, method};

use crate::support::run_cli;

#[test]
fn corpus_contains_every_method_and_unparsable_input() {
    let output_directory = tempfile::tempdir().unwrap();
    let output_path = output_directory.path().to_str().unwrap();
    let run = run_cli([
        "fuzz",
        "corpus",
        "--for",
        "client",
        "--cases",
        "100",
        "--revision",
        "2025-11-25",
        "--out",
        output_path,
    ]);
    assert_eq!(run.code, 0, "{}", run.stderr);
    let files = output_directory.path().join("corpus").read_dir().unwrap();
    let frames: Vec<_> = files
        .map(|file| Frame::parse(&fs::read(file.unwrap().path()).unwrap()))
        .collect();
    for expected_method in method::sent_by(Role::Server, Revision::Nov2025) {
        let has_method = |frame: &Frame| matches!(frame, Frame::Single(message) if message.method() == expected_method.name);
        assert!(frames.iter().any(has_method), "{}", expected_method.name);
    }
    assert!(
        frames
            .iter()
            .any(|frame| matches!(frame, Frame::Unparsable(_)))
    );
    let dictionary = fs::read_to_string(output_directory.path().join("mcp.dict")).unwrap();
    for entry in [r#""\"tools/call\"""#, r#""\"nextCursor\":""#, r#""-32601""#] {
        assert!(dictionary.lines().any(|line| line == entry), "{entry}");
    }
}
