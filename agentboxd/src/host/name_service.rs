//! What `resolv.conf` and `hosts` say, on the host or in a container.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6},
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::{Duration, Instant},
};

use agentbox_policies::DomainName;
use resolv_conf::ScopedIp;
use serde::{Deserialize, Serialize};

use super::process::Process;

const MAX_HOSTS: usize = 4096;
const MAX_SERVERS: usize = 3;
/// A burst of lookups needs only one `stat` of a file.
const RECHECK_INTERVAL: Duration = Duration::from_millis(1);

/// A file of the name service. One that is missing reads as an empty one.
pub trait NameFile: Sized {
    const PATH: &'static str;

    fn parse(text: &[u8]) -> Self;

    /// The file below `root`, as `process` sees that. Its links cannot lead out.
    fn of(process: Process, root: &str) -> Self {
        Self::parse(&process.read_inside(root, Self::PATH, 0).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolvConf {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<DomainName>,
    /// A name with fewer dots is tried with the search domains first.
    pub ndots: u32,
    /// The seconds that libc gives each server over all its attempts.
    #[serde(default = "default_seconds_per_server")]
    pub seconds_per_server: u32,
}

/// libc's `timeout:5 attempts:2`.
fn default_seconds_per_server() -> u32 {
    10
}

impl ResolvConf {
    /// How long libc waits for an answer before it gives up.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.seconds_per_server.into()) * self.servers.len() as u32
    }
}

impl NameFile for ResolvConf {
    const PATH: &'static str = "/etc/resolv.conf";

    fn parse(text: &[u8]) -> Self {
        let (config, _lines_that_libc_ignores_too) = resolv_conf::Config::parse_with_errors(text);
        let mut servers: Vec<_> = config.nameservers.iter().take(MAX_SERVERS).map(server).collect();
        if servers.is_empty() {
            // As libc does.
            servers.push((Ipv4Addr::LOCALHOST, 53).into());
        }
        // systemd-resolved writes `search .` for none, and every name would seem to end in that domain.
        let search = config.get_last_search_or_domain().filter(|domain| *domain != ".");
        Self {
            servers,
            ndots: config.ndots,
            // glibc has these limits.
            seconds_per_server: config.timeout.clamp(1, 30) * config.attempts.clamp(1, 5),
            search: search.filter_map(|domain| domain.parse().ok()).collect(),
        }
    }
}

fn server(address: &ScopedIp) -> SocketAddr {
    let ScopedIp::V6(ip, Some(scope)) = address else { return (IpAddr::from(address), 53).into() };
    let index = scope.parse().or_else(|_| nix::net::if_::if_nametoindex(scope.as_str()));
    SocketAddrV6::new(*ip, 53, 0, index.unwrap_or(0)).into()
}

/// The names of each address. Loopback is left out, since no name can open it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosts(pub BTreeMap<IpAddr, Vec<DomainName>>);

impl NameFile for Hosts {
    const PATH: &'static str = "/etc/hosts";

    fn parse(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let pairs = text.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?.parse::<IpAddr>().ok()?.to_canonical();
            let names = words.filter_map(move |name| Some((address, name.parse().ok()?)));
            (!address.is_loopback() && !address.is_unspecified()).then_some(names)
        });
        let mut hosts = Self::default();
        for (address, name) in pairs.flatten().take(MAX_HOSTS) {
            hosts.0.entry(address).or_default().push(name);
        }
        hosts
    }
}

/// One of the host's files, read again whenever it has changed.
#[derive(Default)]
pub struct Watched<T> {
    version: Option<[i64; 4]>,
    checked: Option<Instant>,
    content: Arc<T>,
}

impl<T: NameFile> Watched<T> {
    pub fn current(&mut self) -> Arc<T> {
        if self.checked.is_some_and(|checked| checked.elapsed() < RECHECK_INTERVAL) {
            return self.content.clone();
        }
        self.checked = Some(Instant::now());
        let version = fs::metadata(T::PATH).map_or([0; 4], |file| {
            [file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()]
        });
        if self.version != Some(version) {
            let text = fs::read(T::PATH);
            // A file that is there but could not be read is tried again next time.
            self.version = (text.is_ok() || version == [0; 4]).then_some(version);
            self.content = Arc::new(T::parse(&text.unwrap_or_default()));
        }
        self.content.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_server_the_resolver_is_the_hosts_own_and_never_a_public_one() {
        let conf = ResolvConf::parse(b"search corp.test\nnonsense here\n");
        assert_eq!(conf.servers, ["127.0.0.1:53".parse().unwrap()]);
        assert_eq!(conf.search, ["corp.test".parse().unwrap()]);
    }

    #[test]
    fn the_timeout_counts_for_each_attempt_at_each_server() {
        let seconds = |text: &str| ResolvConf::parse(text.as_bytes()).timeout().as_secs();
        assert_eq!(seconds(""), 10);
        assert_eq!(seconds("nameserver ::1\nnameserver ::2\noptions timeout:7 attempts:3"), 42);
        assert_eq!(seconds("options timeout:4000000000 attempts:4000000000"), 150);
    }

    #[test]
    fn the_root_is_no_search_domain() {
        assert_eq!(ResolvConf::parse(b"nameserver 127.0.0.53\nsearch .\n").search, []);
    }

    #[test]
    fn a_link_local_server_keeps_its_interface() {
        let conf = ResolvConf::parse(b"nameserver fe80::1%lo\n");
        assert_eq!(conf.servers, ["[fe80::1%1]:53".parse().unwrap()]);
    }

    #[test]
    fn hosts_leaves_out_comments_loopback_and_blocklists() {
        let hosts =
            Hosts::parse(b"127.0.0.1 a\n0.0.0.0 ads.test\n192.0.2.1\tB.test b # c\r\n\xff\n");
        let names = vec!["b.test".parse().unwrap(), "b".parse().unwrap()];
        assert_eq!(hosts.0, [("192.0.2.1".parse().unwrap(), names)].into());
    }
}
