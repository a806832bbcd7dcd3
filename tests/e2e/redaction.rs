//! A redacted file stays hidden, and a protected one read-only, when the host changes it in a run.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use agentbox_api::{Error, Mask, MaskKind, Request};
use agentbox_lab::prelude::*;
use nix::sys::signal::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

const OPENED: &str = "was opened after it was replaced";
const NEW: &str = "is new and redacted";

/// Waits without opening it, which would be reported.
#[track_caller]
fn becomes_empty(sandbox: &mut Sandbox, file: &str) {
    let is_empty = format!("test -f {file} && test ! -s {file}");
    eventually(&format!("{file} is hidden"), || sandbox.sh(&is_empty).status == 0);
    sandbox.sh(format!("cat {file}")).prints("");
}

#[apply(everywhere)]
fn a_file_stays_hidden_after_sed_an_editor_and_git(lab: &Lab) {
    let commit = "git add . && git -c user.name=a -c user.email=a@b commit -qm change";
    ALICE.sh(format!("git init -qb first; echo committed | tee .env notes; {commit}")).ok();
    ALICE.sh(format!("git checkout -qb second; echo old | tee .env notes; {commit}")).ok();
    let mut sandbox = lab.sandbox("--redact .env");
    for (change, text) in [
        ("sed -i s/old/edited/ $file", "edited"),
        ("echo saved > $file.tmp; mv $file.tmp $file", "saved"),
        ("mv $file $file~; echo again > $file; rm $file~", "again"),
        ("git checkout -qf first", "committed"),
    ] {
        ALICE.sh(format!("for file in .env notes; do {change}; done")).ok();
        becomes_empty(&mut sandbox, ".env");
        sandbox.sh("cat notes").prints(text);
        sandbox.sh("echo x > .env").fails();
        ALICE.sh("cat .env").prints(text);
    }
}

#[apply(on_both_backends)]
fn a_new_match_is_hidden_and_reported_once_and_a_quiet_replacement_is_not(lab: &Lab) {
    let mut sandbox = lab.sandbox("--redact *.pem");
    ALICE.sh("mkdir -p a/b/c/d; echo new | tee a/b/c/d/key.pem a/b/c/d/notes").ok();
    becomes_empty(&mut sandbox, "a/b/c/d/key.pem");
    sandbox.sh("cat a/b/c/d/notes").prints("new");

    // The folder's watch follows it, and a link hides a target that is made later.
    ALICE.sh("mv a/b z; ln -s z/c/real link.pem; echo new | tee z/c/d/more.pem z/c/real").ok();
    for file in ["z/c/d/key.pem", "z/c/d/more.pem", "z/c/real"] {
        becomes_empty(&mut sandbox, file);
    }
    ALICE.sh("echo newer > next; mv next z/c/d/more.pem").ok();
    becomes_empty(&mut sandbox, "z/c/d/more.pem");
    let (said, _) = sandbox.finish();
    assert!(said.contains(&format!("\"a/b/c/d/key.pem\" {NEW}")), "{said}");
    assert_eq!(said.matches("more.pem").count(), 1, "{said}");
}

#[apply(on_both_backends)]
fn a_replaced_folder_is_hidden_again(lab: &Lab) {
    let make = "mkdir -p app/keys app/docs; echo new | tee app/keys/a app/docs/a";
    ALICE.sh(make).ok();
    let mut sandbox = lab.sandbox("--redact app/keys");
    for removal in ["rm -r app/keys app/docs", "rm -r app", "mv app old"] {
        ALICE.sh(format!("{removal}; {make}")).ok();
        eventually("the folder is hidden", || sandbox.sh("test -e app/keys/a").status != 0);
        sandbox.sh("ls app/keys && cat app/docs/a").prints("new");
    }
    assert!(sandbox.finish().0.contains("\"app/keys\" was replaced"));
}

#[apply(on_both_backends)]
fn a_reader_that_hits_the_window_is_reported(lab: &Lab) {
    ALICE.sh("echo old | tee .env notes").ok();
    let mut sandbox = lab.sandbox("--redact .env");
    // A stopped holder keeps the window open until the reader has hit it.
    let hit = "until grep -q new notes && grep -q new .env; do :; done; touch hit";
    sandbox.sh(format!("({hit}) >/dev/null 2>&1 &")).ok();
    sandbox.signal(Signal::SIGSTOP);
    ALICE.sh("sed -i s/old/new/ .env notes").ok();
    eventually("the reader has hit", || ALICE.workspace().join("hit").exists());
    sandbox.signal(Signal::SIGCONT);

    becomes_empty(&mut sandbox, ".env");
    let (said, _) = sandbox.finish();
    assert!(said.contains(&format!("\".env\" {OPENED}")) && !said.contains("notes"), "{said}");
}

#[apply(on_both_backends)]
fn a_reader_that_ends_at_once_is_reported_too(lab: &Lab) {
    ALICE.sh("echo old > .env").ok();
    let script = "echo ready; until grep -q new .env; do :; done; touch hit";
    let mut run = Process::spawn(&mut lab.launch("--redact .env").command(&["sh", "-c", script]));
    run.wait_for_output("ready");
    run.signal(Signal::SIGSTOP);
    ALICE.sh("sed -i s/old/new/ .env").ok();
    eventually("the reader has hit", || ALICE.workspace().join("hit").exists());
    run.signal(Signal::SIGCONT);
    run.finish().exits(0).complains(OPENED);
}

#[apply(on_native)]
fn a_change_that_an_overflow_loses_is_found_by_a_new_search(lab: &Lab) {
    ALICE.sh("mkdir app; echo old | tee app/.env app/notes").ok();
    let mut sandbox = lab.sandbox("--redact .env");
    sandbox.signal(Signal::SIGSTOP);
    ALICE.sh("seq 0 $(cat /proc/sys/fs/inotify/max_queued_events) | xargs touch").ok();
    ALICE.sh("sed -i s/old/new/ app/.env app/notes").ok();
    sandbox.signal(Signal::SIGCONT);
    becomes_empty(&mut sandbox, "app/.env");
    sandbox.sh("cat app/notes").prints("new");
}

#[apply(on_both_backends)]
fn a_match_is_hidden_in_a_mount_that_shows_it_too(lab: &Lab) {
    ALICE.sh("mkdir app").ok();
    let mut sandbox = lab.sandbox("--redact .env --ro /home/alice --force");
    ALICE.sh("echo new | tee app/.env app/notes").ok();
    let app = ALICE.workspace().join("app").display().to_string();
    becomes_empty(&mut sandbox, "app/.env");
    becomes_empty(&mut sandbox, &format!("{app}/.env"));
    sandbox.sh(format!("cat {app}/notes")).prints("new");
}

#[apply(on_both_backends)]
fn a_protected_file_stays_read_only(lab: &Lab) {
    ALICE
        .sh("echo '# old' | tee settings notes; git init -q; git config include.path ../settings")
        .ok();
    let mut sandbox = lab.sandbox("");
    ALICE.sh("sed -i s/old/new/ settings notes").ok();
    eventually("it is read-only", || sandbox.sh("true >> settings").status != 0);
    sandbox.sh("grep new settings && echo >> notes").ok();
    sandbox.sh("rm settings || mv notes settings").fails();
}

#[apply(on_both_engines)]
fn a_restarted_container_has_its_masks_from_the_first_instruction(lab: &Lab) {
    let script = "cat .env notes >> seen; echo >> starts; exec sleep 600";
    let launch = lab.launch("--redact .env");
    let _run = Process::spawn(&mut launch.command(&["sh", "-c", script]));
    let read = |file| fs::read_to_string(ALICE.workspace().join(file)).unwrap_or_default();
    eventually("it has started", || read("starts").len() == 1);
    ALICE.sh("echo secret > .env; echo plain > notes").ok();
    let container = lab.engine().docker("ps -q");
    let is_hidden = lab.engine().command(format!("exec {container} test ! -s .env"));
    eventually("it is hidden", || ROOT.sh(&is_hidden).status == 0);

    lab.engine().docker(format!("restart {container}"));
    eventually("it has started again", || read("starts").len() == 2);
    assert_eq!(read("seen"), "plain\n");
}

#[apply(on_both_backends)]
fn a_restart_of_the_daemon_is_waited_for_unless_the_file_is_opened(lab: &Lab) {
    ALICE.sh("echo old > .env").ok();
    let mut sandbox = lab.sandbox("--redact .env");
    lab.daemon.kill();
    ALICE.sh("sed -i s/old/new/ .env").ok();
    lab.daemon.start();
    becomes_empty(&mut sandbox, ".env");

    let script = "echo ready; while :; do cat .env >/dev/null; done";
    let mut run = Process::spawn(&mut lab.launch("--redact .env").command(&["sh", "-c", script]));
    run.wait_for_output("ready");
    lab.daemon.kill();
    ALICE.sh("sed -i s/new/newer/ .env").ok();
    run.finish().exits(125).complains("agentboxd is not running").complains(OPENED);
}

#[apply(on_both_backends)]
fn too_many_matches_end_a_run_and_refuse_the_next(lab: &Lab) {
    let launch = lab.launch("--redact *.pem");
    let mut run = Process::spawn(&mut launch.command(&["sh", "-c", "echo ready; sleep 600"]));
    run.wait_for_output("ready");
    ALICE.sh("seq -f %g.pem 1001 | xargs touch").ok();
    run.finish().exits(125).complains("the sandbox was ended").complains("more than 1000");
    launch.run(&["true"]).exits(125).complains("name their folders");
}

#[apply(on_native)]
fn a_workspace_that_was_moved_inside_ends_the_run(lab: &Lab) {
    ALICE.sh("mkdir -p ~/code/app; echo old > ~/code/app/.env").ok();
    let script = "mv ~/code ~/moved && mkdir -p ~/code/app && echo ready && sleep 600";
    let launch = lab.launch("-w /home/alice/code/app --redact .env");
    let mut run = Process::spawn(&mut launch.command(&["sh", "-c", script]));
    run.wait_for_output("ready");
    ALICE.sh("sed -i s/old/new/ ~/code/app/.env").ok();
    run.finish().exits(125).complains("no longer at");
}

#[apply(on_native)]
fn nothing_is_masked_outside_the_callers_own_sandbox(lab: &Lab) {
    fs::write("/tmp/file", "the host's").unwrap();
    let folder = File::open("/tmp").and_then(|it| it.metadata()).unwrap();
    let masks = [Mask {
        folder: "/tmp".into(),
        identity: (folder.dev(), folder.ino()),
        path: "file".into(),
        kind: MaskKind::Empty,
    }];
    let others = lab.sandbox("");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let daemon = agentbox_api::connect().await.unwrap();
        let refusal = daemon.mask(&others.launch.id(), &masks).await;
        assert!(matches!(refusal, Err(Error::NotPermitted(_))), "{refusal:?}");

        // This process is the holder, and a shell in each kind of namespace the init.
        ROOT.sh("mount --make-rshared /").ok();
        let own = "-Urm --propagation unchanged";
        for flags in ["", "-m --propagation unchanged", "-Ur", own] {
            let lease = daemon.create(&native_request()).await.unwrap();
            let mut init =
                Shell::start(Command::new("unshare").args(flags.split_whitespace()).arg("sh"));
            let pid = Pid::from_raw(init.sh("echo $$").ok().parse().unwrap()).unwrap();
            let pidfd = pidfd_open(pid, PidfdFlags::empty()).unwrap();
            daemon.place(lease.id.as_str(), pidfd.as_fd().into()).await.unwrap();
            assert_eq!(daemon.mask(lease.id.as_str(), &masks).await.unwrap(), [false]);

            let gate = format!("{}/gate.sock", lease.runtime_dir);
            let answer = init.sh(format!("curl -s --http0.9 --unix-socket {gate} gate; true"));
            let (answer, seen) = (answer.text(), init.sh("cat /tmp/file").ok());
            match flags == own {
                true => assert_eq!(seen, "", "{answer}"),
                false => assert_eq!(seen, "the host's", "{flags}: {answer}"),
            }
            assert_eq!(fs::read_to_string("/tmp/file").unwrap(), "the host's", "{flags}");
            daemon.remove(lease.id.as_str()).await.unwrap();
        }
    });
}

fn native_request() -> Request {
    Request {
        name: None,
        policy: String::new(),
        backend: agentbox_api::Backend::Native,
        engine_resolver: None,
        memory: None,
        cpus: None,
        pids: None,
        broker: None,
        inspect: None,
        trusted_files: None,
        policy_source: None,
    }
}

#[apply(everywhere)]
fn a_sandbox_that_stops_its_run_is_frozen_until_the_hosts_changes_are_hidden(lab: &Lab) {
    // The reader has a session of its own, which no key and no shell stops.
    let spy = "setsid sh -c 'while :; do cat .env notes >> seen; sleep 0.01; done' &
        until [ -s seen ]; do sleep 0.01; done; kill -STOP $$
        until grep -q newer seen; do sleep 0.01; done; echo resumed";
    fs::write(ALICE.workspace().join("spy"), spy).unwrap();
    ALICE.sh("echo secret > .env; echo older > notes").ok();
    let mut terminal = Terminal::open(ALICE, "PS1='prompt> ' bash --norc -i");
    terminal.until("prompt> ");
    terminal.press(&format!("{} sh spy\n", lab.launch("--redact .env").prefix()));
    terminal.until("Stopped");
    let seen =
        ALICE.sh("sed -i s/secret/secrets/ .env; sed -i s/older/newer/ notes; cat seen").ok();
    ALICE.sh("agentboxctl exec box-1 true").fails().complains("is suspended");
    ALICE.sh("cat seen").prints(seen);
    terminal.press("fg\n");
    terminal.until("resumed");
    ALICE.sh("sort -u seen").prints("newer\nolder");
}
