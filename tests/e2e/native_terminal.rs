//! A native workload under a real terminal.

use agentbox_lab::prelude::*;
use agentbox_lab::world;

const FULL_SCREEN: &str = r#"
    stty -icanon -echo
    trap 'echo "size $(stty size)"' WINCH
    trap 'probe tcp denied.test 80 2>&1 | sed s/agentbox/piped/; probe tcp 203.0.113.20 80
          echo "interrupted $(probe tcp allowed.test 80)"' INT
    echo ready
    while :; do sleep 0.05; done"#;

#[apply(on_native)]
fn a_full_screen_program_gets_its_size_and_ctrl_c_and_ends_with_the_terminal(lab: &Lab) {
    std::fs::write(ALICE.workspace().join("program"), FULL_SCREEN).unwrap();
    let launch = lab.launch("--allow allowed.test");
    let mut terminal = Terminal::open(ALICE, format!("exec {} sh program", launch.prefix()));
    terminal.until("ready");
    terminal.resize(50, 132);
    terminal.until("size 50 132");
    terminal.press("\x03");
    let screen = terminal.until(&format!("interrupted {A}"));
    assert!(screen.contains("piped: denied.test") && !screen.contains("agentbox:"), "{screen}");

    assert_eq!(terminal.hang_up(), Some(128 + nix::libc::SIGHUP));
    lab.expect_no_leftovers();
    launch.denials().of_address(B, 80, "bare-address");
}

#[apply(on_native)]
fn a_terminal_can_be_withheld_or_made(lab: &Lab) {
    let report = "sh -c 'test -t 1 || (: </dev/tty) 2>/dev/null; echo \"<$?>\"'";
    for (flag, has_terminal) in [("", true), ("--no-tty", false)] {
        let mut terminal = Terminal::open(ALICE, format!("{} {report}", lab.launch(flag).prefix()));
        terminal.until("<");
        assert_eq!(terminal.until(">") == "0", has_terminal, "{flag}");
    }
    let made =
        format!("echo line | {} sh -c 'stty size; cat >got; exit 7'", lab.launch("--tty").prefix());
    ALICE.sh(made).exits(7).shows("24 80");
    ALICE.sh("cat got").prints("line");
}

#[apply(on_native)]
fn a_server_on_a_port_chosen_late_is_open_to_the_hosts_browser_alone(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    let server = "require('http').createServer((_, reply) => reply.end('callback'))
                  .listen(0, function () { console.log(this.address().port) })";
    let port = sandbox.sh(format!("(node -e \"{server}\" 2>/dev/null &) | head -1")).ok();

    for host in ["127.0.0.1", "[::1]"] {
        ALICE.sh(format!("curl -sS http://{host}:{port}")).prints("callback");
    }
    ALICE.sh("probe serve 0.0.0.0 3000").ok();
    let from_lan = |port| {
        world::enter(|| ROOT.sh(format!("curl -s --connect-timeout 1 http://{HOST}:{port}")))
    };
    from_lan("3000").prints("probe");
    from_lan(&port).fails();
}

#[apply(on_native)]
fn the_terminal_comes_back_from_an_interactive_shell(lab: &Lab) {
    let script = format!(
        "{} bash --norc; echo \"back $?\"; read line; echo \"<$line>\"",
        lab.launch("").prefix()
    );
    let mut terminal = Terminal::open(ALICE, script);
    terminal.until("$ ");
    terminal.press("exit 3\n");
    terminal.until("back 3");
    terminal.press("typed\n");
    terminal.until("<typed>");
}
