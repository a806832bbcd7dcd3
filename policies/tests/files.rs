//! Reading policy files, clean, untidy and oversized.

use std::{fs, path::Path};

use agentbox_policies::{MAX_FILE_BYTES, MAX_RULES, Mode, Network, Presets};
use proptest::prelude::*;

fn read(text: &str) -> Network {
    Network::from_yaml(text, "p.yaml").unwrap_or_else(|error| panic!("{error} in {text}"))
}

fn error(text: &str) -> String {
    Network::from_yaml(text, "p.yaml").expect_err(text).to_string()
}

#[test]
fn untidy_files_read_like_a_clean_one() {
    let clean = Network { allow: vec!["a.test".parse().unwrap()], ..Network::default() };
    for text in [
        "network:\n  allow:\n    - a.test\n",
        "\u{feff}network:\r\n  allow:\r\n    - a.test\r\n",
        "---\nnetwork :  \n  allow: ' a.test\u{a0}'\n  deny:\n  presets: ~\n  mode:\n...\n",
        "network:\n  allow:\n    -\n    - a.test\n    - ''\n  mode: Enforce\n  deny_all_else: true",
        "network:\n\u{a0}\u{a0}allow:\u{a0}a.test\n",
        "network:\n  allow: [\na.test, # in any column\n]\n  mode: enforce",
        "network: {\nallow: [\n'a.test'\n]\n}",
        "network: # a form\u{c}feed\n  allow:\n    - a.test\n\u{feff}",
        r#"{"network": {"allow": ["a.test"]}}"#,
        "agent: {command: [sh]}\nenv:\nmounts: []\nnative: 1\nnetwork: {allow: a.test}",
        "profiles: {a: &hosts [a.test]}\nnetwork: {allow: *hosts}",
        "profiles: {a: &a {allow: a.test, mode: audit}}\nnetwork: {mode: enforce, <<: *a}",
        "profiles: [&a {allow: a.test}, &b {allow: b.test}]\nnetwork: {<<: [*a, *b]}",
        "profiles: {a: &a {network: {allow: a.test}}}\n<<: *a",
    ] {
        assert_eq!(read(text), clean, "{text}");
    }
}

#[test]
fn an_empty_file_allows_nothing() {
    for text in ["", "\n# later\n", "---\n", "network:", "network: {allow: []}", "agent: {}"] {
        assert_eq!(read(text), Network::default());
    }
}

#[test]
fn errors_give_the_place_and_the_fix() {
    for (text, place, advice) in [
        ("netwrok:\n  allow: []", "1:1", "unknown key \"netwrok\"; did you mean \"network\"?"),
        ("network:\n  alow: []", "2:3", "did you mean \"allow\"?"),
        ("network:\n  hosts: []", "2:3", "use one of: presets, allow, deny, inbound, mode"),
        ("network:\nallow: []", "2:1", "indent it under \"network:\""),
        ("network:\n  deny: a.test\n  deny: b.test", "3:3", "appears twice"),
        ("network:\n  mode: adit", "2:9", "did you mean \"audit\"?"),
        ("network:\n  allow:\n    - a.test\n    - https://b.test/", "4:7", "write \"b.test\""),
        ("network:\n  allow:\n    - '*.com'", "3:7", "write *.example.com"),
        ("network:\n  allow:\n    - *.a.test", "3:7", "in quotes"),
        ("network:\n  allow:\n    - [2001:db8::1]:443", "3:20", "in quotes"),
        ("network:\n  allow:\n    - host: 8080", "3:7", "no space after the colon"),
        ("network:\n  allow: [443]", "2:11", "the number 443"),
        ("network:\n  - a.test", "2:3", "under \"allow:\""),
        ("network:\n\tallow: []", "2:2", "tabs"),
        ("network:\n  allow: [a.test\n", "2:10", "close the bracket"),
        ("network:\n  allow: [\na.test,\n443]", "4:1", "the number 443"),
        ("```yaml\nnetwork:\n```", "1:1", "code fence"),
        ("n\0e\0t\0", "1:2", "UTF-8"),
        ("network:\n---\nnetwork: {deny: a.test}", "3:1", "one YAML document"),
    ] {
        let error = error(text);
        assert!(
            error.starts_with(&format!("p.yaml:{place}: ")) && error.contains(advice),
            "{error}"
        );
    }
}

#[test]
fn size_and_rule_count_are_bounded() {
    let listing =
        |count| format!("network:\n  allow:\n{}", "  - '[2001:db8::1]:1'\n".repeat(count));
    assert_eq!(read(&listing(MAX_RULES)).allow.len(), MAX_RULES);
    assert!(error(&(listing(MAX_RULES) + "  deny: a.test")).contains("more than 10000 rules"));
    read(&"#".repeat(MAX_FILE_BYTES));
    assert!(error(&"#".repeat(MAX_FILE_BYTES + 1)).contains("1 MiB"));
}

#[test]
fn aliases_and_nesting_cannot_multiply_the_work() {
    let mut doubling = String::from("profiles:\n- &a0 {}\n");
    for level in 1..60 {
        doubling += &format!("- &a{level} {{<<: [*a{0}, *a{0}]}}\n", level - 1);
    }
    read(&doubling);
    assert!(error(&(doubling + "network: *a59")).contains("merges more than"));
    assert!(error("network: &a {<<: *a}").contains("merges more than"));
    for opener in ["[", "{a: ", "[']',", "[ #]\n"] {
        let error = error(&format!("env: {}", opener.replace('\n', "\n ").repeat(100_000)));
        assert!(error.contains("brackets"), "{error}");
    }
    assert!(error("%TAG ! tag:a\n---\n").contains("%TAG"));
}

#[test]
fn presets_expand_once_under_any_of_their_names() {
    let presets = Presets::builtin();
    let network =
        read("network: {presets: [Claude, anthropic, pi], allow: claude.ai, mode: audit}");
    let expanded = network.expand(&presets).unwrap();
    assert_eq!(expanded.allow.len(), presets.get("anthropic").unwrap().allow.len());
    assert_eq!((expanded.presets.len(), expanded.mode), (0, Mode::Audit));

    let unknown = read("network: {presets: gihtub}").expand(&presets).unwrap_err();
    assert_eq!(unknown.to_string(), "unknown preset \"gihtub\"; did you mean \"github\"?");
}

#[test]
fn shipped_presets_and_examples_are_valid_and_quiet() {
    let presets = Presets::builtin();
    for folder in ["presets", "examples"] {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            let network = read(&fs::read_to_string(&path).unwrap());
            assert_eq!(read(&network.to_yaml()), network);
            let allow = network.expand(&presets).unwrap().allow;
            assert_eq!(allow.iter().find_map(|rule| rule.warning()), None);
            if folder == "presets" {
                let preset = presets.require(path.file_stem().unwrap().to_str().unwrap()).unwrap();
                assert_eq!(preset.allow, allow);
                assert!(preset.description.starts_with(char::is_uppercase));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn no_file_panics_or_reaches_the_terminal(
        text in r#"(network: |allow: |mode: |<<: |&a |\*a|!b |- |\n {0,3}|"\\e"|[]\[{}"',:?#|1ü\t\r]|---){0,14}"#
    ) {
        if let Err(error) = Network::from_yaml(&text, "p\n.yaml") {
            prop_assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    }
}

#[test]
fn inbound_rules_print_back_and_a_faulty_one_opens_nothing() {
    let text = "network: {inbound: [3000, '8000-8100', {port: 5432, from: 10.0.0.0/8}, {port: 22, from: '::2'}]}";
    let network = read(text);
    assert_eq!(network.inbound[2].to_string(), "5432 from 10.0.0.0/8");
    assert_eq!((network.inbound.len(), read(&network.to_yaml())), (4, network));
    for (rule, advice) in [
        ("{port: 22, from: }", "needs an address"),
        ("{port: 22, from: ''}", "address"),
        ("{port: 22, form: 10.0.0.1}", "did you mean"),
        ("{from: 10.0.0.1}", "needs a port"),
        ("{port: 22, from: a.test}", "not a source"),
        ("53/udp", "TCP only"),
        ("'8080:80'", "inside the sandbox"),
        ("0", "not a port"),
    ] {
        let error = Network::from_yaml(&format!("network: {{inbound: [{rule}]}}"), "").unwrap_err();
        assert!(error.message.contains(advice), "{rule}: {error}");
    }
}
