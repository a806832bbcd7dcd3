//! Which process has a socket, by gVisor's `/proc`.

use std::{cmp::Reverse, fs};

use agentbox_init::link::Socket;

/// gVisor's `udp6` is always empty.
const TABLES: [&str; 3] = ["/proc/net/udp", "/proc/net/tcp", "/proc/net/tcp6"];
const SYN_SENT: &str = "02";
const LISTEN: &str = "0A";
const DNS_PORT: u16 = 53;
/// As the tables spell 127.0.0.1, ::1 and ::ffff:127.0.0.1 in either byte order, or end in them.
const LOOPBACK: [&str; 4] = ["0100007F", "7F000001", "01000000", "00000001"];
/// The workload decides how many there are, and the init has other work.
const MAX_DESCRIPTORS: usize = 4096;

/// The pid and the name of its program. `None` unless exactly one process fits.
pub fn of(socket: Socket) -> Option<(i32, Vec<u8>)> {
    let [udp, tcp, tcp6] = TABLES.map(|path| fs::read_to_string(path).unwrap_or_default());
    let mut wanted =
        Vec::from_iter([&udp, &tcp, &tcp6].into_iter().flat_map(|it| links(it, socket)));
    if wanted.is_empty() && matches!(socket, Socket::To(DNS_PORT)) {
        // musl does not connect the socket of its queries.
        wanted = links(&udp, Socket::To(0));
    }
    if wanted.is_empty() {
        return None;
    }
    let pids = fs::read_dir("/proc").ok()?.flatten();
    let mut pids =
        Vec::from_iter(pids.filter_map(|it| it.file_name().to_str()?.parse::<i32>().ok()));
    // A child that has inherited a socket is more likely to use it than its parent.
    pids.sort_by_key(|&pid| Reverse(pid));
    let descriptors = pids.into_iter().flat_map(|pid| {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        entries.map(move |entry| (pid, entry.path()))
    });
    let mut owner = None;
    for (pid, path) in descriptors.take(MAX_DESCRIPTORS) {
        let Ok(link) = fs::read_link(path) else { continue };
        let Some(at) = wanted.iter().position(|it| link.as_os_str() == &**it) else { continue };
        if *owner.get_or_insert(pid) != pid {
            return None;
        }
        wanted.swap_remove(at);
        if wanted.is_empty() {
            let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
            return Some((pid, name.trim_ascii_end().into()));
        }
    }
    None
}

/// The sockets of a table that fit, as the links in `/proc/PID/fd` name them.
fn links(table: &str, socket: Socket) -> Vec<String> {
    let port = |end: &str| u16::from_str_radix(end.split_once(':')?.1, 16).ok();
    let is_loopback = |end: &str| LOOPBACK.iter().any(|it| end.contains(&format!("{it}:")));
    let link = |row: &str| {
        let [_, local, remote, state, _, _, _, _, _, inode, ..] =
            Vec::from_iter(row.split_whitespace())[..]
        else {
            return None;
        };
        let fits = match socket {
            Socket::From(number) => port(local) == Some(number),
            Socket::To(number) => port(remote) == Some(number),
            Socket::Connecting => state == SYN_SENT,
            Socket::Held => state == SYN_SENT && is_loopback(local),
        };
        (fits && state != LISTEN).then(|| format!("socket:[{inode}]"))
    };
    table.lines().filter_map(link).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str =
        "sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid timeout inode
1: 0100007F:8000 00000000:0000 02 0:0 00:0 0 1000 0 11 1
2: 020011AC:8001 00000000:0000 02 0:0 00:0 0 1000 0 12 1
3: 020011AC:8002 0A6433C6:01BB 01 0:0 00:0 0 1000 0 13 1
4: 00000000:8002 00000000:0000 0A 0:0 00:0 0 1000 0 14 1
5: cut short";

    #[test]
    fn each_kind_of_hint_picks_its_own_sockets() {
        assert_eq!(links(TABLE, Socket::Held), ["socket:[11]"]);
        assert_eq!(links(TABLE, Socket::Connecting), ["socket:[11]", "socket:[12]"]);
        assert_eq!(links(TABLE, Socket::From(0x8002)), ["socket:[13]"]);
        assert_eq!(links(TABLE, Socket::To(443)), ["socket:[13]"]);
    }
}
