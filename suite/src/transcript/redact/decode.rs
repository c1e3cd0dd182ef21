//! Removes one layer of escapes, and maps ranges of the result back to the source.

use std::borrow::Cow;
use std::ops::Range;

#[derive(Debug)]
pub(super) struct Decoded<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// The offsets in `bytes` and in the source that follow each escape.
    offsets: Vec<(usize, usize)>,
}

/// Decodes the escape at the start of the slice into the buffer, and returns its length.
type EscapeDecoder = fn(&[u8], &mut Vec<u8>) -> Option<usize>;

impl<'a> Decoded<'a> {
    /// Decodes JSON's escapes. An invalid one is copied.
    pub(super) fn from_json_escapes(source: &'a [u8]) -> Self {
        Self::decode(source, b'\\', |escape, output| {
            // A surrogate pair takes 12 bytes.
            let lengths: &[usize] = if escape.get(1)? == &b'u' {
                &[6, 12]
            } else {
                &[2]
            };
            lengths.iter().copied().find(|&length| {
                let literal = [b"\"", escape.get(..length).unwrap_or(b"\\"), b"\""].concat();
                let text = serde_json::from_slice::<String>(&literal);
                text.map(|text| output.extend(text.bytes())).is_ok()
            })
        })
    }

    pub(super) fn from_percent_escapes(source: &'a [u8]) -> Self {
        Self::decode(source, b'%', |escape, output| {
            let mut bytes = percent_encoding::percent_decode(escape.get(..3)?);
            let (byte, rest) = (bytes.next()?, bytes.next());
            rest.is_none().then(|| output.push(byte)).map(|()| 3)
        })
    }

    pub(super) fn has_escapes(&self) -> bool {
        !self.offsets.is_empty()
    }

    pub(super) fn map_to_source(&self, range: Range<usize>) -> Range<usize> {
        let map_offset = |offset: usize| {
            let count = self
                .offsets
                .partition_point(|(decoded, _)| *decoded <= offset);
            let (decoded, source) = self.offsets[..count].last().unwrap_or(&(0, 0));
            source + offset - decoded
        };
        map_offset(range.start)..map_offset(range.end)
    }

    fn decode(source: &'a [u8], marker: u8, decode_escape: EscapeDecoder) -> Self {
        let (mut output, mut offsets, mut copied) = (Vec::new(), Vec::new(), 0);
        for start in memchr::memchr_iter(marker, source) {
            if start < copied {
                continue;
            }
            output.extend_from_slice(&source[copied..start]);
            copied = start;
            if let Some(length) = decode_escape(&source[start..], &mut output) {
                copied += length;
                offsets.push((output.len(), copied));
            }
        }
        let bytes = if offsets.is_empty() {
            source.into()
        } else {
            output.extend_from_slice(&source[copied..]);
            output.into()
        };
        Self { bytes, offsets }
    }
}
