//! Any transcript, log or HAR file can be read and judged, and its events stored without loss.

#![no_main]

use mcp_proctor::internal::judge::Judge;
use mcp_proctor::internal::transcript::{Redactor, file, import};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut events = Vec::new();
    import::read(text.as_bytes(), &mut |event| events.push(event));
    let stored = file::to_bytes("target", &events).expect("events can be written");
    let mut reloaded_events = Vec::new();
    let imported = import::read(stored.as_slice(), &mut |event| reloaded_events.push(event));
    assert!(imported.problems.is_empty());
    assert_eq!(reloaded_events, events);

    let (mut judge, mut redactor) = (Judge::default(), Redactor::default());
    for event in events {
        redactor.collect_secrets(&event);
        judge.observe(event);
    }
    judge.collect_results(&redactor);
});
