//! Entries as people and programs read them. All output is printable ASCII.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use agentbox_policies::Reason;
use serde::Serialize;

use super::{Entry, Kind, escape::printable, tally::Tally};

/// Writes a value as one line of JSON.
pub fn json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writeln!(out, "{}", printable(&serde_json::to_string(value)?))
}

/// Writes an entry as one line of text.
pub fn text(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    writeln!(out, "{:.0}  {}  {}", entry.time, entry.sandbox, printable(&describe(entry)))
}

fn describe(entry: &Entry) -> String {
    let kind = match entry.kind {
        Kind::Dns => "dns",
        Kind::Connect => "connect",
        Kind::Packet => "packet",
        Kind::Name => "name",
        Kind::Request => "request",
        Kind::Inbound => "inbound",
        Kind::Lost => return format!("lost     {} denials, enforced but not logged", entry.count),
        Kind::Policy => {
            let who = entry.uid.map(|uid| format!(", by uid {uid}")).unwrap_or_default();
            return format!("policy   {}{who}", entry.change.as_deref().unwrap_or("changed"));
        }
    };
    let mut text = match entry.subject() {
        Some(subject) => format!("{kind:8} {subject}"),
        None => format!("{kind:8} -"),
    };
    let mut add = |part: std::fmt::Arguments<'_>| _ = text.write_fmt(part);
    if let (Some(_), Some(address)) = (&entry.name, entry.address) {
        add(format_args!(" ({address})"));
    }
    if let Some(reason) = entry.reason {
        add(format_args!("  {reason}"));
    }
    if let Some(rule) = &entry.rule {
        add(format_args!(" ({rule})"));
    }
    if let Some(request) = &entry.request {
        add(format_args!(" ({request})"));
    }
    if let Some(pid) = entry.pid {
        add(format_args!("  {}[{pid}]", entry.command.as_deref().unwrap_or_default()));
    }
    if entry.count > 1 {
        add(format_args!("  x{}", entry.count));
    }
    if !entry.enforced && entry.reason != Some(Reason::Outage) {
        add(format_args!("  NOT ENFORCED"));
    }
    text
}

/// Writes one line for each of the tally's rows, and one for lost denials.
pub fn summary(out: &mut impl Write, tally: Tally, as_json: bool) -> io::Result<()> {
    let lost = tally.lost;
    for row in tally.into_rows() {
        if as_json {
            json(out, &row)?;
            continue;
        }
        let reason = row.reason.map_or("-", |reason| reason.as_str());
        let passed = !row.enforced && row.reason != Some(Reason::Outage);
        let note = if passed { "  NOT ENFORCED" } else { "" };
        writeln!(out, "{:>8}  {:.0}  {reason:15}  {}{note}", row.count, row.last, row.destination)?;
    }
    match lost {
        0 => Ok(()),
        _ if as_json => json(out, &serde_json::json!({ "kind": Kind::Lost, "count": lost })),
        _ => writeln!(out, "{lost:>8}  lost: enforced but not logged"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::samples::entry;

    #[test]
    fn a_line_names_the_destination_the_reason_and_the_process() {
        let command = Some("cu\x1brl".into());
        let entry = Entry { count: 3, command, ..entry("a.test") };
        let mut out = Vec::new();
        text(&mut out, &entry).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "1970-01-01T00:00:00Z  calm-otter  connect  a.test:22 (192.0.2.1)  unlisted-port  \
             cu\\u001brl[7]  x3\n"
        );
    }

    #[test]
    fn a_policy_change_says_who_made_it_if_a_user_did() {
        let (change, uid) = (Some("allow a.test".into()), Some(1000));
        let entry = Entry { kind: Kind::Policy, change, uid, ..entry("a.test") };
        assert_eq!(describe(&entry), "policy   allow a.test, by uid 1000");
        let entry = Entry { change: Some("flagged ungated".into()), uid: None, ..entry };
        assert_eq!(describe(&entry), "policy   flagged ungated");
    }
}
