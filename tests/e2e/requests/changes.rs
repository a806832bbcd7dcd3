//! The commands that judge, change and learn a policy know request rules.

use agentbox_lab::files::configure;

use super::*;

const POST: &str = "{host: allowed.test, methods: [POST], paths: [/issues]}";

#[apply(on_native)]
fn check_judges_a_request_and_a_rule_without_effect_draws_a_warning(lab: &Lab) {
    let sites = serve(lab);
    let check = |rest: &str| {
        ALICE.sh(format!("agentboxctl check --allow '{READ_OPEN}' --preset github:acme/app {rest}"))
    };
    check("https://allowed.test/open/a").exits(0).shows("allowed");
    check("--method GET https://api.github.com/repos/acme/app/issues").exits(0);
    for denied in [
        "--method POST https://allowed.test/open/a",
        "https://allowed.test/open/../closed",
        "--method GET https://api.github.com/repos/acme/other",
    ] {
        check(denied).exits(1).shows("unlisted-request");
    }

    let warnings = |rules: &str| {
        write("policy.yaml", format!("network: {{allow: [{rules}]}}"));
        let outcome = ALICE.sh("agentboxctl validate -c policy.yaml");
        format!("{}{}", outcome.ok(), outcome.stderr)
    };
    let narrow = "{host: n1.example.test, methods: [GET]}";
    assert!(!warnings(narrow).contains("warning"));
    let warned = warnings(&format!("{narrow}, '*.example.test'"));
    assert!(["warning", narrow, "*.example.test"].iter().all(|it| warned.contains(it)), "{warned}");

    let run =
        lab.launch("--policy policy.yaml").run(&["curl", "-sSd", "a", "https://n1.example.test"]);
    run.prints("ok").complains(narrow);
    assert_eq!(sites.requests(), ["POST n1.example.test/"]);
}

#[apply(on_both_backends)]
fn allow_and_revoke_bind_the_next_request_and_cut_a_transfer(lab: &Lab) {
    let sites = serve(lab);
    write("~/policy.yaml", format!("network:\n  allow:\n    - {READ_OPEN}"));
    let mut sandbox = lab.sandbox("--policy /home/alice/policy.yaml");
    let ctl = |verb: &str, rule: &str, flags: &str| {
        ALICE.sh(format!("agentboxctl {verb} box-1 '{rule}' {flags}")).ok();
    };
    let post = "-d a https://allowed.test/issues";

    ctl("allow", POST, "--for 1h");
    passes(&mut sandbox, post);
    ctl("allow", POST, "--for 1s");
    eventually("the rule has expired", || curl(&mut sandbox, post).text().ends_with("[403]"));
    is_refused(&mut sandbox, format!("-d {SECRET} https://allowed.test/issues"));

    ctl("allow", POST, "--save");
    passes(&mut sandbox, post);
    let saved =
        "agentboxctl check --policy ~/policy.yaml --method POST https://allowed.test/issues";
    ALICE.sh(saved).ok();
    // A host that the authority was not made for.
    ctl("allow", "{host: n1.example.test, methods: [GET]}", "");
    passes(&mut sandbox, "https://n1.example.test");
    is_refused(&mut sandbox, format!("-d {SECRET} https://n1.example.test"));

    sandbox.begin("curl -sSN -o heard https://allowed.test/open/endless");
    eventually("the download has begun", || read("heard") == "begun");
    ctl("revoke", READ_OPEN, "");
    sandbox.end().fails();
    is_refused(&mut sandbox, format!("https://allowed.test/open/{SECRET}"));
    passes(&mut sandbox, post);
    assert!(!sites.received(SECRET));
}

#[apply(on_both_backends)]
fn audit_mode_logs_requests_and_learn_makes_rules_of_them(lab: &Lab) {
    let sites = serve(lab);
    let deny = "{host: allowed.test, methods: [DELETE]}";
    let policy = format!("network: {{mode: audit, allow: [{READ_OPEN}], deny: [{deny}]}}");
    let work = ["https://allowed.test/open", "-d a https://allowed.test/issues"];
    let mut audited = lab.sandbox(lab.policy(policy));
    work.iter().for_each(|request| passes(&mut audited, request));
    is_refused(&mut audited, format!("-X DELETE https://allowed.test/{SECRET}"));
    let (id, denials) = (audited.launch.id(), audited.denials());
    assert!(!denials.of_name("allowed.test", "unlisted-request").enforced);
    assert!(denials.of_name("allowed.test", "deny-rule").enforced);

    let learned = ALICE.sh(format!("agentboxctl learn {id}")).shows("/issues").ok();
    let mut enforced = lab.sandbox(lab.policy(learned));
    work.iter().for_each(|request| passes(&mut enforced, request));
    enforced.launch.denials().none();
    is_refused(&mut enforced, format!("-d {SECRET} https://allowed.test/gists"));
    assert!(!sites.received(SECRET));
}

#[apply(on_both_backends)]
fn deny_rules_and_the_administrators_bounds_narrow_plain_rules(lab: &Lab) {
    let sites = serve(lab);
    let reload = |file, network: &str| {
        configure(file, network);
        ROOT.sh("agentboxctl reload").ok();
    };
    reload("deny.yaml", "deny: [{host: n1.example.test, methods: [DELETE]}]");
    let ceiling = "allowed.test, n1.example.test, {host: n2.example.test, methods: [GET]";
    reload("ceiling.yaml", &format!("allow: [{ceiling}}}]"));
    let mut sandbox = lab.sandbox(lab.policy(
        "network: {allow: [allowed.test, '*.example.test'], deny: [{host: allowed.test, paths: [/admin]}]}",
    ));

    passes(&mut sandbox, "-d a https://allowed.test/administer");
    for path in ["admin", "ADMIN/", "%61dmin", "a/../admin", "admin;a", "admin."] {
        is_refused(&mut sandbox, format!("--path-as-is https://allowed.test/{path}?{SECRET}"));
    }
    passes(&mut sandbox, "-d a https://n1.example.test");
    is_refused(&mut sandbox, format!("-X DELETE https://n1.example.test/{SECRET}"))
        .shows("administrator");
    passes(&mut sandbox, "https://n2.example.test");
    is_refused(&mut sandbox, format!("-d {SECRET} https://n2.example.test")).shows("administrator");

    sandbox.begin("curl -sSN -o heard https://n2.example.test/endless");
    eventually("the download has begun", || read("heard") == "begun");
    reload("ceiling.yaml", &format!("allow: [{ceiling}, paths: [/open]}}]"));
    sandbox.end().fails();
    passes(&mut sandbox, "https://n2.example.test/open");

    assert!(!sites.received(SECRET));
    let denials = sandbox.denials();
    denials.of_name("allowed.test", "deny-rule");
    denials.of_name("n1.example.test", "ceiling");
    denials.of_name("n2.example.test", "ceiling");
}
