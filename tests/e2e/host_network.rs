//! A native sandbox lives with the host's tunnels, NAT rules and firewall.

use std::net::UdpSocket;

use agentbox_lab::kernel::Ruleset;
use agentbox_lab::prelude::*;
use agentbox_lab::wait::PATIENCE;

#[apply(on_native)]
fn a_listed_address_is_reached_through_a_tunnel_whose_end_is_not_listed(lab: &Lab) {
    let tunnel = |local, remote| {
        format!("link add tunnel up type vxlan id 1 dstport 4789 local {local} remote {remote}")
    };
    ROOT.sh(format!(
        "set -e; ip {}; ip addr add 198.19.0.1/30 dev tunnel
         ip -n world {}; ip -n world addr add 198.19.0.2/30 dev tunnel
         ip route add {A} via 198.19.0.2; ip route add {B} via 198.19.0.2",
        tunnel(HOST, GATEWAY),
        tunnel(GATEWAY, HOST)
    ))
    .ok();
    eventually("the tunnel is known", || Ruleset::of_host().elements("tunnels").contains("4789"));

    let mut sandbox = lab.sandbox(format!("--allow {A}"));
    sandbox.fetch(A, 80).prints(A);
    sandbox.send(A, 123).prints(A);
    assert!(lab.packets.to_port(GATEWAY, 4789) > 0);
    sandbox.fetch(B, 80).refused();
    sandbox.sh(format!("probe udp-connected {GATEWAY} 4789")).refused();
    assert!(lab.web.connections().iter().all(|to| to.ip() == A));
    assert_eq!(sandbox.denials().0.len(), 2);
}

#[apply(on_native)]
fn a_rule_is_for_the_address_dialled_and_not_for_where_nat_leads(lab: &Lab) {
    let (listed, unlisted) = (numbered(1), numbered(2));
    ROOT.sh(format!(
        "nft 'table ip cluster {{ chain out {{ type nat hook output priority -100
            ip daddr {listed} dnat to {A}; ip daddr {unlisted} dnat to {B}; }}; }}'"
    ))
    .ok();
    let mut sandbox = lab.sandbox(format!("--allow {listed}"));
    for client in ["tcp ADDRESS 80", "udp ADDRESS 123", "udp-connected ADDRESS 123"] {
        let mut probe = |address: std::net::IpAddr| {
            sandbox.sh(format!("probe {}", client.replace("ADDRESS", &address.to_string())))
        };
        probe(listed).prints(A);
        probe(unlisted).refused();
        probe(A).refused();
    }
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_native)]
fn a_flush_opens_nothing_and_a_host_that_drops_all_input_keeps_its_sandboxes_dns(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow *.example.test");
    let ruleset = Ruleset::of_host();
    let rules = ruleset.rules();
    ROOT.sh("nft 'flush ruleset; table inet host { chain input { type filter hook input priority 0
            policy drop; iif lo accept; ct state established accept; }; }'")
        .ok();
    let theirs = ruleset.nft("list table inet host");
    sandbox.fetch(B, 80).refused();
    sandbox.fetch("n1.example.test", 80).prints(numbered(1));
    eventually("the rules are back", || ruleset.has_table() && ruleset.rules() == rules);
    assert_eq!(ruleset.nft("list table inet host"), theirs);
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_native)]
fn a_sandboxs_udp_server_goes_on_answering_the_host_after_a_revocation(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow denied.test");
    sandbox.sh("dial serve-udp 127.0.0.1 3000").ok();
    let client = UdpSocket::bind((LOOPBACK, 0)).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let echo = || client.send_to(b"?", (LOOPBACK, 3000)).and_then(|_| client.recv(&mut [0]));
    echo().unwrap();
    ALICE.sh("agentboxctl revoke box-1 denied.test").ok();
    echo().unwrap();
}

#[apply(on_native)]
fn thousands_of_addresses_can_be_listed_and_too_many_ranges_are_refused_by_name(lab: &Lab) {
    let policy = |suffix| {
        let rules = (0..4000).map(|number| format!("{}{suffix}", numbered(4 * number)));
        lab.policy(format!("network: {{allow: [{}]}}", rules.collect::<Vec<_>>().join(", ")))
    };
    let mut sandbox = lab.sandbox(policy(""));
    sandbox.fetch(numbered(400), 80).prints(numbered(400));
    sandbox.fetch(numbered(401), 80).refused();
    sandbox.finish();
    lab.launch(policy("/31")).run(&["true"]).exits(125).complains("separate ranges");
    lab.expect_no_leftovers();
}
