//! Reads one file of the log, without keeping it open: any number may be merged at once.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use agentbox_api::log::{Entry, Header, VERSION};
use agentbox_policies::Network;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::filter::{Cutoff, Filter};
use crate::terminal::say;

const CHUNK: usize = 64 * 1024;
const MAX_ENTRY: usize = 64 * 1024;
/// A header holds a whole policy.
const MAX_HEADER: usize = 4 << 20;

pub struct Cursor {
    path: PathBuf,
    /// Where `buffer` starts in the file.
    offset: u64,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed out.
    taken: usize,
    warned: bool,
}

/// What every version's header has.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Cursor {
    /// Starts at `offset`, which is 0 or an earlier [`Cursor::position`].
    pub fn new(path: PathBuf, offset: u64) -> Self {
        Self { path, offset, buffer: Vec::new(), taken: 0, warned: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The start of the first line that has not been read.
    pub fn position(&self) -> u64 {
        self.offset + self.taken as u64
    }

    /// The next wanted entry among the complete lines.
    pub fn next(&mut self, filter: &Filter, cutoff: Option<&Cutoff>) -> Result<Option<Entry>> {
        if self.position() == 0 && self.header()?.is_none() {
            return Ok(None);
        }
        while let Some(line) = self.line(MAX_ENTRY)? {
            let line = &self.buffer[line];
            if cutoff.is_some_and(|cutoff| cutoff.excludes(line)) {
                continue;
            }
            match serde_json::from_slice(line) {
                Ok(entry) if filter.wants(&entry) => return Ok(Some(entry)),
                Ok(_) => {}
                Err(_) => self.warn("a damaged line"),
            }
        }
        Ok(None)
    }

    /// Reports a last line without an end, once no more is expected.
    pub fn finish(&mut self) {
        if self.taken < self.buffer.len() {
            self.warn("a torn last line");
        }
    }

    fn header(&mut self) -> Result<Option<Range<usize>>> {
        let Some(line) = self.line(MAX_HEADER)? else { return Ok(None) };
        match serde_json::from_slice(&self.buffer[line.clone()]) {
            Ok(Versioned { version }) => ensure!(
                version == VERSION,
                "{} is in version {version} of the log format, and this agentboxctl reads version \
                 {VERSION}; use the one that came with the daemon",
                self.path.display()
            ),
            Err(_) => self.warn("a damaged header"),
        }
        Ok(Some(line))
    }

    /// The next complete line's place in the buffer. Of an overlong one, only its end is kept.
    fn line(&mut self, limit: usize) -> Result<Option<Range<usize>>> {
        loop {
            let rest = &self.buffer[self.taken..];
            if let Some(length) = memchr::memchr(b'\n', rest) {
                let line = self.taken..self.taken + length;
                self.taken = line.end + 1;
                return Ok(Some(line));
            }
            if rest.len() > limit {
                self.warn("an overlong line");
                self.taken = self.buffer.len();
            }
            match self.refill() {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                // The daemon dropped it for room.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) => {
                    return Err(error).context(format!("cannot read {}", self.path.display()));
                }
            }
        }
    }

    /// Reads the unfinished line anew, since its count may have been rewritten, and says whether
    /// anything follows it.
    fn refill(&mut self) -> io::Result<bool> {
        let unfinished = self.buffer.len() - self.taken;
        self.offset = self.position();
        self.taken = 0;
        self.buffer.clear();
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        self.buffer.reserve(unfinished + CHUNK);
        Ok(file.take((unfinished + CHUNK) as u64).read_to_end(&mut self.buffer)? > unfinished)
    }

    fn warn(&mut self, what: &str) {
        if !std::mem::replace(&mut self.warned, true) {
            say(format_args!("warning: skipped {what} in {}", self.path.display()));
        }
    }
}

/// The policy in a file's header.
pub fn read_policy(path: &Path) -> Result<Network> {
    let mut cursor = Cursor::new(path.into(), 0);
    let line = cursor.header()?.unwrap_or_default();
    let header: Header = serde_json::from_slice(&cursor.buffer[line])
        .with_context(|| format!("cannot read the policy at the top of {}", path.display()))?;
    Ok(header.policy)
}
