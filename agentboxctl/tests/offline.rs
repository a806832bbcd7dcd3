//! What the program does before it needs a daemon.

use std::{fs, process::Command};

/// The exit status, and stdout followed by stderr.
fn agentboxctl(arguments: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let policy = "network:\n  allow: ['*.a.test']\n  deny: [bad.a.test]\n";
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    fs::write(folder.path().join("typo.yaml"), "network:\n  alow: []\n").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_agentboxctl"));
    command.env("XDG_CONFIG_HOME", folder.path()).env("XDG_STATE_HOME", folder.path());
    let output = command.args(arguments.split(' ')).current_dir(&folder).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

fn expect(status: i32, cases: &[(&str, &str)]) {
    for (arguments, wanted) in cases {
        let (got, text) = agentboxctl(arguments);
        assert!(got == status && text.contains(wanted), "{arguments}: {got}: {text}");
    }
}

#[test]
fn check_names_the_rule_that_allows() {
    let cases = [
        ("check --policy policy.yaml WWW.a.test:443", "allowed by the rule *.a.test"),
        ("check --preset github github.com:22", "allowed by the rule github.com:22"),
    ];
    expect(0, &cases);
}

#[test]
fn check_names_the_reason_for_a_denial() {
    let cases = [
        ("check a.test", "unlisted-name"),
        ("check --allow a.test a.test:22", "unlisted-port"),
        ("check --policy policy.yaml --allow bad.a.test bad.a.test", "deny rule bad.a.test"),
    ];
    expect(1, &cases);
}

#[test]
fn check_tells_bad_input_from_a_denial() {
    let cases = [
        ("check --allow *.com a.test", "public suffix"),
        ("check --policy missing.yaml a.test", "missing.yaml"),
        ("check --policy typo.yaml a.test", "typo.yaml:2:"),
        ("check https://a.test/", "URL"),
    ];
    expect(2, &cases);
}

#[test]
fn validate_alone_warns_of_a_rule_that_opens_a_channel() {
    expect(0, &[("validate -c policy.yaml", "warning: *.a.test lets data out")]);
    let (_, checked) = agentboxctl("check --policy policy.yaml www.a.test");
    assert!(!checked.contains("warning"), "{checked}");
}

#[test]
fn run_fails_with_a_status_that_is_not_the_workloads() {
    let cases = [
        ("run", "COMMAND"),
        ("run --no-such-flag -- true", "--no-such-flag"),
        ("run --preset gihtub -- true", "did you mean \"github\""),
        ("run -d --policy missing.yaml -- true", "missing.yaml"),
        ("run -w / -- true", "choose another with -w"),
        ("run --image app --network host -- true", "own network namespace"),
        ("run --network db -- true", "--image"),
    ];
    expect(125, &cases);
}
