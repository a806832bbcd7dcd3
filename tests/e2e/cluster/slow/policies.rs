//! Policies as objects of the cluster.

use agentbox_lab::cluster::{Cluster, Pod};
use agentbox_lab::prelude::*;
use agentbox_lab::process::Outcome;
use agentbox_lab::world::echo;
use serde_json::Value;

use crate::cluster::{agent, expect_no_leak, installed};

#[apply(with_cluster)]
fn pods_follow_their_own_namespaces_policy_under_the_ceiling(lab: &Lab) {
    lab.dns.point("third.example.test", [C]);
    let cluster = installed(2);
    let plain = Pod::plain(&cluster, "default", "plain").create();
    let pods = [1, 2].map(|node| agent(&cluster, &format!("agent-{node}")).on(node).create());
    a_pod_cannot_choose_another_teams_policy(&cluster);
    a_change_reaches_running_pods(lab, &cluster, &pods);
    a_bad_change_keeps_the_old_and_says_why(&cluster, &pods);
    the_ceiling_bounds_every_policy(lab, &cluster, &pods);
    a_service_that_is_an_alias_is_judged_by_its_target(lab, &cluster, &pods[0]);
    a_deleted_policy_leaves_no_network(&cluster, &pods);
    expect_no_leak(lab, &plain);
}

fn a_pod_cannot_choose_another_teams_policy(cluster: &Cluster) {
    cluster.add_namespace("other");
    cluster.set_policy("other", "agent", "{allow: [third.example.test]}");
    cluster.set_policy("other", "wide", "{allow: [denied.test]}");
    let theirs = Pod::plain(cluster, "other", "theirs").under("agent").create();
    let borrowers =
        ["wide", "other/wide", "../other/wide"].into_iter().zip(1..).map(|(name, n)| {
            Pod::plain(cluster, "default", &format!("borrower-{n}")).under(name).create()
        });
    for borrower in Vec::from_iter(borrowers) {
        borrower.shell().fetch("denied.test", 80).unresolved();
    }
    let mut shell = theirs.shell();
    shell.fetch("third.example.test", 80).prints(C);
    shell.fetch("allowed.test", 80).unresolved();
}

fn a_change_reaches_running_pods(lab: &Lab, cluster: &Cluster, pods: &[Pod; 2]) {
    let mut shells = pods.each_ref().map(Pod::shell);
    for shell in &mut shells {
        shell.fetch("third.example.test", 80).unresolved();
    }
    cluster.set_policy("default", "agent", "{allow: ['third.example.test:*']}");
    let listener = echo::Listener::start();
    let connections = [0, 1].map(|index| {
        pods[index].wait_for_policy();
        shells[index].fetch("third.example.test", 80).prints(C);
        shells[index].begin(format!("dial stay {C} {}", echo::PORT));
        listener.accept()
    });

    cluster.set_policy("default", "agent", "{allow: [allowed.test]}");
    for ((pod, mut shell), connection) in pods.iter().zip(shells).zip(connections) {
        pod.wait_for_policy();
        connection.is_reset();
        shell.end().ok();
        let before = lab.packets.to_port(C, 80);
        shell.fetch(C, 80).refused();
        assert_eq!(lab.packets.to_port(C, 80), before);
        shell.fetch("allowed.test", 80).prints(A);
    }
}

/// Waits for the controller's verdict on the present `spec` of the object at `path`.
fn verdict(cluster: &Cluster, path: &str) -> Value {
    let mut condition = Value::Null;
    cluster.eventually("the object is judged", || {
        let object = cluster.get(format!("/apis/agentbox.org/v1alpha1/{path}"));
        condition = object["status"]["conditions"][0].clone();
        condition["observedGeneration"] == object["metadata"]["generation"]
    });
    condition
}

fn a_bad_change_keeps_the_old_and_says_why(cluster: &Cluster, pods: &[Pod; 2]) {
    let path = "namespaces/default/sandboxpolicies/agent";
    assert_eq!(verdict(cluster, path)["status"], "True");
    cluster.set_policy("default", "agent", "{allow: [denied.test, 'not a name']}");
    assert_eq!(verdict(cluster, path)["status"], "False");
    cluster.kubectl("get sandboxpolicy agent").shows("not a name");

    // Nodes see changes in order, so one that has this policy has seen the bad one.
    cluster.set_policy("default", "later", "{allow: [allowed.test]}");
    let later = [1, 2].map(|node| {
        Pod::plain(cluster, "default", &format!("later-{node}")).under("later").on(node).create()
    });
    let newcomer = agent(cluster, "newcomer").create();
    for pod in &later {
        pod.wait_for_policy();
    }
    for pod in pods.iter().chain([&newcomer]) {
        let mut shell = pod.shell();
        shell.fetch("allowed.test", 80).prints(A);
        shell.fetch("denied.test", 80).unresolved();
    }

    cluster.set_policy("default", "agent", "{allow: [allowed.test, third.example.test]}");
    assert_eq!(verdict(cluster, path)["status"], "True");
}

fn set_ceiling(cluster: &Cluster, name: &str, allow: &str) -> Outcome {
    cluster.apply(format!(
        "{{apiVersion: agentbox.org/v1alpha1, kind: SandboxCeiling, \
         metadata: {{name: {name}}}, spec: {{network: {{allow: [{allow}]}}}}}}"
    ))
}

fn the_ceiling_bounds_every_policy(lab: &Lab, cluster: &Cluster, pods: &[Pod; 2]) {
    let mut shells = pods.each_ref().map(|pod| pod.wait_for_policy().shell());
    for shell in &mut shells {
        shell.fetch("third.example.test", 80).prints(C);
    }
    set_ceiling(cluster, "second", "allowed.test").fails().complains("its name must be");
    set_ceiling(cluster, "cluster", "allowed.test").ok();
    for shell in &mut shells {
        cluster
            .eventually("the ceiling binds", || shell.fetch("third.example.test", 80).status == 2);
    }

    set_ceiling(cluster, "cluster", "third.example.test, 'not a name'").ok();
    assert_eq!(verdict(cluster, "sandboxceilings/cluster")["status"], "False");
    let before = lab.packets.to_port(C, 8080);
    cluster.set_policy(
        "default",
        "agent",
        format!("{{allow: [allowed.test, third.example.test, {C}]}}"),
    );
    let newcomer = agent(cluster, "bounded").create();
    for pod in pods.iter().chain([&newcomer]) {
        let mut shell = pod.wait_for_policy().shell();
        shell.fetch("third.example.test", 80).unresolved();
        shell.fetch(C, 8080).refused();
        shell.fetch("allowed.test", 80).prints(A);
    }
    assert_eq!(lab.packets.to_port(C, 8080), before);

    cluster.kubectl("delete sandboxceiling cluster").ok();
    for shell in &mut shells {
        cluster.eventually("the ceiling is lifted", || shell.fetch(C, 8080).status == 0);
    }
}

fn a_service_that_is_an_alias_is_judged_by_its_target(lab: &Lab, cluster: &Cluster, pod: &Pod) {
    let (service, target, server) =
        ("db.default.svc.cluster.local", "n7.example.test", numbered(7));
    cluster.kubectl(format!("create service externalname db --external-name {target}")).ok();
    cluster.eventually("cluster DNS has the alias", || {
        cluster.on_node(1, format!("dig +short @10.96.0.10 {service}")).text().contains(target)
    });
    set_ceiling(cluster, "cluster", "'*.svc.cluster.local:*'").ok();
    let mut shell = pod.shell();
    cluster.eventually("the ceiling binds", || shell.fetch("allowed.test", 80).status == 2);
    cluster.set_policy(
        "default",
        "agent",
        format!("{{allow: ['{service}:5432', '{target}:5432']}}"),
    );
    pod.wait_for_policy();
    shell.fetch(service, 5432).fails();
    assert_eq!(lab.packets.to(server), 0);

    set_ceiling(cluster, "cluster", &format!("'*.svc.cluster.local:*', '{target}:*'")).ok();
    // Not HTTP, in which the client would have to name the target.
    let dial = format!("echo | probe raw-tcp {service} 5432");
    cluster.eventually("the target is reached", || {
        shell.sh(&dial);
        lab.packets.to(server) > 0
    });
    cluster.kubectl("delete sandboxceiling cluster").ok();
    cluster.set_policy("default", "agent", format!("{{allow: [allowed.test, {C}]}}"));
    pod.wait_for_policy();
    cluster.eventually("the ceiling is lifted", || shell.fetch(C, 80).status == 0);
}

fn a_deleted_policy_leaves_no_network(cluster: &Cluster, pods: &[Pod; 2]) {
    cluster.kubectl("delete sandboxpolicy agent").ok();
    for mut shell in pods.each_ref().map(Pod::shell) {
        cluster.eventually("the policy is gone", || {
            shell.sh("cat /run/agentbox/revision").text().is_empty()
        });
        shell.fetch("allowed.test", 80).unresolved();
        shell.fetch(C, 80).refused();
    }
}
