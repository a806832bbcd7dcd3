//! `learned.jsonl`: a sandbox's DNS bindings, so that they outlast a restart of the daemon.

use std::{
    fs::{self, File, OpenOptions},
    io::Write,
    path::PathBuf,
};

use agentbox_api::SandboxId;
use anyhow::Result;

use super::paths;
use crate::{
    host::files,
    policy::{BindingTable, DnsBinding},
};

/// The journal is rewritten when it has this many lines for each binding that the table can hold.
const COMPACTION_FACTOR: usize = 4;
/// A count of lines that makes the next write replace the file.
const NEEDS_REWRITE: usize = usize::MAX;

pub struct BindingJournal {
    path: PathBuf,
    file: Option<File>,
    lines: usize,
}

impl BindingJournal {
    /// Adds what the sandbox's journal holds to `table`.
    pub fn replay(id: &SandboxId, table: &mut BindingTable) -> Self {
        Self::replay_file(paths::state_dir(id).join("learned.jsonl"), table)
    }

    fn replay_file(path: PathBuf, table: &mut BindingTable) -> Self {
        let bytes = fs::read(&path).unwrap_or_default();
        // A crash may have torn the last line. It is skipped, and nothing is appended to it.
        for line in bytes.split(|&byte| byte == b'\n') {
            if let Ok(binding) = serde_json::from_slice::<DnsBinding>(line) {
                table.add_aliases(&binding.chain, binding.expires);
                table.insert(binding);
            }
        }
        Self { path, file: None, lines: if bytes.is_empty() { 0 } else { NEEDS_REWRITE } }
    }

    /// Inserts bindings into `table`, and stores them. A failure to store does not fail the lookup.
    pub fn insert(&mut self, table: &mut BindingTable, bindings: Vec<DnsBinding>) {
        let news = Vec::from_iter(bindings.iter().filter(|binding| !table.has(binding)));
        let text = encode(news.iter().copied());
        self.lines = self.lines.saturating_add(news.len());
        bindings.into_iter().for_each(|binding| table.insert(binding));
        if text.is_empty() {
            return;
        }
        let is_too_long = self.lines > COMPACTION_FACTOR * table.capacity();
        if let Err(error) = if is_too_long { self.rewrite(table) } else { self.append(&text) } {
            log::debug!("{error:#}; after a restart these names must be looked up again");
            self.lines = NEEDS_REWRITE;
        }
    }

    fn append(&mut self, text: &[u8]) -> Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => OpenOptions::new().create(true).append(true).open(&self.path)?,
        };
        Ok(self.file.insert(file).write_all(text)?)
    }

    fn rewrite(&mut self, table: &BindingTable) -> Result<()> {
        (self.file, self.lines) = (None, table.iter().count());
        files::replace(&self.path, &encode(table.iter()), 0o600)
    }
}

fn encode<'a>(bindings: impl IntoIterator<Item = &'a DnsBinding>) -> Vec<u8> {
    let mut text = Vec::new();
    for binding in bindings {
        if serde_json::to_writer(&mut text, binding).is_ok() {
            text.push(b'\n');
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use agentbox_policies::Moment;

    use super::*;
    use crate::policy::CnameChain;

    fn binding(last_byte: u8) -> Vec<DnsBinding> {
        let chain = CnameChain::new("a.test".parse().unwrap());
        vec![DnsBinding { address: [192, 0, 2, last_byte].into(), chain, expires: Moment(100) }]
    }

    fn addresses(table: &BindingTable) -> Vec<IpAddr> {
        table.iter().map(|binding| binding.address).collect()
    }

    #[test]
    fn the_journal_stays_small_and_replays_past_a_torn_line() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let replay = || {
            let mut table = BindingTable::new(3, 1);
            (BindingJournal::replay_file(path.clone(), &mut table), table)
        };
        let (mut journal, mut table) = replay();
        (0..100).for_each(|byte| journal.insert(&mut table, binding(byte)));
        assert!(fs::read_to_string(&path).unwrap().lines().count() <= 12);
        OpenOptions::new().append(true).open(&path).unwrap().write_all(b"{\"addr").unwrap();

        let (mut journal, mut replayed) = replay();
        assert_eq!(addresses(&replayed), addresses(&table));
        journal.insert(&mut replayed, binding(200));
        assert_eq!(addresses(&replay().1), addresses(&replayed));
    }
}
