//! Policy changes while the sandbox runs.

use std::fs;
use std::net::IpAddr;

use agentbox_lab::prelude::*;
use agentbox_lab::world::echo::{Connection, Listener, PORT};

/// Has the sandbox connect to `address` and stay, and returns the server's end.
fn stay(sandbox: &mut Sandbox, listener: &Listener, address: IpAddr) -> Connection {
    sandbox.sh(format!("dial stay {address} {PORT} >/tmp/ended-{address} 2>&1 &")).ok();
    listener.accept()
}

#[track_caller]
fn both_ends_are_reset(sandbox: &mut Sandbox, address: IpAddr, server: Connection) {
    server.is_reset();
    eventually("the client ends", || {
        sandbox.sh(format!("grep Connection /tmp/ended-{address}")).status == 0
    });
}

#[apply(on_both_backends)]
fn a_rule_works_once_added_and_its_connections_are_reset_once_it_is_removed(lab: &Lab) {
    let listener = Listener::start();
    let mut sandbox = lab.sandbox(format!("--allow {C}"));
    sandbox.fetch("allowed.test", 80).unresolved();
    ALICE.sh("agentboxctl allow box-1 allowed.test:*").ok();
    sandbox.fetch("allowed.test", 80).prints(A);
    let (revoked, mut kept) = (stay(&mut sandbox, &listener, A), stay(&mut sandbox, &listener, C));

    ALICE.sh("agentboxctl revoke box-1 allowed.test:*").ok();
    both_ends_are_reset(&mut sandbox, A, revoked);
    kept.echoes();
    let packets = lab.packets.to(A);
    sandbox.fetch(A, 80).refused();
    sandbox.fetch("allowed.test", 80).unresolved();
    assert_eq!(lab.packets.to(A), packets);
    assert!(!lab.ruleset(&sandbox).elements("learned_hosts4").contains(&A.to_string()));

    let changes = ALICE.sh("agentboxctl deny-log --json | grep '\"policy\"'").ok();
    let uid = ALICE.sh("id -u").ok();
    for (line, verb) in changes.lines().zip(["allow", "revoke"]) {
        assert!(
            line.contains(&format!(r#""change":"{verb} allowed.test:*","uid":{uid}"#)),
            "{line}"
        );
    }
    assert_eq!(changes.lines().count(), 2);
}

#[apply(on_both_backends)]
fn a_host_port_can_be_added_and_taken_back(lab: &Lab) {
    let listener = Listener::on_host();
    let mut sandbox = lab.sandbox("");
    sandbox.fetch(LOOPBACK, PORT).refused();
    ALICE.sh(format!("agentboxctl allow box-1 host:{PORT}")).ok();
    let server = stay(&mut sandbox, &listener, LOOPBACK);
    ALICE.sh(format!("agentboxctl revoke box-1 host:{PORT}")).ok();
    both_ends_are_reset(&mut sandbox, LOOPBACK, server);
    sandbox.fetch(LOOPBACK, PORT).refused();
    listener.is_unused();
}

#[apply(on_both_backends)]
fn revoking_another_rule_does_not_cut_a_connection_whose_address_has_expired(lab: &Lab) {
    lab.daemon.restart_with("--retention 1");
    lab.dns.set_ttl("allowed.test", 5);
    let listener = Listener::start();
    let mut sandbox = lab.sandbox("--allow allowed.test:* --allow denied.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    let mut server = stay(&mut sandbox, &listener, A);
    eventually("the address expires", || sandbox.fetch(A, 80).status != 0);
    ALICE.sh("agentboxctl revoke box-1 denied.test").ok();
    server.echoes();
}

#[apply(on_native)]
fn revoking_another_rule_does_not_cut_a_connection_whose_address_was_crowded_out(lab: &Lab) {
    lab.daemon.restart_with("--max-addresses 4");
    let listener = Listener::start();
    let mut sandbox =
        lab.sandbox("--allow allowed.test:* --allow denied.test --allow *.example.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    let mut server = stay(&mut sandbox, &listener, A);
    sandbox.sh("for i in 1 2 3 4 5; do lookup-musl n$i.example.test; done").ok();
    eventually("the address is closed", || sandbox.fetch(A, 80).status != 0);
    ALICE.sh("agentboxctl revoke box-1 denied.test").ok();
    server.echoes();
    ALICE.sh("agentboxctl revoke box-1 allowed.test:*").ok();
    both_ends_are_reset(&mut sandbox, A, server);
}

#[apply(on_both_backends)]
fn revoking_stops_datagrams_that_are_under_way(lab: &Lab) {
    let mut sandbox = lab.sandbox(format!("--allow {A}:123/udp"));
    sandbox.sh(format!("probe udp-connected {A} 123")).prints(A);
    assert!(lab.ruleset(&sandbox).elements("flows4").contains(&A.to_string()));
    ALICE.sh(format!("agentboxctl revoke box-1 {A}:123/udp")).ok();
    agentbox_lab::kernel::detach_hooks();
    sandbox.sh(format!("probe udp-connected {A} 123")).refused();
    assert_eq!(lab.udp.received().len(), 1);
}

#[apply(on_both_backends)]
fn a_deadline_resets_connections_and_is_logged(lab: &Lab) {
    let listener = Listener::start();
    let mut sandbox = lab.sandbox("");
    ALICE.sh(format!("agentboxctl allow box-1 {A} --for 4s")).ok();
    let server = stay(&mut sandbox, &listener, A);
    both_ends_are_reset(&mut sandbox, A, server);
    sandbox.fetch(A, 80).refused();
    ALICE.sh("agentboxctl deny-log").shows(format!("allow {A} for 4s")).shows("end of allow");
}

#[apply(on_both_backends)]
fn a_deadline_holds_with_the_daemon_dead(lab: &Lab) {
    let listener = Listener::start();
    let mut sandbox = lab.sandbox(format!("--allow {C}"));
    ALICE.sh("agentboxctl allow box-1 allowed.test:* --for 6s").ok();
    sandbox.fetch("allowed.test", 80).prints(A);
    let (mut cut, mut kept) = (stay(&mut sandbox, &listener, A), stay(&mut sandbox, &listener, C));
    lab.daemon.kill();

    eventually("the deadline has passed", || sandbox.fetch(A, 80).status != 0);
    let packets = lab.packets.to_port(A, PORT);
    cut.prompt();
    kept.echoes();
    sandbox.fetch(C, 80).prints(C);
    assert_eq!(lab.packets.to_port(A, PORT), packets);
}

#[apply(on_native)]
fn a_revocation_for_a_while_ends(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow *.example.test");
    ALICE.sh("agentboxctl revoke box-1 n1.example.test --for 3s").ok();
    sandbox.fetch("n1.example.test", 80).unresolved();
    sandbox.fetch("n2.example.test", 80).prints(numbered(2));
    eventually("it is allowed again", || sandbox.fetch("n1.example.test", 80).status == 0);
}

#[apply(on_native)]
fn changes_outlive_the_daemon_and_only_the_owner_makes_them(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow denied.test");
    BOB.sh("agentboxctl allow box-1 allowed.test").exits(1);
    sandbox.fetch("allowed.test", 80).unresolved();
    ALICE.sh("agentboxctl allow box-1 allowed.test && agentboxctl revoke box-1 denied.test").ok();
    lab.daemon.start();
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("denied.test", 80).unresolved();
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_native)]
fn saving_keeps_the_files_comments(lab: &Lab) {
    let text = "# why\nnetwork:\n  allow:\n    - allowed.test # ours\n    - n1.example.test\n";
    ALICE.sh(format!("printf '{text}' > ~/policy.yaml")).ok();
    let file = ALICE.home().join("policy.yaml");
    let _sandbox = lab.sandbox(format!("--policy {} --allow n2.example.test", file.display()));
    ALICE.sh("agentboxctl allow box-1 denied.test --save").ok();
    assert_eq!(ALICE.sh("agentboxctl revoke box-1 n1.example.test --save").exits(0).stderr, "");
    ALICE.sh("agentboxctl revoke box-1 n2.example.test --save").exits(0).complains("comes back");
    assert_eq!(fs::read_to_string(file).unwrap(), text.replace("n1.example.test", "denied.test"));
}

#[apply(on_both_backends)]
fn an_edit_is_applied_and_an_invalid_one_leaves_the_old_policy(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow denied.test");
    ALICE.sh("EDITOR='sed -i s/denied.test/allowed.test/' agentboxctl edit box-1").ok();
    ALICE.sh("EDITOR='sed -i s,allowed.test,http://denied.test,' agentboxctl edit box-1").exits(1);
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("denied.test", 80).unresolved();
    assert_eq!(lab.packets.to(B), 0);
    ALICE.sh("agentboxctl deny-log").shows("+allow allowed.test, -allow denied.test");
}

#[apply(on_native)]
fn watch_allows_a_denial_with_a_key_and_nothing_waits_for_it(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    let mut watch = Terminal::open(ALICE, "exec agentboxctl watch");
    sandbox.fetch("allowed.test", 80).unresolved();
    watch.until("allowed.test");
    sandbox.fetch("denied.test", 80).unresolved();
    watch.until("denied.test");
    watch.press("1");
    eventually("the name is allowed", || sandbox.fetch("allowed.test", 80).status == 0);
    sandbox.fetch("denied.test", 80).unresolved();
    watch.press("q");
    assert_eq!(watch.finish(), Some(0));
}

#[apply(on_native)]
fn a_first_save_keeps_the_project_native_and_allow_names_what_the_ceiling_forbids(lab: &Lab) {
    agentbox_lab::files::configure("ceiling.yaml", "allow: [allowed.test]");
    ROOT.sh("agentboxctl reload").ok();
    ALICE.sh("agentboxctl run -d --name first -- sleep 600").ok();
    let saved = ALICE.sh("agentboxctl allow first allowed.test --save");
    assert_eq!(saved.exits(0).stderr, "");
    ALICE.sh("agentboxctl allow first denied.test").exits(0).complains("administrator forbids");
    ALICE.sh("agentboxctl stop first; agentboxctl run -- probe tcp allowed.test 80").prints(A);
    assert_eq!(lab.packets.to(B), 0);
}
