//! The deny log on disk.
//!
//! Each run has its own files, `LOG_DIR/<owner's uid>/<`[`FileName`]`>`, so that one sandbox
//! cannot crowd out another. A run with nothing to log has none. A file is JSON Lines: a
//! [`Header`], then [`Entry`]s in the order of their first occurrence. A repeat rewrites the
//! `count` and `last` of its entry in place, for which the daemon leaves room.
//!
//! A [`Reader`] merges the files by time, and [`show`] formats their entries. What a run was
//! [`Allowed`] to reach is in a file of its own beside them.

mod allowed;
mod cursor;
mod error;
mod escape;
mod filter;
mod reader;
#[cfg(test)]
mod samples;
pub mod show;
mod tally;

use std::{fmt, net::IpAddr, str::FromStr};

use agentbox_policies::{Destination, DomainName, Host, Network, Protocol, Reason};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::{
    allowed::{Access, Allowed, AllowedRow},
    cursor::{Cursor, read_policy},
    error::{ReadError, Warning},
    escape::{printable, readable},
    filter::Filter,
    reader::Reader,
    tally::{Row, Tally},
};
use crate::{SandboxId, SandboxName};

/// The version of the format, in each [`Header`].
pub const VERSION: u32 = 1;

/// How long after its `time` an entry takes repeats; so `last` is never later than that.
pub const FOLD_WINDOW: SignedDuration = SignedDuration::from_mins(10);

/// The name of one file of a run's log: `<start>.<sandbox>.<id>.<part>.jsonl`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    /// When the run began, in seconds since 1970. No entry is older.
    pub started: i64,
    /// The sandbox's name.
    pub sandbox: SandboxName,
    /// The sandbox's id.
    pub id: SandboxId,
    /// Counts up from 0 as the log is rotated. A gap means that a part was dropped for room.
    pub part: u32,
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}.{}.jsonl", self.started, self.sandbox, self.id, self.part)
    }
}

impl FileName {
    /// Reads a file's name; `None` if it is not part of the log.
    pub fn parse(text: &str) -> Option<Self> {
        fn field<'a, T: FromStr>(fields: &mut impl Iterator<Item = &'a str>) -> Option<T> {
            fields.next()?.parse().ok()
        }
        let fields = &mut text.strip_suffix(".jsonl")?.split('.');
        let name = Self {
            started: field(fields)?,
            sandbox: field(fields)?,
            id: field(fields)?,
            part: field(fields)?,
        };
        fields.next().is_none().then_some(name)
    }
}

/// The first line of each file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// See [`VERSION`].
    pub version: u32,
    /// The policy when the file was begun, without temporary changes.
    pub policy: Network,
}

/// What an [`Entry`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A lookup.
    Dns,
    /// A TCP connect, or the making of a socket.
    Connect,
    /// A datagram, or a packet of an open connection.
    Packet,
    /// The server name inside a connection.
    Name,
    /// An HTTP request that the broker judged.
    Request,
    /// A connection from outside. The address is the caller's, and the port the sandbox's.
    Inbound,
    /// `count` denials that were enforced but of which nothing more is known.
    Lost,
    /// A change of policy.
    Policy,
}

/// One line of the log. What is unknown is `null`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When it first happened. Always the first field, so that a reader can skip lines unparsed.
    pub time: Timestamp,
    /// The sandbox's name.
    pub sandbox: SandboxName,
    /// The sandbox's id.
    pub id: SandboxId,
    /// What happened.
    pub kind: Kind,
    /// The name that was looked up, or the one that resolved to `address`.
    pub name: Option<DomainName>,
    /// The destination's address; an IPv4-mapped one is written as IPv4.
    pub address: Option<IpAddr>,
    /// The destination's port.
    pub port: Option<u16>,
    /// The destination's protocol.
    pub protocol: Option<Protocol>,
    /// The first process that did it, as the daemon numbers it.
    pub pid: Option<u32>,
    /// That process's name, with all but printable ASCII escaped.
    pub command: Option<String>,
    /// Why it was denied.
    pub reason: Option<Reason>,
    /// The deny rule that matched.
    pub rule: Option<String>,
    /// For [`Kind::Request`], its method and path and why it was refused, in printable ASCII.
    pub request: Option<String>,
    /// For [`Reason::UnlistedRequest`], a rule that would allow it. Otherwise the field is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_rule: Option<String>,
    /// For [`Kind::Policy`], what changed, such as `allow example.com for 10m`.
    pub change: Option<String>,
    /// For [`Kind::Policy`], the user who changed it; `null` if the daemon did.
    pub uid: Option<u32>,
    /// False if audit mode let it pass, and for what is no denial.
    pub enforced: bool,
    /// When it last happened.
    pub last: Timestamp,
    /// How often it happened.
    pub count: u64,
}

impl Entry {
    /// Its destination in words, or for an inbound connection its port and caller.
    pub fn subject(&self) -> Option<String> {
        match self.kind {
            Kind::Inbound => Some(format!("port {} from {}", self.port?, self.address?)),
            _ => self.destination().map(|to| to.to_string()),
        }
    }

    /// Where the entry was going, by name if that is known.
    pub fn destination(&self) -> Option<Destination> {
        let host = match (&self.name, self.address) {
            _ if self.kind == Kind::Inbound => return None,
            _ if self.reason == Some(Reason::HostPort) => Host::Loopback,
            (Some(name), _) => Host::Name(name.clone()),
            (None, address) => Host::Address(address?),
        };
        // A lookup's port, if it has one, is the resolver's.
        let port = self.port.filter(|_| self.kind != Kind::Dns);
        Some(Destination { host, port, protocol: self.protocol.unwrap_or(Protocol::Tcp) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_reads_back_and_other_files_are_not_taken_for_the_log() {
        let text = "1700000000.calm-otter.000102abcdff.3.jsonl";
        assert_eq!(FileName::parse(text).unwrap().to_string(), text);
        for other in ["notes.jsonl", "1.a.000102abcdff.3.jsonl.gz", "1.a.000102abcdff.3.4.jsonl"] {
            assert_eq!(FileName::parse(other), None);
        }
    }
}
