//! Writing one run's log, in the format of [`agentbox_api::log`].

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    net::IpAddr,
    path::PathBuf,
};

use agentbox_api::log::{Entry, FOLD_WINDOW, FileName, Kind};
use agentbox_policies::{DomainName, Network, Protocol, Reason};
use jiff::Timestamp;

use super::{
    event::Denial,
    log_file::{Part, directory, make_directory},
};
use crate::{clock, host::files};

/// A run keeps three parts: its first, and its latest two.
const PART_BYTES: u64 = 8 << 20;
const MAX_REPEATED_ENTRIES: usize = 1024;
const MAX_PENDING_CHANGES: usize = 256;

pub struct RunLog {
    directory: PathBuf,
    owner: u32,
    /// The part being written.
    name: FileName,
    part: Option<Part>,
    part_bytes: u64,
    policy: Network,
    repeats: HashMap<RepeatKey, RepeatedEntry>,
    /// What could not be written yet, as on a full disk.
    pending_lost: u64,
    pending_changes: Vec<Entry>,
    unwritten: u64,
}

/// What makes two denials the same. Not the pid: a retry is often a new process.
type RepeatKey = (
    (Kind, Reason, bool),
    (Option<DomainName>, Option<IpAddr>, Option<u16>, Option<Protocol>),
    (Option<String>, Option<String>),
);

/// An entry whose `last` and `count` are overwritten in place when its denial is repeated.
struct RepeatedEntry {
    first: Timestamp,
    count: u64,
    tail_offset: u64,
}

impl RunLog {
    /// No file is made before there is something to write.
    pub fn new(owner: u32, name: FileName, policy: Network) -> Self {
        Self {
            directory: directory(owner),
            owner,
            name,
            part: None,
            part_bytes: PART_BYTES,
            policy,
            repeats: HashMap::new(),
            pending_lost: 0,
            pending_changes: Vec::new(),
            unwritten: 0,
        }
    }

    pub fn set_policy(&mut self, policy: Network) {
        self.policy = policy;
    }

    /// Logs a denial or counts it. Gives its entry unless it is a repeat.
    pub fn denial(&mut self, denial: &Denial) -> Option<Entry> {
        let repeat = (
            (denial.kind, denial.reason, denial.enforced),
            (denial.name.clone(), denial.address, denial.port, denial.protocol),
            (denial.command(), denial.request.clone()),
        );
        if let (Some(earlier), Some(part)) = (self.repeats.get_mut(&repeat), &self.part)
            && denial.time.duration_since(earlier.first) <= FOLD_WINDOW
            && let last = denial.time.max(earlier.first)
            && part.repeat(earlier.tail_offset, last, earlier.count + 1).is_ok()
        {
            earlier.count += 1;
            return None;
        }
        let rule = denial.rule.as_ref().map(ToString::to_string);
        let entry = Entry {
            name: denial.name.clone(),
            address: denial.address,
            port: denial.port,
            protocol: denial.protocol,
            pid: denial.process.map(|process| process.pid as u32).filter(|&pid| pid != 0),
            command: denial.command(),
            reason: Some(denial.reason),
            rule: rule.clone().filter(|_| denial.reason != Reason::UnlistedRequest),
            missing_rule: rule.filter(|_| denial.reason == Reason::UnlistedRequest),
            request: denial.request.as_ref().map(|request| match &denial.cause {
                Some(cause) => format!("{request}: {cause}"),
                None => request.clone(),
            }),
            enforced: denial.enforced,
            ..self.entry(denial.kind, denial.time, 1)
        };
        match self.append(&entry) {
            Ok(tail_offset) => {
                if self.repeats.len() == MAX_REPEATED_ENTRIES {
                    self.repeats.clear();
                }
                self.repeats
                    .insert(repeat, RepeatedEntry { first: denial.time, count: 1, tail_offset });
            }
            Err(error) => {
                if self.unwritten == 0 {
                    log::error!(
                        "cannot write the log of {}, only count: {error}",
                        self.name.sandbox
                    );
                }
                self.unwritten += 1;
                self.pending_lost += 1;
            }
        }
        Some(entry)
    }

    /// Logs a change now, or when there is room.
    pub fn policy_change(&mut self, change: String, uid: Option<u32>) {
        if self.pending_changes.len() < MAX_PENDING_CHANGES {
            self.pending_changes.push(self.change_entry(change, uid));
        }
        self.flush();
    }

    /// Logs a change now, or not at all.
    pub fn try_policy_change(&mut self, change: String, uid: Option<u32>) -> io::Result<()> {
        self.write_pending_changes()?;
        self.append(&self.change_entry(change, uid)).map(drop)
    }

    fn change_entry(&self, change: String, uid: Option<u32>) -> Entry {
        let entry = self.entry(Kind::Policy, clock::date(Default::default()), 1);
        Entry { change: Some(change), uid, enforced: false, ..entry }
    }

    fn write_pending_changes(&mut self) -> io::Result<()> {
        while let Some(change) = self.pending_changes.first().cloned() {
            self.append(&change)?;
            self.pending_changes.remove(0);
        }
        Ok(())
    }

    /// Counts denials of which nothing more is known. [`Self::flush`] writes the count.
    pub fn add_lost(&mut self, count: u64) {
        self.pending_lost += count;
    }

    /// How many denials were lost because the log could not be written.
    pub fn unwritten(&self) -> u64 {
        self.unwritten
    }

    /// Writes what is pending. False if something still is.
    pub fn flush(&mut self) -> bool {
        let has_changes = self.write_pending_changes().is_ok();
        if self.pending_lost > 0 {
            let lost = self.entry(Kind::Lost, clock::date(Default::default()), self.pending_lost);
            if self.append(&lost).is_ok() {
                self.pending_lost = 0;
            }
        }
        self.pending_lost == 0 && has_changes
    }

    /// Takes the log from a sandbox that has ended.
    pub fn close(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.owner, self.name.clone(), Network::default()))
    }

    fn entry(&self, kind: Kind, time: Timestamp, count: u64) -> Entry {
        Entry {
            time,
            sandbox: self.name.sandbox.clone(),
            id: self.name.id.clone(),
            kind,
            name: None,
            address: None,
            port: None,
            protocol: None,
            pid: None,
            command: None,
            reason: None,
            rule: None,
            request: None,
            missing_rule: None,
            change: None,
            uid: None,
            enforced: true,
            last: time,
            count,
        }
    }

    /// Gives the offset of the line's tail.
    fn append(&mut self, entry: &Entry) -> io::Result<u64> {
        let mut part = match self.part.take() {
            Some(part) => part,
            None => self.resume()?,
        };
        if part.length >= self.part_bytes {
            self.repeats.clear();
            self.name.part += 1;
            if let Err(error) = self.drop_part() {
                log::warn!("cannot rotate the log of {}: {error}", self.name.sandbox);
            }
            part = self.open(self.name.part)?;
        }
        self.part.insert(part).append(entry)
    }

    /// Opens the latest part, which an earlier daemon may have begun.
    fn resume(&mut self) -> io::Result<Part> {
        make_directory(&self.directory, self.owner)?;
        if self.path(0).exists() {
            let names = files::names_in(&self.directory).filter_map(|name| FileName::parse(&name));
            self.name.part = names
                .filter(|name| name.id == self.name.id)
                .map(|name| name.part)
                .max()
                .unwrap_or(0);
        }
        self.open(self.name.part)
    }

    fn path(&self, part: u32) -> PathBuf {
        self.directory.join(FileName { part, ..self.name.clone() }.to_string())
    }

    fn open(&self, part: u32) -> io::Result<Part> {
        Part::open(&self.path(part), &self.policy)
    }

    /// Removes the third latest part. Its changes of policy, and a count of the rest, go to the end
    /// of the first: a sandbox cannot hide them under a flood.
    fn drop_part(&self) -> io::Result<()> {
        let Some(dropped @ 1..) = self.name.part.checked_sub(2) else { return Ok(()) };
        let path = self.path(dropped);
        let lines = BufReader::new(File::open(&path)?).split(b'\n').map_while(Result::ok);
        let (mut kept, mut lost) = (Vec::new(), None);
        for entry in lines.filter_map(|line| serde_json::from_slice::<Entry>(&line).ok()) {
            match entry.kind {
                Kind::Policy => kept.push(entry),
                _ => {
                    lost.get_or_insert_with(|| self.entry(Kind::Lost, entry.time, 0)).count +=
                        entry.count
                }
            }
        }
        kept.extend(lost);
        kept.sort_by_key(|entry| entry.time);
        // First, since it is what makes room on a full disk.
        fs::remove_file(path)?;
        let mut first = self.open(0)?;
        kept.iter().try_for_each(|entry| first.append(entry).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn log_in(directory: &Path) -> RunLog {
        let name = FileName::parse("1.calm-otter.000102abcdff.0.jsonl").unwrap();
        RunLog {
            directory: directory.into(),
            part_bytes: 4096,
            ..RunLog::new(0, name, Network::default())
        }
    }

    fn lookup(name: &str) -> Denial {
        Denial { name: name.parse().ok(), ..Denial::new(Kind::Dns, Reason::UnlistedName) }
    }

    fn entries(directory: &Path) -> Vec<Entry> {
        let texts = files::names_in(directory)
            .map(|name| fs::read_to_string(directory.join(name)).unwrap());
        let parse = |text: String| {
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<_>>()
        };
        texts.flat_map(parse).collect()
    }

    #[test]
    fn repeats_fold_into_one_entry_until_the_window_ends() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = log_in(dir.path());
        for name in ["a.test"; 1000].into_iter().chain(["b.test", "a.test"]) {
            log.denial(&lookup(name));
        }
        log.denial(&Denial { time: Timestamp::now() + FOLD_WINDOW * 2, ..lookup("a.test") });
        assert_eq!(
            entries(dir.path()).iter().map(|entry| entry.count).collect::<Vec<_>>(),
            [1001, 1, 1]
        );
    }

    #[test]
    fn a_flood_is_capped_and_counted_and_hides_neither_the_start_nor_a_change_of_policy() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = log_in(dir.path());
        for n in 0..500 {
            log.denial(&lookup(&format!("n{n}.test")));
            if n == 250 {
                log.policy_change("allow a.test".into(), Some(1000));
            }
        }
        assert_eq!(files::names_in(dir.path()).count(), 3);
        let (changes, rest): (Vec<_>, Vec<_>) =
            entries(dir.path()).into_iter().partition(|entry| entry.kind == Kind::Policy);
        assert_eq!(changes.len(), 1);
        assert_eq!(rest.iter().map(|entry| entry.count).sum::<u64>(), 500);
        for name in ["n0.test", "n499.test"] {
            assert!(rest.iter().any(|entry| entry.name == name.parse().ok()), "{name}");
        }
    }

    #[test]
    fn a_torn_last_line_costs_no_later_entry() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = log_in(dir.path());
        log.denial(&lookup("a.test"));
        log.part.as_mut().unwrap().write(b"{\"time\":\"20").unwrap();
        log_in(dir.path()).denial(&lookup("b.test"));
        assert_eq!(entries(dir.path()).len(), 2);
    }
}
