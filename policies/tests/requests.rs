//! Request rules: their text, their verdicts, and the presets and files that come to them.

use agentbox_policies::{
    Moment, Network, Policy, Presets, Protocol, RequestRefusal, Rule, Rules, Secret,
    http::{Request, normalise_path},
};
use proptest::prelude::*;

fn network(text: &str) -> Network {
    Network::from_yaml(text, "f").unwrap().expand(&Presets::builtin()).unwrap()
}

/// `line` is `METHOD HOST/PATH`. A `+` before it gives the request a body.
fn parse(line: &str) -> (&str, Request) {
    let (method, url) = line.trim_start_matches('+').split_once(' ').unwrap();
    let (host, target) = url.split_at(url.find('/').unwrap());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let request = Request {
        method: method.into(),
        path: normalise_path(path).unwrap(),
        query: query.into(),
        sends_data: line.starts_with('+'),
        ..Request::default()
    };
    (host, Request { content_type: request.gits_content_type().into(), ..request })
}

fn verdict(policy: &Policy, line: &str) -> Result<(), RequestRefusal> {
    let (host, request) = parse(line);
    policy.for_requests(&host.parse().unwrap(), 443, &[], Moment(0)).judge(&request)
}

/// Each list has requests with a `|` between them.
#[track_caller]
fn check(text: &str, allowed: &str, refused: &str) {
    let policy = Policy::from(&network(text));
    for (lines, expected) in [(allowed, true), (refused, false)] {
        for line in lines.split('|').map(str::trim) {
            assert_eq!(verdict(&policy, line).is_ok(), expected, "{line}");
        }
    }
}

fn is_inspected(policy: &Policy, name: &str) -> bool {
    policy.inspected(&name.parse().unwrap(), Moment(0)).find(Protocol::Tcp, 443).is_some()
}

#[test]
fn all_of_a_rules_keys_must_match_and_what_sends_data_is_a_post() {
    check(
        "network: {allow: [{host: a.test, methods: [get], paths: [/v1/, /x*]},
            {host: a.test, methods: POST, paths: /v1/both},
            {host: b.test, paths: /Q, exact: true, ignore_case: true, query: b=2&a=1}]}",
        "GET a.test/v1 | GET a.test/v1/a?b | GET a.test/xy/z | +GET a.test/v1/both
            | PUT b.test/q?a=%31&b=2",
        "GET a.test/v10 | HEAD a.test/v1 | get a.test/v1 | GET a.test/V1 | +GET a.test/v1/a
            | GET a.test/v1?_method=PUT | GET a.test/v1/../y | GET b.test/q/r?a=1&b=2
            | GET b.test/q?a=1&b=2&c",
    );
}

#[test]
fn a_deny_rule_matches_every_spelling_and_closes_no_port() {
    let text = "network: {allow: a.test, deny: [{host: a.test, paths: /gists}, {host: a.test, methods: DELETE},
        {host: a.test, paths: [/admin/*, /v1.*]}, {host: a.test, git: read-write, paths: /b/git-tools}]}";
    check(
        text,
        "GET a.test/gistsx | POST a.test/a/gists",
        "GET a.test/gists | GET a.test/GISTS/1 | GET a.test/gists;a | GET a.test/%2Fgists%2Fa
            | GET a.test/gists. | delete a.test/a | POST a.test/a?_method=x | POST a.test/admin/
            | GET a.test/v1. | GET a.test/;a%2Fb/gists | GET a.test/%3Ba%5Cb/gists
            | POST a.test/b/git-tools.git/git-receive-pack",
    );
    let policy = Policy::from(&network(text));
    assert!(policy.decide(&"a.test:443".parse().unwrap(), Moment(0)).is_ok());
    assert!(is_inspected(&policy, "a.test"));
}

#[test]
fn a_lasting_plain_rule_wins_and_a_ceiling_binds_it() {
    let own =
        Policy::from(&network("network: {allow: ['*.a.test', {host: x.a.test, methods: GET}]}"));
    assert!(!is_inspected(&own, "x.a.test") && verdict(&own, "PUT x.a.test/").is_ok());

    let ceiling = Policy::from(&network("network: {allow: {host: '*.a.test', methods: GET}}"));
    let bound = own.under(ceiling.into());
    assert!(is_inspected(&bound, "y.a.test") && verdict(&bound, "GET y.a.test/").is_ok());
    assert_eq!(verdict(&bound, "PUT y.a.test/"), Err(RequestRefusal::Ceiling));
}

#[test]
fn revoking_a_request_rule_takes_a_deny_rule_only_where_another_overlaps() {
    let rule = |text: &str| format!("{{host: a.test, {text}}}").parse::<Rule>().unwrap();
    let (read, write) = (rule("methods: GET"), rule("methods: POST, paths: /a"));
    let mut rules = Rules::from(Network { allow: vec![read, write.clone()], ..Network::default() });
    assert_eq!(rules.revoke(&write, Moment::NEVER), Ok(false));
    assert_eq!(rules.revoke(&rule("paths: /b"), Moment::NEVER), Ok(true));
    let policy = rules.compile(&[]);
    let verdicts =
        ["GET a.test/a", "POST a.test/a", "GET a.test/b"].map(|it| verdict(&policy, it).is_ok());
    assert_eq!(verdicts, [true, false, false]);
}

#[test]
fn a_read_only_preset_fetches_and_a_repository_is_the_only_one() {
    check(
        "network: {presets: gitlab:read-only}",
        "GET gitlab.com/a | +POST gitlab.com/a/b/c.git/git-upload-pack
            | +POST gitlab.com/a/b.git/info/lfs/objects/batch",
        "+POST gitlab.com/a/b.git/git-receive-pack | +PUT gitlab.com/a/b.git/info/lfs/objects/1
            | +POST gitlab.com/api/files/git-upload-pack?content=x",
    );
    let upload = Request {
        content_type: "application/json".into(),
        ..parse("+POST a/files/git-upload-pack").1
    };
    assert_eq!(upload.git(), None);
    let text = "network: {presets: [github:acme/app:read-write, github:docs/*]}";
    check(
        text,
        "+POST github.com/Acme/App.git/git-receive-pack | +POST github.com/docs/x/git-upload-pack
            | +POST api.github.com/repos/acme/app/issues | GET raw.githubusercontent.com/docs/x/a",
        "+POST github.com/acme/apple/git-upload-pack | +POST github.com/docs/x/git-receive-pack
            | +POST api.github.com/gists | +POST api.github.com/graphql | GET github.com/else/app",
    );
    assert!(network(text).allow.iter().all(|rule| rule.requests().is_some()));
}

#[test]
fn a_fault_names_its_fix() {
    for (rule, fix) in [
        ("{methods: GET}", "needs a host"),
        ("{host: a.test, methods: []}", "remove the key"),
        ("{host: a.test, paths: ['']}", "remove the key"),
        ("{host: a.test, paths: }", "has no value"),
        ("{host: a.test, method: GET}", "did you mean \"methods\""),
        ("{host: a.test, methods: GET POST}", "not a method"),
        ("{host: a.test, paths: v1}", "slash"),
        ("{host: a.test, paths: /a/*/b}", "one star"),
        ("{host: a.test, paths: '/a?b'}", "query:"),
        ("{host: 192.0.2.1, methods: GET}", "takes a name"),
        ("{host: 'a.test:1-9', methods: GET}", "one TCP port"),
    ] {
        let in_file =
            Network::from_yaml(&format!("network: {{allow: [{rule}]}}"), "f").unwrap_err();
        let alone = rule.parse::<Rule>().unwrap_err();
        assert!(in_file.message.contains(fix) && alone.to_string().contains(fix), "{in_file}");
    }
    for (preset, fix) in
        [("github:readonly", "read-only"), ("go:a/b", "for github"), ("gihtub:a/b", "github")]
    {
        assert!(Presets::builtin().require(preset).unwrap_err().to_string().contains(fix));
    }
}

#[test]
fn agent_sandboxs_mappings_keep_their_meaning() {
    let text = "
services:
  - {name: mistral, readonly: true}
  - github
  - {name: github, merge_mode: replace, repos: [Acme/App], api: {access: read},
     git: {access: read, auth: {secret: token, client_shim: {kind: git-askpass}}}}
domains:
  - '*.a.test'
  - {host: x.a.test, rules: [{methods: [get], path: {prefix: /v}}]}
  - {host: b.test, rules: [{path: {exact: /old}}]}
  - host: b.test
    merge_mode: replace
    rules: [{schemes: [https], path: {exact: /q}, query: {exact: {t: [2, 1]}}}, {scheme: http}]
    transform: {request: {headers: {X-Key: {secret: b.key, transform: {type: bearer}}}}}
";
    check(
        text,
        "GET api.mistral.ai/ | +POST github.com/acme/app.git/git-upload-pack | PUT y.a.test/
            | GET github.com/acme/app.git/info/refs?service=git-upload-pack | GET x.a.test/v2
            | GET api.github.com/repos/ACME/app/pulls | PUT b.test/q?t=1&t=2",
        "POST api.mistral.ai/ | +POST github.com/acme/app.git/git-receive-pack | GET github.com/
            | POST api.github.com/repos/acme/app | PUT x.a.test/v2 | GET b.test/old | GET b.test/q",
    );
    let secrets = Secret::import(text, "f").unwrap();
    let summary = secrets.iter().map(|it| (&*it.name, &*it.header, it.replaces, it.rules.len()));
    assert_eq!(
        Vec::from_iter(summary),
        [("token", "Authorization", true, 2), ("b.key", "X-Key", false, 2)]
    );
}

proptest! {
    #[test]
    fn a_rule_reads_back_from_its_text_and_from_a_file(
        host in "(\\*\\.a\\.test|a\\.test|null|1e3|true)(:8443)?",
        method in "GET|null|no|M-SEARCH",
        path in "/[ -~]{0,12}",
        query in "[ -~]{0,8}",
    ) {
        let json = serde_json::json!({"host": host, "methods": method, "paths": path, "query": query});
        let Ok(rule) = json.to_string().parse::<Rule>() else { return Ok(()) };
        prop_assert_eq!(rule.to_string().parse::<Rule>(), Ok(rule.clone()));
        prop_assert!(!rule.to_string().contains('\''));
        let written = Network { allow: vec![rule], ..Network::default() };
        prop_assert_eq!(network(&written.to_yaml()), written);
    }

    #[test]
    fn the_suggested_rule_allows_the_request(method in "\\+?(GET|PUT|POST)", path in "(/[a-z,'*%.]{0,4}){1,4}(/git-upload-pack)?") {
        prop_assume!(normalise_path(&path).is_ok());
        let line = format!("{method} a.test{path}");
        if let Some(rule) = Rule::for_request(&"a.test".parse().unwrap(), 443, &parse(&line).1) {
            let policy = Policy::from(&Network { allow: vec![rule], ..Network::default() });
            prop_assert_eq!(verdict(&policy, &line), Ok(()));
            let elsewhere = format!("{method} a.test/ADMIN");
            prop_assert!(verdict(&policy, &elsewhere).is_err());
        }
    }
}

#[test]
fn a_mistyped_rule_is_refused_with_its_fix() {
    for (text, advice) in [
        ("{host: a.test, methods: [PSOT]}", "not a method"),
        ("{host: a.test, paths: [\"/users/{id}\"]}", "placeholder"),
        ("{host: a.test, paths: [/users/:id]}", "placeholder"),
        ("{host: a.test, paths: [/users /admin]}", "comma"),
        ("{host:a.test,methods:[GET]}", "a space after"),
        ("host: a.test, methods: [GET]", "braces"),
        ("npm:read-only", "--preset"),
    ] {
        let error = text.parse::<Rule>().unwrap_err().to_string();
        assert!(error.contains(advice), "{text}: {error}");
    }
}

#[test]
fn revoking_a_rule_that_writes_leaves_those_that_read() {
    let rule = |access| {
        format!("{{host: a.test, git: {access}, paths: [/a/b.git]}}").parse::<Rule>().unwrap()
    };
    let reading = Network { allow: vec![rule("read-only")], ..Network::default() };
    let mut rules = Rules::from(reading.clone());
    rules.allow(&rule("read-write"), Moment::NEVER).unwrap();
    assert_eq!(rules.revoke(&rule("read-write"), Moment::NEVER), Ok(false));
    assert_eq!(rules.network, reading);
}
