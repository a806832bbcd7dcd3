//! `docs/security.md` names no test that does not exist.

use std::env;
use std::process::Command;

#[test]
fn every_test_that_the_security_page_names_exists() {
    let listing = Command::new(env::current_exe().unwrap()).arg("--list").output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let exists = |name: &&str| listing.lines().any(|line| line.starts_with(&format!("{name}::")));

    let page = include_str!("../../../docs/security.md");
    let code = page.split('`').skip(1).step_by(2);
    let (found, missing): (Vec<_>, Vec<_>) = code.filter(|it| it.contains("::")).partition(exists);
    assert!(missing.is_empty(), "no such tests: {missing:#?}");
    assert!(found.len() >= 8, "each promise names a test");
}
