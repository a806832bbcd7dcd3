//! The way from an installation to a confined pod, on one node. The commands of
//! `docs/guides/cluster.md` come first, and install the product.

use agentbox_lab::cluster::Cluster;
use agentbox_lab::prelude::*;

use super::{agent, confined, dial_both, expect_no_leak, serve, wait_for_service};
use crate::manual::guides::follow_in_a_cluster;

#[apply(with_cluster)]
fn a_pod_is_confined_from_its_first_instruction_and_follows_its_policy(lab: &Lab) {
    let cluster = Cluster::start(1);
    follow_in_a_cluster(lab, &cluster);
    cluster.set_policy("default", "agent", "{allow: [allowed.test]}");
    let web = serve(&cluster, "web", 1);
    let pod = agent(&cluster, "first").running(dial_both()).create();
    let mut shell = pod.shell();
    pod.wait_for_log("main", confined());

    shell.sh("curl -sS https://allowed.test").prints(A);
    shell.sh("curl -sS https://denied.test").fails().complains("SandboxPolicy default/agent");
    cluster.eventually("a denial is an event", || !pod.events("EgressDenied").is_empty());
    wait_for_service(&cluster, "web", 1);
    shell.sh("curl -sS web").fails();

    cluster.set_policy(
        "default",
        "agent",
        format!("{{allow: [web.default.svc.cluster.local, {C}]}}"),
    );
    pod.wait_for_policy();
    shell.sh("curl -sS web").prints("probe");
    shell.fetch("allowed.test", 80).unresolved();

    cluster.kill_daemon(1);
    shell.fetch(B, 80).refused();
    shell.fetch(C, 80).prints(C);
    expect_no_leak(lab, &web);
}
