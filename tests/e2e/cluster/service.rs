//! `serve --kubernetes`, installed from its manifests with two replicas and a real PostgreSQL.

use std::fs;
use std::net::SocketAddr;

use agentbox_lab::cluster::{Cluster, IMAGE};
use agentbox_lab::paths::CLUSTER_FILES;
use agentbox_lab::prelude::*;
use agentbox_lab::service::grpc::{Grpc, NOT_FOUND, Status, UNAUTHENTICATED};
use agentbox_lab::service::rest::Curl;
use serde_json::{Value, json};

use crate::service::clients::script_line;
use crate::service::requests::{bash, online, output, record, records, text, with};

const KEY: &str = "a-key-for-the-tests";
const OTHER_KEY: &str = "another-teams-own-key";
const PODS: &str = "/api/v1/namespaces/agentbox-serve/pods";
const POLICIES: &str = "/apis/agentbox.org/v1alpha1/namespaces/agentbox-serve/sandboxpolicies";
/// The lab host, as pods reach it.
const HOST: &str = "10.200.0.1";
/// The host and all nodes have this folder.
const VOLUME: &str = "/run/agentbox-lab/cluster/shared/tenants";

struct Replicas {
    cluster: Cluster,
    _database: Process,
}

impl Replicas {
    /// `sessions` is that part of the settings.
    fn install(nodes: u8, sessions: &str) -> Self {
        let script = format!(
            "PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
            initdb --auth trust --no-sync --encoding UTF8 --locale C data || exit
            echo 'host all all all trust' >>data/pg_hba.conf
            exec postgres -D data -k /tmp -F -h {HOST} 2>&1"
        );
        let cluster = Cluster::start(nodes);
        let mut database = Process::spawn(CAROL.command("sh").args(["-c", &script]));
        database.wait_for_output("ready to accept connections");
        cluster.install();

        cluster.sh(format!("install -d -o 65534 {VOLUME}")).ok();
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "tenants"},
            "spec": {
                "accessModes": ["ReadWriteMany"],
                "capacity": {"storage": "100Gi"},
                "hostPath": {"path": VOLUME},
            },
        });
        cluster.apply(volume).ok();
        let overlay = json!({
            "resources": [format!("../..{CLUSTER_FILES}/manifests/serve")],
            "images": [{"name": "agentbox", "newTag": "local"}],
        });
        fs::create_dir("/root/serve").unwrap();
        fs::write("/root/serve/kustomization.yaml", overlay.to_string()).unwrap();
        cluster.kubectl("apply -k /root/serve").ok();
        let replicas = Self { cluster, _database: database };
        replicas.add_secret(sessions);
        replicas
    }

    fn add_secret(&self, sessions: &str) {
        let settings = format!(
            "behind_proxy: true\nkeys: {{tests: {KEY}, other: {OTHER_KEY}}}\n\
             history: {{url: 'postgres://carol@{HOST}/postgres'}}\nsessions: {sessions}"
        );
        let policy = "network: {allow: [allowed.test, '*.example.test']}";
        fs::write("/root/serve.yaml", settings)
            .and(fs::write("/root/policy.yaml", policy))
            .unwrap();
        self.kubectl(format!(
            "create secret generic agentbox-serve --from-literal image={IMAGE} \
             --from-file /root/serve.yaml --from-file /root/policy.yaml"
        ));
    }

    /// Replaces both replicas, as an upgrade does.
    fn restart_with(&self, sessions: &str) {
        self.kubectl("delete secret agentbox-serve");
        self.add_secret(sessions);
        self.kubectl("rollout restart deployment agentbox-serve");
        self.kubectl("rollout status deployment agentbox-serve");
        self.cluster.eventually("the old replicas are gone", || self.pods("name").len() == 2);
    }

    fn kubectl(&self, arguments: impl AsRef<str>) {
        self.cluster.kubectl(format!("-n agentbox-serve {}", arguments.as_ref())).ok();
    }

    /// Waits until two are ready.
    fn ready(&self) -> [Replica; 2] {
        let mut ready = Vec::new();
        self.cluster.eventually("two replicas are ready", || {
            ready = self.pods("name");
            ready.retain(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
            ready.len() == 2
        });
        [0, 1].map(|index| Replica(ready[index].clone()))
    }

    /// The replicas have the label `name`, and their sandboxes `managed-by`.
    fn pods(&self, label: &str) -> Vec<Value> {
        self.cluster.list(format!("{PODS}?labelSelector=app.kubernetes.io/{label}=agentbox-serve"))
    }

    /// It is stopped first, so that it cannot act on TERM.
    fn kill(&self, Replica(pod): &Replica) {
        let node = text(&pod["spec"]["nodeName"]).trim_start_matches("node-").parse().unwrap();
        let container = text(&pod["status"]["containerStatuses"][0]["containerID"]);
        let container = container.trim_start_matches("containerd://");
        self.cluster.on_node(node, format!("ctr -n k8s.io task kill -s STOP {container}")).ok();
        let name = text(&pod["metadata"]["name"]);
        self.kubectl(format!("delete pod {name} --grace-period 1"));
    }

    fn expect_no_leftovers(&self) {
        self.cluster.eventually("no sandbox and no policy is left", || {
            self.pods("managed-by").is_empty() && self.cluster.get(POLICIES)["items"] == json!([])
        });
    }

    /// Runs cases of the scripts that test the service on one machine.
    fn pass(&self, replica: &Replica, cases: &str) {
        let variables = format!("SERVICE_ADDRESS={} SERVICE_KEY={KEY}", replica.address(50051));
        self.cluster.sh(format!("{variables} {}", script_line(cases))).ok();
    }
}

/// Its pod.
struct Replica(Value);

impl Replica {
    fn address(&self, port: u16) -> SocketAddr {
        SocketAddr::new(text(&self.0["status"]["podIP"]).parse().unwrap(), port)
    }

    fn grpc(&self, key: &str) -> Grpc {
        Grpc::connect(ALICE, self.address(50051)).header("x-api-key", key)
    }

    fn rest(&self, key: &str) -> Curl {
        Curl::new(ALICE, format!("http://{}", self.address(8080)))
            .header(format!("x-api-key: {key}"))
    }
}

#[apply(with_cluster)]
fn a_session_made_through_one_replica_is_used_through_another_after_a_kill(lab: &Lab) {
    let replicas = Replicas::install(2, "{}");
    let [first, second] = replicas.ready();
    let maker = first.grpc(KEY);
    maker.create_with("work", "ann", "allowed.test").unwrap();
    maker.write("work", "notes", "kept").unwrap();
    maker.write("work", "tick", "while sleep 0.1; do echo tick; echo >>/tmp/ticks; done").unwrap();
    maker.sh("work", "echo in memory >/tmp/scratch; sh tick &").unwrap();
    let finished = first.rest(KEY).execute(online(bash("curl -sS allowed.test")));
    assert_eq!(output(&finished), format!("{A}\n"));
    let mut stream = first.rest(KEY).begin("/execute/stream", bash("echo begun; sleep 600"));
    let cut_off = json!({"id": stream.until("begun").header("x-execution-id")});

    replicas.kill(&first);

    let user = second.grpc(KEY);
    assert_eq!(user.list().unwrap(), ["work"]);
    assert_eq!(user.sh("work", "cat notes /tmp/scratch").unwrap(), "keptin memory");
    user.sh("work", "rm /tmp/ticks; until [ -e /tmp/ticks ]; do sleep 0.1; done").unwrap();
    assert_eq!(user.sh("work", "curl -sS allowed.test").unwrap(), A.to_string());
    for host in ["denied.test", "n1.example.test", &B.to_string()] {
        let denied = user.exec("work", &format!("curl -sS {host}")).unwrap();
        assert!(denied.code > 0 && denied.stderr.contains("blocked"), "{denied:?}");
    }
    assert_eq!(lab.web.connections(), [(A, 80).into(); 2]);
    assert_eq!((lab.packets.to(B), lab.packets.to(numbered(1))), (0, 0));

    // Another key has nothing of this one's, even under the same names.
    let stranger = second.grpc(OTHER_KEY);
    assert_eq!(Status::of(second.grpc("").get("work")), UNAUTHENTICATED);
    assert_eq!(Status::of(stranger.get("work")), NOT_FOUND);
    assert!(stranger.list().unwrap().is_empty() && !stranger.destroy("work").unwrap());
    stranger.create("work", "ann").unwrap();
    assert_eq!(stranger.sh("work", "find /workspace /mnt -type f").unwrap(), "");
    assert!(stranger.destroy("work").unwrap());
    assert!(records(&second.rest(OTHER_KEY), "").is_empty());

    // The replica that takes the first one's place has the same history and tenants.
    let third = replicas.ready().into_iter().find(|it| it.address(0) != second.address(0)).unwrap();
    assert_eq!(record(&third.rest(KEY), &finished)["output"], format!("{A}\n"));
    assert!(third.grpc(KEY).destroy("work").unwrap());
    assert_eq!(Status::of(user.get("work")), NOT_FOUND);
    user.create("work", "ann").unwrap();
    assert_eq!(third.grpc(KEY).sh("work", "ls /tmp; cat notes").unwrap(), "kept");
    let stored = format!("{VOLUME}/.keys/tests/ann/workspace/notes");
    assert_eq!(fs::read_to_string(stored).unwrap(), "kept");

    let mut endless = second.rest(KEY).begin("/execute/stream", bash("echo begun; sleep 600"));
    let id = endless.until("begun").header("x-execution-id").unwrap().to_owned();
    third.rest(KEY).call("DELETE", &format!("/executions/{id}")).json(202);
    endless.finish().done();
    assert_eq!(record(&third.rest(KEY), &json!({"id": id}))["status"], "killed");
    replicas.cluster.eventually("the killed replica's execution is over", || {
        record(&third.rest(KEY), &cut_off)["status"] == "error"
    });

    replicas.restart_with("{}");
    let [newest, _] = replicas.ready().map(|it| it.grpc(KEY));
    assert_eq!(newest.sh("work", "cat notes").unwrap(), "kept");
    assert!(newest.destroy("work").unwrap());
    replicas.expect_no_leftovers();
}

#[apply(with_cluster)]
fn commands_files_and_policies_work_as_on_one_machine(lab: &Lab) {
    let replicas = Replicas::install(1, "{limits: {pids_limit: 40}, tenant_quota_mb: 1}");
    let [first, second] = replicas.ready();
    replicas.pass(&first, "sandbox_service.py Commands Files Egress");
    replicas.pass(&second, "session_service.py Programs Transfers Policy Bounds");
    let one_request_each: [SocketAddr; 2] = [(A, 80).into(), (numbered(1), 80).into()];
    assert_eq!(lab.web.connections(), one_request_each.repeat(2));
    assert_eq!((lab.packets.to(B), lab.packets.to_port(A, 8080)), (0, 0));

    let (grpc, rest) = (first.grpc(KEY), first.rest(KEY));
    // The operator's wildcard opens no private address, so a caller's name under it must not.
    lab.dns.point("private.example.test", [PRIVATE]);
    grpc.create_with("limits", "", "private.example.test").unwrap();
    assert!(
        grpc.exec("limits", "curl -sS private.example.test")
            .unwrap()
            .stderr
            .contains("private address")
    );
    assert_eq!(lab.packets.to(PRIVATE), 0);
    grpc.sh("limits", "test ! -e /var/run/secrets && test $(id -u) != 0").unwrap();
    let sleepers = |count| format!("for _ in $(seq {count}); do sleep 2 & done; wait");
    grpc.sh("limits", &sleepers(20)).unwrap();
    assert!(grpc.exec("limits", &sleepers(60)).unwrap().stderr.contains("fork"));
    assert!(grpc.destroy("limits").unwrap());

    grpc.create("full", "ben").unwrap();
    grpc.exec("full", "head -c 3000000 /dev/zero >large").unwrap();
    replicas.cluster.eventually("a tenant's quota ends its session", || {
        second.grpc(KEY).list().unwrap().is_empty()
    });

    rest.get("/health").ok();
    let late = rest.execute(with(bash("echo begun; sleep 600"), "timeout", json!("2s")));
    assert_eq!(
        (record(&rest, &late)["status"].as_str(), text(&late["output"])),
        (Some("timeout"), "begun\n")
    );
    let agent = rest.post("/execute", json!({"language": "claude", "code": "hello"}));
    assert!(agent.refused(400, "VALIDATION_ERROR").contains("no broker"));

    // Two replicas that make one session at once get the same pod.
    std::thread::scope(|scope| {
        for replica in [&first, &second] {
            scope.spawn(|| replica.grpc(KEY).create("both", "").unwrap());
        }
    });
    first.grpc(KEY).write("both", "mark", "one").unwrap();
    assert_eq!(second.grpc(KEY).sh("both", "cat mark").unwrap(), "one");
    // The hosts that a session reports are those of its policy, whoever wrote that.
    let wider = r#"--type merge -p '{"spec": {"network": {"allow": ["n1.example.test"]}}}'"#;
    let pod = format!("{PODS}?labelSelector=agentbox.org/owner");
    replicas.cluster.eventually("one session is left", || replicas.cluster.list(&pod).len() == 1);
    let policy =
        replicas.cluster.list(&pod)[0]["metadata"]["annotations"]["agentbox.policy"].clone();
    replicas.kubectl(format!("patch sandboxpolicy {policy} {wider}"));
    assert_eq!(second.grpc(KEY).hosts("both").unwrap(), ["n1.example.test"]);
    // Its policy goes with a pod that someone else deletes.
    replicas.kubectl("delete pod -l app.kubernetes.io/managed-by=agentbox-serve");
    assert_eq!(Status::of(grpc.get("both")), NOT_FOUND);
    replicas.expect_no_leftovers();

    // The replica that is not called must spare a session that is busy on the other.
    replicas.restart_with("{max: 2, idle_timeout: 10s}");
    replicas.pass(&replicas.ready()[0], "sandbox_service.py Expiry");

    // An execution whose output was cut short is no success.
    let rest = replicas.ready()[0].rest(KEY);
    let mut stream = rest.begin("/execute/stream", bash("echo begun; sleep 600"));
    let cut_off = json!({"id": stream.until("begun").header("x-execution-id")});
    replicas.cluster.on_node(1, "systemctl restart kubelet").ok();
    assert!(stream.finish().streamed("error").contains("lost the connection"));
    assert_eq!(record(&rest, &cut_off)["status"], "error");
    replicas.expect_no_leftovers();
}

#[apply(on_native)]
fn settings_that_replicas_cannot_share_are_refused(_lab: &Lab) {
    let server = "{clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}], \
                  contexts: [{name: a, context: {cluster: a}}], current-context: a}";
    fs::write("/tmp/kubeconfig", server).unwrap();
    let (keys, history) =
        (format!("keys: {{a: {KEY}}}"), "history: {url: 'postgres://127.0.0.1:1/a'}");
    for (yaml, flags, expected) in [
        (keys.clone(), "", "set history.url"),
        (history.into(), "", "every caller needs a key"),
        (format!("{keys}\n{history}"), "--storage ~/tenants", "--claim"),
        (format!("{keys}\n{history}"), "", "cannot reach the cluster"),
    ] {
        let settings = agentbox_lab::service::settings(yaml);
        let serve =
            "KUBECONFIG=/tmp/kubeconfig agentboxctl serve --kubernetes --image a --allow a.test";
        ALICE.sh(format!("{serve} {settings} {flags}")).fails().complains(expected);
    }
}
