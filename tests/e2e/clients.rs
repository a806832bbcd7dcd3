//! Unmodified programs reach what is listed, and the log tells what else they tried.

use agentbox_lab::prelude::*;
use agentbox_lab::world::web::FILES;

#[apply(on_both_backends)]
fn curl_reaches_the_listed_site_and_the_log_shows_the_other(lab: &Lab) {
    let launch = lab.launch("--allow allowed.test");
    let script = "curl -sS https://allowed.test; curl -sS https://denied.test";
    let outcome = launch.run(&["sh", "-c", script]);

    outcome.fails().shows(A).complains("agentbox: denied.test");
    assert_eq!(lab.dns.names(), ["allowed.test"]);
    assert_eq!(lab.packets.to(B), 0);
    ALICE.sh("agentboxctl deny-log").exits(0).shows("denied.test");
    let denials = launch.denials();
    let denial = denials.of_name("denied.test", "unlisted-name");
    assert!(denial.kind == "dns" && denial.enforced && denial.pid.is_some(), "{denial:?}");
}

#[apply(on_both_backends)]
fn git_clones_from_the_listed_server_only(lab: &Lab) {
    ROOT.sh(format!(
        "git init -q {FILES}/repo && cd {FILES}/repo && echo cloned > file && git add file &&
         git -c user.name=lab -c user.email=lab@example.test commit -qm first &&
         git update-server-info"
    ))
    .ok();
    let mut sandbox = lab.sandbox("--allow allowed.test");

    sandbox
        .sh("git clone -q https://allowed.test/files/repo/.git /tmp/a && cat /tmp/a/file")
        .prints("cloned");
    sandbox.sh("git clone -q https://denied.test/files/repo/.git /tmp/b").exits(128);
    assert_eq!(lab.packets.to(B), 0);
    sandbox.denials().of_name("denied.test", "unlisted-name");
}

#[apply(on_both_backends)]
fn a_repeated_denial_is_one_entry_with_a_count_and_its_process(lab: &Lab) {
    let mut sandbox = lab.sandbox("--allow allowed.test");
    for _ in 0..5 {
        sandbox.fetch(B, 80).refused();
    }
    sandbox.fetch("allowed.test", 80).prints(A);

    assert_eq!(lab.packets.to(B), 0);
    let (printed, denials) = sandbox.finish();
    assert!(printed.contains(&B.to_string()), "{printed}");
    assert_eq!(denials.0.len(), 1, "{denials:#?}");
    let denial = denials.of_address(B, 80, "bare-address");
    assert_eq!((denial.kind.as_str(), denial.count), ("connect", 5));
    assert_eq!(
        (denial.protocol.as_deref(), denial.command.as_deref()),
        (Some("tcp"), Some("probe"))
    );
}

#[apply(on_both_backends)]
fn a_search_list_neither_hinders_nor_leaks_with_any_resolver_library(lab: &Lab) {
    lab.set_resolv_conf(format!("nameserver {RESOLVER}\nsearch corp.test\noptions ndots:5"));
    let mut sandbox = lab.sandbox("--allow allowed.test");
    for client in ["lookup-glibc", "lookup-musl", "lookup-cares", "fetch-go"] {
        sandbox.sh(format!("{client} allowed.test")).prints(A);
        sandbox.sh(format!("{client} denied.test")).unresolved();
    }

    assert_eq!(lab.dns.names(), ["allowed.test"]);
    let (printed, denials) = sandbox.finish();
    assert!(printed.contains("denied.test") && !printed.contains("corp.test"), "{printed}");
    denials.of_name("denied.test", "unlisted-name");
    denials.of_name("denied.test.corp.test", "search-suffix");
    assert!(!format!("{denials:?}").contains("allowed.test"), "{denials:#?}");
}

#[apply(on_both_backends)]
fn a_dual_stack_name_works_without_ipv6(lab: &Lab) {
    lab.disable_ipv6();
    lab.dns.point("allowed.test", [A, A6]);
    let mut sandbox = lab.sandbox("--allow allowed.test");

    sandbox.sh("curl -sS https://allowed.test").prints(A);
    sandbox.sh("fetch-go allowed.test").prints(A);
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.dig("allowed.test AAAA").shows("status: NOERROR");
    sandbox.denials().none();
}
