//! Runs the fuzzer's checks of policy files and request rules on mutations of their seeds.

#[path = "../../fuzz/mutations.rs"]
mod mutations;
#[path = "../../fuzz/fuzz_targets/policy_properties.rs"]
mod policy;
#[path = "../../fuzz/fuzz_targets/requests_properties.rs"]
mod requests;

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(3000))]

    #[test]
    fn a_damaged_policy_is_refused_or_means_what_it_prints(bytes in mutations::of_seeds("policy")) {
        policy::hold_for(&bytes);
    }

    #[test]
    fn a_deny_rule_wins_and_a_suggested_rule_works(bytes in mutations::of_seeds("requests")) {
        requests::hold_for(&bytes);
    }
}
