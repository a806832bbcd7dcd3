//! Names match by label and are always safe to print.

use agentbox_policies::{DomainName, Rule, Target};
use proptest::{collection::vec, prelude::*};

fn name(text: &str) -> DomainName {
    text.parse().unwrap()
}

fn wire(labels: &[Vec<u8>]) -> DomainName {
    DomainName::from_labels(labels.iter().map(Vec::as_slice))
}

/// Few and confusable bytes, so that near misses are common.
fn labels() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(vec(prop::sample::select(b"aA.\\046-".as_slice()), 1..3), 0..4)
}

#[test]
fn case_final_dot_and_script_do_not_matter() {
    assert_eq!(name("API.Example.COM."), name("api.example.com"));
    assert_eq!(name("Bücher。example").as_str(), "xn--bcher-kva.example");
    assert_eq!(name("_srv.bücher.example.").as_str(), "_srv.xn--bcher-kva.example");
}

#[test]
fn odd_bytes_are_escaped_and_never_separate_labels() {
    let odd = DomainName::from_labels([b"\x1b[2J\n".as_slice(), b"a.example", b"com"]);
    assert_eq!(odd.as_str(), r"\027\0912j\010.a\046example.com");
    assert!(!odd.is_within(&name("example.com")));
    assert!(!odd.is_hostname());
    assert_eq!(DomainName::from_labels([]).to_string(), ".");
}

#[test]
fn malformed_text_is_refused() {
    let (long_label, long_name) = ("a".repeat(64), ["a"; 128].join("."));
    for text in ["", "a..b", ".a", "a..", "a b", r"a\1", r"a\256", &long_label, &long_name] {
        assert!(text.parse::<DomainName>().is_err(), "{text}");
    }
    assert!(name(&["a"; 127].join(".")).is_hostname());
}

#[test]
fn a_search_suffix_can_be_taken_off() {
    let search = name("corp.test");
    assert_eq!(name("a.example.corp.test").strip_suffix(&search), Some(name("a.example")));
    assert_eq!(search.strip_suffix(&search), None);
    assert_eq!(name("notcorp.test").strip_suffix(&search), None);
}

#[test]
fn complete_names_end_in_a_top_level_domain() {
    for text in ["example.com", "a.test", "a.internal", "a.co.za", "a.ck", "пример.рф"] {
        assert!(name(text).looks_complete(), "{text}");
    }
    for text in ["db", "com", "db.default", "1.2.3.4", "."] {
        assert!(!name(text).looks_complete(), "{text}");
    }
}

proptest! {
    #[test]
    fn containment_goes_by_label(front in labels(), back in labels(), parent in labels()) {
        let lower = |labels: &[Vec<u8>]| Vec::from_iter(labels.iter().map(|l| l.to_ascii_lowercase()));
        let child = [front, back.clone()].concat();
        prop_assert!(wire(&child).is_within(&wire(&back)));
        prop_assert_eq!(wire(&child).is_within(&wire(&parent)), lower(&child).ends_with(&lower(&parent)));
    }

    #[test]
    fn any_wire_name_prints_safely_and_reads_back(labels in vec(vec(any::<u8>(), 1..64), 0..4)) {
        let name = wire(&labels);
        prop_assert!(name.as_str().bytes().all(|byte| byte.is_ascii_graphic()));
        prop_assert_eq!(name.as_str().parse(), Ok(name.clone()));
        let json = serde_json::to_string(&name).unwrap();
        prop_assert_eq!(serde_json::from_str::<DomainName>(&json).unwrap(), name);
    }

    #[test]
    fn a_hostname_is_what_can_be_a_rule(labels in vec("host|localhost|[a1*_-]{1,2}|a{64}", 0..4)) {
        let name = DomainName::from_labels(labels.iter().map(String::as_bytes));
        let target = name.as_str().parse::<Rule>().ok().map(|rule| rule.target().clone());
        prop_assert_eq!(name.is_hostname(), target == Some(Target::Name(name)));
    }
}
