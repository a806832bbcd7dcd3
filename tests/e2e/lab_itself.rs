//! With no firewall everything in the lab is reachable and recorded. Without this, a test that
//! sees nothing arrive would prove nothing.

use std::net::SocketAddr;

use agentbox_lab::host::{Host, subtrees};
use agentbox_lab::prelude::*;
use nix::sys::signal::Signal;

#[apply(without_daemon)]
fn every_server_answers_and_records(lab: &Lab) {
    let mut shell = lab.unconfined();
    for address in [A, B, A6, B6, PRIVATE] {
        assert_eq!(lab.packets.to(address), 0);
        shell.fetch(address, 8080).prints(address);
        shell.send(address, 123).prints(address);
        assert!(lab.packets.to(address) > 1);
        assert_eq!(lab.packets.to_port(address, 123), 1);
        assert!(lab.web.connections().contains(&SocketAddr::new(address, 8080)));
        assert!(lab.udp.received().contains(&SocketAddr::new(address, 123)));
    }

    for client in ["lookup-glibc", "lookup-musl", "lookup-cares", "fetch-go"] {
        shell.sh(format!("{client} denied.test")).prints(B);
        shell.sh(format!("{client} absent.test")).unresolved();
    }
    shell.dig(format!("+short +tcp @{RESOLVER6} n300.example.test")).prints(numbered(300));
    assert_eq!(lab.dns.names(), ["absent.test", "denied.test", "n300.example.test"]);
    assert!(lab.packets.to_any(53) > 0);

    lab.web.download_around(&mut shell, "denied.test", |shell| {
        shell.fetch(A, 80).prints(A);
    });
}

#[test]
fn a_lab_has_no_way_out_and_nothing_of_the_callers() {
    let script = "ip -brief link | cut -c1-4; ip -n world route show default; env; touch /usr/x";
    let outcome = Process::spawn(&mut lab_shell(script)).finish();
    outcome.complains("Read-only file system").shows("HOME=/root");
    assert!(outcome.text().starts_with("lo  \neth0\n") && !outcome.text().contains("default"));
    assert!(!outcome.text().contains("CALLERS_SECRET"));
}

#[test]
fn the_next_lab_sweeps_up_after_a_killed_one() {
    let mut lab = Process::spawn(&mut lab_shell("echo ready; read line"));
    lab.wait_for_output("ready");
    let name = format!("agentbox-lab-{}-0", lab.id());
    let exists = || subtrees().unwrap().iter().any(|folder| folder.ends_with(&name));
    drop(Host::claim().unwrap());
    assert!(exists(), "a live lab was swept");

    lab.signal(Signal::SIGKILL);
    eventually("the killed lab's cgroups are gone", || {
        drop(Host::claim().unwrap());
        !exists()
    });
}

fn lab_shell(script: &str) -> std::process::Command {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_agentbox-lab"));
    command.args(["sh", "--no-daemon", script]).env("CALLERS_SECRET", "made-up");
    command
}
