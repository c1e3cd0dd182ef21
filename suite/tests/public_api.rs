//! Pins the paths, signatures and members of the public API. A breaking change fails to compile.

#![allow(clippy::type_complexity)]

use std::sync::Arc;

use arbitrary::{Arbitrary, Unstructured};
use mcp_proctor::Server;
use mcp_proctor::generate::messages::{ClientMessage, ServerMessage};
use mcp_proctor::generate::values::{Invalid, Values};
use mcp_proctor::generate::{Choices, Exam, damage, strategies, strategy};
use mcp_proctor::judge::{CheckResult, Evidence, Excuse, Report, Shard, Source, Status};
use mcp_proctor::protocol::http::{Headers, HttpHead, HttpRequest};
use mcp_proctor::protocol::schema::{PeerSchema, SchemaProblem, Violation};
use mcp_proctor::protocol::{Era, Payload, Revision, Revisions, Transport, UnknownRevision};
use mcp_proctor::reference::server::{self, Endpoints, Options, Replies};
use mcp_proctor::report::baseline::Known;
use mcp_proctor::report::{Scored, Verdict};
use mcp_proctor::run::snapshot::{Items, Section, Surface};
use mcp_proctor::transport::listen::{Body, Reply};
use mcp_proctor::transport::{Launch, Target};
use proptest::strategy::{BoxedStrategy, Strategy};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const _: fn(Vec<String>) -> anyhow::Result<Server> = Server::command;
const _: fn(&str) -> anyhow::Result<Server> = Server::url;
const _: fn(Server, &str) -> Server = Server::allow_tool;
const _: fn(Target) -> Server = Server::from;

const _: fn(&str) -> Result<Revision, UnknownRevision> = str::parse;
const _: fn(Revision) -> Era = Revision::era;
const _: fn(Revision, &str) -> String = Revision::link;
const _: fn(Revision, &'static str) -> &'static str = Revision::place;

const _: fn(&'static [u8]) -> Choices<'static> = Choices::from_bytes;
const _: fn(u64, u64) -> Choices<'static> = Choices::seeded;
const _: fn(Vec<Revision>) -> Exam = Exam::new;
const _: [fn(Exam, &str) -> Exam; 2] = [Exam::allow_tool, Exam::excuse];
const _: fn(Value, &mut Choices) -> Value = damage::envelope;
const _: fn(&Value, &mut Choices) -> Payload = damage::bytes;
const _: fn(&mut Choices) -> (&'static str, Option<String>) = damage::header;

const _: fn(&Value) -> Option<Values> = Values::new;
const _: [fn(&Values) -> Option<Value>; 2] = [Values::simplest, Values::fullest];
const _: fn(&Values, &mut Choices) -> Option<Value> = Values::valid;
const _: fn(&Values) -> Vec<Invalid> = Values::invalid;
const _: fn(&Values, &mut Choices) -> Option<Invalid> = Values::any_invalid;
const _: fn(&Values) -> Vec<Value> = Values::boundaries;

const _: fn(&Value) -> Result<PeerSchema, SchemaProblem> = PeerSchema::compile;
const _: fn(&PeerSchema, &Value) -> bool = PeerSchema::is_valid;
const _: fn(&PeerSchema, &Value) -> Vec<Violation> = PeerSchema::violations;

const _: fn(Options) -> anyhow::Result<Arc<server::Server>> = server::Server::new;
const _: fn(Arc<server::Server>) -> Arc<Endpoints> = Endpoints::new;

#[expect(dead_code, reason = "only the types are checked")]
async fn use_async_methods(
    server: Server,
    reference_server: Arc<server::Server>,
    listener: TcpListener,
    mut exam: Exam,
) -> anyhow::Result<()> {
    server.assert_conforms().await;
    let _: Scored = server.test().await?;
    let surface: Surface = server.surface("2026-07-28".parse()?).await?;
    let _: &Items = surface.items(Section::Tools);
    serde_json::to_value(surface)?;
    let _: Vec<CheckResult> = exam.run(&[], async |line: &[u8]| line.to_vec()).await;
    reference_server.serve_http(listener).await;
    Ok(())
}

#[expect(dead_code, reason = "only the types are checked")]
fn use_generators(input: &mut Unstructured) -> arbitrary::Result<()> {
    let _: [Value; 2] = [
        ClientMessage::arbitrary(input)?.0,
        ServerMessage::arbitrary(input)?.0,
    ];
    let _: u64 = Choices::within(input, Choices::word);
    let _: BoxedStrategy<usize> = strategy(|choices| choices.below(3)).boxed();
    let _: BoxedStrategy<Value> = strategies::client_message(Revision::Jul2026).boxed();
    let _: BoxedStrategy<Value> = strategies::server_message(Revision::Jul2026).boxed();
    let _: BoxedStrategy<Vec<Value>> = strategies::client_sequence(Revision::Jul2026, 0..4).boxed();
    let _: Option<BoxedStrategy<Value>> = strategies::valid_value(&json!({})).map(Strategy::boxed);
    let _: Option<BoxedStrategy<Value>> =
        strategies::invalid_value(&json!({})).map(Strategy::boxed);
    Ok(())
}

#[expect(dead_code, reason = "only the types are checked")]
fn use_fields(scored: Scored, result: CheckResult, evidence: Evidence, launch: Launch) {
    let _: (Verdict, bool, Option<String>, Vec<Known>) =
        (scored.verdict, scored.strict, scored.profile, scored.stale);
    let report: Report = scored.report;
    let _: (Option<Shard>, Vec<CheckResult>) = (report.shard, report.results);
    let _: [String; 4] = [result.id, result.cause, result.message, result.spec];
    let _: [Option<String>; 3] = [result.expected, result.vector, result.rerun];
    let _: (Revision, Transport, Status) = (result.revision, result.transport, result.status);
    let _: (Vec<Evidence>, bool, Option<Excuse>) =
        (result.evidence, result.needs_whole_run, result.excuse);
    let _: (Source, String) = (evidence.from, evidence.text);
    let _ = Target::Stdio(launch);
}

#[tokio::test]
async fn endpoints_answer_a_request_built_from_public_types() {
    let options = Options {
        fixtures: false,
        revisions: Revisions::ALL,
        faults: Vec::new(),
        quirks: Vec::new(),
        replies: Replies::Json,
        sessions: false,
        needs_initialize: false,
        user: String::new(),
    };
    let request = HttpRequest {
        method: "POST".to_owned(),
        url: "http://127.0.0.1/mcp".to_owned(),
        headers: Headers::from_iter([
            ("Host", "127.0.0.1"),
            ("Accept", "application/json, text/event-stream"),
            ("Content-Type", "application/json"),
        ]),
        body: Payload::from(&json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})),
    };
    let endpoints = Endpoints::new(server::Server::new(options).unwrap());
    let Reply {
        head: HttpHead { status, .. },
        body,
    } = endpoints.answer(request).await;
    let Body::Whole(bytes) = body else {
        panic!("expected a JSON body, got a stream");
    };
    let response: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!((status, &response["result"]), (200, &json!({})));
}
