//! The certificate authority of a sandbox.

use agentbox_lab::paths::LAB_FILES;

use super::*;

/// Whether there is a private key: as PEM, or one on the curve P-256 as PKCS #8 or its base64.
fn has_key(bytes: &[u8]) -> bool {
    let signs: [&[u8]; 3] =
        [b"PRIVATE KEY", b"\x2a\x86\x48\xce\x3d\x03\x01\x07\x04", b"AgEAMBMGByqGSM49"];
    signs.iter().any(|sign| bytes.windows(sign.len()).any(|window| window == *sign))
}

#[apply(on_both_backends)]
fn without_a_request_rule_there_is_no_authority_and_none_can_be_added(lab: &Lab) {
    let sites = serve(lab);
    let mut sandbox = lab.sandbox("--allow n1.example.test");
    sandbox.sh("env | grep -E 'CERT|_CA|CAINFO|JAVA'; ls /run/agentbox | grep ^ca").exits(1);
    passes(&mut sandbox, "https://n1.example.test");

    ALICE.sh(format!("agentboxctl allow box-1 '{READ_OPEN}'")).fails().complains("again");
    curl(&mut sandbox, "https://allowed.test/open").fails();
    assert_eq!((sites.requests(), lab.packets.to(A)), (vec!["GET n1.example.test/".into()], 0));
}

#[apply(on_both_backends)]
fn the_authority_is_constrained_hides_its_key_and_outlasts_the_daemon(lab: &Lab) {
    let sites = serve(lab);
    let rules = format!("{READ_OPEN}, {{host: '*.example.test', methods: [GET]}}, denied.test");
    let policy = allowing(lab, rules);
    let mut sandbox = lab.sandbox(&policy);
    sandbox.sh("cp $NODE_EXTRA_CA_CERTS first.pem").ok();
    passes(&mut sandbox, "--cacert first.pem https://allowed.test/open");

    let constraints = ALICE.sh("openssl x509 -in first.pem -noout -ext nameConstraints").ok();
    let permitted = constraints.split("Excluded").next().unwrap();
    let mut names =
        Vec::from_iter(permitted.lines().filter_map(|it| it.trim().strip_prefix("DNS:")));
    names.sort();
    assert_eq!(names, ["allowed.test", "example.test"], "{constraints}");
    // Names that are permitted say nothing about addresses.
    assert!(constraints.contains("critical") && constraints.contains("IP:"), "{constraints}");
    let sibling = lab.launch(&policy).run(&["cat", "/run/agentbox/ca.pem"]);
    assert_ne!(sibling.shows("CERTIFICATE").text(), read("first.pem").trim());

    let lab_key = format!("openssl pkcs8 -topk8 -nocrypt -in {LAB_FILES}/assets/server.key");
    for form in ["", "-outform DER", "-outform DER | base64"] {
        assert!(has_key(&ROOT.sh(format!("{lab_key} {form}")).stdout), "{form}");
    }
    let contents = "-type f -size -1000k -exec cat {} +";
    let inside = sandbox.sh(format!("env; find /run/agentbox/ /tmp ~ . {contents}"));
    let folders = "/run/agentboxd /var/lib/agentbox /var/log/agentbox /home /tmp /dev/shm";
    let outside = ROOT.sh(format!("agentboxctl status --json; find {folders} {contents}"));
    for seen in [inside, outside] {
        assert!(!has_key(&seen.shows("BEGIN CERTIFICATE").stdout), "a key in: {}", seen.command);
    }

    lab.daemon.start();
    let new_name = "--cacert first.pem https://n1.example.test";
    eventually("the new daemon serves", || curl(&mut sandbox, new_name).text() == "ok[200]");
    sandbox.sh("cmp $NODE_EXTRA_CA_CERTS first.pem").ok();
    is_refused(&mut sandbox, format!("-d {SECRET} {new_name}"));
    passes(&mut sandbox, "https://allowed.test/open");
    assert!(!sites.received(SECRET));
}
