//! A container from day to day: its terminal, its ports, and commands added to it.

use agentbox_lab::prelude::*;
use agentbox_lab::world;
use nix::sys::signal::Signal;

#[apply(on_both_engines)]
fn a_full_screen_program_gets_its_size_and_keys_and_ends_with_its_terminal(lab: &Lab) {
    let program = "trap 'echo size $(stty size)' WINCH
        trap 'probe tcp denied.test 80 2>/dev/tty; probe tcp allowed.test 80' INT
        trap '' HUP
        stty -icanon -echo
        until stty size 2>&1 | grep -q '24 80'; do sleep 0.1; done
        echo drawn
        while :; do sleep 0.1; done";
    std::fs::write(ALICE.workspace().join("program"), program).unwrap();
    let launch = lab.launch("--allow allowed.test");
    let mut terminal = Terminal::open(ALICE, format!("exec {} sh program", launch.prefix()));
    terminal.until("drawn");

    terminal.resize(50, 132);
    terminal.until("size 50 132");
    terminal.press("\x03");
    let screen = terminal.until(&A.to_string());
    assert!(!screen.contains("agentbox"), "{screen}");
    assert!(!launch.denials().0.is_empty());

    assert_eq!(terminal.hang_up(), Some(128 + 9));
    lab.expect_no_leftovers();
}

#[apply(on_both_engines)]
fn published_ports_are_open_to_the_host_and_not_to_the_network(lab: &Lab) {
    let mut sandbox = lab.sandbox("--publish 8000:3000");
    let publish = format!("agentboxctl publish {}", sandbox.launch.id());
    sandbox.sh("probe serve 127.0.0.1 3000 && probe serve ::1 4000").ok();
    ALICE.sh("probe tcp 127.0.0.1 8000").prints("probe");

    ALICE.sh("probe tcp 127.0.0.1 4000").refused();
    BOB.sh(format!("{publish} 4000")).fails();
    ALICE.sh(format!("{publish} 8000:4000")).fails().complains("in use");
    ALICE.sh(format!("{publish} 4000")).exits(0).shows("localhost:4000");
    for address in [LOOPBACK, LOOPBACK6] {
        ALICE.sh(format!("probe tcp {address} 4000")).prints("probe");
    }
    world::enter(|| ROOT.sh(format!("curl -s --connect-timeout 1 http://{HOST}:4000"))).fails();

    lab.daemon.kill();
    lab.daemon.start();
    eventually("the port works again", || ALICE.sh("probe tcp ::1 4000").text() == "probe");
    sandbox.denials().none();
    ALICE.sh("probe tcp 127.0.0.1 4000").refused();
}

#[apply(on_native)]
fn a_native_sandbox_needs_no_publishing(lab: &Lab) {
    let sandbox = lab.sandbox("");
    let publish = format!("agentboxctl publish {}", sandbox.launch.id());
    ALICE.sh(format!("{publish} 3000")).exits(0).shows("needs no publishing");
    ALICE.sh(format!("{publish} 8000:3000")).fails().complains("cannot be moved");
}

#[apply(on_both_engines)]
fn a_background_container_takes_further_commands_under_its_policy(lab: &Lab) {
    lab.launch("-d").run(&["no-such-program"]).exits(125).complains("no-such-program");
    let name = lab.launch("-d --allow allowed.test").run(&["sleep", "600"]).ok();
    let exec = format!("agentboxctl exec {name}");

    let script = "cat; id -un; probe tcp allowed.test 80; exit 42";
    let outcome = ALICE.sh(format!("echo in | {exec} sh -c '{script}'"));
    assert_eq!(outcome.exits(42).text(), format!("in\nagentbox\n{A}"));
    ALICE.sh(format!("{exec} probe tcp {B} 80")).refused().complains("agentbox: ");
    assert_eq!(lab.packets.to(B), 0);
    ALICE
        .sh(format!("{exec} grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2"))
        .prints("0000000000000000\n1\n2");
    ALICE.sh(format!("{exec} no-such-program")).exits(127);

    let waiting = format!("exec {exec} sh -c 'echo ready; exec sleep 600'");
    let mut waiting = Process::spawn(ALICE.command("sh").args(["-c", &waiting]));
    waiting.wait_for_output("ready");
    waiting.signal(Signal::SIGTERM);
    waiting.finish().exits(128 + 15);

    let script = "until stty size 2>&1 | grep \"24 80\"; do sleep 0.1; done; read key; exit $key";
    let mut terminal = Terminal::open(ALICE, format!("{exec} sh -c '{script}'"));
    terminal.until("24 80");
    terminal.press("7\r");
    assert_eq!(terminal.finish(), Some(7));

    ALICE.sh(format!("agentboxctl stop {name}")).ok();
    lab.expect_no_leftovers();
}

#[apply(everywhere)]
fn a_terminal_whose_input_has_ended_still_gives_its_output(lab: &Lab) {
    let run = lab.launch("--tty").prefix();
    ALICE.sh(format!("{run} echo hello </dev/null")).exits(0).shows("hello");
    ALICE.sh(format!("echo line | {run} sh -c 'cat >got; echo done'")).exits(0).shows("done");
    ALICE.sh("cat got").prints("line");
}

/// Docker is tried in the VM: version 20.10 needs every capability for this, which a lab's host may lack.
#[apply(on_podman)]
fn root_can_change_the_image_and_is_behind_the_same_firewall(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test -e PATH=/workspace:/usr/local/bin:/bin");
    let exec = format!("agentboxctl exec --user root {}", sandbox.launch.id());
    let root = |script: &str| ALICE.sh(format!("{exec} sh -c '{script}'"));
    sandbox.sh("printf '#!/bin/sh\\necho planted' > id; chmod +x id; touch /bin/new").fails();

    root("id -u; pwd; echo $HOME").prints("0\n/\n/root");
    root("echo echo installed > /bin/new; chown 5:5 /bin/new; chmod 755 /bin/new").ok();
    sandbox.sh("new; grep CapPrm /proc/self/status").prints("installed\nCapPrm:\t0000000000000000");
    // Docker's default set is a80425fb.
    root("grep -E \"Cap(Prm|Bnd)\" /proc/self/status | cut -f2 | uniq").prints("00000000a00405fb");
    root("unshare -m true").fails();
    root("probe tcp allowed.test 80").prints(A);
    root(&format!("probe tcp {B} 80")).fails().complains("is blocked");
    assert_eq!(lab.packets.to(B), 0);

    ALICE.sh(format!("echo in | {exec} sh -c 'cat; exit 3'")).exits(3).shows("in");
    ALICE.sh(format!("{exec} missing")).exits(127).complains("cannot run \"missing\"");
    let waiting =
        "until stty size 2>&1 | grep -q \"24 80\"; do sleep 0.1; done; echo sized; sleep 60";
    let mut terminal = Terminal::open(ALICE, format!("exec {exec} sh -c '{waiting}'"));
    terminal.until("sized");
    terminal.press("\x03");
    assert_eq!(terminal.finish(), Some(130));
}
