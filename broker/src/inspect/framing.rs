//! Notices an HTTP/1 head that has both `Content-Length` and `Transfer-Encoding`. hyper accepts one,
//! and drops the length before anyone sees it.

const LENGTH: &[u8] = b"content-length:";
const CODING: &[u8] = b"transfer-encoding:";

/// Reads all that a client sends. It cannot tell a head from a body that quotes one, so its finding
/// counts only against a request that is chunked.
#[derive(Default)]
pub struct FramingWatch {
    /// The start of the current line.
    line: Vec<u8>,
    has_length: bool,
    has_coding: bool,
}

impl FramingWatch {
    /// Whether these bytes end a line that makes both, with no empty line between the two.
    pub fn finds_both(&mut self, mut bytes: &[u8]) -> bool {
        let mut found = false;
        loop {
            let end = memchr::memchr(b'\n', bytes);
            let room = CODING.len() - self.line.len();
            self.line.extend(
                bytes[..end.unwrap_or(bytes.len())].iter().take(room).map(u8::to_ascii_lowercase),
            );
            let Some(end) = end else { return found };
            let is_empty = matches!(self.line[..], [] | [b'\r']);
            self.has_length = !is_empty && (self.has_length || self.line.starts_with(LENGTH));
            self.has_coding = !is_empty && (self.has_coding || self.line.starts_with(CODING));
            found |= self.has_length && self.has_coding;
            self.line.clear();
            bytes = &bytes[end + 1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_count_only_in_one_head_wherever_it_is_cut() {
        for (text, expected) in [
            (
                "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nA: b\r\nCONTENT-length: 1\r\n\r\n",
                true,
            ),
            (
                "POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\nPUT / HTTP/1.1\nTransfer-Encoding: chunked\n",
                false,
            ),
        ] {
            for size in 1..text.len() {
                let mut watch = FramingWatch::default();
                assert_eq!(text.as_bytes().chunks(size).any(|it| watch.finds_both(it)), expected);
            }
        }
    }
}
