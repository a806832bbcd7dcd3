//! One sandbox: its policy, what it has learned from DNS, and its part of the walls.

mod accounts;
mod arming;
mod gate;
mod learned;
mod lifecycle;
mod live;
mod publishing;
mod record;
mod registry;
mod rules;
mod verdict;
mod view;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use agentbox_api::{Backend, LearnedAddress, SandboxId, SandboxName, SandboxStatus};
use agentbox_policies::Policy;
use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::JoinSet};

pub use learned::Chain;
pub use lifecycle::{create, prepare, remove, restore_all, sweep};
pub use live::Change;
pub use registry::Registry;
pub use rules::parse_policy;

use self::{
    learned::Learned,
    record::{Record, Tally},
    view::View,
};
use crate::{
    clock,
    daemon::Host,
    denial::{Relay, RunLog},
    host::{
        cgroup::CgroupId,
        name_service::{Hosts, ResolvConf},
        process::Process,
    },
    kernel::{namespace::Namespace, walls::Walls},
};

pub struct Sandbox {
    pub id: SandboxId,
    pub name: SandboxName,
    pub owner: u32,
    pub backend: Backend,
    pub cgroup: CgroupId,
    /// The sandbox ends when this process does.
    pub holder: Process,
    pub host: Arc<Host>,
    pub relay: Relay,
    pub lookups: AtomicU64,
    state: Mutex<State>,
    /// What runs for as long as the sandbox does.
    tasks: Mutex<JoinSet<()>>,
    removed: OnceCell<()>,
}

struct State {
    record: Record,
    saved_tally: Tally,
    /// `record.rules`, compiled.
    policy: Arc<Policy>,
    hosts: Arc<Hosts>,
    learned: Learned,
    walls: Walls,
    log: RunLog,
    view: View,
    /// What serves the present network namespace. A container gets a new one at each start.
    network_tasks: JoinSet<()>,
}

/// Whom a sandbox's allowed lookups are put to.
pub struct Resolver {
    pub conf: Arc<ResolvConf>,
    /// Where its servers are reached from, if not the host.
    pub inside: Option<Arc<Namespace>>,
}

impl Sandbox {
    pub fn policy_text(&self) -> String {
        self.state.lock().record.rules.network.to_yaml()
    }

    pub fn namespace(&self) -> Option<Arc<Namespace>> {
        self.state.lock().walls.namespace().cloned()
    }

    pub fn resolver(&self) -> Resolver {
        let state = self.state.lock();
        let host = self.host.resolv_conf.lock().current();
        match &state.record.container {
            None => Resolver { conf: host, inside: None },
            Some(container) if state.record.engine_resolver => Resolver {
                conf: Arc::new(container.resolv_conf.clone()),
                inside: state.walls.namespace().cloned(),
            },
            // The engine's copy of the host's file goes stale, and may name a public resolver.
            Some(container) => {
                let search = container.resolv_conf.search.clone();
                let conf = Arc::new(ResolvConf { servers: host.servers.clone(), search });
                Resolver { conf, inside: None }
            }
        }
    }

    pub fn status(&self) -> SandboxStatus {
        let (state, now) = (self.state.lock(), clock::now());
        let (allow, deny) = state.record.rules.describe(now);
        let open = state
            .learned
            .lessons()
            .filter(|lesson| lesson.expires > now && state.walls.learned(lesson.address).is_some());
        let learned = open.map(|lesson| LearnedAddress {
            address: lesson.address.to_string(),
            name: lesson.chain.origin().to_string(),
            expires_in: lesson.expires.0 - now.0,
        });
        SandboxStatus {
            id: self.id.clone(),
            name: self.name.clone(),
            owner: self.owner,
            holder: self.holder.pid,
            backend: self.backend,
            mode: state.policy.mode().to_string(),
            started: state.record.started.to_string(),
            allow,
            deny,
            learned: learned.collect(),
            lookups: self.lookups.load(Relaxed),
            denials: state.record.tally.logged,
            lost: state.record.tally.lost + state.log.unwritten(),
            policy: None,
            container: None,
            flags: Vec::new(),
        }
    }
}
