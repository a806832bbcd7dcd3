//! The keys and values of the maps. `bpf/layout.h` says the same in C, and the build fails if the
//! two disagree on any size, offset or constant.

use bytemuck::{Pod, Zeroable};

macro_rules! shared {
    (
        $($(#[$const_doc:meta])* const $constant:ident: $const_type:ty = $value:expr;)*
        ---
        $($(#[$doc:meta])* struct $name:ident as $c_name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        })*
    ) => {
        $($(#[$const_doc])* pub const $constant: $const_type = $value;)*
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
            #[repr(C)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    Self::zeroed()
                }
            }
        )*

        /// Expressions in C, each with the value that Rust expects of it.
        #[doc(hidden)]
        pub const C_FACTS: &[(&str, usize)] = &[
            $((stringify!($constant), $constant as usize),)*
            $(
                (concat!("sizeof(struct ", stringify!($c_name), ")"), size_of::<$name>()),
                $((
                    concat!("__builtin_offsetof(struct ", stringify!($c_name), ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field),
                ),)*
            )*
        ];
    };
}

shared! {
    /// Goes up when a pinned map changes in a way that older programs cannot share.
    const LAYOUT_VERSION: u32 = 1;
    /// How many sandboxes a host can hold.
    const MAX_SANDBOXES: u32 = 4096;
    /// How many separate port ranges one address can have for one protocol.
    const MAX_SPANS: usize = 16;
    /// How many peers a UDP socket remembers.
    const MAX_PEERS: usize = 8;
    /// The room for a server name and a zero after it, in the longest key that a trie can have.
    const MAX_NAME: usize = 232;
    /// How many keys a sandbox may have in `flows`. The second half of them have less detail.
    const MAX_FLOW_KEYS: u32 = 4096;
    /// The room for the key of a sandbox's CA.
    const MAX_CA_KEY: usize = 248;

    /// [`Sandbox::flags`]: report the flows that pass too, for the daemon to judge.
    const SANDBOX_AUDIT: u32 = 1;
    /// [`Sandbox::flags`]: it is in the host's network namespace.
    const SANDBOX_HOST_NETWORK: u32 = 2;
    /// [`Sandbox::flags`]: some of its connections go to its broker.
    const SANDBOX_INSPECTS: u32 = 4;

    /// [`GrantKey::kind`]: an address rule.
    const GRANT_LISTED: u8 = 0;
    /// [`GrantKey::kind`]: a DNS answer.
    const GRANT_LEARNED: u8 = 1;
    /// [`GrantKey::kind`]: the `host:` rules.
    const GRANT_HOST: u8 = 2;
    /// [`GrantKey::kind`]: the ports of a learned address on which no server name is checked.
    const GRANT_UNCHECKED: u8 = 3;
    /// [`GrantKey::kind`]: the ports of an inspected name's address, which lead to the broker.
    const GRANT_INSPECTED: u8 = 4;
    /// [`GrantKey::kind`]: the ports on which any name is inspected. It opens nothing.
    const GRANT_INSPECTED_PORTS: u8 = 5;
    /// [`GrantKey::kind`]: the sandbox's own ports, which callers from that network may reach.
    const GRANT_INBOUND: u8 = 6;

    /// [`Stamp::flags`]: one of the daemon's DNS sockets.
    const STAMP_RESOLVER: u32 = 1;
    /// [`Stamp::flags`]: it may have a destination that the hooks have not judged.
    const STAMP_UNJUDGED: u32 = 1 << 3;

    /// [`Event::kind`]: a TCP connect was denied.
    const EVENT_CONNECT: u8 = 0;
    /// [`Event::kind`]: a datagram, or a packet of an open connection, was denied.
    const EVENT_PACKET: u8 = 1;
    /// [`Event::kind`]: a raw or exotic socket was refused.
    const EVENT_SOCKET: u8 = 2;
    /// [`Event::kind`]: a packet had IP options or extension headers.
    const EVENT_SHAPE: u8 = 3;
    /// [`Event::kind`]: a socket, such as that of a denied connect, waits to be aborted. No denial of its own.
    const EVENT_PARKED: u8 = 4;
    /// [`Event::kind`]: a connection gave a wrong server name, or none. It begins a [`NameEvent`].
    const EVENT_NAME: u8 = 5;
    /// [`Event::kind`]: a caller was kept out. [`Event::to`] has its address and the port it called.
    const EVENT_INBOUND: u8 = 6;
    ---
    /// One end of a flow.
    struct Endpoint as endpoint {
        /// IPv6, or IPv4 in its mapped form.
        address: [u8; 16],
        /// In host byte order.
        port: u16,
        /// The IP protocol number.
        protocol: u16,
    }

    /// Who did something.
    struct Process as process {
        /// When it started, in nanoseconds since boot, which tells it from a later one of that pid.
        started: u64,
        /// In the daemon's PID namespace; 0 if unknown.
        pid: u64,
        /// Chosen by the sandbox, and padded with zeroes.
        name: [u8; 16],
    }

    /// The value of `sandboxes`, whose key is the id of the sandbox's cgroup.
    struct Sandbox as sandbox {
        /// `SANDBOX_*` bits.
        flags: u32,
        /// Goes up when the policy narrows, so that open flows are judged again.
        generation: u32,
        /// UDP and TCP on `127.0.0.1`, then on `::1`; 0 where there is none.
        resolver_ports: [u16; 4],
    }

    /// The key of the `grants` trie, after its prefix length.
    struct GrantKey as grant_key {
        /// The cgroup id, as bytes because the trie allows no padding before it.
        sandbox: [u8; 8],
        /// One of `GRANT_*`.
        kind: u8,
        /// The IP protocol number.
        protocol: u8,
        /// 1 for IPv4, so that no IPv6 prefix covers the mapped range.
        ipv4: u16,
        /// As in [`Endpoint`]; zero for [`GRANT_HOST`] and [`GRANT_INSPECTED_PORTS`].
        address: [u8; 16],
    }

    /// The key of the `names` trie, whose value is a [`Grant`] for TCP.
    struct NameKey as name_key {
        /// The cgroup id.
        sandbox: [u8; 8],
        /// As in [`Endpoint`].
        address: [u8; 16],
        /// In lower case, without a final dot, and padded with zeroes.
        name: [u8; MAX_NAME],
    }

    /// Open ports. Times are seconds since boot.
    struct Span as span {
        /// The lowest port.
        first: u16,
        /// The highest port; 0 ends the list.
        last: u16,
        /// When new flows stop.
        expires: u32,
        /// When open flows stop too.
        deadline: u32,
    }

    /// The value of `grants`: replaced whole, so no lookup sees half a change.
    struct Grant as grant {
        /// Disjoint ranges.
        spans: [Span; MAX_SPANS],
    }

    /// A destination that a socket was allowed, and may keep using after the grant expires.
    struct Peer as peer {
        /// The destination.
        to: Endpoint,
        /// The [`Sandbox::generation`] that allowed it.
        generation: u32,
        /// See [`Span::deadline`].
        deadline: u32,
    }

    /// The value of `stamps`, kept with each socket from its creation.
    struct Stamp as stamp {
        /// The sandbox that made it, whoever holds it now.
        sandbox: u64,
        /// Who last gave it a destination.
        user: Process,
        /// `STAMP_*` bits.
        flags: u32,
        /// The slot of `peers` to use next.
        next_peer: u32,
        /// The server that it believes it uses, if the hooks have led it elsewhere.
        asked: Endpoint,
        /// Keeps the size a multiple of eight.
        padding: u32,
        /// TCP uses the first alone, and the hooks keep notes in the room of the others.
        peers: [Peer; MAX_PEERS],
    }

    /// The key of `askers`, with the source of a DNS query, and of `diallers`, with the
    /// destination of a UDP socket.
    struct SenderKey as sender_key {
        /// The cgroup id.
        sandbox: u64,
        /// The source or destination.
        endpoint: Endpoint,
        /// Zero.
        padding: u32,
    }

    /// The value of `askers` and `diallers`.
    struct Sender as sender {
        /// Nanoseconds since boot.
        time: u64,
        /// Who it was.
        process: Process,
    }

    /// The value of `inspectors`, whose key is the cgroup id.
    struct Inspector as inspector {
        /// The broker's, on `127.0.0.1` and on `::1`; 0 where there is none.
        ports: [u16; 2],
        /// How much of `ca_key` is used.
        ca_key_length: u32,
        /// In PKCS #8. No hook reads it: here it outlives the daemon without being in a file.
        ca_key: [u8; MAX_CA_KEY],
    }

    /// The value of `diversions`, whose key has the source of a connection to the broker.
    struct Diversion as diversion {
        /// Who made it.
        sender: Sender,
        /// Where it was meant to go.
        server: Endpoint,
        /// 1 once the broker has taken it.
        is_claimed: u32,
    }

    /// The value of `budgets`: a sandbox's share of the ring buffer, which only the kernel writes.
    struct Budget as budget {
        /// Denials that found no room.
        lost: u64,
        /// The second that `spent` counts.
        second: u32,
        /// Events let into a crowded ring in that second.
        spent: u32,
        /// The destination of the latest event.
        latest: Endpoint,
        /// How far the reports of callers that were kept out have run ahead of the clock.
        inbound: u32,
    }

    /// The key of the `flows` trie, in which the hooks count what they allow. It is always whole.
    struct FlowKey as flow_key {
        /// The cgroup id.
        sandbox: [u8; 8],
        /// The destination. Its address is zero if it was left out for room.
        to: Endpoint,
        /// Makes the size a multiple of eight, since the counters follow the key in memory.
        padding: u32,
        /// See [`Process::name`]. Zero if it was left out for room.
        program: [u8; 16],
        /// Stands for [`Flow::name`], which is too long for a key.
        name_hash: [u8; 8],
    }

    /// The value of `flows`. Times are nanoseconds since boot.
    struct Flow as flow {
        /// TCP connections, or UDP sockets. The other fields are valid once it is above zero.
        count: u64,
        /// When the first began.
        first: u64,
        /// When the latest began.
        last: u64,
        /// The server name that they gave, padded with zeroes; empty if none was read.
        name: [u8; MAX_NAME],
    }

    /// The value of `flow_totals`, whose key is the cgroup id. The daemon writes it once.
    struct FlowTotals as flow_totals {
        /// All of the sandbox's flows, so that the daemon reads `flows` only after a change.
        flows: u64,
        /// Those that found no room in `flows`.
        lost: u64,
        /// Random, so that the sandbox cannot find two names with one hash.
        seed: u64,
        /// How many keys the sandbox has in `flows`.
        keys: u32,
        /// 1 if the sandbox ran for a time before it was counted.
        is_partial: u32,
    }

    /// A record of the `events` ring buffer.
    struct Event as event {
        /// The cgroup id.
        sandbox: u64,
        /// Nanoseconds since boot.
        time: u64,
        /// Set if the daemon should abort this TCP socket.
        cookie: u64,
        /// Who it was.
        process: Process,
        /// The destination.
        to: Endpoint,
        /// The source, where there is a cookie.
        from: Endpoint,
        /// One of `EVENT_*`.
        kind: u8,
        /// 0 for a flow that passed, in audit mode.
        enforced: u8,
        /// The socket's address family, where there is a cookie.
        family: u8,
        /// Keeps the size a multiple of eight.
        padding: [u8; 5],
    }

    /// The longer record for [`EVENT_NAME`].
    struct NameEvent as name_event {
        /// What all records have.
        event: Event,
        /// The name that was denied, padded with zeroes; empty if none could be read.
        name: [u8; MAX_NAME],
    }
}
