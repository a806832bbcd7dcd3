//! Overwrites the key in an answer's body, for upstreams that quote it in their errors.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use hyper::{
    HeaderMap,
    body::{Body, Bytes, Frame, Incoming},
    header::HeaderName,
};
use memchr::{memchr_iter, memmem};

/// A body with the key overwritten by stars. Its length is unchanged. Of its trailers only gRPC's
/// status is kept, which is a number.
pub struct Masked {
    body: Option<Incoming>,
    mask: Mask,
    trailers: Option<HeaderMap>,
}

struct Mask {
    patterns: Arc<[Vec<u8>]>,
    /// The end of the last chunk, if the next could complete it to a key.
    held: Vec<u8>,
}

impl Masked {
    pub fn new(body: Incoming, patterns: Arc<[Vec<u8>]>) -> Self {
        Self { body: Some(body), mask: Mask { patterns, held: Vec::new() }, trailers: None }
    }
}

impl Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while let Some(body) = &mut self.body {
            let data = match ready!(Pin::new(body).poll_frame(context)).transpose()? {
                Some(frame) => match frame.into_data() {
                    Ok(data) => self.mask.pass(&data),
                    Err(other) => {
                        self.trailers = other.trailers_ref().and_then(grpc_status);
                        continue;
                    }
                },
                None => {
                    self.body = None;
                    mem::take(&mut self.mask.held)
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.mask.held.is_empty()
            && self.trailers.is_none()
            && self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}

impl Mask {
    /// A key has no line break, so a complete server-sent event is never delayed.
    fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut data = mem::take(&mut self.held);
        data.extend_from_slice(chunk);
        overwrite(&mut data, &self.patterns);
        let begun = |key: &Vec<u8>| {
            let from = data.len().saturating_sub(key.len() - 1);
            let mut starts = memchr_iter(key[0], &data[from..]).map(|at| from + at);
            starts.find(|&at| key.starts_with(&data[at..]))
        };
        if let Some(at) = self.patterns.iter().filter_map(begun).min() {
            self.held = data.split_off(at);
        }
        data
    }
}

fn grpc_status(trailers: &HeaderMap) -> Option<HeaderMap> {
    let name = HeaderName::from_static("grpc-status");
    let status: u16 = trailers.get(&name)?.to_str().ok()?.parse().ok()?;
    Some(HeaderMap::from_iter([(name, status.into())]))
}

/// Replaces each occurrence of a pattern by stars.
pub fn overwrite(data: &mut [u8], patterns: &[Vec<u8>]) {
    for key in patterns {
        for at in Vec::from_iter(memmem::find_iter(data, key)) {
            data[at..at + key.len()].fill(b'*');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask() -> Mask {
        Mask { patterns: [b"made-up-key".to_vec()].into(), held: Vec::new() }
    }

    #[test]
    fn the_key_is_masked_wherever_the_chunks_end() {
        let text = b"made-made-up-key, made-up-keymade-up-key made-up";
        for size in 1..=text.len() {
            let mut mask = mask();
            let mut passed = Vec::from_iter(text.chunks(size).flat_map(|chunk| mask.pass(chunk)));
            passed.extend(mask.held);
            assert_eq!(passed, b"made-***********, ********************** made-up");
        }
    }

    #[test]
    fn an_event_passes_whole() {
        assert_eq!(mask().pass(b"data: made-up\n\n"), b"data: made-up\n\n");
    }
}
