//! Reading denials from the kernel: the hooks' ring buffer, and nflog for those of nftables.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use agentbox_api::log::Kind;
use agentbox_ebpf::{self as ebpf, NameEvent};
use agentbox_policies::{Protocol, Reason};
use parking_lot::Mutex;
use tokio::{
    io::{Interest, unix::AsyncFd},
    task::yield_now,
};

use crate::{
    clock,
    denial::Denial,
    host::{cgroup::CgroupId, sys},
    kernel::{
        EventRing, Kernel, connections::Connection, maps::server_name, namespace::Namespace,
        nft::Refusal, protocol::protocol_of,
    },
    policy::{Rejection, explain},
    sandbox::{Registry, Sandbox},
};

/// How many are read before other tasks, such as a neighbour's lookups, get their turn.
const BATCH: usize = 2;
/// These exceed what the ring and the nflog socket hold, so reading this many empties them.
const RING_BACKLOG: usize = 10_000;
const NFLOG_BACKLOG: usize = 4096;

pub struct EventReader {
    ring: Mutex<EventRing>,
    kernel: Arc<Kernel>,
    registry: Arc<Mutex<Registry>>,
}

impl EventReader {
    pub fn new(ring: EventRing, kernel: Arc<Kernel>, registry: Arc<Mutex<Registry>>) -> Self {
        Self { ring: Mutex::new(ring), kernel, registry }
    }

    /// Reads the hooks' events for as long as the future runs.
    pub fn watch_ring(self: Arc<Self>) -> io::Result<impl Future<Output = ()>> {
        let ring = self.ring.lock().as_fd().try_clone_to_owned()?;
        Ok(watch(sys::register(ring, Interest::READABLE)?, move || self.read_ring(BATCH)))
    }

    /// Reads the refusals of one namespace's table for as long as the future runs.
    pub fn watch_nflog(
        self: Arc<Self>,
        namespace: Arc<Namespace>,
    ) -> io::Result<impl Future<Output = ()>> {
        let socket = sys::register(namespace.refusals.readiness()?, Interest::READABLE)?;
        Ok(watch(socket, move || self.read_nflog(&namespace, BATCH)))
    }

    /// Completes the log of a sandbox whose processes have gone.
    pub fn drain(&self, sandbox: &Sandbox) {
        self.read_ring(RING_BACKLOG);
        self.count_ring_losses(sandbox);
        if let Some(namespace) = sandbox.namespace() {
            self.read_nflog(&namespace, NFLOG_BACKLOG);
            self.count_nflog_losses(&namespace);
        }
    }

    /// Logs and stores how many denials the kernel had to drop.
    pub fn count_losses(&self, sandboxes: &[Arc<Sandbox>]) {
        self.kernel.namespaces.all().iter().for_each(|it| self.count_nflog_losses(it));
        for sandbox in sandboxes {
            self.count_ring_losses(sandbox);
            sandbox.flush_record();
        }
    }

    fn count_ring_losses(&self, sandbox: &Sandbox) {
        let counter = self.kernel.maps.lock().lost(sandbox.cgroup.id);
        sandbox.denials.lock().reconcile_ring(counter);
    }

    fn count_nflog_losses(&self, namespace: &Namespace) {
        if !namespace.refusals.may_have_dropped() {
            return;
        }
        // The counters are read before nflog, so that no packet on its way is taken for lost.
        let counters = namespace.table.lock().refused().unwrap_or_default();
        self.read_nflog(namespace, NFLOG_BACKLOG);
        for (id, counter) in counters {
            self.find(id).inspect(|sandbox| sandbox.denials.lock().reconcile_nftables(counter));
        }
    }

    /// True if there may be more.
    fn read_ring(&self, most: usize) -> bool {
        (0..most).all(|_| {
            let Some(record) = self.ring.lock().next().map(|bytes| pad(&bytes)) else {
                return false;
            };
            self.find(CgroupId(record.event.sandbox)).inspect(|sandbox| on_event(sandbox, &record));
            true
        })
    }

    /// True if there may be more.
    fn read_nflog(&self, namespace: &Namespace, most: usize) -> bool {
        (0..most).all(|_| {
            let Some(refusals) = namespace.refusals.next() else { return false };
            for refusal in refusals {
                let id = namespace.table.lock().sandbox_with_mark(refusal.mark);
                id.and_then(|id| self.find(id)).inspect(|it| self.on_refusal(it, &refusal));
            }
            true
        })
    }

    fn on_refusal(&self, sandbox: &Sandbox, &Refusal { to, protocol, .. }: &Refusal) {
        let (denial, process) = match protocol {
            Some(Protocol::Tcp) => {
                (explain_flow(sandbox, Kind::Connect, to, Protocol::Tcp, true), None)
            }
            Some(Protocol::Udp) => {
                let process = self.kernel.maps.lock().udp_sender(sandbox.cgroup.id, to);
                (explain_flow(sandbox, Kind::Packet, to, Protocol::Udp, true), process)
            }
            None => (Some(unusual_packet(to.ip())), None),
        };
        sandbox.denials.lock().count_nflog_packet();
        if let Some(denial) = denial {
            sandbox.deny(&Denial { process, ..denial });
        }
    }

    fn find(&self, id: CgroupId) -> Option<Arc<Sandbox>> {
        self.registry.lock().get(id)
    }
}

/// `read` says whether there may be more.
async fn watch(source: AsyncFd<OwnedFd>, read: impl Fn() -> bool) {
    loop {
        while read() {
            yield_now().await;
        }
        match source.readable().await {
            Ok(mut ready) => ready.clear_ready(),
            Err(_) => return,
        }
    }
}

/// Every record is a [`NameEvent`], or the start of one.
fn pad(bytes: &[u8]) -> NameEvent {
    let mut record = NameEvent::default();
    let length = bytes.len().min(size_of::<NameEvent>());
    bytemuck::bytes_of_mut(&mut record)[..length].copy_from_slice(&bytes[..length]);
    record
}

fn on_event(sandbox: &Sandbox, NameEvent { event, name }: &NameEvent) {
    let to = event.to.socket_addr();
    let enforced = event.enforced != 0;
    let denial = match (event.kind, protocol_of(event.to.protocol)) {
        (ebpf::EVENT_PARKED, _) => None,
        (ebpf::EVENT_CONNECT, Some(protocol)) => {
            explain_flow(sandbox, Kind::Connect, to, protocol, enforced)
        }
        (ebpf::EVENT_PACKET, Some(protocol)) => {
            explain_flow(sandbox, Kind::Packet, to, protocol, enforced)
        }
        (ebpf::EVENT_NAME, _) => {
            let name = (name[0] != 0).then(|| server_name(name));
            let rejection = explain::server_name(&sandbox.firewall.lock().inputs(), to, name);
            Some(flow_denial(Kind::Name, rejection, to, Protocol::Tcp))
        }
        (ebpf::EVENT_INBOUND, _) => {
            let verdict =
                sandbox.firewall.lock().policy().admit_caller(to.ip(), to.port(), clock::now());
            verdict.err().map(|rejection| flow_denial(Kind::Inbound, rejection, to, Protocol::Tcp))
        }
        (ebpf::EVENT_SOCKET, _) => Some(Denial::new(Kind::Connect, Reason::SocketType)),
        (_, protocol) => Some(Denial { protocol, ..unusual_packet(to.ip()) }),
    };
    if let Some(denial) = denial {
        let time = clock::date(clock::age(event.time));
        let source_port = Some(event.from.port).filter(|&port| port != 0);
        let process = Some(event.process).filter(|_| denial.kind != Kind::Inbound);
        sandbox.deny(&Denial { time, process, source_port, ..denial });
    }

    // The hooks hold the caller until its socket is aborted, which waits for its line.
    let Some((connection, namespace)) = Connection::of(event).zip(sandbox.namespace()) else {
        return;
    };
    if sandbox.notices.is_idle() {
        return namespace.connections.abort(connection, &sandbox.cgroup);
    }
    // These tasks are few: each lasts one hold at most, and the ring bounds their rate.
    let (written, cgroup) = (sandbox.notices.written(), sandbox.cgroup.clone());
    tokio::spawn(async move {
        written.await;
        namespace.connections.abort(connection, &cgroup);
    });
}

fn explain_flow(
    sandbox: &Sandbox,
    kind: Kind,
    to: SocketAddr,
    protocol: Protocol,
    enforced: bool,
) -> Option<Denial> {
    let rejection = explain::flow(&sandbox.firewall.lock().inputs(), to, protocol, enforced)?;
    Some(flow_denial(kind, rejection, to, protocol))
}

fn flow_denial(kind: Kind, rejection: Rejection, to: SocketAddr, protocol: Protocol) -> Denial {
    let (port, protocol) = (Some(to.port()), Some(protocol));
    Denial { port, protocol, ..Denial::from_rejection(kind, rejection) }
}

/// A packet with IP options or extension headers, or of another protocol than TCP and UDP.
fn unusual_packet(address: IpAddr) -> Denial {
    Denial { address: Some(address), ..Denial::new(Kind::Packet, Reason::PacketShape) }
}
