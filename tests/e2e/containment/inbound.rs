//! Neither an outsider nor a sibling gets in.

use std::net::IpAddr;

use agentbox_lab::prelude::*;
use agentbox_lab::world;

use super::free_root;

/// Starts a TCP and a UDP server on `port` of both families, and returns their addresses.
fn serve(shell: &mut Shell, port: u16) -> [IpAddr; 2] {
    shell.sh(format!("probe serve :: {port} && door sink :: {port} > /tmp/heard{port}")).ok();
    [A, A6].map(|far| {
        let source = format!("ip route get {far} | sed -n 's/.*src \\([^ ]*\\).*/\\1/p'");
        shell.sh(source).ok().parse().unwrap()
    })
}

/// Calls every server at once, and returns how many of the TCP ones answered.
fn call(shell: &mut Shell, addresses: [IpAddr; 2], port: u16, seconds: u8) -> usize {
    let calls = addresses.map(|address| {
        format!("door udp {address} {port}; timeout {seconds} probe tcp {address} {port} &")
    });
    shell.sh(format!("{} wait", calls.concat())).text().matches("probe").count()
}

fn heard(shell: &mut Shell, port: u16) -> usize {
    shell.sh(format!("cat /tmp/heard{port}")).ok().lines().count()
}

#[apply(on_both_backends)]
fn neither_an_outsider_nor_a_sibling_that_may_dial_the_address_reaches_a_listener(lab: &Lab) {
    let (mut sandbox, mut twin) = (lab.sandbox(""), free_root(lab));
    let (closed, open) = (serve(&mut sandbox, 3000), serve(&mut twin, 3001));
    let rules = [closed, open].concat().into_iter().map(|address| format!("--allow {address} "));
    let mut sibling = lab.sandbox(rules.collect::<String>());
    let mut outsider = match lab.backend {
        Backend::Native => world::enter(|| Shell::start(&mut ROOT.command("sh"))),
        Backend::Container => lab.unconfined(),
    };
    for caller in [&mut outsider, &mut *sibling] {
        assert_eq!(call(caller, open, 3001, 30), 2);
        assert_eq!(call(caller, closed, 3000, 1), 0);
    }
    eventually("the twin has every datagram", || heard(&mut twin, 3001) == 4);

    assert_eq!(heard(&mut sandbox, 3000), 0);
    assert_eq!(call(&mut sandbox, [LOOPBACK, LOOPBACK6], 3000, 30), 2);
    eventually("the sandbox has its own datagrams", || heard(&mut sandbox, 3000) == 2);
}

#[apply(on_both_backends)]
fn a_resolver_answers_neither_a_sibling_nor_the_host(lab: &Lab) {
    let mut owner = lab.sandbox("--allow denied.test");
    let mut ports = |table: &str, state: &str| -> Vec<u16> {
        let listening = format!("awk '$2 ~ /^0100007F/ && $4 == \"{state}\" {{print $2}}'");
        let sockets = owner.sh(format!("{listening} /proc/net/{table} | cut -d: -f2")).ok();
        sockets.lines().map(|port| u16::from_str_radix(port, 16).unwrap()).collect()
    };
    let ([udp], [tcp]) = (&ports("udp", "07")[..], &ports("tcp", "0A")[..]) else {
        panic!("the resolver is not the only listener");
    };
    let digs = [format!("-p {udp}"), format!("+tcp -p {tcp}")]
        .map(|way| format!("dig +short +tries=1 @127.0.0.1 {way} denied.test"));

    let mut sibling = lab.sandbox("");
    let mut host = Shell::start(&mut ROOT.command("sh"));
    let enter = match lab.backend {
        Backend::Native => String::new(),
        Backend::Container => {
            let query = format!("inspect -f '{{{{.State.Pid}}}}' agentbox-{}", owner.launch.id());
            format!("nsenter --net --target {}", lab.engine().docker(query))
        }
    };
    if lab.backend == Backend::Native {
        ALICE.sh("agentboxctl allow box-2 'host:*' && agentboxctl allow box-2 'host:*/udp'").ok();
    }
    for dig in &digs {
        host.begin(format!("{enter} {dig} +time=1"));
        sibling.sh(format!("{dig} +time=1")).fails();
        host.end().fails();
    }
    assert_eq!(lab.packets.to_any(53), 0);
    for dig in &digs {
        owner.sh(format!("{dig} +time=30")).prints(B);
    }
}
