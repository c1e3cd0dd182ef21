//! A temporary working directory for commands, and assertions on their output.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use mcp_proctor::internal::report::Scoring;
use mcp_proctor::judge::Report;
use serde_json::Value;
use tempfile::TempDir;

use super::{PROCTOR, Run};

/// The temporary working directory of a command under test.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(
            tempfile::Builder::new()
                .prefix("dossier à ")
                .tempdir()
                .unwrap(),
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Stores a run as its JSON report, which `merge` can then score and render.
    pub fn store_report(&self, name: &str, report: Report) {
        self.write(
            name,
            serde_json::to_string(&Scoring::default().score(report)).unwrap(),
        );
    }

    /// Runs mcp-proctor with `command_line` split by shell rules. The argument `SELF` is replaced
    /// by the path of mcp-proctor.
    pub fn run(&self, command_line: &str) -> Run {
        let args = shlex::split(command_line).unwrap();
        let args = args
            .iter()
            .map(|arg| if arg == "SELF" { PROCTOR } else { arg });
        self.execute(Command::new(PROCTOR).args(args))
    }

    /// Runs a script in which `mcp-proctor` is the program under test.
    pub fn run_shell(&self, script: &str) -> Run {
        let script = format!("PATH=${{PROCTOR%/*}}:$PATH; {script}");
        self.execute(
            Command::new("bash")
                .args(["-ec", &script])
                .env("PROCTOR", PROCTOR),
        )
    }

    pub fn execute(&self, command: &mut Command) -> Run {
        let output = command.current_dir(&self.0).output().unwrap();
        Run {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Run {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_output_contains(self, text: &str) -> Self {
        let output = format!("{}{}", self.stdout, self.stderr);
        assert!(output.contains(text), "no {text:?} in:\n{output}");
        self
    }
}
