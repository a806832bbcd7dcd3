//! `exec` adds a command to a native sandbox, under the same confinement.

use agentbox_lab::prelude::*;

use crate::native_views::VIEWS;

fn exec(sandbox: &Sandbox) -> String {
    format!("agentboxctl exec {} --", sandbox.launch.id())
}

#[apply(on_native)]
fn the_command_shares_the_files_policy_and_limits_of_the_workload(lab: &Lab) {
    ALICE.sh("mkdir ~/.ssh; echo key > ~/.ssh/id").ok();
    let rights =
        "grep -E '^(Cap|NoNewPrivs|Seccomp:|Uid|Gid)' /proc/self/status; readlink /proc/self/ns/*";
    std::fs::write(ALICE.workspace().join("rights"), rights).unwrap();
    for (view, port) in VIEWS.into_iter().zip(3000..) {
        let mut sandbox =
            lab.sandbox(format!("{view} --allow allowed.test -e GIVEN=yes --pids 40"));
        sandbox.sh(format!("echo inside > /tmp/mark && probe serve ::1 {port}")).ok();
        let expected = sandbox.sh("sh rights").ok();
        let exec = exec(&sandbox);
        for user in [ALICE, ROOT] {
            user.sh(format!("{exec} sh rights")).prints(&expected);
        }
        let run = |command: &str| ALICE.sh(format!("echo piped | OUTSIDE=leak {exec} {command}"));
        run("sh -c 'cat - /tmp/mark; echo $GIVEN$OUTSIDE; exit 42'")
            .exits(42)
            .shows("piped\ninside\nyes");
        run("printenv OUTSIDE").fails();
        run("cat /home/alice/.ssh/id").fails();
        run("attempt mount /tmp").complains("not implemented");
        assert!(run("attempt fork 200").ok().parse::<u32>().unwrap() < 40);
        run("probe tcp allowed.test 80").prints(A);
        run(&format!("probe tcp ::1 {port}")).prints("probe");
        run(&format!("probe tcp {B} 80")).refused().complains("agentbox: ");
        run("no-such-program").exits(127);
        BOB.sh(format!("{exec} true")).exits(125).complains("no sandbox");
        sandbox.denials().of_address(B, 80, "bare-address");
    }
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_native)]
fn the_command_gets_signals_and_ends_with_its_sandbox(lab: &Lab) {
    let sandbox = lab.sandbox("");
    let start = || {
        let script = format!("exec {} sh -c 'echo ready; exec sleep 600'", exec(&sandbox));
        let mut process = Process::spawn(ALICE.command("sh").args(["-c", &script]));
        process.wait_for_output("ready");
        process
    };
    let (signalled, outlived) = (start(), start());
    signalled.signal(nix::sys::signal::SIGTERM);
    signalled.finish().exits(128 + nix::libc::SIGTERM);
    sandbox.finish();
    outlived.finish().exits(128 + nix::libc::SIGKILL);
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn the_command_has_its_own_terminal_and_what_it_leaves_behind_cannot_read_ours(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    let script = format!("{} sh; echo \"back $?\"; read line; echo \"<$line>\"", exec(&sandbox));
    let mut terminal = Terminal::open(ALICE, script);
    terminal.until("$ ");
    terminal.press(
        "sh -c 'trap \"stty size\" WINCH; echo wait\"\"ing; while :; do sleep 0.05; done'\n",
    );
    terminal.until("waiting");
    terminal.resize(50, 132);
    terminal.until("50 132");
    terminal.press("\x03");
    terminal.until("$ ");
    terminal
        .press("trap '' HUP TTIN; (while :; do cat; sleep 0.05; done) <&2 >/tmp/read & exit 3\n");
    terminal.until("back 3");
    terminal.press("password\n");
    terminal.until("<password>");
    eventually("the reader has started", || sandbox.sh("test -e /tmp/read").status == 0);
    sandbox.sh("cat /tmp/read").prints("");
}
