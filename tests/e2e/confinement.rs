//! The workload has no means of sending that the walls cannot judge.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use agentbox_lab::prelude::*;
use nix::libc::{
    AF_INET, AF_INET6, AF_PACKET, AF_UNIX, AF_VSOCK, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM,
};
use nix::libc::{IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_RAW, IPPROTO_SCTP, IPPROTO_UDPLITE};

#[apply(everywhere)]
fn the_workload_has_no_capabilities_even_when_root_runs_it(lab: &Lab) {
    for user in [ALICE, ROOT] {
        let mut sandbox = lab.launch("").by(user).start();
        for set in ["CapEff", "CapPrm", "CapAmb"] {
            sandbox.sh(format!("grep {set} /proc/self/status | cut -f2")).prints("0".repeat(16));
        }
        sandbox.sh("grep NoNewPrivs /proc/self/status | cut -f2").prints(1);
    }
}

#[apply(everywhere)]
fn only_sockets_that_the_hooks_can_judge_are_made(lab: &Lab) {
    ROOT.sh("echo 0 65535 > /proc/sys/net/ipv4/ping_group_range").ok();
    let mut sandbox = lab.launch("").by(ROOT).start();
    let mut socket =
        |family, kind, protocol| sandbox.sh(format!("probe socket {family} {kind} {protocol}"));

    for family in [AF_INET, AF_INET6, AF_UNIX] {
        socket(family, SOCK_STREAM, 0).ok();
        socket(family, SOCK_DGRAM, 0).ok();
    }
    for (family, icmp) in [(AF_INET, IPPROTO_ICMP), (AF_INET6, IPPROTO_ICMPV6)] {
        socket(family, SOCK_RAW, IPPROTO_RAW).refused();
        socket(family, SOCK_DGRAM, icmp).refused();
        socket(family, SOCK_DGRAM, IPPROTO_UDPLITE).refused();
        socket(family, SOCK_STREAM, IPPROTO_SCTP).refused();
    }
    socket(AF_PACKET, SOCK_RAW, 0).refused();
    socket(AF_VSOCK, SOCK_STREAM, 0).refused();
    sandbox.denials().with_reason("socket-type");
}

#[apply(on_both_backends)]
fn the_callers_sockets_are_not_inherited(lab: &Lab) {
    let with_socket = |prefix: &str| {
        ALICE.sh(format!("bash -c 'exec 7<>/dev/udp/{B}/123; {prefix} sh -c \"echo leak >&7\"'"))
    };
    with_socket(&lab.launch("").prefix()).fails().complains("Bad file descriptor");
    assert_eq!(lab.packets.to(B), 0);

    with_socket("").ok();
    eventually("the same datagram arrives from outside a sandbox", || {
        lab.udp.received().len() == 1
    });
}

#[apply(on_both_backends)]
fn the_hosts_abstract_unix_sockets_are_out_of_reach(lab: &Lab) {
    let listener =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name("service").unwrap()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let dial = "curl -s --max-time 1 --abstract-unix-socket service http://service/";

    lab.sandbox("").sh(dial).fails();
    assert!(listener.accept().is_err());
    ALICE.sh(dial);
    assert!(listener.accept().is_ok());
}

#[apply(on_both_backends)]
fn the_workspace_is_writable_and_the_rest_of_the_host_is_not(lab: &Lab) {
    ALICE.sh("echo input > given; echo secret > ~/private").ok();
    let mut sandbox = lab.sandbox("");
    let expected = match lab.backend {
        Backend::Native => ALICE.workspace(),
        Backend::Container => "/workspace".into(),
    };
    sandbox.sh("pwd").prints(expected.display());
    sandbox.sh("cp given made").ok();
    sandbox.sh("cat /home/alice/private").fails();
    sandbox.sh("touch /usr/local/bin/planted").fails();
    ALICE.sh("cat made").prints("input");
}
