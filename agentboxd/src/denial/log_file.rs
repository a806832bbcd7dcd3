//! One file of a run's log, and the folder that holds a user's.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use agentbox_api::{
    log::{Entry, Header, VERSION},
    paths::LOG_DIR,
};
use agentbox_policies::Network;
use jiff::Timestamp;

use crate::host::files;

/// Room for the end of a line, from `"last"` on, at its longest.
const TAIL_BYTES: usize = 64;

pub struct Part {
    file: File,
    pub length: u64,
}

impl Part {
    /// A new file starts with a header that shows `policy`.
    pub fn open(path: &Path, policy: &Network) -> io::Result<Self> {
        // The folder's ACL decides who may read the file.
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o644)
            .open(path)?;
        let mut part = Self { length: file.metadata()?.len(), file };
        let mut last_byte = [0];
        if part.length == 0 {
            let header =
                serde_json::to_string(&Header { version: VERSION, policy: policy.clone() })?;
            part.write(format!("{header}\n").as_bytes())?;
        } else if part.file.read_exact_at(&mut last_byte, part.length - 1).is_ok()
            && last_byte != *b"\n"
        {
            part.write(b"\n")?;
        }
        Ok(part)
    }

    /// Gives the offset of the line's tail.
    pub fn append(&mut self, entry: &Entry) -> io::Result<u64> {
        let json = serde_json::to_string(entry)?;
        let (head, _) = json.rsplit_once("\"last\":").ok_or(io::ErrorKind::InvalidData)?;
        let tail_offset = self.length + head.len() as u64;
        self.write(&[head.as_bytes(), &tail(entry.last, entry.count), b"\n"].concat())?;
        Ok(tail_offset)
    }

    /// Overwrites the tail of an earlier line.
    pub fn repeat(&self, tail_offset: u64, last: Timestamp, count: u64) -> io::Result<()> {
        self.file.write_all_at(&tail(last, count), tail_offset)
    }

    /// All or nothing, so that a full disk tears no line.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file
            .write_all_at(bytes, self.length)
            .inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

fn tail(last: Timestamp, count: u64) -> Vec<u8> {
    format!("{:TAIL_BYTES$}", format!("\"last\":\"{last}\",\"count\":{count}}}")).into_bytes()
}

/// Where the logs of a user's sandboxes are.
pub fn directory(owner: u32) -> PathBuf {
    Path::new(LOG_DIR).join(owner.to_string())
}

pub fn make_directory(directory: &Path, owner: u32) -> io::Result<()> {
    if !directory.exists() {
        // It gets its name last, or `deny-log --follow` could find it before its owner may read it.
        let draft = directory.with_extension("new");
        files::make_dir(&draft, 0o700).map_err(io::Error::other)?;
        if let Err(error) = files::share_dir(&draft, owner) {
            log::warn!("{error:#}; only root can read that log");
        }
        fs::rename(draft, directory)?;
    }
    Ok(())
}
