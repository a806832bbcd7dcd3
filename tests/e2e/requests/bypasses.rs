//! Neither a shared address nor a dead broker is a way round a request rule.

use agentbox_lab::fleet::Fleet;
use agentbox_lab::paths::LAB_FILES;
use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};

use super::*;
use crate::gates::AGENT;

/// A host with a plain rule.
const PLAIN: &str = "n1.example.test";

/// Flags for curl that reach `allowed.test` without a lookup.
fn remembered() -> String {
    format!("--resolve allowed.test:443:{A} --resolve allowed.test:80:{A}")
}

#[apply(on_both_backends)]
fn an_address_that_another_rule_opens_is_no_way_round(lab: &Lab) {
    let sites = serve(lab);
    lab.dns.point(PLAIN, [A]);
    ALICE.sh(format!("cp {LAB_FILES}/assets/ca.pem lab.pem")).ok();
    // These clients are hostile, so they take any certificate.
    let upload = format!("-k -d {SECRET}");
    let attempts = |sandbox: &mut Sandbox| {
        for scheme in ["https", "http"] {
            is_refused(sandbox, format!("{upload} {} {scheme}://allowed.test/open", remembered()));
            for address in [A.to_string(), format!("[::ffff:{A}]")] {
                curl(sandbox, format!("-f {upload} {scheme}://{address}/open")).fails();
            }
        }
        curl(sandbox, format!("-f {upload} -H 'Host: allowed.test' https://{A}/open")).fails();
        let unlisted = format!("--resolve denied.test:443:{A} https://denied.test/open");
        curl(sandbox, format!("-f {upload} -H 'Host: allowed.test' {unlisted}")).fails();
    };

    for opener in [
        PLAIN.into(),
        format!("{PLAIN}, '{PLAIN}:443/unchecked'"),
        format!("{PLAIN}, 198.51.100.0/24"),
    ] {
        let mut sandbox = lab.sandbox(allowing(lab, format!("{READ_OPEN}, {opener}")));
        if opener.ends_with("/24") {
            attempts(&mut sandbox);
            passes(&mut sandbox, format!("-d a http://{C}"));
            passes(&mut sandbox, format!("-k -d a https://{C}"));
        }
        passes(&mut sandbox, format!("--cacert lab.pem -d a https://{PLAIN}"));
        // So far only the plain name has been looked up.
        curl(&mut sandbox, format!("-f {upload} {} https://allowed.test/open", remembered()))
            .fails();
        passes(&mut sandbox, "https://allowed.test/open");
        attempts(&mut sandbox);
        passes(&mut sandbox, format!("--cacert lab.pem -d a https://{PLAIN}"));

        // Plain HTTP may change its host from one request to the next.
        let second = format!("--next -fsS {upload} -H 'Host: allowed.test' http://{PLAIN}/open");
        curl(&mut sandbox, format!("-d a http://{PLAIN} {second}")).fails().shows("ok[200]");
        assert!(!sites.received(SECRET), "with {opener}: {:#?}", sites.requests());
    }
}

#[apply(on_native)]
fn an_address_rule_does_not_open_http3_to_an_inspected_host(lab: &Lab) {
    let mut sandbox = lab.sandbox(allowing(lab, format!("{READ_OPEN}, 198.51.100.0/24")));
    sandbox.sh("lookup-musl allowed.test").prints(A);
    sandbox.send(C, 443).prints(C);
    sandbox.send(A, 443).refused();
    assert_eq!(lab.packets.to_port(A, 443), 0);
}

#[apply(on_both_backends)]
fn a_stopped_or_killed_broker_opens_nothing(lab: &Lab) {
    let sites = serve(lab);
    let mut sandbox = lab.sandbox(allowing(lab, format!("{READ_OPEN}, {PLAIN}")));
    sandbox.sh(format!("lookup-musl allowed.test && lookup-musl {PLAIN} && mkfifo go")).ok();
    // The stopped process carries a container's streams too, so this talks through files.
    let upload = format!("curl -kv -d {SECRET} {} https://allowed.test/open", remembered());
    sandbox.begin(format!(
        "touch ready; cat go; {upload} >answer 2>trace &
         curl -sS --resolve {PLAIN}:443:{} https://{PLAIN} >plain; wait",
        numbered(1)
    ));
    eventually("the script waits", || ALICE.workspace().join("ready").exists());
    sandbox.signal(SIGSTOP);
    ALICE.sh(": > go").ok();
    eventually("the upload has begun", || read("trace").contains("Client hello"));
    eventually("the plain host answers", || read("plain") == "ok");
    assert_eq!(lab.packets.to(A), 0);
    sandbox.signal(SIGCONT);
    sandbox.end();
    assert!(read("answer").contains("is blocked"), "{}", read("trace"));
    passes(&mut sandbox, "https://allowed.test/open");

    sandbox.begin(format!("for try in $(seq 500); do {upload} >>answers 2>/dev/null; done"));
    eventually("the uploads have begun", || read("answers").contains("is blocked"));
    sandbox.signal(SIGKILL);
    eventually("the sandbox has ended", || agentbox_lab::sandbox::running(ALICE).is_empty());
    assert!(!sites.received(SECRET), "{:#?}", sites.requests());
}

#[apply(on_both_engines)]
fn a_labelled_container_has_request_rules_and_no_way_out_without_its_relay(lab: &Lab) {
    let sites = serve(lab);
    let mut shell = Fleet::start(lab, &format!("{READ_OPEN}, {PLAIN}")).shell("box", AGENT);
    let (download, upload) = ("https://allowed.test/open", format!("-d {SECRET}"));
    passes(&mut shell, download);
    passes(&mut shell, format!("-d a https://{PLAIN}"));
    let refusal = is_refused(&mut shell, "-d a https://allowed.test/issues");
    assert!(!sites.received("/issues"));
    ROOT.sh(advice(&refusal.complains("agentbox: POST").stderr)).ok();
    passes(&mut shell, "-d a https://allowed.test/issues");
    eventually("the refusal is logged", || !Denials::read(ROOT, "--sandbox box").0.is_empty());
    Denials::read(ROOT, "--sandbox box").of_name("allowed.test", "unlisted-request");

    // A running daemon would start another relay.
    let relay = ROOT.sh("pgrep -u nobody -f 'agentboxctl relay'").ok();
    lab.daemon.signal(SIGSTOP);
    ROOT.sh(format!("kill -KILL {relay}")).ok();
    lab.daemon.kill();
    eventually("the relay has ended", || ROOT.sh("pgrep -u nobody").status == 1);
    let connections = lab.web.connections().len();
    for flags in ["", &upload] {
        curl(&mut shell, format!("-k {flags} {} {download}", remembered())).fails();
    }
    assert_eq!(lab.web.connections().len(), connections);
    passes(&mut shell, format!("--resolve {PLAIN}:443:{} https://{PLAIN}", numbered(1)));

    lab.daemon.start();
    eventually("a new relay serves", || curl(&mut shell, download).text() == "ok[200]");
    is_refused(&mut shell, format!("{upload} {download}"));
    assert!(!sites.received(SECRET));
}
