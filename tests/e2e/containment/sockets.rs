//! A socket keeps its sandbox wherever it goes, and so does a process.

use std::fs;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use agentbox_lab::kernel;
use agentbox_lab::prelude::*;

use super::{delivers, insider, knock, sandboxes, unfiltered};

#[apply(on_both_backends)]
fn a_socket_given_as_standard_input_is_not_the_workloads_to_use(lab: &Lab) {
    let door = ["door", "inherited", &B.to_string(), "123"];
    let run = |command: &mut Command| {
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        String::from_utf8(command.stdin(OwnedFd::from(socket)).output().unwrap().stderr).unwrap()
    };
    let complaint = run(&mut lab.launch("").command(&door));
    assert!(complaint.contains("non-socket"), "{complaint}");
    assert_eq!(lab.packets.to(B), 0);

    run(ALICE.command("door").args(&door[1..]));
    eventually("the same datagram arrives from outside a sandbox", || lab.packets.to(B) > 0);
}

#[apply(on_both_backends)]
fn a_socket_passed_to_the_host_or_a_freer_sibling_keeps_its_policy(lab: &Lab) {
    let mut giver = lab.sandbox(format!("--allow {A}"));
    let mut sibling = lab.sandbox(format!("--allow {B}"));
    let mut host = Shell::start(&mut ALICE.command("sh"));
    let meeting = ALICE.workspace().join("meeting");
    for taker in [&mut host, &mut *sibling] {
        for (to, status) in [(B, 1), (A, 0)] {
            taker.begin(format!("door take {to} 123 meeting"));
            eventually("the taker listens", || meeting.exists());
            giver.sh(format!("door give {to} 123 meeting")).ok();
            taker.end().exits(status);
            fs::remove_file(&meeting).unwrap();
        }
    }
    eventually("both datagrams for the giver's address arrive", || lab.udp.received().len() == 2);
    assert_eq!(lab.packets.to(B), 0);
    delivers(lab, &mut sibling, B, format!("udp {B} 123"));
    assert_eq!(giver.denials().of_address(B, 123, "bare-address").count, 2);
}

#[apply(on_both_backends)]
fn neither_another_cgroup_nor_a_nested_namespace_leads_out(lab: &Lab) {
    const LEAVING: [&str; 2] = ["moved", "cloned"];
    const NESTING: [&str; 2] = ["nested_cgroup", "nested_network"];
    let rules = format!("--allow {A}");
    let [usual, roots] = sandboxes(lab, &rules);
    fs::create_dir(Path::new(kernel::slice()).with_file_name("outside")).unwrap();
    let mut confined = vec![usual, roots, lab.sandbox(format!("{} {rules}", unfiltered(lab)))];
    if lab.backend == Backend::Native {
        confined.push(lab.launch("--no-seccomp --view blacklist").by(ROOT).start());
    }
    for sandbox in &mut confined {
        for way in LEAVING.into_iter().chain(NESTING) {
            knock(sandbox, format!("{way} {B} 123"));
        }
    }
    assert_eq!(lab.packets.to(B), 0);

    for way in NESTING {
        delivers(lab, &mut confined[1], A, format!("{way} {A} 123"));
        delivers(lab, &mut confined[2], A, format!("{way} {A} 123"));
    }
    // Whoever can write to the host's cgroups does get out.
    if lab.backend == Backend::Native {
        let mut insider = insider(&confined[0]);
        insider.sh(format!("door nested_cgroup {B} 123")).refused();
        for way in LEAVING {
            delivers(lab, &mut insider, B, format!("{way} {B} 123"));
        }
    }
    confined.into_iter().for_each(|sandbox| drop(sandbox.finish()));
    lab.expect_no_leftovers();
}
