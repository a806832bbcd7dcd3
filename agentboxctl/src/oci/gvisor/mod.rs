//! The runtime's part under gVisor. It sets gVisor's network up so that all traffic leaves through
//! sockets in the container's cgroup and network namespace, and then has the daemon arm those.

mod cgroup;
mod create;
pub mod monitor;
mod mounts;
pub mod network;
mod note;
mod release;
mod start;
mod translator;

pub use create::{create, delete, run_at_once};
pub use start::start;
pub use translator::TAP;
