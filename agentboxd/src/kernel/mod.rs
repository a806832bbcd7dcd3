//! The two walls: eBPF hooks on the sandboxes' cgroups, and nftables in their network namespaces.

pub mod connections;
mod disconnect;
mod flows;
mod handle;
pub mod hooks;
pub mod inspectors;
pub mod maps;
pub mod namespace;
mod namespaces;
mod netlink;
pub mod nft;
pub mod protocol;
mod query_sockets;
mod tracing_hooks;
mod tunnels;
pub mod walls;

pub use handle::{EventRing, Kernel};
