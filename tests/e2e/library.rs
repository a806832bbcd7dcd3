//! The sandbox library, in a program of an ordinary user's. Its scenarios, with their own
//! assertions, are in `src/bin/agentbox-holder`.

use agentbox_lab::prelude::*;

/// Runs a scenario, and checks that its dropped sessions leave nothing while their holder lives on.
fn hold(lab: &Lab, scenario: &str) {
    let mut holder = ALICE.command("agentbox-holder");
    if lab.backend == Backend::Container {
        lab.engine();
        holder.arg("--container");
    }
    let mut holder = Process::spawn(holder.args(scenario.split(' ')));
    holder.wait_for_output_within(
        "dropped",
        std::time::Duration::from_secs(if scenario.starts_with("crowd") { 500 } else { 120 }),
    );
    lab.expect_no_leftovers();
    assert_eq!(holder.finish().exits(0).stderr, "", "the library prints nothing");
    assert_eq!(lab.packets.to(B), 0);
}

#[apply(on_container)]
fn one_process_holds_205_sandboxes_times_one_out_and_leaves_nothing(lab: &Lab) {
    hold(lab, "crowd 200 5");
    assert_eq!(lab.web.connections().len(), 205);
}

#[apply(on_native)]
fn long_one_process_holds_a_thousand_sandboxes(lab: &Lab) {
    hold(lab, "crowd 1000 0");
    assert_eq!(lab.web.connections().len(), 1000);
}

#[apply(everywhere)]
fn commands_have_streams_terminals_and_signals_and_cannot_touch_the_init(lab: &Lab) {
    hold(lab, "commands");
}

#[apply(everywhere)]
fn files_are_read_and_written_with_the_sandboxs_own_rights(lab: &Lab) {
    hold(lab, "files");
}

#[apply(everywhere)]
fn a_start_that_fails_or_is_abandoned_leaves_nothing(lab: &Lab) {
    hold(lab, "failures");
}

#[apply(on_native)]
fn the_example_fetches_its_site(lab: &Lab) {
    ALICE.sh("agentbox-example allowed.test").prints(A);
    assert_eq!(lab.web.connections().len(), 1);
    lab.expect_no_leftovers();
}
