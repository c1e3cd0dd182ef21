//! The target options, and hosts' `mcp.json`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use clap::Parser;
use mcp_proctor::internal::cli::target::TargetArgs;
use mcp_proctor::transport::{Launch, Target};

const VS_CODE_CONFIG: &str = r#"{
  // The servers of this workspace.
  "servers": {
    "desk": {
      "type": "stdio",
      "command": "${workspaceFolder}/serve",
      "args": ["--port", 80, "${env:CARGO_PKG_NAME}", "${UNSET_HERE:-plain}",],
      "envFile": "${workspaceFolder}/.env",
      "env": {"B": "é", "DROPPED": null}, /* wins over the file */
    },
  },
}
"#;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    target: TargetArgs,
}

fn parse_args(args: &[&str]) -> Result<TargetArgs, String> {
    let command = Command::try_parse_from([&["server"], args].concat());
    command
        .map(|parsed| parsed.target)
        .map_err(|error| error.to_string())
}

fn resolve_target(args: &[&str]) -> Result<Target, String> {
    parse_args(args)?
        .resolve()
        .map_err(|error| format!("{error:#}"))
}

fn resolve_config_file(
    path: &Path,
    contents: impl AsRef<[u8]>,
    args: &[&str],
) -> Result<Target, String> {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
    resolve_target(&[&["--config", path.to_str().unwrap()], args].concat())
}

fn resolve_config_text(text: &str, args: &[&str]) -> Result<Target, String> {
    let directory = tempfile::tempdir().unwrap();
    resolve_config_file(&directory.path().join("mcp.json"), text, args)
}

#[test]
fn config_is_read_in_every_encoding() {
    let directory = tempfile::tempdir().unwrap();
    let workspace = directory.path().join("my café");
    fs::create_dir(&workspace).unwrap();
    fs::write(
        workspace.join(".env"),
        "\u{feff}# keys\r\nexport A=\"a b\"\r\n\r\nB=old\r\n",
    )
    .unwrap();
    let pairs = [("A", "a b"), ("B", "old"), ("B", "é")];
    let expected = Target::Stdio(Launch {
        program: format!("{}/serve", workspace.display()),
        args: ["--port", "80", "mcp-proctor", "plain"]
            .map(String::from)
            .into(),
        env: pairs
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        inherit_env: false,
        cwd: Some(workspace.clone()),
    });
    let with_bom = format!("\u{feff}{VS_CODE_CONFIG}");
    let variants: [Vec<u8>; 5] = [
        VS_CODE_CONFIG.into(),
        VS_CODE_CONFIG.replace('\n', "\r\n").into(),
        VS_CODE_CONFIG.replace('\n', "\n\n").into(),
        with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom.into(),
    ];
    for variant in variants {
        let resolved = resolve_config_file(&workspace.join(".vscode/mcp.json"), variant, &[]);
        assert_eq!(resolved.as_ref(), Ok(&expected));
    }
}

#[test]
fn config_entry_is_selected_by_name_and_extended_by_options() {
    let text = r#"{"mcpServers": {"a": {"command": "a"}, "b": {"url": "http://u:p%40@h.invalid/mcp", "headers": {"X": "1"}}}}"#;
    let expected = Target::Http {
        url: "http://h.invalid/mcp".parse().unwrap(),
        launch: None,
        headers: [("X", "1"), ("Authorization", "Basic dTpwQA=="), ("Y", "2")]
            .into_iter()
            .collect(),
    };
    assert_eq!(
        resolve_config_text(text, &["--name", "b", "--header", "Y: 2"]),
        Ok(expected)
    );
    assert!(
        resolve_config_text(text, &[])
            .unwrap_err()
            .ends_with("choose a server with --name: a, b")
    );
    assert!(
        resolve_config_text(text, &["--name", "c"])
            .unwrap_err()
            .ends_with("there are: a, b")
    );
}

fn read_env_file(text: &str) -> Result<Vec<(String, String)>, String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(".env"), text).unwrap();
    let config = r#"{"servers": {"s": {"command": "s", "envFile": ".env"}}}"#;
    match resolve_config_file(&directory.path().join("mcp.json"), config, &[])? {
        Target::Stdio(launch) => Ok(launch.env),
        other => panic!("expected a stdio target, got {other:?}"),
    }
}

#[test]
fn env_file_values_are_literal() {
    for (line, expected) in [
        ("K=pa$sword9", "pa$sword9"),
        ("K=Bearer abc", "Bearer abc"),
        ("K=\"${HOME} $HOME\"", "${HOME} $HOME"),
        (r"K=C:\new\dir", r"C:\new\dir"),
        (r"K='a\nb'", r"a\nb"),
        (r#"K="a\nb""#, "a\nb"),
        ("K=\"a\nb\" # two lines", "a\nb"),
        ("K=`a # b`", "a # b"),
        ("K=it's #1", "it's #1"),
        (r##"K={"color": "#fff"} # JSON"##, r##"{"color": "#fff"}"##),
        ("K=a#b", "a"),
        ("K=a=b:c==", "a=b:c=="),
        ("  export K = a b  ", "a b"),
        ("K: a", "a"),
        ("K=", ""),
    ] {
        let variables = [("K", expected), ("NEXT", "1")].map(|(k, v)| (k.into(), v.into()));
        for line_ending in ["\n", "\r\n", "\r"] {
            let text = format!("# comment\n\n{line}\nNEXT=1").replace('\n', line_ending);
            assert_eq!(read_env_file(&text), Ok(variables.to_vec()), "{text:?}");
        }
    }
}

#[test]
fn malformed_env_file_line_is_reported_by_number_only() {
    let error = read_env_file("A=1\n\nhunter2\nB=2\n").unwrap_err();
    assert!(
        error.contains("line 3 of") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn project_scoped_server_is_selected_or_listed() {
    let current = env!("CARGO_MANIFEST_DIR");
    let list =
        |name: &str, command: &str| serde_json::json!({"mcpServers": {name: {"command": command}}});
    let select = |config: &serde_json::Value, args: &[&str]| match resolve_config_text(
        &config.to_string(),
        args,
    )? {
        Target::Stdio(launch) => Ok::<_, String>((launch.program, launch.cwd.unwrap())),
        other => panic!("expected a stdio target, got {other:?}"),
    };
    let mut config =
        serde_json::json!({"projects": {"/srv/desk": list("desk", "a"), "/srv/none": {}}});
    assert_eq!(select(&config, &[]), Ok(("a".into(), "/srv/desk".into())));

    config["mcpServers"] = list("mail", "b")["mcpServers"].clone();
    let error = select(&config, &[]).unwrap_err();
    assert!(error.ends_with("--name: mail, desk@/srv/desk"), "{error}");
    assert_eq!(select(&config, &["--name", "desk"]).unwrap().0, "a");

    config["projects"]["/srv/mail"] = list("mail", "c");
    let error = select(&config, &["--name", "mail"]).unwrap_err();
    assert!(
        error.ends_with("--name: mail@user, mail@/srv/mail"),
        "{error}"
    );
    assert_eq!(select(&config, &["--name", "mail@user"]).unwrap().0, "b");
    assert_eq!(
        select(&config, &["--name", "mail@/srv/mail"]).unwrap().0,
        "c"
    );

    config["projects"][current] = list("mail", "d");
    assert_eq!(
        select(&config, &["--name", "mail"]),
        Ok(("d".into(), current.into()))
    );
}

#[test]
fn invalid_config_reports_specific_error() {
    for (entry, message) in [
        (r#"{"comand": "a"}"#, r#"did you mean "command"?"#),
        (
            r#"{"command": "a", "args": "b"}"#,
            r#""args" should be a list"#,
        ),
        ("{}", r#"neither "command" nor "url""#),
        (
            r#"{"command": "${env:UNSET_HERE}"}"#,
            "UNSET_HERE is not set",
        ),
        (
            r#"{"command": "${input:api-key}"}"#,
            "set API_KEY in the environment",
        ),
        (r#"{"url": "localhost:80"}"#, "expected a URL"),
        ("\n{\"command\": }", "line 2"),
    ] {
        let error =
            resolve_config_text(&format!(r#"{{"servers": {{"s": {entry}}}}}"#), &[]).unwrap_err();
        assert!(
            error.contains("mcp.json") && error.contains(message),
            "{error}"
        );
    }
    assert!(
        resolve_config_text("", &[])
            .unwrap_err()
            .contains("no server is listed")
    );
}

#[test]
fn invalid_options_report_specific_error() {
    for (args, message) in [
        (&[][..], "name a server"),
        (&["--env", "UNSET_HERE", "--", "a"], "not set"),
        (&["--header", "a: b", "--", "a"], "needs an HTTP target"),
        (
            &["--header", "a", "--url", "http://h.invalid"],
            "`Name: value`",
        ),
        (&["--transport", "http", "--", "a"], "goes with --demo"),
        (&["--timeout", "soon"], "such as 10s"),
        (&["--timeout", "0"], "above zero"),
    ] {
        let error = resolve_target(args).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn timeout_accepts_unit_or_defaults_to_seconds() {
    let timeout = |text| parse_args(&["--timeout", text]).unwrap().timeout;
    let expected = [500, 1500, 120_000].map(Duration::from_millis);
    assert_eq!(["500ms", "1.5", "2m"].map(timeout), expected);
}
