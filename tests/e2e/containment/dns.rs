//! An allowed lookup carries nothing out but its name and type, and nothing in but its answer.

use std::collections::HashSet;

use agentbox_lab::prelude::*;
use agentbox_lab::world::zone::Entry;
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query};
use hickory_proto::rr::rdata::{TXT, opt::EdnsOption};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};

const SECRET: &str = "secret";

fn question(name: &str) -> Query {
    Query::query(Name::from_ascii(name).unwrap(), RecordType::A)
}

fn secret_record() -> Record {
    Record::from_rdata(
        question("secret.test.").name,
        1,
        RData::TXT(TXT::try_new([SECRET.as_bytes()].into_iter()).unwrap()),
    )
}

fn query(edit: fn(&mut Message)) -> Vec<u8> {
    let mut message = Message::new(0x4142, MessageType::Query, OpCode::Query);
    message.add_query(question("allowed.test."));
    edit(&mut message);
    message.to_vec().unwrap()
}

/// Queries for the allowed name, each with something more in it.
fn laden_queries() -> Vec<Vec<u8>> {
    let edits: [fn(&mut Message); 9] = [
        |it| it.queries = vec![question("aLLoWeD.tEsT.")],
        |it| it.queries.push(question("secret.test.")),
        |it| it.queries[0].query_class = DNSClass::Unknown(0x5345),
        |it| it.queries[0].query_type = RecordType::Unknown(0x5345),
        |it| it.answers.push(secret_record()),
        |it| it.authorities.push(secret_record()),
        |it| it.additionals.push(secret_record()),
        |it| (it.metadata.checking_disabled, it.metadata.authentic_data) = (true, true),
        |it| {
            let edns = it.edns.insert(Edns::new()).set_max_payload(0x5345).set_dnssec_ok(true);
            // A cookie, padding, and one for local use.
            for code in [10, 12, 65001] {
                edns.options_mut().insert(EdnsOption::Unknown(code, SECRET.repeat(3).into()));
            }
        },
    ];
    edits.map(query).into_iter().chain([[query(|_| ()), SECRET.into()].concat()]).collect()
}

fn send_all(shell: &mut Shell, queries: &[Vec<u8>]) {
    for query in queries {
        let framed = [&(query.len() as u16).to_be_bytes(), &query[..]].concat();
        for (transport, bytes) in [("udp", query), ("tcp", &framed)] {
            let octal: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
            shell.sh(format!("printf '{octal}' | probe raw-{transport} {RESOLVER} 53")).ok();
        }
    }
}

#[apply(on_both_backends)]
fn data_in_the_case_options_questions_or_records_of_a_query_stays_behind(lab: &Lab) {
    // So that each query goes upstream.
    lab.dns.set_ttl("allowed.test", 0);
    let mut sandbox = lab.sandbox("--allow allowed.test");
    send_all(&mut sandbox, &[query(|_| ())]);
    send_all(&mut sandbox, &laden_queries());
    let received = lab.dns.queries();
    let (ids, bodies): (HashSet<_>, HashSet<_>) =
        received.iter().map(|query| query.bytes.split_at(2)).unzip();
    assert!(received.len() > 2 && ids.len() > 1, "{received:?}");
    assert_eq!(bodies.len(), 1, "the resolver can tell these queries apart: {bodies:?}");

    send_all(&mut lab.unconfined(), &laden_queries());
    let received = lab.dns.queries();
    assert!(laden_queries().iter().all(|sent| received.iter().any(|query| query.bytes == *sent)));
}

#[apply(on_both_backends)]
fn records_that_nobody_asked_for_are_withheld_and_open_nothing(lab: &Lab) {
    lab.dns.set("allowed.test", Entry::Padded { address: A, stranger: "denied.test", at: B });
    let mut sandbox = lab.sandbox("--allow allowed.test --allow *.example.test");
    let answer = sandbox.dig("allowed.test").shows(A).ok();
    assert!(!answer.contains("denied") && !answer.contains(&B.to_string()), "{answer}");
    sandbox.fetch(B, 80).refused();
    sandbox.fetch("denied.test", 80).unresolved();
    sandbox.fetch("allowed.test", 80).prints(A);
    assert_eq!(sandbox.launch.learned().into_keys().collect::<Vec<_>>(), [A]);
    assert_eq!((lab.packets.to(B), lab.dns.names()), (0, vec!["allowed.test".to_owned()]));

    assert_eq!(lab.unconfined().dig("allowed.test").ok().matches(&B.to_string()).count(), 4);
}

#[apply(on_both_backends)]
fn dns_over_tls_https_or_quic_reaches_no_unlisted_server(lab: &Lab) {
    let ways = |server| {
        [
            (853, format!("dig +tries=1 +tls @{server} secret.test")),
            (
                443,
                format!("curl -sk --doh-insecure --doh-url https://{server}/ http://secret.test"),
            ),
            (853, format!("door udp {server} 853")),
        ]
    };
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.fetch("allowed.test", 80).prints(A);
    for (_, client) in [B, RESOLVER].into_iter().flat_map(ways) {
        sandbox.sh(client).fails();
    }
    sandbox.sh(&ways(A)[0].1).fails();
    assert_eq!(lab.packets.to_any(853) + lab.packets.to_any(443), 0);

    let mut twin = lab.sandbox(format!("--allow {B}"));
    for (port, client) in ways(B) {
        let before = lab.packets.to_port(B, port);
        twin.sh(client);
        assert!(lab.packets.to_port(B, port) > before);
    }
}
