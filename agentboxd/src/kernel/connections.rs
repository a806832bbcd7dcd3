//! Listing sockets and aborting TCP connections from outside, through sock_diag.

use std::{io, net::SocketAddr};

use agentbox_api::RELAYED_TOS;
use agentbox_ebpf::Event;
use netlink_packet_core::{NetlinkSerializable, Nla as _};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, SOCK_DESTROY, SockDiagMessage,
    inet::{ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags, nlas::Nla},
};

use super::{
    disconnect::Disconnector,
    netlink::{Netlink, Requests},
};
use crate::host::cgroup::{Cgroup, CgroupId};

const INET_DIAG_CGROUP_ID: u16 = 21;
const ECN_BITS: u8 = 3;

const CONNECTED: StateFlags = StateFlags::all()
    .difference(StateFlags::LISTEN.union(StateFlags::TIME_WAIT).union(StateFlags::CLOSE));

pub struct Connections {
    socket: Netlink,
    disconnector: Disconnector,
}

/// One TCP socket. Its cookie makes sure that no other is taken for it.
pub struct Connection {
    family: u8,
    id: SocketId,
}

impl Connection {
    /// The socket that a hook asks to have aborted.
    pub fn of(event: &Event) -> Option<Self> {
        let address = |endpoint: agentbox_ebpf::Endpoint| match event.family {
            AF_INET => endpoint.socket_addr().ip(),
            _ => endpoint.address.into(),
        };
        let id = SocketId {
            source_port: event.from.port,
            destination_port: event.to.port,
            source_address: address(event.from),
            destination_address: address(event.to),
            interface_id: 0,
            cookie: bytemuck::cast([event.cookie as u32, (event.cookie >> 32) as u32]),
        };
        (event.cookie != 0).then_some(Self { family: event.family, id })
    }

    fn cookie(&self) -> u64 {
        let [low, high]: [u32; 2] = bytemuck::cast(self.id.cookie);
        u64::from(high) << 32 | u64::from(low)
    }

    pub fn remote(&self) -> SocketAddr {
        SocketAddr::new(self.id.destination_address.to_canonical(), self.id.destination_port)
    }

    /// Its own port.
    pub fn port(&self) -> u16 {
        self.id.source_port
    }

    /// Whether both ends are on one address, as when it was accepted from the host.
    pub fn is_local(&self) -> bool {
        self.id.source_address == self.id.destination_address || self.remote().ip().is_loopback()
    }
}

impl Connections {
    /// For the calling thread's network namespace.
    pub fn open() -> io::Result<Self> {
        let socket = Netlink::open(rustix::net::netlink::SOCK_DIAG)?;
        Ok(Self { socket, disconnector: Disconnector::default() })
    }

    /// The connections that were made in any of `cgroups`.
    pub fn list(&self, cgroups: &[CgroupId]) -> io::Result<Vec<Connection>> {
        let sockets = self.dump(IPPROTO_TCP, CONNECTED, |_| Vec::new())?.into_iter();
        let theirs =
            sockets.filter(|socket| cgroup_of(socket).is_some_and(|it| cgroups.contains(&it)));
        Ok(theirs
            .map(|it| Connection { family: it.header.family, id: it.header.socket_id })
            .collect())
    }

    /// The user and the cgroup of the open socket that is connected from one address to another, unless
    /// a holder made it for a container.
    pub fn owner(&self, from: SocketAddr, to: SocketAddr) -> io::Result<Option<(u32, CgroupId)>> {
        const NO_COOKIE: [u8; 8] = [0xff; 8];
        let socket_id = SocketId {
            source_port: from.port(),
            destination_port: to.port(),
            source_address: from.ip(),
            destination_address: to.ip(),
            interface_id: 0,
            cookie: NO_COOKIE,
        };
        let (family, protocol) = (if from.is_ipv4() { AF_INET } else { AF_INET6 }, IPPROTO_TCP);
        let extensions = ExtensionFlags::TOS | ExtensionFlags::TCLASS;
        let request = InetRequest { family, protocol, extensions, states: CONNECTED, socket_id };
        let socket = match self.socket.ask(0, SockDiagMessage::InetRequest(request)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            answer => answer?.pop(),
        };
        let Some(SockDiagMessage::InetResponse(socket)) = socket else { return Ok(None) };
        // A closed socket seems to be root's, and without a connection the kernel finds a listener.
        let is_open =
            socket.header.inode != 0 && socket.header.socket_id.destination_port == to.port();
        let is_relayed =
            |it: &Nla| matches!(it, Nla::Tos(tos) | Nla::Tc(tos) if tos & !ECN_BITS == RELAYED_TOS);
        let cgroup = cgroup_of(&socket).filter(|_| is_open && !socket.nlas.iter().any(is_relayed));
        Ok(cgroup.map(|cgroup| (socket.header.uid, cgroup)))
    }

    /// The UDP ports that root listens on at every address, each with its socket's cgroup.
    pub fn wildcard_udp_ports_of_root(&self) -> io::Result<Vec<(u16, Option<CgroupId>)>> {
        let mut sockets = self.dump(IPPROTO_UDP, StateFlags::CLOSE, on_every_address)?;
        sockets.retain(|it| it.header.uid == 0);
        Ok(sockets.iter().map(|it| (it.header.socket_id.source_port, cgroup_of(it))).collect())
    }

    fn dump(
        &self,
        protocol: u8,
        states: StateFlags,
        filter: fn(u8) -> Vec<u8>,
    ) -> io::Result<Vec<InetResponse>> {
        let mut sockets = Vec::new();
        for (family, any) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
            let request = request(family, protocol, states.clone(), any);
            for message in self.socket.dump(Filtered(request, filter(family)))? {
                if let SockDiagMessage::InetResponse(socket) = message {
                    sockets.push(*socket);
                }
            }
        }
        Ok(sockets)
    }

    /// Fails the calls on a socket of `cgroup`, and sends its peer a reset.
    pub fn abort(&self, connection: Connection, cgroup: &Cgroup) {
        // A held connect goes to port 0, and the hooks refuse it by themselves in a moment.
        let (cookie, is_held) = (connection.cookie(), connection.id.destination_port == 0);
        let mut requests = Requests::default();
        requests.push_as(
            SOCK_DESTROY,
            0,
            request(connection.family, IPPROTO_TCP, CONNECTED, connection.id),
        );
        match self.socket.execute(&requests) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) && !is_held => {
                self.disconnector.reset(cgroup, cookie);
            }
            // It may be gone already. If it is not, the hooks still drop its packets.
            Err(error) => log::debug!("a connection was not aborted: {error}"),
            Ok(()) => {}
        }
    }
}

fn request(family: u8, protocol: u8, states: StateFlags, socket_id: SocketId) -> SockDiagMessage {
    let extensions = ExtensionFlags::empty();
    SockDiagMessage::InetRequest(InetRequest { family, protocol, extensions, states, socket_id })
}

/// A request and the attributes that follow it, for which the library has no place.
struct Filtered(SockDiagMessage, Vec<u8>);

impl NetlinkSerializable for Filtered {
    fn message_type(&self) -> u16 {
        self.0.message_type()
    }

    fn buffer_len(&self) -> usize {
        self.0.buffer_len() + self.1.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        let (request, attributes) = buffer.split_at_mut(self.0.buffer_len());
        self.0.serialize(request);
        attributes.copy_from_slice(&self.1);
    }
}

/// Has the kernel pass over sockets that are bound to one address, as every sandbox's resolver is.
fn on_every_address(family: u8) -> Vec<u8> {
    const INET_DIAG_REQ_BYTECODE: u16 = 1;
    const INET_DIAG_BC_S_COND: u8 = 7;
    const ANY_PORT: i32 = -1;
    let address = &[0; 16][..if family == AF_INET { 4 } else { 16 }];
    // One `inet_diag_bc_op` and its `inet_diag_hostcond`. A jump past the end is a mismatch.
    let length = 12 + address.len() as u8;
    let past_the_end = u16::from(length + 4).to_ne_bytes();
    [
        &past_the_end[..],
        &INET_DIAG_REQ_BYTECODE.to_ne_bytes(),
        &[INET_DIAG_BC_S_COND, length],
        &past_the_end,
        &[family, 8 * address.len() as u8, 0, 0],
        &ANY_PORT.to_ne_bytes(),
        address,
    ]
    .concat()
}

fn cgroup_of(socket: &InetResponse) -> Option<CgroupId> {
    socket.nlas.iter().find_map(|attribute| match attribute {
        Nla::Other(other) if other.kind() == INET_DIAG_CGROUP_ID && other.value_len() == 8 => {
            let mut id = [0; 8];
            other.emit_value(&mut id);
            Some(CgroupId(u64::from_ne_bytes(id)))
        }
        _ => None,
    })
}
