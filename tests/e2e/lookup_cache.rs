//! Repeated lookups are answered from memory, and still judged one by one.

use std::time::Duration;

use agentbox_lab::prelude::*;

#[apply(on_both_backends)]
fn a_sandbox_asks_upstream_once_and_a_revocation_holds_at_once(lab: &Lab) {
    lab.dns.set_ttl("allowed.test", 600);
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.sh("for n in $(seq 20); do probe tcp allowed.test 80 >/dev/null || exit; done").ok();
    let served = lab.web.connections().len();
    assert_eq!((lab.dns.count("allowed.test"), served), (1, 20));

    ALICE.sh("agentboxctl revoke box-1 allowed.test").ok();
    sandbox.fetch("allowed.test", 80).unresolved();
    sandbox.fetch(A, 80).refused();
    assert_eq!(lab.web.connections().len(), served);
    ALICE.sh("agentboxctl allow box-1 allowed.test").ok();
    sandbox.dig("+short allowed.test").prints(A);
    assert_eq!(lab.dns.count("allowed.test"), 1);

    lab.sandbox("--allow allowed.test").dig("+short allowed.test").prints(A);
    assert_eq!(lab.dns.count("allowed.test"), 2, "a neighbour was given the first one's answer");
}

#[apply(on_both_backends)]
fn quick_repeats_are_each_counted_and_end_with_their_rule(lab: &Lab) {
    lab.dns.set_ttl("allowed.test", 600);
    let mut sandbox = lab.sandbox("--allow allowed.test");
    let ask = |times| format!("+short +nocookie {}", "allowed.test ".repeat(times));
    for _ in 0..5 {
        sandbox.dig(ask(10)).prints(vec![A.to_string(); 10].join("\n"));
        ALICE.sh("agentboxctl revoke box-1 allowed.test").ok();
        sandbox.dig(ask(1)).prints("");
        ALICE.sh("agentboxctl allow box-1 allowed.test").ok();
    }
    sandbox.finish();
    let allowed = ALICE.sh("agentboxctl deny-log --allowed --json").ok();
    assert!(allowed.contains(r#""count":50"#), "{allowed}");
}

#[apply(on_native)]
fn a_remembered_answer_opens_its_address_again(lab: &Lab) {
    lab.daemon.restart_with("--max-addresses 2");
    lab.dns.set_ttl("allowed.test", 600);
    let mut sandbox = lab.sandbox("--allow allowed.test --allow *.example.test");
    sandbox.dig("+short allowed.test").prints(A);
    sandbox.dig("+short n1.example.test n2.example.test").ok();
    eventually("the address is crowded out", || sandbox.fetch(A, 80).status != 0);

    sandbox.fetch("allowed.test", 80).prints(A);
    assert_eq!(lab.dns.count("allowed.test"), 1);
}

#[apply(on_native)]
fn lookups_at_once_each_find_their_address_open(lab: &Lab) {
    // So that the other answers come in a bunch.
    lab.dns.set_delay("n1.example.test", Duration::from_millis(200));
    let mut sandbox = lab.sandbox("--allow *.example.test");
    let reached = sandbox.sh(
        "for n in $(seq 40) $(seq 40); do probe tcp n$n.example.test 80 & done | sort -u | wc -l",
    );
    reached.prints(40);
    assert_eq!(lab.web.connections().len(), 80);
    sandbox.denials().none();
}
