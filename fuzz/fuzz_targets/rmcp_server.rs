//! For SDK authors: an rmcp server in this process, judged on every input.

#![no_main]

use std::cell::RefCell;
use std::time::Duration;

use mcp_proctor::generate::Exam;
use mcp_proctor::protocol::Revision;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServiceExt, tool, tool_router};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;

thread_local! {
    static EXAM: RefCell<Exam> = Exam::new([Revision::Nov2025, Revision::Jul2026])
        .allow_tool("repeat")
        // rmcp 3.17.1 stops serving at a response that comes before the first real request.
        .excuse("jsonrpc/answers-requests after response")
        .into();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A paused clock jumps ahead once all tasks are idle, so the timeout below costs no time.
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let (mut client_stream, server_stream) = tokio::io::duplex(1 << 24);
    runtime.spawn(async {
        RepeatServer
            .serve(server_stream)
            .await
            .ok()?
            .waiting()
            .await
            .ok()
    });
    let server = async |line: &[u8]| {
        let mut output = Vec::new();
        client_stream.write_all(line).await.ok();
        tokio::time::timeout(
            Duration::from_secs(60),
            client_stream.read_to_end(&mut output),
        )
        .await
        .ok();
        output
    };
    let failures = EXAM.with_borrow_mut(|exam| runtime.block_on(exam.run(input, server)));
    assert!(failures.is_empty(), "{failures:#?}");
});

#[derive(Clone)]
struct RepeatServer;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct RepeatParams {
    text: String,
    times: Option<u8>,
}

#[tool_router(server_handler)]
impl RepeatServer {
    /// Repeat a text several times.
    #[tool]
    fn repeat(&self, Parameters(params): Parameters<RepeatParams>) -> String {
        params.text.repeat(params.times.unwrap_or(1).into())
    }
}
