#![no_main]
#![expect(dead_code, reason = "the command line uses the rest of these modules")]

#[path = "../../agentboxctl/src/log/cursor.rs"]
mod cursor;
#[path = "../../agentboxctl/src/log/filter.rs"]
mod filter;
#[path = "../../agentboxctl/src/log/properties.rs"]
mod properties;
#[path = "../../agentboxctl/src/log/show.rs"]
mod show;
#[path = "../../agentboxctl/src/log/tally.rs"]
mod tally;
#[path = "../../agentboxctl/src/terminal.rs"]
mod terminal;
#[path = "../../agentboxctl/src/when.rs"]
mod when;

use tally::Tally;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::hold_for(bytes));
