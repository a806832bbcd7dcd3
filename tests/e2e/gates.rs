//! A labelled container has its policy from its first instruction, whoever starts it.

use agentbox_lab::engine::{Brand, IMAGE};
use agentbox_lab::fleet::{self, Fleet};
use agentbox_lab::kernel::Ruleset;
use agentbox_lab::prelude::*;
use agentbox_lab::soak;
use agentbox_lab::world::echo::{Listener, PORT};

pub const AGENT: &str = "-l agentbox.policy=agent";

#[apply(on_both_engines)]
fn policy_holds_from_the_first_instruction_of_every_kind_of_start(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    let engine = fleet.engine;
    let dial = format!("probe tcp {B} 80");
    let ask = format!("probe ask {RESOLVER} 53");
    fleet.run("dial", AGENT, &dial).refused();
    fleet.run("ask", AGENT, &ask).prints(A);

    let script = format!("{dial}; {ask} && probe tcp {A} 80; sleep 600; exit 1");
    let flags = format!("-d --name box --restart always --stop-signal KILL {AGENT}");
    let mut starts = 0;
    let mut has_started = || {
        starts += 1;
        eventually("the container has fetched", || lab.web.connections().len() == starts);
        assert_eq!((lab.packets.to(B), fleet::flags("box")), (0, vec![]));
    };
    engine.docker(format!("run {flags} {IMAGE} sh -c '{script}'"));
    has_started();
    engine.docker("restart box");
    has_started();
    ROOT.sh(engine.command(format!("exec box {dial}"))).refused();
    ROOT.sh(engine.command(format!("exec box {ask}"))).prints(A);
    // The workload fails, and takes this command with it.
    ROOT.sh(engine.command("exec box killall sleep"));
    has_started();
    engine.restart();
    has_started();

    Denials::read(ROOT, "--sandbox box").of_address(B, 80, "bare-address");
    engine.docker("rm -f box dial ask");
    lab.expect_no_leftovers();
}

#[apply(on_both_engines)]
fn without_the_daemon_only_unlabelled_containers_run(lab: &Lab) {
    let (fleet, dial) = (Fleet::start(lab, "allowed.test"), format!("probe tcp {B} 80"));
    lab.daemon.kill();
    fleet.run("box", AGENT, &dial).fails().complains("agentboxd is not running");
    if lab.brand == Brand::Podman {
        let annotated = "--annotation agentbox.policy=agent";
        let image = fleet.engine.docker("images -q --no-trunc");
        ROOT.sh(format!("podman run --rm {annotated} {image} {dial}")).complains("is not running");
    }
    assert_eq!(lab.packets.to(B), 0);
    fleet.run("plain", "", &dial).prints(B);

    lab.daemon.start();
    fleet.start_again("box").refused().complains("connect: ");
    fleet.engine.docker("rm box plain");
    lab.expect_no_leftovers();
}

#[apply(on_both_engines)]
fn a_container_that_the_daemon_fails_to_arm_does_not_run_and_can_be_removed(lab: &Lab) {
    let fleet = Fleet::start(lab, &A.to_string());
    agentbox_lab::kernel::freeze_map("sandboxes");
    fleet
        .run("box", AGENT, &format!("probe tcp {A} 80"))
        .fails()
        .complains("cannot run unconfined");
    assert_eq!(lab.packets.to(A), 0);
    fleet.engine.docker("rm box");
    ROOT.sh("pgrep -f '^runc init'").exits(1);
}

#[apply(on_both_engines)]
fn a_gated_container_is_told_of_denials_and_outlasts_a_flush(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    let mut shell = fleet.shell("box", AGENT);
    eventually("the relay runs", || ROOT.sh("pgrep -u nobody -f 'agentboxctl relay'").status == 0);
    shell.sh(format!("probe tcp {B} 80 2>&1")).refused().shows("agentbox: ").shows(B);
    shell.sh("probe tcp denied.test 80 2>&1").unresolved().shows("agentbox: ");

    let packet_socket = "probe socket 17 3 0";
    shell.sh(packet_socket).refused();
    ROOT.sh(fleet.engine.command(format!("exec box {packet_socket}"))).refused();
    fleet.engine.docker(format!("run --rm --cap-add NET_RAW {AGENT} {IMAGE} {packet_socket}"));

    let status = fleet::status("box");
    assert_eq!(status["policy"], "agent");
    assert_eq!(status["container"], fleet.engine.docker("inspect -f '{{.Id}}' box"));
    let ruleset = Ruleset::of(&status["holder"]);
    let rules = ruleset.rules();
    ruleset.nft("flush ruleset");
    ROOT.sh("nft 'flush ruleset; table inet host { chain input { type filter hook input priority 0
            policy drop; iif lo accept; ct state established accept; }; }'")
        .ok();
    shell.fetch(B, 8080).refused();
    shell.dig("+short allowed.test").prints(A);
    // The engine's own rules went with the host's.
    ROOT.sh(
        "nft 'table ip nat { chain out { type nat hook postrouting priority 100; masquerade; }; }'",
    )
    .ok();
    eventually("the rules are back", || ruleset.rules() == rules);
    shell.fetch("allowed.test", 80).prints(A);
    assert!(rules > 0);
    assert_eq!(lab.packets.to(B), 0);

    shell.finish().exits(0);
    lab.expect_no_leftovers();
    eventually("the relay has ended", || ROOT.sh("pgrep -u nobody").status == 1);
    ROOT.sh("ls /sys/fs/bpf/agentbox/containers").prints("");
}

#[apply(on_both_engines)]
fn an_ungated_container_is_armed_cut_off_and_flagged(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    let listener = Listener::start();
    lab.daemon.kill();
    let mut early = fleet.ungated_shell("early", AGENT);
    early.sh(format!("probe serve {LOOPBACK} 8000; dial stay {B} {PORT} &>/dev/null &")).ok();
    let connection = listener.accept();
    lab.daemon.start();
    connection.is_reset();
    eventually("it is flagged", || fleet::flags("early").contains(&"ungated".into()));
    early.fetch(LOOPBACK, 8000).ok();

    let late = fleet.ungated_shell("late", AGENT);
    eventually("it is flagged", || fleet::flags("late").contains(&"ungated".into()));
    for (name, mut shell) in [("early", early), ("late", late)] {
        shell.fetch(B, 80).refused();
        shell.fetch("allowed.test", 80).prints(A);
        ROOT.sh("agentboxctl status").shows("FLAGGED  ungated");
        shell.finish().exits(0);
        ROOT.sh(format!("agentboxctl deny-log --sandbox {name}")).shows("flagged ungated");
    }
    assert_eq!(lab.packets.to_port(B, 80), 0);
    lab.expect_no_leftovers();
}

#[apply(on_container)]
fn a_container_whose_init_has_moved_to_a_cgroup_below_is_armed_whole(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    lab.daemon.kill();
    let mut shell = fleet.ungated_shell("box", AGENT);
    let pid = fleet.engine.docker("inspect -f '{{.State.Pid}}' box");
    let root = agentbox_lab::kernel::slice().replace("agentbox.slice", "");
    let own = format!("{root}$(sed -n s/^0:://p /proc/{pid}/cgroup)");
    ROOT.sh(format!("cd {own} && mkdir init.scope && echo {pid} >init.scope/cgroup.procs")).ok();
    lab.daemon.start();
    eventually("it is flagged", || fleet::flags("box").contains(&"ungated".into()));
    ROOT.sh(format!("cd {own}/.. && mkdir service && echo {pid} >service/cgroup.procs")).ok();
    shell.fetch(B, 80).refused();
    shell.fetch("allowed.test", 80).prints(A);
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_container)]
fn an_ungated_container_that_cannot_be_armed_is_killed(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    ROOT.sh("mount -t tmpfs -o ro none /var/lib/agentbox/sandboxes").ok();
    let run = format!("run --rm --runtime runc {AGENT} {IMAGE} sleep 50");
    ROOT.sh(fleet.engine.command(run)).exits(137);
}

#[apply(on_both_engines)]
fn privileges_that_defeat_the_firewall_are_flagged(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    let socket = fleet.engine.socket;
    for (name, flags, expected) in [
        ("admin", "--cap-add NET_ADMIN".to_owned(), "CAP_NET_ADMIN"),
        ("socket", format!("-v {socket}:/engine.sock"), socket),
        ("cgroups", "-v /sys/fs/cgroup:/host".into(), "cgroup.procs"),
        ("policies", "-v /etc/agentbox:/host".into(), "/etc/agentbox"),
    ] {
        let _shell = fleet.shell(name, &format!("{AGENT} {flags}"));
        assert_eq!(fleet::flags(name), ["privileged"]);
        assert!(fleet::status(name)["flags"].to_string().contains(expected));
    }
    let _shell = fleet.shell("reader", &format!("{AGENT} -v /etc/agentbox:/host:ro"));
    assert_eq!(fleet::flags("reader"), [""; 0]);
}

#[apply(on_both_engines)]
fn a_container_that_edits_its_name_files_and_restarts_gains_nothing(lab: &Lab) {
    let engine = Fleet::start(lab, "allowed.test").engine;
    ROOT.sh("touch /tmp/hosts").ok();
    let mut variants = vec![("plain", ""), ("mounted", "-v /tmp/hosts:/etc/hosts")];
    if lab.brand == Brand::Docker {
        engine.docker("network create own");
        variants.push(("networked", "--network own"));
    }
    for (name, flags) in variants {
        engine.docker(format!(
            "run -d --name {name} --stop-signal KILL {AGENT} {flags} {IMAGE} sleep 600"
        ));
        let inside =
            |script: &str| ROOT.sh(engine.command(format!("exec {name} sh -c '{script}'")));
        inside(&format!("echo nameserver {SPARE_RESOLVER} >/etc/resolv.conf")).ok();
        inside(&format!("echo {B} allowed.test >>/etc/hosts")).ok();
        engine.docker(format!("restart {name}"));
        inside(&format!("probe tcp {B} 80")).refused();
        inside("probe serve 127.0.0.11 53").refused();
        inside(&format!("probe ask {SPARE_RESOLVER} 53")).prints(A);
    }
    assert_eq!((lab.packets.to(B), lab.packets.to(SPARE_RESOLVER)), (0, 0));
}

#[apply(on_both_engines)]
fn a_name_that_the_engine_puts_in_the_hosts_file_opens_its_address(lab: &Lab) {
    let flags = format!("{AGENT} --add-host pinned.test:{C} --add-host other.test:{B}");
    let mut shell = Fleet::start(lab, "pinned.test").shell("box", &flags);
    shell.fetch("pinned.test", 80).prints(C);
    shell.fetch("other.test", 80).refused();
}

#[apply(on_container)]
fn a_container_on_the_hosts_network_or_anothers_is_confined_and_flagged(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test");
    let mut first = fleet.shell("first", AGENT);
    let mut plain = fleet.shell("plain", "");
    for (name, network) in
        [("on-host", "host"), ("second", "container:first"), ("guest", "container:plain")]
    {
        let mut shell = fleet.shell(name, &format!("{AGENT} --network {network}"));
        shell.fetch(B, 80).refused();
        shell.fetch("allowed.test", 80).prints(A);
        assert_eq!(fleet::flags(name) == ["shared-network"], name != "guest", "{network}");
        shell.finish().exits(0);
    }
    first.fetch(B, 80).refused();
    first.fetch("allowed.test", 80).prints(A);
    assert_eq!(lab.packets.to(B), 0);
    plain.fetch("denied.test", 80).prints(B);
}

#[apply(on_container)]
fn agentboxctl_runs_its_own_sandboxes_on_an_engine_that_has_the_gate(lab: &Lab) {
    Fleet::start(lab, "denied.test");
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("denied.test", 80).unresolved();
}

#[apply(on_both_engines)]
fn killing_the_daemon_lets_nothing_through_and_breaks_no_connection(lab: &Lab) {
    soak::run(lab, soak::Size { containers: 3, kills: 4 });
}
