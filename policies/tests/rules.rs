//! The text of rules, destinations and reasons.

use agentbox_policies::{Destination, DomainName, Host, Network, Reason, Rule};
use proptest::prelude::*;

#[test]
fn each_spelling_has_one_canonical_form() {
    for (text, canonical) in [
        (" API.Example.com. ", "api.example.com"),
        ("*.Bücher.example", "*.xn--bcher-kva.example"),
        ("*.internal", "*.internal"),
        ("db:5432/TCP", "db:5432"),
        ("a.test:8000-8100", "a.test:8000-8100"),
        ("a.test:22-22", "a.test:22"),
        ("a.test:1-65535/udp", "a.test:*/udp"),
        ("203.0.113.7/32", "203.0.113.7"),
        ("203.0.113.0/24:53/udp", "203.0.113.0/24:53/udp"),
        ("2001:DB8:0::1", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("[2001:db8::1]:443", "[2001:db8::1]:443"),
        ("[2001:db8::]/32:443", "[2001:db8::/32]:443"),
        ("2001:db8::/32:443", "[2001:db8::/32]:443"),
        ("[::ffff:203.0.113.7]:22", "203.0.113.7:22"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
        ("HOST:11434", "host:11434"),
    ] {
        assert_eq!(text.parse::<Rule>().unwrap().to_string(), canonical);
    }
}

#[test]
fn a_mistake_is_quoted_with_the_form_to_use() {
    for (text, advice) in [
        ("https://api.example.com/v1?a=b", "write \"api.example.com\""),
        ("https://me@example.com:8443/", "write \"example.com:8443\""),
        ("http://localhost:3000", "write host:3000"),
        ("example.com/path", "write \"example.com\""),
        ("git@example.com:me/project.git", "write \"example.com:22\""),
        ("*.com", "write *.example.com"),
        ("*.co.uk", "write *.example.co.uk"),
        ("*.ck", "public suffix"),
        ("*.za", "public suffix"),
        ("*", "write *.example.com"),
        ("api-*.example.com", "write *.example.com"),
        ("a.*.example.com", "whole first label"),
        (".example.com", "write *.example.com"),
        ("a.test, b.test", "a rule of its own"),
        ("10.1.2.3/8", "write 10.0.0.0/8"),
        ("10.0.0.0/33", "from 0 to 32"),
        ("010.0.0.1", "not an IP address"),
        ("10.1", "not an IP address"),
        ("fe80::1%eth0", "write fe80::1"),
        ("[a.test]:1", "write [2001:db8::1]:443"),
        ("a.test:0", "from 1 to 65535"),
        ("a.test:65536", "from 1 to 65535"),
        ("a.test:90-80", "lowest first"),
        ("a.test:", "write :443"),
        ("a.test:1/icmp", "/tcp or /udp"),
        ("a.test/udp", "HOST:*/udp"),
        ("host", "write host:PORT"),
        ("localhost:8080", "write host:8080"),
        ("*.localhost", "write host:PORT"),
        ("127.0.0.0/8", "write host:PORT"),
        ("0.0.0.0:53/udp", "write host:53/udp"),
        ("[::1]:80", "write host:80"),
        ("::ffff:127.0.0.1", "write host:PORT"),
        ("a\x1b.test", "cannot hold '\\u{1b}'"),
        ("", "empty"),
    ] {
        let error = text.parse::<Rule>().expect_err(text).to_string();
        assert!(error.starts_with(&format!("{text:?}: ")) && error.contains(advice), "{error}");
    }
}

#[test]
fn a_wildcard_on_shared_hosting_warns() {
    let warning = |text: &str| text.parse::<Rule>().unwrap().warning();
    for text in ["*.github.io", "*.s3.amazonaws.com", "*.amazonaws.com"] {
        assert!(warning(text).is_some(), "{text}");
    }
    for text in ["github.io", "*.me.github.io", "*.example.com", "*.corp.test"] {
        assert_eq!(warning(text), None);
    }
}

#[test]
fn a_destination_is_one_host_and_at_most_one_port() {
    for text in ["a.test", "a.test:22", "1.2.3.4:53/udp", "[::2]:443", "::2", "host:8080"] {
        assert_eq!(text.parse::<Destination>().unwrap().to_string(), text);
    }
    for text in ["localhost:1", "127.0.0.9:1", "[::1]:1", "0.0.0.0:1"] {
        assert_eq!(text.parse::<Destination>().unwrap().host, Host::Loopback);
    }
    for text in ["*.a.test", "10.0.0.0/8", "a.test:*", "a.test:1-2", "https://a.test"] {
        assert!(text.parse::<Destination>().is_err(), "{text}");
    }
}

#[test]
fn a_reason_has_one_name_everywhere() {
    for reason in Reason::ALL {
        assert_eq!(reason.to_string().parse(), Ok(reason));
        assert_eq!(serde_json::to_value(reason).unwrap(), reason.as_str());
    }
    assert!("deny_rule".parse::<Reason>().unwrap_err().to_string().ends_with("\"deny-rule\"?"));
}

const NEAR_RULE: &str = concat!(
    r"(\*\.)?(host|null|true|1e3|[aB1ü_-]{1,3}(\.[ac1]{1,2}){0,2}\.?|[0-2]\.0\.0\.[01](/[0-9]{1,2})?",
    r"|\[?(2001:db8|:|::ffff:1)?:[0:][01]?(/[0-9]{1,3})?\]?)(:(\*|[0-9]{1,5}(-[0-9]{1,5})?)(/udp|/tcp)?)?",
);

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn what_parses_prints_back_to_itself(text in NEAR_RULE) {
        if let Ok(rule) = text.parse::<Rule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule.clone()));
            let network = Network { allow: vec![rule], ..Network::default() };
            prop_assert_eq!(Network::from_yaml(&network.to_yaml(), "-"), Ok(network));
        }
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse(), Ok(destination));
        }
    }

    #[test]
    fn no_text_panics_or_reaches_the_terminal(text in r"(?s).{0,12}|([]\[:/.*@%\\a1ü\x1b-]|://|::1){0,12}"
        .prop_union(NEAR_RULE))
    {
        let errors = [
            text.parse::<Rule>().err().map(|error| error.to_string()),
            text.parse::<Destination>().err().map(|error| error.to_string()),
            text.parse::<DomainName>().err().map(|error| error.to_string()),
        ];
        for error in errors.iter().flatten() {
            prop_assert!(!error.contains(char::is_control), "{error:?}");
        }
    }
}
