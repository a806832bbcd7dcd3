//! Counts denials by destination and reason.

use std::{cmp::Reverse, collections::BTreeMap};

use agentbox_api::log::{Entry, Kind};
use agentbox_policies::Reason;
use jiff::Timestamp;
use serde::Serialize;

use super::show;

/// A sandbox can make up names without end. Those past this many share a row.
const MAX_ROWS: usize = 10_000;

#[derive(Default)]
pub struct Tally {
    rows: BTreeMap<(String, Option<Reason>, bool), (u64, Timestamp)>,
    pub lost: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub destination: String,
    pub reason: Option<Reason>,
    pub enforced: bool,
    pub count: u64,
    pub last: Timestamp,
}

impl Tally {
    pub fn add(&mut self, entry: &Entry) {
        match entry.kind {
            Kind::Policy => {}
            Kind::Lost => self.lost = self.lost.saturating_add(entry.count),
            _ => {
                let destination = show::destination(entry);
                let destination = destination.map_or("(no address)".into(), |to| to.to_string());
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
