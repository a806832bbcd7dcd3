#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| agentbox_sandbox::check_git_properties(bytes));
