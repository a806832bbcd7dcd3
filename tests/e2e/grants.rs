//! Allowed things work, the first time and much later.

use agentbox_lab::prelude::*;
use agentbox_lab::world::zone::Entry;

#[apply(on_both_backends)]
fn a_name_that_moves_is_followed(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.sh("curl -sS https://allowed.test").prints(A);
    lab.dns.point("allowed.test", [B]);
    eventually("the new address is served", || {
        sandbox.sh("curl -sS https://allowed.test").ok() == B.to_string()
    });
    sandbox.denials().none();
}

#[apply(on_both_backends)]
fn dead_silent_and_overlapping_names_do_not_hinder_the_others(lab: &Lab) {
    lab.dns.set("silent.test", Entry::Silent);
    lab.dns.point("twin.test", [A]);
    let mut sandbox = lab
        .sandbox("--allow dead.test --allow silent.test --allow twin.test:22 --allow allowed.test");
    assert_eq!(lab.dns.names(), [""; 0], "the start waited on lookups");

    sandbox.sh("probe tcp silent.test 80 >/dev/null 2>&1 &").ok();
    eventually("the silent name is pending", || lab.dns.names() == ["silent.test"]);
    sandbox.fetch("dead.test", 80).unresolved();
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("twin.test", 22).prints(A);
    sandbox.fetch(A, 80).prints(A);
}

#[apply(on_both_backends)]
fn an_address_outlives_its_ttl_by_more_than_half_an_hour(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.dig("+short allowed.test").prints(A);
    let life = sandbox.launch.learned()[&A];
    assert!(life > 31 * 60, "{life}");

    eventually("the TTL has passed", || sandbox.launch.learned()[&A] < life - 1);
    sandbox.fetch(A, 80).prints(A);
    sandbox.denials().none();
}

#[apply(on_both_backends)]
fn an_expired_address_is_denied_by_name_until_it_is_looked_up_again(lab: &Lab) {
    lab.daemon.restart_with("--retention 1");
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.dig("+short allowed.test").prints(A);
    eventually("the address expires", || sandbox.fetch(A, 80).status != 0);

    sandbox.sh(format!("curl -sSk https://{A}")).fails();
    assert_eq!(lab.packets.to_port(A, 443), 0);
    lab.dns.set_ttl("allowed.test", 600);
    sandbox.sh("curl -sS https://allowed.test").prints(A);
    let (printed, denials) = sandbox.finish();
    assert_eq!(denials.of_address(A, 443, "expired-address").name.as_deref(), Some("allowed.test"));
    assert!(
        printed.contains("allowed.test") && printed.to_lowercase().contains("look"),
        "{printed}"
    );
}

#[apply(on_both_backends)]
fn expiry_does_not_cut_an_open_connection(lab: &Lab) {
    lab.daemon.restart_with("--retention 3");
    let mut sandbox = lab.sandbox("--allow allowed.test");
    lab.web.download_around(&mut sandbox, "allowed.test", |shell| {
        eventually("the address expires", || shell.fetch(A, 80).status != 0);
    });
}

#[apply(on_native)]
fn nftables_lets_a_flow_of_datagrams_outlive_its_grant_and_bounds_their_number(lab: &Lab) {
    lab.daemon.restart_with("--retention 3");
    let mut sandbox = lab.sandbox("--allow allowed.test:123/udp --allow allowed.test:443/udp");
    let ruleset = lab.ruleset(&sandbox);
    sandbox.sh("probe udp-connected allowed.test 123").prints(A);
    agentbox_lab::kernel::detach_hooks();
    for set in ["learned4", "renewed4"] {
        eventually("the elements expire", || ruleset.elements(set).is_empty());
    }
    sandbox.sh(format!("probe udp-connected {A} 123")).prints(A);
    sandbox.sh(format!("probe udp-connected {A} 443")).refused();
    assert_eq!(lab.packets.to_port(A, 443), 0);
    assert_eq!(ruleset.nft("list table inet agentbox").matches("size 65535").count(), 4);
}

#[apply(on_both_backends)]
fn an_answer_extends_a_grant_and_never_shortens_one(lab: &Lab) {
    lab.daemon.restart_with("--retention 1");
    let mut sandbox = lab.sandbox("--allow *.example.test");
    let mut answer = |name: &str, address, ttl| {
        let name = format!("{name}.example.test");
        lab.dns.point(&name, [address]);
        lab.dns.set_ttl(&name, ttl);
        eventually("the answer is fresh", || {
            let asked = lab.dns.queries().len();
            sandbox.dig(format!("+short {name}")).prints(address);
            lab.dns.queries().len() > asked
        });
    };
    answer("renewed", A, 2);
    answer("renewed", A, 600);
    answer("long", B, 600);
    answer("short", B, 1);
    answer("clock", C, 4);

    let mut fetch =
        |name, address| sandbox.sh(format!("SITE={name}.example.test probe tcp {address} 80"));
    eventually("the short lives are over", || fetch("clock", C).status != 0);
    fetch("renewed", A).prints(A);
    fetch("long", B).prints(B);
}

#[apply(on_both_backends)]
fn a_download_survives_its_name_rotating_past_the_cap(lab: &Lab) {
    lab.daemon.restart_with("--max-addresses 8");
    lab.dns.set_ttl("allowed.test", 0);
    let mut sandbox = lab.sandbox("--allow allowed.test");
    lab.web.download_around(&mut sandbox, "allowed.test", |shell| {
        for address in (1..=32).map(numbered) {
            lab.dns.point("allowed.test", [address]);
            shell.fetch("allowed.test", 80).prints(address);
        }
    });

    assert!(sandbox.launch.learned().len() <= 8);
    let ruleset = lab.ruleset(&sandbox);
    eventually("the walls follow", || ruleset.elements("learned4").matches(" . 80 ").count() <= 8);
    sandbox.fetch(A, 80).refused();
    assert_eq!(lab.packets.to_port(A, 80), 0);
}

#[apply(on_both_backends)]
fn no_connect_loses_the_race_with_its_answer(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow *.example.test");
    let pairs = "seq 1000 | xargs -P 50 -I N probe tcp nN.example.test 80 | sort -u | wc -l";
    sandbox.sh(pairs).prints(1000);
    assert_eq!(lab.web.connections().len(), 1000);
    sandbox.denials().none();
}
