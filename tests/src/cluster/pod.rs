//! A pod of the lab's image: its manifest, and what a test does with it.

use serde_json::{Value, json};

use super::{Cluster, IMAGE};
use crate::shell::Shell;
use crate::users::ROOT;

/// A container of the lab's image that runs a shell script.
pub fn container(name: &str, script: impl AsRef<str>) -> Value {
    json!({ "name": name, "image": IMAGE, "command": ["sh", "-c", script.as_ref()] })
}

/// A pod, whether or not it exists yet.
#[derive(Clone)]
pub struct Pod<'a> {
    /// Its cluster.
    pub cluster: &'a Cluster,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What [`create`](Self::create) sends.
    pub manifest: Value,
}

impl<'a> Pod<'a> {
    /// An ordinary pod with the label `app=NAME`, whose container `main` sleeps.
    pub fn plain(cluster: &'a Cluster, namespace: &str, name: &str) -> Self {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "namespace": namespace, "name": name, "labels": { "app": name } },
            "spec": {
                "containers": [container("main", "exec sleep 3600")],
                "terminationGracePeriodSeconds": 1,
            },
        });
        Self { cluster, namespace: namespace.into(), name: name.into(), manifest }
    }

    /// Gives it the class `agentbox`.
    pub fn with_class(self) -> Self {
        self.with("runtimeClassName", json!("agentbox"))
    }

    /// Gives it the class, and names its SandboxPolicy.
    pub fn under(mut self, policy: &str) -> Self {
        self.manifest["metadata"]["annotations"] = json!({ "agentbox.policy": policy });
        self.with_class()
    }

    /// Has the scheduler put it on this node.
    pub fn on(self, node: u8) -> Self {
        self.with("nodeSelector", json!({ "kubernetes.io/hostname": format!("node-{node}") }))
    }

    /// Has `main` run this script before it sleeps.
    pub fn running(self, script: impl AsRef<str>) -> Self {
        let script = format!("{}\nexec sleep 3600", script.as_ref());
        self.with("containers", json!([container("main", script)]))
    }

    /// Sets a field of its `spec`.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.manifest["spec"][field] = value;
        self
    }

    /// Creates it, and does not wait.
    #[track_caller]
    pub fn create(self) -> Self {
        self.cluster.apply(&self.manifest).ok();
        self
    }

    /// The object as the API server has it.
    pub fn object(&self) -> Value {
        self.cluster.get(format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name))
    }

    /// Waits until it is ready.
    #[track_caller]
    pub fn wait_until_ready(&self) -> &Self {
        self.cluster.eventually(&format!("{} is ready", self.name), || {
            let pod = self.object();
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
        });
        self
    }

    /// Waits until it is ready, and starts a shell in `main` with `kubectl exec`.
    #[track_caller]
    pub fn shell(&self) -> Shell {
        self.wait_until_ready();
        let exec = ["exec", "-i", "-n", &self.namespace, &self.name, "-c", "main", "--", "sh"];
        Shell::start(ROOT.command("kubectl").args(exec))
    }

    /// Waits until the present `spec` of its SandboxPolicy is in force.
    #[track_caller]
    pub fn wait_for_policy(&self) -> &Self {
        let name = &self.manifest["metadata"]["annotations"]["agentbox.policy"];
        let (namespace, name) = (&self.namespace, name.as_str().expect("the pod names a policy"));
        let path =
            format!("/apis/agentbox.org/v1alpha1/namespaces/{namespace}/sandboxpolicies/{name}");
        let policy = &self.cluster.get(path)["metadata"];
        let uid = policy["uid"].as_str().expect("the policy exists");
        let revision = format!("{uid}/{}", policy["generation"]);
        self.wait_until_ready().cluster.eventually(
            &format!("{} follows {name}", self.name),
            || {
                let read = format!(
                    "exec -n {namespace} {} -c main -- cat /run/agentbox/revision",
                    self.name
                );
                self.cluster.kubectl(read).text() == revision
            },
        );
        self
    }

    /// Waits until the log of a container contains `text`, and returns the log.
    #[track_caller]
    pub fn wait_for_log(&self, container: &str, text: impl ToString) -> String {
        let (Self { namespace, name, .. }, text) = (self, text.to_string());
        let mut log = String::new();
        self.cluster.eventually(&format!("{container} of {name} logs `{text}`"), || {
            log = self.cluster.kubectl(format!("logs -n {namespace} {name} -c {container}")).text();
            log.contains(&text)
        });
        log
    }

    /// Its events with this reason.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        let Self { namespace, name, .. } = self;
        self.cluster.list(format!(
            "/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name={name},reason={reason}"
        ))
    }
}
