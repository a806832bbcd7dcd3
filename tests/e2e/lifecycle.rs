//! Crashes open nothing and leave nothing behind.

use std::thread;

use agentbox_lab::kernel;
use agentbox_lab::prelude::*;
use agentbox_lab::sandbox::running;
use nix::sys::signal::Signal;

#[apply(on_both_backends)]
fn policy_and_open_connections_outlive_the_daemon(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    lab.web.download_around(&mut sandbox, "allowed.test", |_| lab.daemon.kill());

    sandbox.fetch(A, 80).prints(A);
    sandbox.fetch(B, 80).refused();
    sandbox.send(B, 123).refused();
    sandbox.sh("dig +tries=1 +time=1 denied.test").fails();
    assert_eq!(lab.packets.to(B), 0);
    assert_eq!(lab.dns.names(), ["allowed.test"]);
}

#[apply(on_both_backends)]
fn a_restarted_daemon_takes_its_sandboxes_back_and_doubles_nothing(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test --allow *.example.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    let ruleset = lab.ruleset(&sandbox);
    let census = || (kernel::attached_hooks(), kernel::map_entries("grants"), ruleset.rules());
    let before = census();

    lab.daemon.kill();
    lab.daemon.start();
    // The kernel detaches a link some time after its last pin has gone.
    eventually("nothing is doubled", || census() == before);
    assert!(sandbox.launch.learned().contains_key(&A));
    sandbox.fetch(A, 80).prints(A);
    sandbox.fetch("n1.example.test", 80).prints(numbered(1));
    sandbox.fetch("denied.test", 80).unresolved();
    sandbox.fetch(B, 80).refused();

    assert_eq!(lab.packets.to(B), 0);
    sandbox.denials().of_name("denied.test", "unlisted-name");
    lab.expect_no_leftovers();
}

#[apply(on_container)]
fn no_answer_comes_before_its_grant_while_the_daemon_restarts(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow *.example.test");
    sandbox.begin(
        "i=0; until [ -e stop ]; do i=$((i + 1))
            probe tcp n$i.example.test 80 >/dev/null 2>&1; [ $? != 1 ] || exit 1; done",
    );
    for _ in 0..4 {
        let fetched = lab.web.connections().len();
        eventually("it fetches", || lab.web.connections().len() > fetched);
        lab.daemon.start();
    }
    std::fs::write(ALICE.workspace().join("stop"), "").unwrap();
    sandbox.end().ok();
}

#[apply(on_both_backends)]
fn a_sandbox_whose_run_was_killed_while_the_daemon_was_dead_is_removed(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    assert!(!kernel::sandbox_state().is_empty());

    lab.daemon.kill();
    drop(sandbox);
    lab.daemon.start();
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn starts_and_stops_leave_every_count_where_it_began(lab: &Lab) {
    agentbox_lab::churn::run(lab, 100);
}

#[apply(on_both_backends)]
fn forty_sandboxes_share_nothing_and_leave_nothing_though_half_are_killed(lab: &Lab) {
    let start = |number: u16| {
        let mut sandbox = lab.sandbox(format!("--allow n{number}.example.test"));
        sandbox.fetch(format!("n{number}.example.test"), 80).prints(numbered(number));
        (number, sandbox)
    };
    // Ten at a time, or the last would spend its patience waiting for the others.
    let mut sandboxes = Vec::new();
    for first in (0..40).step_by(10) {
        thread::scope(|scope| {
            let starting = (first..first + 10).map(|number| scope.spawn(move || start(number)));
            sandboxes.extend(Vec::from_iter(starting).into_iter().map(|it| it.join().unwrap()));
        });
    }
    assert_eq!(running(ALICE).len(), 40);

    for (number, mut sandbox) in sandboxes.into_iter().rev() {
        // Counting down, the previous sandbox is still running, except for the very last turn.
        let neighbour = numbered(number.checked_sub(1).unwrap_or(39));
        sandbox.fetch(numbered(number), 80).prints(numbered(number));
        sandbox.fetch(neighbour, 80).refused();
        if number % 2 == 0 {
            sandbox.signal(Signal::SIGKILL);
        } else {
            let denials = sandbox.denials();
            assert_eq!(denials.0.len(), 1, "{denials:#?}");
            denials.of_address(neighbour, 80, "bare-address");
        }
    }

    assert_eq!(lab.web.connections().len(), 80);
    lab.expect_no_leftovers();
    assert!(running(ROOT).is_empty());
}

#[apply(on_native)]
fn the_host_is_left_alone(lab: &Lab) {
    let host = kernel::Ruleset::of_host();
    host.nft("'add table inet theirs; add chain inet theirs out { type filter hook output priority 0; }'");
    let settings =
        "nft list table inet theirs; cat /etc/resolv.conf /etc/hosts; ip route; ip -brief address";
    let before = ROOT.sh(settings).ok();

    let sandbox = lab.sandbox("--allow allowed.test");
    ALICE.sh("curl -sS https://denied.test").prints(B);
    assert_eq!(ROOT.sh(settings).ok(), before);
    sandbox.denials().none();
    assert_eq!(ROOT.sh(settings).ok(), before);
}
