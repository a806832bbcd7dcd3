//! Keys that the broker adds to requests on inspected connections.

use agentbox_lab::files::trusted_agentfile;

use super::*;

const KEY: &str = "sk-made-up-4f1c9a7e";

/// Answers with the authorization that it got.
fn echo_key(lab: &Lab) -> Sites {
    Sites::start(&lab.web, |call, stream| {
        let key = call.header("authorization");
        reply(stream, &format!("200 OK\nX-Echo: {key}"), format!("<{key}>"))
    })
}

/// The `Authorization` of the latest request.
fn last_key(sites: &Sites) -> String {
    sites.calls().pop().expect("a request has arrived").header("authorization")
}

#[apply(on_both_backends)]
fn the_key_goes_only_over_tls_to_its_host_and_no_other_key_does(lab: &Lab) {
    let sites = echo_key(lab);
    trusted_agentfile(
        "network: {allow: [allowed.test, {host: n1.example.test, methods: [GET]}]}\n\
         credentials:
          - service: tracker
            hosts: [allowed.test, denied.test]
            header: 'Authorization: Bearer {key}'
            variables: {TOKEN: '{key}'}
            from: {env: TRACKER_KEY}",
    );
    let launch = lab.launch("");
    let mut shell = Shell::start(launch.command(&["sh"]).env("TRACKER_KEY", KEY));
    let stand_in = "-H \"Authorization: Bearer $TOKEN\"";

    for flags in [stand_in, "--http1.1", "-b session=a-strangers"] {
        let answer = curl(&mut shell, format!("-i {flags} https://allowed.test"));
        answer.shows(format!("<Bearer {}>[200]", "*".repeat(KEY.len())));
        assert!(!answer.text().contains(KEY), "{answer}");
        assert_eq!(last_key(&sites), format!("Bearer {KEY}"));
    }
    for theirs in [
        "-H 'Authorization: Bearer a-strangers' https://allowed.test",
        "-u user:password https://allowed.test/a-strangers",
        "-H 'X-Api-Key: a-strangers' https://allowed.test",
        "https://allowed.test/?access_token=a-strangers",
        "-H 'Authorization: Bearer a-strangers' http://allowed.test",
    ] {
        is_refused(&mut shell, theirs);
    }
    assert!(sites.calls().len() == 3 && !sites.received("a-strangers"), "{:#?}", sites.calls());

    curl(&mut shell, "http://allowed.test").prints("<>[200]");
    curl(&mut shell, format!("{stand_in} http://allowed.test")).ok();
    curl(&mut shell, format!("{stand_in} https://n1.example.test")).shows("[200]");
    // A credential allows nothing.
    curl(&mut shell, "https://denied.test").fails();
    assert_eq!(lab.packets.to(B), 0);
    assert!(!format!("{:?}", &sites.calls()[3..]).contains(KEY), "{:#?}", sites.calls());
    assert!(!shell.sh("env; cat /run/agentbox/*").shows("TOKEN=").text().contains(KEY));
    shell.finish();
    launch.denials().of_name("allowed.test", "credential");
}

#[apply(on_both_backends)]
fn the_mappings_of_agent_sandbox_keep_their_meaning_and_their_secrets(lab: &Lab) {
    let sites = echo_key(lab);
    write("~/secrets/token", KEY);
    let launch = lab.launch(lab.policy(
        "domains:
          - '*.example.test'
          - host: n1.example.test
            rules: [{methods: [get], path: {exact: /one}, query: {exact: {ref: main}}}]
          - allowed.test
          - host: allowed.test
            merge_mode: replace
            rules: [{schemes: [https], methods: [GET], path: {prefix: /v1}}]
            transform:
              request: {headers: {Authorization: {secret: token, transform: {type: bearer}}}}
          - host: n2.example.test
            rules: [{methods: [POST]}]
            transform:
              request:
                on_existing_header: replace
                headers: {Authorization: {secret: token, transform: {type: basic, username: x-access-token}}}",
    ));
    let mut shell =
        Shell::start(launch.command(&["sh"]).env("AGENTBOX_SECRET_DIR", "/home/alice/secrets"));
    let basic = "Basic eC1hY2Nlc3MtdG9rZW46c2stbWFkZS11cC00ZjFjOWE3ZQ==";

    for (request, key) in [
        ("https://allowed.test/v10/models", &*format!("Bearer {KEY}")),
        ("-d a -H 'Authorization: made-up' https://n2.example.test", basic),
        ("https://n1.example.test/one?ref=m%61in", ""),
        ("-d a https://n3.example.test/anything", ""),
    ] {
        let answer = curl(&mut shell, request).shows("[200]").text();
        assert_eq!(last_key(&sites), key);
        assert!(key.is_empty() || !answer.contains(key), "{answer}");
    }
    for request in [
        "https://allowed.test/V1/models",
        "-d a https://allowed.test/v1/models",
        "-H 'Authorization: made-up' https://allowed.test/v1/models",
        "https://n1.example.test/one/more?ref=main",
        "'https://n1.example.test/one?ref=main&more'",
        "https://n2.example.test",
    ] {
        is_refused(&mut shell, request);
    }
    curl(&mut shell, "-f http://allowed.test/v1/models").fails();
    assert_eq!(sites.calls().len(), 4, "{:#?}", sites.requests());
}
