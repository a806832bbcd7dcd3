//! Allowing one site on an address does not allow the others there.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::TcpListener;

use agentbox_lab::hello::{client_hello, extension, server_name};
use agentbox_lab::prelude::*;
use agentbox_lab::process::Outcome;
use agentbox_lab::world;

/// A sandbox that has looked up `allowed.test`, whose address `denied.test` shares.
fn on_shared_address(lab: &Lab, flags: &str) -> Sandbox {
    lab.dns.point("denied.test", [A]);
    let mut sandbox = lab.sandbox(flags);
    sandbox.sh("lookup-musl allowed.test").ok();
    sandbox
}

fn speak(sandbox: &mut Sandbox, how: &str, port: u16, piece: usize, bytes: &[u8]) -> Outcome {
    fs::write(ALICE.workspace().join("speech"), bytes).unwrap();
    sandbox.sh(format!("speak {how} {A} {port} {piece} <speech"))
}

#[apply(on_both_backends)]
fn an_unlisted_site_on_a_listed_address_is_denied_and_the_caller_told(lab: &Lab) {
    let mut sandbox = on_shared_address(lab, "--allow allowed.test --allow n1.example.test");
    for (scheme, port) in [("https", 443), ("http", 80)] {
        let mut curl =
            |name| sandbox.sh(format!("curl -sS --resolve {name}:{port}:{A} {scheme}://{name}"));
        curl("allowed.test").prints(A);
        curl("denied.test").fails().complains("agentboxctl allow box-1 denied.test");
        curl("allowed.test.example.test").fails();
        curl("n1.example.test").fails().complains("did not resolve to");
        sandbox
            .sh(format!("curl -ksS {scheme}://{A}"))
            .fails()
            .complains("did not name its server");
    }
    assert!(lab.web.received(b"allowed.test"));
    assert!(!lab.web.received(b"denied.test") && !lab.web.received(b"example.test"));
    let denials = sandbox.denials();
    assert_eq!(denials.of_name("denied.test", "unlisted-name").kind, "name");
    denials.of_name("n1.example.test", "unresolved-name");
    denials.of_name("allowed.test", "unreadable-name");
}

#[apply(on_native)]
fn a_hello_is_read_however_it_is_cut_or_sent(lab: &Lab) {
    world::enter(|| fs::write("/proc/sys/net/ipv4/tcp_fastopen", "1538")).unwrap();
    let mut sandbox = on_shared_address(lab, "--allow allowed.test");
    let hello = |name, padding, record| {
        client_hello(&[extension(21, &vec![0; padding]), server_name(&[name])], record)
    };
    for (how, piece, padding, record) in [
        ("write", 60_000, 40_000, 16_384),
        ("write", 1, 10, 16_384),
        ("write", 100, 3000, 1),
        ("fast-open", 1000, 10, 16_384),
        ("fast-open", 50, 300, 7),
    ] {
        speak(&mut sandbox, how, 443, piece, &hello("denied.test", padding, record)).refused();
        // The lab's server answers so poor a hello with an alert, once it has all of it.
        let reply = speak(&mut sandbox, how, 443, piece, &hello("ALLOWED.test.", padding, record));
        assert_eq!(reply.exits(0).stdout.first(), Some(&0x15), "{how} {piece}");
    }
    assert!(!lab.web.received(b"denied.test"));
}

#[apply(on_native)]
fn a_hello_that_is_sent_again_passes_and_a_denied_one_never_does_with_the_daemon_dead(lab: &Lab) {
    let mut sandbox = on_shared_address(lab, "--allow allowed.test");
    lab.daemon.kill();
    ROOT.sh(
        "ip netns exec world nft 'table inet lossy { chain input { type filter hook input priority 0
            tcp dport 443 meta length gt 200 numgen inc mod 1000 lt 2 counter drop; }; }'",
    )
    .ok();
    let mut curl = |name, seconds| {
        sandbox.sh(format!("curl -sS -m {seconds} --resolve {name}:443:{A} https://{name}"))
    };
    curl("allowed.test", 30).prints(A);
    ROOT.sh("ip netns exec world nft list table inet lossy").shows("packets 2");
    curl("denied.test", 2).fails();
    assert!(!lab.web.received(b"denied.test"));
}

#[apply(on_native)]
fn on_the_web_ports_only_one_plain_name_in_the_expected_protocol_passes(lab: &Lab) {
    let mut sandbox = on_shared_address(lab, "--allow allowed.test");
    let (good, marker) = (server_name(&["allowed.test"]), extension(21, b"smuggled"));
    let hello =
        |names: &[Vec<u8>]| client_hello(&[names, std::slice::from_ref(&marker)].concat(), 16_384);
    let request = |head: &str| format!("{head}\r\nX: smuggled\r\n\r\n").into_bytes();
    let plain = request("GET / HTTP/1.1\r\nHost: allowed.test");
    let mut attempts = vec![
        ("write", 443, hello(&[])),
        ("write", 443, hello(&[good.clone(), good.clone()])),
        ("write", 443, hello(&[server_name(&["allowed.test", "denied.test"])])),
        ("write", 443, hello(&[server_name(&["allowed.test\0.denied.test"])])),
        ("splice", 443, hello(std::slice::from_ref(&good))),
        ("write", 443, plain.clone()),
        ("write", 80, hello(&[good])),
        ("urgent", 80, plain.clone()),
    ];
    for head in [
        "GET / HTTP/1.1",
        "GET /\r\nHost: allowed.test",
        "GET http://denied.test/ HTTP/1.1\r\nHost: allowed.test",
        "GET / HTTP/1.1\r\nHost: allowed.test\r\nhOST: denied.test",
        "GET / HTTP/1.1\r\nHost : denied.test\r\nHost: allowed.test",
        "GET / HTTP/1.1\r\nHost: allowed.test\r\n .denied.test",
        "GET / HTTP/1.1\r\nA: b\rHost: denied.test\r\nHost: allowed.test",
        "GET / HTTP/1.1\r\nHost: allowed.test:80@denied.test",
        "PRI * HTTP/2.0\r\nHost: allowed.test",
    ] {
        attempts.push(("write", 80, request(head)));
    }
    for (how, port, bytes) in attempts {
        speak(&mut sandbox, how, port, 9000, &bytes).refused().complains("did not name its server");
    }
    assert!(!lab.web.received(b"smuggled"));

    let unusual = request("OPTIONS * HTTP/1.0\nAccept: */*\r\nhost:\tAllowed.Test.:80 ");
    for (piece, bytes) in [(9000, &plain), (1, &unusual)] {
        speak(&mut sandbox, "write", 80, piece, bytes).shows("200 OK");
    }
    assert!(lab.web.received(b"smuggled"));
}

#[apply(on_native)]
fn on_other_ports_tls_is_checked_and_a_mismatch_resets_both_ends(lab: &Lab) {
    let listener = world::enter(|| TcpListener::bind((A, 7000))).unwrap();
    let mut sandbox = on_shared_address(lab, "--allow allowed.test:*");
    speak(&mut sandbox, "write", 8080, 9000, b"\x16not TLS\r\n\r\n").shows("200 OK");
    let hello = client_hello(&[server_name(&["denied.test"])], 16_384);
    speak(&mut sandbox, "write", 7000, 9000, &hello)
        .refused()
        .complains("allow box-1 denied.test:7000");
    assert_eq!(
        listener.accept().unwrap().0.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

#[apply(on_native)]
fn on_other_ports_only_a_first_byte_that_cannot_change_ends_the_check(lab: &Lab) {
    world::enter(|| fs::write("/proc/sys/net/ipv4/tcp_fastopen", "1538")).unwrap();
    let mut sandbox = on_shared_address(lab, "--allow allowed.test:8080");
    let hello = client_hello(&[server_name(&["denied.test"])], 16_384);
    for how in ["write", "fast-open"] {
        speak(&mut sandbox, how, 8080, 9000, b"GET / HTTP/1.0\r\n\r\n").shows("200 OK");
        speak(&mut sandbox, how, 8080, 9000, &hello).refused();
    }
    for how in ["splice", "urgent"] {
        speak(&mut sandbox, how, 8080, 9000, b"GET /smuggled HTTP/1.0\r\n\r\n").refused();
    }
    assert!(!lab.web.received(b"denied.test") && !lab.web.received(b"smuggled"));
}

#[apply(on_native)]
fn a_socket_that_connects_again_is_read_again(lab: &Lab) {
    // A connect to the family AF_UNSPEC disconnects.
    let script = format!(
        "import ctypes, socket, sys
client = socket.socket()
for hello in sys.argv[1:]:
    client.connect(('{A}', 443))
    client.send(open(hello, 'rb').read())
    print(hello, client.recv(1).hex())
    assert ctypes.CDLL(None).connect(client.fileno(), bytes(16), 16) == 0"
    );
    fs::write(ALICE.workspace().join("again.py"), script).unwrap();
    for name in ["allowed.test", "denied.test"] {
        let hello = client_hello(&[server_name(&[name])], 16_384);
        fs::write(ALICE.workspace().join(name), hello).unwrap();
    }
    let mut sandbox = on_shared_address(lab, "--allow allowed.test");
    let outcome = sandbox.sh("python3 again.py allowed.test allowed.test denied.test");
    assert_eq!(outcome.fails().text().matches("allowed.test 15").count(), 2);
    assert!(!lab.web.received(b"denied.test"));
}

#[apply(on_both_backends)]
fn a_rule_can_opt_out_and_address_rules_are_not_checked(lab: &Lab) {
    let mut sandbox = on_shared_address(lab, &format!("--allow allowed.test --allow {C}"));
    sandbox.sh(format!("curl -sS --resolve denied.test:443:{C} https://denied.test")).prints(C);
    let outcome = sandbox.sh(format!("curl -sS http://{A}"));
    let command = outcome.fails().stderr.lines().find_map(|line| line.split_once("to run: "));
    ALICE.sh(command.unwrap().1).ok();
    sandbox.sh(format!("curl -sS http://{A}")).prints(A);
    sandbox.sh(format!("curl -ksS https://{A}")).fails();
    sandbox.send(A, 443).refused();
    assert_eq!(lab.udp.received(), []);
}

#[apply(on_native)]
fn a_name_counts_only_on_its_own_ports_and_only_while_it_is_allowed(lab: &Lab) {
    let mut sandbox = on_shared_address(lab, "--allow allowed.test --allow denied.test:22");
    sandbox.fetch("denied.test", 22).prints(A);
    sandbox.fetch("denied.test", 80).refused().complains("not this port");
    ALICE.sh("agentboxctl allow box-1 denied.test").ok();
    sandbox.fetch("denied.test", 80).prints(A);

    sandbox.begin("(printf 'GET / HTTP/1.0\\r\\nHost: denied.test\\r\\nX: early\\r\\n'; until [ -e revoked ]; do sleep 0.01; done
         printf 'X: late\\r\\n\\r\\n') | busybox nc denied.test 80");
    eventually("the request has begun", || lab.web.received(b"X: early"));
    ALICE.sh("agentboxctl revoke box-1 denied.test; touch revoked").ok();
    assert_eq!(sandbox.end().text(), "");
    assert!(!lab.web.received(b"X: late"));
    sandbox.fetch("allowed.test", 80).prints(A);
}

#[apply(on_native)]
fn real_clients_reach_an_allowed_site_over_tls(lab: &Lab) {
    let java = "class Fetch { public static void main(String[] url) throws Exception {
        java.net.URI.create(url[0]).toURL().openStream().transferTo(System.out); } }";
    fs::write(ALICE.workspace().join("Fetch.java"), java).unwrap();
    let (url, authority) = ("https://allowed.test", "/etc/ssl/certs/ca-certificates.crt");
    let mut sandbox = lab.sandbox("--allow allowed.test");
    for client in [
        format!("NODE_EXTRA_CA_CERTS={authority} node -e 'fetch(\"{url}\").then(r => r.text()).then(console.log)'"),
        format!("SSL_CERT_FILE={authority} python3 -c 'import urllib.request as r; print(r.urlopen(\"{url}\").read())'"),
        "fetch-go allowed.test tls".into(),
        format!(
            "keytool -importcert -noprompt -file {authority} -keystore trust -storepass secret &&
             java -Djavax.net.ssl.trustStore=trust -Djavax.net.ssl.trustStorePassword=secret Fetch.java {url}"
        ),
        // Its hello is post-quantum, shuffled, and has the dummy extension of Encrypted Client Hello.
        format!(
            "/usr/lib/chromium/chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
             --ignore-certificate-errors --user-data-dir=/tmp/browser --dump-dom {url}"
        ),
    ] {
        sandbox.sh(client).shows(A);
    }
    assert!(sandbox.denials().0.iter().all(|denial| denial.kind != "name"));
}
