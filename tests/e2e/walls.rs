//! The BPF hooks and nftables each hold with the other removed.

use agentbox_lab::kernel;
use agentbox_lab::prelude::*;
use nix::sys::signal::Signal;

#[apply(on_both_backends)]
fn the_hooks_hold_without_nftables_whose_rules_then_return(lab: &Lab) {
    let mut sandbox = sandbox_with_grants(lab);
    let ruleset = lab.ruleset(&sandbox);
    let rules = ruleset.rules();

    lab.daemon.signal(Signal::SIGSTOP);
    ruleset.nft("delete table inet agentbox");
    check_wall(lab, &mut sandbox);
    assert!(!ruleset.has_table());

    lab.daemon.signal(Signal::SIGCONT);
    eventually("the rules are back", || ruleset.rules() == rules);
    eventually("the grants are back", || ruleset.elements("learned4").contains(&A.to_string()));
    check_wall(lab, &mut sandbox);
}

#[apply(on_both_backends)]
fn nftables_holds_without_the_hooks_and_its_refusals_are_logged(lab: &Lab) {
    let mut sandbox = sandbox_with_grants(lab);
    kernel::detach_hooks();
    check_wall(lab, &mut sandbox);
    sandbox.sh("dig +tries=1 +time=1 denied.test");
    assert_eq!(lab.dns.names(), ["allowed.test"]);
    assert_eq!(kernel::attached_hooks(), 0);

    let denials = sandbox.denials();
    denials.of_address(A, 22, "unlisted-port");
    for address in [B, B6] {
        denials.of_address(address, 80, "bare-address");
        denials.of_address(address, 123, "bare-address");
    }
}

#[apply(on_both_backends)]
fn a_failed_kernel_write_fails_the_lookup_and_opens_nothing(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test --allow *.example.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    kernel::freeze_map("grants");

    sandbox.dig("n1.example.test").shows("status: SERVFAIL").shows("ANSWER: 0");
    sandbox.fetch(numbered(1), 80).refused();
    sandbox.fetch(A, 80).prints(A);
    assert_eq!(lab.packets.to(numbered(1)), 0);

    let second = lab.launch(format!("--allow {C}")).run(&["probe", "tcp", &C.to_string(), "80"]);
    second.exits(125).complains("agentbox");
    assert_eq!(lab.packets.to(C), 0);
}

fn sandbox_with_grants(lab: &Lab) -> Sandbox {
    lab.dns.point("allowed.test", [A, A6]);
    let mut sandbox =
        lab.sandbox(format!("--allow allowed.test --allow allowed.test:123/udp --allow {C}"));
    sandbox.sh("lookup-musl allowed.test").shows(A).shows(A6);
    sandbox
}

fn check_wall(lab: &Lab, sandbox: &mut Sandbox) {
    for (allowed, denied) in [(A, B), (A6, B6), (C, PRIVATE)] {
        sandbox.fetch(allowed, 80).prints(allowed);
        sandbox.send(allowed, 123).prints(allowed);
        sandbox.fetch(denied, 80).refused();
        sandbox.send(denied, 123).refused();
        sandbox.sh(format!("probe udp-connected {denied} 123")).refused();
        assert_eq!(lab.packets.to(denied), 0);
    }
    sandbox.fetch(A, 22).refused();
    assert_eq!(lab.packets.to_any(22), 0);
}
