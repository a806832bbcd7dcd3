//! Rules for addresses and ports give one verdict however the address is written.

use std::net::IpAddr;

use agentbox_lab::prelude::*;

const POLICY: &str = "
network:
  allow:
    - 198.51.100.10:8000-8100
    - 198.51.100.10:123/udp
    - '[2001:db8:a::10]:8000-8100'
    - '[2001:db8:a::10]:123/udp'
    - 203.0.113.0/24
    - 2001:db8:b::/48
  deny:
    - 203.0.113.20
    - 2001:db8:b::20";

#[apply(everywhere)]
fn verdicts_over_ipv4(lab: &Lab) {
    check_verdicts(lab, "", [A, B, parse("203.0.113.21"), C]);
}

#[apply(on_both_backends)]
fn verdicts_over_ipv6(lab: &Lab) {
    check_verdicts(lab, "", [A6, B6, parse("2001:db8:b::21"), parse("2001:db8:a::30")]);
}

#[apply(on_both_backends)]
fn verdicts_over_mapped_addresses_which_are_logged_as_ipv4(lab: &Lab) {
    check_verdicts(lab, "::ffff:", [A, B, parse("203.0.113.21"), C]);
}

fn check_verdicts(lab: &Lab, prefix: &str, [by_port, denied, in_range, unlisted]: [IpAddr; 4]) {
    let mut sandbox = lab.sandbox(lab.policy(POLICY));
    // The sandbox's first packet then has to wait for neighbour discovery.
    ROOT.sh("ip neighbour flush all").ok();
    let written = |address| format!("{prefix}{address}");

    sandbox.fetch(written(by_port), 8080).prints(by_port);
    sandbox.fetch(written(in_range), 22).prints(in_range);
    sandbox.fetch(written(by_port), 80).refused();
    sandbox.fetch(written(denied), 80).refused();
    sandbox.fetch(written(unlisted), 80).refused();
    for verb in ["udp", "udp-connected"] {
        sandbox.sh(format!("probe {verb} {} 123", written(by_port))).prints(by_port);
        for (address, port) in [(by_port, 443), (denied, 123), (unlisted, 123)] {
            let outcome = sandbox.sh(format!("probe {verb} {} {port}", written(address)));
            outcome.refused().complains("Operation not permitted");
        }
    }

    assert_eq!(lab.packets.to(denied) + lab.packets.to(unlisted), 0);
    assert_eq!(lab.packets.to_any(80) + lab.packets.to_any(443), 0);
    let denials = sandbox.denials();
    denials.of_address(by_port, 80, "unlisted-port");
    denials.of_address(denied, 80, "deny-rule");
    denials.of_address(unlisted, 80, "bare-address");
    assert_eq!(denials.of_address(unlisted, 123, "bare-address").kind, "packet");
}

#[apply(on_both_backends)]
fn a_name_opens_its_ipv6_address(lab: &Lab) {
    lab.dns.point("allowed.test", [A6]);
    lab.dns.point("denied.test", [B6]);
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.sh("curl -sS https://allowed.test").prints(A6);
    sandbox.fetch("allowed.test", 22).refused();
    sandbox.fetch("denied.test", 80).unresolved();
    sandbox.fetch(B6, 80).refused();
    assert_eq!(lab.packets.to(B6) + lab.packets.to_any(22), 0);
}

#[apply(on_both_backends)]
fn connecting_a_udp_socket_only_to_rank_addresses_is_no_denial(lab: &Lab) {
    lab.dns.point("allowed.test", [A, C, A6]);
    let mut sandbox = lab.sandbox("--allow allowed.test");
    for (address, port) in [(B, 9), (B, 1025), (B, 65535), (B6, 9), (B6, 65535)] {
        sandbox.sh(format!("probe udp-rank {address} {port}")).ok();
    }
    for client in ["lookup-glibc", "lookup-musl", "fetch-go"] {
        sandbox.sh(format!("{client} allowed.test")).ok();
    }

    assert_eq!(lab.packets.to(B) + lab.packets.to(B6), 0);
    sandbox.denials().none();
}

fn parse(address: &str) -> IpAddr {
    address.parse().unwrap()
}
