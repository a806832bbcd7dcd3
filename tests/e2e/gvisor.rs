//! Containers under gVisor. `make test-gvisor` runs many other tests in this way too, and the virtual
//! machine covers gVisor's own network stack, which Debian's runsc may not run on the lab's kernel.

use std::fs;

use agentbox_lab::files::{agentfile, write};
use agentbox_lab::fleet::{self, Fleet};
use agentbox_lab::prelude::*;
use agentbox_lab::service::{Service, settings};
use agentbox_lab::world::{api::reply, sites::Sites};

use crate::gates::AGENT;

const BANNER: &str = "Starting gVisor";
const BLOCKED: &str = "is blocked by this sandbox's network policy";

#[apply(on_gvisor)]
fn the_kernel_is_gvisors_and_the_policy_holds_through_changes_and_a_restart(lab: &Lab) {
    let mut sandbox =
        lab.sandbox(format!("--allow allowed.test --allow [{A6}]:80 --allow {A}:123/udp"));
    sandbox.sh("dmesg").shows(BANNER);
    assert_ne!(sandbox.sh("uname -r").ok(), ROOT.sh("uname -r").ok());
    let (name, status) = (sandbox.launch.id(), sandbox.launch.status());
    ALICE.sh("agentboxctl status").shows(format!("stack ({})", status["gvisor"].as_str().unwrap()));

    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch(A6, 80).prints(A6);
    sandbox.send(A, 123).prints(A);
    sandbox.fetch("denied.test", 80).unresolved();
    sandbox.fetch(B, 80).refused();
    sandbox.fetch(B6, 80).refused();
    sandbox.send(B, 123).fails();
    sandbox.sh("curl -sS https://allowed.test").prints(A);
    sandbox.sh("curl -sS --connect-to ::allowed.test https://denied.test").fails();
    assert!(lab.web.received(b"allowed.test") && !lab.web.received(b"denied.test"));
    assert_eq!((lab.packets.to(B), lab.packets.to(B6)), (0, 0));

    lab.daemon.kill();
    lab.daemon.start();
    // The init has found the new daemon, and no other process can take its place.
    ALICE
        .sh(format!("agentboxctl exec {name} /run/agentbox-init --under-gvisor true"))
        .exits(125)
        .complains("already has an init");
    ALICE
        .sh(format!(
            "agentboxctl allow {name} denied.test && agentboxctl revoke {name} allowed.test"
        ))
        .ok();
    sandbox.fetch("denied.test", 80).prints(B);
    sandbox.fetch("allowed.test", 80).unresolved();
    sandbox.denials().of_address(B6, 80, "bare-address");
    lab.expect_no_leftovers();
}

#[apply(on_gvisor)]
fn the_denied_process_gets_its_line_or_else_the_command_does(lab: &Lab) {
    let mut sandbox = lab.sandbox("");
    sandbox.sh("curl -s denied.test 2>&1 | cat").shows(format!("denied.test {BLOCKED}"));
    sandbox
        .sh("lookup-musl n1.example.test 2>>log; cat log")
        .shows(format!("n1.example.test {BLOCKED}"));
    // The first is thrown away, and the second program has ended before its line exists.
    let exec = format!("agentboxctl exec {}", sandbox.launch.id());
    ALICE
        .sh(format!("{exec} sh -c 'curl -s n2.example.test 2>/dev/null; true'"))
        .complains(BLOCKED);
    sandbox.sh("curl -s n3.example.test 2>/dev/null").fails();
    sandbox.send(B, 123).fails();

    let (lines, denials) = sandbox.finish();
    for (subject, count) in
        [("denied.test", 0), ("n2.example.test", 0), ("n3.example.test", 1), (":123/udp", 1)]
    {
        assert_eq!(
            lines.matches(&format!("{subject} {BLOCKED}")).count(),
            count,
            "{subject}: {lines}"
        );
    }
    let program = |name| denials.of_name(name, "unlisted-name").command.as_deref();
    assert_eq!(
        [program("denied.test"), program("n1.example.test")],
        [Some("curl"), Some("lookup-musl")]
    );
    assert!(matches!(
        denials.of_address(B, 123, "bare-address").command.as_deref(),
        None | Some("probe")
    ));
}

#[apply(on_gvisor)]
fn root_changes_the_image_and_what_it_shares_stays_the_users(lab: &Lab) {
    ALICE.sh("mkdir -m 700 own; echo old | tee own/.env own/notes").ok();
    ROOT.sh(format!("cd {}; echo roots > private; chmod 600 private", ALICE.workspace().display()))
        .ok();
    let mut sandbox = lab.sandbox("--user root --redact .env");
    sandbox
        .sh("echo echo installed > /bin/new; chown 5:5 /bin/new; chmod 755 /bin/new; new")
        .prints("installed");
    sandbox.sh("echo new > made; stat -c %u made; chown 5:5 made; chmod u+s made").shows("0");
    ALICE.sh("stat -c %U:%G made").prints("alice:alice");
    sandbox.sh("cat private").fails();

    ALICE.sh("sed -i s/old/edited/ own/.env own/notes").ok();
    eventually("it is hidden again", || {
        sandbox.sh("test -f own/.env -a ! -s own/.env").status == 0
    });
    sandbox.sh("cat own/.env own/notes").prints("edited");
    sandbox.sh("rm own/.env || mv own/notes own/.env").fails();

    // Not even gVisor's file server, which is root, can write to what is read-only.
    let gofer = format!("/proc/{}/root", ROOT.sh("pgrep -f ^runsc-gofer").ok());
    ROOT.sh(format!("touch {gofer}/workspace/more; echo >{gofer}/run/agentbox/more"))
        .complains("Read-only");
    ALICE.sh("stat -c %U more").prints("alice");
    let capabilities = "grep CapEff /proc/self/status";
    ALICE
        .sh(format!("agentboxctl exec --user root {} {capabilities}", sandbox.launch.id()))
        .prints(sandbox.sh(capabilities).ok());
    ALICE
        .sh("agentboxctl run --image lab --user root -- true")
        .exits(125)
        .complains("--runtime runsc");
}

#[apply(on_gvisor)]
fn added_commands_have_terminals_ports_and_limits(lab: &Lab) {
    ROOT.sh("probe serve 127.0.0.1 9000 && probe serve 127.0.0.1 9001").ok();
    let name =
        lab.launch("-d --pids 20 --allow host:9000 --publish 3000").run(&["sleep", "600"]).ok();
    let exec = format!("agentboxctl exec {name}");
    ALICE.sh(format!("{exec} probe tcp 127.0.0.1 9000")).prints("probe");
    ALICE.sh(format!("{exec} probe tcp 127.0.0.1 9001")).refused();
    ALICE
        .sh(format!("{exec} probe serve 127.0.0.1 3000 && probe tcp 127.0.0.1 3000"))
        .prints("probe");
    ALICE.sh(format!("echo in | {exec} sh -c 'cat; exit 42'")).exits(42).shows("in");
    ALICE.sh(format!("agentboxctl exec --tty {name} seq 50000 | tail -n 1")).shows("50000");

    let script = "for size in \"24 80\" \"50 132\"; do until stty size | grep \"$size\"; do sleep 0.1; done; done; read key; exit $key";
    let mut terminal = Terminal::open(ALICE, format!("exec {exec} sh -c '{script}'"));
    terminal.until("24 80");
    terminal.resize(50, 132);
    terminal.until("50 132");
    terminal.press("7\r");
    assert_eq!(terminal.finish(), Some(7));

    let flood = "for n in $(seq 30); do sleep 600 >/dev/null 2>&1 & done";
    ALICE.sh(format!("{exec} sh -c '{flood}'")).fails().complains("fork");
    ALICE.sh(format!("{exec} echo alive")).prints("alive");
    ALICE.sh(format!("agentboxctl stop {name}; agentboxctl wait {name}")).exits(128 + 15);
    lab.expect_no_leftovers();
}

#[apply(on_gvisor)]
fn request_rules_and_pinned_names_hold_with_a_read_only_root(lab: &Lab) {
    let file = agentfile(
        "container: {readonly_root: true}
network: {allow: [pinned.test, {host: allowed.test, methods: [GET]}]}",
    );
    let mut sandbox = lab.sandbox(format!("{file} --add-host pinned.test:{C}"));
    sandbox.fetch("pinned.test", 80).prints(C);
    let sites = Sites::start(&lab.web, |_, stream| reply(stream, "200 OK", "ok"));
    sandbox.sh("curl -sS https://allowed.test/read").prints("ok");
    sandbox.sh("curl -sS -d x https://allowed.test/write").shows(BLOCKED);
    sandbox.sh("curl -sSI --http2 https://allowed.test/write").exits(0).shows(" 403");
    assert!(sites.received("/read") && !sites.received("/write"));
}

#[apply(on_gvisor)]
fn a_systems_socket_is_not_shared_since_its_server_would_see_root(lab: &Lab) {
    ROOT.sh("mkdir /run/dbus /tmp/plain").ok();
    lab.launch("--ro /tmp/plain").run(&["true"]).ok();
    lab.launch("--ro /run/dbus").run(&["true"]).exits(125).complains("connect as root");
}

#[apply(on_gvisor)]
fn a_labelled_container_is_confined_and_knows_its_neighbours(lab: &Lab) {
    let fleet = Fleet::start(lab, "allowed.test, 'db:5432', 'pinned.test'");
    fleet.engine.docker("network create project");
    let mut neighbour = fleet.shell("db", "--network project");
    neighbour.sh("probe serve 0.0.0.0 5432").ok();
    let flags =
        format!("--runtime agentbox-runsc --network project --add-host pinned.test:{C} {AGENT}");
    let mut shell = fleet.shell("agent", &flags);
    shell.sh("dmesg").shows(BANNER);
    assert!(fleet::flags("agent").is_empty() && fleet::status("agent")["gvisor"].is_string());

    shell.fetch("allowed.test", 80).prints(A);
    shell.fetch("db", 5432).prints("probe");
    shell.sh("probe serve 0.0.0.0 3000").ok();
    shell.fetch(LOOPBACK, 3000).prints("probe");
    neighbour.sh("timeout 1 probe tcp agent 3000").exits(128 + 15);
    shell.fetch("pinned.test", 80).prints(C);
    lab.daemon.kill();
    shell.fetch(B, 80).refused();
    fleet
        .run("late", &flags, &format!("probe tcp {B} 80"))
        .fails()
        .complains("cannot run unconfined");
    lab.daemon.start();
    eventually("it is told", || {
        shell.fetch("denied.test", 80).unresolved().stderr.contains(BLOCKED)
    });
    assert_eq!(lab.packets.to(B), 0);
    shell.finish();
    eventually("nothing is left", || fs::read_dir("/run/agentbox-runsc").unwrap().count() == 0);
}

#[apply(on_gvisor)]
fn an_agentfile_a_build_and_the_service_choose_it_too(lab: &Lab) {
    lab.engine();
    let file =
        agentfile("container: {runtime: runsc}\nagent: {image: lab, build_script: dmesg > /built}");
    let both = ALICE.sh(format!("agentboxctl run {file} -- sh -c 'cat /built; dmesg'")).ok();
    assert_eq!(both.matches(BANNER).count(), 2, "{both}");

    let flags = format!("--image lab --allow allowed.test {}", settings("sessions: {pool: 0}"));
    let service = Service::start_with(ALICE, "SANDBOX_RUNTIME=runsc", &flags);
    let client = service.connect();
    client.create("one", "").unwrap();
    client.write("one", "/workspace/script", "dmesg; curl -s denied.test 2>&1 | cat").unwrap();
    let output = client.sh("one", "sh /workspace/script").unwrap();
    assert!([BANNER, BLOCKED].iter().all(|it| output.contains(it)), "{output}");

    write("~/.config/agentbox/defaults.yaml", "container: {runtime: runsc}");
    ALICE.sh("agentboxctl run -- touch ran").exits(125).complains("image");
    write("Agentfile", "container: {runtime: runc}\nagent: {image: lab}");
    ALICE.sh("agentboxctl run -- true").exits(125).complains("without gVisor");
}

#[apply(on_gvisor)]
fn a_runtime_that_is_missing_or_is_not_gvisor_runs_nothing_and_doctor_says_why(lab: &Lab) {
    let launch = lab.launch("");
    ALICE.sh("agentboxctl doctor").exits(0).shows("a sandbox ran under gVisor");
    let reload = |settings: &str, is_listed: bool| {
        fs::write("/etc/docker/daemon.json", settings).unwrap();
        ROOT.sh("kill -HUP $(cat /run/docker.pid)").ok();
        let runtimes = || lab.engine().docker("info --format {{.Runtimes}}");
        eventually("Docker has reloaded", || runtimes().contains("agentbox-runsc") == is_listed);
    };
    reload(r#"{"runtimes": {"other": {"path": "runc"}}}"#, false);
    launch.run(&["touch", "ran"]).exits(125).complains("/etc/docker/daemon.json");
    ALICE.sh("agentboxctl doctor").exits(0).shows("warn  gVisor").shows("install runsc");

    reload(r#"{"runtimes": {"agentbox-runsc": {"path": "runc"}}}"#, true);
    launch.run(&["touch", "ran"]).exits(125).complains("did not start it under gVisor");
    ALICE.sh("ls").prints("");
}
