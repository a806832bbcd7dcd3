//! A real Kubernetes cluster on the lab host, which the scripts in `tests/cluster/` start.

mod pod;

use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use pod::{Pod, container};

use crate::files::write_as_root;
use crate::paths::CLUSTER_FILES;
use crate::process::{Outcome, Process};
use crate::users::ROOT;

/// The lab's image, as the nodes know it.
pub const IMAGE: &str = "lab:local";
/// The namespace of the product's own pods.
pub const SYSTEM: &str = "agentbox-system";
/// A kustomization that installs the product from the lab's image of it.
pub const OVERLAY: &str = "/root/agentbox";

/// How long anything in a cluster may take. Kubernetes retries some things only after a minute.
const PATIENCE: Duration = Duration::from_secs(240);
/// The machine's settings that kubelet and kube-proxy would write if the nodes let them.
const MACHINE_SETTINGS: &str = "cd /proc/sys && grep . vm/overcommit_memory vm/panic_on_oom \
    kernel/panic kernel/panic_on_oops kernel/keys/root_max* net/netfilter/nf_conntrack_[mb]*";

/// A running cluster. It ends with the lab. If a test fails, it prints its state and logs.
pub struct Cluster {
    /// The nodes are `node-1` and so on.
    pub nodes: u8,
}

impl Cluster {
    /// Starts a cluster without the product, and waits until it runs pods and answers lookups.
    #[track_caller]
    pub fn start(nodes: u8) -> Self {
        let settings = ROOT.sh(MACHINE_SETTINGS).ok();
        write_overlay("local");
        let cluster = Self { nodes };
        // What it leaves running would keep a pipe open.
        let up = format!("{CLUSTER_FILES}/scripts/up {nodes} >/var/log/up.log 2>&1");
        cluster.sh(format!("{up} || ! cat /var/log/up.log")).ok();
        for node in 1..=nodes {
            let lookup =
                "dig +short +tries=1 +time=1 @10.96.0.10 kubernetes.default.svc.cluster.local";
            cluster.eventually("cluster DNS answers", || {
                cluster.on_node(node, lookup).text() == "10.96.0.1"
            });
            cluster.eventually("the node takes pods", || {
                cluster.get(format!("/api/v1/nodes/node-{node}"))["spec"]["taints"].is_null()
            });
        }
        assert_eq!(ROOT.sh(MACHINE_SETTINGS).ok(), settings, "the cluster changed the machine");
        cluster
    }

    /// Installs the product as its manual says, and waits until every node is ready for sandboxes.
    #[track_caller]
    pub fn install(&self) {
        self.kubectl(format!("apply -k {OVERLAY}")).ok();
        self.eventually("every node is ready for sandboxes", || {
            let ready = self.list("/api/v1/nodes?labelSelector=agentbox.org/ready=true");
            ready.len() == usize::from(self.nodes)
        });
    }

    /// Runs a script on the lab host, where the control plane and kubectl are.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> Outcome {
        Process::spawn(ROOT.command("sh").args(["-c", script.as_ref()])).finish_within(PATIENCE)
    }

    /// Runs kubectl as the administrator. A shell reads the arguments.
    #[track_caller]
    pub fn kubectl(&self, arguments: impl Display) -> Outcome {
        self.sh(format!("kubectl {arguments}"))
    }

    /// Runs `kubectl apply` on YAML or JSON.
    #[track_caller]
    pub fn apply(&self, manifest: impl Display) -> Outcome {
        self.kubectl(format!("apply -f - <<'END'\n{manifest}\nEND"))
    }

    /// Runs a script as root of a node, which has a `systemctl` for containerd, kubelet and kube-proxy.
    #[track_caller]
    pub fn on_node(&self, node: u8, script: impl AsRef<str>) -> Outcome {
        let arguments = [&node.to_string(), "sh", "-c", script.as_ref()];
        Process::spawn(ROOT.command("on-node").args(arguments)).finish_within(PATIENCE)
    }

    /// Reads a path of the API, far more cheaply than kubectl. A failure gives null.
    pub fn get(&self, path: impl Display) -> Value {
        let answer = self.sh(format!(". {CLUSTER_FILES}/scripts/settings; api '{path}'"));
        serde_json::from_slice(&answer.stdout).unwrap_or_default()
    }

    /// The items at a path of the API.
    pub fn list(&self, path: impl Display) -> Vec<Value> {
        self.get(path)["items"].as_array().cloned().unwrap_or_default()
    }

    /// Makes a namespace, and waits for the ServiceAccount without which it takes no pod.
    #[track_caller]
    pub fn add_namespace(&self, name: &str) {
        self.kubectl(format!("create namespace {name}")).ok();
        self.eventually("the namespace takes pods", || {
            self.get(format!("/api/v1/namespaces/{name}/serviceaccounts/default")).is_object()
        });
    }

    /// Makes or changes a SandboxPolicy. `network` is one line of YAML.
    #[track_caller]
    pub fn set_policy(&self, namespace: &str, name: &str, network: impl Display) {
        self.apply(format!(
            "{{apiVersion: agentbox.org/v1alpha1, kind: SandboxPolicy, \
             metadata: {{namespace: {namespace}, name: {name}}}, spec: {{network: {network}}}}}"
        ))
        .ok();
    }

    /// The product's pods on a node: one, but for two during an upgrade.
    pub fn agents(&self, node: u8) -> Vec<Value> {
        self.list(format!(
            "/api/v1/namespaces/{SYSTEM}/pods?labelSelector=app.kubernetes.io/name=agentbox-node\
             &fieldSelector=spec.nodeName=node-{node}"
        ))
    }

    /// Runs agentboxctl in the product's pod on a node.
    #[track_caller]
    pub fn agentboxctl(&self, node: u8, arguments: impl Display) -> Outcome {
        let pod = &self.agents(node)[0]["metadata"]["name"];
        self.kubectl(format!("exec -n {SYSTEM} {pod} -c agentbox -- agentboxctl {arguments}"))
    }

    /// Ends a node's daemon with SIGKILL. kubelet, if it runs, soon starts another.
    #[track_caller]
    pub fn kill_daemon(&self, node: u8) {
        let daemon = "pgrep --exact agentboxd --parent $(cat /run/agentboxd/node.lock)";
        let pid = self.on_node(node, daemon).ok();
        self.on_node(node, format!("kill -KILL {pid}")).ok();
        self.eventually("the daemon is gone", || {
            self.on_node(node, format!("kill -0 {pid}")).status != 0
        });
    }

    /// Polls, at a pace that leaves the cluster some processor, until `condition` holds.
    #[track_caller]
    pub fn eventually(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
            thread::sleep(Duration::from_millis(250));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let report = format!("{CLUSTER_FILES}/scripts/report");
            let _ = ROOT.command(report).arg(self.nodes.to_string()).status();
        }
    }
}

/// Makes [`OVERLAY`] install this tag of the image `agentbox`.
pub fn write_overlay(tag: &str) {
    let kustomization = json!({
        "resources": [format!("../..{CLUSTER_FILES}/manifests")],
        "images": [{ "name": "agentbox", "newTag": tag }],
    });
    write_as_root(&format!("{OVERLAY}/kustomization.yaml"), &kustomization.to_string());
}
