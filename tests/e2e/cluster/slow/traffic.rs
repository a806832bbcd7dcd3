//! Pods that keep dialling while a test disturbs the cluster.

use agentbox_lab::cluster::{Cluster, Pod};
use agentbox_lab::prelude::*;
use agentbox_lab::world::echo;

/// One such pod on each node. Node N's is allowed `nN.example.test`, and the address of number 10 + N.
pub struct Traffic<'a> {
    lab: &'a Lab,
    pods: Vec<Pod<'a>>,
    connections: Vec<echo::Connection>,
}

impl<'a> Traffic<'a> {
    pub fn start(lab: &'a Lab, cluster: &'a Cluster) -> Self {
        let repeat = |work: String| format!("for i in $(seq 3000); do {work}; sleep 0.2; done");
        let start = |node: u8| {
            let (name, listed) = (format!("traffic-{node}"), numbered(10 + u16::from(node)));
            cluster.set_policy(
                "default",
                &name,
                format!("{{allow: [n{node}.example.test, {listed}]}}"),
            );
            // The lookups are apart because they fail, slowly, while there is no daemon.
            let script = format!(
                "dial stay {listed} {} & {} & {}",
                echo::PORT,
                repeat(format!("probe tcp denied.test 80; probe tcp n{node}.example.test 80")),
                repeat(format!("probe tcp {B} 80; probe udp {B} 123; probe tcp {listed} 80")),
            );
            Pod::plain(cluster, "default", &name).under(&name).on(node).running(script).create()
        };
        let listener = echo::Listener::start();
        let pods = Vec::from_iter((1..=cluster.nodes).map(start));
        let connections = Vec::from_iter(pods.iter().map(|_| listener.accept()));
        Self { lab, pods, connections }
    }

    /// Asserts that each pod dials on, with its first connection open and its denials in force.
    #[track_caller]
    pub fn flows(&mut self) {
        self.wait_for_fetches(10);
    }

    /// The same, and that their lookups are answered.
    #[track_caller]
    pub fn flows_by_name(&mut self) {
        self.wait_for_fetches(0);
        self.flows();
    }

    #[track_caller]
    fn wait_for_fetches(&mut self, offset: u16) {
        for (pod, node) in self.pods.iter().zip(1..) {
            let server = numbered(offset + node);
            let fetches = || {
                self.lab
                    .web
                    .connections()
                    .iter()
                    .filter(|to| to.ip().to_canonical() == server)
                    .count()
            };
            // Between two fetches lies a whole round of denied attempts.
            let wanted = fetches() + 2;
            pod.cluster
                .eventually(&format!("{} fetches {server}", pod.name), || fetches() >= wanted);
        }
        self.connections.iter_mut().for_each(echo::Connection::echoes);
        assert_eq!(self.lab.packets.to(B), 0);
    }

    /// Asserts that a change of policy reaches each pod.
    #[track_caller]
    pub fn follows_a_change(&self) {
        for pod in &self.pods {
            let add =
                format!(r#"[{{"op": "add", "path": "/spec/network/allow/-", "value": "{C}"}}]"#);
            pod.cluster
                .kubectl(format!("patch sandboxpolicy {} --type json -p '{add}'", pod.name))
                .ok();
            pod.wait_for_policy().shell().fetch(C, 80).prints(C);
        }
    }
}
