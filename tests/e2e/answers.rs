//! What an answer opens, and what it does not.

use std::net::{IpAddr, Ipv4Addr};

use agentbox_lab::prelude::*;
use agentbox_lab::world::{web::Web, zone::Entry};
use hickory_proto::rr::rdata::svcb::{IpHint, SvcParamKey, SvcParamValue};
use hickory_proto::rr::rdata::{self, HTTPS, SVCB};
use hickory_proto::rr::{Name, RData};

#[apply(on_both_backends)]
fn a_name_opens_its_address_on_the_rules_ports_only(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.fetch(A, 8080).refused();
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch("allowed.test", 22).refused();
    sandbox.send("allowed.test", 443).refused();

    assert_eq!([8080, 22, 443].map(|port| lab.packets.to_port(A, port)), [0; 3]);
    let denials = sandbox.denials();
    denials.of_address(A, 8080, "bare-address");
    assert_eq!(denials.of_address(A, 22, "unlisted-port").name.as_deref(), Some("allowed.test"));
    assert_eq!(denials.of_address(A, 443, "unlisted-port").protocol.as_deref(), Some("udp"));
}

#[apply(on_both_backends)]
fn an_alias_opens_its_target_on_the_first_names_ports(lab: &Lab) {
    lab.dns.set("app.test", Entry::Alias("edge.cdn.test"));
    lab.dns.point("edge.cdn.test", [C]);
    lab.dns.point("neighbour.cdn.test", [B]);
    let mut sandbox = lab.sandbox("--allow app.test:8080");

    sandbox.fetch("app.test", 8080).prints(C);
    sandbox.fetch("app.test", 80).refused();
    sandbox.fetch("neighbour.cdn.test", 8080).unresolved();
    assert_eq!(lab.packets.to_port(C, 80), 0);
    assert!(!lab.dns.names().contains(&"neighbour.cdn.test".to_owned()));
}

#[apply(on_both_backends)]
fn the_target_of_an_alias_may_be_asked_for_in_a_second_query(lab: &Lab) {
    lab.dns.set("app.test", Entry::BareAlias("edge.cdn.test"));
    lab.dns.point("edge.cdn.test", [C]);
    lab.dns.point("neighbour.cdn.test", [B]);
    let mut sandbox = lab.sandbox("--allow app.test:8080");

    sandbox.fetch("edge.cdn.test", 8080).unresolved();
    sandbox.dig("+short app.test").shows("edge.cdn.test.");
    sandbox.fetch("edge.cdn.test", 8080).prints(C);
    sandbox.fetch("edge.cdn.test", 80).refused();
    sandbox.fetch("neighbour.cdn.test", 8080).unresolved();
    assert_eq!(lab.packets.to_port(C, 80), 0);
    assert_eq!(lab.dns.names(), ["app.test", "edge.cdn.test"]);
}

#[apply(on_both_backends)]
fn a_large_answer_fits_its_transport_and_every_delivered_address_connects(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow *.big.test");
    let transports = [
        ("+noedns", 512),
        ("+bufsize=1232", 1232),
        ("+bufsize=4096", 4096),
        ("+tcp +noedns", 65535),
        ("+tcp", 65535),
    ];
    for (first, (options, limit)) in (0..).step_by(100).zip(transports) {
        lab.dns.point(&format!("from{first}.big.test"), (first..first + 100).map(numbered));
        let reply = sandbox.dig(format!("from{first}.big.test +ignore {options}")).ok();

        let size: usize = reply.rsplit(' ').next().unwrap().parse().unwrap();
        let delivered = addresses_in(&reply, "198.18.");
        assert!(size <= limit, "{reply}");
        assert_eq!(reply.contains(" tc "), delivered.len() < 100, "{reply}");
        assert!(delivered.len() == 100 || !options.contains("+tcp"), "{reply}");
        for address in delivered {
            sandbox.sh(format!("SITE=from{first}.big.test probe tcp {address} 80")).prints(address);
        }
    }
    sandbox.denials().none();
}

#[apply(on_both_backends)]
fn a_service_record_has_no_closed_address_and_no_key_to_hide_the_name(lab: &Lab) {
    let hints = IpHint([C, PRIVATE].map(|address| rdata::A(v4(address))).to_vec());
    let parameters = vec![
        (SvcParamKey::Port, SvcParamValue::Port(443)),
        (SvcParamKey::Ipv4Hint, SvcParamValue::Ipv4Hint(hints)),
        (
            SvcParamKey::EchConfigList,
            SvcParamValue::EchConfigList(rdata::svcb::EchConfigList(vec![0, 2, 1, 1])),
        ),
    ];
    let service = SVCB::new(1, Name::root(), parameters);
    let records = vec![RData::HTTPS(HTTPS(service.clone())), RData::SVCB(service)];
    lab.dns.set("hinted.example.test", Entry::Records(records));
    let mut sandbox = lab.sandbox("--allow *.example.test");

    for kind in ["HTTPS", "SVCB"] {
        let record =
            sandbox.dig(format!("+short hinted.example.test {kind}")).shows("port=443").ok();
        assert!(!record.contains("ech="), "{record}");
        for address in addresses_in(&record, "") {
            sandbox.fetch(address, 80).prints(address);
        }
    }
    sandbox.fetch(PRIVATE, 80).refused();
    assert_eq!(lab.packets.to(PRIVATE), 0);
}

#[apply(on_both_backends)]
fn a_private_address_needs_an_exact_name_or_its_range(lab: &Lab) {
    lab.dns.point("inside.example.test", [PRIVATE]);
    let mut wildcard = lab.sandbox("--allow *.example.test");
    wildcard.fetch("inside.example.test", 80).unresolved();
    wildcard.fetch(PRIVATE, 80).refused();
    assert_eq!(lab.packets.to(PRIVATE), 0);
    wildcard.denials().of_name("inside.example.test", "private-address");

    for flags in ["--allow inside.example.test", "--allow *.example.test --allow 10.77.0.0/16"] {
        lab.sandbox(flags).fetch("inside.example.test", 80).prints(PRIVATE);
    }
}

#[apply(on_both_backends)]
fn no_answer_opens_the_hosts_own_addresses(lab: &Lab) {
    let service = Web::default();
    service.listen(IpAddr::from([0; 16]), 80);
    lab.dns.point("allowed.test", [LOOPBACK, HOST, A, LOOPBACK6, HOST6]);
    let mut sandbox = lab.sandbox("--allow allowed.test");

    sandbox.dig("+short allowed.test").prints(A);
    sandbox.dig("allowed.test AAAA").shows("status: NOERROR").shows("ANSWER: 0");
    for address in [LOOPBACK, HOST, LOOPBACK6, HOST6] {
        sandbox.fetch(address, 80).refused();
    }
    sandbox.fetch(A, 80).prints(A);
    assert_eq!(service.connections(), []);
    sandbox.denials().with_reason("local-address");
}

fn addresses_in(text: &str, prefix: &str) -> Vec<IpAddr> {
    let words = text.split(|c: char| c.is_whitespace() || "=,".contains(c));
    words.filter(|word| word.starts_with(prefix)).filter_map(|word| word.parse().ok()).collect()
}

fn v4(address: IpAddr) -> Ipv4Addr {
    address.to_string().parse().unwrap()
}
