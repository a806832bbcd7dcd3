//! Who may use the daemon, and what they see.

use std::fs;

use agentbox_lab::daemon::SOCKET;
use agentbox_lab::kernel;
use agentbox_lab::prelude::*;
use agentbox_lab::sandbox::running;

#[apply(on_native)]
fn a_user_outside_the_group_is_refused_whatever_the_sockets_mode(lab: &Lab) {
    let run = |user| {
        lab.launch(format!("--allow {A}")).by(user).run(&["probe", "tcp", &A.to_string(), "80"])
    };
    run(CAROL).exits(125).complains("group");
    ROOT.sh(format!("chmod 666 {SOCKET}")).ok();
    run(CAROL).exits(125).complains("group");
    CAROL.sh("agentboxctl status").fails();

    assert_eq!(lab.packets.to(A), 0);
    run(BOB).prints(A);
}

#[apply(on_both_backends)]
fn users_see_their_own_sandboxes_and_logs_and_root_sees_all(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.fetch("denied.test", 80).unresolved();
    assert_eq!([ALICE, BOB, ROOT].map(|user| running(user).len()), [1, 0, 1]);
    assert_eq!(BOB.sh("grep -rls allowed.test /var/lib/agentbox /run/agentboxd").text(), "");

    sandbox.denials().of_name("denied.test", "unlisted-name");
    Denials::read(ROOT, "").of_name("denied.test", "unlisted-name");
    Denials::read(BOB, "").none();
    assert_eq!(BOB.sh("grep -rls denied.test /var/log/agentbox").text(), "");
}

#[apply(on_native)]
fn a_process_of_a_sandbox_is_refused_even_if_it_reaches_the_socket(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    sandbox.sh(format!("test -e {SOCKET}")).fails();

    // A host process moved into the sandbox's cgroup stands for one that has found the socket.
    let mut insider = lab.unconfined();
    insider.sh("agentboxctl status").ok();
    let cgroup = format!("{}/agentbox-{}.slice/insider", kernel::slice(), sandbox.launch.id());
    fs::create_dir(&cgroup).unwrap();
    fs::write(format!("{cgroup}/cgroup.procs"), insider.sh("echo $$").ok()).unwrap();
    insider.sh("agentboxctl status").fails();
    insider
        .sh(format!("{} probe tcp {B} 80", lab.launch(format!("--allow {B}")).prefix()))
        .exits(125);
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(without_daemon)]
fn without_a_daemon_a_user_is_told_how_to_start_one_and_root_starts_it(lab: &Lab) {
    let fetch = ["probe", "tcp", "allowed.test", "80"];
    lab.launch("--allow allowed.test")
        .run(&fetch)
        .exits(125)
        .complains("sudo")
        .complains("agentboxd");
    assert_eq!(lab.packets.to(A) + lab.packets.to_any(53), 0);

    lab.launch("--allow allowed.test").by(ROOT).run(&fetch).prints(A);
    lab.launch("--allow allowed.test").run(&fetch).prints(A);
}
