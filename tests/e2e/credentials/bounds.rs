//! The administrator's bounds, and the daemon's absence.

use agentbox_lab::files::configure;

use super::*;

fn reload(file: &str, network: &str) {
    configure(file, network);
    ROOT.sh("agentboxctl reload").ok();
}

#[apply(on_native)]
fn deny_rules_and_the_ceiling_bind_the_broker_and_its_open_connections(lab: &Lab) {
    let api = Api::start(|call, stream| match &*call.target {
        "/endless" => write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nbegun"),
        _ => reply(stream, "200 OK", "ok"),
    });
    describe("");
    let (mut shell, launch) = start(lab, "");
    reload("deny.yaml", "{deny: allowed.test}");
    ask(&mut shell, "/", "").shows("[403]").shows("administrator");
    assert!(lab.dns.names().is_empty());
    reload("deny.yaml", "{}");
    for (file, closed, open) in [
        ("deny.yaml", format!("{{deny: {A}}}"), format!("{{deny: {B}}}")),
        ("ceiling.yaml", "{allow: allowed.test}".into(), "{allow: 'allowed.test:8443'}".into()),
    ] {
        ask(&mut shell, "/", "").prints("ok[200]");
        reload(file, &closed);
        ask(&mut shell, "/", "").shows("[403]").shows("administrator");
        reload(file, &open);
    }
    assert_eq!(api.calls().len(), 2);
    assert_eq!(launch.denials().of_name("allowed.test", "ceiling").kind, "request");

    shell.begin(curl("/endless", "-No heard"));
    hear("begun");
    reload("ceiling.yaml", "{}");
    shell.end().fails();
}

#[apply(on_native)]
fn without_the_daemon_the_last_verdict_stands_and_a_first_one_fails_closed(lab: &Lab) {
    let api = plain_api();
    describe("methods: GET");
    let ((mut used, launch), (mut unused, _)) = (start(lab, ""), start(lab, ""));
    ask(&mut used, "/", "").prints("ok[200]");
    lab.daemon.kill();
    ask(&mut used, "/", "").prints("ok[200]");
    ask(&mut used, "/", "-X PUT").shows("[403]");
    ask(&mut unused, "/", "").shows("[502]").shows("agentboxd");
    assert_eq!(api.calls().len(), 2);

    lab.daemon.start();
    eventually("the new daemon approves", || ask(&mut unused, "/", "").text() == "ok[200]");
    eventually("the refusal is logged", || !launch.denials().0.is_empty());
    launch.denials().of_name("allowed.test", "credential");
}
