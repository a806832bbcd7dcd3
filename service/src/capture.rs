//! A command's output as text of a bounded size.

use std::{future::pending, pin::pin, time::Duration};

use encoding_rs::UTF_8;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    command::{Chunk, Exit, Running, Stream},
    error::Result,
};

/// A command that has written this much is taken to be endless.
pub const MAX_OUTPUT: usize = 64 << 20;
/// How long a command that has been killed is waited for.
pub const LAST_WORDS: Duration = Duration::from_secs(5);
const NOTICE: &str = "\n[output truncated]";

/// Replaces what is not UTF-8, and keeps a character whole that two chunks share.
pub struct Decoder(encoding_rs::Decoder);

impl Decoder {
    pub fn new() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }

    /// An empty chunk is the last.
    pub fn decode(&mut self, bytes: &[u8]) -> String {
        let mut text =
            String::with_capacity(self.0.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.0.decode_to_string(bytes, &mut text, bytes.is_empty());
        text
    }
}

#[derive(Clone, Copy, Debug)]
pub enum End {
    Exited(Exit),
    TimedOut,
    Cancelled,
    TooMuchOutput,
}

pub struct Captured {
    pub stdout: String,
    pub stderr: String,
    pub end: End,
}

pub struct Capture {
    /// By [`Stream`].
    streams: [Kept; 2],
    total: usize,
    sink: Option<mpsc::Sender<(Stream, String)>>,
}

struct Kept {
    decoder: Decoder,
    text: String,
    limit: usize,
    is_cut: bool,
}

impl Capture {
    /// Keeps this many bytes of stdout and of stderr. The `sink` also gets those, as they come.
    pub fn new(limits: [usize; 2], sink: Option<mpsc::Sender<(Stream, String)>>) -> Self {
        let kept =
            |limit| Kept { decoder: Decoder::new(), text: String::new(), limit, is_cut: false };
        Self { streams: limits.map(kept), total: 0, sink }
    }

    /// Reads a command to its end, or kills it after `limit`.
    pub async fn run(self, command: Running, limit: Duration) -> Result<Captured> {
        self.run_until(command, limit, pending()).await
    }

    /// Likewise, but also kills it once `cancelled` is ready.
    pub async fn run_until(
        mut self,
        mut command: Running,
        limit: Duration,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Captured> {
        let end = tokio::select! {
            end = self.read(&mut command) => end?,
            () = sleep(limit) => End::TimedOut,
            () = pin!(cancelled) => End::Cancelled,
        };
        if !matches!(end, End::Exited(_)) {
            command.process.kill();
            let _ = timeout(LAST_WORDS, self.read(&mut command)).await;
        }
        let [stdout, stderr] = self.streams.map(|mut kept| {
            kept.push(&[]);
            kept.text
        });
        Ok(Captured { stdout, stderr, end })
    }

    async fn read(&mut self, command: &mut Running) -> Result<End> {
        while self.total < MAX_OUTPUT {
            // Before the read, so that a reader who is slow at the time limit loses nothing.
            let room = match &self.sink {
                Some(sink) => sink.reserve().await.ok(),
                None => None,
            };
            let (stream, bytes) = match command.next().await? {
                Chunk::Output(stream, bytes) => (stream, bytes),
                Chunk::Exit(exit) => return Ok(End::Exited(exit)),
            };
            self.total += bytes.len();
            let text = self.streams[stream as usize].push(&bytes);
            if let Some(room) = room.filter(|_| !text.is_empty()) {
                room.send((stream, text.into()));
            }
        }
        Ok(End::TooMuchOutput)
    }
}

impl Kept {
    /// Returns what it has added.
    fn push(&mut self, bytes: &[u8]) -> &str {
        let before = self.text.len();
        if !self.is_cut {
            self.text += &self.decoder.decode(bytes);
            if self.text.len() > self.limit {
                self.text = format!("{}{NOTICE}", start_of(&self.text, self.limit));
                self.is_cut = true;
            }
        }
        &self.text[before..]
    }
}

/// The whole characters among its first bytes.
pub fn start_of(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_however_it_arrives() {
        let [mut kept, _] = Capture::new([9, 0], None).streams;
        let added =
            b"\xff\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9".chunks(1).map(|it| kept.push(it).to_owned());
        assert_eq!(String::from_iter(added), format!("\u{fffd}ééé{NOTICE}"));
        assert_eq!(kept.push(b"more"), "");
    }
}
