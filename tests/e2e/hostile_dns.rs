//! Broken DNS messages, from either side, open nothing and harm nobody.

use agentbox_lab::prelude::*;
use agentbox_lab::world::zone::Entry;

/// The header of a query with id 0x4142 and one question, in the notation of `printf`.
const HEADER: &str = r"AB\001\000\000\001\000\000\000\000\000\000";

#[apply(on_both_backends)]
fn a_malformed_query_gets_a_format_error_and_goes_nowhere(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    let cut_short = r"\007allowed\004te";
    let pointer_to_itself = r"\300\014\000\001\000\001";
    for question in [cut_short, pointer_to_itself, ""] {
        let reply =
            sandbox.sh(format!("printf '{HEADER}{question}' | probe raw-udp {RESOLVER} 53")).ok();
        let (id, response_code) = (&reply[..4], &reply[7..8]);
        assert_eq!((id, response_code), ("4142", "1"), "{reply}");
    }
    assert_eq!(lab.packets.to_any(53), 0);

    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.denials().with_reason("malformed-query");
}

#[apply(on_both_backends)]
fn a_malformed_answer_is_an_outage_and_opens_nothing(lab: &Lab) {
    lab.dns.set("garbled.test", Entry::Garbled(B));
    let mut sandbox = lab.sandbox("--allow garbled.test --allow allowed.test");
    sandbox.dig("garbled.test").shows("status: SERVFAIL");
    sandbox.fetch(B, 80).refused();
    sandbox.fetch("allowed.test", 80).prints(A);

    assert_eq!(lab.packets.to(B), 0);
    sandbox.denials().of_name("garbled.test", "outage");
}

#[apply(on_both_backends)]
fn a_tcp_client_that_stalls_or_sends_rubbish_does_not_hold_up_others(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    sandbox.sh(format!("for i in 1 2 3; do probe stall {RESOLVER} 53; done")).ok();
    for rubbish in [r"\000\007rubbish", r"\377\377short", r"\000\000"] {
        let outcome = sandbox.sh(format!("printf '{rubbish}' | probe raw-tcp {RESOLVER} 53"));
        assert!(outcome.status <= 1, "the connection was left hanging: {outcome}");
    }

    sandbox.dig("+short +tcp allowed.test").prints(A);
    sandbox.dig("+short allowed.test").prints(A);
    assert_eq!(lab.dns.names(), ["allowed.test"]);
    eventually("the daemon is idle", || lab.daemon.is_idle());
}
