use mcp_proctor::internal::protocol::Role;
use mcp_proctor::internal::transcript::EventKind;
use mcp_proctor::internal::transport::{Launch, Link, Target};

use super::{build_shell_launch, connect_to, read_events_until, start_connector, wait_for_exit};

async fn connect_to_script(script: &str) -> Link {
    connect_to(Target::Stdio(build_shell_launch(script))).await
}

fn build_line_event(from: Role, text: &str) -> EventKind {
    let data = text.into();
    EventKind::Line { from, data }
}

fn is_exit(event: &EventKind) -> bool {
    matches!(event, EventKind::Exit { .. })
}

async fn read_first_line(link: &mut Link) -> String {
    let (_, EventKind::Line { data, .. }) = link.next().await else {
        panic!("not a line");
    };
    data.text().into_owned()
}

#[tokio::test]
async fn sent_and_received_events_are_ordered() {
    let mut link = connect_to_script("cat").await;
    link.send_line(b"one\ntwo".to_vec()).unwrap();
    link.close_input();
    let expected = [
        build_line_event(Role::Client, "one"),
        build_line_event(Role::Client, "two"),
        EventKind::Eof { from: Role::Client },
        build_line_event(Role::Server, "one"),
        build_line_event(Role::Server, "two"),
        EventKind::Eof { from: Role::Server },
        EventKind::Exit {
            code: Some(0),
            signal: None,
        },
    ];
    assert_eq!(read_events_until(&mut link, is_exit).await, expected);
}

#[tokio::test]
async fn exit_event_follows_all_output() {
    let mut link = connect_to_script("printf half; printf why >&2; kill -9 $$").await;
    let expected = [
        EventKind::Unterminated {
            from: Role::Server,
            data: "half".into(),
        },
        EventKind::Stderr { text: "why".into() },
        EventKind::Eof { from: Role::Server },
        EventKind::Exit {
            code: None,
            signal: Some(9),
        },
    ];
    assert_eq!(read_events_until(&mut link, is_exit).await, expected);
}

#[tokio::test]
async fn stderr_flood_keeps_only_tail() {
    let mut link = connect_to_script("yes noise | head -c 6000000 >&2; echo last words >&2").await;
    let mut stderr = String::new();
    for event in read_events_until(&mut link, is_exit).await {
        if let EventKind::Stderr { text } = event {
            stderr += &text;
        }
    }
    assert!(stderr.len() < 100_000, "{} bytes", stderr.len());
    assert!(stderr.ends_with("noise\nlast words\n"));
}

#[tokio::test]
async fn oversized_line_is_skipped() {
    let mut link = connect_to_script("head -c 70000000 /dev/zero; echo; echo next").await;
    let events = read_events_until(&mut link, is_exit).await;
    assert!(matches!(events[0], EventKind::Limit { .. }));
    assert_eq!(events[1], build_line_event(Role::Server, "next"));
}

#[tokio::test]
async fn environment_is_minimal_unless_inherited() {
    let mut launch = build_shell_launch("echo ${CARGO_MANIFEST_DIR:+all} $GIVEN ${PATH:+path}");
    launch.env.push(("GIVEN".into(), "given".into()));
    let mut link = connect_to(Target::Stdio(launch.clone())).await;
    assert_eq!(read_first_line(&mut link).await, "given path");
    launch.inherit_env = true;
    let mut link = connect_to(Target::Stdio(launch)).await;
    assert_eq!(read_first_line(&mut link).await, "all given path");
}

#[tokio::test]
async fn close_kills_unresponsive_server_and_its_children() {
    let mut link = connect_to_script("trap '' TERM; sleep 600 & echo $!; wait").await;
    let grandchild = read_first_line(&mut link).await.parse().unwrap();
    let child = link.process_id().unwrap().cast_signed();
    link.send_line(vec![b' '; 1 << 20]).unwrap();
    link.close().await;
    assert!(wait_for_exit(child) && wait_for_exit(grandchild));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn dropping_link_kills_its_processes() {
    let mut link = connect_to_script("sleep 600 & echo $!; wait").await;
    let grandchild = read_first_line(&mut link).await.parse().unwrap();
    drop(link);
    assert!(wait_for_exit(grandchild));
}

#[tokio::test]
async fn missing_command_is_named_in_error() {
    let launch = Launch::from_command(&["no-such-command".into()]).unwrap();
    let connector = start_connector(Target::Stdio(launch)).await.unwrap();
    let error = connector.connect().await.unwrap_err();
    assert_eq!(error.to_string(), "command not found: no-such-command");
}
