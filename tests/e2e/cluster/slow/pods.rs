//! What holds for each pod of the class.

use agentbox_lab::cluster::{Cluster, IMAGE, Pod, container};
use agentbox_lab::prelude::*;
use serde_json::{Value, json};

use crate::cluster::{
    agent, confined, dial_both, expect_no_leak, installed, serve, wait_for_service,
};

#[apply(with_cluster)]
fn fifty_pods_that_dial_at_once_deliver_no_packet(lab: &Lab) {
    const COUNT: usize = 50;
    const AT_ONCE: usize = 10;
    let cluster = installed(2);
    let dial = |name: &str, host: &str, node| {
        let main =
            json!({ "name": "main", "image": IMAGE, "command": ["probe", "tcp", host, "80"] });
        let pod = agent(&cluster, name).on(node).with("containers", json!([main]));
        pod.with("restartPolicy", json!("Never"))
    };
    let allowed = [1, 2].map(|node| dial(&format!("twin-{node}"), "allowed.test", node).create());
    let denied = (0..COUNT).map(|n| dial(&format!("dial-{n}"), &B.to_string(), 1 + n as u8 % 2));
    let denied = Vec::from_iter(denied.map(|pod| pod.manifest));
    let failed =
        || cluster.list("/api/v1/namespaces/default/pods?fieldSelector=status.phase=Failed");
    // With many more at once on a busy machine, containerd's calls to its shims time out.
    for (items, wave) in denied.chunks(AT_ONCE).zip(1..) {
        cluster.apply(json!({ "apiVersion": "v1", "kind": "List", "items": items })).ok();
        cluster.eventually("all have dialled", || failed().len() >= wave * AT_ONCE);
    }
    for pod in failed() {
        let state = &pod["status"]["containerStatuses"][0]["state"];
        assert_eq!(state["terminated"]["exitCode"], 1, "{}: {state}", pod["metadata"]["name"]);
    }
    for twin in allowed {
        twin.wait_for_log("main", A);
    }
    for node in [1, 2] {
        let log = cluster.agentboxctl(node, "deny-log --json").ok();
        assert_eq!(log.lines().filter(|line| line.contains(&B.to_string())).count(), COUNT / 2);
        cluster.eventually("the sandboxes of ended pods are gone", || {
            cluster.on_node(node, "ls -A /var/lib/agentbox/sandboxes").ok().is_empty()
        });
    }
    expect_no_leak(lab, &Pod::plain(&cluster, "default", "plain").create());
}

#[apply(with_cluster)]
fn a_pod_is_one_sandbox(lab: &Lab) {
    let cluster = installed(2);
    let web = serve(&cluster, "web", 2);
    every_container_is_confined(&cluster);
    a_pod_without_a_policy_has_no_network(lab, &cluster);
    sockets_that_no_wall_sees_are_refused(&cluster, &web);
    only_the_node_and_listed_ports_get_in(&cluster, &web);
    a_listed_service_is_reached_by_its_short_name(&cluster);
    denials_are_reported_and_their_events_are_bounded(&cluster);
    expect_no_leak(lab, &web);
}

fn every_container_is_confined(cluster: &Cluster) {
    let staying = format!("{}; exec sleep 3600", dial_both());
    let mut side = container("side", &staying);
    side["restartPolicy"] = json!("Always");
    // A pod's containers share /dev/shm, which outlasts each of them.
    let twice = format!("[ -e /dev/shm/ran ] || exec touch /dev/shm/ran; {staying}");
    let pod = agent(cluster, "many")
        .on(1)
        .with("initContainers", json!([container("init", dial_both()), side]))
        .with("containers", json!([container("main", &staying), container("restarted", twice)]))
        .create();
    for name in ["init", "side", "main", "restarted"] {
        pod.wait_for_log(name, confined());
    }
    let debug = format!("debug many --profile general --image {IMAGE} -c ephemeral");
    cluster.kubectl(format!("{debug} -- sh -c '{}'", dial_both())).ok();
    pod.wait_for_log("ephemeral", confined());
    let mut shell = pod.shell();
    shell.sh(dial_both()).prints(confined());
    shell.send(B, 123).refused();
    shell.sh("probe serve 127.0.0.1 3000").ok();
    cluster.kubectl("exec many -c side -- probe tcp 127.0.0.1 3000").prints("probe");
    cluster.agentboxctl(1, "status").shows("default_many");

    // kubelet answers the end of the pause container with new namespaces, in the same cgroup.
    let restarts = || pod.object()["status"]["containerStatuses"][0]["restartCount"].clone();
    assert_eq!(restarts(), 0);
    let pause =
        r#"'labels."io.kubernetes.pod.name"==many,labels."io.cri-containerd.kind"==sandbox'"#;
    let ctr = "ctr --namespace k8s.io";
    cluster.on_node(1, format!("{ctr} task kill -s KILL $({ctr} container ls -q {pause})")).ok();
    cluster.eventually("the pod has started again", || restarts() == 1);
    pod.wait_for_log("main", confined());
}

fn a_pod_without_a_policy_has_no_network(lab: &Lab, cluster: &Cluster) {
    let before = lab.packets.to(A);
    let unnamed = Pod::plain(cluster, "default", "unnamed").with_class().create();
    let early = Pod::plain(cluster, "default", "early").under("late").create();
    for pod in [&unnamed, &early] {
        let mut shell = pod.shell();
        shell.fetch("allowed.test", 80).unresolved().complains("SandboxPolicy");
        shell.fetch(A, 80).refused();
        shell.fetch("10.96.0.1", 443).refused().complains("connect");
    }
    assert_eq!(lab.packets.to(A), before);
    cluster.set_policy("default", "late", "{allow: [allowed.test]}");
    early.wait_for_policy().shell().fetch("allowed.test", 80).prints(A);
}

fn sockets_that_no_wall_sees_are_refused(cluster: &Cluster, plain: &Pod) {
    let packet_socket = "probe socket 17 3 0";
    plain.shell().sh(packet_socket).ok();
    let pod = agent(cluster, "raw").running(format!("{packet_socket}; echo status $?")).create();
    pod.wait_for_log("main", "status 1");
    let mut shell = pod.shell();
    shell.sh(packet_socket).refused();
    let vsock = "probe socket 40 1 0";
    shell.sh(vsock).refused();
    // On a kernel without vsock, only this tells that the filter is there.
    shell.sh("grep Seccomp: /proc/self/status").shows(2);
}

fn only_the_node_and_listed_ports_get_in(cluster: &Cluster, caller: &Pod) {
    cluster.set_policy("default", "server", "{inbound: [8080]}");
    let mut pod = Pod::plain(cluster, "default", "server").under("server").on(1);
    pod = pod.running("for port in 8080 8081 8082; do probe serve 0.0.0.0 $port; done");
    let probe = |kind: &str, port| json!({ kind: { "port": port }, "periodSeconds": 1, "failureThreshold": 200 });
    pod.manifest["spec"]["containers"][0]["startupProbe"] = probe("tcpSocket", 8081);
    pod.manifest["spec"]["containers"][0]["readinessProbe"] = probe("httpGet", 8082);
    let pod = pod.create();
    let address = pod.wait_until_ready().object()["status"]["podIP"].clone();

    let neighbour = Pod::plain(cluster, "default", "neighbour").on(1).create();
    for mut shell in [caller.shell(), neighbour.shell()] {
        shell.sh(format!("curl -sS {address}:8080")).prints("probe");
        assert_eq!(shell.sh(format!("curl -s -m 1 {address}:8082")).fails().text(), "");
    }
    cluster.eventually("the call is an event", || !pod.events("IngressDenied").is_empty());
}

fn a_listed_service_is_reached_by_its_short_name(cluster: &Cluster) {
    cluster.kubectl("expose pod web --name other --port 80 --target-port 8080").ok();
    cluster.set_policy("default", "client", "{allow: [web.default.svc.cluster.local]}");
    let pods = [1, 2].map(|node| {
        Pod::plain(cluster, "default", &format!("client-{node}")).under("client").on(node).create()
    });
    for (pod, node) in pods.iter().zip(1..) {
        wait_for_service(cluster, "other", node);
        let mut shell = pod.shell();
        for name in ["web", "web.default", "web.default.svc", "web.default.svc.cluster.local"] {
            assert_eq!(shell.sh(format!("curl -sS {name}")).prints("probe").stderr, "", "{name}");
        }
        shell.sh("curl -sS other").fails().complains("blocked");
    }
}

fn denials_are_reported_and_their_events_are_bounded(cluster: &Cluster) {
    const NAMES: usize = 40;
    let counted = || -> usize {
        let metrics = cluster.sh("curl -sS 10.200.0.12:9469/metrics").ok();
        let lines = metrics.lines().filter(|line| line.starts_with("agentbox_denials_total"));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    };
    let before = counted();
    let script =
        format!("for n in $(seq {NAMES}); do probe tcp n$n.example.test 80; done; echo done");
    let noisy = agent(cluster, "noisy").on(2).running(script).create();
    let log = noisy.wait_for_log("main", "done");
    assert!(log.contains("agentbox: n1.example.test is blocked"), "{log}");
    cluster.eventually("the metrics count them", || counted() >= before + NAMES);

    // A node writes its events in order, so after this pod's none of the other's is on its way.
    let quiet = agent(cluster, "quiet").on(2).running("probe tcp denied.test 80").create();
    cluster.eventually("a neighbour has its event", || !quiet.events("EgressDenied").is_empty());
    let events = noisy.events("EgressDenied");
    let messages = Vec::from_iter(events.iter().map(|it| &it["message"]).filter_map(Value::as_str));
    assert!((1..=NAMES / 4).contains(&messages.len()), "{messages:#?}");
    assert!(messages.iter().any(|it| it.contains("n1.example.test")), "{messages:#?}");
}
