//! A sandbox has its own loopback services and the host's listed ones, and no others.

use std::net::{IpAddr, SocketAddr};

use agentbox_lab::prelude::*;
use agentbox_lab::world::{self, web::Web};

#[apply(on_both_backends)]
fn a_sandbox_reaches_its_own_servers_with_no_rule(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    for address in [LOOPBACK, LOOPBACK6] {
        sandbox.fetch(address, 3000).refused().complains("Connection refused");
        sandbox.sh(format!("probe serve {address} 3000")).ok();
        sandbox.fetch(address, 3000).prints("probe");
    }
    sandbox.sh("probe serve 0.0.0.0 3001").ok();
    sandbox.sh("curl -sS http://localhost:3001").prints("probe");
    sandbox.denials().none();
}

#[apply(on_both_backends)]
fn only_the_listed_port_of_the_host_is_reachable(lab: &Lab) {
    let services = Web::default();
    services.listen(LOOPBACK, 11434);
    services.listen(IpAddr::from([0; 16]), 6379);
    let mut sandbox = lab.sandbox("--allow host:11434");

    sandbox.fetch(LOOPBACK, 11434).prints(LOOPBACK);
    for address in [LOOPBACK, LOOPBACK6, IpAddr::from([0; 4]), HOST, HOST6, BRIDGE] {
        sandbox.fetch(address, 6379).refused();
    }
    assert_eq!(services.connections(), [SocketAddr::new(LOOPBACK, 11434)]);
    if lab.backend == Backend::Native {
        sandbox.denials().of_address(LOOPBACK, 6379, "host-port");
    }
}

#[apply(on_native)]
fn a_sandboxs_server_is_open_to_the_host_but_not_to_a_sibling_or_the_network(lab: &Lab) {
    let mut server = lab.sandbox("");
    server.sh("probe serve 0.0.0.0 3000").ok();

    ALICE.sh("probe tcp 127.0.0.1 3000").prints("probe");
    lab.sandbox("").fetch(LOOPBACK, 3000).refused();
    world::enter(|| ROOT.sh(format!("curl -s --connect-timeout 1 http://{HOST}:3000"))).fails();
}

#[apply(on_native)]
fn a_sandbox_cannot_take_over_the_port_of_a_hosts_server(lab: &Lab) {
    Web::default().listen(LOOPBACK, 3000);
    let mut sandbox = lab.sandbox("");
    sandbox.sh("probe serve 127.0.0.1 3000").refused();
    sandbox.sh("probe serve 127.0.0.1 3001").ok();
    ALICE.sh("probe tcp 127.0.0.1 3000").prints(LOOPBACK);
}
