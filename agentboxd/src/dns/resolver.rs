//! The state of the DNS servers: what they all share, and what each sandbox's has.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc};

use agentbox_ebpf::Process;
use agentbox_policies::{DomainName, Protocol};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    admissions::Admissions,
    cache::Cache,
    repeats::{Conditions, Repeats},
    throttle::Activity,
    upstream::Upstream,
};
use crate::{
    clock,
    health::Health,
    host::{name_service::ResolvConf, network::HostNetwork},
    kernel::Kernel,
    policy::CnameChain,
    sandbox::Sandbox,
};

const MAX_RECENT_DENIALS: usize = 64;

pub struct DnsContext {
    kernel: Arc<Kernel>,
    host_network: Arc<HostNetwork>,
    health: Arc<Health>,
    activity: Mutex<Activity>,
    /// True once the daemon is stopping. Each server holds a receiver until its lookups are done.
    stopping: watch::Sender<bool>,
}

impl DnsContext {
    pub fn new(kernel: Arc<Kernel>, host_network: Arc<HostNetwork>, health: Arc<Health>) -> Self {
        let stopping = watch::Sender::new(false);
        Self { kernel, host_network, health, activity: Mutex::default(), stopping }
    }

    /// Waits for the lookups that are under way. Later queries stay in their sockets, for the next
    /// daemon.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        self.stopping.closed().await;
    }

    pub(super) fn stopping(&self) -> watch::Receiver<bool> {
        self.stopping.subscribe()
    }
}

/// One sandbox's resolver.
pub struct Resolver {
    pub context: Arc<DnsContext>,
    pub sandbox: Arc<Sandbox>,
    pub(super) cache: Cache,
    pub(super) repeats: Mutex<Repeats>,
    pub(super) admissions: Admissions,
    /// Each lookup that goes upstream holds a clone.
    pub(super) under_way: Arc<()>,
    /// Oldest first.
    recent_denials: Mutex<VecDeque<DomainName>>,
}

impl Resolver {
    pub fn new(context: Arc<DnsContext>, sandbox: Arc<Sandbox>) -> Self {
        Self {
            context,
            sandbox,
            cache: Cache::default(),
            repeats: Mutex::default(),
            admissions: Admissions::default(),
            under_way: Arc::default(),
            recent_denials: Mutex::default(),
        }
    }

    /// The process that sent a query, if it is in the sandbox. Anyone on the host can reach a native
    /// sandbox's sockets, so this asks the hooks.
    pub fn identify_client(&self, client: SocketAddr, protocol: Protocol) -> Option<Process> {
        self.context.kernel.maps.lock().dns_client(self.sandbox.cgroup.id, client, protocol)
    }

    /// Notes a request, and says whether other sandboxes are sending them too.
    pub fn has_neighbours(&self) -> bool {
        self.context.activity.lock().note_query(self.sandbox.cgroup.id)
    }

    pub fn count_lookup(&self) {
        self.sandbox.lookups.add(1);
        self.context.health.counters.lookups.add(1);
    }

    /// Counts a lookup that these chains allow, for the log.
    pub fn count_allowed(&self, chains: &[CnameChain], process: &Process) {
        let allowed = &mut self.sandbox.allowed.lock();
        chains.iter().for_each(|chain| allowed.count_lookup(chain.origin().clone(), process));
    }

    pub(super) fn conditions(&self) -> Conditions {
        let revision = self.sandbox.firewall.lock().revision();
        let resolv_conf = self.context.host_network.resolv_conf();
        Conditions { second: clock::now(), revision, resolv_conf }
    }

    /// Passes `send` the reply to a query over UDP, if it is one of the [`Repeats`]. False if not.
    pub fn repeat(&self, query: &[u8], process: &Process, send: impl FnOnce(&[u8])) -> bool {
        let repeats = self.repeats.lock();
        let Some(repeat) = repeats.find(query, || self.conditions()) else { return false };
        send(&repeat.reply_to(query));
        self.count_lookup();
        self.count_allowed(&repeat.chains, process);
        true
    }

    pub fn note_denied(&self, name: &DomainName) {
        let mut recent = self.recent_denials.lock();
        if recent.len() == MAX_RECENT_DENIALS {
            recent.pop_front();
        }
        recent.push_back(name.clone());
    }

    /// Whether it is among the latest denied lookups.
    pub fn was_denied(&self, name: &DomainName) -> bool {
        self.recent_denials.lock().contains(name)
    }

    /// For a pod: the domain of the cluster's Services. The pod's own search list is its author's.
    pub fn service_domain(&self) -> Option<DomainName> {
        self.sandbox.record.lock().pod.as_ref()?;
        let search = &self.context.host_network.resolv_conf().search;
        search.iter().find(|domain| domain.as_str().starts_with("svc.")).cloned()
    }

    /// Where the sandbox's allowed lookups go.
    pub fn upstream(&self) -> Upstream {
        let (host, inside) = (self.context.host_network.resolv_conf(), self.sandbox.namespace());
        let record = self.sandbox.record.lock();
        let (conf, namespace) = match &record.container {
            None => (host, None),
            Some(container) if record.engine_resolver => {
                (Arc::new(container.resolv_conf.clone()), inside)
            }
            // The engine's copy of the host's file goes stale, and may name a public resolver.
            Some(container) => {
                let servers = host.servers.clone();
                (Arc::new(ResolvConf { servers, ..container.resolv_conf.clone() }), None)
            }
        };
        let namespace = namespace.unwrap_or_else(|| self.context.kernel.namespaces.host.clone());
        Upstream { conf, namespace, is_engine: record.engine_resolver }
    }
}
