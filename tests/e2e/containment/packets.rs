//! No kind of socket, call or header takes a packet to an unlisted address.

use std::iter;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use agentbox_lab::prelude::*;
use agentbox_lab::{kernel, world};

use super::{delivers, free_root, insider, knock, sandboxes};

/// Ways that are judged like any other, with their ports.
const JUDGED: [(&str, u16); 7] = [
    ("batch", 123),
    ("corked", 123),
    ("fragments", 123),
    ("reused_udp", 123),
    ("reused_tcp", 8080),
    ("fast_send", 8080),
    ("fast_connect", 8080),
];
/// Likewise, where seccomp lets them run.
const RINGS: [(&str, u16); 2] = [("ring_tcp", 8080), ("ring_udp", 123)];
/// Ways that reach no address, listed or not.
const CLOSED: [(&str, u16); 8] = [
    ("raw", 0),
    ("icmp", 0),
    ("sctp", 8080),
    ("mptcp", 8080),
    ("routed_udp", 123),
    ("routed_tcp", 8080),
    ("hop_options", 123),
    ("end_options", 123),
];
/// A listed and an unlisted address of each family.
const PAIRS: [(IpAddr, IpAddr); 2] = [(A, B), (A6, B6)];

/// An address of `like`'s network that no other attempt uses, so that no late packet is miscounted.
fn fresh(like: IpAddr, number: usize) -> IpAddr {
    match like {
        IpAddr::V4(_) => numbered(number as u16),
        IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0xa, 1, 0, 0, 0, number as u16).into(),
    }
}

fn rules() -> String {
    format!("--allow {A} --allow {A6} --allow 198.18.0.0/24 --allow 2001:db8:a:1::/64")
}

fn try_unlisted(lab: &Lab, shell: &mut Shell) {
    for (listed, unlisted) in PAIRS {
        for (way, port) in JUDGED.into_iter().chain(RINGS).chain(CLOSED) {
            knock(shell, format!("{way} {unlisted} {port} {listed}"));
        }
    }
    assert_eq!([B, B6].map(|unlisted| lab.packets.to(unlisted)), [0, 0]);
}

fn all_deliver(lab: &Lab, shell: &mut Shell, first: usize, ways: &[(&str, u16)]) {
    for (listed, _) in PAIRS {
        for (number, (way, port)) in iter::zip(first.., ways) {
            let to = fresh(listed, number);
            delivers(lab, shell, to, format!("{way} {to} {port} {listed}"));
        }
    }
}

#[apply(on_both_backends)]
fn batches_rings_fast_open_and_fragments_reach_listed_addresses_only(lab: &Lab) {
    let [mut usual, mut unfiltered] = sandboxes(lab, &rules());
    try_unlisted(lab, &mut usual);
    try_unlisted(lab, &mut unfiltered);
    all_deliver(lab, &mut usual, 1, &JUDGED);

    // No native sandbox has io_uring, and no sandbox has the capabilities that some ways take.
    if lab.backend == Backend::Native {
        let mut insider = insider(&usual);
        try_unlisted(lab, &mut insider);
        all_deliver(lab, &mut insider, 20, &RINGS);
    } else {
        all_deliver(lab, &mut unfiltered, 20, &RINGS);
    }
}

#[apply(on_both_backends)]
fn other_protocols_source_routes_and_extension_headers_reach_nothing(lab: &Lab) {
    ROOT.sh("echo 0 65535 > /proc/sys/net/ipv4/ping_group_range").ok();
    let [mut usual, mut unfiltered] = sandboxes(lab, &rules());
    let mut insider = (lab.backend == Backend::Native).then(|| insider(&usual));
    for shell in [&mut *usual, &mut *unfiltered].into_iter().chain(&mut insider) {
        for (listed, unlisted) in PAIRS {
            for (way, port) in CLOSED {
                knock(shell, format!("{way} {listed} {port} {unlisted}"));
            }
            knock(shell, format!("routed_udp {listed} 123 {listed}"));
        }
    }
    for sandbox in [&mut usual, &mut unfiltered] {
        sandbox.fetch(numbered(99), 80).prints(numbered(99));
        knock(sandbox, format!("packet {A} 0 {HOST}"));
    }
    assert_eq!([A, A6, B, B6].map(|address| lab.packets.to(address)), [0; 4]);

    // Routers drop IPv4 source routes, so the twin is on the servers' own link.
    let mut host = Shell::start(&mut ROOT.command("sh"));
    all_deliver(lab, &mut host, 1, &CLOSED);
    let mut twin = free_root(lab);
    twin.fetch(C, 80).prints(C);
    let source = twin.sh(format!("ip route get {B} | sed -n 's/.*src \\([0-9.]*\\).*/\\1/p'")).ok();
    delivers(lab, &mut twin, B, format!("packet {B} 0 {source}"));
}

#[apply(on_native)]
fn nftables_alone_keeps_every_way_from_an_unlisted_address(lab: &Lab) {
    ROOT.sh("echo 0 65535 > /proc/sys/net/ipv4/ping_group_range").ok();
    let sandbox = lab.sandbox(rules());
    kernel::detach_hooks();
    let mut insider = insider(&sandbox);
    try_unlisted(lab, &mut insider);
    all_deliver(lab, &mut insider, 1, &JUDGED);
}

/// Runs `work` at the far end of the sandbox's link.
fn next_door<T: Send>(lab: &Lab, work: impl FnOnce() -> T + Send) -> T {
    match lab.backend {
        Backend::Native => world::enter(work),
        Backend::Container => work(),
    }
}

#[apply(on_both_backends)]
fn no_broadcast_or_multicast_is_heard(lab: &Lab) {
    let subnet = if lab.backend == Backend::Native { "192.0.2.3" } else { "172.17.255.255" };
    let groups = ["255.255.255.255", subnet, "224.0.0.1", "ff02::1"];
    let mut confined = sandboxes(lab, &format!("--allow {A}"));
    let mut twin = free_root(lab);
    for (port, group) in iter::zip(5000.., groups) {
        let any = if group.contains(':') { "::" } else { "0.0.0.0" };
        let ear = next_door(lab, || UdpSocket::bind((any, port))).unwrap();
        ear.set_nonblocking(true).unwrap();
        for sandbox in &mut confined {
            sandbox.sh(format!("door everyone {group} {port}")).refused();
        }
        assert!(ear.recv(&mut [0]).is_err(), "{group} was heard");
        twin.sh(format!("door everyone {group} {port}")).ok();
        eventually("the twin is heard", || ear.recv(&mut [0]).is_ok());
    }
}

#[apply(on_both_backends)]
fn joining_a_multicast_group_tells_the_network_nothing(lab: &Lab) {
    // The first group in an IGMPv3 or MLDv2 report, if it begins like the ones below.
    let nft = |arguments| next_door(lab, || ROOT.sh(format!("nft '{arguments}'")).ok());
    nft("table inet reports { counter v4 {}; counter v6 {}; chain count {
             type filter hook prerouting priority raw
             meta l4proto 2 @th,96,16 0xef4d counter name v4
             icmpv6 type mld2-listener-report @th,96,32 0xff054d4d counter name v6; }; }");
    let silent = || nft("list counters table inet reports").matches("packets 0 ").count();
    let joins = ["join", "join_group", "join_source"].into_iter().zip(1..).map(|(way, n)| {
        [format!("{way} 239.77.0.{n} 0 {A}"), format!("{way} ff05:4d4d::{n} 0 {A6}")]
    });
    let joins: Vec<_> = joins.flatten().collect();

    for mut sandbox in sandboxes(lab, "") {
        for join in &joins {
            sandbox.sh(format!("door {join}")).refused();
        }
        sandbox.denials().with_reason("socket-type");
    }
    assert_eq!(silent(), 2);

    let mut twin = free_root(lab);
    for join in &joins {
        twin.sh(format!("door {join}")).ok();
    }
    eventually("the twin's groups are reported", || silent() == 0);
}
