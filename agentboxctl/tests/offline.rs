//! What the program does before it needs a daemon.

use std::{fs, process::Command};

/// The exit status, and stdout followed by stderr.
fn agentboxctl(arguments: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let policy = "network:\n  allow: ['*.a.test']\n  deny: [bad.a.test]\n";
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    fs::write(folder.path().join("typo.yaml"), "network:\n  alow: []\n").unwrap();
    fs::write(folder.path().join("theirs.yaml"), "services: [claude]\ndomains: [a.test]").unwrap();
    fs::write(folder.path().join("list.txt"), "a.test\nhttps://b.test/\n").unwrap();
    fs::write(folder.path().join("public.yaml"), "network: {allow: example.com}").unwrap();
    let project = folder.path().join("project");
    fs::create_dir(&project).unwrap();
    let agentfile =
        "network: {allow: a.test, deny: bad.a.test}\nprofiles: {p: {network: {allow: []}}}";
    fs::write(project.join("Agentfile"), agentfile).unwrap();
    let (here, arguments) = arguments
        .strip_prefix("in project: ")
        .map_or((folder.path(), arguments), |it| (&project, it));
    let mut command = Command::new(env!("CARGO_BIN_EXE_agentboxctl"));
    command.env("XDG_CONFIG_HOME", folder.path()).env("XDG_STATE_HOME", folder.path());
    let output = command.args(arguments.split(' ')).current_dir(here).output().unwrap();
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
        ("check ftp://a.test/", "URL"),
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
fn a_limit_that_a_wider_preset_or_rule_undoes_gets_one_warning_that_names_both() {
    let warnings = |flags: &str| {
        let (_, text) = agentboxctl(&format!("check {flags} github.com"));
        Vec::from_iter(text.lines().filter(|it| it.contains("warning")).map(str::to_owned))
    };
    assert_eq!(warnings("--preset github:acme/app"), [""; 0]);
    for (flag, wider) in
        [("--preset github", "the preset github"), ("--allow github.com", "the rule github.com")]
    {
        let warnings = warnings(&format!("{flag} --preset github:acme/app"));
        let [warning] = &warnings[..] else { panic!("{warnings:#?}") };
        assert!(warning.contains("the preset github:acme/app limits nothing at "), "{warning}");
        assert!(warning.ends_with(&format!("remove {wider}")), "{warning}");
    }
}

#[test]
fn validate_says_when_public_hosts_need_consent() {
    let list = "lets its sandbox:\n  - reach example.com\n  Those are public hosts. You are";
    expect(0, &[("validate -c public.yaml", list)]);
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

#[test]
fn check_reads_the_agentfile_that_run_would_and_says_so() {
    expect(0, &[("in project: check a.test", "with the rules of Agentfile")]);
    let cases = [
        ("in project: check --no-agentfile a.test", "unlisted-name"),
        ("in project: check --profile p a.test", "unlisted-name"),
        (
            "in project: check --policy ../theirs.yaml --allow bad.a.test bad.a.test",
            "deny rules of",
        ),
        ("check --allow github github.com", "write --preset github"),
    ];
    expect(1, &cases);
}

#[test]
fn validate_takes_every_format_of_policy_and_names_the_way_to_a_file() {
    expect(0, &[("validate -c theirs.yaml", "is valid, as a policy of mattolson/agent-sandbox")]);
    expect(1, &[("validate", "agentboxctl init"), ("validate -c list.txt", "list.txt:2:1")]);
    expect(125, &[("run -c theirs.yaml", "use it with --policy")]);
}
