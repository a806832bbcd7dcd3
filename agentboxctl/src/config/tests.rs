use std::{collections::BTreeSet, fs, path::Path};

use agentbox_policies::{MAX_RULES, Mode, Network};
use serde_json::{Value, json};

use super::*;
use crate::init;

fn read(texts: &[&str], profile: Option<&str>) -> Result<Settings, String> {
    let source = |text: &&str| Source { path: AGENTFILE.into(), text: (*text).into() };
    let sources = Vec::from_iter(texts.iter().map(source));
    merge(&sources, profile, &Presets::builtin(), HostCheck::Used).map_err(|e| e.to_string())
}

fn problems(text: &str) -> String {
    read(&[text], None).err().unwrap_or_default()
}

#[test]
fn every_fault_is_reported_at_once_with_its_place_and_its_fix() {
    let text = "\
agent:
  comand: [sh]
  image_scope: shard
  env_passthrough: [{name: AGENTBOX_NEVER_SET, required: true}]
allow: [a.test]
mounts:
  - source: /no/such/folder
    target: data
  - source: /
network:
  presets: [github, gitlub]
  allow: [https://a.test/]
resources: {memory: 512, timeout: 10}
workspace: {writable: maybe}
profiles:
  ci: {netwrok: {}}
";
    let expected = [
        ("2:3", "did you mean \"command\"?"),
        ("3:16", "did you mean \"shared\"?"),
        ("4:28", "export it"),
        ("5:1", "indent it under \"network:\""),
        ("7:13", "create it"),
        ("8:13", "write /data"),
        ("9:5", "needs a target"),
        ("11:21", "did you mean \"git"),
        ("12:11", "write \"a.test\""),
        ("13:21", "write 512m"),
        ("13:35", "write 30s"),
        ("14:23", "write true or false"),
        ("16:8", "did you mean \"network\"?"),
    ];
    let report = problems(text);
    assert_eq!(report.lines().count(), 1 + expected.len(), "{report}");
    for (line, (place, fix)) in report.lines().skip(1).zip(expected) {
        assert!(line.starts_with(&format!("Agentfile:{place}: ")) && line.contains(fix), "{line}");
    }
}

#[test]
fn untidy_files_read_like_a_clean_one() {
    for text in [
        "agent:\n  command: [sh]\n  env: [{name: A, value: '010'}]\nworkspace: {writable: false}",
        "\u{feff}agent:\r\n  command: sh\r\n  env:\r\n  - name: A\r\n    value: 010\r\nworkspace:\r\n  writable: No\r\n",
        "mounts:\nredact: ~\nnative:\nagent :\n  command: ' sh '\n  env: {name: 'A ', value: 010}\nworkspace:\n  writable:\t'false'",
        "agent:\n  command: [\n    sh,\n  ]\n  env: [\n  {name: A, value: 010}\n  ]\nworkspace: {writable: off}",
        "profiles: {p: &p {agent: {command: sh, env: {name: A, value: 010}}}}\n<<: *p\nworkspace: {writable: false}",
    ] {
        let settings = read(&[text], None).unwrap_or_else(|error| panic!("{error} in {text}"));
        assert_eq!(settings.command, ["sh"]);
        assert_eq!((&*settings.fixed["A"], settings.writable), ("010", Some(false)));
    }
}

#[test]
fn a_profile_beats_its_file_which_beats_the_defaults() {
    let defaults = "
resources: {memory: 1g, cpus: 1, pids: 10}
network: {allow: a.test, deny: z.test, mode: audit}
profiles: {big: {resources: {pids: 30, cpus: 3}}}";
    let file = "
agent: {command: one, args: x, env: {name: A, value: agent}, env_passthrough: PATH}
env: [{name: A, value: top}, {name: B, value: top}]
resources: {memory: 2g, cpus: 2}
network: {allow: b.test, mode: enforce}
profiles:
  big: {resources: {cpus: 4}, network: {allow: c.test}, env: {name: A, value: big}}
  offline: {agent: {command: two, env_passthrough: []}, network: {allow: [], deny: []}}
  elsewhere: {mounts: {source: /no/such/folder, target: /data}}";
    let with = |profile| read(&[defaults, file], profile).unwrap();
    let limits = |s: &Settings| (s.resources.memory, s.resources.cpus, s.resources.pids);

    let plain = with(None);
    assert_eq!(limits(&plain), (Some(2 << 30), Some(2.0), Some(10)));
    assert_eq!((plain.network.allow.len(), plain.network.mode), (2, Mode::Enforce));
    assert_eq!((&*plain.fixed["A"], &*plain.fixed["B"], plain.passed.len()), ("agent", "top", 1));
    let big = with(Some("big"));
    assert_eq!(limits(&big), (Some(2 << 30), Some(4.0), Some(30)));
    assert_eq!((big.network.allow.len(), &*big.fixed["A"]), (3, "big"));
    let offline = with(Some("offline"));
    assert_eq!((offline.network.allow.len(), offline.network.deny.len()), (0, 1));
    assert_eq!((&*offline.command[0], offline.args.len(), offline.passed.len()), ("two", 0, 0));

    let error = |profile| read(&[file], Some(profile)).err().unwrap();
    assert!(error("elsewhere").contains("/no/such/folder"));
    assert!(error("bgi").contains("big, offline, elsewhere"));
}

#[test]
fn a_profiles_credential_is_complete_whichever_profile_is_used() {
    let defaults = "profiles: {lab: {credentials: {service: git, name: lab, from: {env: L}}}}";
    let file = "
credentials: {service: git, from: {env: G}}
profiles:
  offline: {credentials: []}
  narrow: {credentials: {service: git, repositories: a/b}}
  lab: {credentials: {name: lab, repositories: a/b}}";
    let count = |profile| read(&[defaults, file], profile).map(|it| it.credentials.len());
    let profiles = [None, Some("offline"), Some("narrow"), Some("lab")];
    assert_eq!(profiles.map(count), [1, 0, 1, 2].map(Ok));
}

#[test]
fn a_profile_for_a_gateway_gets_the_services_default_key_and_no_other() {
    let gateway = "profiles: {p: {credentials: {service: openai, upstream: 'https://g.test'}}}";
    let over = |file| read(&[gateway, file], Some("p")).err();
    assert_eq!(over("credentials: {service: openai}"), None);
    assert!(over("credentials: {service: openai, from: {file: k}}").unwrap().contains("from:"));
}

#[test]
fn size_rules_and_aliases_are_bounded() {
    assert!(problems(&"#".repeat((1 << 20) + 1)).contains("1 MiB"));
    let half = "a.test,".repeat(MAX_RULES / 2 + 1);
    let rules = format!("network: &n {{allow: [{half}]}}\nprofiles: {{p: {{network: *n}}}}");
    assert!(problems(&rules).contains("more than 10000 rules"));
    let repeats =
        format!("agent: {{args: [&a {}, {}]}}", "x".repeat(100_000), "*a,".repeat(100_000));
    assert!(problems(&repeats).contains("aliases repeat"));
}

#[test]
fn shipped_profiles_and_examples_are_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        |folder| fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(files("profiles").count(), init::PROFILES.len());
    for (name, text) in init::PROFILES {
        let settings = read(&[text], None).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(name.starts_with(&settings.command[0]) && settings.persist_home == Some(true));
        assert_eq!(Network::from_yaml(text, name).unwrap(), settings.network);
    }
    let page = |name| fs::read_to_string(root.join("../docs").join(name)).unwrap();
    let manual = page("agentfile.md") + &page("credentials.md") + &page("agents.md");
    let blocks = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let examples = files("../policies/examples").map(|path| fs::read_to_string(path).unwrap());
    for text in examples.chain(blocks.map(Into::into)) {
        assert_eq!(problems(&text), "", "{text}");
    }
}

/// Builds a value with every key that `schema` has. On the way, checks that the reader knows no
/// others there; `wrap` makes a whole file of a value at this place.
fn sample(schema: &Value, root: &Value, wrap: &dyn Fn(Value) -> Value) -> Value {
    if let Some(pointer) = schema["$ref"].as_str() {
        return sample(root.pointer(&pointer[1..]).unwrap(), root, wrap);
    }
    if let Some(item) = schema["anyOf"].get(0) {
        return json!([sample(item, root, &|value| wrap(json!([value])))]);
    }
    if schema["additionalProperties"].is_object() {
        let wrap = |value| wrap(json!({"any": value}));
        return json!({"any": sample(&schema["additionalProperties"], root, &wrap)});
    }
    let report = |value| problems(&wrap(value).to_string());
    let offered = |report: String| -> BTreeSet<String> {
        let words = report.split("use one of: ").nth(1).and_then(|rest| rest.lines().next());
        words.unwrap_or_else(|| panic!("{report}")).split(", ").map(Into::into).collect()
    };
    if let Some(choices) = schema["enum"].as_array() {
        let words = choices.iter().filter_map(|word| Some(word.as_str()?.into()));
        assert_eq!(offered(report(json!("zzzzzzzz"))), words.collect());
    }
    let Some(properties) = schema["properties"].as_object() else {
        let example = schema["examples"].get(0).or(schema.get("default"));
        let wrong = report(json!({"zzzzzzzz": 1}));
        assert!(
            wrong.contains("found a mapping")
                || schema["description"].to_string().contains("Ignored"),
            "{schema} is not read"
        );
        return example.unwrap_or_else(|| panic!("{schema} has no example")).clone();
    };
    assert_eq!(offered(report(json!({"zzzzzzzz": 1}))), properties.keys().cloned().collect());
    let entry = |(key, schema): (&String, _)| {
        (key.clone(), sample(schema, root, &|value| wrap(json!({key: value}))))
    };
    let entries = Vec::from_iter(properties.iter().map(entry));
    let most = schema["maxProperties"].as_u64().map_or(usize::MAX, |most| most as usize);
    let pairs = schema["not"]["anyOf"].as_array().into_iter().flatten();
    let excluded = Vec::from_iter(pairs.map(|pair| &pair["required"][0]));
    entries.into_iter().filter(|(key, _)| excluded.iter().all(|it| *it != key)).take(most).collect()
}

#[test]
fn the_json_schema_and_the_reader_have_the_same_keys_and_choices() {
    let schema: Value = serde_json::from_str(include_str!("../../agentfile.schema.json")).unwrap();
    let complete = sample(&schema, &schema, &|file| file).to_string();
    assert_eq!(read(&[&complete], Some("any")).err(), None);
}
