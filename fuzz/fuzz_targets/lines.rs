//! Line framing preserves every byte for any chunk size.

#![no_main]

use mcp_proctor::internal::protocol::lines::LineSplitter;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let chunk_size = stream
        .first()
        .map_or(1, |&first| usize::from(first) % 16 + 1);
    let (mut splitter, mut joined) = (LineSplitter::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        let result = splitter.push(chunk, |line| {
            assert!(!line.contains(&b'\n'));
            joined.extend(line);
            joined.push(b'\n');
        });
        result.expect("the input is far below the limit");
    }
    joined.extend(splitter.take_remainder().unwrap_or_default());
    assert_eq!(joined, stream);
});
