use std::collections::BTreeSet;

use mcp_proctor::judge::Status;

use super::run_server_script;
use crate::support::RunWithReport;

const ANSWERS_REQUESTS_ID: &str = "jsonrpc/answers-requests";
const NOTIFICATION: &str = r#"{"jsonrpc":"2.0","method":"notifications/vendor/tick"}"#;

/// Tests the reference server with each prompt response replaced by running `replacement_command`.
fn run_with_replaced_prompts(replacement_command: &str) -> RunWithReport {
    run_server_script(&format!(
        r#"serve | while IFS= read -r line; do
             case $line in *'"messages":[{{'*'"role"'*) {replacement_command};; *) printf '%s\n' "$line";; esac
           done"#
    ))
}

fn assert_run_continued(run_result: &RunWithReport) {
    let passed = run_result.ids_with_status(Status::Pass);
    assert!(
        passed.contains("jsonrpc/unknown-method"),
        "{:#?}",
        run_result.run
    );
}

#[test]
fn endless_line_hits_harness_limit_without_violation() {
    let run_result = run_with_replaced_prompts("cat /dev/zero");
    assert_eq!(run_result.run.code, 2, "{:#?}", run_result.run);
    assert_eq!(run_result.ids_with_status(Status::Fail), BTreeSet::new());
    assert!(run_result.run.stdout.contains("longer than 64 MiB"));
    assert_run_continued(&run_result);
}

#[test]
fn endless_first_line_reports_limit() {
    let run = run_server_script("cat /dev/zero").run;
    assert!(run.code == 2 && run.stderr.contains("64 MiB"), "{run:#?}");
}

#[test]
fn one_byte_per_second_response_times_out() {
    let run_result = run_with_replaced_prompts("while printf ' '; do sleep 1; done");
    assert_eq!(
        run_result.ids_with_status(Status::Fail),
        [ANSWERS_REQUESTS_ID].into(),
        "{:#?}",
        run_result.run
    );
    assert_run_continued(&run_result);
}

#[test]
fn notification_flood_does_not_mask_hang() {
    let run_result = run_with_replaced_prompts(&format!("yes '{NOTIFICATION}'"));
    assert_eq!(
        run_result.finding_ids(),
        [ANSWERS_REQUESTS_ID].into(),
        "{:#?}",
        run_result.run
    );
    assert_run_continued(&run_result);
}

#[test]
fn non_json_flood_at_startup_ends_run() {
    let run = run_server_script("yes noise").run;
    assert!(run.code == 2 && run.stderr.contains("noise"), "{run:#?}");
}

#[test]
fn stderr_flood_produces_no_finding() {
    let run_result = run_server_script("yes noise | head -c 100000000 >&2 & serve");
    assert_eq!(run_result.run.code, 0, "{:#?}", run_result.run);
}

#[test]
fn json_nested_100_000_levels_is_not_violation() {
    let brackets = |bracket| format!("head -c 100000 /dev/zero | tr '\\0' '{bracket}'");
    let (open, close) = (brackets('['), brackets(']'));
    let run_result = run_with_replaced_prompts(&format!(
        r#"printf '%s,"deep":' "${{line%??}}"; {open}; {close}; echo '}}}}'"#
    ));
    assert_eq!(
        run_result.ids_with_status(Status::Fail),
        BTreeSet::new(),
        "{:#?}",
        run_result.run
    );
    assert_run_continued(&run_result);
}

#[test]
fn terminal_escape_sequences_are_not_printed() {
    let escapes = r"printf '\033]0;owned\007\033[2J\302\233\r::error::x\n'";
    let noisy = run_server_script(&format!("{escapes}; serve")).run;
    let exiting = run_server_script(&format!("{escapes}; {escapes} >&2; exit 3")).run;
    assert_eq!((noisy.code, exiting.code), (1, 2));
    for output in [noisy.stdout, exiting.stderr] {
        assert!(output.contains("owned"), "{output}");
        assert!(
            !output.contains(['\x1b', '\x07', '\u{9b}', '\r']),
            "{output:?}"
        );
        assert!(!output.lines().any(|line| line.trim().starts_with("::")));
    }
}

#[test]
fn server_that_never_reads_times_out() {
    let run = run_server_script("exec sleep 600").run;
    assert!(
        run.code == 2 && run.stderr.contains("never answered"),
        "{run:#?}"
    );
}
