//! The stash in git's plain files, where it is the reflog of one ref.

use std::path::Path;

use anyhow::Result;

use super::refs;
use crate::workspace::disk;

pub const LOG: &str = "logs/refs/stash";
const MAX_LOG_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_CHARS: usize = 1000;

/// Each commit with its message, the oldest first.
pub type Entries = Vec<(String, String)>;

pub fn read(git_dir: &Path) -> Result<Entries> {
    let log = disk::read(&git_dir.join(LOG), MAX_LOG_BYTES)?.unwrap_or_default();
    let entry = |line: &str| {
        let (id, message) = (line.split(' ').nth(1)?, line.split_once('\t').unwrap_or_default().1);
        let message = message.chars().filter(|it| !it.is_control()).take(MAX_MESSAGE_CHARS);
        refs::is_id(id).then(|| (id.into(), message.collect()))
    };
    Ok(String::from_utf8_lossy(&log).lines().filter_map(entry).collect())
}

/// The content of [`LOG`]. `no_id` is the id of all zeroes.
pub fn to_log(entries: &Entries, no_id: &str) -> String {
    let now = jiff::Timestamp::now().as_second();
    let previous = [no_id].into_iter().chain(entries.iter().map(|(id, _)| id.as_str()));
    let lines = previous.zip(entries).map(|(previous, (id, message))| {
        format!("{previous} {id} agentbox <agentbox@localhost> {now} +0000\t{message}\n")
    });
    lines.collect()
}
