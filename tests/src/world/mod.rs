//! Everything beyond the lab host: servers that record what reaches them.

pub mod api;
pub mod dns;
pub mod echo;
pub mod packets;
mod recorded;
pub mod sites;
pub mod udp;
pub mod web;
pub mod zone;

use std::fs::File;
use std::thread;

use nix::sched::{CloneFlags, setns};

/// The name of the servers' network namespace, for `ip netns exec`.
pub const NAMESPACE: &str = "world";

/// Runs `work` among the servers. The sockets, threads and children that it makes stay there.
pub fn enter<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let namespace = File::open(format!("/run/netns/{NAMESPACE}")).expect("the lab is up");
            setns(namespace, CloneFlags::CLONE_NEWNET).expect("root may change namespace");
            work()
        });
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
