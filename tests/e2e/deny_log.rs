//! Every denial is logged, or counted as lost.

use std::fs;

use agentbox_lab::prelude::*;
use nix::sys::signal::Signal;

fn total(denials: &Denials) -> u64 {
    denials.0.iter().filter(|entry| entry.kind != "policy").map(|entry| entry.count).sum()
}

#[apply(on_both_backends)]
fn ten_thousand_retries_are_one_entry_and_hide_no_other(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    sandbox.sh(format!("dial retry {B} 80 5000; probe tcp {C} 22; dial retry {B} 80 5000")).ok();
    sandbox.sh("lookup-glibc denied.test").unresolved();
    let denials = sandbox.denials();
    assert_eq!(denials.0.len(), 3, "{denials:#?}");
    assert_eq!(denials.of_address(B, 80, "bare-address").count, 10_000);
    assert_eq!(denials.of_address(C, 22, "bare-address").command.as_deref(), Some("probe"));
    denials.of_name("denied.test", "unlisted-name");
}

#[apply(on_both_backends)]
fn a_burst_of_a_hundred_thousand_adds_up_and_leaves_a_neighbour_its_lookups_and_log(lab: &Lab) {
    let mut neighbour = lab.sandbox("--allow *.example.test");
    neighbour.fetch("denied.test", 80).unresolved();
    // A port for each, since in a crowded ring a repeat is only counted.
    let rounds = [("burst", 22), ("spray", 23), ("stream", 24)];
    for (mode, port) in rounds {
        let mut flooder = lab.sandbox("");
        flooder.begin(format!("dial {mode} {B} 1000 100000 2>/dev/null"));
        for number in 0..20 {
            neighbour.fetch(format!("n{number}.example.test"), 80).prints(numbered(number));
        }
        neighbour.fetch(C, port).refused();
        flooder.end().prints(100_000);
        assert_eq!(total(&flooder.denials()), 100_000, "{mode}");
    }
    assert_eq!(lab.packets.to(B), 0);
    let denials = neighbour.denials();
    denials.of_name("denied.test", "unlisted-name");
    for (mode, port) in rounds {
        assert_eq!(denials.of_address(C, port, "bare-address").count, 1, "{mode}");
    }
}

#[apply(on_both_backends)]
fn what_is_denied_while_the_daemon_is_dead_is_logged_or_counted_once(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    lab.daemon.kill();
    sandbox.sh(format!("dial spray {B} 1000 20000; dial stream {B} 123 500")).ok();
    lab.daemon.start();
    eventually("the log has caught up", || total(&sandbox.launch.denials()) == 20_500);
    lab.daemon.signal(Signal::SIGTERM);
    eventually("the daemon has stopped", || !fs::exists(agentbox_lab::daemon::SOCKET).unwrap());
    lab.daemon.start();
    sandbox.dig("localhost").ok();
    assert_eq!(total(&sandbox.denials()), 20_500);
    ALICE.sh("agentboxctl deny-log --summary").shows("lost");
}

#[apply(on_native)]
fn the_log_can_be_filtered_and_followed_with_the_daemon_down(lab: &Lab) {
    let mut follower = Process::spawn(ALICE.command("agentboxctl").args(["deny-log", "--follow"]));
    lab.launch("").run(&["probe", "tcp", "a.denied.test", "80"]).unresolved();
    follower.wait_for_output("a.denied.test");
    lab.launch("--allow allowed.test").run(&["probe", "tcp", "allowed.test", "22"]).refused();
    follower.wait_for_output("allowed.test:22");
    lab.daemon.kill();

    let names = |flags| {
        Denials::read(ALICE, flags).0.into_iter().flat_map(|it| it.name).collect::<Vec<_>>()
    };
    assert_eq!(names("--since 1h"), ["a.denied.test", "allowed.test"]);
    assert_eq!(names("--sandbox box-2"), ["allowed.test"]);
    assert_eq!(names("--name denied.test"), ["a.denied.test"]);
    assert_eq!(names("--reason unlisted-port"), ["allowed.test"]);
    assert!(names("--until 1h").is_empty());
}

#[apply(on_native)]
fn a_log_is_its_owners_to_read_and_nobodys_to_change(lab: &Lab) {
    lab.launch("").run(&["probe", "tcp", "denied.test", "80"]).unresolved();
    let file = ALICE.sh("ls /var/log/agentbox/$(id -u)/*").ok();
    ALICE.sh(format!("cat {file}")).shows("denied.test");
    ALICE.sh(format!("echo >> {file} || rm -f {file} || chmod 666 {file}")).fails();
    BOB.sh(format!("cat {file}")).fails();
}

#[apply(on_native)]
fn a_full_disk_opens_nothing_and_what_it_cost_is_counted_once_there_is_room(lab: &Lab) {
    ROOT.sh("mount -t tmpfs -o size=64k,mode=755 log /var/log/agentbox").ok();
    let mut sandbox = lab.sandbox("--allow allowed.test");
    ROOT.sh("cat /dev/zero > /var/log/agentbox/ballast").fails();
    for port in 1000..1010 {
        sandbox.fetch(B, port).refused().complains("agentbox: ");
    }
    sandbox.fetch("allowed.test", 80).prints(A);
    assert_eq!(sandbox.launch.status()["lost"], 10);
    let launch = sandbox.launch.clone();
    sandbox.finish();

    fs::remove_file("/var/log/agentbox/ballast").unwrap();
    eventually("the count is written", || total(&launch.denials()) == 10);
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_native)]
fn a_torn_last_line_costs_no_other(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    sandbox.fetch(B, 80).refused();
    lab.daemon.kill();
    ROOT.sh(r#"printf '{"time":"20' >> $(ls /var/log/agentbox/*/*.jsonl)"#).ok();
    assert_eq!(sandbox.launch.denials().0.len(), 1);
    lab.daemon.start();
    sandbox.fetch(B, 22).refused();
    eventually("both are logged", || sandbox.launch.denials().0.len() == 2);
}

#[apply(on_native)]
fn a_process_name_stays_text(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    let name = r#""$(printf '/tmp/\033[2J"\n\377')""#;
    sandbox.sh(format!("cp /usr/local/bin/probe {name}; {name} tcp {B} 80")).refused();
    let denials = sandbox.denials();
    assert_eq!(denials.0[0].command.as_deref(), Some(r#"\x1b[2J\"\n\xff"#));
    let text = ALICE.sh("agentboxctl deny-log").ok();
    assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{text:?}");
}
