//! Policy holds, and allowed things work, from a workload's first instruction.

use std::thread;

use agentbox_lab::prelude::*;

const AT_ONCE: usize = 4;

/// Two hundred containers take minutes.
fn quick_count(lab: &Lab) -> usize {
    if lab.backend == Backend::Native { 200 } else { 12 }
}

#[apply(on_both_backends)]
fn sandboxes_that_dial_at_once_deliver_no_packet(lab: &Lab) {
    dial_at_once(lab, quick_count(lab));
}

#[apply(on_both_backends)]
fn sandboxes_that_look_up_at_once_are_answered_on_the_first_try(lab: &Lab) {
    look_up_at_once(lab, quick_count(lab));
}

#[apply(on_container)]
fn long_two_hundred_containers_dial_and_two_hundred_look_up(lab: &Lab) {
    look_up_at_once(lab, 200);
    dial_at_once(lab, 200);
}

fn dial_at_once(lab: &Lab, count: usize) {
    let dial =
        |address: String| lab.launch(format!("--allow {A}")).run(&["probe", "tcp", &address, "80"]);
    repeat(count, || {
        dial(B.to_string()).refused();
    });
    assert_eq!(lab.packets.to(B), 0);
    dial(A.to_string()).prints(A);

    let denials = Denials::read(ALICE, "").0;
    assert_eq!(denials.iter().map(|denial| denial.count).sum::<u64>(), count as u64);
    lab.expect_no_leftovers();
}

fn look_up_at_once(lab: &Lab, count: usize) {
    repeat(count, || {
        lab.launch("--allow allowed.test")
            .run(&["probe", "ask", &RESOLVER.to_string(), "53"])
            .prints(A);
    });
    Denials::read(ALICE, "").none();
}

#[apply(on_both_engines)]
fn a_restarted_container_is_confined_from_its_first_instruction(lab: &Lab) {
    let launch = lab.launch("--allow allowed.test");
    let script = format!("probe tcp {B} 80; probe tcp allowed.test 80; exec sleep 600");
    let run = Process::spawn(&mut launch.command(&["sh", "-c", &script]));
    eventually("the first start has fetched", || lab.web.connections().len() == 1);

    let container = format!("agentbox-{}", launch.id());
    for start in 2..=3 {
        lab.engine().docker(format!("restart -t 0 {container}"));
        eventually("the next start has fetched", || lab.web.connections().len() == start);
    }
    assert_eq!(lab.packets.to(B), 0);

    lab.engine().docker(format!("stop -t 30 {container}"));
    run.finish().exits(128 + 15);
    lab.expect_no_leftovers();
}

#[apply(on_both_engines)]
fn a_restart_does_not_follow_a_link_that_another_sandbox_put_at_a_mounts_source(lab: &Lab) {
    ALICE.sh("mkdir -p ~/other/data ~/private; echo given > ~/other/data/file; echo secret > ~/private/file").ok();
    let launch = lab.launch("--allow allowed.test --ro /home/alice/other/data");
    let script = "cat /home/alice/other/data/file >> seen; exec sleep 600";
    let run = Process::spawn(&mut launch.command(&["sh", "-c", script]));
    let seen = || ALICE.sh("cat seen; true").ok();
    eventually("the first start has read", || seen() == "given");
    let restart = || lab.engine().docker(format!("restart -t 0 agentbox-{}", launch.id()));
    restart();
    eventually("the second start has read", || seen() == "given\ngiven");

    let swap = ["sh", "-c", "mv data moved && ln -s ../private data"];
    lab.launch("-w /home/alice/other").run(&swap).ok();
    restart();
    run.finish().exits(125).complains("is not the one that it first started with");
    assert_eq!(seen(), "given\ngiven");
}

#[apply(on_container)]
fn a_command_that_the_engine_adds_to_a_container_is_confined(lab: &Lab) {
    let sandbox = lab.sandbox("--allow allowed.test");
    let exec = format!("docker exec agentbox-{} probe tcp", sandbox.launch.id());
    ROOT.sh(format!("{exec} {B} 80")).refused();
    ROOT.sh(format!("{exec} allowed.test 80")).prints(A);
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_container)]
fn a_container_restarted_while_the_daemon_is_dead_does_not_run(lab: &Lab) {
    let launch = lab.launch(format!("--allow {A}"));
    let script = format!("probe tcp {B} 80; probe tcp {A} 80; exec sleep 600");
    let run = Process::spawn(&mut launch.command(&["sh", "-c", &script]));
    eventually("the first start has fetched", || lab.web.connections().len() == 1);
    let container = format!("agentbox-{}", launch.id());

    // Stopped, `run` cannot remove the container before the test has seen how it ended.
    run.signal(nix::sys::signal::Signal::SIGSTOP);
    lab.daemon.kill();
    lab.engine().docker(format!("restart -t 0 {container}"));
    assert_eq!(lab.engine().docker(format!("wait {container}")), "125");
    assert_eq!((lab.web.connections().len(), lab.packets.to(B)), (1, 0));
}

fn repeat(count: usize, work: impl Fn() + Sync) {
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| (0..count / AT_ONCE).for_each(|_| work()));
        }
    });
}
