//! Verdicts on destinations and DNS answers, case by case.

use agentbox_policies::{Mode, Moment, Policy, Ports, Reason, Reason::*};

const NOW: Moment = Moment(100);

fn policy(allow: &[&str], deny: &[&str]) -> Policy {
    let allow = allow.iter().map(|rule| (rule.parse().unwrap(), Moment::NEVER));
    Policy::new(allow, deny.iter().map(|rule| rule.parse().unwrap()), Mode::Enforce)
}

#[track_caller]
fn assert_verdicts(policy: &Policy, verdicts: &[(&str, Result<&str, Reason>)]) {
    for (destination, expected) in verdicts {
        let verdict = policy.decide(&destination.parse().unwrap(), NOW);
        let verdict = verdict.map(|rule| rule.to_string()).map_err(|refusal| refusal.reason);
        assert_eq!(verdict, expected.map(String::from), "{destination}");
    }
}

fn show(ports: &Ports) -> String {
    Vec::from_iter(ports.spans().iter().map(|span| format!("{}/{}", span.ports, span.protocol)))
        .join(" ")
}

fn admit(policy: &Policy, chain: &[&str], address: &str) -> Result<String, Reason> {
    let chain = Vec::from_iter(chain.iter().map(|name| name.parse().unwrap()));
    let ports = policy.admit(&chain, address.parse().unwrap(), false, NOW);
    ports.map(|ports| show(&ports)).map_err(|refusal| refusal.reason)
}

#[test]
fn no_rules_allow_nothing() {
    assert_verdicts(
        &policy(&[], &[]),
        &[
            ("a.test", Err(UnlistedName)),
            ("192.0.2.1:80", Err(BareAddress)),
            ("host:80", Err(HostPort)),
        ],
    );
}

#[test]
fn names_match_by_label_and_open_the_web_ports() {
    assert_verdicts(
        &policy(&["api.a.test", "*.b.test", "x.b.test:443"], &[]),
        &[
            ("API.A.test.:443", Ok("api.a.test")),
            ("api.a.test:80", Ok("api.a.test")),
            ("api.a.test:22", Err(UnlistedPort)),
            ("api.a.test:443/udp", Err(UnlistedPort)),
            ("x.api.a.test", Err(UnlistedName)),
            ("b.test", Ok("*.b.test")),
            ("x.y.b.test", Ok("*.b.test")),
            ("x.b.test:443", Ok("x.b.test:443")),
            ("notb.test", Err(UnlistedName)),
            ("b.test.c.test", Err(UnlistedName)),
        ],
    );
}

#[test]
fn a_name_may_be_looked_up_while_a_port_is_left() {
    let deny = ["all.a.test", "web.a.test:1-1000", "tls.a.test:443", "b.test", "c.test:22"];
    assert_verdicts(
        &policy(&["*.a.test", "all.a.test:53/udp"], &deny),
        &[
            ("all.a.test", Err(DenyRule)),
            ("web.a.test", Err(DenyRule)),
            ("tls.a.test", Ok("*.a.test")),
            ("tls.a.test:443", Err(DenyRule)),
            ("b.test", Err(DenyRule)),
            ("c.test", Err(UnlistedName)),
        ],
    );
}

#[test]
fn ranges_keep_to_their_family_and_never_open_loopback() {
    assert_verdicts(
        &policy(&["::/0"], &[]),
        &[
            ("[::2]:1/udp", Ok("::/0")),
            ("[::ffff:192.0.2.1]:1", Err(BareAddress)),
            ("[::1]:1", Err(HostPort)),
        ],
    );
    assert_verdicts(
        &policy(&["0.0.0.0/0:*", "host:8080"], &[]),
        &[
            ("[::ffff:192.0.2.1]:1", Ok("0.0.0.0/0:*")),
            ("192.0.2.1:1/udp", Err(UnlistedPort)),
            ("127.0.0.1:8080", Ok("host:8080")),
            ("127.0.0.1:8081", Err(HostPort)),
            ("0.0.0.0:8081", Err(HostPort)),
        ],
    );
}

#[test]
fn a_refusal_names_its_rule() {
    let policy = policy(&["a.test", "b.test:22"], &["*.c.test"]);
    let why = |text: &str| policy.decide(&text.parse().unwrap(), NOW).unwrap_err().to_string();
    assert_eq!(why("a.test:22"), "no rule allows this port (a.test opens TCP 80 and 443 only)");
    assert_eq!(why("b.test:23"), "no rule allows this port (the nearest rule is b.test:22)");
    assert_eq!(why("x.c.test"), "the deny rule *.c.test matches");
}

#[test]
fn an_alias_gets_the_first_names_ports_less_every_denial() {
    let policy = policy(&["a.test", "cdn.test:22"], &["cdn.test:80", "ads.test", "192.0.2.9"]);
    assert_eq!(admit(&policy, &["a.test"], "192.0.2.1"), Ok("80/tcp 443/tcp".into()));
    assert_eq!(admit(&policy, &["a.test", "cdn.test"], "192.0.2.1"), Ok("443/tcp".into()));
    assert_eq!(admit(&policy, &["a.test", "ads.test", "b.test"], "192.0.2.1"), Err(DenyRule));
    assert_eq!(admit(&policy, &["a.test"], "::ffff:192.0.2.9"), Err(DenyRule));
    assert_eq!(admit(&policy, &["b.test", "a.test"], "192.0.2.1"), Err(UnlistedName));
    assert_eq!(admit(&policy, &[], "192.0.2.1"), Err(UnlistedName));
}

#[test]
fn only_an_exact_name_opens_a_private_address() {
    let policy = policy(&["*.a.test", "db.a.test:5432", "10.9.0.0/16:443"], &[]);
    for address in [
        "10.0.0.1",
        "172.31.0.1",
        "192.168.0.1",
        "100.64.0.1",
        "fd12::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::1",
    ] {
        assert_eq!(admit(&policy, &["x.a.test"], address), Err(PrivateAddress), "{address}");
        assert_eq!(admit(&policy, &["db.a.test"], address), Ok("5432/tcp".into()));
    }
    for address in ["172.32.0.1", "198.18.0.1", "2001:db8::1", "64:ff9b::c000:201"] {
        assert_eq!(admit(&policy, &["x.a.test"], address), Ok("80/tcp 443/tcp".into()));
    }
    assert_eq!(admit(&policy, &["x.a.test"], "10.9.0.1"), Ok(String::new()));
}

#[test]
fn no_answer_opens_a_local_address() {
    let strict = policy(&["a.test", "host:*"], &[]);
    for address in [
        "127.0.0.1",
        "0.0.0.0",
        "169.254.169.254",
        "224.0.0.1",
        "255.255.255.255",
        "100.100.100.200",
        "168.63.129.16",
        "::",
        "::1",
        "fe80::1",
        "ff02::1",
        "fd00:ec2::254",
        "::ffff:127.0.0.1",
        "64:ff9b::a9fe:a9fe",
    ] {
        assert_eq!(admit(&strict, &["a.test"], address), Err(LocalAddress), "{address}");
    }
    let wide = policy(&["a.test", "0.0.0.0/0"], &[]);
    assert_eq!(admit(&wide, &["a.test"], "127.0.0.1"), Err(LocalAddress));

    let (chain, own) = (["a.test".parse().unwrap()], "192.0.2.1".parse().unwrap());
    assert_eq!(strict.admit(&chain, own, true, NOW).unwrap_err().reason, LocalAddress);
    assert_eq!(wide.admit(&chain, own, true, NOW), Ok(Ports::default()));
}

#[test]
fn a_rule_ends_at_its_deadline() {
    let allow = [("host:1-10", 200), ("host:5-20", 300)];
    let allow = allow.map(|(rule, deadline)| (rule.parse().unwrap(), Moment(deadline)));
    let policy = Policy::new(allow, ["host:8".parse().unwrap()], Mode::Audit);
    assert_eq!(show(&policy.host_ports(Moment(199))), "1-4/tcp 5-7/tcp 9-20/tcp");
    assert_eq!(show(&policy.host_ports(Moment(200))), "5-7/tcp 9-20/tcp");
    assert!(policy.host_ports(Moment(300)).is_empty());
}

#[test]
fn the_largest_policy_is_flattened_whole() {
    let hosts = (0..5000).map(|n| format!("10.{}.{}.1", n / 250, n % 250));
    let rules = Vec::from_iter(hosts.chain((1..=5000).map(|n| format!("a.test:{}", n * 2))));
    let policy = policy(&Vec::from_iter(rules.iter().map(String::as_str)), &[]);
    assert_eq!((policy.networks(NOW).len(), policy.ranges(NOW).len()), (5000, 5000));
    assert_eq!(admit(&policy, &["a.test"], "192.0.2.1").unwrap().split(' ').count(), 5000);
}
