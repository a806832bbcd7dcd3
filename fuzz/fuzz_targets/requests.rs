#![no_main]

mod requests_properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| requests_properties::hold_for(bytes));
