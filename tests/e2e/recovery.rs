//! Nothing stays stuck: not on a stopped process, damaged state, a full disk or a slow resolver.

use std::fs;
use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use agentbox_lab::files::agentfile;
use agentbox_lab::fleet::{self, Fleet};
use agentbox_lab::prelude::*;
use agentbox_lab::sandbox::running;
use agentbox_lab::wait::{PATIENCE, poll};
use agentbox_lab::world;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::gates::AGENT;

fn record_of(id: &str) -> String {
    format!("/var/lib/agentbox/sandboxes/{id}/sandbox.json")
}

#[apply(on_native)]
fn every_command_names_a_stopped_daemon_and_all_goes_on_with_it(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    lab.daemon.signal(Signal::SIGSTOP);
    let advice =
        &format!("stopped by a signal; let it go on with: sudo kill -CONT {}", lab.daemon.pid());
    let commands = [
        ("status", 1),
        ("stop box-1", 1),
        ("allow box-1 denied.test", 1),
        ("revoke box-1 allowed.test", 1),
        ("edit box-1", 1),
        ("watch", 1),
        ("publish box-1 80", 1),
        ("reload", 1),
        ("exec box-1 -- true", 125),
        ("run -- true", 125),
    ];
    thread::scope(|scope| {
        for (command, status) in commands {
            scope.spawn(move || {
                ALICE.sh(format!("agentboxctl {command}")).exits(status).complains(advice);
            });
        }
        ALICE.sh("agentboxctl doctor").exits(1).shows(advice);
    });

    lab.daemon.signal(Signal::SIGCONT);
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("denied.test", 80).unresolved().complains("agentbox: ");
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_both_backends)]
fn the_time_limit_holds_with_run_stopped_and_over_a_restart_of_the_daemon(lab: &Lab) {
    let polite = ("1h", "trap 'touch bye; exit' TERM; echo up; sleep 601 & wait");
    let deaf = ("0s", "trap '' TERM; echo up; sleep 602");
    let runs = [polite, deaf].map(|(grace, script)| {
        let launch = lab.launch(format!("--timeout 4s --grace {grace}"));
        let mut run = Process::spawn(&mut launch.command(&["sh", "-c", script]));
        run.wait_for_output("up");
        run.signal(Signal::SIGSTOP);
        run
    });
    lab.daemon.start();
    let got_term = poll(PATIENCE, || ALICE.workspace().join("bye").exists().then_some(()));
    let state = "ps -eLo pid,stat,wchan:20,args; cat /var/lib/agentbox/sandboxes/*/sandbox.json";
    assert!(got_term.is_some(), "the first got no TERM:\n{}", ROOT.sh(state).text());
    eventually("both have ended", || ROOT.sh("cat /proc/[0-9]*/comm | grep -x sleep").status == 1);

    for run in runs {
        run.signal(Signal::SIGCONT);
        run.finish().exits(124).complains("the time limit of 4s ran out");
    }
    lab.expect_no_leftovers();
}

#[apply(on_container)]
fn building_the_image_does_not_count_towards_the_time_limit(lab: &Lab) {
    let file = agentfile("agent:\n  build_script: sleep 5");
    lab.launch(format!("{file} --timeout 3s --grace 0s")).run(&["echo", "ran"]).prints("ran");
}

#[apply(on_both_backends)]
fn a_sandbox_with_a_damaged_record_is_listed_stopped_and_cleaned_up(lab: &Lab) {
    let (mut stopped, ended) = (lab.sandbox(format!("--allow {A}")), lab.sandbox(""));
    let ids = [&stopped, &ended].map(|sandbox| sandbox.launch.id());
    lab.daemon.kill();
    for id in &ids {
        ROOT.sh(format!("truncate -s 20 {}", record_of(id))).ok();
    }
    lab.daemon.start();

    ALICE.sh("agentboxctl status").shows("box-1").shows("box-2").shows("cannot be managed");
    assert!(running(BOB).is_empty());
    BOB.sh(format!("agentboxctl stop {}", ids[0])).exits(1);
    ALICE.sh("agentboxctl allow box-1 denied.test").exits(1).complains("sandbox.json");
    ROOT.sh("agentboxctl reload").exits(1).complains("box-1");
    stopped.fetch(A, 80).prints(A);
    stopped.fetch(B, 80).refused();
    assert_eq!(lab.packets.to(B), 0);

    // So that it is the daemon that ends the one, and that notices the end of the other.
    stopped.signal(Signal::SIGSTOP);
    ALICE.sh("agentboxctl stop box-1 --grace 0s").ok();
    stopped.signal(Signal::SIGCONT);
    drop(ended);
    lab.expect_no_leftovers();
    ROOT.sh("agentboxctl status").prints("No sandbox is running.");
}

#[apply(on_container)]
fn a_labelled_container_waits_for_no_stopped_daemon_and_can_be_stopped_without_its_record(
    lab: &Lab,
) {
    let fleet = Fleet::start(lab, &A.to_string());
    lab.daemon.signal(Signal::SIGSTOP);
    let dial = format!("probe tcp {B} 80");
    fleet.run("early", AGENT, &dial).fails().complains("agentboxd is stopped by a signal");
    lab.daemon.signal(Signal::SIGCONT);
    fleet.engine.docker("rm early");

    let mut container = fleet.shell("box", AGENT);
    let record = record_of(fleet::status("box")["id"].as_str().unwrap());
    lab.daemon.kill();
    fs::write(record, "{").unwrap();
    lab.daemon.start();
    assert_eq!(fleet::flags("box"), ["unmanaged"]);
    container.fetch(A, 80).prints(A);
    container.fetch(B, 80).refused();
    assert_eq!(lab.packets.to(B), 0);
    ROOT.sh("agentboxctl stop box --grace 0s").ok();
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn root_can_stop_a_sandbox_of_which_no_file_can_be_read(lab: &Lab) {
    let sandbox = lab.sandbox("");
    let id = sandbox.launch.id();
    lab.daemon.kill();
    let identity = format!("/run/agentboxd/sandboxes/{id}/identity.json");
    ROOT.sh(format!("truncate -s 0 {} && rm {identity}", record_of(&id))).ok();
    lab.daemon.start();
    ROOT.sh(format!("agentboxctl stop {id}")).ok();
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn the_first_releases_record_is_restored_with_its_timed_changes(lab: &Lab) {
    /// The host's uptime when the fixture was written.
    const WRITTEN_AT: u64 = 740;
    let mut sandbox = lab.sandbox("");
    let path = record_of(&sandbox.launch.id());
    lab.daemon.kill();
    let current: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let fixture = include_str!("../../agentboxd/fixtures/native-0.1.0.json");
    let mut released: Value = serde_json::from_str(fixture).unwrap();
    for key in ["id", "name", "owner", "holder", "started"] {
        released[key] = current[key].clone();
    }
    let uptime: u64 = ROOT.sh("cut -d. -f1 /proc/uptime").ok().parse().unwrap();
    for change in released["rules"]["temporary"].as_array_mut().unwrap() {
        change["until"] = (change["until"].as_u64().unwrap() - WRITTEN_AT + uptime).into();
    }
    fs::write(&path, released.to_string()).unwrap();
    lab.dns.point("n3.example.org", [C]);
    lab.daemon.start();

    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("denied.test", 80).prints(B);
    sandbox.fetch("n2.example.test", 80).prints(numbered(2));
    sandbox.fetch("n1.example.test", 80).unresolved();
    sandbox.fetch("n3.example.org", 80).unresolved();
    assert_eq!((lab.packets.to(numbered(1)), lab.packets.to(C)), (0, 0));
    ALICE.sh("agentboxctl status").shows("allow    denied.test (for ");
}

#[apply(on_both_backends)]
fn a_restart_without_room_in_run_leaves_allowed_traffic_alive(lab: &Lab) {
    lab.daemon.kill();
    ROOT.sh("mount -t tmpfs -o size=256k,mode=755 run /run/agentboxd").ok();
    lab.daemon.start();
    let mut sandbox = lab.sandbox("--allow allowed.test");
    // Something in the place of the gate's socket makes the restore itself fail for a while.
    let socket = format!("/run/agentboxd/sandboxes/{}/view/gate.sock", sandbox.launch.id());
    lab.daemon.kill();
    ROOT.sh(format!("rm {socket} && mkdir {socket}")).ok();
    ROOT.sh("cat /dev/zero > /run/agentboxd/ballast").fails();
    lab.daemon.start();
    ROOT.sh("agentboxctl status").shows("box-1 stays confined");

    fs::remove_dir(socket).unwrap();
    eventually("it is resumed", || !ROOT.sh("agentboxctl status").ok().contains("PROBLEM"));
    eventually("it has DNS", || sandbox.fetch("allowed.test", 80).status == 0);
    sandbox.fetch(B, 80).refused();
    ALICE.sh(format!("agentboxctl allow box-1 {C}")).ok();
    sandbox.fetch(C, 80).prints(C);

    fs::remove_file("/run/agentboxd/ballast").unwrap();
    let shown = format!("grep {C} /run/agentbox/policy.yaml");
    eventually("the sandbox sees its policy", || sandbox.sh(&shown).status == 0);
    assert_eq!(lab.packets.to(B), 0);
}

/// Serves the lab's names at [`SPARE_RESOLVER`], each answer after `delay`.
fn slow_resolver(delay: Duration) {
    let socket = world::enter(|| UdpSocket::bind((SPARE_RESOLVER, 53)).unwrap());
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            let (socket, upstream) = (socket.try_clone().unwrap(), UdpSocket::bind("0.0.0.0:0"));
            thread::spawn(move || {
                thread::sleep(delay);
                let upstream = upstream?;
                upstream.send_to(&buffer[..length], (RESOLVER, 53))?;
                let length = upstream.recv(&mut buffer)?;
                socket.send_to(&buffer[..length], client)
            });
        }
    });
}

#[apply(on_native)]
fn a_resolver_that_is_quick_enough_for_the_host_is_so_for_a_sandbox(lab: &Lab) {
    slow_resolver(Duration::from_secs(4));
    lab.set_resolv_conf(format!("nameserver {SPARE_RESOLVER}"));
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.begin("curl -sS https://allowed.test");
    ALICE.sh("curl -sS https://allowed.test").prints(A);
    sandbox.end().prints(A);
    sandbox.denials().none();
}
