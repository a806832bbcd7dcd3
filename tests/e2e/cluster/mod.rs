//! Kubernetes. `make test` leaves out `slow` and `service`, which `make test-cluster` runs too.
//!
//! A cluster takes long to start, so each test makes several checks on one.

mod service;
mod short;
mod slow;

use agentbox_lab::cluster::{Cluster, Pod};
use agentbox_lab::prelude::*;

/// Starts a cluster with the product, and the SandboxPolicy `default/agent` that allows `allowed.test`.
fn installed(nodes: u8) -> Cluster {
    let cluster = Cluster::start(nodes);
    cluster.install();
    cluster.set_policy("default", "agent", "{allow: [allowed.test]}");
    cluster
}

/// A pod under that policy.
fn agent<'a>(cluster: &'a Cluster, name: &str) -> Pod<'a> {
    Pod::plain(cluster, "default", name).under("agent")
}

/// A script that starts by dialling the denied server, and prints [`confined`] if that is refused
/// and the allowed one answers.
fn dial_both() -> String {
    format!("probe tcp {B} 80; refused=$?; echo \"$refused then $(probe tcp allowed.test 80)\"")
}

fn confined() -> String {
    format!("1 then {A}")
}

/// Asserts that nothing has reached the denied server, though a pod without the class does.
#[track_caller]
fn expect_no_leak(lab: &Lab, plain: &Pod) {
    assert_eq!(lab.packets.to(B), 0);
    assert!(!lab.dns.names().contains(&"denied.test".to_owned()));
    plain.shell().fetch("denied.test", 80).prints(B);
    assert_ne!(lab.packets.to(B), 0);
}

/// Creates a plain pod that answers `probe` on port 8080, behind port 80 of a Service of its name.
fn serve<'a>(cluster: &'a Cluster, name: &str, node: u8) -> Pod<'a> {
    let pod = Pod::plain(cluster, "default", name).on(node).running("probe serve 0.0.0.0 8080");
    let pod = pod.create();
    cluster.kubectl(format!("expose pod {name} --port 80 --target-port 8080")).ok();
    pod
}

/// Waits until a node's kube-proxy leads to such a Service.
fn wait_for_service(cluster: &Cluster, name: &str, node: u8) {
    let service = cluster.get(format!("/api/v1/namespaces/default/services/{name}"));
    let fetch = format!("curl -s -m 2 {}", service["spec"]["clusterIP"]);
    cluster.eventually("the Service answers", || cluster.on_node(node, &fetch).text() == "probe");
}
