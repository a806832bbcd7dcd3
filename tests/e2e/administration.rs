//! The administrator's bounds, and running the daemon.

use std::fs;

use agentbox_lab::files::configure;
use agentbox_lab::kernel::{self, Ruleset};
use agentbox_lab::prelude::*;
use nix::sys::signal::Signal;

#[apply(on_both_backends)]
fn no_sandbox_exceeds_the_ceiling_or_a_deny_rule_even_in_audit_mode(lab: &Lab) {
    configure("ceiling.yaml", "allow: [allowed.test, '*.example.test', 198.51.100.0/24:8080]");
    configure("deny.yaml", "deny: n2.example.test");
    lab.daemon.start();
    let greedy =
        "--allow 0.0.0.0/0 --allow allowed.test:* --allow denied.test --allow *.example.test";
    for flags in [greedy, "--audit"] {
        let mut sandbox = lab.sandbox(flags);
        sandbox.fetch("allowed.test", 80).prints(A);
        sandbox.fetch("n1.example.test", 80).prints(numbered(1));
        sandbox.fetch(C, 8080).prints(C);
        sandbox.fetch("allowed.test", 22).refused().complains("administrator");
        sandbox.fetch("denied.test", 80).unresolved().complains("administrator");
        sandbox.fetch("n2.example.test", 80).unresolved().complains("administrator");
        sandbox.fetch(B, 80).refused().complains("administrator");
        sandbox.send(C, 123).refused();
        assert!(sandbox.denials().of_name("denied.test", "ceiling").enforced);
    }
    assert_eq!(lab.packets.to(B) + lab.packets.to_port(A, 22) + lab.packets.to_port(C, 123), 0);
    assert_eq!(lab.dns.names(), ["allowed.test", "n1.example.test"]);
}

#[apply(on_native)]
fn a_reload_binds_running_sandboxes_and_a_bad_file_changes_nothing_even_over_a_restart(lab: &Lab) {
    let mut sandbox = lab.sandbox("--audit");
    sandbox.fetch(B, 80).prints(B);
    configure("deny.yaml", &format!("deny: [{B}]"));
    lab.daemon.signal(Signal::SIGHUP);
    eventually("the deny rule holds", || sandbox.fetch(B, 80).status != 0);

    configure("deny.yaml", "deny: ['*.com']");
    ROOT.sh("agentboxctl reload").exits(1).complains("/etc/agentbox/deny.yaml:2:");
    ALICE.sh("agentboxctl reload").exits(1).complains("root");
    lab.daemon.start();
    ROOT.sh("agentboxctl status 2>&1").shows("deny.yaml:2:");
    sandbox.fetch(B, 22).refused();
    sandbox.fetch(A, 22).prints(A);
    assert_eq!(lab.packets.to_port(B, 22), 0);
}

#[apply(on_native)]
fn state_from_a_later_version_stays_in_force_and_is_reported(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    let id = sandbox.launch.id();
    lab.daemon.kill();
    ROOT.sh(format!(
        r#"sed -i 's/"version":1/"version":99/' /var/lib/agentbox/sandboxes/{id}/sandbox.json"#
    ))
    .ok();
    lab.daemon.start();
    ROOT.sh("agentboxctl status 2>&1").shows(&id).shows("version 99");
    lab.launch("--allow denied.test").run(&["true"]).ok();
    sandbox.fetch(A, 80).prints(A);
    sandbox.fetch(B, 80).refused();

    lab.daemon.kill();
    ROOT.sh("mv /sys/fs/bpf/agentbox/layout-1 /sys/fs/bpf/agentbox/layout-99").ok();
    ROOT.sh("agentboxd").exits(1).complains("layout-99");
    sandbox.fetch(A, 80).prints(A);
    sandbox.fetch(B, 80).refused();
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_both_backends)]
fn cleanup_refuses_while_a_sandbox_lives_and_then_removes_everything(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    ROOT.sh("agentboxd cleanup").exits(1).complains("running");
    let id = sandbox.launch.id();
    lab.daemon.kill();
    ROOT.sh("agentboxd cleanup").exits(1).complains(id);
    sandbox.fetch(B, 80).refused();
    sandbox.finish();
    // A sandbox's init reports the exit before it has ended itself.
    let events = format!("{}/cgroup.events", kernel::slice());
    eventually("the slice is empty", || {
        fs::read_to_string(&events).unwrap().contains("populated 0")
    });

    ROOT.sh("agentboxd cleanup --logs").ok();
    assert!(!Ruleset::of_host().has_table() && !fs::exists(kernel::slice()).unwrap());
    ROOT.sh("find /sys/fs/bpf /sys/fs/cgroup /run /var/lib /var/log -maxdepth 2 -name 'agentbox*' ! -name '*-lab'")
        .prints("");
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_native)]
fn metrics_are_off_until_asked_for_and_then_on_loopback_with_no_label_from_a_sandbox(lab: &Lab) {
    ROOT.sh("ss -Htln").prints("");
    lab.daemon.restart_with("--metrics");
    eventually("the port is open", || !ROOT.sh("ss -Htln").ok().is_empty());
    ROOT.sh("ss -Htln | awk '{print $4}'").prints("127.0.0.1:9469");
    let get = |path| ROOT.sh(format!("curl -fsS 127.0.0.1:9469/{path}"));
    let series = get("metrics").ok().lines().count();

    let mut sandbox = lab.sandbox("");
    sandbox.dig("denied.test").ok();
    get("metrics")
        .shows("agentbox_sandboxes{backend=\"native\"} 1\n")
        .shows("agentbox_denials_total{reason=\"unlisted-name\",enforced=\"true\"} 1\n");
    assert_eq!(get("metrics").ok().lines().count(), series);
    get("health").prints("ok");
    configure("deny.yaml", "nonsense");
    lab.daemon.signal(Signal::SIGHUP);
    eventually("the daemon says that it is unwell", || get("health").status != 0);
}

#[apply(without_daemon)]
fn a_stranger_on_the_metrics_port_does_not_keep_the_daemon_down(lab: &Lab) {
    let stranger = std::net::TcpListener::bind((LOOPBACK, 9469)).unwrap();
    lab.daemon.restart_with("--metrics");
    ROOT.sh("agentboxctl status 2>&1").shows("cannot serve metrics");
    drop(stranger);
    eventually("it is well", || ROOT.sh("curl -fsS 127.0.0.1:9469/health").status == 0);
}

#[apply(on_native)]
fn a_sandbox_whose_walls_cannot_hold_the_deny_rules_is_a_problem_until_it_ends(lab: &Lab) {
    let (audited, mut narrow) = (lab.sandbox("--audit"), lab.sandbox("--allow *.example.test"));
    let scattered = Vec::from_iter((0..600).map(|n| numbered(4 * n).to_string()));
    configure("deny.yaml", &format!("deny: [{}]", scattered.join(", ")));
    ROOT.sh("agentboxctl reload").exits(1).complains("box-1").complains("separate ranges");
    ROOT.sh("agentboxctl status 2>&1").shows("box-1 does not follow");
    narrow.fetch("n1.example.test", 80).prints(numbered(1));
    narrow.fetch("n4.example.test", 80).unresolved();
    audited.finish();
    ROOT.sh("agentboxctl status --json").shows(r#""problems":[]"#);
}

#[apply(on_native)]
fn check_answers_as_a_run_does_under_the_administrators_limits(lab: &Lab) {
    let flags = "--allow allowed.test --allow denied.test";
    let check = |url| ALICE.sh(format!("agentboxctl check {flags} {url}"));
    check("https://denied.test/").ok();
    configure("presets/ours.yaml", "allow: [allowed.test]");
    for (file, network) in
        [("deny.yaml", "deny: [denied.test]"), ("ceiling.yaml", "presets: [ours]")]
    {
        ROOT.sh("rm -f /etc/agentbox/deny.yaml").ok();
        configure(file, network);
        ROOT.sh("agentboxctl reload").ok();
        let mut sandbox = lab.sandbox(flags);
        sandbox.fetch("allowed.test", 80).prints(A);
        check("https://allowed.test/").ok();
        sandbox.fetch("denied.test", 80).unresolved();
        check("https://denied.test/").exits(1).shows("denied (ceiling)");
    }
    assert_eq!(lab.packets.to(B), 0);

    ROOT.sh("chmod 600 /etc/agentbox/ceiling.yaml").ok();
    check("https://denied.test/").exits(0).complains("the administrator's limits are not counted");
}
