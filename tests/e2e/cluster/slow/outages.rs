//! Whatever part of the cluster dies, nothing opens.

use agentbox_lab::cluster::{Cluster, Pod, SYSTEM};
use agentbox_lab::prelude::*;
use serde_json::json;

use super::traffic::Traffic;
use crate::cluster::{agent, confined, dial_both, expect_no_leak, installed};

#[apply(with_cluster)]
fn kills_of_the_daemon_kubelet_and_the_api_server_open_nothing(lab: &Lab) {
    let cluster = installed(2);
    let plain = Pod::plain(&cluster, "default", "plain").create();
    let mut traffic = Traffic::start(lab, &cluster);
    let on_each_node = |script| [1, 2].map(|node| cluster.on_node(node, script).ok());
    traffic.flows_by_name();
    without_a_daemon_a_new_pod_waits(lab, &cluster, &mut traffic);

    cluster.sh("systemctl kill kube-apiserver").ok();
    traffic.flows_by_name();
    // kubelet starts it again, and it has only its own files to go by.
    cluster.kill_daemon(1);
    cluster.kill_daemon(2);
    traffic.flows();
    traffic.flows_by_name();

    on_each_node("systemctl kill kubelet");
    traffic.flows_by_name();
    cluster.kill_daemon(1);
    cluster.kill_daemon(2);
    traffic.flows();
    on_each_node("systemctl kill containerd");
    traffic.flows();

    cluster.sh("systemctl start kube-apiserver").ok();
    cluster.eventually("the API server is back", || {
        cluster.sh("kubectl get --raw /readyz").status == 0
    });
    on_each_node("systemctl start containerd && systemctl start kubelet");
    traffic.flows_by_name();
    traffic.follows_a_change();
    for node in [1, 2] {
        let pod = agent(&cluster, &format!("after-{node}")).on(node).running(dial_both());
        pod.create().wait_for_log("main", confined());
    }
    expect_no_leak(lab, &plain);
}

fn without_a_daemon_a_new_pod_waits(lab: &Lab, cluster: &Cluster, traffic: &mut Traffic) {
    let keep_agents_to = |node: Option<&str>| {
        let pod = json!({ "nodeSelector": { "kubernetes.io/hostname": node } });
        let patch = json!({ "spec": { "template": { "spec": pod } } });
        cluster.kubectl(format!("patch -n {SYSTEM} daemonset agentbox-node -p '{patch}'")).ok();
    };
    keep_agents_to(Some("elsewhere"));
    cluster.eventually("the agents are gone", || {
        cluster.agents(1).is_empty() && cluster.agents(2).is_empty()
    });
    traffic.flows();

    let pod = agent(cluster, "waiting").running(dial_both()).create();
    cluster.eventually("the pod's events say why it waits", || {
        let events = pod.events("FailedCreatePodSandBox");
        events.iter().any(|it| it["message"].to_string().contains("agentboxd does not answer"))
    });
    assert_eq!(pod.object()["status"]["phase"], "Pending");
    assert_eq!(lab.packets.to(A) + lab.packets.to(B), 0);

    keep_agents_to(None);
    pod.wait_for_log("main", confined());
    traffic.flows_by_name();
}
