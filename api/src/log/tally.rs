//! Counts denials by destination and reason.

use std::{cmp::Reverse, collections::BTreeMap};

use agentbox_policies::Reason;
use jiff::Timestamp;
use serde::Serialize;

use super::{Entry, Kind};

/// A sandbox can make up names without end. Those past this many share a row.
const MAX_ROWS: usize = 10_000;

/// Counts of denials.
#[derive(Default)]
pub struct Tally {
    rows: BTreeMap<(String, Option<Reason>, bool), (u64, Timestamp)>,
    /// Denials that were enforced, but not logged.
    pub lost: u64,
}

/// The denials that share a destination, a reason and whether they were enforced.
#[derive(Serialize)]
pub struct Row {
    /// The destination, as a rule would name it.
    pub destination: String,
    /// Why they were denied.
    pub reason: Option<Reason>,
    /// False if audit mode let them pass.
    pub enforced: bool,
    /// How many there were.
    pub count: u64,
    /// When the latest was.
    pub last: Timestamp,
}

impl Tally {
    /// Counts an entry, unless it is a change of policy.
    pub fn add(&mut self, entry: &Entry) {
        match entry.kind {
            Kind::Policy => {}
            Kind::Lost => self.lost = self.lost.saturating_add(entry.count),
            _ => {
                let destination = entry.subject().unwrap_or("(no address)".into());
                let mut key = (destination, entry.reason, entry.enforced);
                if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(&key) {
                    key.0 = "(others)".into();
                }
                let (count, last) = self.rows.entry(key).or_default();
                *count = count.saturating_add(entry.count);
                *last = entry.last.max(*last);
            }
        }
    }

    /// The most frequent first.
    pub fn into_rows(self) -> Vec<Row> {
        let row = |((destination, reason, enforced), (count, last))| Row {
            destination,
            reason,
            enforced,
            count,
            last,
        };
        let mut rows: Vec<_> = self.rows.into_iter().map(row).collect();
        rows.sort_by_key(|row| Reverse(row.count));
        rows
    }
}
