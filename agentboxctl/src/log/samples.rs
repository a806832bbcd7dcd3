//! Entries for tests.

use agentbox_api::log::{Entry, Kind};
use agentbox_policies::{Destination, Host, Reason};
use jiff::Timestamp;

/// A denied lookup, or with a port a denied connect.
pub fn entry(destination: &str, reason: Reason) -> Entry {
    let Destination { host, port, protocol } = destination.parse().unwrap();
    let (name, address) = match host {
        Host::Name(name) => (Some(name), port.map(|_| [192, 0, 2, 1].into())),
        Host::Address(address) => (None, Some(address)),
        Host::Loopback => (None, Some([127, 0, 0, 1].into())),
    };
    Entry {
        time: Timestamp::UNIX_EPOCH,
        sandbox: "calm-otter".parse().unwrap(),
        id: [0; 6].into(),
        kind: if port.is_some() { Kind::Connect } else { Kind::Dns },
        name,
        address,
        port,
        protocol: port.map(|_| protocol),
        pid: Some(7),
        command: Some("curl".into()),
        reason: Some(reason),
        rule: None,
        request: None,
        missing_rule: None,
        change: None,
        uid: None,
        enforced: true,
        last: Timestamp::UNIX_EPOCH,
        count: 1,
    }
}
