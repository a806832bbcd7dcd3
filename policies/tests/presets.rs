//! The shipped presets, preset files, and the policy files of mattolson/agent-sandbox.

use std::fs;

use agentbox_policies::{Moment, Network, Policy, Preset, Presets};

#[test]
fn every_shipped_file_is_a_described_preset_that_survives_being_written() {
    let shipped = Presets::builtin();
    let files = Vec::from_iter(fs::read_dir("presets").unwrap().map(|file| file.unwrap().path()));
    assert_eq!(files.len(), shipped.iter().count());
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let preset = Preset::from_yaml(name, &fs::read_to_string(&file).unwrap(), name).unwrap();
        assert_eq!(preset.allow, shipped.require(name).unwrap().allow);
        assert!(!preset.description.is_empty(), "{name}");
        assert_eq!(preset.allow.is_empty(), name == "pi");
        assert_eq!(preset.allow.iter().find_map(|rule| rule.warning()), None);
        let is_storage = |it: &&str| it.contains("storage");
        assert_eq!(preset.allow.iter().flat_map(|it| it.channels()).find(is_storage), None);
        let written = Preset::from_yaml(name, &preset.rules_as_yaml(), name).unwrap();
        assert_eq!(written.allow, preset.allow);
    }
}

#[test]
fn a_preset_file_holds_only_what_it_allows() {
    for line in ["deny: [b.test]", "presets: [github]", "mode: audit"] {
        let text = format!("network:\n  allow: [a.test]\n  {line}\n");
        let error = Preset::from_yaml("ours", &text, "ours.yaml").unwrap_err();
        assert!(error.line == 3 && error.message.contains("only \"allow\""), "{error}");
    }
}

#[test]
fn a_preset_replaces_its_namesake_under_every_name() {
    let mut presets = Presets::builtin();
    let ours = Preset::from_yaml("claude", "\u{feff}---\r\n# Ours\r\nnetwork: {allow: a.test}", "")
        .unwrap();
    presets.insert(ours.clone());
    let found = presets.require("anthropic").unwrap();
    assert_eq!((&found.allow, &*found.description), (&ours.allow, "Ours"));
}

fn allows(file: &str, destination: &str) -> bool {
    let network = Network::from_yaml(file, "").unwrap().expand(&Presets::builtin()).unwrap();
    Policy::from(&network).decide(&destination.parse().unwrap(), Moment(0)).is_ok()
}

#[test]
fn services_and_domains_open_the_web_ports_alone() {
    let file = "services: [claude, github, pi]\ndomains: ['*.a.test', b.test, 192.0.2.1]";
    for host in ["claude.ai", "github.com", "a.test", "x.a.test", "b.test", "192.0.2.1"] {
        assert!(allows(file, &format!("{host}:443")), "{host}");
        assert!(!allows(file, &format!("{host}:22")), "{host}");
    }
    assert!(!allows(file, "x.b.test:443"));
    assert!(allows("services:\ndomains:\n  - a.test", "a.test:80"));
    assert!(!allows("services:\ndomains:", "a.test:80"));
}

#[test]
fn what_would_mean_more_here_than_there_is_refused() {
    for (file, advice) in [
        ("domains:\n  - a.test:22", "not a host"),
        ("domains:\n  - host:22", "not a host"),
        ("domains:\n  - 192.0.2.0/24", "not a host"),
        ("domains: [a.test]\nnetwork: {deny: a.test}", "either"),
        ("domains: [a.test]\nservice: [github]", "did you mean \"services\""),
    ] {
        let error = Network::from_yaml(file, "").unwrap_err();
        assert!(error.line == 2 && error.message.contains(advice), "{file}: {error}");
    }
}
