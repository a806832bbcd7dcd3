//! Runs the fuzzer's checks of the init's messages and of git's files on mutations of their seeds.

#[path = "../../fuzz/mutations.rs"]
mod mutations;

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(500))]

    #[test]
    fn an_init_cannot_mislead_its_clients_by_what_it_sends(bytes in mutations::of_seeds("init")) {
        agentbox_sandbox::check_init_properties(&bytes);
    }

    #[test]
    fn a_damaged_git_directory_yields_only_plain_data(bytes in mutations::of_seeds("git")) {
        agentbox_sandbox::check_git_properties(&bytes);
    }
}
