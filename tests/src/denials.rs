//! The deny log, read the way a user's script would read it.

use std::net::IpAddr;

use serde::Deserialize;

use crate::users::User;

/// One line of `deny-log --json`. The types are the lab's own, so that a renamed field or reason
/// fails a test.
#[derive(Clone, Debug, Deserialize)]
#[expect(missing_docs, reason = "the fields are those of the documented format")]
pub struct Denial {
    pub time: String,
    pub sandbox: String,
    pub kind: String,
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub protocol: Option<String>,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub reason: Option<String>,
    pub count: u64,
    pub enforced: bool,
}

/// Some entries of the log.
#[derive(Debug)]
pub struct Denials(pub Vec<Denial>);

impl Denials {
    /// What `deny-log` shows to `user` with these flags.
    #[track_caller]
    pub fn read(user: User, flags: &str) -> Self {
        let log = user.sh(format!("agentboxctl deny-log --json {flags}")).ok();
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
        Self(log.lines().map(parse).collect())
    }

    /// Asserts that nothing was logged.
    #[track_caller]
    pub fn none(&self) {
        assert!(self.0.is_empty(), "expected an empty log: {:#?}", self.0);
    }

    /// Asserts that `name` was logged for `reason`, and returns the first such entry.
    #[track_caller]
    pub fn of_name(&self, name: &str, reason: &str) -> &Denial {
        self.find(name, reason, |entry| entry.name.as_deref() == Some(name))
    }

    /// Asserts that a destination was logged for `reason`, and returns the first such entry.
    #[track_caller]
    pub fn of_address(&self, address: IpAddr, port: u16, reason: &str) -> &Denial {
        let matches = |entry: &Denial| entry.address == Some(address) && entry.port == Some(port);
        self.find(&format!("{address} port {port}"), reason, matches)
    }

    /// Asserts that something was logged for `reason`, and returns the first such entry.
    #[track_caller]
    pub fn with_reason(&self, reason: &str) -> &Denial {
        self.find("anything", reason, |_| true)
    }

    #[track_caller]
    fn find(&self, what: &str, reason: &str, matches: impl Fn(&Denial) -> bool) -> &Denial {
        match self.0.iter().find(|entry| entry.reason.as_deref() == Some(reason) && matches(entry))
        {
            Some(entry) => entry,
            None => panic!("{what} was not logged as {reason}: {:#?}", self.0),
        }
    }
}
