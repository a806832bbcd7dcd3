//! A connection that keeps the start of what it reads.

use std::io::{self, Read, Write};
use std::sync::Mutex;

pub(super) struct Recorded<'a, S> {
    pub stream: S,
    /// One entry for each connection, of which this is number `index`.
    pub record: &'a Mutex<Vec<Vec<u8>>>,
    pub index: usize,
    /// Nothing is added to an entry that has this many bytes.
    pub limit: usize,
}

impl<S: Read> Read for Recorded<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        let kept = &mut self.record.lock().unwrap()[self.index];
        if kept.len() < self.limit {
            kept.extend(&buffer[..length]);
        }
        Ok(length)
    }
}

impl<S: Write> Write for Recorded<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
