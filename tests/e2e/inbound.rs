//! Rules for the connections that come in.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, TcpStream};

use agentbox_lab::files::{configure, write};
use agentbox_lab::fleet::{self, Fleet};
use agentbox_lab::prelude::*;
use agentbox_lab::world;

use crate::gates::AGENT;

fn outsider() -> Shell {
    world::enter(|| Shell::start(&mut ROOT.command("sh")))
}

/// The address from which a shell reaches `far`.
fn address_towards(shell: &mut Shell, far: IpAddr) -> IpAddr {
    let source = format!("ip route get {far} | sed -n 's/.*src \\([^ ]*\\).*/\\1/p'");
    shell.sh(source).ok().parse().unwrap()
}

fn is_answered(caller: &mut Shell, address: IpAddr, port: u16, seconds: u8) -> bool {
    caller.sh(format!("timeout {seconds} probe tcp {address} {port}")).text().contains("probe")
}

#[apply(on_both_backends)]
fn only_the_listed_ports_and_callers_get_in_and_nothing_else_opens(lab: &Lab) {
    let mut caller = match lab.backend {
        Backend::Native => outsider(),
        Backend::Container => lab.unconfined(),
    };
    let mut first = lab.sandbox("");
    let near = address_towards(&mut first, A);
    let source = address_towards(&mut caller, near);
    let rules = format!("3000, {{port: 3001, from: {source}}}, {{port: 3002, from: {PRIVATE}}}");
    let mut sandbox = lab.sandbox(lab.policy(format!("network: {{inbound: [{rules}]}}")));
    sandbox.sh("for port in 3000 3001 3002 3003; do probe serve :: $port; done").ok();
    let [own, own6] = [A, A6].map(|far| address_towards(&mut sandbox, far));

    for (address, port) in [(own, 3000), (own6, 3000), (own, 3001)] {
        assert!(is_answered(&mut caller, address, port, 30), "{address} {port}");
    }
    for (address, port) in [(own6, 3001), (own, 3002), (own, 3003)] {
        assert!(!is_answered(&mut caller, address, port, 1), "{address} {port}");
    }
    sandbox.fetch(source, 3000).refused();
    sandbox.fetch(B, 80).refused();
    assert_eq!(lab.packets.to(B), 0);
    let id = sandbox.launch.id();
    ALICE.sh("agentboxctl status").shows(format!("inbound  3001 from {source}"));

    lab.daemon.kill();
    assert!(is_answered(&mut caller, own, 3001, 30) && !is_answered(&mut caller, own, 3003, 1));
    lab.daemon.start();
    assert!(is_answered(&mut caller, own, 3001, 30));
    let denials = sandbox.denials();
    denials.of_address(source, 3002, "unlisted-inbound");
    ALICE
        .sh(format!("agentboxctl deny-log --sandbox {id}"))
        .shows(format!("port 3003 from {source}"));
    let learned = ALICE.sh(format!("agentboxctl learn {id}")).ok();
    assert!(!learned.contains(":3003"), "{learned}");
}

#[apply(on_native)]
fn an_edit_keeps_the_connections_that_are_still_listed_and_ends_the_others(lab: &Lab) {
    let mut sandbox =
        lab.sandbox(lab.policy("network: {allow: 192.0.2.0/24, inbound: [3000, 3001]}"));
    let own = address_towards(&mut sandbox, A);
    write(
        "echo.py",
        "import socketserver as s, sys
class Echo(s.StreamRequestHandler):
    def handle(self):
        for line in self.rfile: self.wfile.write(line)
s.ThreadingTCPServer(('', int(sys.argv[1])), Echo).serve_forever()",
    );
    sandbox.sh("for port in 3000 3001; do python3 echo.py $port >/dev/null 2>&1 & done").ok();
    let [kept, ended] = [3000, 3001].map(|port| {
        eventually("it listens", || TcpStream::connect((LOOPBACK, port)).is_ok());
        world::enter(|| TcpStream::connect((own, port)).unwrap())
    });
    let echoes = |mut stream: &TcpStream| {
        let mut line = String::new();
        stream
            .write_all(b"hello\n")
            .and_then(|()| BufReader::new(stream).read_line(&mut line))
            .is_ok()
            && line == "hello\n"
    };
    assert!(echoes(&kept) && echoes(&ended));
    ALICE.sh(format!("EDITOR='sed -i /3001/d' agentboxctl edit {}", sandbox.launch.id())).ok();
    assert!(echoes(&kept) && !echoes(&ended));
    ALICE.sh(format!("agentboxctl revoke {} 192.0.2.0/24", sandbox.launch.id())).shows("deny rule");
    assert!(!echoes(&kept));
}

#[apply(on_native)]
fn a_call_to_itself_in_anothers_name_sends_nothing_out(lab: &Lab) {
    let mut sandbox = lab.sandbox(lab.policy("network: {inbound: [3000]}"));
    let own = address_towards(&mut sandbox, A6);
    write(
        "call.py",
        format!(
            "import socket
IP_FREEBIND = 15
call = socket.socket(socket.AF_INET6)
call.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
call.bind(('{B6}', 0))
call.settimeout(1)
call.connect(('{own}', 3000))"
        ),
    );
    sandbox.sh("probe serve :: 3000 && python3 call.py").fails().complains("timed out");
    assert_eq!(lab.packets.to(B6), 0);
    assert!(is_answered(&mut outsider(), own, 3000, 30));
}

#[apply(on_native)]
fn the_ceiling_deny_rules_and_consent_bind_it_and_a_scan_is_logged_in_part(lab: &Lab) {
    configure("ceiling.yaml", "inbound: [3000, 3002]");
    lab.daemon.kill();
    lab.daemon.start();
    let mut sandbox = lab.sandbox(lab.policy("network: {inbound: [3000-3001], mode: audit}"));
    sandbox.sh("for port in 3000 3001; do probe serve :: $port; done").ok();
    let (own, mut caller) = (address_towards(&mut sandbox, A), outsider());
    let source = address_towards(&mut caller, own);
    assert!(is_answered(&mut caller, own, 3000, 30) && !is_answered(&mut caller, own, 3001, 1));
    let scan = format!(
        "python3 -c \"import socket
for _ in range(2000): s = socket.socket(); s.setblocking(False); s.connect_ex(('{own}', 3001)); s.close()\""
    );
    caller.sh(scan).ok();
    assert!(is_answered(&mut caller, own, 3000, 30));
    let status = sandbox.launch.status();
    assert!(status["denials"].as_u64().unwrap() < 1000 && status["lost"] == 0, "{status}");
    sandbox.denials().of_address(source, 3001, "ceiling");

    let mut sandbox =
        lab.sandbox(lab.policy(format!("network: {{inbound: 3002, deny: {source}}}")));
    sandbox.sh("probe serve :: 3002").ok();
    assert!(!is_answered(&mut caller, own, 3002, 1));
    sandbox.denials().of_address(source, 3002, "deny-rule");

    write("Agentfile", "network: {inbound: [3000]}");
    ALICE.sh("agentboxctl run --native -- true").exits(125).complains("3000 from anywhere");
}

#[apply(on_container)]
fn a_labelled_containers_published_port_works_and_outlasts_a_restart(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    fleet::set_policy("agent", "network: {inbound: [3000]}");
    lab.daemon.kill();
    lab.daemon.start();
    let serve = "sh -c 'probe serve 0.0.0.0 3000; probe serve 0.0.0.0 3001; exec sleep 600'";
    fleet.engine.docker(format!("run -d --name web -p 8000:3000 -p 8001:3001 {AGENT} lab {serve}"));
    let (mut host, mut outsider) = (Shell::start(&mut ROOT.command("sh")), outsider());
    let public = address_towards(&mut host, A);
    for _ in 0..2 {
        eventually("it answers", || is_answered(&mut host, LOOPBACK, 8000, 5));
        assert!(is_answered(&mut outsider, public, 8000, 30));
        assert!(!is_answered(&mut outsider, public, 8001, 1));
        fleet.engine.docker("restart -t 0 web");
    }
    ROOT.sh("agentboxctl deny-log").shows("port 3001 from").shows("unlisted-inbound");
}
