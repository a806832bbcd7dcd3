//! What the manifests bring, their upgrade and their removal.

use agentbox_lab::cluster::{self, Cluster, IMAGE, OVERLAY, Pod, SYSTEM};
use agentbox_lab::paths::CLUSTER_FILES;
use agentbox_lab::prelude::*;
use serde_json::json;

use super::traffic::Traffic;
use crate::cluster::{agent, confined, dial_both, expect_no_leak};

#[apply(with_cluster)]
fn it_is_installed_upgraded_and_removed_under_running_pods(lab: &Lab) {
    let cluster = Cluster::start(2);
    let plain = Pod::plain(&cluster, "default", "plain").create();
    plain.wait_until_ready();
    cluster.add_namespace("agents");
    let before = traces(&cluster);
    cluster.install();
    cluster.set_policy("default", "agent", "{allow: [allowed.test]}");

    chosen_namespaces_admit_only_confined_pods(&cluster);
    each_account_has_only_its_own_rights(&cluster);
    an_upgrade_leaves_no_gap(lab, &cluster);

    let uninstall = format!("{CLUSTER_FILES}/manifests/uninstall");
    cluster.sh(&uninstall).fails().complains("default/traffic-1");
    cluster.kubectl("delete pods --selector app!=plain").ok();
    cluster.sh(&uninstall).ok();
    cluster.eventually("its pods are gone", || {
        cluster.agents(1).is_empty() && cluster.agents(2).is_empty()
    });
    assert_eq!(traces(&cluster), before);
    assert_eq!(plain.object()["status"]["containerStatuses"][0]["restartCount"], 0);
    cluster.apply(agent(&cluster, "refused").manifest).fails().complains("RuntimeClass");

    cluster.install();
    cluster.set_policy("default", "agent", "{allow: [allowed.test]}");
    agent(&cluster, "again").running(dial_both()).create().wait_for_log("main", confined());
    expect_no_leak(lab, &plain);
}

/// All that an installation changes, in the cluster and on its nodes, but for the deny log.
fn traces(cluster: &Cluster) -> Vec<String> {
    let kinds = "crds,namespaces,runtimeclasses,clusterroles,clusterrolebindings,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings";
    let on_node = "cat /etc/containerd/config.toml; nft list tables | grep agentbox
        find /etc /run /var/lib /sys/fs/bpf /sys/fs/cgroup -maxdepth 2 -name 'agentbox*' ! -name agentbox-lab
        pgrep --list-name agentbox; true";
    vec![
        cluster.kubectl(format!("get {kinds} --output name")).ok(),
        cluster.kubectl("get nodes --output jsonpath={..metadata.labels}").ok(),
        cluster.on_node(1, on_node).ok(),
        cluster.on_node(2, on_node).ok(),
    ]
}

fn chosen_namespaces_admit_only_confined_pods(cluster: &Cluster) {
    cluster.kubectl("label namespace agents agentbox.org/required=true").ok();
    let plain = Pod::plain(cluster, "agents", "pod");
    let with_class = plain.clone().with_class();
    let offer = |pod: &Pod| {
        cluster.kubectl(format!("create --dry-run=server -f - <<'END'\n{}\nEND", pod.manifest))
    };
    cluster.eventually("the API server has seen the label", || offer(&plain).status != 0);
    offer(&plain).fails().complains("runtimeClassName: agentbox");
    offer(&with_class).fails().complains("pod-security.kubernetes.io/enforce");

    cluster.kubectl("label namespace agents pod-security.kubernetes.io/enforce=baseline").ok();
    cluster.eventually("a pod of the class is admitted", || offer(&with_class).status == 0);
    offer(&plain).fails().complains("runtimeClassName: agentbox");
    offer(&with_class.clone().with("hostNetwork", json!(true))).fails().complains("PodSecurity");
    let mut probing = with_class.clone();
    let probe = json!({ "httpGet": { "host": "denied.test", "port": 80 } });
    probing.manifest["spec"]["containers"][0]["livenessProbe"] = probe;
    // From 1.34 Pod Security would refuse it first.
    cluster.kubectl("label namespace agents pod-security.kubernetes.io/enforce-version=v1.30").ok();
    cluster.eventually("a probe of another host is refused", || {
        offer(&probing).stderr.contains("may call only its own pod")
    });
    for added in [json!({ "privileged": true }), json!({ "capabilities": { "add": ["NET_RAW"] } })]
    {
        let main = json!({ "name": "main", "image": IMAGE, "securityContext": added });
        offer(&with_class.clone().with("containers", json!([main])))
            .fails()
            .complains("PodSecurity");
    }
}

fn each_account_has_only_its_own_rights(cluster: &Cluster) {
    for role in ["admin", "edit"] {
        cluster
            .kubectl(format!("create rolebinding {role} --clusterrole {role} --user {role}"))
            .ok();
    }
    let [node, controller] =
        ["node", "controller"].map(|it| format!("system:serviceaccount:{SYSTEM}:agentbox-{it}"));
    for (user, action, answer) in [
        ("admin", "update sandboxpolicies", "yes"),
        ("admin", "update sandboxpolicies -n agents", "no"),
        ("admin", "update sandboxpolicies --subresource status", "no"),
        ("admin", "update sandboxceilings", "no"),
        ("edit", "get sandboxpolicies", "yes"),
        ("edit", "update sandboxpolicies", "no"),
        (&node, "watch sandboxpolicies", "yes"),
        (&node, "update sandboxpolicies", "no"),
        (&node, "get secrets", "no"),
        (&node, "create pods", "no"),
        (&controller, "update sandboxpolicies", "no"),
        (&controller, "get secrets", "no"),
    ] {
        let said = cluster.kubectl(format!("auth can-i {action} --as {user}")).text();
        assert_eq!(said, answer, "{user}: {action}");
    }

    // With a token such as the agent of node 1 has.
    let pod = &cluster.agents(1)[0]["metadata"]["name"];
    let bound = format!("-n {SYSTEM} --bound-object-kind Pod --bound-object-name {pod}");
    let token = cluster.kubectl(format!("create token agentbox-node {bound}")).ok();
    let patch = |node: &str, label: &str| {
        cluster.sh(format!(
            ". {CLUSTER_FILES}/scripts/settings
             curl -sS --fail-with-body --cacert $KEYS/ca.pem --oauth2-bearer {token} -X PATCH \
             -H 'Content-Type: application/merge-patch+json' -d '{}' \
             https://$CONTROL_PLANE:6443/api/v1/nodes/{node}",
            json!({ "metadata": { "labels": { label: "true" } } })
        ))
    };
    patch("node-1", "agentbox.org/ready").ok();
    patch("node-1", "other").fails().shows("only the label");
    patch("node-2", "agentbox.org/ready").fails().shows("only the node");
}

fn an_upgrade_leaves_no_gap(lab: &Lab, cluster: &Cluster) {
    let mut traffic = Traffic::start(lab, cluster);
    traffic.flows_by_name();
    let tag = "ctr -n k8s.io images tag $name ${name%:*}:next";
    for node in [1, 2] {
        cluster
            .on_node(
                node,
                format!("name=$(ctr -n k8s.io images ls -q | grep /agentbox:local); {tag}"),
            )
            .ok();
    }
    cluster::write_overlay("next");
    cluster.kubectl(format!("apply -k {OVERLAY}")).ok();

    // Pods keep starting meanwhile, each of them confined.
    let is_upgraded = |node| matches!(&cluster.agents(node)[..], [only] if only["spec"]["containers"][0]["image"] == "agentbox:next");
    let mut started = 0;
    cluster.eventually("only the new agents are left", || {
        started += 1;
        let pods = [1, 2].map(|node| {
            agent(cluster, &format!("meanwhile-{started}-{node}"))
                .on(node)
                .running(format!("probe tcp {B} 80; echo status $?"))
                .create()
        });
        for pod in pods {
            pod.wait_for_log("main", "status 1");
        }
        traffic.flows();
        is_upgraded(1) && is_upgraded(2)
    });
    cluster.kubectl(format!("rollout status -n {SYSTEM} daemonset,deployment")).ok();
    traffic.flows_by_name();
    traffic.follows_a_change();
    for pod in cluster.list("/api/v1/namespaces/default/pods") {
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{pod}");
    }
}
