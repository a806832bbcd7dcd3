//! A policy that is wrong stops the run; one that is empty allows nothing.

use agentbox_lab::prelude::*;

#[apply(on_both_backends)]
fn an_empty_list_denies_everything(lab: &Lab) {
    for flags in [String::new(), lab.policy("network: {allow: []}")] {
        let mut sandbox = lab.sandbox(flags);
        sandbox.fetch("allowed.test", 80).unresolved();
        sandbox.fetch(A, 80).refused();
    }
    assert_eq!(lab.packets.to(A) + lab.packets.to_any(53), 0);
    lab.sandbox(lab.policy("network: {allow: [allowed.test]}")).fetch("allowed.test", 80).prints(A);
}

#[apply(on_both_backends)]
fn a_missing_file_a_misspelt_key_or_an_unknown_preset_stops_the_run(lab: &Lab) {
    for (flags, hint) in [
        ("--policy /tmp/absent.yaml".to_owned(), "/tmp/absent.yaml"),
        (lab.policy("network:\n  alow: [example.test]"), "allow"),
        ("--preset gthub".to_owned(), "gthub"),
    ] {
        let outcome = lab.launch(flags).run(&["echo", "ran"]);
        assert_eq!(outcome.exits(125).complains(hint).text(), "");
    }
}

#[apply(on_both_backends)]
fn a_bad_rule_is_reported_with_its_file_its_line_and_the_form_to_use(lab: &Lab) {
    for (rule, form) in [
        ("https://api.example.test/v1", "api.example.test"),
        ("*.com", "*."),
        ("api*.example.test", "write *.example."),
    ] {
        let flags = lab.policy(format!("network:\n  allow:\n    - allowed.test\n    - '{rule}'"));
        let outcome = lab.launch(&flags).run(&["echo", "ran"]);
        let place = format!("{}:4", flags.trim_start_matches("--policy "));
        assert_eq!(outcome.exits(125).complains(place).complains(rule).text(), "");
        assert!(outcome.stderr.replace(rule, "").contains(form), "{outcome}");
    }
}

#[apply(on_native)]
fn check_gives_its_verdict_without_the_daemon(lab: &Lab) {
    lab.daemon.kill();
    let check = |target| CAROL.sh(format!("agentboxctl check --allow '*.example.test' {target}"));
    check("api.example.test:443").exits(0).shows("*.example.test");
    check("api.example.test:22").exits(1);
    check("example.org").exits(1);
    check("api.example.test:port").exits(2);
}
