#![no_main]
#![expect(dead_code, reason = "the daemon uses the rest of these modules")]

#[path = "../../agentboxd/src/dns/answer.rs"]
mod answer;
#[path = "../../agentboxd/src/dns/message.rs"]
mod message;
#[path = "../../agentboxd/src/dns/properties.rs"]
mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::hold_for(bytes));
