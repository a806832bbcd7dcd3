//! Audit mode lets everything pass, and `learn` makes a policy of what it saw.

use agentbox_lab::prelude::*;

#[apply(on_both_backends)]
fn a_run_learned_under_audit_passes_under_enforcement_with_no_denial(lab: &Lab) {
    lab.set_resolv_conf(format!("nameserver {RESOLVER}\nsearch corp.test\noptions ndots:5"));
    lab.dns.point("inside.test", [PRIVATE]);
    lab.dns.point("api.mistral.ai", [numbered(7)]);
    lab.dns.point("mistral.ai", [numbered(8)]);
    let work = format!(
        "set -e; curl -sS https://allowed.test; probe tcp n1.example.test 22; probe tcp {C} 8080
         probe udp-connected allowed.test 123; probe tcp inside.test 5432; probe tcp {A6} 80
         probe tcp api.mistral.ai 80; probe tcp mistral.ai 80; lookup-glibc n2.example.test"
    );
    let audited = lab.launch("--audit --allow n1.example.test");
    let outcome = audited.run(&["sh", "-c", &work]);
    outcome.exits(0).complains("NOT ENFORCED");
    let denials = audited.denials();
    assert!(denials.0.iter().all(|entry| !entry.enforced), "{denials:#?}");
    assert_eq!(
        denials.of_address(numbered(1), 22, "unlisted-port").name.as_deref(),
        Some("n1.example.test")
    );

    let policy = ALICE.sh("agentboxctl learn box-1").ok();
    assert!(policy.contains("presets") && !policy.contains("corp.test"), "{policy}");
    let enforced = lab.launch(lab.policy(policy));
    enforced.run(&["sh", "-c", &work]).prints(outcome.text());
    enforced.denials().none();

    enforced.run(&["probe", "tcp", "denied.test", "80"]).unresolved();
    enforced.run(&["probe", "tcp", &C.to_string(), "22"]).refused();
    assert_eq!(lab.packets.to(B) + lab.packets.to_port(C, 22), 0);
}

#[apply(on_native)]
fn audit_mode_can_be_ended_while_the_sandbox_runs(lab: &Lab) {
    let mut sandbox = lab.sandbox("--audit");
    sandbox.fetch("allowed.test", 80).prints(A);
    ALICE.sh("EDITOR='sed -i s/audit/enforce/' agentboxctl edit box-1").ok();
    sandbox.fetch(A, 22).refused();
    assert_eq!(lab.packets.to_port(A, 22), 0);
}
